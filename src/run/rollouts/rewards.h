#pragma once

#include <span>
#include <string>
#include <vector>

#include "run/rollouts/built_in_reward.h"

namespace burnish {

/// As the user's functions get it: a text, or messages.
Json prompt_of(const Rollout& rollout, const Tokenizer& tokenizer);

/// The run's `reward_funcs`.
class Rewards {
 public:
  /// All must outlive this. Refuses a function that cannot be imported, and a built-in one that judges none of the
  /// `prompts`.
  Rewards(const RunConfig& config, const Tokenizer& tokenizer, PromptRows& rows, const Dataset& prompts,
          Observer& observer);

  /// For the log, in the functions' order. No two are equal.
  const std::vector<std::string>& names() const { return names_; }

  /// Gives each rollout its rewards, and returns what the functions have logged. They see `state` as `trainer_state`.
  /// Throws a FunctionError, if one raises, hangs or gives no finite number. Its exact message has the row.
  std::vector<Metric> score(std::span<Rollout> rollouts, const Json& state) const;

 private:
  /// The keywords of TRL's calling convention.
  Json arguments_of(std::span<const Rollout> rollouts) const;
  Json call(const std::string& name, std::span<const Rollout> rollouts, const Json& state) const;
  std::optional<std::string> failure_of_a_row(const std::string& name, std::span<const Rollout> rollouts,
                                              const Json& state) const;
  FunctionError error_of(const std::string& name, std::span<const Rollout> rollouts, const Json& state,
                         const std::string& problem) const;

  const std::vector<RewardOptions>& options_;
  const Tokenizer& tokenizer_;
  UserFunctions& functions_;
  std::vector<std::optional<BuiltInReward>> built_in_;  ///< For each function.
  std::vector<std::string> names_;
};

}  // namespace burnish
