// How bf16 values become fp16 without losing their range. It needs only the arithmetic of the vocabulary, so that a
// platform can build its tiles on it.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace burnish::gpu {

/// A power of two. fp16 has more digits than bf16, so a scaled value is exact from 2^-17 up to 2^16.
struct Fp16Scale {
  float factor;
  float unit;  ///< 1 / factor

  /// Brings `largest` to between 2^Exponent and twice that.
  template <uint32_t Exponent>
  static BURNISH_DEVICE Fp16Scale of(float largest) {
    constexpr uint32_t kOneExponent = 1U << 23;
    const uint32_t exponent = bits_of(largest) & 255 * kOneExponent;
    const uint32_t unit = exponent > Exponent * kOneExponent ? exponent - Exponent * kOneExponent : kOneExponent;
    return {float_from_bits(254 * kOneExponent - unit), float_from_bits(unit)};
  }

  BURNISH_DEVICE bool holds(float largest) const { return largest * factor < 0x1p16F; }

  BURNISH_DEVICE uint32_t convert(uint32_t pair) const {
    if constexpr (kHasTilesOf<BFloat16>) {  // Such a GPU scales both values at once.
      const uint32_t scaled = multiply_pairs(pair, bits_of(factor) | bits_of(factor) >> 16);
      return pack_float16(float_from_bits(scaled << 16), float_from_bits(scaled & 0xffff0000U));
    }
    return pack_float16(float_from_bits(pair << 16) * factor, float_from_bits(pair & 0xffff0000U) * factor);
  }
};

}  // namespace burnish::gpu
