#include <cfloat>
#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {

void run(const op::RowNorms& op) {
  for (int64_t i = 0; i < op.weight.rows; ++i) {
    Row row = get(op.weight, i);
    add_to(row, op.scale, get(op.update, i));
    const double norm = std::sqrt(dot(row, row) + FLT_MIN);
    op.norms.row<float>()[i] = static_cast<float>(norm);
    if (op.magnitudes) op.scales.row<float>()[i] = static_cast<float>(op.magnitudes.row<float>()[i] / norm);
  }
}

void run(const op::ScaleColumns& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    const Row input = get(op.input, i);
    Row output = op.bias ? get(op.bias) : Row(input.size());
    for (size_t j = 0; j < input.size(); ++j) output[j] += op.scales.row<float>()[j] * input[j];
    put(output, op.output, i);
  }
}

}  // namespace burnish::reference
