// What a step minimises. A training method is one Objective.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "burnish/observer.h"
#include "execute/executor.h"
#include "train/preference_options.h"

namespace burnish {

/// The mean of -log p over trained tokens, or of a preference loss over samples, however they were split into passes.
struct Loss {
  double mean = 0;
  int64_t trained_tokens = 0;
  std::vector<Metric> metrics{};
};

class Objective {
 public:
  virtual ~Objective() = default;

  /// Runs the sweeps that the loss needs on a prepared model. It gives `training`, which is null in evaluation, to
  /// exactly one of them.
  virtual Loss compute(Executor& model, std::span<const Sample> samples, const Training* training) const = 0;
};

/// The mean of -log p over the trained tokens.
class NextTokenObjective final : public Objective {
 public:
  /// `factor` multiplies the gradient.
  explicit NextTokenObjective(double factor = 1) : factor_(factor) {}

  Loss compute(Executor& model, std::span<const Sample> samples, const Training* training) const override;

 private:
  double factor_;
};

/// The objective of `options.method`, on the samples of a data set. What `inputs` points to must outlive it.
std::unique_ptr<Objective> make_objective(const PreferenceOptions& options, const PreferenceInputs& inputs = {});

/// It is an error if there are none.
int64_t count_trained_tokens(std::span<const Sample> samples);

}  // namespace burnish
