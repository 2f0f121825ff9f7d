#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/sample.h"
#include "nn/decoder.h"
#include "train/embedding_noise.h"
#include "train/generator.h"
#include "train/gradient_sum.h"
#include "train/objective.h"
#include "train/optimizer.h"
#include "train/passes.h"
#include "train/plan.h"
#include "train/starting_values.h"
#include "train/weight_shards.h"

namespace burnish {

struct TrainerOptions {
  OptimizerOptions optimizer;
  uint64_t seed = 0;
  bool trains = true;  ///< As in the plan's Workload.
  NoiseOptions noise{};
  Sharding sharding{};
  /// Connected, and as many as `sharding` says. Without them, a trainer takes the memory of one rank, for the planner.
  Ranks* ranks = nullptr;
};

struct StepResult {
  Loss loss;
  double grad_norm = 0;  ///< Before clipping.
  /// Empty, or where a value first stopped being finite, such as "`glu` in the MLP of layer 3". Such a step changes
  /// neither the adapters nor the optimizer's state.
  std::string fault;
};

/// A model on a device, with all the memory that its plan needs. Nothing is allocated there after the constructor.
/// On several ranks, all make the same calls with the same samples, and all get the same results.
class Trainer {
 public:
  /// It starts the adapters. The caller writes the frozen parameters, and may overwrite the adapters at any time
  /// between calls.
  Trainer(Backend& backend, const ModelSpec& model, const Plan& plan, const TrainerOptions& options);

  Device& device() { return device_; }
  const Decoder& decoder() const { return decoder_; }
  Optimizer& optimizer();
  Ranks& ranks() { return ranks_; }

  /// One update from these samples. `number` counts steps from 1, and picks the dropout masks and the noise.
  StepResult step(std::span<const Sample> samples, int64_t number, double learning_rate,
                  const Objective& objective = {});

  /// For a loop of the caller's own, on one rank: adds `factor` times the gradient of the mean loss to those that are
  /// there, and makes no update.
  Loss add_gradients(std::span<const Sample> samples, int64_t number, double factor);
  void zero_gradients() { device_.run(op::Zero{decoder_.parameters().gradients()}); }
  double gradient_norm();

  Loss evaluate(std::span<const Sample> samples, const Objective& objective = {});

  /// What the model, as it is now, makes of preference samples.
  std::vector<Scores> score(std::span<const Sample> samples);

  /// [rows, vocabulary]: the logits that follow each of the last `rows` of `tokens`.
  std::vector<float> logits(std::span<const int32_t> tokens, int64_t rows = 1);

  /// For the weights as they are now, on one rank. The plan must be for a Workload with as many as live at once.
  Generator generator(bool adapters_off = false);

  /// Runs forward, and backward if `training`, but makes no update. Returns the sum of the targets' log-probabilities.
  double run_passes(std::span<const Sample> samples, const std::optional<TrainingPass>& training);

  /// Adopts the plan's sizes, does the most demanding work that they allow, and returns the plan with the memory that
  /// this took. For the planner.
  Plan rehearse(const Plan& plan, const PreferenceOptions& preference = {}, int generators = 0);

 private:
  Retention retention(bool trains) const {
    return {plan_.recomputed, plan_.offloaded, plan_.mlp_rows, plan_.keeps_branches, !trains, plan_.kept_scores};
  }
  /// For step `number`, it also computes the gradients.
  Loss compute_loss(std::span<const Sample> samples, const Objective& objective, std::optional<int64_t> number);
  std::string find_fault(std::span<const Sample> samples, const Objective& objective, int64_t number);
  void rehearse_generation(int count);
  GradientSum& gradient_sum();
  double sum_of(const Tensor& tensor, bool squares);
  void check(const Sample& sample) const;

  Plan plan_;
  ModelSpec model_;
  uint64_t seed_;
  Ranks alone_;
  Ranks& ranks_;
  Device device_;
  Decoder decoder_;
  std::optional<WeightShards> weights_;
  std::optional<Optimizer> optimizer_;
  std::optional<GradientSum> gradients_;
  std::optional<EmbeddingNoise> noise_;
};

}  // namespace burnish
