#pragma once

#include <vector>

#include "ops/device.h"

namespace burnish {

/// Multiplies rows by a constant, and so is its own backward.
class Scale {
 public:
  Scale() = default;
  /// A factor of 1 takes no memory and runs no op.
  Scale(Device& device, float factor, int64_t width) {
    if (factor == 1) return;
    factors_ = device.arena().push(DType::F32, 1, width);
    device.write(std::vector(width, factor), factors_);
  }

  explicit operator bool() const { return static_cast<bool>(factors_); }

  /// `output` may be `input`, and must be if the factor is 1.
  void apply(Device& device, const Tensor& input, const Tensor& output) const {
    if (factors_) device.run(op::ScaleColumns{.input = input, .scales = factors_, .output = output});
  }

 private:
  Tensor factors_;
};

}  // namespace burnish
