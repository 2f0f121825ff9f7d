#pragma once

#include "backends/gpu/vocabulary.h"
#include "ops/dropout.h"
#include "ops/ops.h"

namespace burnish::gpu {

/// A chunk of bf16 values from this token and column on, with those that the adapter drops set to zero.
BURNISH_DEVICE Quad<uint32_t> masked(Quad<uint32_t> pairs, const op::Dropout& dropout, uint32_t adapter_key, int token,
                                     int column) {
  const DropoutMask mask(*at<int32_t>(dropout.token_keys, 0, token), adapter_key, dropout.probability);
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) pairs.values[i] &= mask.keeps_pair(column / 2 + i);
  return pairs;
}

}  // namespace burnish::gpu
