// The two sweeps of attention's backward. In both, the exponentials run while the product for d_scores does.
// Where the scores can be kept, kept_queries.cuh takes the place of the queries' sweep.
#include "backends/hopper/attention.h"
#include "backends/hopper/kept_queries.cuh"
#include "backends/hopper/kept_values.cuh"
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
    QueryRows(op, task.span, task.head, [&](int slot) {
      return first + Tile::row(slot);
    }).store(d_query, op, task.head);
  }
};

/// The sweep for d_key and d_value, but for what the teams do with a step.
template <int Size, int Rows, int Step, typename Extra = std::byte>
struct KeySweep {
  using Tasks = KeyTasks<Rows, Step>;
  using Pipe = Pipeline<Size, Rows, 2, Step, true, Extra>;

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
};

/// Each team has keys of its own.
template <int Size, int Step = (Size <= 64 ? 128 : 64)>
struct KeyValueKernel : KeySweep<Size, kTeams * kTeamRows, Step> {
  BURNISH_DEVICE void compute(typename KeyValueKernel::Pipe& pipe, const Task& task) const {
    const auto& tasks = this->tasks;
    const int row = team_index() * kTeamRows;
    const int first = task.span.first + row + group_index() % 4 * kTile;
    Tile d_key[1][Size / kTile] = {};
    Tile d_value[1][Size / kTile] = {};
    for (int left = tasks.part_heads * task.steps, head = tasks.first_head(task), step = 0; left > 0; --left) {
      const auto queries = pipe.take();
      const auto d_outputs = pipe.take();
      if (step == 0 && row >= Step) {  // All of these queries come before the team's keys.
        for (const auto& unseen : {queries, d_outputs}) unseen.wait(), unseen.free();
        if (left == 1) pipe.free_own();
        if (++step == task.steps) step = 0, ++head;
        continue;
      }
      Tile scores[1][Step / kTile];
      Tile d_scores[1][Step / kTile];
      LeftTile probabilities[Step / kTile];
      LeftTile weights[Step / kTile];
      start_scores(scores, pipe.own(0), row, queries.wait());
      start_scores(d_scores, pipe.own(1), row, d_outputs.wait());
      finish<1>(scores);
      tasks.weigh(scores, task, step, first, queries);
      finish<0>(d_scores);
      for_each_value(d_scores,
                     [&](float& d, Element e) { d = scores[0][e.j].values[e.v] * (d - d_outputs.note(e.column)); });
      round_to(weights, d_scores);
      if (left == 1) pipe.free_own();
      round_to(probabilities, scores);
      start_weighted(d_key, weights, queries.rows());
      start_weighted(d_value, probabilities, d_outputs.rows());
      if (this->kept.data != nullptr)
        keep_scores(this->kept, weights, task.span, head, task.begin + step * Step, task.span.first + row);
      if (++step == task.steps) step = 0, ++head;
      finish<1>(d_key, weights);
      queries.free();
      finish<0>(d_value, probabilities);
      d_outputs.free();
    }
    tasks.store(d_key, false, task, first);
    tasks.store(d_value, true, task, first);
  }
};

/// Two places through which one team hands a square of values to the other, thread to thread.
class Handover {
 public:
  using Square = Tile[1][kTeamRows / kTile];

  /// The other team must have taken what was last given in this place.
  BURNISH_DEVICE void give(const Square& square, uint32_t place) {
    BURNISH_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      const float* v = square[0][i / 2].values + i % 2 * 4;
      quads_[place][i][thread_index() % kTeamThreads] = {v[0], v[1], v[2], v[3]};
    }
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + place), "n"(kTeams * kTeamThreads) : "memory");
  }

  /// Waits for them, and multiplies the square's values by them.
  BURNISH_DEVICE void take_as_factors(Square& square, uint32_t place) const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + place), "n"(kTeams * kTeamThreads) : "memory");
    BURNISH_UNROLL
    for (int i = 0; i < kQuads; ++i) {
      const float4 factors = quads_[place][i][thread_index() % kTeamThreads];
      float* v = square[0][i / 2].values + i % 2 * 4;
      v[0] *= factors.x, v[1] *= factors.y, v[2] *= factors.z, v[3] *= factors.w;
    }
  }

 private:
  static constexpr int kQuads = sizeof(Square) / sizeof(float4);

  float4 quads_[2][kQuads][kTeamThreads];
};

/// Registers cannot hold both gradients of a head of 256, so the teams share 64 keys and take one gradient each. The
/// one for d_value makes the probabilities for both. A step's place for them goes with its queries' slot, which is not
/// filled again before they have been taken.
struct SharedKeyKernel : KeySweep<kHalfHead, kTeamRows, kTeamRows, Handover> {
  static_assert(Pipe::kSlots == 4);

  BURNISH_DEVICE void compute_values(Pipe& pipe, const Task& task, int first) const {
    Tile d_value[1][kHalfHead / kTile] = {};
    for (int left = tasks.part_heads * task.steps, step = 0; left > 0; --left) {
      const auto queries = pipe.take();
      const auto d_outputs = pipe.take();
      Handover::Square scores;
      start_scores(scores, pipe.own(0), 0, queries.wait());
      finish<0>(scores);
      if (left == 1) pipe.free_own();
      tasks.weigh(scores, task, step, first, queries);
      pipe.extra().give(scores, queries.slot() / 2);
      queries.free();
      if (++step == task.steps) step = 0;
      d_outputs.wait();
      add_weighted_slot(d_value, scores, d_outputs);
    }
    tasks.store(d_value, true, task, first);
  }

