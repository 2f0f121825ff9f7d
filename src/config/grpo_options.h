#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "burnish/generation.h"
#include "train/policy_options.h"

namespace burnish {

/// An entry of `reward_funcs`, with its `reward_options`.
struct RewardOptions {
  std::string name;  ///< `module.function`, or that of a built-in reward.
  std::string column{};
  std::string pattern{};
  int64_t target = 0;

  bool is_built_in() const { return name.find('.') == std::string::npos; }
};

/// What `trl` says. grpo_config.cpp has its keys.
struct GrpoOptions {
  std::vector<RewardOptions> rewards;
  AdvantageOptions advantages;
  PolicyOptions policy;
  Sampling sampling{.temperature = 1};
  int64_t group_size = 8;
  int64_t eval_group_size = 0;  ///< 0 for `group_size`.
  int64_t batch_size = 0;       ///< The completions that are sampled at once; 0 for those of one step.
  int64_t iterations = 1;
  bool masks_truncated = false;
  std::vector<std::string> tools;
  int64_t most_tool_turns = 1000;
  double function_seconds = 600;
  std::string teacher;
  int64_t shown_completions = 0;
  std::string rollout_function;  ///< If set, it makes the completions, and calls the sampler as it likes.
};

}  // namespace burnish
