#include "train/optimizer.h"

#include <algorithm>

namespace burnish {

Optimizer::Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options)
    : adamw_{.values = parameters.values(),
             .gradients = parameters.gradients(),
             .mean = device.arena().push(DType::F32, 1, parameters.values().columns),
             .variance = device.arena().push(DType::F32, 1, parameters.values().columns),
             .beta1 = options.beta1,
             .beta2 = options.beta2,
             .epsilon = options.epsilon,
             .weight_decay = options.weight_decay,
             .step = 0},
      max_grad_norm_(options.max_grad_norm) {
  device.run(op::Zero{adamw_.mean});
  device.run(op::Zero{adamw_.variance});
}

void Optimizer::update(Device& device, double rate, double grad_norm) {
  adamw_.rate = rate;
  adamw_.gradient_scale = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (grad_norm + 1e-6)) : 1;
  ++adamw_.step;
  device.place = {"optimizer"};
  device.run(adamw_);
}

}  // namespace burnish
