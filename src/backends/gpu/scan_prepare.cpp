// T, P and the factors of each chunk; see scan.h. The value heads of a key head share K Kᵀ and K Qᵀ, and are taken two
// at a time. A wave has a row of tiles of the triangles, and for the inversion a thread has a row.
#include "backends/gpu/gain.h"
#include "backends/gpu/scan.h"

namespace burnish::gpu {
namespace {

struct PrepareKernel {
  static constexpr int kWaves = kScanTiles;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kResident = 3;
  static constexpr int kHeads = 2;
  static constexpr int kRowTiles = Triangles::kColumns / kTile;
  static constexpr int kStride = kScanTokens + 4;
  /// A smaller decay is zero too, and would only cost G its precision.
  static constexpr float kLeastLog = -128;
  /// Beyond this, what the odds multiply has become zero.
  static constexpr float kGreatestOdds = 1e30F;

  struct Shared {
    union {
      HeadMatrix inputs[2];                                     ///< The queries and the keys.
      Quad<float> couplings[kHeads][kScanTokens][kStride / 4];  ///< L·β
    };
    float scales[2][kScanTokens];  ///< q and k
    float logs[kHeads][kScanTokens];
    float strengths[kHeads][kScanTokens];
    float odds[kHeads][kScanTokens];
  };

  Scan scan;

  /// By one thread for each query and key.
  BURNISH_DEVICE void find_scales(Shared& shared) const {
    const int input = thread_index() / kScanTokens;
    const int row = thread_index() % kScanTokens;
    float squares = 0;
    BURNISH_UNROLL_BY(4)
    for (int column = 0; column < kMaxStateSize; column += kChunk) {
      const Chunk x = load_chunk(shared.inputs[input].at(row, column));
      squares += dot(x, x);
    }
    shared.scales[input][row] = op::inverse_length(squares) * (input == 0 ? scan.shape.query_factor() : 1);
  }

  /// For the heads from `first_head`, by one group each, with two tokens to a lane.
  BURNISH_DEVICE void find_gates(Shared& shared, ScanChunk chunk, int first_head, int count) const {
    const int slot = group_index();
    if (slot >= count) return;
    float logs[2];
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      const int i = 2 * lane_index() + n;
      const int token = chunk.token + least(i, chunk.count - 1);
      const float strength = value_at(scan.op.strength, token, first_head + slot);
      const float log = kLog2E * decay_of(scan.op, token, first_head + slot).log();
      logs[n] = i >= chunk.count ? 0 : (log < kLeastLog ? kLeastLog : log);
      const float odds = fast_exp2(-kLog2E * strength);
      shared.odds[slot][i] = fminf(odds, kGreatestOdds);
      shared.strengths[slot][i] = fast_reciprocal(1 + odds);
    }
    const float before = prefix_sum(logs[0] + logs[1]);
    shared.logs[slot][2 * lane_index()] = before + logs[0];
    shared.logs[slot][2 * lane_index() + 1] = before + logs[0] + logs[1];
  }

  /// By the thread that has token i.
  BURNISH_DEVICE void write_factors(Shared& shared, ScanChunk chunk, int head, int slot, int i) const {
    const float query = shared.scales[0][i];
    const float key = shared.scales[1][i];
    const float log = shared.logs[slot][i];
    float* first = at<float>(scan.factors, head * Factor::Count, chunk.token + i);
    const auto factor = [&](int index) -> float& { return first[index * scan.factors.stride]; };
    factor(Factor::Reads) = key * fast_exp2(log);
    factor(Factor::Answers) = query * fast_exp2(log);
    factor(Factor::Writes) = key * fast_exp2(shared.logs[slot][chunk.count - 1] - log);
    factor(Factor::Log) = log;
    factor(Factor::Query) = query;
    factor(Factor::Key) = key;
    factor(Factor::Odds) = shared.odds[slot][i];
  }

  /// The wave's tile n of the triangles is of K Kᵀ up to the diagonal, and from there on of K Qᵀ.
  static BURNISH_DEVICE bool is_of_keys(int n) { return n <= wave_index(); }
  static BURNISH_DEVICE int left_of(int n) { return (is_of_keys(n) ? n : n - 1) * kTile; }

  /// Makes the wave's tiles, with q and k, and zeros outside the triangles.
  static BURNISH_DEVICE void multiply_inputs(Shared& shared, Tile (&products)[1][kRowTiles]) {
    const int top = wave_index() * kTile;
    BURNISH_UNROLL_BY(2)
    for (int k = 0; k < kMaxStateSize; k += kTile) {
      const LeftTile left = load_left(shared.inputs[1].at(top, k), HeadMatrix::kStride);
      BURNISH_UNROLL
      for (int n = 0; n < kRowTiles; ++n) {
        const BFloat16* right = shared.inputs[is_of_keys(n) ? 1 : 0].at(left_of(n), k);
        multiply_add(products[0][n], left, load_right_transposed(right, HeadMatrix::kStride));
      }
    }
    barrier();  // The scales are there, and the inputs' room is free.
    for_each_value(products, [&](float& value, Element e) {
      const int j = left_of(e.j) + Tile::column(e.v);
      value *= shared.scales[1][top + e.row] * shared.scales[is_of_keys(e.j) ? 1 : 0][j];
      if (is_of_keys(e.j) != (j < top + e.row)) value = 0;
    });
  }

