#pragma once

#include <optional>
#include <span>
#include <vector>

#include "train/policy_options.h"

namespace burnish {

/// Nothing where a function does not apply.
using Reward = std::optional<double>;

/// Of the rewards that are there. The deviation has the divisor n - 1, and is exactly 0 if they are all equal.
struct Spread {
  int64_t count = 0;
  double mean = 0;
  double deviation = 0;

  explicit Spread(std::span<const Reward> rewards);
};

/// `by_function` has each function's reward for each completion. A completion to which none applies gets nothing.
std::vector<Reward> weighted_sums(std::span<const std::vector<Reward>> by_function, std::span<const double> weights);

/// How much better each completion is than its group, of which the members are neighbours. It is exactly 0 for one
/// without a reward, and in a group of equals.
std::vector<double> advantages_of(std::span<const std::vector<Reward>> by_function, int64_t group_size,
                                  const AdvantageOptions& options);

}  // namespace burnish
