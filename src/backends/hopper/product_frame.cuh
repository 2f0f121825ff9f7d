// The frame of the large products, output = left right + thin. A pair of blocks takes every so many'th tile of the
// output, half of its rows each. Each fetches half of the right factor for both, which spares the cache. In a block,
// one thread fills a ring of stages, and two teams multiply 64 rows each.
#pragma once

#include "backends/hopper/outbox.cuh"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {

/// A block's sums have so many rows and columns.
inline constexpr int kProductRows = kTeams * kTeamRows;
inline constexpr int kProductColumns = kPair * kProductRows;
using ProductSums = Tile[1][kProductColumns / kTile];

/// A stage is 128 bytes deep, which is so many values of bf16.
inline constexpr int kProductStep = 64;

struct ProductStage {
  Panels<kProductRows, kProductStep> left;
  union {
    Panels<kProductColumns, kProductStep> transposed;
    Panels<kProductStep, kProductColumns> right;
  };
};
using ProductRing = Ring<ProductStage, 4, kPair>;

/// Two factors, of which the right one may be transposed. They may be absent.
template <bool Transposed>
struct Factors {
  CUtensorMap left_map, right_map;
  int depth;
  int step;

  static Factors of(const Tensor& left, const Tensor& right) {
    return {tensor_map(left, kProductRows), tensor_map(right, Transposed ? kProductRows : kProductStep),
            static_cast<int>(left.columns), left.dtype == DType::U8 ? 2 * kProductStep : kProductStep};
  }

  /// This block's half of the right factor starts at `column`.
  BURNISH_DEVICE void fetch(ProductRing::Cursor& cursor, int row, int column) const {
    const int half = block_index() % kPair * kProductRows;
    for (int k = 0; k < depth; k += step) {
      cursor.fill([&](ProductStage& stage, Barrier& full) {
        full.arrive_expecting(sizeof(stage));
        stage.left.fetch(left_map, row, 0, full, k);
        if constexpr (Transposed) {
          stage.transposed.fetch_for_pair(half, right_map, column, k, full);
        } else {
          BURNISH_UNROLL
          for (int j = 0; j < kProductRows; j += kProductStep)
            stage.right.fetch_for_pair(half + j, right_map, k, column + j, full);
        }
      });
    }
  }

  /// Starts to add 16 of a stage's depth, in bf16.
  static BURNISH_DEVICE void start(ProductSums& sums, const ProductStage& stage, int own_row, int k) {
    multiply_wide<!Transposed>(sums[0], stage.left.descriptor(own_row, k),
                               Transposed ? stage.transposed.descriptor(0, k) : stage.right.descriptor(k, 0));
  }

  BURNISH_DEVICE void add(ProductSums& sums, ProductRing::Cursor& cursor, int own_row) const {
    cursor.multiply(sums, ceil_div(depth, kProductStep), [&](const ProductStage& stage) {
      BURNISH_UNROLL
      for (int k = 0; k < kProductStep; k += kTile) start(sums, stage, own_row, k);
    });
  }

  /// For a depth of a few tiles, where it pays to leave out those that only fill up a stage.
  BURNISH_DEVICE void add_thin(ProductSums& sums, ProductRing::Cursor& cursor, int own_row) const {
    for (int first = 0; first < depth; first += kProductStep) {
      const ProductStage& stage = cursor.next();
      for (int k = 0; k < least(kProductStep, depth - first); k += kTile) {
        pin(sums);
        begin_product();
        start(sums, stage, own_row, k);
        commit_product();
        finish<0>(sums);
      }
      cursor.free(1);
    }
  }
};

/// The pairs' tiles, of `Columns` columns. They run down a band of rows first, so that those under way share both
/// factors in the cache.
template <int Columns = kProductColumns>
struct ProductTiles {
  static constexpr int kRows = kPair * kProductRows;
  static constexpr int kBand = 8;
  int down, across;

  static ProductTiles of(const Tensor& output) {
    return {static_cast<int>(ceil_div(output.rows, kRows)), static_cast<int>(ceil_div(output.columns, Columns))};
  }

  int blocks(const Call& call) const {
    return kPair * std::min(down * across, call.backend.traits().multiprocessors / kPair);
  }

  /// Calls visit(row, column) for the corner of each of this block's shares.
  template <typename Visit>
  BURNISH_DEVICE void for_each(Visit visit) const {
    for (int index = block_index() / kPair; index < down * across; index += block_count() / kPair) {
      const int top = index / (kBand * across) * kBand;
      const int height = least(kBand, down - top);
      const int in_band = index - top * across;
      visit((top + in_band % height) * kRows + block_index() % kPair * kProductRows, in_band / height * Columns);
    }
  }
};

}  // namespace burnish::hopper
