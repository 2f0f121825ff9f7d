// MXFP4, from the Open Compute Project's microscaling formats. A matrix is uint8 [rows, columns / 2] codes, of which
// the low one in a byte comes first, and uint8 [rows, columns / 32] exponents. Both are contiguous. bf16 holds every
// value.
#pragma once

#include <bit>
#include <cstdint>

#include "core/inline.h"
#include "core/tensor.h"

namespace burnish {

inline constexpr int kMxfp4Block = 32;

/// The low four bits: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then their negatives.
BURNISH_SHARED float mxfp4_unit(uint32_t code) {
  const auto halves = static_cast<float>(0xc8643210U >> (code & 7) * 4 & 15);
  return halves * ((code & 8) != 0 ? -0.5F : 0.5F);
}

/// 2^(exponent - 127). The format's NaN, 255, becomes infinity.
BURNISH_SHARED float mxfp4_scale(uint32_t exponent) {
  return std::bit_cast<float>(exponent == 0 ? 1U << 22 : exponent << 23);
}

/// The same, twice in bf16.
BURNISH_SHARED uint32_t mxfp4_scale_pair(uint32_t exponent) {
  return (exponent == 0 ? 0x40U : exponent << 7) * 0x10001U;
}

BURNISH_SHARED float mxfp4_value(const Tensor& codes, const Tensor& exponents, int64_t row, int64_t column) {
  const uint32_t pair = static_cast<const uint8_t*>(codes.data)[row * codes.stride + column / 2];
  return mxfp4_unit(pair >> column % 2 * 4) *
         mxfp4_scale(static_cast<const uint8_t*>(exponents.data)[row * exponents.stride + column / kMxfp4Block]);
}

}  // namespace burnish
