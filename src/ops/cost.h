#pragma once

#include "ops/ops.h"

namespace burnish {

/// The least work that an op takes, from its shapes alone.
struct Cost {
  double flops = 0;  ///< Of its matrix products. Attention is counted as if all samples were equally long.
  double bytes = 0;  ///< With each operand read once and each result written once.
};

Cost cost_of(const Op& op);

}  // namespace burnish
