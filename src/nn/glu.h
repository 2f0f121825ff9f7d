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

  op::Activation activation() const { return activation_; }

  /// The adapters of the projections around it.
  struct Neighbours {
    op::GluAdapter gate;
    op::GluAdapter up;
    op::GluAdapter down;
  };

  /// Whether the device can take those adapters' sums inside the GLU, which saves it three sweeps.
  static bool takes(const Pass& pass, const Tensor& gate_up, const Neighbours& adapters) {
    const op::GluBackward backward{.d_gate = gate_up, .gate = adapters.gate, .up = adapters.up, .down = adapters.down};
    return pass.device.backend().unsupported_reason(backward).empty();
  }

  /// The op that a Linear would take.
  op::Glu after_linear(const Tensor& output, const op::GluAdapter& down) const {
    return {.activation = activation_, .output = output, .down = down};
  }

  /// Both also write their result to `encoded`, and take the adapters' sums, if those are given.
  Saved forward(const Pass& pass, const Tensor& gate_up, const Tensor& output, const op::ByteRows& encoded = {},
                const op::GluAdapter& down = {}) const {
    op::Glu glu = op_of({gate_up, output});
    glu.encoded = encoded;
    glu.down = down;
    pass.device.run(is_clamped_ ? Op(op::ClampedGlu{gate_up, output}) : glu);
    return {gate_up, output};
  }

  /// Turns `saved.gate_up` into its gradient.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const op::ByteRows& encoded = {},
                const Neighbours& adapters = {}) const {
    if (is_clamped_) return pass.device.run(op::ClampedGluBackward{{saved.gate_up, saved.output}, d_output});
    const op::Glu glu = op_of(saved);
    pass.device.run(
        op::GluBackward{glu, d_output, glu.gate, glu.up, encoded, adapters.gate, adapters.up, adapters.down});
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
