// Attention's backward on the matrix units. Both sweeps rebuild the softmax P from the saved log-sum-exp.
//
// Reading operands from shared memory is what limits these products, and a wave reads less for each sum if it has more
// rows. So two waves share their rows and split the work instead, trading their scores through shared memory:
//
//               role 0                                 role 1
//   own         queries or keys                        d_output or values
//   scores      P                                      D = d_output valueᵀ - rowsum(d_output * output)
//   meanwhile                                          fetches the next step, having no exponentials to take
//   d_query     its first half of (P * D) key          its second half
//   d_key       d_value = Pᵀ d_output                  d_key = (P * D)ᵀ query
#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/kept_scores.h"

namespace burnish::gpu {
namespace {

/// Where shared memory has room to stream through two stages, registers also have room for a wave's own rows.
/// The steps are then as long as lets two blocks share the 164 KiB of an A100's multiprocessor.
constexpr bool kHoldsOwnRows = kStreamStages > 1;

/// Elsewhere a step fills the one stage, unless its scores would then spill: where operands take eight registers, as on
/// RDNA 3, or beside the mask that looks ahead.
constexpr int single_stage_step(int size, bool looks_ahead) {
  return std::max((sizeof(LeftTile) >= 32 || looks_ahead ? 2048 : 4096) / size, kTile);
}

/// What the two sweeps have in common. Matrix 0 of each pair of matrices is for role 0. The first
/// `HeldColumns` of the own rows stay in registers.
template <int Size, int Step, int HeldColumns>
class WavePair {
 public:
  static constexpr int kWaves = 4;
  static constexpr int kFetchingWaves = kWaves / 2;
  static constexpr int kRowTiles = Size <= 128 ? 2 : 1;
  static constexpr int kRows = kRowTiles * kTile;
  static constexpr int kSpanRows = kWaves / 2 * kRows;
  using Scores = Tile[kRowTiles][Step / kTile];
  using Own = SharedMatrix<kSpanRows, Size>[2];
  struct Stage {
    SharedMatrix<Step, Size> matrices[2];
    float notes[2][Step];  ///< Of streamed queries.
  };

  struct alignas(2 * Tile::kValues) RoundedTile {
    uint32_t pairs[Tile::kValues / 2];
  };
  union Overlaid {
    Own own;
    Stage stages[kStreamStages];
  };
  struct Apart {
    Own own;
    Stage stages[kStreamStages];
  };
  struct Shared {
    std::conditional_t<HeldColumns == Size, Overlaid, Apart> matrices;
    RoundedTile offers[kWaves][kRowTiles][Step / kTile][kWaveLanes];
  };

  static BURNISH_DEVICE int role() { return wave_index() < kFetchingWaves ? 1 : 0; }
  static BURNISH_DEVICE int own_row() { return wave_index() % 2 * kRows; }

  /// For the whole block to call, once it has started to fetch the own rows.
  BURNISH_DEVICE explicit WavePair(Shared& shared) : shared_(shared) {
    if constexpr (kHeldTiles > 0) {
      commit_copies();
      wait_for_copies<0>();
      barrier();
      BURNISH_UNROLL
      for (int i = 0; i < kRowTiles * kHeldTiles; ++i) held_[i] = load_own(i % kRowTiles, i / kRowTiles);
      barrier();
    }
  }

  BURNISH_DEVICE void multiply(Scores& scores, Stage& stage) const {
    add_scores(
        scores, [&](int i, int k) { return k < kHeldTiles ? held_[k * kRowTiles + i] : load_own(i, k); },
        stage.matrices[role()]);
  }

  /// For each of `count` steps, calls score(index, stage, scores), and after a barrier use(stage, scores). The
  /// waves of role 1 call fetch(index, stage) in time.
  template <typename Fetch, typename Score, typename Use>
  BURNISH_DEVICE void stream(int count, Fetch fetch, Score score, Use use) const {
    const auto fetch_step = [&](int index, Stage& stage) {
      if (role() == 1) fetch(index, stage);
    };
    stream_steps(shared_.matrices.stages, count, fetch_step, [&](int index, Stage& stage, auto fetch_ahead) {
      Scores scores = {};
      score(index, stage, scores);
      fetch_ahead();
      barrier();
      use(stage, scores);
    });
  }

