#include "backends/reference/reference_backend.h"

#include <numeric>

#include "backends/reference/reference_ops.h"

namespace burnish {

void ReferenceBackend::run(const Op& op, std::span<std::byte> /*workspace*/) {
  std::visit([](const auto& typed) { reference::run(typed); }, op);
}

namespace reference {

Row get(const Tensor& tensor, int64_t row) {
  std::vector<float> values(tensor.columns);
  convert_values(tensor.address(row), tensor.dtype, values.data(), DType::F32, tensor.columns);
  return {values.begin(), values.end()};
}

void put(const Row& values, const Tensor& tensor, int64_t row) {
  const std::vector<float> rounded(values.begin(), values.end());
  convert_values(rounded.data(), DType::F32, tensor.address(row), tensor.dtype, tensor.columns);
}

std::vector<Row> rows_of(const Tensor& matrix, bool transpose) {
  std::vector<Row> rows(transpose ? matrix.columns : matrix.rows, Row(transpose ? matrix.rows : matrix.columns));
  for (int64_t i = 0; i < matrix.rows; ++i) {
    const Row row = get(matrix, i);
    for (int64_t j = 0; j < matrix.columns; ++j) (transpose ? rows[j][i] : rows[i][j]) = row[j];
  }
  return rows;
}

Row times(Row row, const Row& factors) {
  for (size_t i = 0; i < row.size(); ++i) row[i] *= factors[i];
  return row;
}

double dot(const Row& left, const Row& right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0);
}

void add_to(Row& sum, double factor, const Row& values) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * values[i];
}

}  // namespace reference
}  // namespace burnish
