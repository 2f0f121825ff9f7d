// The two sweeps of attention's backward. In both, the exponentials run while the product for d_scores does.
// Where the scores can be kept, kept_queries.cuh takes the place of the queries' sweep.
#include "backends/hopper/attention.h"
#include "backends/hopper/kept_queries.cuh"
#include "backends/hopper/key_tasks.cuh"
#include "backends/hopper/wide_backward.cuh"

namespace burnish::hopper {
namespace {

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

/// Registers cannot hold both gradients of a head of 256, so there the teams share 64 keys and take one gradient each.
template <int Size>
struct KeyValueKernel {
  static constexpr bool kTeamsShareKeys = Size > 128;
  static constexpr int kRows = kTeamsShareKeys ? kTeamRows : kTeams * kTeamRows;
  static constexpr int kStep = Size <= 64 ? 128 : 64;
  using Tasks = KeyTasks<kRows, kStep>;
  using Pipe = Pipeline<Size, kRows, 2, kStep, true>;

  CUtensorMap own_maps[2];  ///< Keys and values.
  CUtensorMap query_map;
  CUtensorMap d_output_map;
  Tasks tasks;
  KeptScores kept;

  BURNISH_DEVICE Task task_at(int index) const { return tasks.at(index); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    tasks.stream(task, [&](int token, int head, const auto& log_sums, const auto& dots) {
      log_sums.write_to(pipe.reserve());
      pipe.fill(query_map, token, head);
      dots.write_to(pipe.reserve());
      pipe.fill(d_output_map, token, head);
    });
  }

  template <bool WantsKey, bool WantsValue>
  BURNISH_DEVICE void compute_rows(Pipe& pipe, const Task& task, int row) const {
    const int first = task.span.first + row + group_index() % 4 * kTile;
    Tile d_key[1][Size / kTile] = {};
    Tile d_value[1][Size / kTile] = {};
    for (int left = tasks.part_heads * task.steps, head = tasks.first_head(task), step = 0; left > 0; --left) {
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
      tasks.weigh(scores, task, step, first, queries);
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
    if constexpr (WantsKey) tasks.store(d_key, false, task, first);
    if constexpr (WantsValue) tasks.store(d_value, true, task, first);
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

/// The sweep for d_key, and then whatever gives d_query.
template <typename ForKeys, typename ForQueries>
void run_sweeps(const Call& call, const op::AttentionBackward& op, const Tensor& dots, uint32_t* next_task) {
  const op::Attention& forward = op.forward;
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, forward.head_size, rows); };
  using Slot = typename ForKeys::Pipe::Step;
  const ForKeys for_keys{{map(forward.key, ForKeys::Tasks::kRows), map(forward.value, ForKeys::Tasks::kRows)},
                         map(forward.query, Slot::kRows),
                         map(op.d_output, Slot::kRows),
                         ForKeys::Tasks::of(call, op, dots),
                         KeptScores::of(call, op)};
  launch_pipeline(call, for_keys, for_keys.tasks.count(), next_task);
  for_keys.tasks.split.add_up(call);
  if (for_keys.kept.data != nullptr) return kept_queries<Slot::kSize>(call, op, for_keys.kept);

  constexpr int kStep = ForQueries::Pipe::Step::kRows;
  const ForQueries for_queries{
      {map(forward.query, ForQueries::Tasks::kRows), map(op.d_output, ForQueries::Tasks::kRows)},
      {map(forward.value, kStep), map(forward.key, kStep)},
      ForQueries::Tasks::of(forward),
      op,
      dots};
  launch_pipeline(call, for_queries, for_queries.tasks.count(), next_task);
}

}  // namespace

int64_t attention_workspace(const op::AttentionBackward& op, const GpuTraits& traits) {
  return round_up(KeptScores::workspace(op), kAlignment) + HeadParts::workspace(op.forward, traits);
}

void attention_backward(const Call& call, const op::AttentionBackward& op, uint32_t* next_task) {
  const op::Attention& forward = op.forward;
  const Tensor dots = output_dots(call, op);
  if (!is_wide(forward)) {
    return with_head_size(
        forward, [&]<int Size>() { run_sweeps<KeyValueKernel<Size>, QueryKernel<Size>>(call, op, dots, next_task); });
  }
  const WideValueKernel for_values{{tensor_map(forward.key, forward.head_size, WideValueKernel::Tasks::kRows)},
                                   tensor_map(forward.query, forward.head_size, kWideStep),
                                   tensor_map(op.d_output, forward.head_size, kWideStep),
                                   WideValueKernel::Tasks::of(call, op, dots)};
  launch_pipeline(call, for_values, 2 * for_values.tasks.count(), next_task);
  run_sweeps<WideKeyKernel, WideQueryKernel>(call, op, dots, next_task);
}

}  // namespace burnish::hopper
