// What the log says of a batch of rollouts.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "run/rollouts/rollout.h"

namespace burnish {

/// Each function's reward for each rollout.
std::vector<std::vector<Reward>> rewards_by_function(std::span<const Rollout> rollouts);

/// The share of the groups whose rewards are all equal, and so teach nothing.
double share_of_flat_groups(std::span<const Rollout> rollouts, int64_t group_size, const AdvantageOptions& options);

/// Under TRL's names. `names` are the rewards', and `logged` is what those have logged, perhaps several times each.
std::vector<Metric> metrics_of(std::span<const Rollout> rollouts, int64_t group_size, const GrpoOptions& options,
                               std::span<const std::string> names, std::span<const Metric> logged);

/// Its row, its rewards and its text.
std::string describe(const Rollout& rollout, std::span<const std::string> names, const Tokenizer& tokenizer);

}  // namespace burnish
