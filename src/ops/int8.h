// Rows in INT8. One scale serves a whole row, so a few large values would leave the others hardly any digits. Each run
// of eight values along the sum is therefore mixed by an orthogonal matrix first, which spreads a large one over its
// run. Both factors of a product are mixed alike, so that changes no sum.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/inline.h"

namespace burnish {

inline constexpr int kMixedValues = 8;
inline constexpr float kLargestInt8 = 127;

/// int32 holds any sum of so many products of codes.
inline constexpr int64_t kLongestInt8Sum = 131072;

/// x = H x / sqrt(8), where H[i][j] is -1 to the number of bits that i and j share: Hadamard's matrix.
BURNISH_SHARED void mix_run(float (&x)[kMixedValues]) {
  const auto butterfly = [&](int i, int j) {
    const float difference = x[i] - x[j];
    x[i] += x[j];
    x[j] = difference;
  };
  for (int i = 0; i < 4; ++i) butterfly(2 * i, 2 * i + 1);
  for (int i = 0; i < 4; ++i) butterfly(i + i / 2 * 2, i + i / 2 * 2 + 2);
  for (int i = 0; i < 4; ++i) butterfly(i, i + 4);
  for (float& value : x) value *= 0.35355339F;
}

/// No code stands for NaN. It counts as infinite, so that it makes its row's scale, and so its products, not finite.
BURNISH_SHARED float int8_magnitude(float value) { return fminf(fabsf(value), INFINITY); }

BURNISH_SHARED float from_int8(uint8_t code) { return static_cast<float>(code < 128 ? code : code - 256); }

/// Rounds to nearest, ties to even, and no further than the largest value.
BURNISH_SHARED uint8_t to_int8(float value) {
  return static_cast<uint8_t>(static_cast<int>(rintf(fminf(fmaxf(value, -kLargestInt8), kLargestInt8))));
}

/// For a mixed row whose largest magnitude, rounded to bf16, is this. Its reciprocal is finite even for a row of zeros.
BURNISH_SHARED float int8_scale(float largest) { return fmaxf(largest, 1e-30F) / kLargestInt8; }

}  // namespace burnish
