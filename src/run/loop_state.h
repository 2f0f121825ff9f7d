#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "train/trainer.h"

namespace burnish {

/// A copy in the host's memory of what a caller's own loop has on the device beside the weights: the gradients that
/// wait for a step, and the optimizer's state.
class LoopState {
 public:
  /// Whether the host has twice the room for it, so that the copy endangers no run.
  static bool fits_host(Trainer& trainer);
  explicit LoopState(Trainer& trainer);

  /// The trainer must train the same parameters, with the same optimizer.
  void write_to(Trainer& trainer) const;

 private:
  std::vector<std::vector<std::byte>> buffers_;
  int64_t updates_;
};

}  // namespace burnish
