// The tasks of the backward kernels that own keys. There the scores are transposed: rows are keys, and columns are
// queries.
#pragma once

#include "backends/gpu/kept_scores.h"
#include "backends/hopper/pipeline.cuh"

namespace burnish::hopper {

/// A short pass has too few spans of keys to fill the device. There, each query head gets a task of its own, and this
/// kernel adds up their gradients, with a thread for each chunk of d_key and d_value.
struct HeadParts {
  static constexpr int kMaxThreads = 128;
  Tensor parts;  ///< fp32 [tokens, group * (key's columns + value's)]; absent in a long pass
  int group;
  Tensor d_key;
  Tensor d_value;

  static int64_t most_heads(const GpuTraits& traits) { return int64_t{traits.multiprocessors} * kTeams * kTeamRows; }

  static int64_t workspace(const op::Attention& op, const GpuTraits& traits) {
    if (op.query_heads() == op.key_heads()) return 0;
    return std::min(op.query.rows * op.query_heads(), most_heads(traits)) * 2 * op.head_size * size_of(DType::F32);
  }

  static std::byte* room(const Call& call, const op::AttentionBackward& op) {
    return call.workspace + round_up(KeptScores::workspace(op), kAlignment);
  }

  static HeadParts of(const Call& call, const op::AttentionBackward& op) {
    const op::Attention& forward = op.forward;
    const auto group = static_cast<int>(forward.query_heads() / forward.key_heads());
    if (group == 1 || forward.query.rows * forward.query_heads() > most_heads(call.backend.traits())) return {};
    const int64_t columns = 2 * forward.query.columns;
    return {{room(call, op), DType::F32, forward.query.rows, columns, columns}, group, op.d_key, op.d_value};
  }

  void add_up(const Call& call) const {
    if (parts) launch_over(call.stream(), 2 * d_key.size() / kChunk, *this);
  }

  /// Writes the group's rows of one task's part of d_key, or of d_value.
  template <int Count>
  BURNISH_DEVICE void store(Tile (&tiles)[1][Count], bool is_value, const Task& task, int first, int64_t size,
                            int column) const {
    float* to = at<float>(parts, task.span.sample_start + first,
                          (2 * task.part + int{is_value}) * d_key.columns + task.head * size + column);
    BURNISH_UNROLL
    for (int j = 0; j < Count; ++j) {
      if (column + j * kTile < size) store_tile(tiles[0][j], to + j * kTile, parts.stride, task.span.length - first);
    }
  }

  BURNISH_DEVICE void operator()() const {
    const auto columns = static_cast<int>(d_key.columns);
    const auto index = static_cast<int>(global_thread_index()) * kChunk;
    const int token = index / (2 * columns);
    const int column = index % (2 * columns);
    if (token >= parts.rows) return;
    Chunk sum{};
    BURNISH_UNROLL_BY(4)
    for (int part = 0; part < group; ++part) {
      const Chunk term = load_chunk(at<float>(parts, token, part * 2 * columns + column));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += term[i];
    }
    store_chunk(sum, at<BFloat16>(column < columns ? d_key : d_value, token, column % columns));
  }
};

/// A span of one key head, with the queries of its group that see it.
template <int Rows, int Step>
struct KeyTasks {
  static constexpr int kRows = Rows;

  /// A number for each of the lane's share of a step's queries.
  struct Notes {
    float values[Step / kLanes];

    BURNISH_DEVICE void write_to(float* notes) const {
      BURNISH_UNROLL
      for (int i = 0; i < Step / kLanes; ++i) notes[i * kLanes + lane_index()] = values[i];
    }
  };

  op::AttentionBackward op;
  Tensor dots;
  KeyOrder order;
  HeadParts split;
  int key_heads;
  int parts;  ///< Of a key head's query heads, each with a task of its own.
  int part_heads;
  int window;

  static KeyTasks of(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
    const HeadParts split = HeadParts::of(call, op);
    const auto key_heads = static_cast<int>(op.forward.key_heads());
    const int parts = split.parts ? split.group : 1;
    return {op,
            dots,
            KeyOrder::of(op, Rows, call.backend.traits().multiprocessors),
            split,
            key_heads,
            parts,
            static_cast<int>(op.forward.query_heads()) / key_heads / parts,
            static_cast<int>(op.forward.window)};
  }
  int64_t count() const { return int64_t{order.count} * key_heads * parts; }

  /// `steps` is for each query head.
  BURNISH_DEVICE Task at(int index) const {
    const Span span = order.span(index / parts / key_heads);
    const int queries = greatest(0, least(span.length - span.first, Rows - 1 + window));
    return {span, index / parts % key_heads, span.first, ceil_div(queries, Step), index % parts};
  }
  BURNISH_DEVICE int first_head(const Task& task) const { return (task.head * parts + task.part) * part_heads; }

  /// Calls send(token, head, log_sums, dots) for each step. The log-sum-exps are in units of log 2, and are infinite
  /// past the sample's end so that those queries weigh nothing.
  template <typename Send>
  BURNISH_DEVICE void stream(const Task& task, Send send) const {
    const int end = task.span.sample_start + task.span.length;
    for (int head = first_head(task); head < first_head(task) + part_heads; ++head) {
      for (int step = 0; step < task.steps; ++step) {
        const int token = task.span.sample_start + task.begin + step * Step;
        Notes log_sums;
        Notes head_dots;
        BURNISH_UNROLL
        for (int i = 0; i < Step / kLanes; ++i) {
          const int query = token + i * kLanes + lane_index();
          log_sums.values[i] = query < end ? *gpu::at<float>(op.forward.log_sum_exp, head, query) * kLog2E : INFINITY;
          head_dots.values[i] = query < end ? *gpu::at<float>(dots, head, query) : 0;
        }
        send(token, head, log_sums, head_dots);
      }
    }
  }

  /// Turns the scores of the group's keys, from position `first`, into probabilities.
  template <typename Ticket>
  BURNISH_DEVICE void weigh(Tile (&scores)[1][Step / kTile], const Task& task, int step, int first,
                            const Ticket& log_sums) const {
    if (const Region region{task.begin + step * Step, Step, first, kTile, window}; region.is_partly_hidden()) {
      for_each_value(scores, [&](float& score, Element e) {
        if (!sees(region.first_query + e.column, first + e.row, window)) score = -INFINITY;
      });
    }
    const float scale = op.forward.scale * kLog2E;
    for_each_value(scores,
                   [&](float& score, Element e) { score = fast_exp2(fmaf(score, scale, -log_sums.note(e.column))); });
  }

  /// Writes the group's rows of d_value, or of d_key once it is scaled, from this column of the head on.
  template <int Count>
  BURNISH_DEVICE void store(Tile (&tiles)[1][Count], bool is_value, const Task& task, int first, int column = 0) const {
    if (!is_value) for_each_value(tiles, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    if (parts > 1) return split.store(tiles, is_value, task, first, op.forward.head_size, column);
    store_head(tiles, is_value ? op.d_value : op.d_key, task, first, op.forward.head_size, column);
  }
};

}  // namespace burnish::hopper
