#include "train/optimizer.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "ops/moment_codes.h"

namespace burnish {
namespace {

/// An AMD GPU launches at most 2^32 threads at once.
constexpr int64_t kLargeGroup = int64_t{1} << 30;

}  // namespace

std::vector<Optimizer::Group> Optimizer::groups_of(const Parameters& parameters, double b_rate_ratio) {
  std::vector<Group> groups(1);
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const double ratio = parameter.role == Role::LoraB || parameter.role == Role::Magnitudes ? b_rate_ratio : 1;
    const bool decays = parameter.role != Role::Bias && !is_norm(parameter.site.part);  // As in transformers.
    const bool stands_alone = !parameters.has_masters();
    if (const Group last = groups.back(); ratio != last.rate_ratio || decays != last.decays || stands_alone ||
                                          (parameter.working && last.count > kLargeGroup)) {
      groups.push_back({.first = last.first + last.count,
                        .rate_ratio = ratio,
                        .decays = decays,
                        .first_block = last.first_block + ceil_div(last.count, kMomentBlock)});
    }
    if (stands_alone) groups.back().values = parameter.value.reshape(1, parameter.value.size());
    groups.back().count += parameter.value.size();
  }
  return groups;
}

Optimizer::Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options, bool on_host)
    : adamw_{.values = parameters.values(),
             .gradients = parameters.gradients(),
             .beta1 = options.beta1,
             .beta2 = options.beta2,
             .epsilon = options.epsilon,
             .weight_decay = options.weight_decay,
             .step = 0},
      groups_(groups_of(parameters, options.b_rate_ratio)),
      max_grad_norm_(options.max_grad_norm) {
  const int64_t count = parameters.gradients().columns;
  const DType wide = parameters.has_masters() ? DType::F32 : DType::BF16;
  Arena& arena = on_host ? device.pinned() : device.arena();
  for (Tensor* moment : {&adamw_.mean, &adamw_.variance})
    *moment = arena.push(options.eight_bit ? DType::U8 : wide, 1, count);
  if (options.eight_bit) {
    const int64_t blocks = groups_.back().first_block + ceil_div(groups_.back().count, kMomentBlock);
    for (Tensor* scales : {&adamw_.mean_scales, &adamw_.variance_scales}) *scales = arena.push(DType::F32, 1, blocks);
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
  adamw_.gradient_scale = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (grad_norm + 1e-6)) : 1;
  ++adamw_.step;
  device.place = {"optimizer"};
  for (const Group& group : groups_) {
    op::AdamW part = adamw_;
    if (group.count == 0) continue;
    part.rate = rate * group.rate_ratio;
    if (!group.decays) part.weight_decay = 0;
    part.values = group.values ? group.values : part.values.slice_columns(group.first, group.count);
    for (Tensor* vector : {&part.gradients, &part.mean, &part.variance})
      *vector = vector->slice_columns(group.first, group.count);
    for (Tensor* scales : {&part.mean_scales, &part.variance_scales}) {
      if (*scales) *scales = scales->slice_columns(group.first_block, ceil_div(group.count, kMomentBlock));
    }
    device.run(part);
  }
}

}  // namespace burnish
