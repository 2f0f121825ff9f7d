#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/ops.h"

namespace burnish {

/// op::AdamW for one value. The constants are folded in double precision: in fp32, 1 - 0.999 is off by 1e-5 of itself.
class AdamWUpdate {
 public:
  explicit AdamWUpdate(const op::AdamW& op)
      : gradient_scale_(static_cast<float>(op.gradient_scale)),
        mean_share_(static_cast<float>(1 - op.beta1)),
        variance_share_(static_cast<float>(1 - op.beta2)),
        decay_(static_cast<float>(op.rate * op.weight_decay)),
        step_size_(static_cast<float>(op.rate / (1 - std::pow(op.beta1, op.step)))),
        root_correction_(static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, op.step)))),
        epsilon_(static_cast<float>(op.epsilon)) {}

  BURNISH_SHARED void operator()(float& value, float gradient, float& mean, float& variance) const {
    const float scaled = gradient_scale_ * gradient;
    mean += mean_share_ * (scaled - mean);
    variance += variance_share_ * (scaled * scaled - variance);
    value -= decay_ * value + step_size_ * mean / (sqrtf(variance) * root_correction_ + epsilon_);
  }

 private:
  float gradient_scale_;
  float mean_share_;
  float variance_share_;
  float decay_;
  float step_size_;
  float root_correction_;
  float epsilon_;
};

}  // namespace burnish
