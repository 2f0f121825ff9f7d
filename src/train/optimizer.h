#pragma once

#include "nn/parameters.h"
#include "ops/device.h"

namespace burnish {

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;  ///< 0 turns clipping off.
};

/// AdamW with clipping, on the flat fp32 buffers of the trainable parameters.
class Optimizer {
 public:
  Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options);

  /// `grad_norm` is that of all the gradients, and finite.
  void update(Device& device, double rate, double grad_norm);

 private:
  op::AdamW adamw_;
  double max_grad_norm_;
};

}  // namespace burnish
