// The serial part of the scan, in both directions; see scan.h. The columns of a state are independent, and a wave keeps
// sixteen of them in its registers through a whole sample. It holds them, and all that it makes of them, transposed, so
// that each result is the next product's left operand and waves hand nothing to each other.
#include "backends/gpu/scan.h"

namespace burnish::gpu {
namespace {

using StateTiles = Tile[1][kKeyTiles];
using TokenTiles = Tile[1][kScanTiles];

BURNISH_DEVICE void scale_tokens(TokenTiles& tiles, const float* factors, float sign = 1) {
  for_each_value(tiles, [&](float& value, Element e) { value *= sign * in_row(factors, e); });
}

/// sums += state headsᵀ
struct Reader {
  TokenTiles& sums;
  HeadMatrix& heads;

  BURNISH_DEVICE void add(const LeftTile& state, int k) const {
    BURNISH_UNROLL
    for (int j = 0; j < kScanTiles; ++j)
      multiply_add(sums[0][j], state, load_right_transposed(heads.at(j * kTile, k * kTile), HeadMatrix::kStride));
  }
};

/// Writes one tile of a state. Where a lane has neighbouring values, it stores them together.
BURNISH_DEVICE void store_state(const Tile& tile, BFloat16* to) {
  const bool has_pairs = Tile::column(1) == Tile::column(0) + 1 && Tile::slot(1) == Tile::slot(0);
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; ++v) {
    BFloat16* place = to + place_in_state(Tile::row(Tile::slot(v)), Tile::column(v));
    if (!has_pairs) {
      store(tile.values[v], place);
    } else if (v % 2 == 0) {
      *reinterpret_cast<uint32_t*>(place) = pack_bfloat16(tile.values[v], tile.values[v | 1]);
    }
  }
}

/// Each tile goes to `kept`, unless that is null, and to all the readers, so that the rounded state needs no registers
/// of its own.
template <typename... Readers>
BURNISH_DEVICE void read_state(const StateTiles& state, BFloat16* kept, Readers... readers) {
  BURNISH_UNROLL
  for (int k = 0; k < kKeyTiles; ++k) {
    const LeftTile left = to_left(state[0][k]);
    if (kept != nullptr) store_state(state[0][k], kept + k * kTile * kTile);
    (readers.add(left, k), ...);
  }
}

/// sums += weights R, where right(k, j) gives the tiles of a triangular R.
template <bool Upper, typename Right>
BURNISH_DEVICE void add_triangular(TokenTiles& sums, const TokenTiles& weights, Right right) {
  BURNISH_UNROLL
  for (int n = 0; n < kScanTiles; ++n) {
    const int k = Upper ? kScanTiles - 1 - n : n;  // Short rows first: a weight's registers go to the next sum.
    const LeftTile left = to_left(weights[0][k]);
    BURNISH_UNROLL
    for (int j = 0; j < kScanTiles; ++j) {
      if (Upper ? j >= k : j <= k) multiply_add(sums[0][j], left, right(k * kTile, j * kTile));
    }
  }
}

template <bool Backward>
struct SweepKernel {
  static constexpr int kWaves = kSweptColumns / kTile;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kResident = 2;
  using Values = SharedMatrix<kScanTokens, kSweptColumns>;

  struct Step {
    Triangles triangles;
    HeadMatrix keys;
    Values values;  ///< From `input`. Each lane replaces those that it read with its results.
    float factors[Factor::Log + 1][kScanTokens];

    BURNISH_DEVICE BFloat16* own(Element e) {
      return values.at(Tile::column(0), wave_index() * kTile + e.row) + from_first(e) * Values::kStride;
    }
    BURNISH_DEVICE void leave(TokenTiles& results) {
      for_each_value(results, [&](float value, Element e) { store(value, own(e)); });
    }
  };
  struct Shared {
    Step steps[kStreamStages];
    HeadMatrix queries;  ///< There is no room for two, so the next are fetched as soon as a step has used these.
  };

  Scan scan;
  Tensor input;   ///< V or dO
  Tensor result;  ///< O, N or dV
  Tensor kept;    ///< For the states, or absent.

  BURNISH_DEVICE bool uses_queries() const { return Backward || kept.data == nullptr; }

  template <typename Release>
  BURNISH_DEVICE void step_forward(Step& step, HeadMatrix& queries, Release release_queries, StateTiles& state,
                                   float decay, BFloat16* kept_state) const {
    TokenTiles errors = {};
    TokenTiles outputs = {};
    if (uses_queries()) {
      read_state(state, nullptr, Reader{errors, step.keys}, Reader{outputs, queries});
      release_queries();
    } else {
      read_state(state, kept_state, Reader{errors, step.keys});
    }
    for_each_value(errors, [&](float& value, Element e) {
      value = load(step.own(e)) - in_row(step.factors[Factor::Reads], e) * value;
    });
    TokenTiles updates = {};
    add_triangular<true>(updates, errors, [&](int k, int j) {
      return load_right_transposed(step.triangles.at(j, k), Triangles::kStride);
    });
    if (uses_queries()) {
      scale_tokens(outputs, step.factors[Factor::Answers]);
      add_triangular<true>(outputs, updates, [&](int k, int j) {
        return load_right(step.triangles.at(k, j + kTile), Triangles::kStride);
      });
      step.leave(outputs);
    } else {
      step.leave(updates);
    }
    scale_tokens(updates, step.factors[Factor::Writes]);
    for_each_value(state, [&](float& value, Element /*e*/) { value *= decay; });
    add_weighted(state, updates, step.keys);
  }

