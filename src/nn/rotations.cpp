#include "nn/rotations.h"

#include <cmath>
#include <vector>

namespace burnish {

std::vector<float> rotation_table(const RopeSpec& rope, int64_t length, float growth) {
  const int64_t half = std::ssize(rope.inverse_frequencies);
  const int64_t rows = length > rope.longest_short ? rope.longest_short + length : length;
  std::vector<float> values(rows * 2 * half);
  for (int64_t row = 0; row < rows; ++row) {
    const bool is_long = row >= rope.longest_short;
    const int64_t position = is_long ? row - rope.longest_short : row;
    const int64_t periods = position / rope.query_period;
    const float scale = rope.scale * (1 + growth * std::log1p(static_cast<float>(periods)));
    for (int64_t i = 0; i < half; ++i) {
      // The angle is rounded to fp32, as it was when the models were trained.
      const float angle =
          static_cast<float>(position) * (is_long ? rope.long_frequencies : rope.inverse_frequencies)[i];
      values[row * 2 * half + i] = scale * std::cos(angle);
      values[row * 2 * half + half + i] = scale * std::sin(angle);
    }
  }
  return values;
}

namespace {

Tensor push_table(Device& device, const RopeSpec& rope, int64_t length, float growth) {
  const std::vector<float> values = rotation_table(rope, length, growth);
  const int64_t columns = 2 * std::ssize(rope.inverse_frequencies);
  const Tensor table = device.arena().push(DType::F32, std::ssize(values) / columns, columns);
  device.write(values, table);
  return table;
}

}  // namespace

Rotations::Rotations(Device& device, const RopeSpec& rope, int64_t length) : keys(push_table(device, rope, length, 0)) {
  if (rope.query_growth != 0 && length > rope.query_period)
    queries = push_table(device, rope, length, rope.query_growth);
}

}  // namespace burnish
