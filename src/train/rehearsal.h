#pragma once

#include "train/planner.h"
#include "train/trainer.h"

namespace burnish {

/// A trainer on a back end that computes nothing, which tries one plan after another.
class Rehearsal : public Trainer {
 public:
  /// Of `sizes`, only the longest sample and the place of the optimizer's state count. Every plan must have those.
  Rehearsal(Backend& dry, const ModelSpec& model, const Workload& workload, const Plan& sizes);

  /// Does the most demanding work that the plan's sizes allow, and returns the plan with the memory that this took.
  Plan measure(Plan plan);

  /// Runs one full pass of the plan, which must be the last that was measured.
  void run_full_pass(const Plan& plan);

 private:
  void run_steps(const Plan& plan);
  /// On one sample with as many targets as it can have. Only a `whole` step has an update.
  void run_objective(int64_t tokens, bool is_whole);
  void run_generators();
  /// `ids` must outlive it.
  Sample sample_of(std::span<const int32_t> ids) const;

  Workload workload_;
};

}  // namespace burnish
