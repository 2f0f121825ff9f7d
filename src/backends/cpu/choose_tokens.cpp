#include <cmath>
#include <functional>
#include <span>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/choose_tokens.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// Writes e^(sharpness * (score - largest)), and returns their sum.
double weigh_scores(const Tensor& scores, float largest, float sharpness, float* weights) {
  constexpr int64_t kBlock = 32 * kLanes;  // As in the cross-entropy, short sums in fp32 are added in fp64.
  const int64_t count = scores.columns;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector sum = splat(0);
    for (int64_t i = first; i < std::min(count, first + kBlock); i += kLanes) {
      const Vector weight =
          exp((load(scores.row<float>() + i, count - i, -kInfinity) - splat(largest)) * splat(sharpness));
      store(weight, weights + i, count - i);
      sum = sum + weight;
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(weigh_scores);

namespace {

void write_scores(const op::ChooseTokens& op, int64_t row, const op::Draw& draw, float* scores) {
  const float* logits = op.logits.row<float>(row);
  const auto capped = [cap = op.cap](float logit) { return cap > 0 ? cap * std::tanh(logit / cap) : logit; };
  std::transform(logits, logits + op.logits.columns, scores, capped);
  if (draw.repetition_penalty == 1) return;
  for (const int32_t token : std::span(op.texts.row<int32_t>(draw.text), draw.length))
    scores[token] = draw.penalised(capped(logits[token]));
}

/// The least weight that the filters keep. It reorders `weights`.
float least_kept(std::span<float> weights, const op::Draw& draw) {
  const auto keep_from = [&](float least) {
    const auto dropped = std::ranges::partition(weights, [&](float one) { return one >= least; });
    weights = weights.first(weights.size() - dropped.size());
  };
  float least = 0;
  if (draw.top_k > 0 && draw.top_k < std::ssize(weights)) {
    std::ranges::nth_element(weights, weights.begin() + draw.top_k - 1, std::greater{});
    keep_from(least = weights[draw.top_k - 1]);
  }
  if (draw.top_p < 1) {
    double total = 0;
    for (const float weight : weights) total += weight;
    // Those below this weigh too little together, so they need not be sorted.
    keep_from(static_cast<float>(std::min(1.0, (1 - draw.top_p) * total / static_cast<double>(weights.size()))));
    std::ranges::sort(weights, std::greater{});
    size_t last = 0;
    for (double sum = weights[0]; sum < draw.top_p * total && last + 1 < weights.size();) sum += weights[++last];
    least = weights[last];
  }
  return std::max(least, draw.min_p);
}

/// The largest log(weight) + noise is the least e^-noise / weight, and e^-noise is above `uniform`. So few tokens need
/// their noise.
int32_t race(std::span<const float> weights, float least, const op::Draw& draw) {
  int32_t leader = 0;
  float its_time = INFINITY;
  for (int32_t token = 0; token < std::ssize(weights); ++token) {
    const float weight = weights[token];
    if (weight < least || weight == 0 || draw.uniform(token) > its_time * weight) continue;
    if (const float time = std::exp(-draw.noise(token)) / weight; time < its_time) {
      its_time = time;
      leader = token;
    }
  }
  return leader;
}

void choose_token(const op::ChooseTokens& op, int64_t row, Scratch scratch) {
  const auto& draw = *static_cast<const op::Draw*>(op.draws.address(row));
  const int64_t count = op.logits.columns;
  const Tensor room = scratch.take(3, count);
  const std::span scores(room.row<float>(0), count);
  const std::span weights(room.row<float>(1), count);
  const std::span copy(room.row<float>(2), count);
  write_scores(op, row, draw, scores.data());
  auto token = static_cast<int32_t>(std::ranges::max_element(scores) - scores.begin());
  const float largest = scores[token];
  const double total = HWY_DYNAMIC_DISPATCH(weigh_scores)(room, largest, draw.sharpness(), weights.data());
  if (!draw.is_greedy() && std::isfinite(total)) {
    std::ranges::copy(weights, copy.begin());
    token = race(weights, least_kept(copy, draw), draw);
  }
  op.tokens.row<int32_t>()[row] = op.texts.row<int32_t>(draw.text)[draw.length] = token;
  op.log_probs.row<float>()[row] = static_cast<float>((scores[token] - largest) * draw.sharpness() - std::log(total));
}

}  // namespace

int64_t workspace_floats(const op::ChooseTokens& op, const Team& team) { return 3 * op.logits.columns * team.size(); }

void run(const op::GatherTokens& op, const Resources& /*resources*/) {
  const auto* places = op.places.row<int32_t>();
  std::transform(places, places + op.places.columns, op.tokens.row<int32_t>(),
                 [&](int32_t place) { return op.texts.row<int32_t>()[place]; });
}

void run(const op::ChooseTokens& op, const Resources& resources) {
  resources.team.for_each(op.logits.rows, [&](int64_t row, int thread) {
    choose_token(op, row, resources.scratch.share(thread, resources.team.size()));
  });
}

}  // namespace burnish::cpu
#endif
