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
    const DecoderSpec& decoder = context.model.decoder;
    const Vector gain = context.add_vector(site, width);
    if (gain.values) norm = {gain.values, decoder.gain_offset_of(site.path), decoder.norm_epsilon};
    d_gain = gain.gradient;
  }

  explicit operator bool() const { return static_cast<bool>(norm.gain); }

  /// Pushes and returns the normalised rows. Without a gain it returns `input` itself.
  Tensor apply(const Pass& pass, const Tensor& input) const {
    if (!norm.gain) return input;
    const Tensor output = pass.push(input.columns);
    pass.device.run(op::AddNorm{.input = input, .norm = norm, .output = output});
    return output;
  }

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
