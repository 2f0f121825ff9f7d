#include "backends/cpu/product.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/small_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void prefetch_row(const Tensor& matrix, int64_t row) {
  const float* values = matrix.row<float>(row);
  for (int64_t i = 0; i < matrix.columns; i += kLineFloats) __builtin_prefetch(values + i, 0, 2);
}

/// The block of the result at (row, column).
template <int64_t Rows, int64_t Vectors>
void multiply_block(const Product& product, int64_t row, int64_t column) {
  const float* left = product.left.at(row, 0);
  const float* right = product.right.at(0, column);
  const int64_t row_step = product.left.row_step();
  const int64_t left_step = product.left.column_step();
  const int64_t right_step = product.right.matrix.stride;
  const int64_t depth = product.left.columns();
  RegisterBlock<Rows, Vectors> block;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) block.add(left + k * left_step, row_step, right + k * right_step);
  block.write(product.result.row<float>(row) + column, product.result.stride, product.adds);
}

template <int64_t Rows>
void multiply_rows(const Product& product, int64_t row) {
  const int64_t columns = product.result.columns;
  int64_t column = 0;
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) multiply_block<Rows, 2>(product, row, column);
  if (column < columns) multiply_block<Rows, 1>(product, row, column);
}

void multiply_blocks(const Product& product, const Tensor& upcoming) {
  const int64_t rows = product.result.rows;
  int64_t row = 0;
  for (int64_t fetched = 0; row + kBlockRows <= rows; row += kBlockRows) {
    for (; fetched * rows < upcoming.rows * (row + kBlockRows); ++fetched) prefetch_row(upcoming, fetched);
    multiply_rows<kBlockRows>(product, row);
  }
  for (; row + 4 <= rows; row += 4) multiply_rows<4>(product, row);
  for (; row < rows; ++row) multiply_rows<1>(product, row);
}

/// Values are transposed in squares of this side. Highway's last resort has no vectors for them.
constexpr int64_t kSquare = HWY_TARGET == HWY_SCALAR ? INT64_MAX : 4;

/// to = scale * fromᵀ, as far as whole squares reach.
void transpose_squares([[maybe_unused]] const Tensor& from, [[maybe_unused]] const Tensor& to,
                       [[maybe_unused]] float scale) {
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  const auto factor = hn::Set(four, scale);
  const int64_t from_step = from.stride;
  const int64_t to_step = to.stride;
  for (int64_t row = 0; row + 4 <= from.rows; row += 4) {
    const float* source = from.row<float>(row);
    float* target = to.row<float>() + row;
    for (int64_t left = from.columns; left >= 4; left -= 4, source += 4, target += 4 * to_step) {
      __builtin_prefetch(source + (4 + left / 4 % 4) * from_step);  // The next four rows, a line at a time.
      const auto row_at = [&](int64_t i) HWY_ATTR { return factor * hn::LoadU(four, source + i * from_step); };
      const auto low_02 = hn::InterleaveLower(four, row_at(0), row_at(2));
      const auto low_13 = hn::InterleaveLower(four, row_at(1), row_at(3));
      const auto high_02 = hn::InterleaveUpper(four, row_at(0), row_at(2));
      const auto high_13 = hn::InterleaveUpper(four, row_at(1), row_at(3));
      hn::StoreU(hn::InterleaveLower(four, low_02, low_13), four, target);
      hn::StoreU(hn::InterleaveUpper(four, low_02, low_13), four, target + to_step);
      hn::StoreU(hn::InterleaveLower(four, high_02, high_13), four, target + 2 * to_step);
      hn::StoreU(hn::InterleaveUpper(four, high_02, high_13), four, target + 3 * to_step);
    }
  }
#endif
}

/// Too short for the processor to notice that it should fetch ahead.
constexpr int64_t kShortRow = 256;

void copy_values(const Factor& from, const Tensor& to, float scale) {
  const int64_t rows = from.matrix.rows;
  const int64_t count = from.matrix.columns;
  const int64_t step = to.stride;
  if (from.transposed) transpose_squares(from.matrix, to, scale);
  for (int64_t row = 0; row < rows; ++row) {
    const auto* source = from.matrix.row<float>(row);
    if (from.transposed) {
      float* column = to.row<float>() + row;
      for (int64_t i = row < rows - rows % kSquare ? count - count % kSquare : 0; i < count; ++i)
        column[i * step] = scale * source[i];
    } else {
      auto* target = to.row<float>(row);
      if (count <= kShortRow && row + 8 < rows) prefetch_row(from.matrix, row + 8);
      for (int64_t i = 0; i < count; i += kLanes)
        store(splat(scale) * load(source + i, count - i), target + i, count - i);
    }
  }
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(multiply_blocks);
HWY_EXPORT(copy_values);
HWY_EXPORT(target_name);

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void multiply_small(const Product& product, const Tensor& upcoming) {
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(product, upcoming);
}

void copy(const Factor& from, const Tensor& to, float scale) { HWY_DYNAMIC_DISPATCH(copy_values)(from, to, scale); }

}  // namespace burnish::cpu
#endif
