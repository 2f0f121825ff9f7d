#pragma once

#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// Takes a logit x to cap * tanh(x / cap), or without `Caps` leaves it as it is.
template <bool Caps>
struct LogitCap {
  float cap;

  BURNISH_DEVICE float operator()(float x) const {
    return Caps ? copysignf(2 * cap * fast_reciprocal(denominator(x)) - cap, x) : x;
  }

  /// Exponentials and reciprocals would take longer than the memory does, so four logits share one reciprocal.
  BURNISH_DEVICE Chunk operator()(Chunk x) const {
    BURNISH_UNROLL
    for (int first = 0; first < (Caps ? kChunk : 0); first += 4) {
      float* four = x.values + first;
      const float d[] = {denominator(four[0]), denominator(four[1]), denominator(four[2]), denominator(four[3])};
      const float pairs[] = {d[0] * d[1], d[2] * d[3]};
      const float over_all = 2 * cap * fast_reciprocal(pairs[0] * pairs[1]);
      const float over_pairs[] = {over_all * pairs[1], over_all * pairs[0]};
      BURNISH_UNROLL
      for (int i = 0; i < 4; ++i) four[i] = copysignf(over_pairs[i / 2] * d[i ^ 1] - cap, four[i]);
    }
    return x;
  }

  /// One of a chunk's, with the bits that it has among the others.
  BURNISH_DEVICE float one_of(const Chunk& x, int index) const {
    const Chunk capped = (*this)(x);
    float own = 0;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) own = i == index ? capped[i] : own;
    return own;
  }

  BURNISH_DEVICE float slope(float capped) const { return Caps ? 1 - capped * capped * (1 / (cap * cap)) : 1; }

  /// cap * tanh(x / cap) = ±(2 cap / denominator - cap), where the denominator lies between 1 and 2.
  BURNISH_DEVICE float denominator(float x) const { return 1 + fast_exp2(fabsf(x) * (-2 * kLog2E / cap)); }
};

}  // namespace burnish::gpu
