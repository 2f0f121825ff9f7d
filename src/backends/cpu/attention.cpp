#include <cmath>

#include "backends/cpu/attention_tiles.h"
#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"
#include "core/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/running_softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

void attend(const op::Attention& op, int64_t head, const Context& context, Tokens sample, Tokens queries,
            Scratch scratch) {
  const int64_t width = round_up(queries.count(), kSmallColumns);
  const Tensor query = scratch.take_filled(op.head_size, width);
  copy(transpose(head_of(op, op.query, head, queries)), query, op.scale);
  // `largest` starts finite, since a window can hide a whole tile of keys from a query. A sink is a first key.
  const float start = op.sinks ? op.sinks.row<float>()[head] : std::numeric_limits<float>::lowest();
  const RunningSoftmax softmax{.largest = scratch.take_filled(1, width, start),
                               .sum = scratch.take_filled(1, width, op.sinks ? 1 : 0),
                               .output = scratch.take_filled(op.head_size, width)};

  const Tokens visible = visible_keys(op, sample, queries);
  for (int64_t first = visible.first; first < visible.end; first += kTile) {
    const Tokens keys = visible.tile_at(first);
    const Context tile = context.tile(keys);
    const Tensor scores = Scratch(scratch).take(keys.count(), width);
    multiply_small({{tile.keys}, {query}, scores});
    mask(op, keys, queries, scores);
    absorb(softmax, scores);
    multiply_small({transpose(tile.values), {scores}, softmax.output, true});
  }

  const Tensor output = head_of(op, op.output, head, queries);
  for (int64_t i = 0; i < queries.count(); ++i) {
    softmax.write_output(i, output.row<float>(i));
    op.log_sum_exp.row<float>(head)[queries.first + i] =
        softmax.largest.row<float>()[i] + std::log(softmax.sum.row<float>()[i]);
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(attend);

int64_t workspace_floats(const op::Attention& op, const Team& team) {
  return Contexts::floats(op) + team.size() * kTile * (2 * op.head_size + kTile + 2);
}

/// A task takes one head, and the tiles of queries that start within one run of kTile tokens of the batch.
void run(const op::Attention& op, const Resources& resources) {
  Scratch scratch = resources.scratch;
  const Contexts contexts(op, resources.team, scratch);
  const int64_t runs = ceil_div(op.query.rows, kTile);
  const auto* offsets = op.offsets.row<int32_t>();
  resources.team.for_each(op.query_heads() * runs, [&](int64_t task, int thread) {
    const int64_t head = task / runs;
    const Scratch own = scratch.share(thread, resources.team.size());
    const int64_t start = (runs - 1 - task % runs) * kTile;  // Late queries take longest, so they go first.
    int64_t index = std::upper_bound(offsets, offsets + op.samples(), start) - offsets - 1;
    for (; index < op.samples() && offsets[index] < start + kTile; ++index) {
      const Tokens sample = sample_tokens(op, index);
      const Tokens queries = sample.tile_at(sample.first + round_up(std::max<int64_t>(0, start - sample.first), kTile));
      if (queries.count() <= 0) continue;
      HWY_DYNAMIC_DISPATCH(attend)(op, head, contexts.of(head), sample, queries, own);
    }
  });
}

}  // namespace burnish::cpu
#endif
