#include "backends/cpu/dropout.h"

#include <array>
#include <bit>

#include "backends/cpu/targets.h"
#include "ops/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dropout.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// The compiler vectorises the shared definition of the mask. It gives each column 16 equal bits, which are widened.
void add_kept_rows(const MaskCorner& corner, const Tensor& values, const Tensor& sum) {
  constexpr int64_t kRun = 64;
  const int64_t columns = sum.columns;
  for (int64_t row = 0; row < sum.rows; ++row) {
    const DropoutMask mask(corner.dropout.token_keys.row<int32_t>()[corner.token + row], corner.adapter_key,
                           corner.dropout.probability);
    const auto* from = values.row<float>(row);
    auto* to = sum.row<float>(row);
    for (int64_t first = 0; first < columns; first += kRun) {
      const auto first_pair = static_cast<uint32_t>((corner.column + first) / 2);
      std::array<uint32_t, kRun / 2> pairs;
#pragma omp simd
      for (uint32_t pair = 0; pair < kRun / 2; ++pair) pairs[pair] = mask.keeps_pair(first_pair + pair);
      const auto keeps = std::bit_cast<std::array<int16_t, kRun>>(pairs);
      for (int64_t i = first; i < std::min(columns, first + kRun); i += kLanes) {
        const auto narrow = hn::LoadU(hn::Rebind<int16_t, Floats>(), &keeps[i - first]);
        const Vector bits = hn::BitCast(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), narrow));
        store(load(to + i, columns - i) + hn::And(bits, load(from + i, columns - i)), to + i, columns - i);
      }
    }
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
