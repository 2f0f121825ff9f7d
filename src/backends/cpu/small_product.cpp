#include "backends/cpu/product.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/small_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// The block of the result at (row, column), with all its sums in registers.
template <int64_t Rows, int64_t Vectors>
void multiply_block(const Product& product, int64_t row, int64_t column) {
  float* result = product.result.row<float>(row) + column;
  const int64_t result_step = product.result.stride;
  Vector sums[Rows * Vectors];
#pragma GCC unroll 16
  for (int64_t i = 0; i < Rows * Vectors; ++i) sums[i] = splat(0);

  const float* left = product.left.at(row, 0);
  const float* right = product.right.at(0, column);
  const int64_t row_step = product.left.row_step();
  const int64_t left_step = product.left.column_step();
  const int64_t right_step = product.right.matrix.stride;
  const int64_t depth = product.left.columns();
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
      const Vector factor = splat(left[k * left_step + i / Vectors * row_step]);
      sums[i] = hn::MulAdd(factor, load(right + k * right_step + i % Vectors * kLanes), sums[i]);
    }
  }

  const bool adds = product.adds;
#pragma GCC unroll 16
  for (int64_t i = 0; i < Rows * Vectors; ++i) {
    float* to = result + i / Vectors * result_step + i % Vectors * kLanes;
    store(adds ? load(to) + sums[i] : sums[i], to);
  }
}

template <int64_t Rows>
void multiply_rows(const Product& product, int64_t row) {
  const int64_t columns = product.result.columns;
  int64_t column = 0;
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) multiply_block<Rows, 2>(product, row, column);
  if (column < columns) multiply_block<Rows, 1>(product, row, column);
}

/// Six rows of two vectors, with their factors, fill AVX2's sixteen registers.
void multiply_blocks(const Product& product) {
  const int64_t rows = product.result.rows;
  int64_t row = 0;
  for (; row + 6 <= rows; row += 6) multiply_rows<6>(product, row);
  for (; row + 4 <= rows; row += 4) multiply_rows<4>(product, row);
  for (; row < rows; ++row) multiply_rows<1>(product, row);
}

void copy_values(const Factor& from, const Tensor& to, float scale) {
  const int64_t count = from.matrix.columns;
  const int64_t step = to.stride;
  for (int64_t row = 0; row < from.matrix.rows; ++row) {
    const auto* source = from.matrix.row<float>(row);
    if (from.transposed) {
      float* column = to.row<float>() + row;
      for (int64_t i = 0; i < count; ++i) column[i * step] = scale * source[i];
    } else {
      auto* target = to.row<float>(row);
      for (int64_t i = 0; i < count; i += kLanes)
        store(splat(scale) * load(source + i, count - i), target + i, count - i);
    }
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(multiply_blocks);
HWY_EXPORT(copy_values);

void multiply_small(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply_blocks)(product); }

void copy(const Factor& from, const Tensor& to, float scale) { HWY_DYNAMIC_DISPATCH(copy_values)(from, to, scale); }

}  // namespace burnish::cpu
#endif
