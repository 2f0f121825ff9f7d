// Products whose factors are held in fewer than 16 bits, and the ops that make such factors.
#include <algorithm>

#include "backends/reference/reference_ops.h"
#include "ops/fp8.h"
#include "ops/quantized.h"

namespace burnish::reference {
namespace {

std::vector<Row> decoded(const op::ByteRows& matrix) {
  std::vector<Row> rows(matrix.codes.rows, Row(matrix.codes.columns));
  for (int64_t i = 0; i < matrix.codes.rows; ++i) {
    for (int64_t j = 0; j < matrix.codes.columns; ++j)
      rows[i][j] = double{matrix.scales.row<float>()[i]} * from_e4m3(matrix.codes.row<uint8_t>(i)[j]);
  }
  return rows;
}

/// output = left rightᵀ + thin + bias, or output += the same.
void finish_product(const std::vector<Row>& left, const std::vector<Row>& right, const auto& op) {
  const std::vector<Row> thin_left = rows_of(op.thin.left);
  const std::vector<Row> thin_right = rows_of(op.thin.right, !op.thin.transpose_right);
  for (int64_t i = 0; i < op.output.rows; ++i) {
    Row output = op.accumulate ? get(op.output, i) : Row(right.size());
    if (op.bias) add_to(output, 1, get(op.bias));
    for (size_t j = 0; j < right.size(); ++j) output[j] += dot(left[i], right[j]);
    for (size_t j = 0; j < thin_right.size(); ++j) output[j] += dot(thin_left[i], thin_right[j]);
    put(output, op.output, i);
  }
}

}  // namespace

void put_bytes(const Row& values, const op::ByteRows& output, int64_t row) {
  const float scale = fp8_scale(static_cast<float>(std::max(std::ranges::max(values), -std::ranges::min(values))));
  output.scales.row<float>()[row] = scale;
  for (int64_t j = 0; j < output.codes.columns; ++j)
    output.codes.row<uint8_t>(row)[j] =
        j < std::ssize(values) ? to_e4m3(static_cast<float>(values[j]) * (1 / scale)) : 0;
}

void run(const op::EncodeBytes& op) {
  const std::vector<Row> rows = rows_of(op.input, op.transpose);
  for (int64_t i = 0; i < std::ssize(rows); ++i) put_bytes(rows[i], op.output, i);
}

void run(const op::DecodeBytes& op) {
  const auto& [codes, scales, format] = op.output;
  for (int64_t i = 0; i < codes.rows; ++i) {
    for (int64_t j = 0; j < codes.columns; ++j) {
      const float value = decoded_value(op.source, op.transpose ? j * codes.rows + i : i * codes.columns + j);
      codes.row<uint8_t>(i)[j] = to_e4m3(value * (1 / scales.row<float>()[i]));
    }
  }
}

void run(const op::ByteProduct& op) { finish_product(decoded(op.left), decoded(op.right), op); }

void run(const op::QuantizedProduct& op) {
  std::vector<BFloat16> values;
  for (const op::Decode& part : op.weight) {
    for (int64_t i = 0; i < part.output.size(); ++i) values.push_back(to_bfloat16(decoded_value(part, i)));
  }
  const int64_t columns = op.weight.front().output.columns;
  const Tensor weight{values.data(), DType::BF16, std::ssize(values) / columns, columns, columns};
  finish_product(rows_of(op.input), rows_of(weight, !op.transpose_weight), op);
}

}  // namespace burnish::reference
