// The E4M3 format: a sign, four bits of exponent with a bias of 7, and three of fraction. It has no infinities.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/inline.h"

namespace burnish {

inline constexpr float kLargestE4m3 = 448;

BURNISH_SHARED float from_e4m3(uint8_t code) {
  const int exponent = code >> 3 & 15;
  const int steps = (code & 7) + (exponent > 0 ? 8 : 0);
  const float magnitude =
      (code & 127) == 127 ? NAN : ldexpf(static_cast<float>(steps), (exponent > 0 ? exponent : 1) - 10);
  return code >= 128 ? -magnitude : magnitude;
}

/// Rounds to nearest, ties to even, and no further than the largest value.
BURNISH_SHARED uint8_t to_e4m3(float value) {
  if (value != value) return 127;  // NOLINT(misc-redundant-expression): isnan is spelt differently on each platform.
  const float magnitude = fminf(fabsf(value), kLargestE4m3);
  const int exponent = ilogbf(fmaxf(magnitude, 0x1p-6F));
  const int code = (exponent + 6) * 8 + static_cast<int>(rintf(ldexpf(magnitude, 3 - exponent)));
  return static_cast<uint8_t>(code + (copysignf(1, value) < 0 ? 128 : 0));
}

/// For a row with this largest magnitude. Its reciprocal is finite even for a row of zeros.
BURNISH_SHARED float fp8_scale(float largest) { return fmaxf(largest, 1e-30F) / kLargestE4m3; }

}  // namespace burnish
