#pragma once

#include "nn/context.h"

namespace burnish {

/// An RMSNorm's gain, which may be trained. Without one, the norm changes nothing.
struct Norm {
  op::RmsNorm norm;
  Tensor d_gain;  ///< Absent if it is frozen.

  Norm() = default;
  /// The site's path may be absent.
  Norm(const BuildContext& context, Site site, int64_t width) {
    if (!site.path) return;
    const DecoderSpec& decoder = context.model.decoder;
    norm = {context.arena.push(DType::F32, 1, width), decoder.norm_gain_offset, decoder.norm_epsilon};
    d_gain = context.add_base(site, Role::Weight, norm.gain);
  }

  explicit operator bool() const { return static_cast<bool>(norm.gain); }

  /// A row of `input` may hold several vectors that are each normalised, such as heads.
  void add_gradient(Device& device, const Tensor& input, const Tensor& d_output) const {
    if (d_gain) device.run(op::SumRows{.values = d_output, .normed = input, .epsilon = norm.epsilon, .total = d_gain});
  }

  /// Runs the op with this norm.
  void backward(Device& device, op::NormBackward backward) const {
    add_gradient(device, backward.input, backward.d_output);
    backward.norm = norm;
    device.run(backward);
  }
};

}  // namespace burnish
