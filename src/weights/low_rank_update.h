#pragma once

#include <array>
#include <span>
#include <vector>

#include "weights/peft_changes.h"

namespace burnish {

/// scale * B A on the host, for some rows of a weight. Experts' matrices lie one below another.
class LowRankUpdate {
 public:
  /// With `inputs_first`, each matrix of the weight is the transpose of B A.
  LowRankUpdate(const TensorChange& change, bool inputs_first, int64_t first_row, int64_t rows);

  /// `first_row` counts from the constructor's.
  void add_to(std::span<float> rows, int64_t first_row) const;

 private:
  /// The right factor is cut into strips so narrow that one stays in the cache, and a row of its sums in registers.
  static constexpr int64_t kWidth = 32;
  using StripRow = std::array<float, kWidth>;

  StripRow product(const float* weights, const StripRow* strip) const;

  int64_t rank_;
  int64_t matrix_rows_;
  int64_t columns_;
  int64_t skipped_rows_;          ///< Of the first expert's matrix.
  std::vector<float> left_;       ///< [rows, rank]
  std::vector<StripRow> strips_;  ///< [expert, strip, rank]
};

}  // namespace burnish
