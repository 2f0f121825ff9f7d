// How attention is cut into tiles. Tiles are counted from the start of their sample, so that a sample's results do not
// depend on what it is packed with. Scores are held as [keys, queries]: each query has a lane of its own, and a softmax
// needs no sums across lanes.
#pragma once

#include <algorithm>

#include "backends/cpu/product.h"
#include "ops/ops.h"

namespace burnish::cpu {

/// The most queries, and the most keys, in a tile.
inline constexpr int64_t kTile = 64;

/// Consecutive tokens of the batch.
struct Tokens {
  int64_t first = 0;
  int64_t end = 0;

  int64_t count() const { return end - first; }
  Tokens tile_at(int64_t token) const { return {token, std::min(end, token + kTile)}; }
};

inline Tokens sample_tokens(const op::Attention& op, int64_t sample) {
  return {op.offsets.row<int32_t>()[sample], op.offsets.row<int32_t>()[sample + 1]};
}

/// The keys that any of these queries sees.
inline Tokens visible_keys(const op::Attention& op, Tokens sample, Tokens queries) {
  return {std::max(sample.first, queries.first - op.window + 1), queries.end};
}

/// [tokens, head size]
inline Tensor head_of(const op::Attention& op, const Tensor& tensor, int64_t head, Tokens tokens) {
  return tensor.slice_rows(tokens.first, tokens.count()).slice_columns(head * op.head_size, op.head_size);
}

inline int64_t key_head_of(const op::Attention& op, int64_t head) { return head / (op.query_heads() / op.key_heads()); }

/// Sets the scores of keys that a query does not see to `value`.
inline void mask(const op::Attention& op, Tokens keys, Tokens queries, const Tensor& scores, float value) {
  for (int64_t key = keys.first; key < keys.end; ++key) {
    auto* row = scores.row<float>(key - keys.first);
    std::fill(row, row + std::clamp<int64_t>(key - queries.first, 0, scores.columns), value);
    std::fill(row + std::clamp<int64_t>(key + op.window - queries.first, 0, scores.columns), row + scores.columns,
              value);
  }
}

}  // namespace burnish::cpu
