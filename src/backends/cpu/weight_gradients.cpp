// Each task has columns of its own, and takes the rows in order.
#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/product.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kRunColumns = 64;

}  // namespace

int64_t workspace_floats(const op::WeightGradient& /*op*/, const Team& team) { return product_floats(team); }

void run(const op::WeightGradient& op, const Resources& resources) {
  multiply(resources.team, resources.scratch, {transpose(op.d_output), {op.input}, op.d_weight, true});
}

void run(const op::ScatterRows& op, const Resources& resources) {
  resources.team.for_runs(op.source.columns, kRunColumns, [&](int64_t first, int64_t end) {
    for (int64_t row = 0; row < op.source.rows; ++row) {
      const auto* source = op.source.row<float>(row);
      const int64_t index = op.indices.row<int32_t>()[row] - op.first;
      if (index < 0 || index >= op.target.rows) continue;
      auto* target = op.target.row<float>(index);
#pragma omp simd
      for (int64_t i = first; i < end; ++i) target[i] += op.scale * source[i];
    }
  });
}

int64_t workspace_floats(const op::SumRows& op, const Team& /*team*/) { return op.values.rows * op.parts(); }

void run(const op::SumRows& op, const Resources& resources) {
  const int64_t width = op.total.columns;
  const Tensor inverse_rms = Scratch(resources.scratch).take(op.values.rows, op.parts());
  resources.team.for_rows(op.norms ? Tensor{} : op.normed, [&](int64_t row) {
    for (int64_t part = 0; part < op.parts(); ++part) {
      const float* x = op.normed.row<float>(row) + part * width;
      float squares = 0;
#pragma omp simd reduction(+ : squares)
      for (int64_t i = 0; i < width; ++i) squares += x[i] * x[i];
      inverse_rms.row<float>(row)[part] = 1 / std::sqrt(squares / static_cast<float>(width) + op.epsilon);
    }
  });
  resources.team.for_runs(width, kRunColumns, [&](int64_t first, int64_t end) {
    auto* total = op.total.row<float>();
    for (int64_t index = 0; index < inverse_rms.size(); ++index) {
      const int64_t row = index / op.parts();
      const int64_t column = index % op.parts() * width;
      const float* values = op.values.row<float>(row) + column;
      const float* x = op.normed ? op.normed.row<float>(row) + column : nullptr;
      const auto factor = [&](int64_t i) {
        return op.norms ? 1 / op.norms.row<float>()[i] : inverse_rms.row<float>()[index];
      };
      for (int64_t i = first; i < end; ++i) total[i] += x != nullptr ? values[i] * x[i] * factor(i) : values[i];
    }
  });
}

}  // namespace burnish::cpu
