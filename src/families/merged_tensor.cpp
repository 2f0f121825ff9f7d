#include "families/merged_tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/parallel.h"

namespace burnish {
namespace {

constexpr int64_t kValuesPerWrite = 1 << 23;
constexpr int64_t kRowsPerTask = 16;

/// scale * B A. A is cut into strips so narrow that one stays in the cache, and a row of its sums in registers.
class LowRankUpdate {
 public:
  explicit LowRankUpdate(const TensorChange& change)
      : rank_(change.a->shape[0]),
        columns_(change.a->shape[1]),
        strips_(ceil_div(columns_, kWidth) * rank_),
        b_(change.b->shape[0] * rank_) {
    const DType a_type = change.a->dtype.value();
    for (int64_t row = 0; row < rank_; ++row) {
      for (int64_t first = 0; first < columns_; first += kWidth) {
        convert_values(&change.a->bytes[(row * columns_ + first) * size_of(a_type)], a_type,
                       strips_[first / kWidth * rank_ + row].data(), DType::F32, std::min(kWidth, columns_ - first));
      }
    }
    convert_values(change.b->bytes.data(), change.b->dtype.value(), b_.data(), DType::F32, std::ssize(b_));
    for (float& value : b_) value *= change.scale;
    for (const StoredTensor* factor : {change.a, change.b}) drop_mapped_pages(factor->bytes);
  }

  void add_to(std::span<float> rows, int64_t first_row) const {
    for (int64_t first = 0; first < columns_; first += kWidth) {
      for (int64_t row = 0; row < std::ssize(rows) / columns_; ++row) {
        const StripRow sums = product(&b_[(first_row + row) * rank_], &strips_[first / kWidth * rank_]);
        for (int64_t i = 0; i < std::min(kWidth, columns_ - first); ++i) rows[row * columns_ + first + i] += sums[i];
      }
    }
  }

 private:
  static constexpr int64_t kWidth = 32;
  using StripRow = std::array<float, kWidth>;

  StripRow product(const float* weights, const StripRow* strip) const {
    StripRow sums{};
    for (int64_t k = 0; k < rank_; ++k) {
#pragma GCC unroll 32
      for (int64_t i = 0; i < kWidth; ++i) sums[i] += weights[k] * strip[k][i];
    }
    return sums;
  }

  int64_t rank_;
  int64_t columns_;
  std::vector<StripRow> strips_;  ///< [strip, rank].
  std::vector<float> b_;
};

constexpr float kLargestFloat16 = 65504;

/// Rounds to nearest, ties to even. The magnitude is at most kLargestFloat16.
uint16_t to_float16(float value) {
  const int exponent = std::max(std::ilogb(value), -14);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000 : 0) + ((exponent + 14) << 10) + units);
}

/// False if the type cannot hold one of the values.
bool store(std::span<const float> values, DType dtype, char* bytes) {
  const float largest = dtype == DType::F16 ? kLargestFloat16 : to_float({0x7f7f});
  if (!std::ranges::all_of(values, [largest](float value) { return std::abs(value) <= largest; })) return false;
  if (dtype != DType::F16) {
    convert_values(values.data(), DType::F32, bytes, dtype, std::ssize(values));
    return true;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t half = to_float16(values[i]);
    std::memcpy(bytes + i * sizeof(half), &half, sizeof(half));
  }
  return true;
}

void copy_bytes(std::span<const std::byte> bytes, OutputFile& file) {
  for (int64_t first = 0; first < std::ssize(bytes); first += kValuesPerWrite) {
    const auto piece = bytes.subspan(first, std::min(kValuesPerWrite, std::ssize(bytes) - first));
    file.write({reinterpret_cast<const char*>(piece.data()), piece.size()});
    drop_mapped_pages(piece);
  }
}

}  // namespace

void MergedTensor::write_values(OutputFile& file, int threads) const {
  const bool is_replaced = change.replacement != nullptr;
  const StoredTensor& source = is_replaced ? *change.replacement : *base;
  if (source.bytes.empty() || (!is_replaced && !packed && !rounded_to && change.a == nullptr)) {
    copy_bytes(source.bytes, file);
    return;
  }
  std::optional<QuantizedMatrix> quantized;
  if (!is_replaced && packed) quantized = packed->read();
  if (!is_replaced && rounded_to) quantized = quantize(source, *rounded_to, threads);
  std::optional<LowRankUpdate> update;
  if (change.a != nullptr) update.emplace(change);

  const int64_t columns = shape.empty() ? 1 : shape.back();
  const DType source_type = source.dtype.value_or(DType::U8);
  const int64_t rows = quantized ? shape[0] : std::ssize(source.bytes) / size_of(source_type) / columns;
  const int64_t rows_per_piece = round_up(ceil_div(kValuesPerWrite, columns), kRowsPerTask);
  std::string piece;
  for (int64_t start = 0; start < rows; start += rows_per_piece) {
    const int64_t count = std::min(rows_per_piece, rows - start);
    piece.resize(count * columns * size_of(dtype));
    for_each_in_parallel(ceil_div(count, kRowsPerTask), threads, [&](int64_t task) {
      const int64_t row = start + task * kRowsPerTask;
      std::vector<float> values(std::min(kRowsPerTask, rows - row) * columns);
      if (quantized) {
        quantized->decode(row * columns, values);
      } else {
        convert_values(&source.bytes[row * columns * size_of(source_type)], source_type, values.data(), DType::F32,
                       std::ssize(values));
      }
      if (update) update->add_to(values, row);
      if (store(values, dtype, &piece[(row - start) * columns * size_of(dtype)])) return;
      refuse("`{}` would hold NaN or infinity in {}; merge an earlier checkpoint", name, name_of(dtype));
    });
    file.write(piece);
    drop_mapped_pages(source.bytes);
  }
}

}  // namespace burnish
