#include "weights/low_rank_update.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "families/tensor_names.h"

namespace burnish {
namespace {

float value_at(const StoredTensor& tensor, int64_t index) {
  float value = 0;
  convert_values(&tensor.bytes[index * size_of(tensor.dtype.value())], tensor.dtype.value(), &value, DType::F32, 1);
  return value;
}

}  // namespace

LowRankUpdate::LowRankUpdate(const TensorChange& change, bool inputs_first, int64_t first_row, int64_t rows)
    : rank_(change.a->shape[0] / change.experts),
      matrix_rows_(inputs_first ? change.a->shape[1] : change.b->shape[0]),
      columns_(inputs_first ? change.b->shape[0] : change.a->shape[1]),
      skipped_rows_(first_row % matrix_rows_),
      left_(rows * rank_) {
  const auto factor = [&](bool is_a, int64_t expert, int64_t k, int64_t i) {
    return is_a ? value_at(*change.a, (expert * rank_ + k) * change.a->shape[1] + i)
                : change.scale * value_at(*change.b, index_in_peft_b(change.experts, rank_, expert, k, i));
  };
  for (int64_t i = 0; i < std::ssize(left_); ++i) {
    const int64_t row = first_row + i / rank_;
    left_[i] = factor(inputs_first, row / matrix_rows_, i % rank_, row % matrix_rows_);
  }
  for (int64_t expert = first_row / matrix_rows_; expert * matrix_rows_ < first_row + rows; ++expert) {
    for (int64_t index = 0; index < ceil_div(columns_, kWidth) * rank_; ++index) {
      const int64_t first = index / rank_ * kWidth;
      StripRow& strip_row = strips_.emplace_back();
      for (int64_t i = 0; i < std::min(kWidth, columns_ - first); ++i)
        strip_row[i] = factor(!inputs_first, expert, index % rank_, first + i);
    }
  }
  for (const StoredTensor* tensor : {change.a, change.b}) drop_mapped_pages(tensor->bytes);
}

void LowRankUpdate::add_to(std::span<float> rows, int64_t first_row) const {
  const int64_t across = ceil_div(columns_, kWidth);
  for (int64_t first = 0; first < columns_; first += kWidth) {
    for (int64_t row = 0; row < std::ssize(rows) / columns_; ++row) {
      const int64_t expert = (skipped_rows_ + first_row + row) / matrix_rows_;
      const StripRow sums =
          product(&left_[(first_row + row) * rank_], &strips_[(expert * across + first / kWidth) * rank_]);
      for (int64_t i = 0; i < std::min(kWidth, columns_ - first); ++i) rows[row * columns_ + first + i] += sums[i];
    }
  }
}

LowRankUpdate::StripRow LowRankUpdate::product(const float* weights, const StripRow* strip) const {
  StripRow sums{};
  for (int64_t k = 0; k < rank_; ++k) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kWidth; ++i) sums[i] += weights[k] * strip[k][i];
  }
  return sums;
}

}  // namespace burnish
