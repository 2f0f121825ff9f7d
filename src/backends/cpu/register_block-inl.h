// The innermost step of every product.
#if defined(BURNISH_CPU_REGISTER_BLOCK) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_CPU_REGISTER_BLOCK
#undef BURNISH_CPU_REGISTER_BLOCK
#else
#define BURNISH_CPU_REGISTER_BLOCK
#endif

#include "backends/cpu/product.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// Six rows of two vectors, with their factors, fill AVX2's sixteen registers.
inline constexpr int64_t kBlockRows = 6;
inline constexpr int64_t kLineFloats = 16;  ///< In a line of the cache.

/// A block of a product's result, with all its sums in registers.
template <int64_t Rows, int64_t Vectors>
struct RegisterBlock {
  Vector sums[Rows * Vectors];

  HWY_INLINE RegisterBlock() {
#pragma GCC unroll 24
    for (int64_t i = 0; i < Rows * Vectors; ++i) sums[i] = splat(0);
  }

  /// Adds the product of a column, whose values lie `row_step` apart, and a row.
  HWY_INLINE void add(const float* column, int64_t row_step, const float* row) {
#pragma GCC unroll 24
    for (int64_t i = 0; i < Rows * Vectors; ++i)
      sums[i] = hn::MulAdd(splat(column[i / Vectors * row_step]), load(row + i % Vectors * kLanes), sums[i]);
  }

  HWY_INLINE void write(float* result, int64_t row_step, bool adds) const {
#pragma GCC unroll 24
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
      float* to = result + i / Vectors * row_step + i % Vectors * kLanes;
      store(adds ? load(to) + sums[i] : sums[i], to);
    }
  }
};

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
