// The two ways in which a block adds up its 128 rows of a product: on the matrix cores, or with dot instructions. Each
// has a Step of both factors in shared memory, each thread's Sums, and the room that `store` needs.
#pragma once

#include "backends/gpu/product_job.h"

namespace burnish::gpu {

inline constexpr int kProductRows = 128;

template <typename T, int Columns, int Depth, bool TransposeLeft, bool TransposeRight>
struct ProductStep {
  using Type = T;
  using Left =
      std::conditional_t<TransposeLeft, SharedMatrix<Depth, kProductRows, T>, SharedMatrix<kProductRows, Depth, T>>;
  using Right = std::conditional_t<TransposeRight, SharedMatrix<Columns, Depth, T>, SharedMatrix<Depth, Columns, T>>;
  static constexpr int kColumns = Columns;
  static constexpr int kDepth = Depth;
  static constexpr bool kTransposeLeft = TransposeLeft;
  static constexpr bool kTransposeRight = TransposeRight;

  Left left;
  Right right;
};

/// Each wave takes 64 of the columns.
template <typename Step>
struct TileSums {
  static constexpr int kWaves = 4;
  static constexpr int kThreads = kWaves * kWaveLanes;
  static constexpr int kWaveColumns = 64;
  static constexpr int kWavesDown = kWaves * kWaveColumns / Step::kColumns;
  static constexpr int kWaveRows = kProductRows / kWavesDown;
  static constexpr int kRowTiles = kWaveRows / kTile;

  /// The sums pass through here, to be written in chunks.
  struct alignas(16) Room {
    float sums[kWavesDown * kTile][Step::kColumns + 4];
  };

  Tile tiles[kRowTiles][kWaveColumns / kTile];

  static BURNISH_DEVICE int own_row() { return wave_index() % kWavesDown * kWaveRows; }
  static BURNISH_DEVICE int own_column() { return wave_index() / kWavesDown * kWaveColumns; }
  static BURNISH_DEVICE bool is_inside(const ProductBlock& block) {
    const Tensor& output = block.product.output;
    return block.row + own_row() < output.rows && block.column + own_column() < output.columns;
  }

  BURNISH_DEVICE void add(Step& step) {
    BURNISH_UNROLL
    for (int k = 0; k < Step::kDepth; k += kTile) {
      decltype(load_left(step.left.values, 0)) left[kRowTiles];
      BURNISH_UNROLL
      for (int i = 0; i < kRowTiles; ++i) {
        const int row = own_row() + i * kTile;
        left[i] = Step::kTransposeLeft ? load_left_transposed(step.left.at(k, row), Step::Left::kStride)
                                       : load_left(step.left.at(row, k), Step::Left::kStride);
      }
      BURNISH_UNROLL
      for (int j = 0; j < kWaveColumns / kTile; ++j) {
        const int column = own_column() + j * kTile;
        const auto right = Step::kTransposeRight ? load_right_transposed(step.right.at(column, k), Step::Right::kStride)
                                                 : load_right(step.right.at(k, column), Step::Right::kStride);
        BURNISH_UNROLL
        for (int i = 0; i < kRowTiles; ++i) multiply_add(tiles[i][j], left[i], right);
      }
    }
  }

  /// Calls visit(sum, row, column), with the place in the block.
  template <typename Visit>
  BURNISH_DEVICE void for_each(Visit visit) {
    for_each_value(tiles, [&](float& sum, Element e) { visit(sum, own_row() + e.row, own_column() + e.column); });
  }

  /// Each wave's tiles go a row of them at a time.
  template <typename Out>
  BURNISH_DEVICE void store(Room& room, const ProductBlock& block) {
    constexpr int kColumns = Step::kColumns;
    for (int i = 0; i < kRowTiles; ++i) {
      barrier();
      for_each_value(tiles, [&](float sum, Element e) {
        if (e.i == i) room.sums[own_row() / kRowTiles + e.row % kTile][own_column() + e.column] = sum;
      });
      barrier();
      BURNISH_UNROLL_BY(2)
      for (int index = thread_index() * kChunk; index < kWavesDown * kTile * kColumns; index += kThreads * kChunk) {
        const int row = index / kColumns;
        block.finish_chunk<Out>(row / kTile * kWaveRows + i * kTile + row % kTile, index % kColumns,
                                &room.sums[row][index % kColumns]);
      }
    }
  }
};

/// Each thread takes 8 rows by 8 columns.
template <typename Step>
struct DotSums {
  static constexpr int kThreads = 256;
  static constexpr int kSide = 16;  ///< Of the square of threads.
  static_assert(Step::kColumns == kSide * kChunk && kProductRows == kSide * kChunk);

  struct Room {};

  float values[kChunk][kChunk];

  static BURNISH_DEVICE bool is_inside(const ProductBlock& /*block*/) { return true; }

  /// Where a thread's i-th row or column lies. Either way, neighbouring threads read different banks.
  template <bool SumsAlongRows>
  static BURNISH_DEVICE int place(int thread, int i) {
    return SumsAlongRows ? i * kSide + thread : thread * kChunk + i;
  }

  /// Depths k and k + 1 of each of those.
  template <bool SumsAlongRows, typename Matrix>
  static BURNISH_DEVICE void read(Matrix& matrix, int thread, int k, uint32_t (&words)[kChunk]) {
    if constexpr (SumsAlongRows) {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) words[i] = *reinterpret_cast<uint32_t*>(matrix.at(place<true>(thread, i), k));
    } else {
      const Words low = *reinterpret_cast<Words*>(matrix.at(k, place<false>(thread, 0)));
      const Words high = *reinterpret_cast<Words*>(matrix.at(k + 1, place<false>(thread, 0)));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; i += 2) {
        words[i] = (low.values[i / 2] & 0xffffU) | high.values[i / 2] << 16;
        words[i + 1] = low.values[i / 2] >> 16 | (high.values[i / 2] & 0xffff0000U);
      }
    }
  }

  BURNISH_DEVICE void add(Step& step) {
    BURNISH_UNROLL_BY(2)
    for (int k = 0; k < Step::kDepth; k += 2) {
      uint32_t left[kChunk];
      uint32_t right[kChunk];
      read<!Step::kTransposeLeft>(step.left, thread_index() / kSide, k, left);
      read<Step::kTransposeRight>(step.right, thread_index() % kSide, k, right);
      BURNISH_UNROLL
      for (int v = 0; v < kChunk * kChunk; ++v) {
        float& sum = values[v / kChunk][v % kChunk];
        sum = add_dot(sum, left[v / kChunk], right[v % kChunk], typename Step::Type{});
      }
    }
  }

  template <typename Visit>
  BURNISH_DEVICE void for_each(Visit visit) {
    BURNISH_UNROLL
    for (int v = 0; v < kChunk * kChunk; ++v) {
      visit(values[v / kChunk][v % kChunk], place<!Step::kTransposeLeft>(thread_index() / kSide, v / kChunk),
            place<Step::kTransposeRight>(thread_index() % kSide, v % kChunk));
    }
  }

  template <typename Out>
  BURNISH_DEVICE void store(Room& /*room*/, const ProductBlock& block) {
    for_each([&](float sum, int row, int column) { block.finish<Out>(row, column, sum); });
  }
};

}  // namespace burnish::gpu
