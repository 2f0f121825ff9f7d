// The experts' products on sm_90.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// Thin products, such as most adapters', are faster on the portable kernel.
inline bool takes(const op::ExpertLinear& op) {
  const auto suits = [](const Tensor& matrix) { return matrix.columns >= 64 && matrix.columns % 8 == 0; };
  return op.input.dtype == DType::BF16 && !op.accumulate && suits(op.input) && suits(op.output);
}

void expert_linear(const gpu::Call& call, const op::ExpertLinear& op);

}  // namespace burnish::hopper
