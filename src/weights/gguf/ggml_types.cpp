#include "weights/gguf/ggml_types.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/dtype.h"
#include "core/error.h"
#include "weights/gguf/block_fields.h"
#include "weights/gguf/k_quants.h"

namespace burnish::gguf {
namespace {

using Codes = std::array<uint8_t, kBlockValues>;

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

/// Any fifth bits come first, in order. Then byte i holds the rest of code i below that of code i + 16.
char* put_short_codes(const Codes& codes, int bits, char* bytes) {
  if (bits == 5) bytes = put_codes(codes, {4, 1}, 1, bytes);
  return put_codes(codes, {0, 4}, kBlockValues / 2, bytes);
}

/// value = scale * (code - 2^(Bits - 1)), and the extreme value has code 0.
template <int Bits>
char* encode_centred(std::span<const float> block, char* bytes) {
  constexpr int kMiddle = 1 << (Bits - 1);
  const float scale = extreme_of(block) / -kMiddle;
  const float inverse = inverse_of(scale);
  Codes codes;
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] = std::min(2 * kMiddle - 1, static_cast<int>(block[i] * inverse + (kMiddle + 0.5F)));
  return put_short_codes(codes, Bits, put(to_half(scale), bytes));
}

/// value = scale * code + least, for codes from 0 to 31.
char* encode_q5_shifted(std::span<const float> block, char* bytes) {
  const auto [least, most] = std::ranges::minmax(block);
  const float scale = (most - least) / 31;
  const float inverse = inverse_of(scale);
  Codes codes;
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = std::lround((block[i] - least) * inverse);
  return put_short_codes(codes, 5, put(to_half(least), put(to_half(scale), bytes)));
}

struct Format {
  Type type;
  std::string_view name;
  int64_t block_values;
  int64_t block_bytes;
  float largest;
  char* (*encode_block)(std::span<const float> block, char* bytes) = nullptr;
};

constexpr float kLargestFloat = std::numeric_limits<float>::max();

// clang-format off
constexpr Format kFormats[] = {
  {Type::F32,       "f32",   1,                4,   kLargestFloat},
  {Type::F16,       "f16",   1,                2,   kLargestHalf},
  {Type::BF16,      "bf16",  1,                2,   kLargestFloat},
  {Type::Mxfp4,     "mxfp4", kBlockValues,     17,  kLargestFloat},
  {Type::Q4,        "q4_0",  kBlockValues,     18,  8 * kLargestHalf,   encode_centred<4>},
  {Type::Q5,        "q5_0",  kBlockValues,     22,  16 * kLargestHalf,  encode_centred<5>},
  {Type::Q5Shifted, "q5_1",  kBlockValues,     24,  kLargestHalf,       encode_q5_shifted},
  {Type::Q8,        "q8_0",  kBlockValues,     34,  127 * kLargestHalf, encode_q8},
  {Type::Q4K,       "q4_k",  kLongBlockValues, 144, 32 * kLargestHalf,  encode_q4_k},
  {Type::Q5K,       "q5_k",  kLongBlockValues, 176, 32 * kLargestHalf,  encode_q5_k},
  {Type::Q6K,       "q6_k",  kLongBlockValues, 210, 127 * kLargestHalf, encode_q6_k},
};
// clang-format on

const Format& format_of(Type type) { return *std::ranges::find(kFormats, type, &Format::type); }

}  // namespace

std::string_view name_of(Type type) { return format_of(type).name; }

bool fits_row(Type type, int64_t columns) { return columns % format_of(type).block_values == 0; }

int64_t row_bytes(Type type, int64_t columns) {
  const Format& format = format_of(type);
  return columns / format.block_values * format.block_bytes;
}

float largest_value(Type type) { return format_of(type).largest; }

void encode_row(std::span<const float> values, Type type, char* bytes) {
  if (type == Type::F32) {
    std::memcpy(bytes, values.data(), values.size_bytes());
  } else if (type == Type::F16) {
    for (const float value : values) bytes = put(to_half(value), bytes);
  } else if (type == Type::BF16) {
    for (const float value : values) bytes = put(to_bfloat16(value).bits, bytes);
  } else if (const Format& format = format_of(type); format.encode_block != nullptr) {
    for (size_t i = 0; i < values.size(); i += format.block_values)
      bytes = format.encode_block(values.subspan(i, format.block_values), bytes);
  } else {
    fail("cannot encode values as {}", format.name);
  }
}

}  // namespace burnish::gguf
