// A task takes one key head and a span of a sample's tokens, and reads each of their pages once.
#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/paged_span.h"
#include "backends/cpu/targets.h"
#include "core/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_paged.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/running_softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// output = kept * output + weights values
void add_weighted(const float* weights, const Tensor& values, float kept, float* output) {
  const int64_t size = values.columns;
  for (int64_t i = 0; i < size; i += kLanes) {
    Vector sum = load(output + i, size - i) * splat(kept);
    for (int64_t key = 0; key < values.rows; ++key)
      sum = hn::MulAdd(splat(weights[key]), load(values.row<float>(key) + i, size - i), sum);
    store(sum, output + i, size - i);
  }
}

/// One token has too few queries to fill the lanes, so the values of a head lie in them.
void attend_one_token(const PagedSpan& span, Scratch scratch) {
  const op::PagedAttention& op = span.op;
  auto* largest = scratch.take(1, span.group).row<float>();
  auto* sums = scratch.take_filled(1, span.group, op.sinks ? 1 : 0).row<float>();
  const Tensor outputs = scratch.take_filled(span.group, op.head_size);
  for (int64_t query = 0; query < span.group; ++query) largest[query] = span.sink_of(query);
  const float* queries = span.row_in(op.query, 0);

  span.for_each_page([&](Tokens keys, const Context& page) HWY_ATTR {
    for (int64_t query = 0; query < span.group; ++query) {
      float terms[kPageTokens];
      std::ranges::fill(terms, -kInfinity);
      for (int64_t key = 0; key < keys.count(); ++key)
        terms[key] = op.scale * dot(queries + query * op.head_size, page.keys.row<float>(key), op.head_size);
      const float raised = std::max(largest[query], std::ranges::max(terms));
      const float kept = std::exp(largest[query] - raised);
      Vector sum = splat(0);
      for (int64_t key = 0; key < kPageTokens; key += kLanes) {
        const Vector term = exp(load(terms + key) - splat(raised));
        store(term, terms + key);
        sum = sum + term;
      }
      largest[query] = raised;
      sums[query] = kept * sums[query] + sum_of_lanes(sum);
      add_weighted(terms, page.values, kept, outputs.row<float>(query));
    }
  });
  for (int64_t query = 0; query < span.group; ++query) {
    float* output = span.row_in(op.output, query);
    for (int64_t i = 0; i < op.head_size; ++i) output[i] = outputs.row<float>(query)[i] / sums[query];
  }
}

/// Each query has a lane, as in training.
void attend_tokens(const PagedSpan& span, Scratch scratch) {
  const op::PagedAttention& op = span.op;
  const int64_t width = round_up(span.queries(), kSmallColumns);
  const Tensor queries = scratch.take_filled(op.head_size, width);
  const RunningSoftmax softmax{.largest = scratch.take_filled(1, width),
                               .sum = scratch.take_filled(1, width, op.sinks ? 1 : 0),
                               .output = scratch.take_filled(op.head_size, width)};
  for (int64_t query = 0; query < span.queries(); ++query) {
    softmax.largest.row<float>()[query] = span.sink_of(query);
    const float* values = span.row_in(op.query, query);
    for (int64_t i = 0; i < op.head_size; ++i) queries.row<float>(i)[query] = op.scale * values[i];
  }

  const Tokens seen_by_all{span.keys_of(span.queries() - 1).first, span.keys_of(0).end};
  span.for_each_page([&](Tokens keys, const Context& page) HWY_ATTR {
    const Tensor scores = Scratch(scratch).take(keys.count(), width);
    multiply_small({{page.keys}, {queries}, scores});
    const bool hides = keys.first < seen_by_all.first || keys.end > seen_by_all.end;
    for (int64_t query = 0; hides && query < span.queries(); ++query) {
      const Tokens seen = span.keys_of(query);
      for (int64_t key = keys.first; key < keys.end; ++key) {
        if (key < seen.first || key >= seen.end) scores.row<float>(key - keys.first)[query] = -kInfinity;
      }
    }
    absorb(softmax, scores);
    multiply_small({transpose(page.values), {scores}, softmax.output, true});
  });
  for (int64_t query = 0; query < span.queries(); ++query) softmax.write_output(query, span.row_in(op.output, query));
}

void attend_span(const PagedSpan& span, const Scratch& scratch) {
  (span.positions.count() == 1 ? attend_one_token : attend_tokens)(span, scratch);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(attend_span);

int64_t workspace_floats(const op::PagedAttention& op, const Team& team) {
  return team.size() * round_up(std::max(kTile, op.group()), kSmallColumns) * (2 * op.head_size + kPageTokens + 2);
}

void run(const op::AppendToCache& op, const Resources& resources) {
  const int64_t size = op.head_size;
  resources.team.for_rows(op.key, [&](int64_t token) {
    const int32_t place = op.places.row<int32_t>()[token];
    float* page = op.cache.row<float>(place / kPageTokens) + place % kPageTokens * size;
    for (int64_t head = 0; head < op.key.columns / size; ++head) {
      std::copy_n(op.key.row<float>(token) + head * size, size, page + op::page_column(head, false, size));
      std::copy_n(op.value.row<float>(token) + head * size, size, page + op::page_column(head, true, size));
    }
  });
}

/// There is a task for each token, but only those that start a span have work.
void run(const op::PagedAttention& op, const Resources& resources) {
  const int64_t span_tokens = std::max<int64_t>(1, kTile / op.group());
  const int64_t key_heads = op.key_heads();
  const op::PageTable& table = op.table;
  const auto* offsets = table.offsets.row<int32_t>();
  resources.team.for_each(op.query.rows * key_heads, [&](int64_t task, int thread) {
    const int64_t row = op.query.rows - 1 - task / key_heads;  // Late queries take longest, so they go first.
    const int64_t sample = std::upper_bound(offsets, offsets + op.samples(), row) - offsets - 1;
    if ((row - offsets[sample]) % span_tokens != 0) return;
    const int64_t position = table.earlier.row<int32_t>()[sample] + row - offsets[sample];
    const PagedSpan span{.op = op,
                         .pages = table.pages.row<int32_t>() + table.starts.row<int32_t>()[sample],
                         .key_head = task % key_heads,
                         .first_row = row,
                         .positions = {position, position + std::min(span_tokens, offsets[sample + 1] - row)}};
    HWY_DYNAMIC_DISPATCH(attend_span)(span, resources.scratch.share(thread, resources.team.size()));
  });
}

}  // namespace burnish::cpu
#endif
