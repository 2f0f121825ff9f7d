#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace burnish {

enum class DType : uint8_t { F32, BF16, F16, I32, U8 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::U8) return 1;
  return dtype == DType::BF16 || dtype == DType::F16 ? 2 : 4;
}

/// "fp32", "bf16" and so on.
std::string_view name_of(DType dtype);

/// The upper half of an fp32 value.
struct BFloat16 {
  uint16_t bits;
};

constexpr float to_float(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

/// Rounds to nearest, ties to even. NaN stays NaN.
constexpr BFloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
  return {static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
}

/// Converts `count` values in host memory from any floating-point type to fp32 or bf16. `from` need not be aligned.
void convert_values(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace burnish
