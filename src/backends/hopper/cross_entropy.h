// The loss on sm_90.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::hopper {

/// A shorter row stays in the cache between the portable kernel's two sweeps, and a longer one does not fit.
inline bool takes(const op::CrossEntropy& op) {
  const int64_t columns = op.logits.columns;
  return op.logits.dtype == DType::BF16 && columns % 8 == 0 && columns >= 65536 && columns <= 524288;
}

void cross_entropy(const gpu::Call& call, const op::CrossEntropy& op);

}  // namespace burnish::hopper
