#include "weights/unlearned_rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "platform/files.h"
#include "weights/stored_values.h"

namespace burnish {
namespace {

/// Weight decay leaves the rows of unused tokens vanishingly small rather than exactly zero.
constexpr float kAsGoodAsZero = 1e-16F;
constexpr double kTwinDistance = 0.05;  ///< As a share of the row's norm.
constexpr int64_t kNeighbours = 512;

float value_at(const StoredTensor& matrix, int64_t row, int64_t column) {
  float value = 0;
  read_values(matrix, row * matrix.shape[1] + column, {&value, 1});
  return value;
}

/// Unlike rows differ by more than that within their first few values.
bool is_within(const StoredTensor& matrix, int64_t row, std::span<const float> values, double most_squared) {
  double squared = 0;
  for (int64_t column = 0; column < std::ssize(values) && squared <= most_squared; ++column)
    squared += std::pow(value_at(matrix, row, column) - values[column], 2);
  return squared <= most_squared;
}

/// A token that the file has no row for is new, and is seen to where it is added.
template <typename Test>
std::vector<int32_t> rows_where(const StoredTensor& matrix, std::span<const int32_t> tokens, Test test) {
  constexpr size_t kTokensBetweenDrops = 1024;
  std::vector<int32_t> found;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] < matrix.shape[0] && test(tokens[i])) found.push_back(tokens[i]);
    if ((i + 1) % kTokensBetweenDrops == 0 || i + 1 == tokens.size()) drop_mapped_pages(matrix.bytes);
  }
  return found;
}

}  // namespace

std::vector<int32_t> zero_rows(const StoredTensor& matrix, std::span<const int32_t> tokens) {
  return rows_where(matrix, tokens, [&](int64_t row) {
    for (int64_t column = 0; column < matrix.shape[1]; ++column) {
      if (!(std::abs(value_at(matrix, row, column)) <= kAsGoodAsZero)) return false;
    }
    return true;
  });
}

std::vector<int32_t> rows_with_twins(const StoredTensor& matrix, std::span<const int32_t> tokens) {
  const int64_t rows = matrix.shape[0];
  std::vector<float> values(matrix.shape[1]);
  return rows_where(matrix, tokens, [&](int64_t row) {
    for (int64_t column = 0; column < std::ssize(values); ++column) values[column] = value_at(matrix, row, column);
    const double most =
        kTwinDistance * kTwinDistance * std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const auto has_twin_in = [&](int64_t first, int64_t end) {
      for (int64_t other = std::max<int64_t>(first, 0); other < std::min(end, rows); ++other) {
        if (other != row && is_within(matrix, other, values, most)) return true;
      }
      return false;
    };
    return has_twin_in(row - kNeighbours, row + kNeighbours + 1) || has_twin_in(rows - kNeighbours, rows);
  });
}

}  // namespace burnish
