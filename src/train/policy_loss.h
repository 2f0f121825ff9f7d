#pragma once

#include <span>
#include <vector>

#include "train/completion.h"
#include "train/objective.h"
#include "train/policy_options.h"

namespace burnish {

/// A step's loss in GRPO or one of its relatives, gathered on the host a completion at a time. Everything is divided by
/// counts that are known in advance, so neither the order of the completions nor their passes matter.
class PolicyLoss {
 public:
  /// The completions are all the step's, on every rank. Both must outlive this.
  PolicyLoss(const PolicyOptions& options, std::span<const Completion> completions);

  /// Whether the completion's gradient can be other than 0.
  bool learns_from(const Completion& completion) const;

  /// Returns a weight for each target, as a sweep takes it: the loss's derivative by -log p.
  std::vector<float> add(int64_t index, const TargetScores& scores);

  /// Once each completion that has a target is added, on one of the ranks.
  Loss result(Ranks& ranks);

 private:
  /// Sums over the targets of one completion.
  struct Sums {
    double loss = 0;
    double entropy = 0;
    double kl = 0;
    double teacher_kl = 0;
    double clipped_low = 0;
    double clipped_high = 0;
    double vespo_weight = 0;
    double sampler_gap = 0;
    double largest_sampler_gap = 0;
  };

  /// What the completion's sum of terms is multiplied by.
  double scale_of(int64_t index) const;
  std::vector<Metric> metrics() const;

  const PolicyOptions& options_;
  std::span<const Completion> completions_;
  std::vector<int64_t> targets_;
  int64_t all_targets_ = 0;
  std::vector<Sums> sums_;
};

}  // namespace burnish
