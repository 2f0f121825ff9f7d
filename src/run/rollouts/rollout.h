#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "session/prompt_rows.h"
#include "train/advantages.h"
#include "train/completion.h"

namespace burnish {

/// One attempt at a prompt, from its sampling to its rewards.
struct Rollout {
  const PromptRow* row = nullptr;
  uint64_t key = 0;  ///< Picks its draws.
  int64_t prompt_length = 0;
  Completion completion{};
  bool is_truncated = false;
  int64_t calls = 0;  ///< Of tools.
  int64_t failed_calls = 0;
  std::vector<Reward> rewards{};  ///< For each function.

  // Only on the rank that sampled it:
  Json::Array messages{};            ///< The model's turns, and the results of their calls.
  std::string reply{};               ///< The last turn's, as `predict` would give it.
  std::string extras{};              ///< What the rewards have logged about it.
  std::optional<int64_t> episode{};  ///< Its number among those that `rollout_func` returned last.

  std::span<const int32_t> prompt() const { return std::span(completion.ids).first(prompt_length); }
  std::span<const int32_t> continuation() const { return std::span(completion.ids).subspan(prompt_length); }
};

}  // namespace burnish
