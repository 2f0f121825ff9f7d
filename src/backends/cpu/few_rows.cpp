// Products for a few tokens at a time. Each weight is used too seldom for packing to pay, so rows of both factors are
// multiplied where they lie. A sum does not depend on the other rows.
#include "backends/cpu/product.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// With one vector of each row and one of a column, their sums fill AVX2's sixteen registers.
constexpr int64_t kRows = 3;
constexpr int64_t kColumns = 4;

/// The block of the result at (row, column). Past the edges it repeats the last row or column, and writes nothing.
/// Meanwhile it fetches one of the next block's columns.
void multiply_block(const Product& product, int64_t row, int64_t column) {
  const auto& [left, right, result, adds] = product;
  const float* rows[kRows];
  const float* columns[kColumns];
  for (int64_t i = 0; i < kRows; ++i) rows[i] = left.at(std::min(row + i, result.rows - 1), 0);
  for (int64_t j = 0; j < kColumns; ++j) columns[j] = right.at(0, std::min(column + j, result.columns - 1));
  const float* upcoming = right.at(0, std::min(column + kColumns + row / kRows % kColumns, result.columns - 1));

  Vector sums[kRows][kColumns];
#pragma GCC unroll 12
  for (int64_t i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = splat(0);
  const int64_t depth = left.columns();
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    __builtin_prefetch(upcoming + k, 0, 2);
    const Vector own[kRows] = {load(rows[0] + k), load(rows[1] + k), load(rows[2] + k)};
#pragma GCC unroll 4
    for (int64_t j = 0; j < kColumns; ++j) {
      const Vector weights = load(columns[j] + k);
#pragma GCC unroll 3
      for (int64_t i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(own[i], weights, sums[i][j]);
    }
  }
  float totals[kRows][kColumns];
#pragma GCC unroll 12
  for (int64_t i = 0; i < kRows * kColumns; ++i)
    totals[i / kColumns][i % kColumns] = sum_of_lanes(sums[i / kColumns][i % kColumns]);

  for (int64_t i = 0; i < std::min(kRows, result.rows - row); ++i) {
    float* to = result.row<float>(row + i) + column;
    for (int64_t j = 0; j < std::min(kColumns, result.columns - column); ++j) {
      float total = totals[i][j];
      for (int64_t last = k; last < depth; ++last) total += rows[i][last] * columns[j][last];
      to[j] = adds ? to[j] + total : total;
    }
  }
}

void multiply_columns(const Product& product, int64_t first, int64_t end) {
  for (int64_t column = first; column < end; column += kColumns) {
    for (int64_t row = 0; row < product.result.rows; row += kRows) multiply_block(product, row, column);
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(multiply_columns);

void multiply_few_rows(const Team& team, const Product& product) {
  team.for_runs(product.result.columns, 48,
                [&](int64_t first, int64_t end) { HWY_DYNAMIC_DISPATCH(multiply_columns)(product, first, end); });
}

}  // namespace burnish::cpu
#endif
