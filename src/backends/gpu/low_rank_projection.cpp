#include "backends/gpu/low_rank_job.h"

namespace burnish::gpu {
namespace {

/// Each wave has 16 of the span's tokens, and its sums stay in registers all along the strip.
template <int Ranks, bool OnInput>
struct ProjectionKernel {
  static constexpr int kWaves = kSweepWaves;
  static constexpr int kMaxThreads = kSweepThreads;
  static constexpr int kStages = kStreamStages == 1 ? 2 : (Ranks <= 32 ? 4 : 3);  // As many as fit.
  using Wide = SharedMatrix<kProjectionSpan, kProjectionStep>;
  using Matrix =
      std::conditional_t<OnInput, SharedMatrix<Ranks, kProjectionStep>, SharedMatrix<kProjectionStep, Ranks>>;

  struct Shared {
    Wide wide[kStages];
    Matrix matrix[kStages];
  };

  Job job;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Patch patch = job.patch();
    const Share& share = patch.share;
    const int steps = ceil_div(patch.columns, kProjectionStep);
    const auto fetch_step = [&](int step) {
      const int column = patch.first_column + step * kProjectionStep;
      const int columns = patch.columns - step * kProjectionStep;
      if (step < steps) {
        shared.wide[step % kStages].template fetch<kMaxThreads>(share.wide, patch.first_token, column, patch.tokens,
                                                                columns);
        Matrix& matrix = shared.matrix[step % kStages];
        if (OnInput) matrix.template fetch<kMaxThreads>(share.matrix, patch.first_rank, column, patch.ranks, columns);
        if (!OnInput) matrix.template fetch<kMaxThreads>(share.matrix, column, patch.first_rank, columns, patch.ranks);
      }
      commit_copies();
    };
    for (int step = 0; step < kStages - 1; ++step) fetch_step(step);

    const OwnMasks<Wide> masks(job, share, patch.first_token);
    const int row = wave_index() * kTile;
    Tile sums[Ranks / kTile] = {};
    for (int step = 0; step < steps; ++step) {
      Wide& wide = shared.wide[step % kStages];
      Matrix& matrix = shared.matrix[step % kStages];
      wait_for_copies<kStages - 2>();
      masks.apply(wide, patch.first_column + step * kProjectionStep);
      barrier();  // It also shows that every wave has finished with the stage that is fetched next.
      fetch_step(step + kStages - 1);
      BURNISH_UNROLL
      for (int k = 0; k < kProjectionStep; k += kTile) {
        const LeftTile left = load_left(wide.at(row, k), Wide::kStride);
        BURNISH_UNROLL
        for (int j = 0; j < Ranks; j += kTile) {
          if (Ranks > kMostFusedRanks && j >= patch.ranks) continue;
          multiply_add(sums[j / kTile], left,
                       OnInput ? load_right_transposed(matrix.at(j, k), Matrix::kStride)
                               : load_right(matrix.at(k, j), Matrix::kStride));
        }
      }
    }
    const int token = patch.first_token + row;
    BURNISH_UNROLL
    for (int j = 0; j < Ranks; j += kTile) {
      if (j >= patch.ranks) continue;
      Tile& tile = sums[j / kTile];
      const int rank = patch.first_rank + j;
      if (job.has_whole_rows()) {
        BURNISH_UNROLL
        for (float& value : tile.values) value *= share.scale;
        store_tile(tile, at<BFloat16>(share.projection, token, rank), share.projection.stride, patch.tokens - row);
      } else {
        float* part = share.projection_parts + (int64_t{patch.strip} * job.tokens + token) * share.ranks + rank;
        store_tile(tile, part, share.ranks, patch.tokens - row);
      }
    }
  }
};

}  // namespace

void sweep_for_projection(const Call& call, const Job& job) {
  if (!job.on_input) return launch_sweep<ProjectionKernel<64, false>>(call, job);  // Lower ranks are fused.
  if (job.block_ranks == 16) return launch_sweep<ProjectionKernel<16, true>>(call, job);
  if (job.block_ranks == 32) return launch_sweep<ProjectionKernel<32, true>>(call, job);
  launch_sweep<ProjectionKernel<64, true>>(call, job);
}

}  // namespace burnish::gpu
