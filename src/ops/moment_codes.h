// AdamW's moments in 8 bits, as shares of the largest magnitude in their block. The codes are spaced by a square for
// the mean and by a fourth power for the variance, which spans twice as many orders of magnitude.
//
// Rounding is stochastic: at beta2 = 0.999 a step moves the variance by far less than one code, so rounding to nearest
// would freeze it. The same goes for moments and weights in bf16. The noise is a function of step and index, so a
// resumed run gives the same bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/random.h"

namespace burnish {

inline constexpr int kMomentBlock = 256;

BURNISH_SHARED float decode_mean(uint8_t code, float scale) {
  const float root = static_cast<float>(code - 128) * (1.0F / 127);
  return root * fabsf(root) * scale;
}

BURNISH_SHARED float decode_variance(uint8_t code, float scale) {
  const float root = static_cast<float>(code) * (1.0F / 255);
  return root * root * (root * root) * scale;
}

/// Each has 16 bits of the noise to itself.
enum class AdamWPart : uint8_t { Mean, Value, Variance };

class MomentEncoder {
 public:
  BURNISH_SHARED MomentEncoder(int64_t step, int64_t index) : noise_(random_bits(random_bits(0, step), index)) {}

  BURNISH_SHARED uint8_t mean(float value, float scale) const {
    const int level = value == 0 ? 0 : level_of(sqrtf(fabsf(value) / scale), 127, noise_);
    return static_cast<uint8_t>(128 + (value < 0 ? -level : level));
  }

  /// A variance never rounds to zero, which would make the next update enormous.
  BURNISH_SHARED uint8_t variance(float value, float scale) const {
    if (value == 0) return 0;
    const int level = level_of(sqrtf(sqrtf(value / scale)), 255, noise_ >> 32);
    return static_cast<uint8_t>(level > 0 ? level : 1);
  }

  /// The bf16 value above or below, the nearer one more often.
  BURNISH_SHARED float in_bf16(float value, AdamWPart part) const {
    const auto noise = static_cast<uint32_t>(noise_ >> 16 * static_cast<int>(part)) & 0xffffU;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + noise) & 0xffff0000U);
  }

 private:
  static BURNISH_SHARED int level_of(float share, float levels, uint64_t noise) {
    return static_cast<int>(fminf(share * levels + static_cast<float>(noise & 0xffff) * 0x1p-16F, levels));
  }

  uint64_t noise_;
};

}  // namespace burnish
