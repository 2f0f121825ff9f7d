#include "backends/cpu/dropout.h"

#include "backends/cpu/targets.h"
#include "ops/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dropout.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// The compiler vectorises the shared definition of the mask, for each instruction set.
void add_kept_rows(const MaskCorner& corner, const Tensor& values, const Tensor& sum) {
  const auto first_pair = static_cast<uint32_t>(corner.column / 2);
  const int64_t pairs = sum.columns / 2;
  for (int64_t row = 0; row < sum.rows; ++row) {
    const DropoutMask mask(corner.dropout.token_keys.row<int32_t>()[corner.token + row], corner.adapter_key,
                           corner.dropout.probability);
    const auto* from = values.row<float>(row);
    auto* to = sum.row<float>(row);
#pragma omp simd
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const uint32_t keeps = mask.keeps_pair(first_pair + static_cast<uint32_t>(pair));
      to[2 * pair] += static_cast<float>(static_cast<int32_t>(keeps & 1)) * from[2 * pair];
      to[2 * pair + 1] += static_cast<float>(static_cast<int32_t>(keeps >> 31)) * from[2 * pair + 1];
    }
    if (sum.columns % 2 != 0 && mask.keeps(corner.column + 2 * pairs)) to[2 * pairs] += from[2 * pairs];
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(add_kept_rows);

void add_kept(const MaskCorner& corner, const Tensor& values, const Tensor& sum) {
  HWY_DYNAMIC_DISPATCH(add_kept_rows)(corner, values, sum);
}

}  // namespace burnish::cpu
#endif
