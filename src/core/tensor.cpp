#include "core/tensor.h"

#include "core/error.h"

namespace burnish {

Tensor Tensor::slice_rows(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || first + count > rows) fail("rows {}+{} lie outside {} rows", first, count, rows);
  return {address(first), dtype, count, columns, stride};
}

Tensor Tensor::slice_columns(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || first + count > columns) {
    fail("columns {}+{} lie outside {} columns", first, count, columns);
  }
  return {address(0, first), dtype, rows, count, stride};
}

Tensor Tensor::reshape(int64_t new_rows, int64_t new_columns) const {
  if (!is_contiguous() || new_rows * new_columns != size()) {
    fail("cannot view [{}, {}] with stride {} as [{}, {}]", rows, columns, stride, new_rows, new_columns);
  }
  return {data, dtype, new_rows, new_columns, new_columns};
}

Tensor join_columns(const Tensor& left, const Tensor& right) {
  const bool adjacent = left && left.dtype == right.dtype && left.rows == right.rows && left.stride == right.stride &&
                        left.columns + right.columns <= left.stride && left.address(0, left.columns) == right.data;
  return adjacent ? Tensor{left.data, left.dtype, left.rows, left.columns + right.columns, left.stride} : Tensor{};
}

Tensor join_rows(const Tensor& top, const Tensor& bottom) {
  const bool adjacent = top && top.dtype == bottom.dtype && top.columns == bottom.columns &&
                        top.stride == bottom.stride && top.address(top.rows) == bottom.data;
  return adjacent ? Tensor{top.data, top.dtype, top.rows + bottom.rows, top.columns, top.stride} : Tensor{};
}

}  // namespace burnish