  /// A barrier must come between one wave's offer and the other's multiply_by_offer.
  BURNISH_DEVICE void offer(Scores& scores) const {
    BURNISH_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      const float* values = scores[tile % kRowTiles][tile / kRowTiles].values;
      RoundedTile rounded;
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues; v += 2) rounded.pairs[v / 2] = pack_bfloat16(values[v], values[v + 1]);
      offer_of(wave_index(), tile) = rounded;
    }
  }

  /// Its own factor is rounded too, so that both roles of both sweeps get the same bits.
  BURNISH_DEVICE void multiply_by_offer(Scores& scores) const {
    BURNISH_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      const RoundedTile theirs = offer_of(wave_index() ^ 2, tile);
      float* values = scores[tile % kRowTiles][tile / kRowTiles].values;
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues; v += 2) {
        const uint32_t own = pack_bfloat16(values[v], values[v + 1]);
        values[v] = half_of(own, 0) * half_of(theirs.pairs[v / 2], 0);
        values[v + 1] = half_of(own, 1) * half_of(theirs.pairs[v / 2], 1);
      }
    }
  }

 private:
  static constexpr int kHeldTiles = HeldColumns / kTile;
  static constexpr int kTiles = kRowTiles * Step / kTile;

  BURNISH_DEVICE LeftTile load_own(int i, int k) const {
    auto& own = shared_.matrices.own[role()];
    return load_left(own.at(own_row() + i * kTile, k * kTile), own.kStride);
  }
  BURNISH_DEVICE RoundedTile& offer_of(int wave, int tile) const {
    return shared_.offers[wave][tile % kRowTiles][tile / kRowTiles][thread_index() % kWaveLanes];
  }

  Shared& shared_;
  LeftTile held_[kRowTiles * Size / kTile];
};

struct Operands {
  op::AttentionBackward op;
  Tensor dots;
  int size;
  int heads;
  int group;
  int window;

  /// A query's log-sum-exp or dot.
  BURNISH_DEVICE const float* note_of(int role, int head, int token) const {
    return at<float>(role == 0 ? op.forward.log_sum_exp : dots, head, token);
  }

  /// Turns products into P or D. note(element) gives that of the element's query.
  template <typename Scores, typename Note>
  BURNISH_DEVICE void finish_scores(Scores& scores, int role, Note note) const {
    const float scale = op.forward.scale * kLog2E;
    if (role == 0) {
      for_each_value(scores,
                     [&](float& score, Element e) { score = fast_exp2(fmaf(score, scale, note(e) * -kLog2E)); });
    } else {
      for_each_value(scores, [&](float& score, Element e) { score -= note(e); });
    }
  }
};

template <int Size, bool LooksAhead>
struct QuerySweep : Operands {
  static constexpr int kStep =
      kHoldsOwnRows ? (Size == 64 ? 64 : (Size == 128 ? 48 : 32)) : single_stage_step(Size, LooksAhead);
  using Pair = WavePair<Size, kStep, kHoldsOwnRows ? Size : 0>;

