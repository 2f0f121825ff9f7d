// What the blocks of every quantised type are made of: halves, and codes of a few bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

namespace burnish::gguf {

inline constexpr float kLargestHalf = 65504;

/// IEEE half precision, rounded to nearest, ties to even. The value must be within its range.
inline uint16_t to_half(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F));  // Subnormal.
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);  // The exponents' biases differ by 112.
  return sign | (bits + 0xfffU + (bits >> 13 & 1U)) >> 13;
}

/// Of a finite half.
inline float from_half(uint16_t bits) {
  const float magnitude = std::bit_cast<float>((bits & 0x7fffU) << 13) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

/// This and `put_codes` return the end of what they wrote.
inline char* put(uint16_t bits, char* bytes) {
  std::memcpy(bytes, &bits, sizeof bits);
  return bytes + sizeof bits;
}

/// Some bits of each code.
struct BitField {
  int first = 0;
  int width = 4;
};

/// Each byte holds that field of codes i, i + stride, i + 2 stride and so on, from its lowest bits up.
inline char* put_codes(std::span<const uint8_t> codes, BitField field, size_t stride, char* bytes) {
  const int per_byte = 8 / field.width;
  const int mask = (1 << field.width) - 1;
  for (size_t first = 0; first < codes.size(); first += per_byte * stride) {
    for (size_t i = first; i < first + stride; ++i) {
      int byte = 0;
      for (int k = 0; k < per_byte; ++k) byte |= (codes[i + k * stride] >> field.first & mask) << k * field.width;
      *bytes++ = static_cast<char>(byte);
    }
  }
  return bytes;
}

}  // namespace burnish::gguf
