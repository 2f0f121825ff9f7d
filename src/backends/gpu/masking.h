#pragma once

#include "backends/gpu/tiles.h"
#include "ops/dropout.h"
#include "ops/ops.h"

namespace burnish::gpu {

/// A chunk of bf16 values from this column on, with those that the mask drops set to zero.
BURNISH_DEVICE Quad<uint32_t> masked(Quad<uint32_t> pairs, const DropoutMask& mask, int column) {
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) pairs.values[i] &= mask.keeps_pair(static_cast<uint32_t>(column) / 2 + i);
  return pairs;
}

}  // namespace burnish::gpu