  template <typename Release>
  BURNISH_DEVICE void step_backward(Step& step, HeadMatrix& queries, Release release_queries, StateTiles& d_state,
                                    float decay, BFloat16* kept_state) const {
    TokenTiles d_updates = {};
    read_state(d_state, kept_state, Reader{d_updates, step.keys});
    scale_tokens(d_updates, step.factors[Factor::Writes]);
    TokenTiles d_outputs;
    for_each_value(d_outputs, [&](float& value, Element e) { value = load(step.own(e)); });
    add_triangular<false>(d_updates, d_outputs, [&](int k, int j) {
      return load_right_transposed(step.triangles.at(j, k + kTile), Triangles::kStride);
    });
    for_each_value(d_state, [&](float& value, Element /*e*/) { value *= decay; });
    scale_tokens(d_outputs, step.factors[Factor::Answers]);
    add_weighted(d_state, d_outputs, queries);
    release_queries();
    TokenTiles d_values = {};
    add_triangular<false>(d_values, d_updates,
                          [&](int k, int j) { return load_right(step.triangles.at(k, j), Triangles::kStride); });
    step.leave(d_values);
    scale_tokens(d_values, step.factors[Factor::Reads], -1);
    add_weighted(d_state, d_values, step.keys);
  }

  /// A thread writes out the very places that it next fetches into.
  BURNISH_DEVICE void write_results(Step& step, ScanChunk chunk, int column) const {
    const auto write = [&](int row, int j, int /*own_row*/) {
      const auto results = *reinterpret_cast<const Quad<uint32_t>*>(step.values.at(row, j));
      if (row < chunk.count)
        *reinterpret_cast<Quad<uint32_t>*>(at<BFloat16>(result, chunk.token + row, column + j)) = results;
    };
    Values::template for_own_chunks<kMaxThreads>(write, fresh_thread_index());
  }

  /// Calls visit(value, its place) for the wave's part of the state between passes.
  template <typename Visit>
  BURNISH_DEVICE void for_carried(StateTiles& state, float* carried, Visit visit) const {
    float* own = carried + Tile::column(0) * scan.shape.value_size;
    for_each_value(state, [&](float& value, Element e) {
      if (e.j * kTile < scan.shape.key_size) visit(value, own[from_first(e) * scan.shape.value_size + e.row]);
    });
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const DeltaShape& shape = scan.shape;
    const int parts = shape.heads * shape.value_size / kSweptColumns;
    const int sample = block_index() / parts;
    const int column = block_index() % parts * kSweptColumns;
    const int head = column / shape.value_size;
    const int own_column = column % shape.value_size + wave_index() * kTile;
    const int32_t* starts = at<int32_t>(scan.op.offsets, 0, sample);
    const Span span{starts[0], starts[1] - starts[0], 0, sample};
    if (span.length <= scan.longest_left_out) return;
    const int steps = ceil_div(span.length, kScanTokens);
    const auto chunk_of = [&](int index) {
      return chunk_at(span, (Backward ? steps - 1 - index : index) * kScanTokens);
    };
    const auto fetch_queries = [&](int index) {
      if (index < steps) scan.fetch_keys<kMaxThreads>(shared.queries, scan.op.query, chunk_of(index), head);
      commit_copies();
    };
    const auto fetch = [&](int index, Step& step) {
      if (index >= kStreamStages) write_results(step, chunk_of(index - kStreamStages), column);
      const ScanChunk chunk = chunk_of(index);
      scan.fetch_keys<kMaxThreads>(step.keys, scan.op.key, chunk, head);
      step.values.template fetch<kMaxThreads>(input, chunk.token, column, chunk.count);
      fetch_whole<kMaxThreads>(step.triangles, scan.triangles_of(chunk.token, head), chunk.count);
      scan.fetch_factors<kMaxThreads>(step.factors, chunk, head);
    };

    if (uses_queries()) fetch_queries(0);
    StateTiles state = {};
    if (!Backward && goes_on(scan.op.carry, sample)) {
      for_carried(state, carried_state(scan.op.carry, shape, sample, head) + own_column,
                  [](float& value, float carried) { value = carried; });
    }
    stream_steps(shared.steps, steps, fetch, [&](int index, Step& step, auto fetch_ahead) {
      fetch_ahead();
      const ScanChunk chunk = chunk_of(index);
      const int boundary = chunk.token + (Backward ? kScanTokens : 0);
      BFloat16* kept_state =
          kept.data != nullptr && index > 0 ? scan.state_in(kept, boundary, head, own_column) : nullptr;
      const float decay = fast_exp2(step.factors[Factor::Log][chunk.count - 1]);
      const auto release_queries = [&] {
        barrier();
        fetch_queries(index + 1);
      };
      if constexpr (Backward) {
        step_backward(step, shared.queries, release_queries, state, decay, kept_state);
      } else {
        step_forward(step, shared.queries, release_queries, state, decay, kept_state);
      }
    });
    barrier();
    for (int index = greatest(0, steps - kStreamStages); index < steps; ++index)
      write_results(shared.steps[index % kStreamStages], chunk_of(index), column);
    if (float* carried = carried_state(scan.op.carry, shape, sample, head); !Backward && carried != nullptr)
      for_carried(state, carried + own_column, [](float value, float& place) { place = value; });
  }
};

template <bool Backward>
void sweep(const Call& call, const SweepKernel<Backward>& kernel) {
  launch_tiled(call, kernel.scan.op.samples() * kernel.input.columns / kSweptColumns, kernel);
}

}  // namespace

void sweep_forward(const Call& call, const Scan& scan) {
  sweep<false>(call, {scan, scan.op.value, scan.updates ? scan.updates : scan.op.output, scan.states});
}

void sweep_backward(const Call& call, const Scan& scan, const op::DeltaRuleBackward& op) {
  sweep<true>(call, {scan, op.d_output, op.d_value, scan.d_states});
}

}  // namespace burnish::gpu
