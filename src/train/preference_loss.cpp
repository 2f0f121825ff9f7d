#include "train/preference_loss.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "core/error.h"

namespace burnish {
namespace {

/// A number, with its derivatives by the policy's scores of the chosen and the rejected answer.
struct Dual {
  double value = 0;
  double by_chosen = 0;
  double by_rejected = 0;

  /// f(this), given f and f' at `value`.
  Dual through(double result, double slope) const { return {result, slope * by_chosen, slope * by_rejected}; }
};

Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.by_chosen + b.by_chosen, a.by_rejected + b.by_rejected}; }
Dual operator+(Dual a, double b) { return a.through(a.value + b, 1); }
Dual operator*(double a, Dual b) { return b.through(a * b.value, a); }
Dual operator-(Dual a) { return -1.0 * a; }
Dual operator-(Dual a, Dual b) { return a + -b; }
Dual operator-(Dual a, double b) { return a + -b; }
Dual operator/(Dual a, double b) { return (1 / b) * a; }
Dual operator*(Dual a, Dual b) { return a.through(a.value * b.value, b.value) + b.through(0, a.value); }

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Dual sigmoid(Dual x) { return x.through(logistic(x.value), logistic(x.value) * logistic(-x.value)); }

Dual log_sigmoid(Dual x) {
  return x.through(std::min(x.value, 0.0) - std::log1p(std::exp(-std::abs(x.value))), logistic(-x.value));
}

Dual exponential(Dual x) { return x.through(std::exp(x.value), std::exp(x.value)); }

Dual square(Dual x) { return x * x; }

/// log(p / (1 - p)), from log p. fp32 can round a probability to 1, whose odds would be infinite.
Dual log_odds(Dual log_p) {
  constexpr double kNearestToZero = -1e-10;
  const double x = std::min(log_p.value, kNearestToZero);
  return log_p.through(x - std::log(-std::expm1(x)), -1 / std::expm1(x));
}

/// The two answers of a pair.
struct Sides {
  Dual chosen;
  Dual rejected;

  Dual margin() const { return chosen - rejected; }
};

/// `ratios` are log(policy / reference) of whole answers, and `means` the same for each of their tokens.
Dual dpo_term(DpoTerm::Kind kind, const Sides& ratios, const Sides& means, const PreferenceOptions& options) {
  constexpr double kDiscopopTemperature = 0.05;
  const double beta = options.beta;
  const double noise = options.label_smoothing;
  const Dual chosen = beta * ratios.chosen;
  const Dual rejected = beta * ratios.rejected;
  const Dual margin = chosen - rejected;
  using enum DpoTerm::Kind;
  switch (kind) {
    case Sigmoid:
      return -(1 - noise) * log_sigmoid(margin) - noise * log_sigmoid(-margin);
    case SigmoidNorm:
      return -log_sigmoid(beta * means.margin());
    case Hinge:
      return margin.value >= 1 ? Dual{} : -margin + 1;
    case Ipo:
      return square(means.margin() - 1 / (2 * beta));
    case Robust:
      return (-(1 - noise) * log_sigmoid(margin) + noise * log_sigmoid(-margin)) / (1 - 2 * noise);
    case ExoPair:
      return sigmoid(margin) * (log_sigmoid(margin) - std::log1p(-noise)) +
             sigmoid(-margin) * (log_sigmoid(-margin) - std::log(noise));
    case NcaPair:
      return -log_sigmoid(chosen) - 0.5 * (log_sigmoid(-chosen) + log_sigmoid(-rejected));
    case BcoPair:
      return -log_sigmoid(chosen) - log_sigmoid(-rejected);
    case SppoHard:
      return square(ratios.chosen - 0.5 / beta) + square(ratios.rejected + 0.5 / beta);
    case ApoZero:
      return sigmoid(-chosen) + sigmoid(rejected);
    case ApoDown:
      return sigmoid(chosen) + sigmoid(-margin);
    case Discopop:
      return sigmoid(margin / kDiscopopTemperature) * exponential(-margin) -
             sigmoid(-margin / kDiscopopTemperature) * log_sigmoid(margin);
  }
  fail("a DPO term is of no known kind");
}

}  // namespace

