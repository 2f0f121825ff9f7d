#include "train/advantages.h"

#include <algorithm>
#include <cmath>

namespace burnish {
namespace {

constexpr double kLeastDeviation = 1e-4;

/// Takes each group's mean from its rewards, and if it `scales`, divides them by their deviation.
void normalize(std::vector<Reward>& rewards, int64_t group_size, bool scales) {
  for (size_t first = 0; first < rewards.size(); first += group_size) {
    const std::span group = std::span(rewards).subspan(first, group_size);
    const Spread spread(group);
    for (Reward& reward : group) {
      if (reward) reward = (*reward - spread.mean) / (scales ? spread.deviation + kLeastDeviation : 1);
    }
  }
}

}  // namespace

// Sums are taken of the distances from the first reward, so that equal ones leave no residue.
Spread::Spread(std::span<const Reward> rewards) {
  const auto first = std::ranges::find(rewards, true, &Reward::has_value);
  double sum = 0;
  for (const Reward& reward : rewards) {
    if (!reward) continue;
    ++count;
    sum += *reward - **first;
  }
  if (count == 0) return;
  mean = **first + sum / static_cast<double>(count);
  double squares = 0;
  for (const Reward& reward : rewards) squares += reward ? (*reward - mean) * (*reward - mean) : 0;
  if (count > 1) deviation = std::sqrt(squares / static_cast<double>(count - 1));
}

std::vector<Reward> weighted_sums(std::span<const std::vector<Reward>> by_function, std::span<const double> weights) {
  std::vector<Reward> sums(by_function.front().size());
  for (size_t function = 0; function < by_function.size(); ++function) {
    for (size_t i = 0; i < sums.size(); ++i) {
      if (const Reward& reward = by_function[function][i]) sums[i] = sums[i].value_or(0) + weights[function] * *reward;
    }
  }
  return sums;
}

std::vector<double> advantages_of(std::span<const std::vector<Reward>> by_function, int64_t group_size,
                                  const AdvantageOptions& options) {
  using enum AdvantageOptions::Scaling;
  std::vector<std::vector<Reward>> terms(by_function.begin(), by_function.end());
  if (options.normalizes_each) {
    for (std::vector<Reward>& rewards : terms) normalize(rewards, group_size, true);
  }
  std::vector<Reward> sums = weighted_sums(terms, options.weights);
  const bool by_batch = options.normalizes_each || options.scaling == Batch;
  const double divisor = by_batch ? Spread(sums).deviation + kLeastDeviation : 1;
  if (!options.normalizes_each) normalize(sums, group_size, options.scaling == Group);  // GDPO's mean is 0 already.

  std::vector<double> advantages(sums.size());
  std::ranges::transform(sums, advantages.begin(), [&](const Reward& sum) { return sum.value_or(0) / divisor; });
  return advantages;
}

}  // namespace burnish
