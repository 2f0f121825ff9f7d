#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "execute/executor.h"
#include "train/gradient_sum.h"
#include "train/objective.h"
#include "train/optimizer.h"
#include "train/starting_values.h"

namespace burnish {

struct TrainerOptions {
  OptimizerOptions optimizer;
  uint64_t seed = 0;
  bool trains = true;  ///< As in the plan's Workload.
  NoiseOptions noise{};
  Sharding sharding{};
  Ranks* ranks = nullptr;  ///< These two are as for an Executor.
  bool can_replan = false;
};

struct StepResult {
  Loss loss;
  double grad_norm = 0;  ///< Before clipping.
  /// Empty, or where a value first stopped being finite, such as "`glu` in the MLP of layer 3". Such a step changes
  /// neither the adapters nor the optimizer's state.
  std::string fault;
};

/// An Executor with an optimizer.
class Trainer : public Executor {
 public:
  /// It starts the adapters. The caller writes the frozen parameters.
  Trainer(Backend& backend, const ModelSpec& model, const Plan& plan, const TrainerOptions& options);

  /// With `can_replan`: the first frees all but the model, whose values stay. The second goes on from them under
  /// another plan, with a fresh optimizer.
  void suspend();
  void replan(const Plan& plan, const TrainerOptions& options);

  Optimizer& optimizer();

  /// One update from these samples. `number` counts steps from 1, and picks the dropout masks and the noise.
  StepResult step(std::span<const Sample> samples, int64_t number, double learning_rate,
                  const Objective& objective = NextTokenObjective());

  /// For a loop of the caller's own, on one rank: adds `factor` times the gradient of the mean loss to those that are
  /// there, and makes no update.
  Loss add_gradients(std::span<const Sample> samples, int64_t number, double factor);
  void zero_gradients() { device().run(op::Zero{decoder().parameters().gradients()}); }
  double gradient_norm();

  Loss evaluate(std::span<const Sample> samples, const Objective& objective = NextTokenObjective());

  /// What the model, as it is now, makes of preference samples.
  std::vector<Scores> score(std::span<const Sample> samples);

 protected:
  bool trains() const { return optimizer_.has_value(); }
  Loss compute_gradients(std::span<const Sample> samples, const Objective& objective, int64_t number,
                         bool accumulates = false);
  std::string find_fault(std::span<const Sample> samples, const Objective& objective, int64_t number);

 private:
  void set_up(const Plan& plan, const TrainerOptions& options);
  double sum_of(const Tensor& tensor, bool squares);

  uint64_t seed_ = 0;
  std::optional<Optimizer> optimizer_;
  std::optional<GradientSum> gradients_;
  std::optional<EmbeddingNoise> noise_;
};

}  // namespace burnish
