#pragma once

#include <span>
#include <vector>

#include "train/completion.h"
#include "train/objective.h"
#include "train/policy_options.h"

namespace burnish {

/// GRPO and its relatives, and distillation on the student's own samples. A group's prompt is computed once, and
/// completions that have nothing to teach go forward only. There is no dropout.
class PolicyObjective final : public Objective {
 public:
  /// The completions must outlive this, and its samples are theirs.
  PolicyObjective(const PolicyOptions& options, std::span<const Completion> completions)
      : options_(options), completions_(completions) {}

  Loss compute(Executor& model, std::span<const Sample> samples, const Training* training) const override;

 private:
  PolicyOptions options_;
  std::span<const Completion> completions_;
};

/// The log-probabilities that a prepared model gives each sample's targets. Every rank gets those of all.
std::vector<std::vector<float>> score_targets(Executor& model, std::span<const Sample> samples, double temperature,
                                              bool adapters_off = false);

}  // namespace burnish
