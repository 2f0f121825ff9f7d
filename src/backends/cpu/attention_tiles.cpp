#include "backends/cpu/attention_tiles.h"

#include <limits>

#include "core/arithmetic.h"

namespace burnish::cpu {

Contexts::Contexts(const op::Attention& op, const Team& team, Scratch& scratch)
    : tokens_(op.key.rows),
      group_(op.query_heads() / op.key_heads()),
      all_{scratch.take(op.key_heads() * tokens_, op.head_size), scratch.take(op.key_heads() * tokens_, op.head_size)} {
  team.for_each(ceil_div(tokens_, kTile), [&](int64_t index, int /*thread*/) {
    const Tokens tokens = Tokens{0, tokens_}.tile_at(index * kTile);
    for (int64_t head = 0; head < op.key_heads(); ++head) {
      const Context target = of(head * group_).tile(tokens);
      copy({head_of(op, op.key, head, tokens)}, target.keys);
      copy({head_of(op, op.value, head, tokens)}, target.values);
    }
  });
}

void mask(const op::Attention& op, Tokens keys, Tokens queries, const Tensor& scores) {
  const auto last_key = [&](int64_t query) { return query + ahead_of(op.ahead, query); };
  if (keys.end - 1 <= last_key(queries.first) && queries.end - keys.first <= op.window) return;
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  int64_t first_query = queries.first;  // That reaches the key.
  for (int64_t key = keys.first; key < keys.end; ++key) {
    while (first_query < queries.end && last_key(first_query) < key) ++first_query;
    auto* row = scores.row<float>(key - keys.first);
    std::fill(row, row + (first_query - queries.first), kHidden);
    std::fill(row + std::clamp<int64_t>(key + op.window - queries.first, 0, scores.columns), row + scores.columns,
              kHidden);
  }
}

}  // namespace burnish::cpu
