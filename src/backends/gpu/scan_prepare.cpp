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
  static constexpr int kRowTiles = kTriangleColumns / kTile;
  static constexpr int kStride = kScanTokens + 4;
  /// A smaller decay is zero too, and would only cost G its precision.
  static constexpr float kLeastLog = -128;

  struct Shared {
    union {
      HeadMatrix inputs[2];                                     ///< The queries and the keys.
      Quad<float> couplings[kHeads][kScanTokens][kStride / 4];  ///< L·β
    };
    float scales[2][kScanTokens];  ///< q and k
    float logs[kHeads][kScanTokens];
    float strengths[kHeads][kScanTokens];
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

  /// By one group, with two tokens to a lane.
  BURNISH_DEVICE void find_factors(Shared& shared, ScanChunk chunk, int head, int slot) const {
    float logs[2];
    float strengths[2];
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      const int token = chunk.token + least(2 * lane_index() + n, chunk.count - 1);
      const float log = kLog2E * decay_of(scan.op, token, head).log();
      logs[n] = 2 * lane_index() + n >= chunk.count ? 0 : (log < kLeastLog ? kLeastLog : log);
      strengths[n] = value_at(scan.op.strength, token, head);
    }
    const PrefixSum sum = prefix_sum(logs[0] + logs[1]);
    float log = sum.before;
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      const int i = 2 * lane_index() + n;
      log += logs[n];
      shared.logs[slot][i] = log;
      shared.strengths[slot][i] = op::logistic(strengths[n]);
      if (i >= chunk.count) continue;
      const auto factor = [&](int index) {
        return at<float>(scan.factors, head * Factor::kCount + index, chunk.token + i);
      };
      *factor(Factor::kReads) = shared.scales[1][i] * fast_exp2(log);
      *factor(Factor::kAnswers) = shared.scales[0][i] * fast_exp2(log);
      *factor(Factor::kWrites) = shared.scales[1][i] * fast_exp2(sum.total - log);
      *factor(Factor::kLog) = log;
      *factor(Factor::kQuery) = shared.scales[0][i];
      *factor(Factor::kKey) = shared.scales[1][i];
      *factor(Factor::kOdds) = fast_exp2(fminf(-kLog2E * strengths[n], 100));
    }
  }

  /// Leaves L·β in shared memory, and writes Pᵀ.
  BURNISH_DEVICE void weigh(Shared& shared, Tile (&products)[kRowTiles], ScanChunk chunk, int head, int slot) const {
    const int top = wave_index() * kTile;
    BURNISH_UNROLL
    for (int n = 0; n < kRowTiles; ++n) {
      const bool is_of_keys = n <= wave_index();
      const int left = (is_of_keys ? n : n - 1) * kTile;
      Tile tile[1][1] = {{products[n]}};
      for_each_value(tile, [&](float& value, Element e) {
        const int i = top + e.row;
        const int j = left + e.column;
        const float scale = is_of_keys ? shared.scales[1][j] * shared.strengths[slot][j] : shared.scales[0][j];
        value *= shared.scales[1][i] * scale * fast_exp2(-fabsf(shared.logs[slot][i] - shared.logs[slot][j]));
        if (is_of_keys != (j < i)) value = 0;
      });
      if (is_of_keys) {
        store_tile(tile[0][0], shared.couplings[slot][top][left / 4].values, kStride, kTile);
      } else {
        store_tile(tile[0][0], at<BFloat16>(scan.triangles, chunk.token + top, head * kTriangleColumns + n * kTile),
                   scan.triangles.stride, chunk.count - top);
      }
    }
  }

  /// Solves t (I + L·β) = β[row] e[row] by substitution, from the right, and writes t.
  BURNISH_DEVICE void invert(Shared& shared, ScanChunk chunk, int head, int slot) const {
    const int row = thread_index() % kScanTokens;
    if (row >= chunk.count) return;
    Chunk t[kScanTokens / kChunk];
    const auto entry = [&](int j) -> float& { return t[j / kChunk][j % kChunk]; };
    BFloat16* to = at<BFloat16>(scan.triangles, chunk.token + row, head * kTriangleColumns);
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
    wait_for_copies<0>();
    barrier();

    if (thread_index() < 2 * kScanTokens) find_scales(shared);
    Tile products[kRowTiles] = {};
    BURNISH_UNROLL_BY(2)
    for (int k = 0; k < kMaxStateSize; k += kTile) {
      const LeftTile left = load_left(keys.at(wave_index() * kTile, k), HeadMatrix::kStride);
      BURNISH_UNROLL
      for (int n = 0; n < kRowTiles; ++n) {
        const BFloat16* right = n <= wave_index() ? keys.at(n * kTile, k) : queries.at((n - 1) * kTile, k);
        multiply_add(products[n], left, load_right_transposed(right, HeadMatrix::kStride));
      }
    }

    for (int member = 0; member < scan.shape.group; member += kHeads) {
      const int head = first_head + member;
      const int count = least(kHeads, scan.shape.group - member);
      barrier();
      if (group_index() < count) find_factors(shared, chunk, head + group_index(), group_index());
      barrier();
      BURNISH_UNROLL_BY(1)
      for (int slot = 0; slot < count; ++slot) weigh(shared, products, chunk, head + slot, slot);
      barrier();
      if (const int slot = thread_index() / kScanTokens; slot < count) invert(shared, chunk, head + slot, slot);
    }
  }
};

}  // namespace

void prepare_chunks(const Call& call, const Scan& scan) {
  launch_tiled(call, scan.chunk_blocks(), PrepareKernel{scan});
}

}  // namespace burnish::gpu
