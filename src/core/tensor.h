#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace burnish {

/// A view of a row-major matrix in a device's memory; a vector is one row. It owns nothing, and a default-constructed
/// view stands for an absent argument.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  ///< Elements from the start of one row to the start of the next.

  explicit operator bool() const { return data != nullptr; }
  bool operator==(const Tensor&) const = default;

  int64_t size() const { return rows * columns; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool is_contiguous() const { return rows <= 1 || stride == columns; }

  void* address(int64_t row, int64_t column = 0) const {
    return static_cast<std::byte*>(data) + (row * stride + column) * size_of(dtype);
  }
  template <typename T>
  T* row(int64_t index = 0) const {
    return static_cast<T*>(data) + index * stride;
  }

  /// These fail if the range lies outside the view.
  Tensor slice_rows(int64_t first, int64_t count) const;
  Tensor slice_columns(int64_t first, int64_t count) const;

  /// The same elements of a contiguous view in another shape.
  Tensor reshape(int64_t new_rows, int64_t new_columns) const;
};

/// [left | right] as one view if they lie side by side in memory, and otherwise an absent view.
Tensor join_columns(const Tensor& left, const Tensor& right);

/// `top` above `bottom` as one view if they lie so in memory, and otherwise an absent view.
Tensor join_rows(const Tensor& top, const Tensor& bottom);

}  // namespace burnish
