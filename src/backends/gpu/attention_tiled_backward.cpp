// Attention's backward on the matrix units. Both sweeps rebuild the softmax P from the saved log-sum-exp.
//
// Reading operands from shared memory is what limits these products, and a wave reads less for each sum if it has more
// rows. So two waves share their rows and split the work instead, trading their scores through shared memory:
//
//               first wave                             second wave
//   own         queries or keys                        d_output or values
//   scores      P                                      D = d_output valueᵀ - rowsum(d_output * output)
//   d_query     its first half of (P * D) key          its second half
//   d_key       d_value = Pᵀ d_output                  d_key = (P * D)ᵀ query
#include "backends/gpu/attention_tiles.h"

namespace burnish::gpu {
namespace {

/// Where shared memory has room to stream through two stages, registers also have room for a wave's own rows.
constexpr bool kHoldsOwnRows = kStreamStages > 1;

/// What the two sweeps have in common. Matrix 0 of each pair of matrices is for a pair's first wave.
template <int Size, int Step>
class WavePair {
 public:
  static constexpr int kWaves = 4;
  static constexpr int kRowTiles = Size <= 128 ? 2 : 1;
  static constexpr int kRows = kRowTiles * kTile;
  static constexpr int kSpanRows = kWaves / 2 * kRows;
  using Scores = Tile[kRowTiles][Step / kTile];
  using Own = SharedMatrix<kSpanRows, Size>[2];
  using Stage = SharedMatrix<Step, Size>[2];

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
    std::conditional_t<kHoldsOwnRows, Overlaid, Apart> matrices;
    RoundedTile offers[kWaves][kRowTiles][Step / kTile][kWaveLanes];
    float starts[2][2][Step];  ///< By step and wave of the pair: what the scores of each streamed query start from.
  };

  static BURNISH_DEVICE int role() { return wave_index() % 2; }
  static BURNISH_DEVICE int own_row() { return wave_index() / 2 * kRows; }

  /// For the whole block to call, once it has started to fetch the own rows.
  BURNISH_DEVICE explicit WavePair(Shared& shared) : shared_(shared) {
    if constexpr (kHoldsOwnRows) {
      commit_copies();
      wait_for_copies<0>();
      barrier();
      BURNISH_UNROLL
      for (int i = 0; i < kRowTiles * kDepthTiles; ++i) held_[i] = load_own(i / kDepthTiles, i % kDepthTiles);
      barrier();
    }
  }

  BURNISH_DEVICE void multiply(Scores& scores, Stage& stage) const {
    add_scores(
        scores, [&](int i, int k) { return kHoldsOwnRows ? held_[i * kDepthTiles + k] : load_own(i, k); },
        stage[role()]);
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

  BURNISH_DEVICE void multiply_by_offer(Scores& scores) const {
    BURNISH_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      const RoundedTile theirs = offer_of(wave_index() ^ 1, tile);
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues; ++v)
        scores[tile % kRowTiles][tile / kRowTiles].values[v] *= half_of(theirs.pairs[v / 2], v % 2);
    }
  }

 private:
  static constexpr int kDepthTiles = Size / kTile;
  static constexpr int kTiles = kRowTiles * Step / kTile;

  BURNISH_DEVICE LeftTile load_own(int i, int k) const {
    auto& own = shared_.matrices.own[role()];
    return load_left(own.at(own_row() + i * kTile, k * kTile), own.kStride);
  }
  BURNISH_DEVICE RoundedTile& offer_of(int wave, int tile) const {
    return shared_.offers[wave][tile % kRowTiles][tile / kRowTiles][thread_index() % kWaveLanes];
  }

  Shared& shared_;
  LeftTile held_[kRowTiles * kDepthTiles];
};

struct Operands {
  op::AttentionBackward op;
  Tensor dots;
  int size;
  int heads;
  int group;
  float per_group;
  int window;

