// A GLU that also does its adapters' sweeps (see low_rank_job.h). Its results pass through shared memory on their way
// out, so the adapters need not read them again.
#pragma once

#include <algorithm>

#include "backends/gpu/glu.h"
#include "backends/gpu/low_rank_job.h"

namespace burnish::gpu {

/// A block's gradients stay in registers, so its strip has this many columns over the rank for each wave.
inline constexpr int kWaveStripValues = 512;

/// Share i of the job is on value i of the work. Each result has a projection, and in backward each value a gradient.
/// Without `SharedBytes`, it takes as much as the GPU has.
template <typename Work, int Ranks, int Waves = kSweepWaves, int SharedBytes = 0>
struct AdaptedGluKernel {
  static constexpr bool kIsBackward = Work::kResults > 1;
  static constexpr int kShares = kIsBackward ? 3 : 1;
  static constexpr int kWaves = Waves;
  static constexpr int kMaxThreads = Waves * kWaveLanes;
  static constexpr int kResident = kResidentBlocks * kSweepWaves / Waves;
  static constexpr int kStripValues = Waves * kWaveStripValues;
  static constexpr int kStrip = kStripValues / Ranks;
  static constexpr int kRankTiles = Ranks / kTile;
  static constexpr int kRowThreads = kStrip / kChunk;
  using Wide = SharedMatrix<kTile, kStrip>;
  using Thin = SharedMatrix<kIsBackward ? kTile : 1, Ranks>;
  using Matrix = SharedMatrix<Ranks, kStrip>;
  using Sums = Tile[kStrip / kWaves / kTile][kRankTiles];

  /// A tile of tokens. Each thread replaces the inputs that it fetched with its values.
  struct Stage {
    Wide wide[Work::kInputs];
    Thin thin[kShares];
  };
  static constexpr int kRoom = SharedBytes > 0 ? SharedBytes : kSharedBytes;
  static constexpr int kStages = std::min<int>(4, (kRoom - Work::kResults * sizeof(Matrix)) / sizeof(Stage));

  struct Shared {
    Stage stages[kStages];
    Matrix matrices[Work::kResults];  ///< Pᵀ
  };

  Work work;
  Job job;

  static BURNISH_DEVICE int own_column() { return thread_index() % kRowThreads * kChunk; }

  template <typename Visit>
  static BURNISH_DEVICE void for_own_rows(Visit visit) {
    constexpr int kRows = kMaxThreads / kRowThreads;
    BURNISH_UNROLL
    for (int first = 0; first < kTile; first += kRows) {
      if (const int row = first + thread_index() / kRowThreads; kRows <= kTile || row < kTile) visit(row);
    }
  }

  BURNISH_DEVICE void fetch(Stage& stage, const Patch& patch, int first) const {
    const int token = patch.first_token + first;
    if (const int tokens = patch.tokens - first; tokens > 0) {
      for_own_rows([&](int row) {
        BURNISH_UNROLL
        for (int i = 0; i < Work::kInputs; ++i) {
          copy_async(stage.wide[i].at(row, own_column()),
                     at<BFloat16>(work.input(i), token + row, patch.first_column + own_column()),
                     row < tokens && own_column() < patch.columns);
        }
      });
      if constexpr (kIsBackward) {
        BURNISH_UNROLL
        for (int i = 0; i < kShares; ++i)
          stage.thin[i].template fetch<kMaxThreads>(job.shares[i].thin, token, 0, tokens, job.shares[i].ranks);
      }
    }
    commit_copies();
  }

  /// Calls write(values, token, whether the chunk is inside the matrix).
  template <typename Write>
  BURNISH_DEVICE void compute(Stage& stage, const Patch& patch, int first, Write write) const {
    for_own_rows([&](int row) {
      typename Work::Inputs inputs;
      BURNISH_UNROLL
      for (int i = 0; i < Work::kInputs; ++i)
        inputs.of[i] = *reinterpret_cast<const Stored<BFloat16>*>(stage.wide[i].at(row, own_column()));
      const auto values = work.compute(inputs);
      write(values, patch.first_token + first + row, first + row < patch.tokens && own_column() < patch.columns);
      BURNISH_UNROLL
      for (int i = 0; i < kShares; ++i) store_chunk(values.of[i], stage.wide[i].at(row, own_column()));
    });
  }

