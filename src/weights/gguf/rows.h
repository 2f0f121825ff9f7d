// Tensors of a GGUF file that are made from stored ones, a few megabytes at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weights/gguf/gguf_file.h"

namespace burnish::gguf {

/// A matrix picked out of a stored tensor: value (i, j) is stored[start(i) + j * stride], before `adjust`.
struct Rows {
  const StoredTensor* stored = nullptr;
  int64_t count = 0;
  int64_t columns = 0;
  std::function<int64_t(int64_t)> start;
  int64_t stride = 1;
  std::function<void(int64_t row, std::span<float> values)> adjust{};  ///< Optional.
};

/// Gives the index that the element at this one comes from.
using Order = std::function<int64_t(int64_t)>;

/// All of a tensor, as it is. A vector is one row.
Rows rows_of(const StoredTensor& stored);

/// A tensor's rows, or a vector's elements, in another order.
Rows rows_in_order(const StoredTensor& stored, Order order);

/// These follow any adjustment that `rows` has already.
Rows adjusted(Rows rows, std::function<void(int64_t row, std::span<float> values)> adjust);
Rows with_columns_in_order(Rows rows, const Order& order);

/// Each value becomes change(row, column, value).
template <typename Change>
Rows mapped(Rows rows, Change change) {
  return adjusted(std::move(rows), [change](int64_t row, std::span<float> values) {
    for (int64_t column = 0; column < std::ssize(values); ++column)
      values[column] = change(row, column, values[column]);
  });
}

/// The rows of all the parts, one part after another. Writing throws an InputError for a value that the type cannot
/// hold.
Entry make_entry(std::string name, Shape shape, std::vector<Rows> parts, int threads,
                 std::optional<Type> fixed_type = {});

}  // namespace burnish::gguf
