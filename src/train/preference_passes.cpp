#include "train/preference_passes.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "train/passes.h"
#include "train/preference_loss.h"
#include "train/weight_shards.h"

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

struct Sweep {
  bool trains = false;
  bool adapters_off = false;
  bool scores_prompts = false;
  /// Gets a sample's index and its scores, and returns the loss's derivatives by them.
  std::function<Scores(int64_t, const Scores&)> on_scores;
};

void run_pass(const PreferencePasses& model, std::span<const Sample> samples, std::span<const int64_t> indices,
              const Sweep& sweep) {
  Device& device = model.device;
  const Arena::Scope scope(device.arena());
  const Arena::Scope pinned_scope(device.pinned());
  const auto training = sweep.trains ? std::optional(TrainingPass{.target_weight = 1}) : std::nullopt;
  const auto [batch, targets] = upload_pass(device, model.decoder, samples, indices, training, sweep.scores_prompts);
  const Pass pass{device, batch, model.dtype, {0, batch.token_keys}, sweep.adapters_off};
  const Tensor log_probs = device.arena().push(DType::F32, 1, targets.rows.columns);
  Retention retention = model.retention;
  retention.forward_only = !sweep.trains;
  const Decoder::Saved saved = model.decoder.forward(pass, model.decoder.embed(pass), retention);

  std::vector<std::vector<Stretch>> stretches;  // Found while the device works.
  for (const int64_t index : indices) stretches.push_back(stretches_of(samples[index], sweep.scores_prompts));
  const Weigher weigh = [&](std::span<const float> values) {
    std::vector<WeightedTokens> weights;
    for (size_t i = 0; i < indices.size(); ++i) {
      Scores scores;
      for (const Stretch& stretch : stretches[i]) {
        scores.*stretch.score += std::accumulate(values.begin(), values.begin() + stretch.targets, 0.0);
        values = values.subspan(stretch.targets);
      }
      const Scores slopes = sweep.on_scores(indices[i], scores);
      for (const auto& [score, tokens, count] : stretches[i])
        weights.push_back({tokens, count, static_cast<float>(-(slopes.*score))});
    }
    return weights;
  };
  const Head& head = model.decoder.head();
  if (sweep.trains) {
    head.score_and_weigh(pass, saved.hidden, targets, model.plan.head_rows, log_probs, weigh);
    model.decoder.backward(pass, saved, model.gradients);
  } else {
    head.score(pass, saved.hidden, targets, model.plan.head_rows, log_probs);
    weigh(device.read(log_probs));
  }
}

void run_sweep(const PreferencePasses& model, std::span<const Sample> samples, const Sweep& sweep) {
  const auto passes = cut_into_passes(samples, model.plan.pass_tokens, model.ranks.rank(), model.ranks.size());
  if (sweep.trains) model.gradients->start(std::ssize(passes));
  int64_t idle = sweep.trains ? 0 : idle_passes(model.ranks, model.decoder, std::ssize(passes));
  for (const std::vector<int64_t>& indices : passes) {
    model.ranks.check();
    run_pass(model, samples, indices, sweep);
  }
  if (sweep.trains) model.gradients->finish();
  for (; idle > 0; --idle) model.decoder.pass_without_tokens(nullptr);
}

std::vector<Scores> reference_of(const PreferencePasses& model, std::span<const Sample> samples,
                                 std::span<const Scores> stored) {
  if (stored.empty()) return model.score(samples, true);
  if (stored.size() != samples.size()) fail("{} samples have {} reference scores", samples.size(), stored.size());
  return {stored.begin(), stored.end()};
}

/// The mean of log(policy / reference) on answers to other prompts, or 0 if that is negative.
double estimate_kl(const PreferencePasses& model, const Objective& objective) {
  if (objective.mismatched.empty()) return 0;
  const std::vector<Scores> reference = reference_of(model, objective.mismatched, objective.mismatched_reference);
  const std::vector<Scores> policy = model.score(objective.mismatched, false);
  double sum = 0;
  for (size_t i = 0; i < policy.size(); ++i) sum += policy[i].chosen - reference[i].chosen;
  return std::max(sum / static_cast<double>(policy.size()), 0.0);
}

}  // namespace

std::vector<Scores> PreferencePasses::score(std::span<const Sample> samples, bool adapters_off) const {
  std::vector<Scores> all(samples.size());
  run_sweep(*this, samples, {.adapters_off = adapters_off, .on_scores = [&](int64_t index, const Scores& scores) {
                               all[index] = scores;
                               return Scores{};
                             }});
  ranks.merge(std::as_writable_bytes(std::span(all)));
  return all;
}

Loss PreferencePasses::run(std::span<const Sample> samples, const Objective& objective) const {
  const PreferenceOptions& options = objective.options;
  const double kl = estimate_kl(*this, objective);
  PreferenceLoss loss(options, samples, kl);
  std::vector<Scores> policy(samples.size());
  const std::vector<Scores> reference =
      options.has_reference() ? reference_of(*this, samples, objective.reference) : std::vector<Scores>(samples.size());
  run_sweep(*this, samples,
            {.trains = gradients != nullptr,
             .scores_prompts = options.scores_prompts(),
             .on_scores = [&](int64_t index, const Scores& scores) {
               policy[index] = scores;
               return loss.add(samples[index], scores, reference[index]);
             }});
  if (ranks.size() == 1) return loss.result();

  ranks.merge(std::as_writable_bytes(std::span(policy)));
  PreferenceLoss of_all(options, samples, kl);
  for (size_t i = 0; i < samples.size(); ++i) of_all.add(samples[i], policy[i], reference[i]);
  return of_all.result();
}

}  // namespace burnish
