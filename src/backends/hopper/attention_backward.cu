// The two sweeps of attention's backward. In both, the exponentials run while the product for d_scores does.
// Where the scores can be kept, kept_queries.cuh takes the place of the queries' sweep.
#include "backends/hopper/attention.h"
#include "backends/hopper/kept_queries.cuh"
#include "backends/hopper/pipeline.cuh"

namespace burnish::hopper {
namespace {

/// What backward needs to know of a lane's queries, in a tile whose first row is at position `first`.
struct QueryNotes {
  float log_sum[Tile::kSlots];  ///< In units of log 2.
  float dot[Tile::kSlots];

  BURNISH_DEVICE QueryNotes(const Tensor& log_sum_exp, const Tensor& dots, const Span& span, int first, int head) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int token = span.sample_start + least(first + Tile::row(slot), span.length - 1);
      log_sum[slot] = *at<float>(log_sum_exp, head, token) * kLog2E;
      dot[slot] = *at<float>(dots, head, token);
    }
  }
};

template <int Size>
struct QueryKernel {
  static constexpr int kStep = Size <= 128 ? 128 : 64;
  using Tasks = QueryTasks<kStep>;
  using Pipe = Pipeline<Size, Tasks::kRows, 2, kStep>;

  CUtensorMap own_maps[2];       ///< Queries and d_output.
  CUtensorMap value_and_key[2];  ///< In the order in which their slots come free.
  Tasks tasks;
  op::AttentionBackward op;
  Tensor dots;

