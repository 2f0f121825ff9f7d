#pragma once

#include "nn/context.h"

namespace burnish {

/// The weight of a causal convolution, which may be trained.
class Filter {
 public:
  Filter(const BuildContext& context, Site site, int64_t channels, int64_t taps)
      : site_(site), weight_(context.arena.push(DType::F32, 1, channels * taps).reshape(channels, taps)) {
    d_weight_ = context.add_base(site, Role::Weight, weight_);
  }

  void add_state(const StateContext& context) const {
    context.add_recurrent(site_, weight_.rows * (weight_.columns - 1));
  }

  /// These complete the op, and run it.
  op::Convolve forward(const Pass& pass, op::Convolve convolve) const {
    convolve.weight = weight_;
    convolve.offsets = pass.batch.offsets;
    convolve.carry = pass.carry(site_);
    pass.device.run(convolve);
    return convolve;
  }
  void backward(const Pass& pass, op::ConvolveBackward backward) const {
    backward.d_weight = d_weight_;
    pass.device.run(backward);
  }

 private:
  Site site_;
  Tensor weight_;
  Tensor d_weight_;
};

/// The middle of a ConvolutionSpec's branch.
class GatedConvolution {
 public:
  using Saved = op::Convolve;

  GatedConvolution(const BuildContext& context, int layer, const ConvolutionSpec& spec)
      : filter_(context, {layer, spec.filter}, context.model.decoder.width, spec.taps) {}

  void add_state(const StateContext& context) const { filter_.add_state(context); }

  Saved forward(const Pass& pass, const Tensor& expanded, const Tensor& output) const {
    return filter_.forward(pass, {.input = third_of(expanded, 2),
                                  .input_gate = third_of(expanded, 0),
                                  .output_gate = third_of(expanded, 1),
                                  .output = output});
  }

  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_expanded) const {
    filter_.backward(pass, {.forward = saved,
                            .d_output = d_output,
                            .d_input = third_of(d_expanded, 2),
                            .d_input_gate = third_of(d_expanded, 0),
                            .d_output_gate = third_of(d_expanded, 1)});
  }

 private:
  static Tensor third_of(const Tensor& matrix, int third) {
    return matrix.slice_columns(third * matrix.columns / 3, matrix.columns / 3);
  }

  Filter filter_;
};

}  // namespace burnish
