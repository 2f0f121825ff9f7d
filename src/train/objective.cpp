#include "train/objective.h"

#include "core/error.h"
#include "train/preference_objective.h"

namespace burnish {

int64_t count_trained_tokens(std::span<const Sample> samples) {
  int64_t count = 0;
  for (const Sample& sample : samples) count += sample.trained_tokens();
  if (count == 0) fail("these {} samples have no trained token", samples.size());
  return count;
}

Loss NextTokenObjective::compute(Executor& model, std::span<const Sample> samples, const Training* training) const {
  const int64_t trained = count_trained_tokens(samples);
  const auto weight = static_cast<float>(factor_ / static_cast<double>(trained));
  return {-model.run(samples, {.training = training, .weight = weight, .is_noisy = true}) / trained, trained};
}

std::unique_ptr<Objective> make_objective(const PreferenceOptions& options, const PreferenceInputs& inputs) {
  if (options.has_rated_answers()) return std::make_unique<PreferenceObjective>(options, inputs);
  return std::make_unique<NextTokenObjective>();
}

}  // namespace burnish
