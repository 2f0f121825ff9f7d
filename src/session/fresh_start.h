#pragma once

#include <vector>

#include "session/run_model.h"

namespace burnish {

/// Takes a trainer back to where a run begins, on a base that stays loaded. Large values come from the seed or the
/// model's files again, so this takes none of the device's memory, and little of the host's.
class FreshStart {
 public:
  /// The trainer is as a run begins.
  explicit FreshStart(Trainer& trainer);

  /// `model` is that one, or has the same files and spec. All ranks call this.
  void restore(Trainer& trainer, RunModel& model, uint64_t seed) const;

 private:
  /// DoRA's magnitudes and the trained rows of tokens. They start from the base, whose rows training overwrites.
  std::vector<std::vector<float>> derived_;
};

}  // namespace burnish
