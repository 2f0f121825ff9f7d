#include "weights/gguf/ggml_types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"

namespace burnish::gguf {
namespace {

constexpr float kLargestHalf = 65504;

/// IEEE half precision, rounded to nearest, ties to even. The value must be within its range.
uint16_t to_half(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::lrint(magnitude * 0x1p24F));  // Subnormal.
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);  // The exponents' biases differ by 112.
  return sign | (bits + 0xfffU + (bits >> 13 & 1U)) >> 13;
}

char* put(uint16_t bits, char* bytes) {
  std::memcpy(bytes, &bits, sizeof bits);
  return bytes + sizeof bits;
}

float extreme_of(std::span<const float> block) {
  return *std::ranges::max_element(block, {}, [](float value) { return std::abs(value); });
}

/// 1 / scale, or 0 for a block so faint that this would overflow.
float inverse_of(float scale) { return std::isnormal(scale) ? 1 / scale : 0; }

/// value = scale * code, for codes from -127 to 127.
char* encode_q8(std::span<const float> block, char* bytes) {
  const float scale = std::abs(extreme_of(block)) / 127;
  const float inverse = inverse_of(scale);
  bytes = put(to_half(scale), bytes);
  for (const float value : block) *bytes++ = static_cast<char>(std::lround(value * inverse));
  return bytes;
}

/// value = scale * (code - 8), and the extreme value has code 0. Byte i holds code i below code i + 16.
char* encode_q4(std::span<const float> block, char* bytes) {
  const float scale = extreme_of(block) / -8;
  const float inverse = inverse_of(scale);
  const auto code = [&](int64_t i) { return std::min(15, static_cast<int>(block[i] * inverse + 8.5F)); };
  bytes = put(to_half(scale), bytes);
  for (int64_t i = 0; i < kBlockValues / 2; ++i)
    *bytes++ = static_cast<char>(code(i) | code(i + kBlockValues / 2) << 4);
  return bytes;
}

}  // namespace

std::string_view name_of(Type type) {
  switch (type) {
      // clang-format off
    case Type::F32:   return "f32";
    case Type::F16:   return "f16";
    case Type::Q4:    return "q4_0";
    case Type::Q8:    return "q8_0";
    case Type::BF16:  return "bf16";
    case Type::Mxfp4: return "mxfp4";
      // clang-format on
  }
  fail("type {} has no name", static_cast<int>(type));
}

bool fits_row(Type type, int64_t columns) {
  return type == Type::F32 || type == Type::F16 || type == Type::BF16 || columns % kBlockValues == 0;
}

int64_t row_bytes(Type type, int64_t columns) {
  const int64_t blocks = columns / kBlockValues;
  if (type == Type::Q8) return blocks * (2 + kBlockValues);
  if (type == Type::Q4) return blocks * (2 + kBlockValues / 2);
  if (type == Type::Mxfp4) return blocks * (1 + kBlockValues / 2);
  return columns * (type == Type::F32 ? 4 : 2);
}

float largest_value(Type type) {
  if (type == Type::Q8) return 127 * kLargestHalf;
  if (type == Type::Q4) return 8 * kLargestHalf;
  return type == Type::F16 ? kLargestHalf : std::numeric_limits<float>::max();
}

void encode_row(std::span<const float> values, Type type, char* bytes) {
  if (type == Type::F32) {
    std::memcpy(bytes, values.data(), values.size_bytes());
  } else if (type == Type::F16) {
    for (const float value : values) bytes = put(to_half(value), bytes);
  } else if (type == Type::BF16) {
    for (const float value : values) bytes = put(to_bfloat16(value).bits, bytes);
  } else if (type == Type::Q8 || type == Type::Q4) {
    const auto encode_block = type == Type::Q8 ? encode_q8 : encode_q4;
    for (size_t i = 0; i < values.size(); i += kBlockValues)
      bytes = encode_block(values.subspan(i, kBlockValues), bytes);
  } else {
    fail("cannot encode values as {}", name_of(type));
  }
}

}  // namespace burnish::gguf
