#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/cross_entropy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// The sum of e^(logit - largest). If `keeps`, these terms take the logits' place.
double sum_exponentials(float* logits, int64_t count, float largest, bool keeps) {
  // Short sums in fp32 are added in fp64. In one long sum, the largest term would swallow the many small ones.
  constexpr int64_t kBlock = 32 * kLanes;
  double sum = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector block = splat(0);
    for (int64_t i = first; i < std::min(count, first + kBlock); i += kLanes) {
      const Vector term = exp(load(logits + i, count - i, -kInfinity) - splat(largest));
      if (keeps) store(term, logits + i, count - i);
      block = block + term;
    }
    sum += sum_of_lanes(block);
  }
  return sum;
}

void cross_entropy_row(const op::CrossEntropy& op, int64_t row) {
  auto* logits = op.logits.row<float>(row);
  const int64_t count = op.logits.columns;
  const int32_t target = op.targets.row<int32_t>()[row];
  const double target_logit = logits[target];

  Vector maxima = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) maxima = hn::Max(maxima, load(logits + i, count - i, -kInfinity));
  const float largest = max_of_lanes(maxima);
  const double sum = sum_exponentials(logits, count, largest, static_cast<bool>(op.weights));
  const double log_prob = target_logit - largest - std::log(sum);
  op.log_probs.row<float>()[row] = static_cast<float>(log_prob);
  if (!op.weights) return;

  const double weight = op.weights.row<float>()[row];
  const Vector factor = splat(static_cast<float>(weight / sum));
  for (int64_t i = 0; i < count; i += kLanes) store(load(logits + i, count - i) * factor, logits + i, count - i);
  logits[target] = static_cast<float>(weight * std::expm1(log_prob));
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(cross_entropy_row);

void run(const op::CrossEntropy& op, const Resources& resources) {
  resources.team.for_rows(op.logits, [&](int64_t row) { HWY_DYNAMIC_DISPATCH(cross_entropy_row)(op, row); });
}

}  // namespace burnish::cpu
#endif
