#include "train/policy_objective.h"

#include <algorithm>
#include <utility>

#include "train/policy_loss.h"

namespace burnish {
namespace {

/// Runs the samples that have targets and are `wanted`. The weigher hears their indices among all.
void run_some(Executor& model, std::span<const Sample> samples, Sweep sweep, double temperature,
              const std::function<bool(int64_t)>& is_wanted) {
  std::vector<int64_t> indices;
  std::vector<Sample> some;
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    if (!is_wanted(index) || samples[index].trained_tokens() == 0) continue;
    indices.push_back(index);
    some.push_back(samples[index]);
  }
  sweep.weigh = [&, weigh = std::move(sweep.weigh)](int64_t i, const TargetScores& scores) {
    return weigh(indices[i], scores);
  };
  sweep.shares_prompts = true;
  sweep.temperature = static_cast<float>(temperature);
  model.run(some, sweep);
}

}  // namespace

Loss PolicyObjective::compute(Executor& model, std::span<const Sample> samples, const Training* training) const {
  PolicyLoss loss(options_, completions_);
  const SampleWeigher weigh = [&](int64_t index, const TargetScores& scores) { return loss.add(index, scores); };
  for (const bool learns : {false, true}) {
    run_some(model, samples, {.training = learns ? training : nullptr, .weigh = weigh, .measures_entropy = true},
             options_.temperature, [&](int64_t index) { return loss.learns_from(completions_[index]) == learns; });
  }
  return loss.result(model.ranks());
}

std::vector<std::vector<float>> score_targets(Executor& model, std::span<const Sample> samples, double temperature,
                                              bool adapters_off) {
  std::vector<int64_t> starts = {0};
  for (const Sample& sample : samples) starts.push_back(starts.back() + sample.trained_tokens());
  std::vector<float> all(starts.back());
  const SampleWeigher keep = [&](int64_t index, const TargetScores& scores) {
    std::ranges::copy(scores.log_probs, all.begin() + starts[index]);
    return std::vector<float>();
  };
  run_some(model, samples, {.weigh = keep, .adapters_off = adapters_off}, temperature, [](int64_t) { return true; });
  if (!all.empty()) model.ranks().merge(std::as_writable_bytes(std::span(all)));

  std::vector<std::vector<float>> by_sample(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) by_sample[i].assign(all.begin() + starts[i], all.begin() + starts[i + 1]);
  return by_sample;
}

}  // namespace burnish
