#include "run/rollouts/rollout_metrics.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

namespace burnish {
namespace {

/// The log's own entries, and those of the loss, which a reward must not overwrite.
constexpr std::string_view kReserved[] = {"loss", "step", "epoch", "grad_norm", "learning_rate", "entropy", "kl"};

void add_lengths(const std::vector<Reward>& lengths, std::string_view suffix, std::vector<Metric>& metrics) {
  const auto add = [&](std::string_view name, double value) {
    metrics.push_back({fmt::format("completions/{}_{}", name, suffix), value});
  };
  add("mean", Spread(lengths).mean);
  add("min", lengths.empty() ? 0 : std::ranges::min(lengths).value());
  add("max", lengths.empty() ? 0 : std::ranges::max(lengths).value());
}

void add_spread(const Spread& spread, std::string mean, std::string deviation, std::vector<Metric>& metrics) {
  if (spread.count == 0) return;
  metrics.push_back({std::move(mean), spread.mean});
  metrics.push_back({std::move(deviation), spread.deviation});
}

}  // namespace

std::vector<std::vector<Reward>> rewards_by_function(std::span<const Rollout> rollouts) {
  std::vector<std::vector<Reward>> rewards(rollouts.front().rewards.size());
  for (size_t function = 0; function < rewards.size(); ++function) {
    for (const Rollout& rollout : rollouts) rewards[function].push_back(rollout.rewards[function]);
  }
  return rewards;
}

double share_of_flat_groups(std::span<const Rollout> rollouts, int64_t group_size, const AdvantageOptions& options) {
  const std::vector<double> advantages = advantages_of(rewards_by_function(rollouts), group_size, options);
  int64_t flat = 0;
  for (size_t first = 0; first < advantages.size(); first += group_size)
    flat += std::ranges::count(std::span(advantages).subspan(first, group_size), 0.0) == group_size ? group_size : 0;
  return static_cast<double>(flat) / static_cast<double>(advantages.size());
}

std::vector<Metric> metrics_of(std::span<const Rollout> rollouts, int64_t group_size, const GrpoOptions& options,
                               std::span<const std::string> names, std::span<const Metric> logged) {
  std::vector<Metric> metrics;
  if (!names.empty()) {
    const std::vector<std::vector<Reward>> rewards = rewards_by_function(rollouts);
    add_spread(Spread(weighted_sums(rewards, options.advantages.weights)), "reward", "reward_std", metrics);
    for (size_t i = 0; i < names.size(); ++i)
      add_spread(Spread(rewards[i]), "rewards/" + names[i] + "/mean", "rewards/" + names[i] + "/std", metrics);
    metrics.push_back({"frac_reward_zero_std", share_of_flat_groups(rollouts, group_size, options.advantages)});
  }

  const auto count = static_cast<double>(rollouts.size());
  std::vector<Reward> lengths;
  std::vector<Reward> finished_lengths;
  double calls = 0;
  double failed_calls = 0;
  for (const Rollout& rollout : rollouts) {
    lengths.emplace_back(rollout.completion.sample().trained_tokens());
    if (!rollout.is_truncated) finished_lengths.push_back(lengths.back());
    calls += static_cast<double>(rollout.calls);
    failed_calls += static_cast<double>(rollout.failed_calls);
  }
  add_lengths(lengths, "length", metrics);
  add_lengths(finished_lengths, "terminated_length", metrics);
  metrics.push_back({"completions/clipped_ratio", 1 - static_cast<double>(finished_lengths.size()) / count});
  if (!options.tools.empty()) {
    metrics.push_back({"tools/call_frequency", calls / count});
    metrics.push_back({"tools/failure_frequency", failed_calls / std::max(calls, 1.0)});
  }

  std::map<std::string, std::vector<Reward>> by_name;
  for (const auto& [name, value] : logged) {
    const bool is_taken = std::ranges::count(kReserved, name) + std::ranges::count(metrics, name, &Metric::name) > 0;
    by_name[is_taken ? "logged/" + name : name].emplace_back(value);
  }
  for (const auto& [name, values] : by_name) metrics.push_back({name, Spread(values).mean});
  return metrics;
}

std::string describe(const Rollout& rollout, std::span<const std::string> names, const Tokenizer& tokenizer) {
  std::string text =
      fmt::format("Completion of {}: advantage {:.3g}", rollout.row->row.origin.text(), rollout.completion.advantage);
  for (size_t i = 0; i < names.size(); ++i) {
    if (const Reward& reward = rollout.rewards[i]) text += fmt::format(", {} {:.4g}", names[i], *reward);
  }
  return fmt::format("{}{}\n{}[[{}]]", text, rollout.extras, tokenizer.decode(rollout.prompt()),
                     tokenizer.decode(rollout.continuation()));
}

}  // namespace burnish
