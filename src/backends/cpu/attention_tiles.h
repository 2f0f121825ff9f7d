// How attention is cut into tiles. Tiles are counted from the start of their sample, so that a sample's results do not
// depend on what it is packed with. Scores are held as [keys, queries]: each query has a lane of its own, and a softmax
// needs no sums across lanes.
#pragma once

#include <algorithm>

#include "backends/cpu/product.h"
#include "backends/cpu/scratch.h"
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

/// How many later tokens this one sees.
inline int64_t ahead_of(const Tensor& ahead, int64_t token) { return ahead ? ahead.row<int32_t>()[token] : 0; }

/// The keys that any of these queries sees. The last query sees furthest ahead.
inline Tokens visible_keys(const op::Attention& op, Tokens sample, Tokens queries) {
  return {std::max(sample.first, queries.first - op.window + 1), queries.end + ahead_of(op.ahead, queries.end - 1)};
}

/// [tokens, head size]
inline Tensor head_of(const op::Attention& op, const Tensor& tensor, int64_t head, Tokens tokens) {
  return tensor.slice_rows(tokens.first, tokens.count()).slice_columns(head * op.head_size, op.head_size);
}

/// The keys and values of one query head, each [tokens, head size].
struct Context {
  Tensor keys;
  Tensor values;

  Context tile(Tokens tokens) const {
    return {keys.slice_rows(tokens.first, tokens.count()), values.slice_rows(tokens.first, tokens.count())};
  }
};

/// A copy of the keys and values, head after head. They are read many times, and where they stand, the rows of one head
/// lie so far apart that they crowd into a few sets of the cache.
class Contexts {
 public:
  static int64_t floats(const op::Attention& op) { return 2 * op.key.size(); }

  Contexts(const op::Attention& op, const Team& team, Scratch& scratch);

  Context of(int64_t query_head) const {
    return all_.tile({query_head / group_ * tokens_, (query_head / group_ + 1) * tokens_});
  }

 private:
  int64_t tokens_;
  int64_t group_;
  Context all_;
};

/// Sets the scores of keys that a query does not see to minus infinity.
void mask(const op::Attention& op, Tokens keys, Tokens queries, const Tensor& scores);

}  // namespace burnish::cpu
