// Both ends of the kept scores on sm_90: the keys' sweep writes them from its registers, and a product that is bound by
// memory turns them into d_query.
//
// A square has a row for each key. A lane writes the four pairs that it has of 32 queries side by side, so within such
// a run the queries are in another order. That only moves the product's rows.
#pragma once

#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/kept_scores.h"
#include "backends/hopper/query_gradients.cuh"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {

/// For a team whose keys start at position `key`. `scores` has the group's rows, for the queries from `query`.
template <int Count>
BURNISH_DEVICE void keep_scores(const KeptScores& kept, const LeftTile (&scores)[Count], const Span& span, int head,
                                int query, int key) {
  constexpr int kSide = KeptScores::kSide;
  BURNISH_UNROLL
  for (int first = 0; first < Count * kTile; first += kSide) {
    if (!kept.has(span, query + first, key)) continue;
    BFloat16* own = kept.square(span, head, query + first, key) + (group_index() % 4 * kTile + Tile::row(0)) * kSide +
                    lane_index() % 4 * kChunk;
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int slot = i / 2;
      const int column = i % 2 * 2 * kTile;
      const uint32_t* a = scores[(first + column) / kTile].pairs + slot;
      const uint32_t* b = scores[(first + column) / kTile + 1].pairs + slot;
      __stcs(reinterpret_cast<uint4*>(own + slot * 8 * kSide + column), {a[0], a[2], b[0], b[2]});
    }
  }
}

/// Where there is none, it names the one beyond the last, and the copy engine reads zeros.
BURNISH_DEVICE void fetch_square(Panels<KeptScores::kSide, KeptScores::kSide>& to, const CUtensorMap& map,
                                 const KeptScores& kept, const Span& span, int head, int query, int key,
                                 Barrier& full) {
  const int index = kept.has(span, query, key) ? kept.index(span, head, query, key) : kept.squares;
  to.fetch(map, index * KeptScores::kSide, 0, full);
}

/// A block's share of a product over kept squares.
struct KeptTask {
  Span span;
  int head;
  KeySteps steps;
};

/// A block takes a span of one head's queries, a square's worth for each team, and of a wide head half of the columns.
/// Two blocks share a multiprocessor where they fit, so that one fetches while the other starts or ends.
template <int Size>
struct KeptQueryKernel {
  static constexpr int kSide = KeptScores::kSide;
  static constexpr int kRows = kTeams * kSide;
  static constexpr int kThreads = kTeams * kTeamThreads + kLanes;
  static constexpr int kResident = Size <= 128 ? 2 : 1;

  struct Stage {
    Panels<kSide, kSide> squares[kTeams];
    Panels<kSide, Size> terms;
  };
  using Shared = Ring<Stage, (kSharedBytes / kResident - 2048) / sizeof(Stage)>;

  CUtensorMap squares_map;
  CUtensorMap key_map;
  op::AttentionBackward op;
  KeptScores kept;
  int heads;
  int group;
  int halves;

  BURNISH_DEVICE int own_column() const { return block_index() % halves * Size; }

  BURNISH_DEVICE KeptTask task() const {
    const int from_end = (block_count() - 1 - block_index()) / halves;  // A sample's last spans have the most keys.
    const Span span = span_in_slot(op.forward.offsets, from_end / heads, kRows);
    return {span, from_end % heads, KeySteps::of(span, kRows, static_cast<int>(op.forward.window), kSide)};
  }

  BURNISH_DEVICE void fetch(Shared& ring, const Span& span, int head, const KeySteps& steps) const {
    typename Shared::Cursor cursor(ring);
    for (int key = steps.begin; key < steps.begin + steps.count * kSide; key += kSide) {
      cursor.fill([&](Stage& stage, Barrier& full) {
        full.arrive_expecting(sizeof(Stage));
        BURNISH_UNROLL
        for (int team = 0; team < kTeams; ++team)
          fetch_square(stage.squares[team], squares_map, kept, span, head, span.first + team * kSide, key, full);
        stage.terms.fetch(key_map, span.sample_start + key, head / group, full, own_column());
      });
    }
  }

  BURNISH_DEVICE void compute(Shared& ring, const Span& span, int head, const KeySteps& steps) const {
    const int team = team_index();
    const QueryRows rows(op, span, head, [&](int slot) {
      const int row = group_index() * kTile + Tile::row(slot);
      return span.first + row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;
    });
    Tile d_query[1][Size / kTile] = {};
    typename Shared::Cursor(ring).multiply(d_query, steps.count, [&](const Stage& stage) {
      BURNISH_UNROLL
      for (int k = 0; k < kSide; k += kTile) {
        const uint64_t scores = stage.squares[team].descriptor(k, 0);
        if constexpr (Size == 256) {
          multiply_wide<true, true>(d_query[0], scores, stage.terms.descriptor(k, 0));
        } else {
          multiply_shared<Size, true>(d_query[0], scores, stage.terms.descriptor(k, 0), true);
        }
      }
    });
    rows.store(d_query, op, head, own_column());
  }
};

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResident)
    kept_entry(const __grid_constant__ Kernel kernel) {
  auto& ring = *reinterpret_cast<typename Kernel::Shared*>(shared_memory());
  if (thread_index() == 0) ring.start(1);
  barrier();
  await_previous_kernel();
  KeptTask task = kernel.task();
  if (task.span.first >= task.span.length) return;
  task.steps.count = __shfl_sync(0xffffffffU, task.steps.count, 0);
  if (team_index() < kTeams) {
    kernel.compute(ring, task.span, task.head, task.steps);
  } else if (lane_index() == 0) {
    kernel.fetch(ring, task.span, task.head, task.steps);
  }
}

inline CUtensorMap map_of(const KeptScores& kept) {
  constexpr int kSide = KeptScores::kSide;
  return tensor_map({kept.data, DType::BF16, int64_t{kept.squares} * kSide, kSide, kSide}, kSide);
}

template <int Size>
void kept_queries(const Call& call, const op::AttentionBackward& op, const KeptScores& kept) {
  using Kernel = KeptQueryKernel<Size>;
  constexpr int kSide = KeptScores::kSide;
  const op::Attention& forward = op.forward;
  const auto heads = static_cast<int>(forward.query_heads());
  const Kernel kernel{map_of(kept),
                      tensor_map(forward.key, forward.head_size, kSide),
                      op,
                      kept,
                      heads,
                      heads / static_cast<int>(forward.key_heads()),
                      is_wide(forward) ? 2 : 1};
  const LaunchShape shape{slot_count(forward, Kernel::kRows) * heads * kernel.halves, Kernel::kThreads,
                          sizeof(typename Kernel::Shared)};
  launch_entry<kept_entry<Kernel>>(call.stream(), shape, kernel);
}

}  // namespace burnish::hopper
