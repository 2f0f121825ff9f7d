#pragma once

#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// Gives each chunk of a matrix a thread. A block lies within one row, so that no thread divides 64-bit numbers.
class ChunkGrid {
 public:
  static constexpr int kMaxThreads = 128;

  explicit ChunkGrid(const Tensor& matrix)
      : rows_(matrix.rows),
        columns_(static_cast<int>(matrix.columns)),
        row_blocks_(ceil_div(columns_, kChunk * kMaxThreads)) {}

  LaunchShape shape() const { return {rows_ * row_blocks_, kMaxThreads}; }

  BURNISH_DEVICE int row() const { return block_index() / row_blocks_; }
  BURNISH_DEVICE int column() const { return (block_index() % row_blocks_ * kMaxThreads + thread_index()) * kChunk; }
  BURNISH_DEVICE bool is_outside() const { return column() >= columns_; }

  /// This thread's chunk in a matrix of the grid's shape.
  template <typename T>
  BURNISH_DEVICE T* in(const Tensor& matrix) const {
    return at<T>(matrix, row(), column());
  }

 private:
  int64_t rows_;
  int columns_;
  int row_blocks_;
};

}  // namespace burnish::gpu
