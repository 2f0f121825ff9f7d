// For wide heads, the keys' sweep also keeps the probabilities, and d_value is then one product instead of three. Their
// squares have a row for each key, with the queries in order.
#pragma once

#include "backends/hopper/kept_queries.cuh"
#include "backends/hopper/pipeline.cuh"

namespace burnish::hopper {

/// For a team that has the span's keys. `probabilities` has the group's rows, for the queries from `query`.
BURNISH_DEVICE void keep_probabilities(const KeptScores& kept,
                                       const Tile (&probabilities)[1][KeptScores::kSide / kTile], const Span& span,
                                       int head, int query) {
  constexpr int kSide = KeptScores::kSide;
  BFloat16* rows = kept.square(span, head, query, span.first) + group_index() % 4 * kTile * kSide;
  BURNISH_UNROLL
  for (int slot = 0; slot < Tile::kSlots; ++slot) {
    BURNISH_UNROLL
    for (int j = 0; j < kSide; j += kTile)
      store_tile_row(probabilities[0][j / kTile], slot, rows + Tile::row(slot) * kSide + j, kTile);
  }
}

/// A block takes half of the columns of a span of one head's keys, a square's worth for each team. Its steps are the
/// queries that see them, for each head of the group in turn.
struct KeptValueKernel {
  using Twin = KeptQueryKernel<kHalfHead>;
  static constexpr int kSide = Twin::kSide;
  static constexpr int kRows = Twin::kRows;
  static constexpr int kThreads = Twin::kThreads;
  static constexpr int kResident = Twin::kResident;
  using Stage = Twin::Stage;
  using Shared = Twin::Shared;

  CUtensorMap squares_map;
  CUtensorMap d_output_map;
  op::AttentionBackward op;
  KeptScores kept;
  KeyOrder order;
  int heads;
  int group;

  static BURNISH_DEVICE int own_column() { return block_index() % 2 * kHalfHead; }

  BURNISH_DEVICE KeptTask task() const {
    const Span span = order.span(block_index() / 2 / heads);
    const int queries = least(span.length - span.first, kRows - 1 + static_cast<int>(op.forward.window));
    return {span, block_index() / 2 % heads, {span.first, ceil_div(queries, kSide)}};
  }

  BURNISH_DEVICE void fetch(Shared& ring, const Span& span, int key_head, const KeySteps& steps) const {
    Shared::Cursor cursor(ring);
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (int query = steps.begin; query < steps.begin + steps.count * kSide; query += kSide) {
        cursor.fill([&](Stage& stage, Barrier& full) {
          full.arrive_expecting(sizeof(Stage));
          BURNISH_UNROLL
          for (int team = 0; team < kTeams; ++team)
            fetch_square(stage.squares[team], squares_map, kept, span, head, query, span.first + team * kSide, full);
          stage.terms.fetch(d_output_map, span.sample_start + query, head, full, own_column());
        });
      }
    }
  }

  BURNISH_DEVICE void compute(Shared& ring, const Span& span, int head, const KeySteps& steps) const {
    const int team = team_index();
    Tile d_value[1][kHalfHead / kTile] = {};
    Shared::Cursor(ring).multiply(d_value, group * steps.count, [&](const Stage& stage) {
      BURNISH_UNROLL
      for (int k = 0; k < kSide; k += kTile)
        multiply_wide<true>(d_value[0], stage.squares[team].descriptor(0, k), stage.terms.descriptor(k, 0));
    });
    store_head(d_value, op.d_value, {span, head}, span.first + group_index() * kTile, op.forward.head_size,
               own_column());
  }
};

inline void kept_values(const Call& call, const op::AttentionBackward& op, const KeptScores& probabilities) {
  using Kernel = KeptValueKernel;
  const auto heads = static_cast<int>(op.forward.key_heads());
  const Kernel kernel{map_of(probabilities),
                      tensor_map(op.d_output, op.forward.head_size, Kernel::kSide),
                      op,
                      probabilities,
                      KeyOrder::of(op, Kernel::kRows, call.backend.traits().multiprocessors / 2),
                      heads,
                      static_cast<int>(op.forward.query_heads()) / heads};
  const LaunchShape shape{int64_t{2} * heads * kernel.order.count, Kernel::kThreads, sizeof(Kernel::Shared)};
  launch_entry<kept_entry<Kernel>>(call.stream(), shape, kernel);
}

}  // namespace burnish::hopper
