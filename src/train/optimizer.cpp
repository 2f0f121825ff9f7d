#include "train/optimizer.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "ops/moment_codes.h"
#include "train/polora.h"

namespace burnish {
namespace {

/// An AMD GPU launches at most 2^32 threads at once.
constexpr int64_t kLargeGroup = int64_t{1} << 30;

double rate_ratio_of(const Parameter& parameter, const OptimizerOptions& options) {
  if (parameter.role == Role::LoraB || parameter.role == Role::Magnitudes) return options.b_rate_ratio;
  const Path& path = parameter.site.path;
  return path == paths::kEmbedding || path == paths::kHead ? options.embedding_rate_ratio : 1;
}

}  // namespace

std::vector<Optimizer::Group> Optimizer::groups_of(const Parameters& parameters, const OptimizerOptions& options) {
  std::vector<Group> groups(1);
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const double ratio = rate_ratio_of(parameter, options);
    const bool is_bias = parameter.role == Role::Bias || parameter.site.path.name().ends_with("bias");
    const bool decays = !is_bias && !parameter.site.is_norm();  // As in transformers.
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

Optimizer::Range Optimizer::Range::within(const Range& other) const {
  const int64_t start = std::max(first, other.first);
  return {start, std::max(start, std::min(end, other.end))};
}

int64_t Optimizer::blocks() const { return groups_.back().first_block + ceil_div(groups_.back().count, kMomentBlock); }

int64_t Optimizer::value_at(int64_t block) const {
  const Group& group = *(std::ranges::upper_bound(groups_, block, {}, &Group::first_block) - 1);
  return group.first + std::min(group.count, (block - group.first_block) * kMomentBlock);
}

Tensor Optimizer::values_in(const Group& group, const Range& range) const {
  return group.values ? group.values.slice_columns(range.first - group.first, range.size())
                      : adamw_.values.slice_columns(range.first, range.size());
}

Optimizer::Optimizer(Device& device, const Parameters& parameters, const OptimizerOptions& options, bool on_host,
                     Share share)
    : adamw_{.values = parameters.values(),
             .beta1 = options.beta1,
             .beta2 = options.beta2,
             .epsilon = options.epsilon,
             .weight_decay = options.weight_decay,
             .step = 0},
      share_(share),
      groups_(groups_of(parameters, options)),
      max_grad_norm_(options.max_grad_norm) {
  // Every share takes the room of the largest, so that one plan holds for all ranks.
  const int64_t most_blocks = ceil_div(blocks(), share.count);
  const int64_t most_values = std::min(parameters.trainable_count(), most_blocks * kMomentBlock);
  const Range own = range_of(share.index);
  if (parameters.has_windows()) {
    adamw_.gradients = device.arena().push(DType::F32, 1, most_values).slice_columns(0, own.size());
    gradient_bytes_ = most_values * size_of(DType::F32);
  } else {
    adamw_.gradients = parameters.gradients().slice_columns(own.first, own.size());
  }
  const DType wide = parameters.has_masters() ? DType::F32 : DType::BF16;
  Arena& arena = on_host ? device.pinned() : device.arena();
  if (options.polora) {
    if (share.count > 1) refuse("`optimizer: polora` trains on one device; set `devices: 1`, or use AdamW");
    polora_ = set_up_polora(device, arena, parameters);
    polora_.beta1 = options.beta1;
    return;
  }
  const auto push_zeros = [&](DType dtype, int64_t room, int64_t count) {
    const Tensor vector = arena.push(dtype, 1, room);
    device.run(op::Zero{vector});
    return vector.slice_columns(0, count);
  };
  for (Tensor* moment : {&adamw_.mean, &adamw_.variance})
    *moment = push_zeros(options.eight_bit ? DType::U8 : wide, most_values, own.size());
  if (!options.eight_bit) return;
  for (Tensor* scales : {&adamw_.mean_scales, &adamw_.variance_scales})
    *scales = push_zeros(DType::F32, most_blocks, block_at(share.index + 1) - block_at(share.index));
}

std::vector<Optimizer::StateTensor> Optimizer::state() const {
  if (polora_.pairs) return {{"mean", polora_.mean}, {"curvature", polora_.curvature}};
  const Range own = range_of(share_.index);
  const int64_t values_after = value_at(blocks()) - own.end;
  const int64_t blocks_after = blocks() - block_at(share_.index + 1);
  std::vector<StateTensor> parts = {{"mean", adamw_.mean, own.first, values_after},
                                    {"variance", adamw_.variance, own.first, values_after},
                                    {"mean_scales", adamw_.mean_scales, block_at(share_.index), blocks_after},
                                    {"variance_scales", adamw_.variance_scales, block_at(share_.index), blocks_after}};
  std::erase_if(parts, [](const StateTensor& part) { return !part.tensor; });
  return parts;
}

std::vector<Piece> Optimizer::value_pieces() const {
  std::vector<Piece> pieces;
  for (int share = 0; share < share_.count; ++share) {
    const Range all = range_of(share);
    for (const Group& group : groups_) {
      const Range range = group.range().within(all);
      if (range.size() == 0) continue;
      const Tensor values = values_in(group, range);
      if (!group.values && range.first > all.first) {  // Masters are one vector.
        pieces.back().bytes += values.bytes();
      } else {
        pieces.push_back({values.data, values.bytes(), share});
      }
    }
  }
  return pieces;
}

void Optimizer::reset(Device& device) {
  for (const StateTensor& part : state()) device.run(op::Zero{part.tensor});
  adamw_.step = 0;
}

void Optimizer::update(Device& device, double rate, double grad_norm) {
  adamw_.gradient_scale = max_grad_norm_ > 0 ? std::min(1.0, max_grad_norm_ / (grad_norm + 1e-6)) : 1;
  ++adamw_.step;
  device.place = {"optimizer"};
  if (polora_.pairs) {
    polora_.gradient_scale = adamw_.gradient_scale;
    polora_.rate = rate;
    return device.run(polora_);
  }
  const Range own = range_of(share_.index);
  for (const Group& group : groups_) {
    const Range range = group.range().within(own);
    if (range.size() == 0) continue;
    op::AdamW part = adamw_;
    part.rate = rate * group.rate_ratio;
    if (!group.decays) part.weight_decay = 0;
    part.values = values_in(group, range);
    for (Tensor* vector : {&part.gradients, &part.mean, &part.variance})
      *vector = vector->slice_columns(range.first - own.first, range.size());
    const int64_t block = group.first_block + (range.first - group.first) / kMomentBlock - block_at(share_.index);
    for (Tensor* scales : {&part.mean_scales, &part.variance_scales}) {
      if (*scales) *scales = scales->slice_columns(block, ceil_div(range.size(), kMomentBlock));
    }
    device.run(part);
  }
}

}  // namespace burnish