  /// A query's log-sum-exp or dot. Its scores start from `start_of` that, so that products give log(P) / scale and D.
  BURNISH_DEVICE float load_note(int role, int head, int token) const {
    return *at<float>(role == 0 ? op.forward.log_sum_exp : dots, head, token);
  }
  BURNISH_DEVICE float start_of(int role, float note) const { return note * (role == 0 ? -1 / op.forward.scale : -1); }

  template <typename Scores>
  BURNISH_DEVICE void exponentiate(Scores& scores) const {
    const float scale = op.forward.scale * kLog2E;
    for_each_value(scores, [&](float& score, Element /*e*/) { score = fast_exp2(score * scale); });
  }
};

template <int Size>
struct QuerySweep : Operands {
  static constexpr int kStep = kHoldsOwnRows ? (Size <= 128 ? 64 : 32) : 4096 / Size;
  using Pair = WavePair<Size, kStep>;

  BURNISH_DEVICE void run(typename Pair::Shared& shared, int slot, int head) const {
    const Span span = span_in_slot(op.forward.offsets, slot, Pair::kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<Pair::kWaves>(shared.matrices.own[0], op.forward.query, span, span.first, head, size);
    fetch_head<Pair::kWaves>(shared.matrices.own[1], op.d_output, span, span.first, head, size);
    const int role = Pair::role();
    const int first = span.first + Pair::own_row();
    float starts[Pair::kRowTiles * Tile::kSlots];
    BURNISH_UNROLL
    for (int i = 0; i < Pair::kRowTiles * Tile::kSlots; ++i) {
      const int position = first + i / Tile::kSlots * kTile + Tile::row(i % Tile::kSlots);
      starts[i] = start_of(role, load_note(role, head, span.sample_start + least(position, span.length - 1)));
    }
    const Pair pair(shared);

    const KeySteps steps = KeySteps::of(span, Pair::kSpanRows, window, kStep);
    const int key_head = head / group;
    const auto fetch = [&](int step, typename Pair::Stage& stage) {
      fetch_head<Pair::kWaves>(stage[0], op.forward.key, span, steps.begin + step * kStep, key_head, size);
      fetch_head<Pair::kWaves>(stage[1], op.forward.value, span, steps.begin + step * kStep, key_head, size);
    };
    const int first_column = role * Size / 2;
    Tile d_query[Pair::kRowTiles][Size / 2 / kTile] = {};
    stream_steps(shared.matrices.stages, steps.count, fetch, [&](int step, typename Pair::Stage& stage) {
      const Region region{first, Pair::kRows, steps.begin + step * kStep, kStep, window};
      const bool is_seen = !region.is_hidden() && first < span.length;
      typename Pair::Scores scores;
      for_each_value(scores, [&](float& score, Element e) { score = starts[e.slot]; });
      if (is_seen) {
        pair.multiply(scores, stage);
        if (role == 0) {
          hide_unseen_keys(scores, region);
          exponentiate(scores);
        }
        pair.offer(scores);
      }
      barrier();
      if (!is_seen) return;
      pair.multiply_by_offer(scores);
      add_weighted(d_query, scores, stage[0], first_column);
    });
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    store_rows(d_query, op.d_query, span, first, head * size + first_column, size - first_column);
  }
};

/// Here the scores are transposed: rows are keys, and columns are queries.
template <int Size>
struct KeySweep : Operands {
  static constexpr int kStep = kHoldsOwnRows ? (Size <= 64 ? 64 : 32) : 4096 / Size;
  using Pair = WavePair<Size, kStep>;

