#pragma once

#include <cstdint>

namespace burnish {

/// How steps are computed, and the memory that this takes. Recomputation changes no bit of a result; the sizes of
/// passes and chunks change only the order in which sums are rounded.
struct Plan {
  int64_t longest_sample = 0;
  int64_t pass_tokens = 0;  ///< The most tokens in one forward and backward.
  int64_t head_rows = 0;    ///< The most rows of logits at a time.
  int64_t recomputed = 0;   ///< Half-blocks that run forward twice instead of keeping their activations.

  int64_t weight_bytes = 0;      ///< Frozen weights, the adapters' working copies and RoPE tables.
  int64_t trainable_bytes = 0;   ///< Adapter values, their gradients and the optimizer's state.
  int64_t activation_bytes = 0;  ///< The peak of everything else.
  bool fits = true;              ///< If not, this is the smallest plan there is.

  int64_t arena_bytes() const { return weight_bytes + trainable_bytes + activation_bytes; }
};

}  // namespace burnish
