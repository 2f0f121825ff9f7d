// Attention's backward on the matrix units. Both sweeps rebuild the softmax from the saved log-sum-exp.
#include "backends/gpu/attention_tiles.h"

namespace burnish::gpu {
namespace {

template <int Size>
struct SweepShape {
  static constexpr int kWaves = Size > 128 && kStreamStages == 1 ? 2 : 4;  // As many as shared memory has rows for.
  static constexpr int kSpanRows = kWaves * kTile;
  using Scores = Tile[1][StreamStep<Size>::kTiles];

  /// The span's queries and d_output, or its keys and values, and the stream of the other two.
  struct Shared {
    SharedMatrix<kSpanRows, Size> first;
    SharedMatrix<kSpanRows, Size> second;
    StreamStep<Size> stages[kStreamStages];
  };
};

template <int Size>
struct QueryKernel {
  static constexpr int kWaves = SweepShape<Size>::kWaves;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kSpanRows = SweepShape<Size>::kSpanRows;
  static constexpr int kParts = 1;
  using Shared = typename SweepShape<Size>::Shared;

  op::AttentionBackward op;
  Tensor dots;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const op::Attention& forward = op.forward;
    const int size = static_cast<int>(forward.head_size);
    const int heads = static_cast<int>(dots.rows);
    const int head = block_index() % heads;
    const Span span = span_in_slot(forward.offsets, (block_count() - 1 - block_index()) / heads, kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<kWaves>(shared.first, forward.query, span, span.first, head, size);
    fetch_head<kWaves>(shared.second, op.d_output, span, span.first, head, size);

    const int first = span.first + wave_index() * kTile;
    const QueryNotes notes(forward.log_sum_exp, dots, span, first, head);
    const float scale = forward.scale * kLog2E;
    Tile d_query[1][Size / kTile] = {};
    const int key_head = head / (heads / (static_cast<int>(forward.key.columns) / size));
    stream_keys<kWaves, kSpanRows>(
        shared.stages, forward, span, key_head, [&](const Region& region, StreamStep<Size>& stage) {
          typename SweepShape<Size>::Scores scores = {};
          typename SweepShape<Size>::Scores d_scores = {};
          add_scores(scores, shared.first, stage.first);
          add_scores(d_scores, shared.second, stage.second);
          hide_unseen_keys(scores, region);
          for_each_value(d_scores, [&](float& d_score, Element e) {
            d_score =
                fast_exp2(scores[0][e.j].values[e.v] * scale - notes.log_sum[e.slot]) * (d_score - notes.dot[e.slot]);
          });
          add_weighted(d_query, d_scores, stage.first);
        });
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= forward.scale; });
    store_rows(d_query, op.d_query, span, first, head * size, size);
  }
};

/// Here the scores are transposed: rows are keys, and columns are queries.
template <int Size>
struct KeyValueKernel {
  static constexpr int kWaves = SweepShape<Size>::kWaves;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kSpanRows = SweepShape<Size>::kSpanRows;
  static constexpr int kPartColumns = Size < 128 ? Size : 128;  // Registers hold no more of both gradients.
  static constexpr int kParts = Size / kPartColumns;
  static constexpr int kStep = StreamStep<Size>::kRows;
  using Shared = typename SweepShape<Size>::Shared;

  op::AttentionBackward op;
  Tensor dots;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const op::Attention& forward = op.forward;
    const int size = static_cast<int>(forward.head_size);
    const int key_heads = static_cast<int>(forward.key.columns) / size;
    const int group = static_cast<int>(dots.rows) / key_heads;
    const int first_column = block_index() % kParts * kPartColumns;
    const int key_head = block_index() / kParts % key_heads;
    const Span span = span_in_slot(forward.offsets, block_index() / kParts / key_heads, kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<kWaves>(shared.first, forward.key, span, span.first, key_head, size);
    fetch_head<kWaves>(shared.second, forward.value, span, span.first, key_head, size);

    const int window = static_cast<int>(forward.window);
    const int first = span.first + wave_index() * kTile;
    const int steps = ceil_div(least(span.length - span.first, kSpanRows - 1 + window), kStep);  // For each query head.
    const auto head_of = [&](int index) { return key_head * group + index / steps; };
    const auto query_of = [&](int index) { return span.first + index % steps * kStep; };
    const auto fetch = [&](int index, StreamStep<Size>& stage) {
      fetch_head<kWaves>(stage.first, forward.query, span, query_of(index), head_of(index), size);
      fetch_head<kWaves>(stage.second, op.d_output, span, query_of(index), head_of(index), size);
    };

    const float scale = forward.scale * kLog2E;
    Tile d_key[1][kPartColumns / kTile] = {};
    Tile d_value[1][kPartColumns / kTile] = {};
    stream_steps(shared.stages, group * steps, fetch, [&](int index, StreamStep<Size>& stage) {
      const Region region{query_of(index), kStep, first, kTile, window};
      if (region.is_hidden()) return;
      const float* log_sums = at<float>(forward.log_sum_exp, head_of(index), span.sample_start);
      const float* head_dots = at<float>(dots, head_of(index), span.sample_start);
      typename SweepShape<Size>::Scores scores = {};
      typename SweepShape<Size>::Scores d_scores = {};
      add_scores(scores, shared.first, stage.first);
      add_scores(d_scores, shared.second, stage.second);
      for_each_value(scores, [&](float& score, Element e) {
        const int query = region.first_query + e.column;
        const int inside = least(query, span.length - 1);
        const float probability = fast_exp2(score * scale - log_sums[inside] * kLog2E);
        score = query == inside && sees(query, first + e.row, window) ? probability : 0;
        float& d_score = d_scores[0][e.j].values[e.v];
        d_score = score * (d_score - head_dots[inside]);
      });
      add_weighted(d_value, scores, stage.second, first_column);
      add_weighted(d_key, d_scores, stage.first, first_column);
    });
    for_each_value(d_key, [&](float& value, Element /*e*/) { value *= forward.scale; });
    store_rows(d_key, op.d_key, span, first, key_head * size + first_column, size - first_column);
    store_rows(d_value, op.d_value, span, first, key_head * size + first_column, size - first_column);
  }
};

}  // namespace

void tiled_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
  launch_for_head_size<KeyValueKernel>(call, op.forward, op.forward.key_heads(), op, dots);
  launch_for_head_size<QueryKernel>(call, op.forward, op.forward.query_heads(), op, dots);
}

}  // namespace burnish::gpu
