#include "core/dtype.h"

#include <cstddef>
#include <cstring>

#include "core/error.h"

namespace burnish {
namespace {

struct Float16 {
  uint16_t bits;
};

float widen(float value) { return value; }
float widen(BFloat16 value) { return to_float(value); }

float widen(Float16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = (value.bits & 0x7fffU) << 13;
  if (magnitude >= 0x0f800000U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);  // Infinity or NaN.
  // The exponents' biases differ by 112. Multiplying also normalises subnormal values.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

template <typename From>
void convert_from(const std::byte* from, void* to, DType to_type, int64_t count) {
  const auto read = [from](int64_t index) {
    From value{};
    std::memcpy(&value, from + index * sizeof(From), sizeof(From));
    return widen(value);
  };
  if (to_type == DType::F32) {
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(to)[i] = read(i);
  } else if (to_type == DType::BF16) {
    for (int64_t i = 0; i < count; ++i) static_cast<BFloat16*>(to)[i] = to_bfloat16(read(i));
  } else {
    fail("cannot convert values to {}", name_of(to_type));
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"fp32", "bf16", "fp16", "int32", "uint8"};
  return kNames[static_cast<int>(dtype)];
}

void convert_values(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  const auto* bytes = static_cast<const std::byte*>(from);
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
  } else if (from_type == DType::F32) {
    convert_from<float>(bytes, to, to_type, count);
  } else if (from_type == DType::BF16) {
    convert_from<BFloat16>(bytes, to, to_type, count);
  } else if (from_type == DType::F16) {
    convert_from<Float16>(bytes, to, to_type, count);
  } else {
    fail("cannot convert values from {}", name_of(from_type));
  }
}

}  // namespace burnish