  /// Leaves L·β in shared memory, and writes Pᵀ.
  BURNISH_DEVICE void weigh(Shared& shared, Tile (&products)[1][kRowTiles], ScanChunk chunk, int head, int slot) const {
    const int top = wave_index() * kTile;
    Tile tiles[1][kRowTiles];
    for_each_value(tiles, [&](float& value, Element e) {
      const int j = left_of(e.j) + Tile::column(e.v);
      value = products[0][e.j].values[e.v] * fast_exp2(-fabsf(shared.logs[slot][top + e.row] - shared.logs[slot][j]));
    });
    BURNISH_UNROLL
    for (int n = 0; n < kRowTiles; ++n) {
      if (is_of_keys(n)) {
        BURNISH_UNROLL
        for (int v = 0; v < Tile::kValues; ++v)
          tiles[0][n].values[v] *= shared.strengths[slot][n * kTile + Tile::column(v)];
        store_tile(tiles[0][n], shared.couplings[slot][top][n * kTile / 4].values, kStride, kTile);
      } else {
        store_tile(tiles[0][n], scan.triangles_of(chunk.token + top, head) + n * kTile, Triangles::kStride,
                   chunk.count - top);
      }
    }
  }

  /// Solves t (I + L·β) = β[row] e[row] by substitution, from the right, and writes t.
  BURNISH_DEVICE void invert(Shared& shared, ScanChunk chunk, int head, int slot, int row) const {
    Chunk t[kScanTokens / kChunk];
    const auto entry = [&](int j) -> float& { return t[j / kChunk][j % kChunk]; };
    BFloat16* to = scan.triangles_of(chunk.token + row, head);
    const float strength = shared.strengths[slot][row];
    BURNISH_UNROLL
    for (int j = 0; j < kScanTokens; ++j) entry(j) = j == row ? strength : 0;
    BURNISH_UNROLL
    for (int tile = kScanTiles - 1; tile >= 0; --tile) {
      if (tile * kTile > row) continue;
      BURNISH_UNROLL
      for (int n = kTile - 1; n >= 0; --n) {
        const int k = tile * kTile + n;
        BURNISH_UNROLL
        for (int first = kScanTokens - 4; first >= 0; first -= 4) {
          if (first >= k) continue;
          const Quad<float> couplings = shared.couplings[slot][k][first / 4];
          BURNISH_UNROLL
          for (int j = 0; j < 4; ++j) {
            if (first + j < k) entry(first + j) = fmaf(-entry(k), couplings.values[j], entry(first + j));
          }
        }
      }
      BURNISH_UNROLL
      for (int half = 0; half < 2; ++half) store_chunk(t[2 * tile + half], to + tile * kTile + half * kChunk);
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Span span = scan.block_span();
    if (span.first >= span.length || span.length <= scan.longest_left_out) return;
    const ScanChunk chunk = chunk_at(span, span.first);
    const int first_head = scan.block_first_head();
    auto& [queries, keys] = shared.inputs;
    scan.fetch_keys<kMaxThreads>(queries, scan.op.query, chunk, first_head);
    scan.fetch_keys<kMaxThreads>(keys, scan.op.key, chunk, first_head);
    commit_copies();

    Tile products[1][kRowTiles] = {};
    BURNISH_UNROLL_BY(1)
    for (int member = 0; member < scan.shape.group; member += kHeads) {
      const int head = first_head + member;
      const int count = least(kHeads, scan.shape.group - member);
      if (member > 0) barrier();
      find_gates(shared, chunk, head, count);
      wait_for_copies<0>();
      barrier();
      if (member == 0) {
        if (thread_index() < 2 * kScanTokens) find_scales(shared);
        multiply_inputs(shared, products);
      }
      BURNISH_UNROLL_BY(1)
      for (int slot = 0; slot < count; ++slot) weigh(shared, products, chunk, head + slot, slot);
      barrier();
      const int slot = thread_index() / kScanTokens;
      const int row = thread_index() % kScanTokens;
      if (slot >= count || row >= chunk.count) continue;
      write_factors(shared, chunk, head + slot, slot, row);
      invert(shared, chunk, head + slot, slot, row);
    }
  }
};

}  // namespace

void prepare_chunks(const Call& call, const Scan& scan) {
  launch_tiled(call, scan.chunk_blocks(), PrepareKernel{scan});
}

}  // namespace burnish::gpu
