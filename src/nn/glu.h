#pragma once

#include "nn/context.h"

namespace burnish {

/// The middle of a dense MLP branch: from the fused gate and up projections to activation(gate) * up.
class Glu {
 public:
  using Saved = op::Glu;

  explicit Glu(const MlpSpec& spec) : spec_(spec) {}

  Saved forward(const Pass& pass, const Tensor& gate_up, const Tensor& output) const {
    const op::Glu glu{.gate = gate_of(gate_up), .up = up_of(gate_up), .activation = spec_.activation, .output = output};
    pass.device.run(glu);
    return glu;
  }

  /// `d_gate_up` may be the tensor that forward was given.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_gate_up) const {
    pass.device.run(op::GluBackward{
        .forward = saved, .d_output = d_output, .d_gate = gate_of(d_gate_up), .d_up = up_of(d_gate_up)});
  }

 private:
  Tensor gate_of(const Tensor& fused) const { return fused.slice_columns(0, spec_.width); }
  Tensor up_of(const Tensor& fused) const { return fused.slice_columns(spec_.width, spec_.width); }

  MlpSpec spec_;
};

}  // namespace burnish
