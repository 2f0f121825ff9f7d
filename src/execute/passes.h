// Cuts a step's samples into passes, and lays each pass out on the device.
#pragma once

#include <span>
#include <vector>

#include "core/sample.h"
#include "execute/image_layout.h"
#include "nn/decoder.h"

namespace burnish {

/// Kernels index tables by id and position without checking, so a sample that would lead outside them is an error.
void check_sample(const Sample& sample, int64_t longest, int64_t vocabulary, int64_t largest_image = 0);

/// Groups the indices of one rank's samples so that no group has more than `capacity` tokens. Each goes into the first
/// group with room. Every rank works out the same division of the samples, in which their tokens are nearly even; a
/// rank may get none. With `shares_prompts`, neighbours that have the same prompt stay together as far as they can.
std::vector<std::vector<int64_t>> cut_into_passes(std::span<const Sample> samples, int64_t capacity, int rank = 0,
                                                  int ranks = 1, bool shares_prompts = false);

/// A pass of so many tokens shares its prompts only if that leaves at most this many rows. With more, spreading them
/// would cost the time and the memory that sharing saves.
int64_t most_shared_rows(int64_t tokens);

struct PassOptions {
  bool trains = false;
  uint64_t dropout_key = 0;  ///< The step's. A token's key follows from it, its sample's index and its position.
  float target_weight = 0;
  bool scores_prompts = false;   ///< See target_at.
  bool shares_prompts = false;   ///< Tokens with which a sequence starts like the one before it take that one's rows.
  int64_t pretended_tokens = 0;  ///< For the planner: the room is as if sharing had made these rows of so many tokens.
};

struct PassInput {
  Batch batch;
  Targets targets;
  std::vector<int64_t> target_counts;  ///< For each sample.
  PassLayout layout;
};

/// What the token at `position` predicts, or kMaskedLabel. With `scores_prompt`, no token of the chosen sequence is
/// masked, but for images' placeholders.
int32_t target_at(const Sample& sample, int64_t position, bool scores_prompt);

/// Pushes the samples with these indices on the arena. The room taken depends only on the numbers of tokens and rows.
PassInput upload_pass(Device& device, const Decoder& decoder, std::span<const Sample> samples,
                      std::span<const int64_t> indices, const PassOptions& options = {});

}  // namespace burnish