  BURNISH_DEVICE void run(typename Pair::Shared& shared, int slot, int head) const {
    const Span span = span_in_slot(op.forward.offsets, slot, Pair::kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<Pair::kWaves>(shared.matrices.own[0], op.forward.query, span, span.first, head, size);
    fetch_head<Pair::kWaves>(shared.matrices.own[1], op.d_output, span, span.first, head, size);
    const int role = Pair::role();
    const int first = span.first + Pair::own_row();
    float notes[Pair::kRowTiles * Tile::kSlots];
    BURNISH_UNROLL
    for (int i = 0; i < Pair::kRowTiles * Tile::kSlots; ++i) {
      const int position = first + i / Tile::kSlots * kTile + Tile::row(i % Tile::kSlots);
      notes[i] = *note_of(role, head, span.sample_start + least(position, span.length - 1));
    }
    const Pair pair(shared);

    const Lookahead lookahead = Lookahead::of<LooksAhead>(op.forward.ahead, span);
    const Reach reach = Reach::of_queries(lookahead, first, Pair::kRows);
    const KeySteps steps = KeySteps::of(span, Pair::kSpanRows, window, kStep, lookahead);
    const int key_head = head / group;
    const auto fetch = [&](int step, typename Pair::Stage& stage) {
      fetch_head<Pair::kFetchingWaves>(stage.matrices[0], op.forward.key, span, steps.begin + step * kStep, key_head,
                                       size);
      fetch_head<Pair::kFetchingWaves>(stage.matrices[1], op.forward.value, span, steps.begin + step * kStep, key_head,
                                       size);
    };
    const int first_column = role * Size / 2;
    Tile d_query[Pair::kRowTiles][Size / 2 / kTile] = {};
    bool is_seen = false;
    const auto score = [&](int step, typename Pair::Stage& stage, typename Pair::Scores& scores) {
      const Region region{first, Pair::kRows, steps.begin + step * kStep, kStep, window, reach};
      is_seen = !region.is_hidden() && first < span.length;
      if (!is_seen) return;
      pair.multiply(scores, stage);
      if (role == 0) hide_unseen_keys(scores, region);
      finish_scores(scores, role, [&](Element e) { return notes[e.slot]; });
      pair.offer(scores);
    };
    pair.stream(steps.count, fetch, score, [&](typename Pair::Stage& stage, typename Pair::Scores& scores) {
      if (!is_seen) return;
      pair.multiply_by_offer(scores);
      add_weighted(d_query, scores, stage.matrices[0], first_column);
    });
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    store_rows<LooksAhead>(d_query, op.d_query, span, first, head * size + first_column, size - first_column);
  }
};

/// Here the scores are transposed: rows are keys, and columns are queries.
template <int Size, bool LooksAhead>
struct KeySweep : Operands {
  static constexpr int kStep = kHoldsOwnRows ? (Size == 64 ? 64 : 32) : single_stage_step(Size, LooksAhead);
  static constexpr int kHeldColumns = Size == 128 ? 64 : Size;  // Its gradient leaves no registers for more.
  using Pair = WavePair<Size, kStep, kHoldsOwnRows ? kHeldColumns : 0>;

  KeyOrder order;
  KeptScores kept;

