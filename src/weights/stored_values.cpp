#include "weights/stored_values.h"

#include <algorithm>

#include "ops/fp8.h"

namespace burnish {

bool is_floating(const StoredTensor& tensor) {
  return tensor.dtype == DType::F32 || tensor.dtype == DType::BF16 || tensor.dtype == DType::F16 || tensor.is_in_fp8();
}

int64_t count_of(const StoredTensor& tensor) { return std::ssize(tensor.bytes) / size_of(tensor.dtype.value()); }

void read_values(const StoredTensor& tensor, int64_t first, std::span<float> values) {
  if (values.empty()) return;
  const DType dtype = tensor.dtype.value();
  if (!tensor.is_in_fp8())
    return convert_values(&tensor.bytes[first * size_of(dtype)], dtype, values.data(), DType::F32, std::ssize(values));
  const std::array<float, 256>& table = e4m3_values();
  const int64_t columns = tensor.shape.back();
  const int64_t block = tensor.scales.columns;
  const int64_t end = first + std::ssize(values);
  for (int64_t index = first; index < end;) {
    const int64_t column = index % columns;
    const int64_t block_end = std::min(end, index + std::min(block - column % block, columns - column));
    for (const float scale = scale_of(tensor, index); index < block_end; ++index)
      values[index - first] = table[std::to_integer<uint8_t>(tensor.bytes[index])] * scale;
  }
}

float scale_of(const StoredTensor& tensor, int64_t index) {
  const auto& [scales, block_rows, block_columns] = tensor.scales;
  int64_t place = 0;
  if (count_of(*scales) > 1) {
    const int64_t columns = tensor.shape.back();
    const int64_t rows = tensor.shape.end()[-2];  // Of each matrix.
    const int64_t row = index / columns;
    place = (row / rows * scales->shape.end()[-2] + row % rows / block_rows) * scales->shape.back() +
            index % columns / block_columns;
  }
  float scale = 0;
  read_values(*scales, place, {&scale, 1});
  return scale;
}

const std::array<float, 256>& e4m3_values() {
  static const std::array<float, 256> values = [] {
    std::array<float, 256> table{};
    for (size_t code = 0; code < table.size(); ++code) table[code] = from_e4m3(static_cast<uint8_t>(code));
    return table;
  }();
  return values;
}

}  // namespace burnish
