#include <cmath>
#include <numeric>

#include "backends/cpu/attention_tiles.h"
#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"
#include "core/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// A tile of one head's rows in the two layouts that the products need, padded with zeros.
struct Packed {
  Tensor rows;     ///< [queries, padded head size]
  Tensor columns;  ///< [head size, padded queries]
};

Packed pack(const Tensor& tile, float scale, Scratch& scratch) {
  const Packed packed{scratch.take_filled(tile.rows, round_up(tile.columns, kSmallColumns)),
                      scratch.take_filled(tile.columns, round_up(tile.rows, kSmallColumns))};
  copy({tile}, packed.rows, scale);
  copy(transpose(tile), packed.columns, scale);
  return packed;
}

/// Turns scores into P, and `d_scores` from d_output valueᵀ into dS without its scale.
void softmax_backward(const Tensor& scores, const Tensor& d_scores, const float* log_sum_exp, const float* expected) {
  const int64_t width = scores.columns;
  for (int64_t key = 0; key < scores.rows; ++key) {
    auto* score = scores.row<float>(key);
    auto* d_score = d_scores.row<float>(key);
    for (int64_t i = 0; i < width; i += kLanes) {
      const Vector p = exp(load(score + i) - load(log_sum_exp + i));
      store(p, score + i);
      store(p * (load(d_score + i) - load(expected + i)), d_score + i);
    }
  }
}

/// Writes d_query for these queries, and adds to `d_context`: this head's share of d_key and d_value, with padded rows.
void attend_backward(const op::AttentionBackward& op, int64_t head, const Context& context, Tokens sample,
                     Tokens queries, const Context& d_context, Scratch scratch) {
  const op::Attention& forward = op.forward;
  const int64_t size = forward.head_size;
  const Packed query = pack(head_of(forward, forward.query, head, queries), forward.scale, scratch);
  const Packed d_output = pack(head_of(forward, op.d_output, head, queries), 1, scratch);
  const int64_t width = query.columns.columns;
  const Tensor d_query = scratch.take_filled(size, width);
  auto* log_sum_exp = scratch.take_filled(1, width).row<float>();
  auto* expected = scratch.take_filled(1, width).row<float>();
  const Tensor output = head_of(forward, forward.output, head, queries);
  for (int64_t i = 0; i < queries.count(); ++i) {
    log_sum_exp[i] = forward.log_sum_exp.row<float>(head)[queries.first + i];
    expected[i] = dot(d_output.rows.row<float>(i), output.row<float>(i), size);
  }

  const Tokens visible = visible_keys(forward, sample, queries);
  for (int64_t first = visible.first; first < visible.end; first += kTile) {
    const Tokens keys = visible.tile_at(first);
    const Context tile = context.tile(keys);
    const Context d_tile = d_context.tile(keys);
    Scratch rest = scratch;
    const Tensor scores = rest.take(keys.count(), width);
    const Tensor d_scores = rest.take(keys.count(), width);
    multiply_small({{tile.keys}, {query.columns}, scores});
    multiply_small({{tile.values}, {d_output.columns}, d_scores});
    mask(forward, keys, queries, scores);
    softmax_backward(scores, d_scores, log_sum_exp, expected);
    multiply_small({{scores.slice_columns(0, queries.count())}, {d_output.rows}, d_tile.values, true});
    multiply_small({{d_scores.slice_columns(0, queries.count())}, {query.rows}, d_tile.keys, true});
    multiply_small({transpose(tile.keys), {d_scores}, d_query, true});
  }
  copy(transpose(d_query.slice_columns(0, queries.count())), head_of(forward, op.d_query, head, queries),
       forward.scale);
}

/// Sums, for one token, the shares of the query heads that use each key head.
void sum_shares(const op::Attention& op, const Tensor& shares, const Tensor& gradient, int64_t token) {
  const int64_t group = op.query_heads() / op.key_heads();
  for (int64_t key_head = 0; key_head < op.key_heads(); ++key_head) {
    for (int64_t i = 0; i < op.head_size; i += kLanes) {
      Vector sum = splat(0);
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        sum = sum + load(shares.row<float>(head * gradient.rows + token) + i);
      }
      store(sum, gradient.row<float>(token) + key_head * op.head_size + i, op.head_size - i);
    }
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

namespace {

void add_sink_gradient(const op::AttentionBackward& op, int64_t head) {
  const op::Attention& forward = op.forward;
  double sum = 0;
  for (int64_t token = 0; token < forward.output.rows; ++token) {
    const float* output = forward.output.row<float>(token) + head * forward.head_size;
    const float* d_output = op.d_output.row<float>(token) + head * forward.head_size;
    sum += std::exp(forward.sinks.row<float>()[head] - forward.log_sum_exp.row<float>(head)[token]) *
           std::inner_product(output, output + forward.head_size, d_output, 0.0);
  }
  op.d_sinks.row<float>()[head] -= static_cast<float>(sum);
}

}  // namespace

HWY_EXPORT(attend_backward);
HWY_EXPORT(sum_shares);

int64_t workspace_floats(const op::AttentionBackward& op, const Team& team) {
  const int64_t padded_size = round_up(op.forward.head_size, kSmallColumns);
  return Contexts::floats(op.forward) + 2 * op.forward.query_heads() * op.forward.query.rows * padded_size +
         team.size() * kTile * (5 * padded_size + 2 * kTile + 2);
}

/// A task takes one query head of one sample, and has its own share of d_key and d_value. So the scores are computed
/// only once, and every sum has a fixed order.
void run(const op::AttentionBackward& op, const Resources& resources) {
  const op::Attention& forward = op.forward;
  const int64_t tokens = forward.query.rows;
  const int64_t heads = forward.query_heads();
  Scratch scratch = resources.scratch;
  const int64_t padded_size = round_up(forward.head_size, kSmallColumns);
  const Context shares{scratch.take(heads * tokens, padded_size), scratch.take(heads * tokens, padded_size)};
  const Contexts contexts(forward, resources.team, scratch);

  resources.team.for_each(forward.samples() * heads, [&](int64_t task, int thread) {
    const int64_t head = task % heads;
    const Tokens sample = sample_tokens(forward, task / heads);
    const Context share = shares.tile({head * tokens, (head + 1) * tokens});
    for (const Tensor& sums : {share.keys, share.values}) {
      std::fill(sums.row<float>(sample.first), sums.row<float>(sample.end), 0.0F);
    }
    const Scratch own = scratch.share(thread, resources.team.size());
    for (int64_t first = sample.first; first < sample.end; first += kTile) {
      HWY_DYNAMIC_DISPATCH(attend_backward)(op, head, contexts.of(head), sample, sample.tile_at(first), share, own);
    }
  });
  resources.team.for_rows(forward.query, [&](int64_t token) {
    HWY_DYNAMIC_DISPATCH(sum_shares)(forward, shares.keys, op.d_key, token);
    HWY_DYNAMIC_DISPATCH(sum_shares)(forward, shares.values, op.d_value, token);
  });
  if (op.d_sinks) resources.team.for_each(heads, [&](int64_t head, int /*thread*/) { add_sink_gradient(op, head); });
}

}  // namespace burnish::cpu
#endif
