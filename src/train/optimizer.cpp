#include "train/optimizer.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "ops/moment_codes.h"

namespace burnish {

Optimizer::Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options)
    : adamw_{.values = parameters.values(),
             .gradients = parameters.gradients(),
             .beta1 = options.beta1,
             .beta2 = options.beta2,
             .epsilon = options.epsilon,
             .weight_decay = options.weight_decay,
             .step = 0},
      max_grad_norm_(options.max_grad_norm) {
  const int64_t count = parameters.values().columns;
  for (Tensor* moment : {&adamw_.mean, &adamw_.variance})
    *moment = device.arena().push(options.eight_bit ? DType::U8 : DType::F32, 1, count);
  if (options.eight_bit) {
    for (Tensor* scales : {&adamw_.mean_scales, &adamw_.variance_scales})
      *scales = device.arena().push(DType::F32, 1, ceil_div(count, kMomentBlock));
  }
  for (const StateTensor& part : state()) device.run(op::Zero{part.tensor});
}

std::vector<Optimizer::StateTensor> Optimizer::state() const {
  std::vector<StateTensor> parts = {{"mean", adamw_.mean},
                                    {"variance", adamw_.variance},
                                    {"mean_scales", adamw_.mean_scales},
                                    {"variance_scales", adamw_.variance_scales}};
  std::erase_if(parts, [](const StateTensor& part) { return !part.tensor; });
  return parts;
}

void Optimizer::update(Device& device, double rate, double grad_norm) {
  adamw_.rate = rate;
  adamw_.gradient_scale = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (grad_norm + 1e-6)) : 1;
  ++adamw_.step;
  device.place = {"optimizer"};
  device.run(adamw_);
}

}  // namespace burnish
