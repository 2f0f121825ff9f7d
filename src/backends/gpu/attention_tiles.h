// The pieces of the tiled attention kernels. A block keeps a span of one sample's queries, or keys, in shared memory,
// and streams the other side past it a step at a time.
#pragma once

#include <algorithm>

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

/// sums += own streamed[from `first_row`]ᵀ, where own(i, k) gives the left operand's tiles.
template <int RowTiles, int ColumnTiles, typename Own, int StreamedRows, int Size>
BURNISH_DEVICE void add_scores(Tile (&sums)[RowTiles][ColumnTiles], Own own, SharedMatrix<StreamedRows, Size>& streamed,
                               int first_row = 0) {
  BURNISH_UNROLL
  for (int k = 0; k < Size / kTile; ++k) {
    LeftTile left[RowTiles];
    BURNISH_UNROLL
    for (int i = 0; i < RowTiles; ++i) left[i] = own(i, k);
    BURNISH_UNROLL
    for (int j = 0; j < ColumnTiles; ++j) {
      const RightTile right = load_right_transposed(streamed.at(first_row + j * kTile, k * kTile), streamed.kStride);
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

/// As store_tile, for the first `columns` alone.
BURNISH_DEVICE void store_ragged_tile(const Tile& tile, BFloat16* to, int64_t stride, int rows, int columns) {
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; ++v) {
    const int row = Tile::row(Tile::slot(v));
    if (row < rows && Tile::column(v) < columns) store(tile.values[v], to + row * stride + Tile::column(v));
  }
}

/// Writes the wave's rows, the first of which is at position `first` of the span's sample, and up to `columns`. Unless
/// they `MayBeRagged`, those are whole tiles.
template <bool MayBeRagged = false, int RowTiles, int ColumnTiles>
BURNISH_DEVICE void store_rows(const Tile (&tiles)[RowTiles][ColumnTiles], const Tensor& to, const Span& span,
                               int first, int first_column, int columns) {
  BURNISH_UNROLL
  for (int i = 0; i < RowTiles; ++i) {
    const int position = first + i * kTile;
    BURNISH_UNROLL
    for (int j = 0; j < ColumnTiles; ++j) {
      if (j * kTile >= columns) continue;
      BFloat16* corner = at<BFloat16>(to, span.sample_start + position, first_column + j * kTile);
      if (MayBeRagged && columns - j * kTile < kTile) {
        store_ragged_tile(tiles[i][j], corner, to.stride, span.length - position, columns - j * kTile);
      } else {
        store_tile(tiles[i][j], corner, to.stride, span.length - position);
      }
    }
  }
}

/// How far above the diagonal some queries, or some keys, have scores in view. A wave finds it once, for its own rows.
struct Reach {
  Lookahead lookahead;
  int nearest = 0;   ///< At the corner of the first query and the last key.
  int farthest = 0;  ///< At the corner of the last query and the first key.

  static BURNISH_DEVICE Reach of_queries(const Lookahead& lookahead, int first, int count) {
    return {lookahead, lookahead.ahead(first), lookahead.ahead(first + count - 1)};
  }
  static BURNISH_DEVICE Reach of_keys(const Lookahead& lookahead, int first, int count) {
    return {lookahead, lookahead.behind(first + count - 1), lookahead.behind(first)};
  }
};

/// A rectangle of scores, by positions in a sample.
struct Region {
  int first_query, queries;
  int first_key, keys;
  int window;
  Reach reach = {};

  BURNISH_DEVICE int nearest() const { return first_query - (first_key + keys - 1); }
  BURNISH_DEVICE int farthest() const { return first_query + queries - 1 - first_key; }
  BURNISH_DEVICE bool is_hidden() const { return farthest() + reach.farthest < 0 || nearest() >= window; }
  BURNISH_DEVICE bool is_partly_hidden() const { return nearest() + reach.nearest < 0 || farthest() >= window; }
  /// By their places in the rectangle.
  BURNISH_DEVICE bool sees(int query, int key) const {
    return reach.lookahead.sees(first_query + query, first_key + key, window);
  }
};

/// Sets to minus infinity the scores, queries by keys, that are out of view.
template <int RowTiles, int ColumnTiles>
BURNISH_DEVICE void hide_unseen_keys(Tile (&scores)[RowTiles][ColumnTiles], const Region& region) {
  if (!region.is_partly_hidden()) return;
  for_each_value(scores, [&](float& score, Element e) {
    if (!region.sees(e.row, e.column)) score = -INFINITY;
  });
}

/// The keys that a span of queries sees, in steps.
struct KeySteps {
  int begin;
  int count;

  static BURNISH_DEVICE KeySteps of(const Span& span, int span_rows, int window, int step,
                                    const Lookahead& lookahead = {}) {
    const int begin = greatest(0, span.first - window + 1) / step * step;
    const int end = least(span.length, span.first + span_rows);
    return {begin, ceil_div(end + lookahead.ahead(end - 1) - begin, step)};
  }
};

/// The order in which spans of keys are taken. Going through one sample at a time keeps its queries in the cache, but
/// a sample's first spans take longest and must not start late. So the last few samples advance side by side.
struct KeyOrder {
  Tensor offsets;
  int span_rows;
  int last_samples;
  int count;  ///< Some of the spans are empty.

  /// `resident` blocks run at once, each on one span of one key head.
  static KeyOrder of(const op::AttentionBackward& op, int span_rows, int resident) {
    const int64_t spans = ceil_div(op.longest(), span_rows);
    const int64_t last =
        std::min(op.forward.samples(), ceil_div(int64_t{2} * resident, spans * op.forward.key_heads()));
    const int64_t earlier = last < op.forward.samples() ? slot_count(op.forward, span_rows) : 0;
    return {op.forward.offsets, span_rows, static_cast<int>(last), static_cast<int>(earlier + last * spans)};
  }

  BURNISH_DEVICE Span span(int index) const {
    const int32_t* starts = at<int32_t>(offsets, 0);
    const int earlier = static_cast<int>(offsets.columns) - 1 - last_samples;
    const int beyond = index - (starts[earlier] / span_rows + earlier);
    if (beyond < 0) return span_in_slot(offsets, index, span_rows);
    const int sample = earlier + beyond % last_samples;
    return {starts[sample], starts[sample + 1] - starts[sample], beyond / last_samples * span_rows, sample};
  }
};

}  // namespace burnish::gpu
