#pragma once

#include <span>
#include <vector>

#include "nn/decoder.h"
#include "train/gradient_sum.h"
#include "train/objective.h"
#include "train/plan.h"

namespace burnish {

/// Runs preference samples through a prepared decoder. Both sides of a pair are in one pass, so its loss is known
/// between forward and backward, and forward runs once. There is no dropout.
struct PreferencePasses {
  Device& device;
  const Decoder& decoder;
  const Plan& plan;
  DType dtype;
  Retention retention;
  Ranks& ranks;                      ///< Each runs its share of the samples, and all get the results of all.
  GradientSum* gradients = nullptr;  ///< If set, `run` computes the gradients.

  /// Forward only.
  std::vector<Scores> score(std::span<const Sample> samples, bool adapters_off) const;

  Loss run(std::span<const Sample> samples, const Objective& objective) const;
};

}  // namespace burnish
