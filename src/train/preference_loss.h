#pragma once

#include <map>
#include <span>
#include <string_view>

#include "train/objective.h"

namespace burnish {

/// A step's preference loss, gathered on the host a sample at a time. Everything is divided by counts of the whole
/// step, so neither the order of the samples nor their passes matter.
class PreferenceLoss {
 public:
  /// `kl` is KTO's estimate of the divergence from the reference model, which has no gradient.
  PreferenceLoss(const PreferenceOptions& options, std::span<const Sample> samples, double kl = 0);

  /// Returns the derivative of the step's loss by each of the policy's scores.
  Scores add(const Sample& sample, const Scores& policy, const Scores& reference);

  /// Once every sample is added.
  Loss result() const;

 private:
  struct Mean {
    double sum = 0;
    int64_t count = 0;
  };

  Scores add_pair(const Sample& sample, const Scores& policy, const Scores& reference);
  Scores add_unpaired(const Sample& sample, const Scores& policy, const Scores& reference);
  void note(std::string_view name, double value);

  const PreferenceOptions& options_;
  double kl_;
  double samples_;
  int64_t trained_tokens_ = 0;
  double nll_tokens_ = 0;
  double sum_ = 0;
  double nll_sum_ = 0;
  std::map<std::string_view, Mean> means_;
};

}  // namespace burnish