  BURNISH_DEVICE void run(typename Pair::Shared& shared, int slot, int key_head) const {
    const Span span = span_in_slot(op.forward.offsets, slot, Pair::kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<Pair::kWaves>(shared.matrices.own[0], op.forward.key, span, span.first, key_head, size);
    fetch_head<Pair::kWaves>(shared.matrices.own[1], op.forward.value, span, span.first, key_head, size);
    const Pair pair(shared);

    // The stream takes each step's queries for all heads of the group. Below 2^22, fp32 divides exactly.
    const int steps = ceil_div(least(span.length - span.first, Pair::kSpanRows - 1 + window), kStep);
    const auto step_of = [&](int index) { return static_cast<int>((static_cast<float>(index) + 0.5F) * per_group); };
    const auto query_of = [&](int index) { return span.first + step_of(index) * kStep; };
    const auto head_of = [&](int index) { return (key_head - step_of(index)) * group + index; };
    const auto fetch = [&](int index, typename Pair::Stage& stage) {
      fetch_head<Pair::kWaves>(stage[0], op.forward.query, span, query_of(index), head_of(index), size);
      fetch_head<Pair::kWaves>(stage[1], op.d_output, span, query_of(index), head_of(index), size);
    };
    // Each thread also brings a start, one step ahead. Queries past the sample's end are zeros, and add nothing.
    const int start_role = thread_index() / kStep % 2;
    const auto load_start = [&](int index) {
      const int query = query_of(index) + thread_index() % kStep;
      return query < span.length ? load_note(start_role, head_of(index), span.sample_start + query) : 0;
    };
    const auto keep_start = [&](int index, float note) {
      if (thread_index() < 2 * kStep)
        shared.starts[index % 2][start_role][thread_index() % kStep] = start_of(start_role, note);
    };
    keep_start(0, load_start(0));

    const int role = Pair::role();
    const int first = span.first + Pair::own_row();
    Tile gradient[Pair::kRowTiles][Size / kTile] = {};
    stream_steps(shared.matrices.stages, group * steps, fetch, [&](int index, typename Pair::Stage& stage) {
      const float note = load_start(index + 1);
      const Region region{query_of(index), kStep, first, Pair::kRows, window};
      typename Pair::Scores scores;
      for_each_value(scores, [&](float& score, Element e) { score = shared.starts[index % 2][role][e.column]; });
      const bool is_seen = !region.is_hidden() && first < span.length;
      if (is_seen) pair.multiply(scores, stage);
      if (is_seen && role == 0) {
        if (region.is_partly_hidden()) {
          for_each_value(scores, [&](float& score, Element e) {
            if (!sees(region.first_query + e.column, first + e.row, window)) score = -INFINITY;
          });
        }
        exponentiate(scores);
        pair.offer(scores);
      }
      barrier();
      if (is_seen && role == 1) pair.multiply_by_offer(scores);
      if (is_seen) add_weighted(gradient, scores, stage[1 - role]);
      keep_start(index + 1, note);
    });
    for_each_value(gradient, [&](float& value, Element /*e*/) { value *= role == 0 ? 1 : op.forward.scale; });
    store_rows(gradient, role == 0 ? op.d_value : op.d_key, span, first, key_head * size, size);
  }
};

/// Both sweeps in one launch. The keys' blocks take longest and come first, so that the queries' fill the gaps.
template <int Size>
struct BackwardKernel {
  using Pair = typename KeySweep<Size>::Pair;
  static constexpr int kWaves = Pair::kWaves;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;

  union Shared {
    typename Pair::Shared for_keys;
    typename QuerySweep<Size>::Pair::Shared for_queries;
  };

  KeySweep<Size> keys;
  QuerySweep<Size> queries;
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
                          1 / static_cast<float>(group),
                          static_cast<int>(forward.window)};
  with_head_size(forward, [&]<int Size>() {
    const int64_t slots = slot_count(forward, BackwardKernel<Size>::Pair::kSpanRows);
    const auto key_blocks = static_cast<int>(slots * forward.key_heads());
    launch_tiled(call, key_blocks + slots * forward.query_heads(),
                 BackwardKernel<Size>{{operands}, {operands}, key_blocks});
  });
}

}  // namespace burnish::gpu
