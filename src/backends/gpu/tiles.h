// Matrices in shared memory, and arrays of tiles in registers.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// A matrix in shared memory. Its rows are padded by 16 bytes, so that the rows of a tile fall in different banks.
template <int Rows, int Columns, typename T = BFloat16>
struct alignas(16) SharedMatrix {
  static constexpr int kRows = Rows;
  static constexpr int kColumns = Columns;
  static constexpr int kStride = Columns + kChunk;

  /// So many threads share a row: enough for 128 bytes at a time, and no more, so that each has few rows.
  static constexpr int kRowThreads = Columns / kChunk < 8 ? Columns / kChunk : 8;
  template <int Threads>
  static constexpr int kOwnRows = ceil_div(Rows * kRowThreads, Threads);

  T values[Rows * kStride];

  BURNISH_DEVICE T* at(int row, int column = 0) { return values + row * kStride + column; }

  template <int Threads>
  static BURNISH_DEVICE int own_row(int index, int thread = thread_index()) {
    return index * (Threads / kRowThreads) + thread / kRowThreads;
  }

  /// Calls visit(row, column, index of own row) for this thread's share of the chunks.
  template <int Threads, typename Visit>
  static BURNISH_DEVICE void for_own_chunks(Visit visit, int thread = thread_index()) {
    BURNISH_UNROLL
    for (int index = 0; index < kOwnRows<Threads>; ++index) {
      const int row = own_row<Threads>(index, thread);
      if (Rows * kRowThreads % Threads != 0 && row >= Rows) return;
      BURNISH_UNROLL
      for (int first = 0; first < Columns; first += kRowThreads * kChunk)
        visit(row, first + thread % kRowThreads * kChunk, index);
    }
  }

  /// Starts this thread's share of a copy from global memory. Beyond `rows` and `columns` it writes zeros.
  template <int Threads>
  BURNISH_DEVICE void fetch(const Tensor& from, int first_row, int first_column, int rows, int columns = Columns) {
    const int thread = fresh_thread_index();
    const int top = own_row<Threads>(0, thread);
    const int left = thread % kRowThreads * kChunk;
    const BFloat16* own = gpu::at<BFloat16>(from, first_row + top, first_column + left);
    const auto stride = static_cast<uint32_t>(from.stride);
    const auto copy = [&](auto is_valid) {
      const auto copy_chunk = [&](int row, int column, int /*own_row*/) {
        copy_async(at(row, column), own + uint64_t{stride} * static_cast<uint32_t>(row - top) + (column - left),
                   is_valid(row, column));
      };
      for_own_chunks<Threads>(copy_chunk, thread);
    };
    if (rows >= Rows && columns >= Columns) return copy([](int /*row*/, int /*column*/) { return true; });
    copy([&](int row, int column) { return row < rows && column < columns; });
  }
};

/// Where one of a lane's values lies in an array of tiles.
struct Element {
  int i, j, v;  ///< tiles[i][j].values[v]
  int slot;     ///< The lane's rows are numbered from 0 to RowTiles * Tile::kSlots.
  int row, column;
};

template <int RowTiles, int ColumnTiles, typename Visit>
BURNISH_DEVICE void for_each_value(Tile (&tiles)[RowTiles][ColumnTiles], Visit visit) {
  BURNISH_UNROLL
  for (int tile = 0; tile < RowTiles * ColumnTiles; ++tile) {
    const int i = tile / ColumnTiles;
    const int j = tile % ColumnTiles;
    BURNISH_UNROLL
    for (int v = 0; v < Tile::kValues; ++v) {
      const int slot = Tile::slot(v);
      visit(tiles[i][j].values[v],
            Element{i, j, v, i * Tile::kSlots + slot, i * kTile + Tile::row(slot), j * kTile + Tile::column(v)});
    }
  }
}

/// Combines the values of the lanes that share this one's rows of a tile, and gives all of them the result.
template <typename Combine>
BURNISH_DEVICE float row_reduce(float value, Combine combine) {
  BURNISH_UNROLL
  for (int mask = kWaveLanes / 2; mask > 0; mask /= 2) {
    if ((Tile::kRowMask & mask) != 0) value = combine(value, shuffle_xor(value, mask));
  }
  return value;
}

/// True for one of the lanes that share rows.
BURNISH_DEVICE bool leads_its_rows() { return (thread_index() & Tile::kRowMask) == 0; }

/// Buffers for operands that stream through shared memory. With little of it, there is no room to fetch ahead.
inline constexpr int kStreamStages = kSharedBytes >= kNvidiaSharedBytes ? 2 : 1;

/// For each of `count` steps, calls fetch(index, stage) and then work(index, stage, fetch_ahead). The work calls
/// fetch_ahead() once, at the point from which the next step's fetch should be under way; with one stage, that does
/// nothing. Copies that were started before the call have landed by the first work.
template <typename Step, typename Fetch, typename Work>
BURNISH_DEVICE void stream_steps(Step (&stages)[kStreamStages], int count, Fetch fetch, Work work) {
  const auto fetch_step = [&](int index) {
    if (index < count) fetch(index, stages[index % kStreamStages]);
    commit_copies();
  };
  fetch_step(0);
  for (int index = 0; index < count; ++index) {
    wait_for_copies<0>();
    barrier();  // It also shows that every wave has finished with the other stage.
    work(index, stages[index % kStreamStages], [&] {
      if constexpr (kStreamStages > 1) fetch_step(index + 1);
    });
    if constexpr (kStreamStages == 1) {
      barrier();
      fetch_step(index + 1);
    }
  }
}

template <typename Kernel>
void launch_tiled(const Call& call, int64_t blocks, const Kernel& kernel) {
  static_assert(sizeof(typename Kernel::Shared) <= kSharedBytes);
  launch_with_shared(call.stream(), blocks, Kernel::kWaves * call.backend.traits().wave_lanes, kernel);
}

/// Unlike other tile kernels, these have kWideThreads, for any width of a wave.
template <typename Kernel>
void launch_wide(const Call& call, int64_t blocks, const Kernel& kernel) {
  static_assert(sizeof(typename Kernel::Shared) <= kSharedBytes);
  launch_with_shared(call.stream(), blocks, Kernel::kMaxThreads, kernel);
}

}  // namespace burnish::gpu
