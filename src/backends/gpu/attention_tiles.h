// The pieces of the tiled attention kernels. A block keeps a span of one sample's queries, or keys, in shared memory,
// and streams the other side past it a step at a time. Each wave has rows of its own in the span.
#pragma once

#include "backends/gpu/attention.h"
#include "backends/gpu/tiles.h"

namespace burnish::gpu {

/// Starts a copy of one head of `size` values, from position `first` of the span's sample. Past the ends of the head
/// and of the sample it writes zeros.
template <int Waves, int Rows, int Size>
BURNISH_DEVICE void fetch_head(SharedMatrix<Rows, Size>& to, const Tensor& from, const Span& span, int first, int head,
                               int size) {
  to.template fetch<Waves * kWaveLanes>(from, span.sample_start + first, head * size, span.length - first, size);
}

/// One step of the streamed side: keys and values, or queries and d_output.
template <int Size>
struct StreamStep {
  static constexpr int kRows = 4096 / Size;
  static constexpr int kTiles = kRows / kTile;

  SharedMatrix<kRows, Size> first;
  SharedMatrix<kRows, Size> second;
};

/// sums += own[the wave's rows] streamedᵀ
template <int RowTiles, int ColumnTiles, int OwnRows, int StreamedRows, int Size>
BURNISH_DEVICE void add_scores(Tile (&sums)[RowTiles][ColumnTiles], SharedMatrix<OwnRows, Size>& own,
                               SharedMatrix<StreamedRows, Size>& streamed) {
  constexpr int kStride = SharedMatrix<OwnRows, Size>::kStride;
  BURNISH_UNROLL
  for (int k = 0; k < Size; k += kTile) {
    LeftTile left[RowTiles];
    BURNISH_UNROLL
    for (int i = 0; i < RowTiles; ++i) left[i] = load_left(own.at((wave_index() * RowTiles + i) * kTile, k), kStride);
    BURNISH_UNROLL
    for (int j = 0; j < ColumnTiles; ++j) {
      const RightTile right = load_right_transposed(streamed.at(j * kTile, k), kStride);
      BURNISH_UNROLL
      for (int i = 0; i < RowTiles; ++i) multiply_add(sums[i][j], left[i], right);
    }
  }
}

/// sums += weights streamed[:, from `first_column`]
template <int RowTiles, int ColumnTiles, int StepTiles, int StreamedRows, int Size>
BURNISH_DEVICE void add_weighted(Tile (&sums)[RowTiles][ColumnTiles], const Tile (&weights)[RowTiles][StepTiles],
                                 SharedMatrix<StreamedRows, Size>& streamed, int first_column = 0) {
  BURNISH_UNROLL
  for (int k = 0; k < StepTiles; ++k) {
    LeftTile left[RowTiles];
    BURNISH_UNROLL
    for (int i = 0; i < RowTiles; ++i) left[i] = to_left(weights[i][k]);
    BURNISH_UNROLL
    for (int j = 0; j < ColumnTiles; ++j) {
      const RightTile right =
          load_right(streamed.at(k * kTile, first_column + j * kTile), SharedMatrix<StreamedRows, Size>::kStride);
      BURNISH_UNROLL
      for (int i = 0; i < RowTiles; ++i) multiply_add(sums[i][j], left[i], right);
    }
  }
}

/// Writes the wave's rows, the first of which is at position `first` of the span's sample, and up to `columns`.
template <int RowTiles, int ColumnTiles>
BURNISH_DEVICE void store_rows(const Tile (&tiles)[RowTiles][ColumnTiles], const Tensor& to, const Span& span,
                               int first, int first_column, int columns) {
  BURNISH_UNROLL
  for (int i = 0; i < RowTiles; ++i) {
    const int position = first + i * kTile;
    BURNISH_UNROLL
    for (int j = 0; j < ColumnTiles; ++j) {
      if (j * kTile >= columns) continue;
      store_tile(tiles[i][j], at<BFloat16>(to, span.sample_start + position, first_column + j * kTile), to.stride,
                 span.length - position);
    }
  }
}

/// A rectangle of scores, by positions in a sample.
struct Region {
  int first_query, queries;
  int first_key, keys;
  int window;

  BURNISH_DEVICE int nearest() const { return first_query - (first_key + keys - 1); }
  BURNISH_DEVICE int farthest() const { return first_query + queries - 1 - first_key; }
  BURNISH_DEVICE bool is_hidden() const { return farthest() < 0 || nearest() >= window; }
  BURNISH_DEVICE bool is_partly_hidden() const { return nearest() < 0 || farthest() >= window; }
};

/// Sets to minus infinity the scores, queries by keys, that causality or the window hides.
template <int RowTiles, int ColumnTiles>
BURNISH_DEVICE void hide_unseen_keys(Tile (&scores)[RowTiles][ColumnTiles], const Region& region) {
  if (!region.is_partly_hidden()) return;
  for_each_value(scores, [&](float& score, Element e) {
    if (!sees(region.first_query + e.row, region.first_key + e.column, region.window)) score = -INFINITY;
  });
}

/// What backward needs to know of a lane's queries, in a tile whose first row is at position `first`.
struct QueryNotes {
  float log_sum[Tile::kSlots];  ///< In units of log 2.
  float dot[Tile::kSlots];

  BURNISH_DEVICE QueryNotes(const Tensor& log_sum_exp, const Tensor& dots, const Span& span, int first, int head) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int token = span.sample_start + least(first + Tile::row(slot), span.length - 1);
      log_sum[slot] = *at<float>(log_sum_exp, head, token) * kLog2E;
      dot[slot] = *at<float>(dots, head, token);
    }
  }
};

/// Streams the keys and values that a span of queries sees, and calls work(region, stage) where the wave's rows see
/// any.
template <int Waves, int SpanRows, int Size, typename Work>
BURNISH_DEVICE void stream_keys(StreamStep<Size> (&stages)[kStreamStages], const op::Attention& op, const Span& span,
                                int key_head, Work work) {
  constexpr int kStep = StreamStep<Size>::kRows;
  constexpr int kWaveRows = SpanRows / Waves;
  const int window = static_cast<int>(op.window);
  const int size = static_cast<int>(op.head_size);
  const int begin = greatest(0, span.first - window + 1) / kStep * kStep;
  const int end = least(span.length, span.first + SpanRows);
  const auto fetch = [&](int index, StreamStep<Size>& stage) {
    fetch_head<Waves>(stage.first, op.key, span, begin + index * kStep, key_head, size);
    fetch_head<Waves>(stage.second, op.value, span, begin + index * kStep, key_head, size);
  };
  stream_steps(stages, ceil_div(end - begin, kStep), fetch, [&](int index, StreamStep<Size>& stage) {
    const Region region{span.first + wave_index() * kWaveRows, kWaveRows, begin + index * kStep, kStep, window};
    if (!region.is_hidden() && region.first_query < span.length) work(region, stage);
  });
}

/// Launches Kernel<head size>, with its kParts blocks for each head of each span.
template <template <int> typename Kernel, typename... Arguments>
void launch_for_head_size(const Call& call, const op::Attention& op, int64_t heads, const Arguments&... arguments) {
  with_head_size(op, [&]<int Size>() {
    using Sized = Kernel<Size>;
    launch_tiled(call, slot_count(op, Sized::kSpanRows) * heads * Sized::kParts, Sized{arguments...});
  });
}

}  // namespace burnish::gpu
