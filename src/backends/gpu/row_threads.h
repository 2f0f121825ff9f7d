// The threads that share a row of a matrix, in kernels whose results depend on the whole row.
#pragma once

#include <algorithm>

#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// A row has a block. Or, if it is narrow, it has a group: a GPU starts blocks more slowly than it reads such rows.
class RowThreads {
 public:
  static constexpr int kMaxThreads = 512;
  static constexpr int kThreadChunks = 4;

  static RowThreads of(const Tensor& matrix) { return {matrix, matrix.columns <= kLanes * kThreadChunks * kChunk}; }
  /// With these, `reduce` is also a barrier, after which the threads can read each other's results.
  static RowThreads of_blocks(const Tensor& matrix) { return {matrix, false}; }

  LaunchShape shape() const {
    if (is_narrow_) return {ceil_div(rows_, kNarrowRows), kNarrowRows * kLanes};
    return {rows_, threads_, kReduceBytes};
  }

  BURNISH_DEVICE int row() const { return is_narrow_ ? block_index() * kNarrowRows + group_index() : block_index(); }
  BURNISH_DEVICE bool is_outside() const { return row() >= rows_; }
  /// Of this thread's chunks.
  BURNISH_DEVICE int column(int chunk) const {
    return (chunk * threads_ + (is_narrow_ ? lane_index() : thread_index())) * kChunk;
  }

  template <typename Combine>
  BURNISH_DEVICE float reduce(float value, Combine combine) const {
    return is_narrow_ ? lane_reduce(value, combine) : block_reduce(value, combine);
  }

  /// Calls use(column, load(column)) for this thread's chunks. Several loads are in flight, even where `use` writes.
  template <int InFlight = kThreadChunks, typename Load, typename Use>
  BURNISH_DEVICE void for_own_chunks(int64_t width, Load load, Use use) const {
    const auto columns = static_cast<int>(width);
    for (int first = 0; column(first) < columns; first += InFlight) {
      decltype(load(0)) loaded[InFlight];
      BURNISH_UNROLL
      for (int i = 0; i < InFlight; ++i) loaded[i] = load(column(column(first + i) < columns ? first + i : first));
      BURNISH_UNROLL
      for (int i = 0; i < InFlight; ++i) {
        if (column(first + i) < columns) use(column(first + i), loaded[i]);
      }
    }
  }

 private:
  static constexpr int kNarrowRows = 4;

  RowThreads(const Tensor& matrix, bool is_narrow) : rows_(static_cast<int>(matrix.rows)), is_narrow_(is_narrow) {
    const int64_t chunks = matrix.columns / kChunk;
    const int64_t rounds = std::max<int64_t>(kThreadChunks, ceil_div(chunks, kMaxThreads));
    threads_ = static_cast<int>(round_up(ceil_div(chunks, rounds), kLanes));
  }

  int rows_;
  int threads_ = 0;
  bool is_narrow_;
};

/// A thread's chunks of a row, for a kernel that goes over them twice. It keeps the first `Held` in registers, which in
/// most models is all of them, and loads any others again.
template <int Held, typename Load>
class HeldChunks {
 public:
  BURNISH_DEVICE HeldChunks(const RowThreads& threads, int width, Load load)
      : threads_(threads), width_(width), load_(load) {
    BURNISH_UNROLL
    for (int i = 0; i < Held; ++i) held_[i] = threads.column(i) < width ? load(threads.column(i)) : Loaded{};
  }

  /// Calls use(column, load(column)) for each.
  template <typename Use>
  BURNISH_DEVICE void for_each(Use use) const {
    BURNISH_UNROLL
    for (int i = 0; i < Held; ++i) {
      if (threads_.column(i) < width_) use(threads_.column(i), held_[i]);
    }
    BURNISH_UNROLL_BY(1)
    for (int i = Held; threads_.column(i) < width_; ++i) use(threads_.column(i), load_(threads_.column(i)));
  }

 private:
  using Loaded = std::invoke_result_t<Load, int>;

  const RowThreads& threads_;
  int width_;
  Load load_;
  Loaded held_[Held];
};

}  // namespace burnish::gpu
