// A team starts the next step's scores and the last step's weighted sum together, and does its softmax while they run.
// The teams also take turns at starting products, so that one's softmax falls under the other's products.
#include "backends/gpu/running_softmax.h"
#include "backends/hopper/attention.h"
#include "backends/hopper/wide_steps.cuh"

namespace burnish::hopper {
namespace {

BURNISH_DEVICE void wait_for_turn(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(kTeams * kTeamThreads));
}
BURNISH_DEVICE void pass_turn(int team) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - team), "n"(kTeams * kTeamThreads));
}

template <int Size>
struct ForwardKernel {
  static constexpr int kStep = Size <= 128 ? 128 : 64;
  using Tasks = QueryTasks<kStep>;
  using Pipe = Pipeline<Size, Tasks::kRows, 1, kStep>;

  CUtensorMap own_maps[1];
  CUtensorMap key_and_value[2];
  Tasks tasks;
  op::Attention op;

  BURNISH_DEVICE Task task_at(int index) const { return tasks.at(index); }
  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const { tasks.stream(pipe, task, key_and_value); }
  BURNISH_DEVICE void prepare() const {
    if (team_index() == 1) pass_turn(1);
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    const int team = team_index();
    RunningSoftmax<1> softmax(op, task.head);
    Tile output[1][Size / kTile] = {};
    Tile scores[1][kStep / kTile];
    LeftTile weights[kStep / kTile];
    const auto take_in = [&](const auto& keys, int step) {
      keys.free();
      if (step + 1 == task.steps) pipe.free_own();
      softmax.take_in(scores, tasks.region(task, step));
    };

    const auto first_keys = pipe.take();
    start_scores(scores, pipe.own(0), team * kTeamRows, first_keys.wait());
    finish<0>(scores);
    take_in(first_keys, 0);
    round_to(weights, scores);
    for (int step = 1; step < task.steps; ++step) {
      const auto values = pipe.take();
      const auto keys = pipe.take();
      keys.wait();
      wait_for_turn(team);
      start_scores(scores, pipe.own(0), team * kTeamRows, keys.rows());
      start_weighted(output, weights, values.wait());
      pass_turn(team);
      finish<1>(scores);
      take_in(keys, step);
      finish<0>(output, weights);
      values.free();
      softmax.rescale(output);
      round_to(weights, scores);
    }
    const auto last_values = pipe.take();
    start_weighted(output, weights, last_values.wait());
    finish<0>(output, weights);
    last_values.free();

    const int first = task.span.first + group_index() * kTile;
    softmax.finish(output, at<float>(op.log_sum_exp, task.head, task.span.sample_start + first),
                   task.span.length - first);
    store_head(output, op.output, task, first, op.head_size);
  }
};

/// A team's registers hold half of a wide head's output, so two tasks make the same scores and take a half each.
struct WideForwardKernel {
  static constexpr int kStep = kWideStep;
  using Tasks = QueryTasks<kStep>;
  using Pipe = Pipeline<kMaxHeadSize, Tasks::kRows, 1, kStep>;

  CUtensorMap own_maps[1];
  CUtensorMap key_and_value[2];
  Tasks tasks;
  op::Attention op;

  BURNISH_DEVICE Task task_at(int index) const { return half_of_task(tasks, index); }
  BURNISH_DEVICE void prepare() const {}

  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task) const {
    const int key_head = task.head / tasks.group;
    for (int step = 0; step < task.steps; ++step) {
      pipe.send_halves(key_and_value[0], tasks.token(task, step), key_head);
      pipe.reserve();
      pipe.fill(key_and_value[1], tasks.token(task, step), key_head, task.column);
    }
  }

  BURNISH_DEVICE void compute(Pipe& pipe, const Task& task) const {
    RunningSoftmax<1> softmax(op, task.head);
    Tile output[1][kHalfHead / kTile] = {};
    for (int step = 0; step < task.steps; ++step) {
      Tile scores[1][kStep / kTile];
      score_halves(scores, pipe, 0, team_index() * kTeamRows);
      if (step + 1 == task.steps) pipe.free_own();
      softmax.take_in(scores, tasks.region(task, step));
      softmax.rescale(output);
      const auto values = pipe.take();
      values.wait();
      add_weighted_slot(output, scores, values);
    }
    const int first = task.span.first + group_index() * kTile;
    softmax.finish(output, at<float>(op.log_sum_exp, task.head, task.span.sample_start + first),
                   task.column == 0 ? task.span.length - first : 0);
    store_head(output, op.output, task, first, op.head_size, task.column);
  }
};

template <typename Kernel>
void launch_forward(const Call& call, const op::Attention& op, uint32_t* next_task) {
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, op.head_size, rows); };
  const Kernel kernel{{map(op.query, Kernel::Tasks::kRows)},
                      {map(op.key, Kernel::kStep), map(op.value, Kernel::kStep)},
                      Kernel::Tasks::of(op),
                      op};
  launch_pipeline(call, kernel, kernel.tasks.count() * (is_wide(op) ? 2 : 1), next_task);
}

}  // namespace

void attention(const Call& call, const op::Attention& op, uint32_t* next_task) {
  if (is_wide(op)) return launch_forward<WideForwardKernel>(call, op, next_task);
  with_head_size(op, [&]<int Size>() { launch_forward<ForwardKernel<Size>>(call, op, next_task); });
}

}  // namespace burnish::hopper
