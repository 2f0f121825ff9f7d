// Rollouts on their way between ranks, and in checkpoints. Every number keeps its bits.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "ranks/ranks.h"
#include "run/rollouts/rollout.h"

namespace burnish {

/// The part of so many rollouts that this rank samples and scores. It may be empty.
std::span<Rollout> own_part(std::span<Rollout> rollouts, const Ranks& ranks);

/// Gives every rank the others' parts, and adds what their rewards have `logged` to this one's.
void share_rollouts(Ranks& ranks, std::span<Rollout> rollouts, std::vector<Metric>& logged);

/// It is in a checkpoint if later steps still train on the batch.
inline constexpr std::string_view kCompletionsFile = "completions.jsonl";

std::string to_json_lines(std::span<const Completion> completions);
std::vector<Completion> read_completions(const std::filesystem::path& file);

}  // namespace burnish
