// IEEE's half precision: a sign, five bits of exponent with a bias of 15, and ten of fraction.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace burnish::emulator {

/// Of the low 16 bits.
inline float from_float16(uint32_t bits) {
  const uint32_t moved = (bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13;
  const bool is_finite = (bits & 0x7c00U) != 0x7c00U;
  return is_finite ? std::bit_cast<float>(moved) * 0x1p112F : std::bit_cast<float>(moved | 0x7f800000U);
}

/// Rounds to nearest, ties to even. From 65,520 on, that is infinity.
inline uint16_t to_float16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return 0x7fff;
  if (magnitude >= 65520) return static_cast<uint16_t>(sign | 0x7c00U);
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F)));
  const auto bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return static_cast<uint16_t>(sign | (bits + 0xfffU + (bits >> 13 & 1U)) >> 13);
}

}  // namespace burnish::emulator
