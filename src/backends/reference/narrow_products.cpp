// Products whose factors are held in fewer than 16 bits, and the ops that make such factors.
#include <algorithm>

#include "backends/reference/reference_ops.h"
#include "core/arithmetic.h"
#include "ops/fp8.h"
#include "ops/int8.h"
#include "ops/quantized.h"

namespace burnish::reference {
namespace {

bool is_int8(const op::ByteRows& matrix) { return matrix.format == ProductFormat::Int8; }

/// The values that a row's codes stand for. Zeros fill up the last run.
std::vector<float> values_to_code(const Row& row, const op::ByteRows& output) {
  std::vector<float> values(row.begin(), row.end());
  values.resize(round_up(std::max(std::ssize(row), output.codes.columns), int64_t{kMixedValues}));
  if (!is_int8(output)) return values;
  for (auto first = values.begin(); first != values.end(); first += kMixedValues) {
    float run[kMixedValues];
    std::copy_n(first, kMixedValues, run);
    mix_run(run);
    std::ranges::copy(run, first);
  }
  return values;
}

/// With the scale that the row already has.
void put_codes(const std::vector<float>& values, const op::ByteRows& output, int64_t row) {
  const float factor = 1 / output.scales.row<float>()[row];
  for (int64_t j = 0; j < output.codes.columns; ++j)
    output.codes.row<uint8_t>(row)[j] = (is_int8(output) ? to_int8 : to_e4m3)(values[j] * factor);
}

std::vector<Row> decoded(const op::ByteRows& matrix) {
  const auto value_of = is_int8(matrix) ? from_int8 : from_e4m3;
  std::vector<Row> rows(matrix.codes.rows, Row(matrix.codes.columns));
  for (int64_t i = 0; i < matrix.codes.rows; ++i) {
    for (int64_t j = 0; j < matrix.codes.columns; ++j)
      rows[i][j] = double{matrix.scales.row<float>()[i]} * value_of(matrix.codes.row<uint8_t>(i)[j]);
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
  const std::vector<float> coded = values_to_code(values, output);
  float largest = 0;
  for (const float value : coded)
    largest = std::fmax(largest, is_int8(output) ? int8_magnitude(value) : std::abs(value));
  output.scales.row<float>()[row] = (is_int8(output) ? int8_scale : fp8_scale)(to_float(to_bfloat16(largest)));
  put_codes(coded, output, row);
}

void run(const op::EncodeBytes& op) {
  const std::vector<Row> rows = rows_of(op.input, op.transpose);
  for (int64_t i = 0; i < std::ssize(rows); ++i) put_bytes(rows[i], op.output, i);
}

void run(const op::DecodeBytes& op) {
  const Tensor& codes = op.output.codes;
  for (int64_t i = 0; i < codes.rows; ++i) {
    Row row(codes.columns);
    for (int64_t j = 0; j < codes.columns; ++j)
      row[j] = decoded_value(op.source, op.transpose ? j * codes.rows + i : i * codes.columns + j);
    put_codes(values_to_code(row, op.output), op.output, i);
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
