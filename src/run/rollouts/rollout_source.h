#pragma once

#include <optional>
#include <span>
#include <vector>

#include "config/grpo_config.h"
#include "run/epoch_order.h"
#include "run/rollouts/conversations.h"
#include "run/rollouts/rewards.h"
#include "run/rollouts/rollout_function.h"
#include "run/step_source.h"
#include "session/teacher.h"
#include "train/reference_values.h"

namespace burnish {

/// Steps on the model's own completions. A batch of prompts is completed, scored, and then trained on for one step or
/// several. Sampling takes turns with the activations in the arena, and reads the very weights that are trained.
class RolloutSource final : public StepSource {
 public:
  /// All that these refer to must outlive the source.
  struct Inputs {
    const RunConfig& config;
    RunModel& model;
    const Prompting& prompting;
    PromptRows& rows;
    const DatasetSplit& data;
    BatchOptions batch;
    Observer& observer;
  };

  explicit RolloutSource(const Inputs& inputs);

  int64_t longest_sample() const override;
  void complete_needs(const Compute& compute, Needs& needs) override;
  DataExtent extent(double epochs) const override;
  void add_identity(Json& run) override;
  void start(Trainer& trainer, const Plan& plan, const Timetable& timetable, bool keeps_reference) override;
  Step take(Trainer& trainer, int64_t number, double learning_rate) override;
  Evaluation evaluate(Trainer& trainer, int64_t step) override;
  void give_up_when(const std::function<bool()>& gives_up) override { inputs_.rows.functions().give_up_when(gives_up); }
  void add_state(FileSet& files, int64_t step) const override;
  void restore(const std::filesystem::path& checkpoint, int64_t step) override;

 private:
  /// So many `copies` of each of some prompts. `key` picks the draws, and `step` is the last that was taken.
  struct Order {
    const Dataset& prompts;
    std::span<const int64_t> indices;
    int64_t copies;
    uint64_t key;
    int64_t step;
  };

  struct Scored {
    std::vector<Rollout> rollouts;
    std::vector<Metric> metrics;
  };

  int64_t steps_in_batch() const { return counts_.in_batch / counts_.in_step * options_.iterations; }
  int64_t prompts_in_batch() const { return std::max<int64_t>(1, counts_.in_batch / options_.group_size); }
  /// An epoch's last batch is filled up with its first prompts.
  std::vector<int64_t> prompts_of(int64_t batch);

  /// Samples and scores on this rank alone, and returns what the rewards have logged.
  std::vector<Metric> roll_out_own(Trainer& trainer, std::span<Rollout> rollouts, int64_t step);
  Scored roll_out(Trainer& trainer, const Order& order);
  /// With the log-probabilities that the loss needs.
  std::vector<Completion> completions_of(Trainer& trainer, std::vector<Rollout> rollouts, bool outlasts_weights);
  /// Samples the batch of step `number`, and returns its metrics.
  std::vector<Metric> renew_batch(Trainer& trainer, int64_t number);
  void watch_flat_groups(std::span<const Rollout> rollouts);

  Inputs inputs_;
  const GrpoOptions& options_;
  CompletionCounts counts_;
  EpochOrder order_;
  Conversations conversations_;
  std::optional<RolloutFunction> function_;
  Rewards rewards_;
  std::optional<Teacher> teacher_;
  GenerationSizes sizes_;
  Timetable timetable_;
  std::optional<ReferenceValues> reference_;
  std::vector<Completion> batch_;
  double groups_ = 0;
  double flat_groups_ = 0;
  bool has_warned_ = false;
};

}  // namespace burnish