  BURNISH_DEVICE void run(typename Pair::Shared& shared, int index, int key_head) const {
    const Span span = order.span(index);
    if (span.first >= span.length) return;
    fetch_head<Pair::kWaves>(shared.matrices.own[0], op.forward.key, span, span.first, key_head, size);
    fetch_head<Pair::kWaves>(shared.matrices.own[1], op.forward.value, span, span.first, key_head, size);
    const Pair pair(shared);

    // The stream takes each step's queries for all heads of the group. Scoring moves on to those to fetch next.
    const Lookahead lookahead = Lookahead::of<LooksAhead>(op.forward.ahead, span);
    const int behind = lookahead.behind(span.first);
    const int steps = ceil_div(behind + least(span.length - span.first, Pair::kSpanRows - 1 + window), kStep);
    int query = span.first - behind;
    int head = key_head * group;
    const auto fetch = [&](int /*index*/, typename Pair::Stage& stage) {
      fetch_head<Pair::kFetchingWaves>(stage.matrices[0], op.forward.query, span, query, head, size);
      fetch_head<Pair::kFetchingWaves>(stage.matrices[1], op.d_output, span, query, head, size);
      // Queries past the sample's end are zeros, and add nothing.
      BURNISH_UNROLL
      for (int i = thread_index(); i < 2 * kStep; i += Pair::kFetchingWaves * kWaveLanes) {
        const int position = query + i % kStep;
        copy_value_async(&stage.notes[i / kStep][i % kStep], note_of(i / kStep, head, span.sample_start + position),
                         position < span.length);
      }
    };

    const int role = Pair::role();
    const int first = span.first + Pair::own_row();
    const Reach reach = Reach::of_keys(lookahead, first, Pair::kRows);
    Tile gradient[Pair::kRowTiles][Size / kTile] = {};
    bool is_seen = false;
    const auto score = [&](int /*index*/, typename Pair::Stage& stage, typename Pair::Scores& scores) {
      const Region region{query, kStep, first, Pair::kRows, window, reach};
      if (++head == (key_head + 1) * group) {
        head -= group;
        query += kStep;
      }
      is_seen = !region.is_hidden() && first < span.length;
      if (!is_seen) return;
      pair.multiply(scores, stage);
      if (role == 0 && region.is_partly_hidden()) {
        for_each_value(scores, [&](float& value, Element e) {
          if (!region.sees(e.column, e.row)) value = -INFINITY;
        });
      }
      finish_scores(scores, role, [&](Element e) { return stage.notes[role][e.column]; });
      if (role == 0) pair.offer(scores);
    };
    pair.stream(group * steps, fetch, score, [&](typename Pair::Stage& stage, typename Pair::Scores& scores) {
      if (!is_seen) return;
      if (role == 1) pair.multiply_by_offer(scores);
      if (!LooksAhead && role == 1 && kept.data != nullptr) {
        const bool has_moved_on = head == key_head * group;
        keep_tiles(kept, scores, span, head - 1 + (has_moved_on ? group : 0), query - (has_moved_on ? kStep : 0),
                   first);
      }
      add_weighted(gradient, scores, stage.matrices[1 - role]);
    });
    for_each_value(gradient, [&](float& value, Element /*e*/) { value *= role == 0 ? 1 : op.forward.scale; });
    store_rows<LooksAhead>(gradient, role == 0 ? op.d_value : op.d_key, span, first, key_head * size, size);
  }
};

/// Both sweeps in one launch. The keys' blocks take longest and come first, so that the queries' fill the gaps.
template <int Size, bool LooksAhead>
struct BackwardKernel {
  using Pair = typename KeySweep<Size, LooksAhead>::Pair;
  static constexpr int kWaves = Pair::kWaves;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;

  union Shared {
    typename Pair::Shared for_keys;
    typename QuerySweep<Size, LooksAhead>::Pair::Shared for_queries;
  };

  KeySweep<Size, LooksAhead> keys;
  QuerySweep<Size, LooksAhead> queries;
  int key_blocks;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int key_heads = keys.heads / keys.group;
    if (block_index() < key_blocks)
      return keys.run(shared.for_keys, block_index() / key_heads, block_index() % key_heads);
    const int from_end = block_count() - 1 - block_index();  // A sample's last spans have the most keys.
    queries.run(shared.for_queries, from_end / queries.heads, from_end % queries.heads);
  }
};

}  // namespace

void tiled_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
  const op::Attention& forward = op.forward;
  const auto group = static_cast<int>(forward.query_heads() / forward.key_heads());
  const Operands operands{op,
                          dots,
                          static_cast<int>(forward.head_size),
                          static_cast<int>(forward.query_heads()),
                          group,
                          static_cast<int>(forward.window)};
  const KeptScores kept = KeptScores::of(call, op);
  with_head_size(forward, [&]<int Size>() {
    with_lookahead(forward.ahead, [&]<bool LooksAhead>() {
      using Kernel = BackwardKernel<Size, LooksAhead>;
      constexpr int kRows = Kernel::Pair::kSpanRows;
      const KeyOrder order = KeyOrder::of(op, kRows, 2 * call.backend.traits().multiprocessors);
      const auto key_blocks = static_cast<int>(order.count * forward.key_heads());
      const int64_t query_blocks = kept.data != nullptr ? 0 : slot_count(forward, kRows) * forward.query_heads();
      launch_tiled(call, key_blocks + query_blocks, Kernel{{operands, order, kept}, {operands}, key_blocks});
    });
  });
  if (kept.data != nullptr) tiled_kept_queries(call, op, kept);
}

}  // namespace burnish::gpu
