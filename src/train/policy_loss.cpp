#include "train/policy_loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.h"

namespace burnish {
namespace {

using Kind = PolicyOptions::Loss;

/// A target's part of the loss, with its derivatives. They are apart because a sequence's ratio is shared.
struct Term {
  double value = 0;
  double by_log_prob = 0;
  double by_log_ratio = 0;
};

struct Target {
  double log_prob = 0;
  double ratio = 1;
  double advantage = 0;
  double log_product = 0;  ///< Of all the ratios of its completion's tokens.
};

/// w^k exp(lambda (1 - w)), where w is that product.
double vespo_weight(const Target& target) {
  const double log_w = std::clamp(target.log_product, std::log(1e-8), 20.0);
  const auto [k, lambda] = target.advantage >= 0 ? std::pair(2.0, 3.0) : std::pair(3.0, 2.0);
  return std::exp(k * log_w + lambda * (1 - std::exp(log_w)));
}

Term policy_term(const Target& target, const PolicyOptions& options) {
  const auto [log_prob, ratio, advantage, log_product] = target;
  if (options.loss == Kind::Cispo || options.loss == Kind::Vespo) {
    const double weight = options.loss == Kind::Cispo ? std::min(ratio, options.epsilon_high) : vespo_weight(target);
    return {.value = -weight * advantage * log_prob, .by_log_prob = -weight * advantage};
  }
  if (options.loss == Kind::Sapo) {
    const double tau = advantage > 0 ? 1 : 1.05;
    const double gate = 1 / (1 + std::exp(-tau * (ratio - 1)));
    return {.value = -advantage * 4 * gate / tau, .by_log_ratio = -advantage * 4 * gate * (1 - gate) * ratio};
  }
  const double capped = std::min(ratio, options.delta);
  const double clipped = std::clamp(ratio, 1 - options.epsilon, 1 + options.epsilon_high);
  const double taken = capped * advantage <= clipped * advantage ? capped : clipped;
  return {.value = -taken * advantage, .by_log_ratio = taken == ratio ? -ratio * advantage : 0};
}

/// e^d - d - 1, with d = log(reference / policy).
Term kl_term(const Target& target, double reference, const PolicyOptions& options) {
  const double d = reference - target.log_prob;
  const double weight = options.weighs_kl_by_ratio ? target.ratio : 1;
  const double value = weight * (std::expm1(d) - d);
  return {value, -weight * std::expm1(d), options.weighs_kl_by_ratio ? value : 0};
}

}  // namespace

PolicyLoss::PolicyLoss(const PolicyOptions& options, std::span<const Completion> completions)
    : options_(options), completions_(completions), sums_(completions.size()) {
  for (const Completion& completion : completions)
    all_targets_ += targets_.emplace_back(completion.sample().trained_tokens());
}

bool PolicyLoss::learns_from(const Completion& completion) const {
  return completion.advantage != 0 || options_.beta > 0 || options_.teacher_weight > 0;
}

double PolicyLoss::scale_of(int64_t index) const {
  const int64_t count = std::ssize(completions_);
  int64_t divisor = all_targets_;
  if (options_.loss == Kind::Grpo || options_.loss == Kind::Sapo) divisor = count * targets_[index];
  if (options_.loss == Kind::DrGrpo) divisor = count * options_.longest_completion;
  if (options_.loss == Kind::Luspo) divisor = count;
  if (options_.loss == Kind::Bnpo) {
    const int64_t size = options_.micro_batch_size;
    const int64_t first = index / size * size;
    divisor = ceil_div(count, size) *
              std::reduce(targets_.begin() + first, targets_.begin() + std::min(first + size, count), int64_t{0});
  }
  return 1 / static_cast<double>(divisor);
}

std::vector<float> PolicyLoss::add(int64_t index, const TargetScores& scores) {
  const Completion& completion = completions_[index];
  const std::span<const float> now = scores.log_probs;
  const std::span<const float> old = completion.old.empty() ? now : completion.old;
  const auto count = static_cast<double>(now.size());
  const auto log_ratio = [&](size_t i) { return double{now[i]} - old[i]; };
  double mean_log_ratio = 0;
  double log_product = 0;
  for (size_t i = 0; i < now.size(); ++i) {
    mean_log_ratio += log_ratio(i) / count;
    log_product += std::clamp(log_ratio(i), -20.0, 20.0);
  }
  const bool has_drifted = options_.off_policy_threshold && -mean_log_ratio > *options_.off_policy_threshold;

  Sums& sums = sums_[index] = {};
  std::vector<double> slopes(now.size());
  double shared_slope = 0;
  for (size_t i = 0; i < now.size(); ++i) {
    const double teachers_gain = completion.teacher.empty() ? 0 : double{completion.teacher[i]} - old[i];
    const Target target{now[i], std::exp(options_.has_sequence_ratios ? mean_log_ratio : log_ratio(i)),
                        completion.advantage + options_.teacher_weight * teachers_gain, log_product};
    const Term policy = has_drifted && target.advantage < 0 ? Term{} : policy_term(target, options_);
    const Term kl = options_.beta > 0 ? kl_term(target, completion.reference[i], options_) : Term{};
    const double by_log_ratio = policy.by_log_ratio + options_.beta * kl.by_log_ratio;
    slopes[i] = policy.by_log_prob + options_.beta * kl.by_log_prob + (options_.has_sequence_ratios ? 0 : by_log_ratio);
    if (options_.has_sequence_ratios) shared_slope += by_log_ratio / count;

    const double ceiling = options_.epsilon_high + (options_.loss == Kind::Cispo ? 0 : 1);
    const double gap = completion.sampled.empty() ? 0 : std::abs(double{completion.sampled[i]} - old[i]);
    sums.loss += policy.value + options_.beta * kl.value;
    sums.entropy += scores.entropies[i];
    sums.kl += kl.value;
    sums.teacher_kl -= teachers_gain;
    sums.clipped_low += target.ratio < 1 - options_.epsilon && target.advantage < 0 ? 1 : 0;
    sums.clipped_high += target.ratio > ceiling && target.advantage > 0 ? 1 : 0;
    sums.vespo_weight += vespo_weight(target);
    sums.sampler_gap += gap;
    sums.largest_sampler_gap = std::max(sums.largest_sampler_gap, gap);
  }
  const double scale = scale_of(index);
  sums.loss *= scale;
  std::vector<float> weights(now.size());
  for (size_t i = 0; i < now.size(); ++i) weights[i] = static_cast<float>(-scale * (slopes[i] + shared_slope));
  return weights;
}

std::vector<Metric> PolicyLoss::metrics() const {
  if (all_targets_ == 0) return {};
  const auto mean_of = [&](double Sums::* sum, bool by_completion = false) {
    double total = 0;
    for (size_t i = 0; i < sums_.size(); ++i)
      total += sums_[i].*sum / static_cast<double>(by_completion ? std::max<int64_t>(1, targets_[i]) : 1);
    return total / static_cast<double>(by_completion ? std::ssize(sums_) : all_targets_);
  };
  std::vector<Metric> metrics = {{"entropy", mean_of(&Sums::entropy)}};
  if (options_.beta > 0) metrics.push_back({"kl", mean_of(&Sums::kl)});
  if (options_.teacher_weight > 0) metrics.push_back({"teacher_kl", mean_of(&Sums::teacher_kl)});
  const double low = mean_of(&Sums::clipped_low, options_.has_sequence_ratios);
  const double high = mean_of(&Sums::clipped_high, options_.has_sequence_ratios);
  if (options_.loss == Kind::Cispo) {
    metrics.push_back({"cispo_clip_ratio", high});
  } else if (options_.loss == Kind::Vespo) {
    metrics.push_back({"vespo/phi_seq_mean", mean_of(&Sums::vespo_weight, true)});
  } else if (options_.loss != Kind::Sapo) {
    metrics.insert(
        metrics.end(),
        {{"clip_ratio/low_mean", low}, {"clip_ratio/high_mean", high}, {"clip_ratio/region_mean", low + high}});
  }
  if (std::ranges::any_of(completions_, [](const Completion& one) { return !one.sampled.empty(); })) {
    metrics.push_back({"sampling/sampling_logp_difference/mean", mean_of(&Sums::sampler_gap)});
    metrics.push_back({"sampling/sampling_logp_difference/max",
                       std::ranges::max(sums_, {}, &Sums::largest_sampler_gap).largest_sampler_gap});
  }
  return metrics;
}

Loss PolicyLoss::result(Ranks& ranks) {
  ranks.merge(std::as_writable_bytes(std::span(sums_)));
  Loss loss{.trained_tokens = all_targets_, .metrics = metrics()};
  for (const Sums& sums : sums_) loss.mean += sums.loss;
  return loss;
}

}  // namespace burnish
