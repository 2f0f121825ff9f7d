#pragma once

#include "nn/frozen_matrix.h"

namespace burnish {

/// DoRA (Liu and others, 2024) for one Linear: each row of W + scale B A is scaled to a trained magnitude. As in PEFT,
/// no gradient flows through the row's norm.
class Dora {
 public:
  Dora(const BuildContext& context, const MatrixShape& shape);

  /// Runs whenever the adapters have changed. `starts` first sets each magnitude to its row's norm.
  void stage(Device& device, const FrozenMatrix& matrix, Adapters adapters, bool starts) const;

  void forward(Device& device, const Tensor& unscaled, const Tensor& bias, const Tensor& output) const {
    device.run(op::ScaleColumns{unscaled, scales_, bias, output});
  }

  /// Turns `unscaled` into its gradient.
  void backward(Device& device, Adapters adapters, const Tensor& unscaled, const Tensor& d_output) const;

 private:
  std::vector<Parameter> magnitudes_;  ///< One for each adapter.
  Tensor norms_;                       ///< fp32 [outputs], like the next
  Tensor scales_;                      ///< Ones where there is no adapter.
};

}  // namespace burnish
