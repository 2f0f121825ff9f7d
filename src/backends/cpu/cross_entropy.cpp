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

struct Sums {
  double terms = 0;     ///< Of e^u, where u = sharpness * (logit - largest).
  double weighted = 0;  ///< Of u e^u.
};

/// With weights, the terms times the cap's slope take the logits' place.
Sums sum_exponentials(const op::CrossEntropy& op, float* logits, float largest) {
  // Short sums in fp32 are added in fp64. In one long sum, the largest term would swallow the many small ones.
  constexpr int64_t kBlock = 32 * kLanes;
  const int64_t count = op.logits.columns;
  const float cap = op.cap;
  Sums sums;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector terms = splat(0);
    Vector weighted = splat(0);
    for (int64_t i = first; i < std::min(count, first + kBlock); i += kLanes) {
      const Vector x = capped(load(logits + i, count - i), cap);
      const Vector u = (x - splat(largest)) * splat(op.sharpness);
      const Vector term = hn::IfThenElseZero(hn::FirstN(Floats(), std::min(kLanes, count - i)), exp(u));
      if (op.weights) store(term * slope_of_cap(x, cap), logits + i, count - i);
      terms = terms + term;
      weighted = hn::MulAdd(u, term, weighted);
    }
    sums.terms += sum_of_lanes(terms);
    sums.weighted += sum_of_lanes(weighted);
  }
  return sums;
}

void cross_entropy_row(const op::CrossEntropy& op, int64_t row) {
  auto* logits = op.logits.row<float>(row);
  const int64_t count = op.logits.columns;
  const int32_t target = op.targets.row<int32_t>()[row];
  const Vector target_logit = capped(splat(logits[target]), op.cap);

  Vector maxima = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) maxima = hn::Max(maxima, load(logits + i, count - i, -kInfinity));
  const float largest = max_of_lanes(capped(maxima, op.cap));
  const auto [sum, weighted] = sum_exponentials(op, logits, largest);
  const double log_prob = op.sharpness * (double{hn::GetLane(target_logit)} - largest) - std::log(sum);
  op.log_probs.row<float>()[row] = static_cast<float>(log_prob);
  if (op.entropies) op.entropies.row<float>()[row] = static_cast<float>(std::log(sum) - weighted / sum);
  if (!op.weights) return;

  const double weight = double{op.sharpness} * op.weights.row<float>()[row];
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
