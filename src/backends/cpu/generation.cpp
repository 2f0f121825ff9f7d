// Kernels for a few tokens at a time. They read each weight, key and value once, so packing would not pay.
#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/product.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/generation.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

void multiply_columns(const Product& product, int64_t first, int64_t end) {
  auto* result = product.result.row<float>();
  for (int64_t column = first; column < end; ++column) {
    const float sum = dot(product.left.at(0, 0), product.right.at(0, column), product.left.columns());
    result[column] = product.adds ? result[column] + sum : sum;
  }
}

/// The softmax is a running one: whenever the largest score rises, what was summed so far shrinks.
void attend_to_cache(const op::CachedAttention& op, int64_t row, int64_t head) {
  const int64_t size = op.head_size;
  const int64_t key_column = head / op.group() * size;
  const float* query = op.query.row<float>(row) + head * size;
  float* output = op.output.row<float>(row) + head * size;
  std::fill_n(output, size, 0.0F);
  float largest = op.sinks ? op.sinks.row<float>()[head] : -kInfinity;
  double sum = 1;  // The sink's term. Without one, the first key scales it to zero.
  const int64_t last = op.position_of(row);
  for (int64_t key = std::max<int64_t>(0, last - op.window + 1); key <= last; ++key) {
    const float score = op.scale * dot(query, op.key.row<float>(key) + key_column, size);
    const float ratio = std::exp(-std::abs(score - largest));
    const float kept = score > largest ? ratio : 1;
    const float term = score > largest ? 1 : ratio;
    const float* value = op.value.row<float>(key) + key_column;
    for (int64_t i = 0; i < size; i += kLanes) {
      const Vector earlier = load(output + i, size - i) * splat(kept);
      store(hn::MulAdd(load(value + i, size - i), splat(term), earlier), output + i, size - i);
    }
    sum = kept * sum + term;
    largest = std::max(largest, score);
  }
  for (int64_t i = 0; i < size; ++i) output[i] /= static_cast<float>(sum);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(multiply_columns);
HWY_EXPORT(attend_to_cache);

void multiply_one_row(const Team& team, const Product& product) {
  team.for_runs(product.result.columns, 64,
                [&](int64_t first, int64_t end) { HWY_DYNAMIC_DISPATCH(multiply_columns)(product, first, end); });
}

void run(const op::CachedAttention& op, const Resources& resources) {
  resources.team.for_each(op.query.rows * op.query_heads(), [&](int64_t task, int /*thread*/) {
    HWY_DYNAMIC_DISPATCH(attend_to_cache)(op, task % op.query.rows, task / op.query.rows);
  });
}

}  // namespace burnish::cpu
#endif
