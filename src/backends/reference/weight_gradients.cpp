#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {

void run(const op::WeightGradient& op) {
  std::vector<Row> sums(op.d_weight.rows);
  for (int64_t i = 0; i < op.d_weight.rows; ++i) sums[i] = get(op.d_weight, i);
  for (int64_t token = 0; token < op.input.rows; ++token) {
    const Row input = get(op.input, token);
    const Row d_output = get(op.d_output, token);
    for (size_t i = 0; i < sums.size(); ++i) add_to(sums[i], d_output[i], input);
  }
  for (int64_t i = 0; i < op.d_weight.rows; ++i) put(sums[i], op.d_weight, i);
}

void run(const op::ScatterRows& op) {
  for (int64_t i = 0; i < op.source.rows; ++i) {
    const int64_t index = op.indices.row<int32_t>()[i] - op.first;
    if (index < 0 || index >= op.target.rows) continue;
    Row sum = get(op.target, index);
    add_to(sum, op.scale, get(op.source, i));
    put(sum, op.target, index);
  }
}

void run(const op::SumRows& op) {
  Row total = get(op.total);
  const int64_t width = op.total.columns;
  for (int64_t first = 0; first < op.values.columns; first += width) {
    for (int64_t i = 0; i < op.values.rows; ++i) {
      const Row values = get(op.values.slice_columns(first, width), i);
      const Row x = op.normed ? get(op.normed.slice_columns(first, width), i) : Row(width, 1);
      const double r = op.normed ? 1 / std::sqrt(dot(x, x) / static_cast<double>(width) + op.epsilon) : 1;
      for (int64_t j = 0; j < width; ++j)
        total[j] += values[j] * x[j] * (op.norms ? 1.0 / op.norms.row<float>()[j] : r);
    }
  }
  put(total, op.total);
}

}  // namespace burnish::reference
