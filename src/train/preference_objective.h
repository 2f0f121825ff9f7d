#pragma once

#include <span>
#include <utility>
#include <vector>

#include "train/objective.h"

namespace burnish {

/// DPO, SimPO, ORPO or KTO. Both sides of a pair are in one pass, so its loss is known between forward and backward,
/// and forward runs once. There is no dropout.
class PreferenceObjective final : public Objective {
 public:
  PreferenceObjective(PreferenceOptions options, const PreferenceInputs& inputs)
      : options_(std::move(options)), inputs_(inputs) {}

  Loss compute(Executor& model, std::span<const Sample> samples, const Training* training) const override;

 private:
  PreferenceOptions options_;
  PreferenceInputs inputs_;
};

/// What a prepared model makes of preference samples. Every rank gets the scores of all.
std::vector<Scores> score_preferences(Executor& model, std::span<const Sample> samples, bool adapters_off);

}  // namespace burnish