  /// Rounds the strip's part of the adapter's own fp32 matrix: `a` in forward, and `b` in backward.
  static BURNISH_DEVICE void round_to(Matrix& matrix, const Tensor& from, const Patch& patch) {
    const auto ranks = static_cast<int>(kIsBackward ? from.columns : from.rows);
    BURNISH_UNROLL
    for (int first = 0; first < kStripValues; first += kMaxThreads) {
      const int index = first + thread_index();
      const int rank = kIsBackward ? index % Ranks : index / kStrip;
      const int column = kIsBackward ? index / Ranks : index % kStrip;
      const int of_wide = patch.first_column + column;
      const float* value = kIsBackward ? at<float>(from, of_wide, rank) : at<float>(from, rank, of_wide);
      store(rank < ranks && column < patch.columns ? *value : 0, matrix.at(rank, column));
    }
  }

  /// The waves take turns at the step's few tiles of the projections.
  BURNISH_DEVICE void project(Stage& stage, Shared& shared, const Patch& patch, int first) const {
    constexpr int kTiles = Work::kResults * kRankTiles;
    const int tile = (wave_index() + first / kTile * kTiles) % kWaves;
    if (tile >= kTiles) return;
    const int index = tile / kRankTiles;
    const int rank = tile % kRankTiles * kTile;
    const Share& share = job.shares[index];
    if (rank >= share.ranks) return;
    constexpr int kChains = Waves / kSweepWaves;  // The other waves wait for this one, so it takes no longer.
    Tile sums[kChains] = {};
    BURNISH_UNROLL_BY(8)
    for (int start = 0; start < kStrip; start += kChains * kTile) {
      BURNISH_UNROLL
      for (int i = 0, k = start; i < kChains; ++i, k += kTile) {
        multiply_add(sums[i], load_left(stage.wide[index].at(0, k), Wide::kStride),
                     load_right_transposed(shared.matrices[index].at(rank, k), Matrix::kStride));
      }
    }
    BURNISH_UNROLL
    for (int v = Tile::kValues; v < kChains * Tile::kValues; ++v)
      sums[0].values[v % Tile::kValues] += sums[v / Tile::kValues].values[v % Tile::kValues];
    const int64_t part_row = int64_t{patch.strip} * job.tokens + patch.first_token + first;
    store_tile(sums[0], share.projection_parts + part_row * share.ranks + rank, share.ranks, patch.tokens - first);
  }

  static constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;

  BURNISH_DEVICE void fetch_step(Shared& shared, const Patch& patch, int step) const {
    fetch(shared.stages[step % kStages], patch, step * kTile);
  }

  BURNISH_DEVICE void start(Shared& shared, const Patch& patch) const {
    for (int step = 0; step < kAhead; ++step) fetch_step(shared, patch, step);
    BURNISH_UNROLL
    for (int i = 0; i < Work::kResults; ++i) round_to(shared.matrices[i], job.shares[i].matrix, patch);
  }

  BURNISH_DEVICE void sweep(Sums (&sums)[kShares], Shared& shared, const Patch& patch, int step) const {
    Stage& stage = shared.stages[step % kStages];
    project(stage, shared, patch, step * kTile);
    if constexpr (kIsBackward) {
      BURNISH_UNROLL
      for (int i = 0; i < kShares; ++i) add_to_gradient(sums[i], stage.wide[i], stage.thin[i]);
    }
  }

  BURNISH_DEVICE void store_gradients(Sums (&sums)[kShares], const Patch& patch) const {
    if constexpr (kIsBackward) {
      BURNISH_UNROLL
      for (int i = 0; i < kShares; ++i) store_gradient_part(sums[i], job.shares[i], patch, i == Work::kResults);
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Patch patch = job.patch();
    start(shared, patch);
    Sums sums[kShares] = {};
    for (int step = 0; step * kTile < patch.tokens; ++step) {
      wait_for_copies<kAhead - 1>();
      compute(shared.stages[step % kStages], patch, step * kTile, [&](const auto& values, int token, bool is_inside) {
        if (is_inside) store_results(work, values, token, patch.first_column + own_column());
      });
      barrier();  // It also shows that every wave has finished with the stage before.
      if constexpr (kStages > 1) fetch_step(shared, patch, step + kAhead);
      sweep(sums, shared, patch, step);
      if constexpr (kStages == 1) {
        barrier();
        fetch_step(shared, patch, step + 1);
      }
    }
    store_gradients(sums, patch);
  }
};

/// For blocks of so many waves. They lack their spans.
Job job_of(const op::Glu& op, int waves = kSweepWaves);
Job job_of(const op::GluBackward& op, int waves = kSweepWaves);

}  // namespace burnish::gpu
