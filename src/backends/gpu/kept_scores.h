// Given room, attention's sweep for the keys leaves dSᵀ in the workspace. d_query is then one product instead of three.
#pragma once

#include <algorithm>

#include "backends/gpu/attention.h"

namespace burnish::gpu {

/// Squares of keys by queries, in bf16. The kernels that write and read them agree on the order within one.
///
/// A sample of n spans fills a triangle of squares, which is folded so that no slot has more than n / 2 + 1: a square
/// near the diagonal belongs to its queries' slot, and one further away to its keys'.
struct KeptScores {
  static constexpr int kSide = 64;
  static constexpr int kValues = kSide * kSide;

  BFloat16* data = nullptr;  ///< Null if this op has no room for them, or looks ahead, beyond the triangle.
  int squares = 0;
  int slots = 0;
  int width = 0;  ///< Squares in a slot.
  int reach = 0;  ///< How many squares from the diagonal the window still shows a key.

  static int64_t offset(const op::AttentionBackward& op) { return round_up(op.forward.log_sum_exp.bytes(), 256); }

  /// With the output's dots. It takes all that is allowed, since the plan must hold for any samples.
  static int64_t workspace(const op::AttentionBackward& op) {
    return offset(op) + op.kept_scores * op.forward.query_heads() * size_of(DType::BF16);
  }

  static KeptScores of(const Call& call, const op::AttentionBackward& op) {
    const int64_t reach = (op.forward.window + kSide - 2) / kSide;
    const int64_t width = std::min(ceil_div(op.longest(), kSide) / 2, reach) + 1;
    const int64_t slots = slot_count(op.forward, kSide);
    if (op.forward.ahead || slots * width * kValues > op.kept_scores) return {};
    return {reinterpret_cast<BFloat16*>(call.workspace + offset(op)),
            static_cast<int>(op.forward.query_heads() * slots * width), static_cast<int>(slots),
            static_cast<int>(width), static_cast<int>(reach)};
  }

  /// Whether the square that holds this query and key, by their positions, has anything in view.
  BURNISH_DEVICE bool has(const Span& span, int query, int key) const {
    return query / kSide * kSide < span.length && sees(query / kSide, key / kSide, reach + 1);
  }

  BURNISH_DEVICE int index(const Span& span, int head, int query, int key) const {
    const int spans = ceil_div(span.length, kSide);
    const int distance = query / kSide - key / kSide;
    const bool is_near = distance <= spans / 2;
    const int slot = span.sample_start / kSide + span.sample + (is_near ? query : key) / kSide;
    return (head * slots + slot) * width + (is_near ? distance : spans - distance);
  }

  BURNISH_DEVICE BFloat16* square(const Span& span, int head, int query, int key) const {
    return data + int64_t{index(span, head, query, key)} * kValues;
  }

  /// The portable kernels' order: tiles one after another, so that a wave writes whole lines.
  static BURNISH_DEVICE int in_tiles(int query, int key) {
    return (key % kSide / kTile * kSide + query % kSide / kTile * kTile + key % kTile) * kTile + query % kTile;
  }
};

/// Writes a wave's tiles of keys by queries in that order. They must all lie in one square.
template <int KeyTiles, int QueryTiles>
BURNISH_DEVICE void keep_tiles(const KeptScores& kept, const Tile (&scores)[KeyTiles][QueryTiles], const Span& span,
                               int head, int query, int key) {
  BFloat16* to = kept.square(span, head, query, key) + KeptScores::in_tiles(query, key);
  BURNISH_UNROLL
  for (int i = 0; i < KeyTiles; ++i) {
    BURNISH_UNROLL
    for (int j = 0; j < QueryTiles; ++j)
      store_tile(scores[i][j], to + KeptScores::in_tiles(j * kTile, i * kTile), kTile, kTile);
  }
}

/// The portable kernel for d_query = scale * dS key.
void tiled_kept_queries(const Call& call, const op::AttentionBackward& op, const KeptScores& kept);

}  // namespace burnish::gpu
