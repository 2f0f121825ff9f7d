// A team starts the next step's scores and the last step's weighted sum together, and does its softmax while they run.
// The teams also take turns at starting products, so that one's softmax falls under the other's products.
#include "backends/gpu/running_softmax.h"
#include "backends/hopper/attention.h"
#include "backends/hopper/pipeline.cuh"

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

}  // namespace

void attention(const Call& call, const op::Attention& op, uint32_t* next_task) {
  const auto map = [&](const Tensor& matrix, int rows) { return tensor_map(matrix, op.head_size, rows); };
  with_head_size(op, [&]<int Size>() {
    using Kernel = ForwardKernel<Size>;
    const Kernel kernel{{map(op.query, Kernel::Tasks::kRows)},
                        {map(op.key, Kernel::kStep), map(op.value, Kernel::kStep)},
                        Kernel::Tasks::of(op),
                        op};
    launch_pipeline(call, kernel, kernel.tasks.count(), next_task);
  });
}

}  // namespace burnish::hopper
