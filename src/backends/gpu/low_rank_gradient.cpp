#include "backends/gpu/low_rank_job.h"

namespace burnish::gpu {
namespace {

/// Each wave has 32 of the strip's columns, and its sums stay in registers all along the span.
template <int Ranks, bool Projects>
struct GradientKernel {
  static constexpr int kWaves = kSweepWaves;
  static constexpr int kMaxThreads = kSweepThreads;
  static constexpr int kWaveColumns = kGradientStrip / kWaves;
  static constexpr int kRankTiles = Ranks / kTile;
  using Wide = SharedMatrix<kGradientStep, kGradientStrip>;
  using Thin = SharedMatrix<kGradientStep, Ranks>;
  using Matrix = SharedMatrix<Projects ? kGradientStrip : 1, Ranks>;
  using Sums = Tile[kWaveColumns / kTile][kRankTiles];

  struct Shared {
    Wide wide[kStreamStages];
    Thin thin[kStreamStages];
    Matrix matrix;
  };

  Job job;

  /// Each wave takes one tile of the step's projection, as far as there are any.
  BURNISH_DEVICE void project(Wide& wide, Matrix& matrix, const Patch& patch, int first) const {
    const int row = wave_index() * kTile % kGradientStep;
    const int rank = wave_index() * kTile / kGradientStep * kTile;
    if (rank >= Ranks || rank >= patch.ranks) return;
    Tile sums{};
    BURNISH_UNROLL
    for (int k = 0; k < kGradientStrip; k += kTile) {
      multiply_add(sums, load_left(wide.at(row, k), Wide::kStride), load_right(matrix.at(k, rank), Matrix::kStride));
    }
    const Share& share = patch.share;
    const int64_t part_row = int64_t{patch.strip} * job.tokens + patch.first_token + first + row;
    store_tile(sums, share.projection_parts + part_row * share.ranks + rank, share.ranks, patch.tokens - first - row);
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Patch patch = job.patch();
    const Share& share = patch.share;
    const auto fetch_step = [&](int first, int stage) {
      const int token = patch.first_token + first;
      if (const int tokens = patch.tokens - first; tokens > 0) {
        shared.wide[stage].template fetch<kMaxThreads>(share.wide, token, patch.first_column, tokens, patch.columns);
        shared.thin[stage].template fetch<kMaxThreads>(share.thin, token, patch.first_rank, tokens, patch.ranks);
      }
      commit_copies();
    };
    if (Projects)
      shared.matrix.template fetch<kMaxThreads>(share.matrix, patch.first_column, 0, patch.columns, patch.ranks);
    constexpr int kAhead = kStreamStages - 1;
    if (kAhead > 0) fetch_step(0, 0);

    Sums sums = {};
    for (int first = 0, stage = 0; first < patch.tokens; first += kGradientStep, stage ^= kAhead) {
      const OwnMasks<Wide> masks(job, share, patch.first_token + first);
      fetch_step(first + kAhead * kGradientStep, stage ^ kAhead);
      wait_for_copies<kAhead>();
      masks.apply(shared.wide[stage], patch.first_column);
      barrier();
      if constexpr (Projects) project(shared.wide[stage], shared.matrix, patch, first);
      add_to_gradient(sums, shared.wide[stage], shared.thin[stage]);
      barrier();
    }
    store_gradient_part(sums, share, patch, job.on_input);
  }
};

}  // namespace

void sweep_for_gradient(const Call& call, const Job& job) {
  if (job.shares[0].projection) {
    if (job.block_ranks == 16) return launch_sweep<GradientKernel<16, true>>(call, job);
    return launch_sweep<GradientKernel<kMostFusedRanks, true>>(call, job);
  }
  if (job.block_ranks == 16) return launch_sweep<GradientKernel<16, false>>(call, job);
  if (job.block_ranks == 32) return launch_sweep<GradientKernel<32, false>>(call, job);
  launch_sweep<GradientKernel<64, false>>(call, job);
}

}  // namespace burnish::gpu
