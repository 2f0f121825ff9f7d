#pragma once

#include "ops/ops.h"

namespace burnish::cpu {

/// An adapter's dropout mask, from one token and one even column onwards.
struct MaskCorner {
  op::Dropout dropout;
  uint32_t adapter_key = 0;
  int64_t token = 0;
  int64_t column = 0;
};

/// sum += values * M, for the rows and columns that `sum` has.
void add_kept(const MaskCorner& corner, const Tensor& values, const Tensor& sum);

}  // namespace burnish::cpu
