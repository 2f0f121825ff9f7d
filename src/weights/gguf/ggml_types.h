// The ways in which a GGUF file stores values.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace burnish::gguf {

/// Numbered as in the file. The quantised ones store blocks of a row: the k-quants long ones, and the others short.
enum class Type : uint32_t {
  F32 = 0,
  F16 = 1,
  Q4 = 2,
  Q5 = 6,
  Q5Shifted = 7,
  Q8 = 8,
  Q4K = 12,
  Q5K = 13,
  Q6K = 14,
  BF16 = 30,
  Mxfp4 = 39,
};

inline constexpr int64_t kBlockValues = 32;
inline constexpr int64_t kLongBlockValues = 256;

/// "q4_0", "bf16" and so on.
std::string_view name_of(Type type);

/// Whether a row of `columns` values can have this type.
bool fits_row(Type type, int64_t columns);

int64_t row_bytes(Type type, int64_t columns);

/// The largest magnitude that `encode_row` takes.
float largest_value(Type type);

/// Writes `row_bytes` bytes. MXFP4 is only ever copied, so that type is not for this.
void encode_row(std::span<const float> values, Type type, char* bytes);

}  // namespace burnish::gguf
