#pragma once

#include <cstdint>

#include "execute/generation_sizes.h"

namespace burnish {

/// What each rank keeps only its own share of.
struct Sharding {
  int ranks = 1;
  int stage = 1;  ///< ZeRO's: 1 for the optimizer's state, 2 for the gradients too, and 3 for the layers' weights too.

  bool shards_gradients() const { return ranks > 1 && stage >= 2; }
  bool shards_weights() const { return ranks > 1 && stage >= 3; }
};

/// One of `count` stretches of a buffer, which are about equal.
struct Share {
  int index = 0;
  int count = 1;
};

/// How steps are computed, and the memory that this takes. Recomputation and offload change no bit of a result; the
/// sizes of passes, chunks and tiles change only the order in which sums are rounded.
struct Plan {
  int64_t longest_sample = 0;
  int64_t pass_tokens = 0;      ///< The most tokens in one forward and backward.
  int64_t head_rows = 0;        ///< The most rows of logits at a time.
  int64_t recomputed = 0;       ///< Blocks that run forward twice instead of keeping their activations.
  int64_t offloaded = 0;        ///< Those of them whose input waits in the host's memory.
  int64_t mlp_rows = 0;         ///< If not 0, MLPs run on this many tokens at a time, and every block is recomputed.
  bool keeps_branches = false;  ///< Recomputed blocks keep their post-norm's input too, which spares a product.
  bool state_on_host = false;   ///< The optimizer's moments lie in the host's memory.
  bool table_on_host = false;   ///< So does the frozen table of per-layer embeddings.
  bool fits = true;             ///< If not, this is the smallest plan there is.
  /// Attention's backward may keep so many gradients of scores for each head, which spares products and changes no bit.
  int64_t kept_scores = 0;
  /// Of each generator. Generation and sweeps take turns in the memory of the activations.
  GenerationSizes generation{};
  int64_t largest_image = 0;  ///< In tokens. The tower takes one image at a time.

  int64_t weight_bytes = 0;      ///< Frozen weights, the adapters' working copies and RoPE tables.
  int64_t trainable_bytes = 0;   ///< Trainable fp32 values, their gradients and the optimizer's state, on the device.
  int64_t activation_bytes = 0;  ///< The peak of everything else.
  int64_t state_bytes = 0;       ///< The optimizer's state on one rank, wherever it is.
  int64_t host_bytes = 0;        ///< Pinned memory, for what is offloaded.

  int64_t arena_bytes() const { return weight_bytes + trainable_bytes + activation_bytes; }
};

}  // namespace burnish
