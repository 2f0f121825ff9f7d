// The serial part of the scan, in both directions; see scan.h. The columns of a state are independent, and a wave keeps
// sixteen of them in its registers through a whole sample. It holds them, and all that it makes of them, transposed, so
// that each result is the next product's left operand and waves hand nothing to each other.
#include "backends/gpu/scan.h"

namespace burnish::gpu {
namespace {

using StateTiles = Tile[1][kKeyTiles];
using TokenTiles = Tile[1][kScanTiles];

BURNISH_DEVICE void scale_tokens(TokenTiles& tiles, const float* factors, float sign = 1) {
  for_each_value(tiles, [&](float& value, Element e) { value *= sign * factors[e.column]; });
}

/// sums += weights R, where right(k, j) gives the tiles of a triangular R.
template <bool Upper, typename Right>
BURNISH_DEVICE void add_triangular(TokenTiles& sums, const TokenTiles& weights, Right right) {
  BURNISH_UNROLL
  for (int k = 0; k < kScanTiles; ++k) {
    const LeftTile left = to_left(weights[0][k]);
    BURNISH_UNROLL
    for (int j = 0; j < kScanTiles; ++j) {
      if (Upper ? j >= k : j <= k) multiply_add(sums[0][j], left, right(k * kTile, j * kTile));
    }
  }
}

BURNISH_DEVICE void store_state(StateTiles& state, BFloat16* to) {
  const bool has_pairs = Tile::column(1) == Tile::column(0) + 1 && Tile::slot(1) == Tile::slot(0);
  for_each_value(state, [&](float value, Element e) {
    BFloat16* place = to + place_in_state(e.row, Tile::column(e.v)) + e.j * kTile * kTile;
    if (!has_pairs) return store(value, place);
    if (e.v % 2 == 0) *reinterpret_cast<uint32_t*>(place) = pack_bfloat16(value, state[0][e.j].values[e.v | 1]);
  });
}

template <bool Backward>
struct SweepKernel {
  static constexpr int kWaves = kSweptColumns / kTile;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kResident = 3;
  using Values = SharedMatrix<kScanTokens, kSweptColumns>;
  using Triangles = SharedMatrix<kScanTokens, kTriangleColumns>;

  struct Shared {
    HeadMatrix keys;
    HeadMatrix queries;
    Values values;  ///< From `input`. Each lane replaces those that it read with its results.
    Triangles triangles;
    float factors[Factor::kLog + 1][kScanTokens];

    BURNISH_DEVICE BFloat16* own(Element e) { return values.at(e.column, wave_index() * kTile + e.row); }
    BURNISH_DEVICE void leave(TokenTiles& results) {
      for_each_value(results, [&](float value, Element e) { store(value, own(e)); });
    }
  };

  Scan scan;
  Tensor input;   ///< V or dO
  Tensor result;  ///< O, N or dV
  Tensor kept;    ///< For the states, or absent.

  BURNISH_DEVICE bool uses_queries() const { return Backward || kept.data == nullptr; }

  /// All but the keys and the factors, which the chunk before needs to its end.
  BURNISH_DEVICE void fetch_early(Shared& shared, ScanChunk chunk, int head, int column) const {
    shared.values.template fetch<kMaxThreads>(input, chunk.token, column, chunk.count);
    if (uses_queries()) scan.fetch_keys<kMaxThreads>(shared.queries, scan.op.query, chunk, head);
    constexpr int kRowThreads = 2;
    for (int row = thread_index() / kRowThreads; row < kScanTokens; row += kMaxThreads / kRowThreads) {
      const int first = thread_index() % kRowThreads * kChunk;
      const BFloat16* from = at<BFloat16>(scan.triangles, chunk.token + row, head * kTriangleColumns + first);
      BURNISH_UNROLL
      for (int j = 0; j < kTriangleColumns; j += kRowThreads * kChunk)
        copy_async(shared.triangles.at(row, first + j), from + j, row < chunk.count);
    }
  }

