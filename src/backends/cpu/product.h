#pragma once

#include "backends/cpu/scratch.h"
#include "backends/cpu/team.h"
#include "core/tensor.h"

namespace burnish::cpu {

/// An fp32 matrix, or its transpose.
struct Factor {
  Tensor matrix;
  bool transposed = false;

  int64_t rows() const { return transposed ? matrix.columns : matrix.rows; }
  int64_t columns() const { return transposed ? matrix.rows : matrix.columns; }
  int64_t row_step() const { return transposed ? 1 : matrix.stride; }
  int64_t column_step() const { return transposed ? matrix.stride : 1; }
  const float* at(int64_t row, int64_t column) const {
    return matrix.row<float>() + row * row_step() + column * column_step();
  }

  Factor slice(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    if (transposed) return {matrix.slice_rows(column, column_count).slice_columns(row, row_count), true};
    return {matrix.slice_rows(row, row_count).slice_columns(column, column_count)};
  }
};

inline Factor transpose(const Tensor& matrix) { return {matrix, true}; }

/// result = left right, or result += left right if `adds`.
struct Product {
  Factor left;
  Factor right;
  Tensor result;
  bool adds = false;
};

/// For large products. No sum is split between threads, so their number changes no bit.
void multiply(const Team& team, const Scratch& scratch, const Product& product);
int64_t product_floats(const Team& team);

/// For products whose right factor stays in the cache, on the calling thread and without packing. The right factor is
/// not transposed, and has a multiple of kSmallColumns columns. Meanwhile it brings `upcoming` into the cache.
void multiply_small(const Product& product, const Tensor& upcoming = {});
inline constexpr int64_t kSmallColumns = 16;

/// For a left factor of a few rows, and a right one that is transposed.
void multiply_few_rows(const Team& team, const Product& product);

/// The one that the kernels use on this processor, such as "AVX2".
const char* instruction_set();

/// Writes `from` into the top left of `to`, times `scale`.
void copy(const Factor& from, const Tensor& to, float scale = 1);

}  // namespace burnish::cpu
