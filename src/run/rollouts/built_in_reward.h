#pragma once

#include <optional>

#include "run/rollouts/rollout.h"
#include "text/tokenizer/pattern.h"

namespace burnish {

/// A reward that needs no Python. Those that are also metrics of `predict` judge as it does.
class BuiltInReward {
 public:
  BuiltInReward(RewardOptions options, int64_t longest_completion);

  /// Whether it can judge the row's completions.
  bool applies_to(const PromptRow& row) const;
  /// Throws a FunctionError if the pattern takes too long.
  Reward operator()(const Rollout& rollout) const;
  /// The same for any reward but `length`, which needs more than the reply.
  Reward operator()(const std::string& reply, const PromptRow& row) const;

 private:
  std::optional<std::string> reference_of(const PromptRow& row) const;
  /// The pattern's last match in the reply, or without a pattern all of that.
  std::optional<std::string> answer_of(const std::string& reply, const PromptRow& row) const;
  Reward measure(const std::string& answer, const PromptRow& row) const;

  RewardOptions options_;
  int64_t longest_completion_;
  std::optional<tokenizer::Pattern> pattern_;
};

}  // namespace burnish