  BURNISH_DEVICE Task task_at(int index) const { return tasks.at(index); }
  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const { tasks.stream(pipe, task, value_and_key); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int row = team_index() * kTeamRows;
    const int first = task.span.first + group_index() * kTile;
    const QueryNotes notes(op.forward.log_sum_exp, dots, task.span, first, task.head);
    const float scale = op.forward.scale * kLog2E;
    Tile d_query[1][Size / kTile] = {};
    for (int step = 0; step < task.steps; ++step) {
      const auto values = pipe.take();
      const auto keys = pipe.take();
      Tile scores[1][kStep / kTile];
      Tile d_scores[1][kStep / kTile];
      start_scores(scores, pipe.own(0), row, keys.wait());
      start_scores(d_scores, pipe.own(1), row, values.wait());
      finish<1>(scores);
      hide_unseen_keys(scores, tasks.region(task, step));
      for_each_value(scores,
                     [&](float& score, Element e) { score = fast_exp2(fmaf(score, scale, -notes.log_sum[e.slot])); });
      finish<0>(d_scores);
      values.free();
      if (step + 1 == task.steps) pipe.free_own();
      for_each_value(scores,
                     [&](float& score, Element e) { score *= d_scores[0][e.j].values[e.v] - notes.dot[e.slot]; });
      LeftTile weights[kStep / kTile];
      round_to(weights, scores);
      start_weighted(d_query, weights, keys.rows());
      finish<0>(d_query, weights);
      keys.free();
    }
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    store_head(d_query, op.d_query, task, first, op.forward.head_size);
  }
};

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

  static HeadParts of(const Call& call, const op::AttentionBackward& op) {
    const op::Attention& forward = op.forward;
    const auto group = static_cast<int>(forward.query_heads() / forward.key_heads());
    if (group == 1 || forward.query.rows * forward.query_heads() > most_heads(call.backend.traits())) return {};
    const int64_t columns = 2 * forward.query.columns;
    std::byte* start = call.workspace + round_up(KeptScores::workspace(op), kAlignment);
    return {{start, DType::F32, forward.query.rows, columns, columns}, group, op.d_key, op.d_value};
  }

  /// Writes the group's rows of one task's part of d_key, or of d_value.
  template <int Count>
  BURNISH_DEVICE void store(Tile (&tiles)[1][Count], bool is_value, const Task& task, int first, int64_t size) const {
    float* to = at<float>(parts, task.span.sample_start + first,
                          (2 * task.part + int{is_value}) * d_key.columns + task.head * size);
    BURNISH_UNROLL
    for (int j = 0; j < Count; ++j) {
      if (j * kTile < size) store_tile(tiles[0][j], to + j * kTile, parts.stride, task.span.length - first);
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

/// Here the scores are transposed: rows are keys, and columns are queries. Registers cannot hold both gradients of a
/// head of 256, so there the teams share 64 keys and take one gradient each.
template <int Size>
struct KeyValueKernel {
  static constexpr bool kTeamsShareKeys = Size > 128;
  static constexpr int kRows = kTeamsShareKeys ? kTeamRows : kTeams * kTeamRows;
  static constexpr int kStep = Size <= 64 ? 128 : 64;
  using Pipe = Pipeline<Size, kRows, 2, kStep, true>;

  CUtensorMap own_maps[2];  ///< Keys and values.
  CUtensorMap query_map;
  CUtensorMap d_output_map;
  op::AttentionBackward op;
  Tensor dots;
  KeyOrder order;
  KeptScores kept;
  HeadParts split;
  int key_heads;
  int parts;  ///< Of a key head's query heads, each with a task of its own.
  int part_heads;
  int window;

  BURNISH_DEVICE void prepare() const {}

  /// `steps` is for each query head.
  BURNISH_DEVICE Task task_at(int index) const {
    const Span span = order.span(index / parts / key_heads);
    const int queries = greatest(0, least(span.length - span.first, kRows - 1 + window));
    return {span, index / parts % key_heads, span.first, ceil_div(queries, kStep), index % parts};
  }
  BURNISH_DEVICE int first_head(const Task& task) const { return (task.head * parts + task.part) * part_heads; }

  /// The notes on queries are log-sum-exps in units of log 2, which are infinite past the sample's end so that those
  /// queries weigh nothing. The notes on d_output are the dots.
  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    constexpr int kLaneRows = kStep / kLanes;
    const int end = task.span.sample_start + task.span.length;
    for (int head = first_head(task); head < first_head(task) + part_heads; ++head) {
      for (int step = 0; step < task.steps; ++step) {
        const int token = task.span.sample_start + task.begin + step * kStep;
        float log_sums[kLaneRows];
        float head_dots[kLaneRows];
        BURNISH_UNROLL
        for (int i = 0; i < kLaneRows; ++i) {
          const int query = token + i * kLanes + lane_index();
          log_sums[i] = query < end ? *at<float>(op.forward.log_sum_exp, head, query) * kLog2E : INFINITY;
          head_dots[i] = query < end ? *at<float>(dots, head, query) : 0;
        }
        const auto send = [&](const CUtensorMap& map, const float(&values)[kLaneRows]) {
          float* notes = pipe.reserve();
          BURNISH_UNROLL
          for (int i = 0; i < kLaneRows; ++i) notes[i * kLanes + lane_index()] = values[i];
          pipe.fill(map, token, head);
        };
        send(query_map, log_sums);
        send(d_output_map, head_dots);
      }
    }
  }

  template <bool WantsKey, bool WantsValue>
  BURNISH_DEVICE void compute_rows(Pipe& pipe, const Task& task, int row) const {
    const int first = task.span.first + row + group_index() % 4 * kTile;
    const float scale = op.forward.scale * kLog2E;
    Tile d_key[1][Size / kTile] = {};
    Tile d_value[1][Size / kTile] = {};
    for (int left = part_heads * task.steps, head = first_head(task), step = 0; left > 0; --left) {
      const auto queries = pipe.take();
      const auto d_outputs = pipe.take();
      Tile scores[1][kStep / kTile];
      Tile d_scores[1][kStep / kTile];
      LeftTile probabilities[kStep / kTile];
      LeftTile weights[kStep / kTile];
      start_scores(scores, pipe.own(0), row, queries.wait());
      d_outputs.wait();
      if constexpr (WantsKey) start_scores(d_scores, pipe.own(1), row, d_outputs.rows());
      finish<WantsKey ? 1 : 0>(scores);
      if (const Region region{task.begin + step * kStep, kStep, first, kTile, window}; region.is_partly_hidden()) {
        for_each_value(scores, [&](float& score, Element e) {
          if (!sees(region.first_query + e.column, first + e.row, window)) score = -INFINITY;
        });
      }
      for_each_value(scores,
                     [&](float& score, Element e) { score = fast_exp2(fmaf(score, scale, -queries.note(e.column))); });
      if constexpr (WantsKey) {
        finish<0>(d_scores);
        for_each_value(d_scores,
                       [&](float& d, Element e) { d = scores[0][e.j].values[e.v] * (d - d_outputs.note(e.column)); });
        round_to(weights, d_scores);
      }
      if (left == 1) pipe.free_own();
      if constexpr (WantsValue) round_to(probabilities, scores);
      if constexpr (WantsKey) start_weighted(d_key, weights, queries.rows());
      if constexpr (WantsValue) start_weighted(d_value, probabilities, d_outputs.rows());
      if constexpr (WantsKey) {
        if (kept.data != nullptr)
          keep_scores(kept, weights, task.span, head, task.begin + step * kStep, task.span.first + row);
      }
      if (++step == task.steps) step = 0, ++head;
      if constexpr (WantsKey) finish<WantsValue ? 1 : 0>(d_key, weights);
      queries.free();
      if constexpr (WantsValue) finish<0>(d_value, probabilities);
      d_outputs.free();
    }
    const auto store = [&](Tile(&tiles)[1][Size / kTile], bool is_value) {
      if (parts > 1) return split.store(tiles, is_value, task, first, op.forward.head_size);
      store_head(tiles, is_value ? op.d_value : op.d_key, task, first, op.forward.head_size);
    };
    if constexpr (WantsKey) {
      for_each_value(d_key, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
      store(d_key, false);
    }
    if constexpr (WantsValue) store(d_value, true);
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    if constexpr (!kTeamsShareKeys) {
      compute_rows<true, true>(pipe, task, team_index() * kTeamRows);
    } else if (team_index() == 0) {
      compute_rows<true, false>(pipe, task, 0);
    } else {
      compute_rows<false, true>(pipe, task, 0);
    }
  }
};

}  // namespace

int64_t attention_workspace(const op::AttentionBackward& op, const GpuTraits& traits) {
  return round_up(KeptScores::workspace(op), kAlignment) + HeadParts::workspace(op.forward, traits);
}

void attention_backward(const Call& call, const op::AttentionBackward& op, uint32_t* next_task) {
  const op::Attention& forward = op.forward;
  const Tensor dots = output_dots(call, op);
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, forward.head_size, rows); };
  with_head_size(forward, [&]<int Size>() {
    using ForQueries = QueryKernel<Size>;
    using ForKeys = KeyValueKernel<Size>;
    const auto query_tasks = ForQueries::Tasks::of(forward);
    const KeyOrder order = KeyOrder::of(op, ForKeys::kRows, call.backend.traits().multiprocessors);
    const HeadParts split = HeadParts::of(call, op);
    const int parts = split.parts ? split.group : 1;
    const ForKeys for_keys{{map(forward.key, ForKeys::kRows), map(forward.value, ForKeys::kRows)},
                           map(forward.query, ForKeys::kStep),
                           map(op.d_output, ForKeys::kStep),
                           op,
                           dots,
                           order,
                           KeptScores::of(call, op),
                           split,
                           static_cast<int>(forward.key_heads()),
                           parts,
                           query_tasks.group / parts,
                           query_tasks.window};
    launch_pipeline(call, for_keys, order.count * forward.key_heads() * parts, next_task);
    if (split.parts) launch_over(call.stream(), 2 * op.d_key.size() / kChunk, split);
    if (for_keys.kept.data != nullptr) return kept_queries<Size>(call, op, for_keys.kept);

    const ForQueries for_queries{
        {map(forward.query, ForQueries::Tasks::kRows), map(op.d_output, ForQueries::Tasks::kRows)},
        {map(forward.value, ForQueries::kStep), map(forward.key, ForQueries::kStep)},
        query_tasks,
        op,
        dots};
    launch_pipeline(call, for_queries, query_tasks.count(), next_task);
  });
}

}  // namespace burnish::hopper
