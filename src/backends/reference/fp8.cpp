#include "ops/fp8.h"

#include <algorithm>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

std::vector<Row> decoded(const op::Fp8Rows& matrix) {
  std::vector<Row> rows(matrix.codes.rows, Row(matrix.codes.columns));
  for (int64_t i = 0; i < matrix.codes.rows; ++i) {
    for (int64_t j = 0; j < matrix.codes.columns; ++j)
      rows[i][j] = double{matrix.scales.row<float>()[i]} * from_e4m3(matrix.codes.row<uint8_t>(i)[j]);
  }
  return rows;
}

}  // namespace

void run(const op::EncodeFp8& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    const Row row = get(op.input, i);
    const float scale = fp8_scale(static_cast<float>(std::max(std::ranges::max(row), -std::ranges::min(row))));
    op.output.scales.row<float>()[i] = scale;
    for (size_t j = 0; j < row.size(); ++j)
      op.output.codes.row<uint8_t>(i)[j] = to_e4m3(static_cast<float>(row[j]) * (1 / scale));
  }
}

void run(const op::Fp8Product& op) {
  const std::vector<Row> left = decoded(op.left);
  const std::vector<Row> right = decoded(op.right);
  for (int64_t i = 0; i < op.output.rows; ++i) {
    Row output = op.accumulate ? get(op.output, i) : Row(right.size());
    if (op.bias) add_to(output, 1, get(op.bias));
    for (size_t j = 0; j < right.size(); ++j) output[j] += dot(left[i], right[j]);
    put(output, op.output, i);
  }
}

}  // namespace burnish::reference
