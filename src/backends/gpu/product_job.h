// What the portable product kernels are given, and each block's share of it.
#pragma once

#include "backends/gpu/spans.h"
#include "backends/gpu/tiles.h"
#include "ops/mxfp4.h"

namespace burnish::gpu {

/// One block of a product's output, with the operands of its expert alone.
struct ProductBlock {
  Product product;
  Tensor exponents;
  int row;
  int column;

  BURNISH_DEVICE bool is_empty() const { return row >= product.output.rows; }
  BURNISH_DEVICE int depth() const {
    return static_cast<int>(product.transpose_left ? product.left.rows : product.left.columns);
  }

  /// Writes the sum at [i, j] of the block.
  template <typename Out>
  BURNISH_DEVICE void finish(int i, int j, float sum) const {
    if (row + i >= product.output.rows || column + j >= product.output.columns) return;
    Out* to = at<Out>(product.output, row + i, column + j);
    sum *= product.scale;
    if (product.bias.data != nullptr) sum += load(at<Out>(product.bias, 0, column + j));
    store(product.accumulate ? sum + load(to) : sum, to);
  }

  /// The same for the chunk that starts there.
  template <typename Out>
  BURNISH_DEVICE void finish_chunk(int i, int j, const float* sums) const {
    if (row + i >= product.output.rows) return;
    Out* to = at<Out>(product.output, row + i, column + j);
    const Out* bias = product.bias.data != nullptr ? at<Out>(product.bias, 0, column + j) : nullptr;
    const bool is_aligned = (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(bias)) % 16 == 0;
    if (!is_aligned || column + j + kChunk > product.output.columns) {
      for (int k = 0; k < kChunk; ++k) finish<Out>(i, j + k, sums[k]);
      return;
    }
    Chunk chunk = load_chunk(sums);
    const Chunk biases = bias != nullptr ? load_chunk(bias) : Chunk{};
    const Chunk before = product.accumulate ? load_chunk(to) : Chunk{};
    BURNISH_UNROLL
    for (int k = 0; k < kChunk; ++k) chunk[k] = chunk[k] * product.scale + biases[k] + before[k];
    store_chunk(chunk, to);
  }
};

/// One product, or with `offsets` one for each expert, on its rows of `left`. If that is transposed, the expert has the
/// same rows of `right` and an output of its own; otherwise the same rows of the output, and its own `right` and bias.
struct ProductJob {
  Product product;
  Tensor offsets;
  Tensor exponents;  ///< With these, `right` is in MXFP4.

  int64_t blocks(int rows, int columns) const {
    const int64_t across = ceil_div(product.output.columns, columns);
    if (!offsets) return across * ceil_div(product.output.rows, rows);
    if (!product.transpose_left) return across * slot_count(product.output.rows, offsets, rows);
    return across * (offsets.columns - 1) * ceil_div(product.left.columns, rows);
  }

  /// Blocks that run together share their factors in the cache: those of a single product go through bands of its rows,
  /// and an expert's share its left factor.
  BURNISH_DEVICE ProductBlock own_block(int rows, int columns) const {
    const int across = ceil_div(static_cast<int>(product.output.columns), columns);
    if (offsets.data == nullptr) {
      constexpr int kBand = 16;
      const int top = block_index() / (kBand * across) * kBand;
      const int down = least(kBand, block_count() / across - top);
      const int index = block_index() - top * across;
      return {product, exponents, (top + index % down) * rows, index / down * columns};
    }
    const int slot = block_index() / across;
    ProductBlock block{product, exponents, 0, block_index() % across * columns};
    Product& own = block.product;
    if (product.transpose_left) {
      const int down = ceil_div(static_cast<int>(own.left.columns), rows);
      const int32_t* start = at<int32_t>(offsets, 0, slot / down);
      keep_rows(own.left, start[0], start[1] - start[0]);
      keep_rows(own.right, start[0], start[1] - start[0]);
      keep_rows(own.output, slot / down * own.left.columns, own.left.columns);
      block.row = slot % down * rows;
      return block;
    }
    const Span span = span_in_slot(offsets, slot, rows);
    const int64_t right_rows = product.transpose_right ? own.output.columns : own.left.columns;
    keep_rows(own.left, span.sample_start, span.length);
    keep_rows(own.output, span.sample_start, span.length);
    keep_rows(own.right, span.sample * right_rows, right_rows);
    keep_rows(block.exponents, span.sample * right_rows, right_rows);
    keep_rows(own.bias, span.sample, 1);
    block.row = span.first;
    return block;
  }

 private:
  /// An absent matrix has no stride, and so stays absent.
  static BURNISH_DEVICE void keep_rows(Tensor& matrix, int64_t first, int64_t count) {
    matrix.data = static_cast<std::byte*>(matrix.data) + first * matrix.stride * size_of(matrix.dtype);
    matrix.rows = count;
  }
};

/// A last chunk may reach past the row's end.
inline bool has_aligned_rows(const Tensor& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride * size_of(matrix.dtype) % 16 == 0;
}

/// For bf16 factors with aligned rows, of which at most one is transposed.
void fp16_product(const Call& call, const ProductJob& job);
void byte_product(const Call& call, const Product& product, ProductFormat format);

/// Starts this thread's share of a copy from a factor. Beyond it are zeros.
template <int Threads, typename Matrix>
BURNISH_DEVICE void fetch_factor(Matrix& to, const Tensor& from, int first_row, int first_column) {
  to.template fetch<Threads>(from, first_row, first_column, static_cast<int>(from.rows) - first_row,
                             static_cast<int>(from.columns) - first_column);
}

}  // namespace burnish::gpu