PreferenceLoss::PreferenceLoss(const PreferenceOptions& options, std::span<const Sample> samples, double kl)
    : options_(options), kl_(kl), samples_(static_cast<double>(samples.size())) {
  for (const Sample& sample : samples) {
    const int64_t chosen = sample.chosen().trained_tokens();
    const int64_t rejected = sample.rejected().trained_tokens();
    if ((chosen > 0 ? 1 : 0) + (rejected > 0 ? 1 : 0) != (options.has_pairs() ? 2 : 1))
      fail("a sample with {} chosen and {} rejected targets does not suit this loss", chosen, rejected);
    trained_tokens_ += chosen + rejected;
    int64_t text = sample.chosen_length() - 1;
    for (const PlacedImage& image : sample.images.all) text -= image.end() - std::max<int64_t>(1, image.first);
    nll_tokens_ += static_cast<double>(options.scores_prompts() ? text : chosen);
  }
}

void PreferenceLoss::note(std::string_view name, double value) {
  Mean& mean = means_[name];
  mean.sum += value;
  ++mean.count;
}

Scores PreferenceLoss::add(const Sample& sample, const Scores& policy, const Scores& reference) {
  return options_.has_pairs() ? add_pair(sample, policy, reference) : add_unpaired(sample, policy, reference);
}

Scores PreferenceLoss::add_pair(const Sample& sample, const Scores& policy, const Scores& reference) {
  const bool is_dpo = options_.method == Method::Dpo;
  const double beta = options_.beta;
  const Sides sums{{policy.chosen - reference.chosen, 1, 0}, {policy.rejected - reference.rejected, 0, 1}};
  const Sides means{sums.chosen / static_cast<double>(sample.chosen().trained_tokens()),
                    sums.rejected / static_cast<double>(sample.rejected().trained_tokens())};
  Dual loss;
  if (is_dpo) {
    for (const auto& [kind, weight] : options_.terms) loss = loss + weight * dpo_term(kind, sums, means, options_);
  } else if (options_.method == Method::Simpo) {
    loss = -log_sigmoid(beta * means.margin() - options_.simpo_gamma);
  } else {
    const Dual odds_ratio = log_odds(means.chosen) - log_odds(means.rejected);
    loss = -beta * log_sigmoid(odds_ratio);
    note("log_odds_chosen", odds_ratio.value);
    note("log_odds_ratio", log_sigmoid(odds_ratio).value);
  }
  sum_ += loss.value;
  nll_sum_ -= policy.chosen + policy.prompt;

  const Sides& rewards = is_dpo ? sums : means;
  note("rewards/chosen", beta * rewards.chosen.value);
  note("rewards/rejected", beta * rewards.rejected.value);
  note("rewards/accuracies", rewards.margin().value > 0 ? 1 : 0);
  note("logps/chosen", is_dpo ? policy.chosen : means.chosen.value);
  note("logps/rejected", is_dpo ? policy.rejected : means.rejected.value);

  const double nll_slope = -options_.nll_weight / nll_tokens_;
  return {
      .chosen = loss.by_chosen / samples_ + nll_slope, .rejected = loss.by_rejected / samples_, .prompt = nll_slope};
}

Scores PreferenceLoss::add_unpaired(const Sample& sample, const Scores& policy, const Scores& reference) {
  const bool is_desirable = sample.rejected_length == 0;
  const Dual ratio =
      is_desirable ? Dual{policy.chosen - reference.chosen, 1, 0} : Dual{policy.rejected - reference.rejected, 0, 1};
  const Dual gain = options_.beta * (ratio - kl_);
  const Dual loss =
      is_desirable ? options_.desirable_weight * sigmoid(-gain) : options_.undesirable_weight * sigmoid(gain);
  sum_ += loss.value;
  note(is_desirable ? "rewards/chosen" : "rewards/rejected", options_.beta * ratio.value);
  note(is_desirable ? "logps/chosen" : "logps/rejected", is_desirable ? policy.chosen : policy.rejected);
  return {.chosen = loss.by_chosen / samples_, .rejected = loss.by_rejected / samples_};
}

Loss PreferenceLoss::result() const {
  Loss loss{.mean = sum_ / samples_, .trained_tokens = trained_tokens_};
  std::map<std::string_view, double> values;
  for (const auto& [name, mean] : means_) values[name] = mean.sum / static_cast<double>(mean.count);
  if (values.contains("rewards/chosen") && values.contains("rewards/rejected"))
    values["rewards/margins"] = values["rewards/chosen"] - values["rewards/rejected"];
  if (options_.method == Method::Kto) values["kl"] = kl_;
  if (options_.nll_weight != 0) {
    values["nll_loss"] = nll_sum_ / nll_tokens_;
    loss.mean += options_.nll_weight * values["nll_loss"];
  }
  for (const auto& [name, value] : values) loss.metrics.push_back({std::string(name), value});
  return loss;
}

}  // namespace burnish
