// The scalars of op::DeltaRule, for the CPU's and the GPUs' kernels.
#pragma once

#include <cmath>

#include "core/inline.h"
#include "ops/recurrent_ops.h"

namespace burnish::op {

BURNISH_SHARED float logistic(float x) { return 1 / (1 + expf(-x)); }

/// For a query or a key with this sum of squares.
BURNISH_SHARED float inverse_length(float squares) { return 1 / sqrtf(squares + DeltaRule::kEpsilon); }

/// How much of a head's state one token leaves.
struct Decay {
  float log_rate;
  float input;  ///< With its bias.

  BURNISH_SHARED float log() const { return -expf(log_rate) * (fmaxf(input, 0) + log1pf(expf(-fabsf(input)))); }
  /// The slope of `log` by `input`. Its slope by `log_rate` is itself.
  BURNISH_SHARED float slope() const { return -expf(log_rate) * logistic(input); }
};

}  // namespace burnish::op
