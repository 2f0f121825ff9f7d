#include <cfloat>
#include <cmath>

#include "backends/cpu/cpu_ops.h"

namespace burnish::cpu {

void run(const op::RowNorms& op, const Resources& resources) {
  resources.team.for_rows(op.weight, [&](int64_t row) {
    const float* weight = op.weight.row<float>(row);
    const float* update = op.update.row<float>(row);
    double squares = FLT_MIN;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < op.weight.columns; ++i) {
      const double value = weight[i] + op.scale * update[i];
      squares += value * value;
    }
    const float norm = op.norms.row<float>()[row] = static_cast<float>(std::sqrt(squares));
    if (op.magnitudes) op.scales.row<float>()[row] = op.magnitudes.row<float>()[row] / norm;
  });
}

void run(const op::ScaleColumns& op, const Resources& resources) {
  const float* scales = op.scales.row<float>();
  const float* bias = op.bias.row<float>();
  resources.team.for_rows(op.input, [&](int64_t row) {
    const float* input = op.input.row<float>(row);
    auto* output = op.output.row<float>(row);
    for (int64_t i = 0; i < op.input.columns; ++i) output[i] = scales[i] * input[i] + (bias != nullptr ? bias[i] : 0);
  });
}

}  // namespace burnish::cpu