  /// Leaves the results, and gives the weights with which the keys are still to be added to the state.
  BURNISH_DEVICE void step_forward(Shared& shared, StateTiles& state, float decay, TokenTiles& updates) const {
    const auto of_state = [&](int /*i*/, int k) { return to_left(state[0][k]); };
    TokenTiles errors = {};
    TokenTiles outputs = {};
    add_scores(errors, of_state, shared.keys);
    if (uses_queries()) add_scores(outputs, of_state, shared.queries);
    for_each_value(state, [&](float& value, Element /*e*/) { value *= decay; });
    for_each_value(errors, [&](float& value, Element e) {
      value = load(shared.own(e)) - shared.factors[Factor::kReads][e.column] * value;
    });
    add_triangular<true>(updates, errors, [&](int k, int j) {
      return load_right_transposed(shared.triangles.at(j, k), Triangles::kStride);
    });
    if (uses_queries()) {
      scale_tokens(outputs, shared.factors[Factor::kAnswers]);
      add_triangular<true>(outputs, updates, [&](int k, int j) {
        return load_right(shared.triangles.at(k, j + kTile), Triangles::kStride);
      });
      shared.leave(outputs);
    } else {
      shared.leave(updates);
    }
    scale_tokens(updates, shared.factors[Factor::kWrites]);
  }

  BURNISH_DEVICE void step_backward(Shared& shared, StateTiles& d_state, float decay, TokenTiles& d_values) const {
    TokenTiles d_updates = {};
    add_scores(d_updates, [&](int /*i*/, int k) { return to_left(d_state[0][k]); }, shared.keys);
    scale_tokens(d_updates, shared.factors[Factor::kWrites]);
    TokenTiles d_outputs;
    for_each_value(d_outputs, [&](float& value, Element e) { value = load(shared.own(e)); });
    add_triangular<false>(d_updates, d_outputs, [&](int k, int j) {
      return load_right_transposed(shared.triangles.at(j, k + kTile), Triangles::kStride);
    });
    for_each_value(d_state, [&](float& value, Element /*e*/) { value *= decay; });
    scale_tokens(d_outputs, shared.factors[Factor::kAnswers]);
    add_weighted(d_state, d_outputs, shared.queries);
    add_triangular<false>(d_values, d_updates,
                          [&](int k, int j) { return load_right(shared.triangles.at(k, j), Triangles::kStride); });
    shared.leave(d_values);
    scale_tokens(d_values, shared.factors[Factor::kReads], -1);
  }

  /// Calls visit(value, its place) for the wave's part of the state between passes.
  template <typename Visit>
  BURNISH_DEVICE void for_carried(StateTiles& state, float* carried, Visit visit) const {
    for_each_value(state, [&](float& value, Element e) {
      if (e.j * kTile < scan.shape.key_size) visit(value, carried[e.column * scan.shape.value_size + e.row]);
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
    const auto chunk_of = [&](int step) { return chunk_at(span, (Backward ? steps - 1 - step : step) * kScanTokens); };
    fetch_early(shared, chunk_of(0), head, column);

    StateTiles state = {};
    if (!Backward && goes_on(scan.op.carry, sample)) {
      for_carried(state, carried_state(scan.op.carry, shape, sample, head) + own_column,
                  [](float& value, float carried) { value = carried; });
    }
    for (int step = 0; step < steps; ++step) {
      const ScanChunk chunk = chunk_of(step);
      scan.fetch_keys<kMaxThreads>(shared.keys, scan.op.key, chunk, head);
      scan.fetch_factors<kMaxThreads>(shared.factors, chunk, head);
      commit_copies();
      if (kept.data != nullptr && step > 0)
        store_state(state, scan.state_in(kept, chunk.token + (Backward ? kScanTokens : 0), head, own_column));
      wait_for_copies<0>();
      barrier();

      const float decay = fast_exp2(shared.factors[Factor::kLog][chunk.count - 1]);
      TokenTiles weights = {};
      if constexpr (Backward) {
        step_backward(shared, state, decay, weights);
      } else {
        step_forward(shared, state, decay, weights);
      }
      barrier();

      // A thread writes out the very places that it then fetches into.
      Values::template for_own_chunks<kMaxThreads>([&](int row, int j, int /*own_row*/) {
        if (row >= chunk.count) return;
        *reinterpret_cast<Stored<BFloat16>*>(at<BFloat16>(result, chunk.token + row, column + j)) =
            *reinterpret_cast<const Stored<BFloat16>*>(shared.values.at(row, j));
      });
      if (step + 1 < steps) fetch_early(shared, chunk_of(step + 1), head, column);
      add_weighted(state, weights, shared.keys);
      barrier();
    }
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
