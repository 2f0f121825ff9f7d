#include "train/preference_objective.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "execute/passes.h"
#include "train/preference_loss.h"

namespace burnish {
namespace {

/// For each target of the sample, the score that it counts towards.
std::vector<double Scores::*> scores_of_targets(const Sample& sample, bool scores_prompt) {
  std::vector<double Scores::*> scores;
  for (int64_t position = 0; position < sample.length(); ++position) {
    if (target_at(sample, position, scores_prompt) == kMaskedLabel) continue;
    double Scores::* side = position < sample.chosen_length() ? &Scores::chosen : &Scores::rejected;
    scores.push_back(sample.target_of(position) == kMaskedLabel ? &Scores::prompt : side);
  }
  return scores;
}

bool is_pair(const Sample& sample) { return sample.chosen_length() > 0 && sample.rejected_length > 0; }

/// Gets a sample's index and its scores, and returns the loss's derivatives by them.
using Slopes = std::function<Scores(int64_t, const Scores&)>;

/// Returns the scores of all the samples, on every rank. `slopes_at` hears only of this rank's.
std::vector<Scores> run_sweep(Executor& model, std::span<const Sample> samples, Sweep sweep, const Slopes& slopes_at) {
  std::vector<Scores> all(samples.size());
  sweep.shares_prompts = std::ranges::any_of(samples, is_pair);
  sweep.weigh = [&](int64_t index, const TargetScores& targets) {
    const std::vector<double Scores::*> scores = scores_of_targets(samples[index], sweep.scores_prompts);
    for (size_t i = 0; i < scores.size(); ++i) all[index].*scores[i] += targets.log_probs[i];
    const Scores slopes = slopes_at(index, all[index]);
    std::vector<float> weights(scores.size());
    std::ranges::transform(scores, weights.begin(), [&](auto score) { return static_cast<float>(-(slopes.*score)); });
    return weights;
  };
  model.run(samples, sweep);
  model.ranks().merge(std::as_writable_bytes(std::span(all)));
  return all;
}

std::vector<Scores> reference_of(Executor& model, std::span<const Sample> samples, std::span<const Scores> stored) {
  if (stored.empty()) return score_preferences(model, samples, true);
  if (stored.size() != samples.size()) fail("{} samples have {} reference scores", samples.size(), stored.size());
  return {stored.begin(), stored.end()};
}

/// The mean of log(policy / reference) on answers to other prompts, or 0 if that is negative.
double estimate_kl(Executor& model, const PreferenceInputs& inputs) {
  if (inputs.mismatched.empty()) return 0;
  const std::vector<Scores> reference = reference_of(model, inputs.mismatched, inputs.mismatched_reference);
  const std::vector<Scores> policy = score_preferences(model, inputs.mismatched, false);
  double sum = 0;
  for (size_t i = 0; i < policy.size(); ++i) sum += policy[i].chosen - reference[i].chosen;
  return std::max(sum / static_cast<double>(policy.size()), 0.0);
}

}  // namespace

std::vector<Scores> score_preferences(Executor& model, std::span<const Sample> samples, bool adapters_off) {
  return run_sweep(model, samples, {.adapters_off = adapters_off}, [](int64_t, const Scores&) { return Scores{}; });
}

Loss PreferenceObjective::compute(Executor& model, std::span<const Sample> samples, const Training* training) const {
  count_trained_tokens(samples);  // There must be some.
  const double kl = estimate_kl(model, inputs_);
  const std::vector<Scores> reference =
      options_.has_reference() ? reference_of(model, samples, inputs_.reference) : std::vector<Scores>(samples.size());
  PreferenceLoss loss(options_, samples, kl);
  const std::vector<Scores> policy = run_sweep(
      model, samples, {.training = training, .scores_prompts = options_.scores_prompts()},
      [&](int64_t index, const Scores& scores) { return loss.add(samples[index], scores, reference[index]); });
  if (model.ranks().size() == 1) return loss.result();

  PreferenceLoss of_all(options_, samples, kl);
  for (size_t i = 0; i < samples.size(); ++i) of_all.add(samples[i], policy[i], reference[i]);
  return of_all.result();
}

}  // namespace burnish
