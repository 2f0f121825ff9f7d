#pragma once

#include "ops/backend.h"

namespace burnish {

/// What a device sustains on a large product and a large copy. No op can be expected to do better.
struct Ceilings {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

/// Takes about a second, and memory of its own.
Ceilings measure_ceilings(Backend& backend, DType dtype);

}  // namespace burnish
