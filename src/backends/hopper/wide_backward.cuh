// Backward for wide heads, with a sweep for each gradient. A team's registers hold half of one gradient for 64 rows,
// and a slot half of a step's rows. The own rows leave room for three slots.
//
// The teams never wait for each other's scores: both halves of a gradient make their own. That costs little, since
// fetching the steps from the cache takes about as long. Given room, kept_queries.cuh and kept_values.cuh take the
// place of all but the sweep for d_key.
#pragma once

#include "backends/hopper/kept_queries.cuh"
#include "backends/hopper/kept_values.cuh"
#include "backends/hopper/key_tasks.cuh"
#include "backends/hopper/wide_steps.cuh"

namespace burnish::hopper {

/// A task has half of the columns of d_value, and each team keys of its own.
struct WideValueKernel {
  using Tasks = KeyTasks<kTeams * kTeamRows, kWideStep>;
  using Pipe = Pipeline<kMaxHeadSize, Tasks::kRows, 1, kWideStep, true>;

  CUtensorMap own_maps[1];  ///< Keys.
  CUtensorMap query_map;
  CUtensorMap d_output_map;
  Tasks tasks;

  BURNISH_DEVICE Task task_at(int index) const { return half_of_task(tasks, index); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    tasks.stream(task, [&](int token, int head, const Tasks::Notes& log_sums, const Tasks::Notes& /*dots*/) {
      pipe.send_halves(query_map, token, head);
      log_sums.write_to(pipe.reserve());
      pipe.fill(d_output_map, token, head, task.column);
    });
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int first = task.span.first + group_index() * kTile;
    Tile d_value[1][kHalfHead / kTile] = {};
    for (int left = tasks.part_heads * task.steps, step = 0; left > 0; --left) {
      Tile scores[1][kWideStep / kTile];
      score_halves(scores, pipe, 0, team_index() * kTeamRows);
      if (left == 1) pipe.free_own();
      const auto d_outputs = pipe.take();
      d_outputs.wait();
      tasks.weigh(scores, task, step, first, d_outputs);
      if (++step == task.steps) step = 0;
      add_weighted_slot(d_value, scores, d_outputs);
    }
    tasks.store(d_value, true, task, first, task.column);
  }
};

/// The two slots that hold the rows of a step, of which each team then needs one half for its sums.
template <typename Pipe>
class HeldHalves {
 public:
  /// Makes their scores with the first of the own matrices.
  BURNISH_DEVICE HeldHalves(Pipe& pipe, Tile (&scores)[1][kWideStep / kTile]) : low(pipe.take()), high(pipe.take()) {
    start_scores(scores, pipe.own(0), 0, low.wait());
    start_scores(scores, pipe.own(0), 0, high.wait(), kHalfHead);
    finish<0>(scores);
  }

  /// Frees the other one.
  BURNISH_DEVICE typename Pipe::Ticket keep_half(int team) const {
    (team == 0 ? high : low).free();
    return team == 0 ? low : high;
  }

  typename Pipe::Ticket low;
  typename Pipe::Ticket high;
};

/// The teams share 64 keys, and each has half of the columns of d_key.
struct WideKeyKernel {
  using Tasks = KeyTasks<kTeamRows, kWideStep>;
  using Pipe = Pipeline<kMaxHeadSize, Tasks::kRows, 2, kWideStep, true>;

  CUtensorMap own_maps[2];  ///< Keys and values.
  CUtensorMap query_map;
  CUtensorMap d_output_map;
  Tasks tasks;
  KeptScores kept;
  KeptScores probabilities;

  BURNISH_DEVICE Task task_at(int index) const { return tasks.at(index); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    tasks.stream(task, [&](int token, int head, const Tasks::Notes& log_sums, const Tasks::Notes& dots) {
      pipe.send_halves(d_output_map, token, head);
      log_sums.write_to(pipe.reserve());
      pipe.fill(query_map, token, head);
      dots.write_to(pipe.reserve());
      pipe.fill(query_map, token, head, kHalfHead);
    });
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int team = team_index();
    const int first = task.span.first + group_index() % 4 * kTile;
    Tile d_key[1][kHalfHead / kTile] = {};
    for (int left = tasks.part_heads * task.steps, head = tasks.first_head(task), step = 0; left > 0; --left) {
      Tile scores[1][kWideStep / kTile];
      Tile d_scores[1][kWideStep / kTile];
      score_halves(d_scores, pipe, 1, 0);
      const HeldHalves queries(pipe, scores);
      if (left == 1) pipe.free_own();
      tasks.weigh(scores, task, step, first, queries.low);
      if (probabilities.data != nullptr && team != left % kTeams)
        keep_probabilities(probabilities, scores, task.span, head, task.begin + step * kWideStep);
      for_each_value(scores, [&](float& score, Element e) {
        score *= d_scores[0][e.j].values[e.v] - queries.high.note(e.column);
      });
      add_weighted_slot(d_key, scores, queries.keep_half(team), [&](const LeftTile(&weights)[kWideStep / kTile]) {
        if (kept.data != nullptr && team == left % kTeams)
          keep_scores(kept, weights, task.span, head, task.begin + step * kWideStep, task.span.first);
      });
      if (++step == task.steps) step = 0, ++head;
    }
    tasks.store(d_key, false, task, first, team * kHalfHead);
  }
};

/// The same for 64 queries and d_query.
struct WideQueryKernel {
  using Tasks = QueryTasks<kWideStep, kTeamRows>;
  using Pipe = Pipeline<kMaxHeadSize, Tasks::kRows, 2, kWideStep>;

  CUtensorMap own_maps[2];  ///< Queries and d_output.
  CUtensorMap value_and_key[2];
  Tasks tasks;
  op::AttentionBackward op;
  Tensor dots;

  BURNISH_DEVICE Task task_at(int index) const { return tasks.at(index); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    for (int i = 0; i < 2 * task.steps; ++i)
      pipe.send_halves(value_and_key[i % 2], tasks.token(task, i / 2), task.head / tasks.group);
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int team = team_index();
    const int first = task.span.first + group_index() % 4 * kTile;
    const QueryNotes notes(op.forward.log_sum_exp, dots, task.span, first, task.head);
    const float scale = op.forward.scale * kLog2E;
    Tile d_query[1][kHalfHead / kTile] = {};
    for (int step = 0; step < task.steps; ++step) {
      Tile scores[1][kWideStep / kTile];
      Tile d_scores[1][kWideStep / kTile];
      score_halves(d_scores, pipe, 1, 0);
      const HeldHalves keys(pipe, scores);
      if (step + 1 == task.steps) pipe.free_own();
      hide_unseen_keys(scores, tasks.region(task, step));
      for_each_value(scores, [&](float& score, Element e) {
        score = fast_exp2(fmaf(score, scale, -notes.log_sum[e.slot]));
        score *= d_scores[0][e.j].values[e.v] - notes.dot[e.slot];
      });
      add_weighted_slot(d_query, scores, keys.keep_half(team));
    }
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    store_head(d_query, op.d_query, task, first, op.forward.head_size, team * kHalfHead);
  }
};

}  // namespace burnish::hopper
