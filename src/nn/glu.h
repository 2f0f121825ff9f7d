#pragma once

#include "nn/context.h"

namespace burnish {

/// The middle of an MLP: from the fused gate and up projections to activation(gate) * up.
class Glu {
 public:
  struct Saved {
    Tensor gate_up;
    Tensor output;
  };

  explicit Glu(const MlpSpec& spec) : activation_(spec.activation) {}
  explicit Glu(const ExpertsSpec& spec) : activation_(spec.activation), is_clamped_(spec.is_clamped) {}

  /// Both also write their result to `encoded`, if that is given.
  Saved forward(const Pass& pass, const Tensor& gate_up, const Tensor& output, const op::Fp8Rows& encoded = {}) const {
    op::Glu glu = op_of({gate_up, output});
    glu.encoded = encoded;
    pass.device.run(is_clamped_ ? Op(op::ClampedGlu{gate_up, output}) : glu);
    return {gate_up, output};
  }

  /// Turns `saved.gate_up` into its gradient.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const op::Fp8Rows& encoded = {}) const {
    if (is_clamped_) return pass.device.run(op::ClampedGluBackward{{saved.gate_up, saved.output}, d_output});
    const op::Glu glu = op_of(saved);
    pass.device.run(op::GluBackward{glu, d_output, glu.gate, glu.up, encoded});
  }

 private:
  op::Glu op_of(const Saved& saved) const {
    const int64_t width = saved.gate_up.columns / 2;
    return {saved.gate_up.slice_columns(0, width), saved.gate_up.slice_columns(width, width), activation_,
            saved.output};
  }

  op::Activation activation_;
  bool is_clamped_ = false;
};

}  // namespace burnish
