#pragma once

#include <span>
#include <vector>

#include "generate/generator.h"
#include "train/completion.h"

namespace burnish {

/// One stretch that the model adds to a completion.
struct Turn {
  Completion* completion = nullptr;
  int64_t most_tokens = 0;
  uint64_t key = 0;
  bool has_stopped = false;  ///< It ended with a stop token, rather than at its limit.
};

/// Samples all the turns together, and appends each token to its completion, as a target with its log-probability. The
/// generator must have no other text. Throws an Error if the logits are not finite.
void sample_turns(Generator& generator, std::span<Turn> turns, const Sampling& sampling,
                  const std::vector<int32_t>& stop_tokens);

/// A completion that has only its prompt so far.
Completion completion_of(std::span<const int32_t> prompt);

}  // namespace burnish