  BURNISH_DEVICE void compute_keys(Pipe& pipe, const Task& task, int first) const {
    Tile d_key[1][kHalfHead / kTile] = {};
    for (int left = tasks.part_heads * task.steps, head = tasks.first_head(task), step = 0; left > 0; --left) {
      const auto queries = pipe.take();
      const auto d_outputs = pipe.take();
      Handover::Square d_scores;
      start_scores(d_scores, pipe.own(1), 0, d_outputs.wait());
      finish<0>(d_scores);
      if (left == 1) pipe.free_own();
      for_each_value(d_scores, [&](float& d, Element e) { d -= d_outputs.note(e.column); });
      d_outputs.free();
      queries.wait();
      pipe.extra().take_as_factors(d_scores, queries.slot() / 2);
      add_weighted_slot(d_key, d_scores, queries, [&](const LeftTile(&weights)[kTeamRows / kTile]) {
        if (kept.data != nullptr)
          keep_scores(kept, weights, task.span, head, task.begin + step * kTeamRows, task.span.first);
      });
      if (++step == task.steps) step = 0, ++head;
    }
    tasks.store(d_key, false, task, first);
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int first = task.span.first + group_index() % 4 * kTile;
    team_index() == 0 ? compute_keys(pipe, task, first) : compute_values(pipe, task, first);
  }
};

/// The members that every sweep for d_key starts with.
template <typename Sweep>
Sweep key_sweep(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
  const op::Attention& forward = op.forward;
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, forward.head_size, rows); };
  Sweep sweep{};
  sweep.own_maps[0] = map(forward.key, Sweep::Tasks::kRows);
  sweep.own_maps[1] = map(forward.value, Sweep::Tasks::kRows);
  sweep.query_map = map(forward.query, Sweep::Pipe::Step::kRows);
  sweep.d_output_map = map(op.d_output, Sweep::Pipe::Step::kRows);
  sweep.tasks = Sweep::Tasks::of(call, op, dots);
  sweep.kept = KeptScores::of(call, op);
  return sweep;
}

/// The sweep for d_key, and then whatever gives d_query.
template <typename ForQueries, typename ForKeys>
void run_sweeps(const Call& call, const ForKeys& for_keys, uint32_t* next_task) {
  const op::AttentionBackward& op = for_keys.tasks.op;
  const op::Attention& forward = op.forward;
  launch_pipeline(call, for_keys, for_keys.tasks.count(), next_task);
  for_keys.tasks.split.add_up(call);
  if (for_keys.kept.data != nullptr) return kept_queries<ForKeys::Pipe::Step::kSize>(call, op, for_keys.kept);

  constexpr int kStep = ForQueries::Pipe::Step::kRows;
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, forward.head_size, rows); };
  const ForQueries for_queries{
      {map(forward.query, ForQueries::Tasks::kRows), map(op.d_output, ForQueries::Tasks::kRows)},
      {map(forward.value, kStep), map(forward.key, kStep)},
      ForQueries::Tasks::of(forward),
      op,
      for_keys.tasks.dots};
  launch_pipeline(call, for_queries, for_queries.tasks.count(), next_task);
}

/// Where the scores are kept, so are the probabilities, in the room that only a short pass needs for its HeadParts.
void wide_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots, uint32_t* next_task) {
  const op::Attention& forward = op.forward;
  auto for_keys = key_sweep<WideKeyKernel>(call, op, dots);
  if (for_keys.kept.data != nullptr && !for_keys.tasks.split.parts) {
    for_keys.probabilities = for_keys.kept;
    for_keys.probabilities.data = reinterpret_cast<BFloat16*>(HeadParts::room(call, op));
    run_sweeps<WideQueryKernel>(call, for_keys, next_task);
    return kept_values(call, op, for_keys.probabilities);
  }
  const WideValueKernel for_values{{tensor_map(forward.key, forward.head_size, WideValueKernel::Tasks::kRows)},
                                   for_keys.query_map,
                                   for_keys.d_output_map,
                                   WideValueKernel::Tasks::of(call, op, dots)};
  launch_pipeline(call, for_values, 2 * for_values.tasks.count(), next_task);
  run_sweeps<WideQueryKernel>(call, for_keys, next_task);
}

}  // namespace

int64_t attention_workspace(const op::AttentionBackward& op, const GpuTraits& traits) {
  const int64_t probabilities = is_wide(op.forward) ? KeptScores::workspace(op) - KeptScores::offset(op) : 0;
  return round_up(KeptScores::workspace(op), kAlignment) +
         std::max(probabilities, HeadParts::workspace(op.forward, traits));
}

void attention_backward(const Call& call, const op::AttentionBackward& op, uint32_t* next_task) {
  if (op.rope.input && !turns_queries(op)) {
    op::AttentionBackward alone = op;
    alone.rope = {};
    attention_backward(call, alone, next_task);
    return run(call, op::RopeBackward{op.rope, op.d_query});
  }
  const Tensor dots = output_dots(call, op);
  if (is_wide(op.forward)) return wide_backward(call, op, dots, next_task);
  with_head_size(op.forward, [&]<int Size>() {
    using ForKeys = std::conditional_t<Size == kHalfHead, SharedKeyKernel, KeyValueKernel<Size>>;
    run_sweeps<QueryKernel<Size>>(call, key_sweep<ForKeys>(call, op, dots), next_task);
  });
}

}  // namespace burnish::hopper
