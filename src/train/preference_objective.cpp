#include "train/preference_objective.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "execute/passes.h"
#include "train/preference_loss.h"

namespace burnish {
namespace {

/// Consecutive tokens of a sample, whose targets all count towards one of its scores.
struct Stretch {
  double Scores::* score;
  int64_t tokens = 0;
  int64_t targets = 0;
};

std::vector<Stretch> stretches_of(const Sample& sample, bool scores_prompt) {
  std::vector<Stretch> stretches = {{&Scores::chosen}};
  for (int64_t position = 0; position < sample.length(); ++position) {
    if (target_at(sample, position, scores_prompt) != kMaskedLabel) {
      double Scores::* score = position < sample.chosen_length() ? &Scores::chosen : &Scores::rejected;
      if (sample.target_of(position) == kMaskedLabel) score = &Scores::prompt;
      if (stretches.back().targets > 0 && stretches.back().score != score) stretches.emplace_back();
      stretches.back().score = score;
      ++stretches.back().targets;
    }
    ++stretches.back().tokens;
  }
  return stretches;
}

/// Gets a sample's index and its scores, and returns the loss's derivatives by them.
using Slopes = std::function<Scores(int64_t, const Scores&)>;

/// Returns the scores of all the samples, on every rank. `slopes_at` hears only of this rank's.
std::vector<Scores> run_sweep(Executor& model, std::span<const Sample> samples, Sweep sweep, const Slopes& slopes_at) {
  std::vector<Scores> all(samples.size());
  sweep.weigh = [&](int64_t index, std::span<const float> log_probs) {
    const std::vector<Stretch> stretches = stretches_of(samples[index], sweep.scores_prompts);
    for (const Stretch& stretch : stretches) {
      all[index].*stretch.score += std::accumulate(log_probs.begin(), log_probs.begin() + stretch.targets, 0.0);
      log_probs = log_probs.subspan(stretch.targets);
    }
    const Scores slopes = slopes_at(index, all[index]);
    std::vector<WeightedTokens> weights;
    weights.reserve(stretches.size());
    for (const auto& [score, tokens, targets] : stretches)
      weights.push_back({tokens, targets, static_cast<float>(-(slopes.*score))});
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
