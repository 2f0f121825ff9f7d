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

/// cap * tanh(x / cap), where tanh(u) = 2 sigmoid(2 u) - 1; or x if there is no cap.
HWY_INLINE Vector capped(Vector x, float cap) {
  return cap > 0 ? hn::MulSub(splat(2 * cap), sigmoid(x * splat(2 / cap)).value, splat(cap)) : x;
}

HWY_INLINE Vector slope_of_cap(Vector capped_x, float cap) {
  return cap > 0 ? hn::NegMulAdd(capped_x * capped_x, splat(1 / (cap * cap)), splat(1)) : splat(1);
}

/// The sum of e^(logit - largest). With weights, these terms times the cap's slope take the logits' place.
double sum_exponentials(const op::CrossEntropy& op, float* logits, float largest) {
  // Short sums in fp32 are added in fp64. In one long sum, the largest term would swallow the many small ones.
  constexpr int64_t kBlock = 32 * kLanes;
  const int64_t count = op.logits.columns;
  const float cap = op.cap;
  double sum = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector block = splat(0);
    for (int64_t i = first; i < std::min(count, first + kBlock); i += kLanes) {
      const Vector x = capped(load(logits + i, count - i), cap);
      const Vector term =
          hn::IfThenElseZero(hn::FirstN(Floats(), std::min(kLanes, count - i)), exp(x - splat(largest)));
      if (op.weights) store(term * slope_of_cap(x, cap), logits + i, count - i);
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
  const Vector target_logit = capped(splat(logits[target]), op.cap);

  Vector maxima = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) maxima = hn::Max(maxima, load(logits + i, count - i, -kInfinity));
  const float largest = max_of_lanes(capped(maxima, op.cap));
  const double sum = sum_exponentials(op, logits, largest);
  const double log_prob = double{hn::GetLane(target_logit)} - largest - std::log(sum);
  op.log_probs.row<float>()[row] = static_cast<float>(log_prob);
  if (!op.weights) return;

  const double weight = op.weights.row<float>()[row];
  const Vector factor = splat(static_cast<float>(weight / sum));
  for (int64_t i = 0; i < count; i += kLanes) store(load(logits + i, count - i) * factor, logits + i, count - i);
  logits[target] = static_cast<float>(weight * std::expm1(log_prob) * hn::GetLane(slope_of_cap(target_logit, op.cap)));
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
