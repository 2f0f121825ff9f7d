// A GLU that also does its adapters' sweeps (see low_rank_job.h). Its results pass through shared memory on their way
// out, so the adapters need not read them again.
#include <algorithm>

#include "backends/gpu/glu.h"
#include "backends/gpu/low_rank_job.h"

namespace burnish::gpu {
namespace {

/// A block's gradients stay in registers, so a strip has this many columns over the rank.
constexpr int kStripValues = 4096;

/// Share i of the job is on value i of the work. Each result has a projection, and in backward each value a gradient.
template <typename Work, int Ranks>
struct AdaptedGluKernel {
  static constexpr bool kIsBackward = Work::kResults > 1;
  static constexpr int kShares = kIsBackward ? 3 : 1;
  static constexpr int kWaves = kSweepWaves;
  static constexpr int kMaxThreads = kSweepThreads;
  static constexpr int kResident = kResidentBlocks;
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
  static constexpr int kStages = std::min<int>(4, (kSharedBytes - Work::kResults * sizeof(Matrix)) / sizeof(Stage));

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

  BURNISH_DEVICE void compute(Stage& stage, const Patch& patch, int first) const {
    for_own_rows([&](int row) {
      typename Work::Inputs inputs;
      BURNISH_UNROLL
      for (int i = 0; i < Work::kInputs; ++i)
        inputs.of[i] = *reinterpret_cast<const Stored<BFloat16>*>(stage.wide[i].at(row, own_column()));
      const auto values = work.compute(inputs);
      if (first + row < patch.tokens && own_column() < patch.columns)
        store_results(work, values, patch.first_token + first + row, patch.first_column + own_column());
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
    Tile sums{};
    BURNISH_UNROLL_BY(8)
    for (int k = 0; k < kStrip; k += kTile) {
      multiply_add(sums, load_left(stage.wide[index].at(0, k), Wide::kStride),
                   load_right_transposed(shared.matrices[index].at(rank, k), Matrix::kStride));
    }
    const int64_t part_row = int64_t{patch.strip} * job.tokens + patch.first_token + first;
    store_tile(sums, share.projection_parts + part_row * share.ranks + rank, share.ranks, patch.tokens - first);
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;
    const Patch patch = job.patch();
    const auto fetch_step = [&](int step) { fetch(shared.stages[step % kStages], patch, step * kTile); };
    for (int step = 0; step < kAhead; ++step) fetch_step(step);
    BURNISH_UNROLL
    for (int i = 0; i < Work::kResults; ++i) round_to(shared.matrices[i], job.shares[i].matrix, patch);

    [[maybe_unused]] Sums sums[kShares] = {};
    for (int step = 0; step * kTile < patch.tokens; ++step) {
      Stage& stage = shared.stages[step % kStages];
      wait_for_copies<kAhead - 1>();
      compute(stage, patch, step * kTile);
      barrier();  // It also shows that every wave has finished with the stage before.
      if constexpr (kStages > 1) fetch_step(step + kAhead);
      project(stage, shared, patch, step * kTile);
      if constexpr (kIsBackward) {
        BURNISH_UNROLL
        for (int i = 0; i < kShares; ++i) add_to_gradient(sums[i], stage.wide[i], stage.thin[i]);
      }
      if constexpr (kStages == 1) {
        barrier();
        fetch_step(step + 1);
      }
    }
    if constexpr (kIsBackward) {
      BURNISH_UNROLL
      for (int i = 0; i < kShares; ++i) store_gradient_part(sums[i], job.shares[i], patch, i == Work::kResults);
    }
  }
};

Share share_of(const op::Adapter& adapter, const Tensor& wide, Share share) {
  share.wide = wide;
  share.scale = adapter.scale;
  share.ranks = static_cast<int>(adapter.padded_rank());
  return share;
}

/// Every block works on all the shares.
Job job_of(std::initializer_list<Share> shares) {
  const Tensor& wide = shares.begin()->wide;
  Job job{.tokens = static_cast<int>(wide.rows), .block_ranks = std::ranges::max(shares, {}, &Share::ranks).ranks};
  job.strip_columns = kStripValues / job.block_ranks;
  for (Share share : shares) {
    share.strips = static_cast<int>(ceil_div(wide.columns, job.strip_columns));
    share.first_block = job.share_count == 0 ? 0 : INT32_MAX;
    job.shares[job.share_count++] = share;
  }
  return job;
}

Job job_of(const op::Glu& op) {
  const auto& [adapter, hidden, d_hidden] = op.down;
  return job_of({share_of(adapter, op.output, {.matrix = adapter.a, .projection = hidden})});
}

Job job_of(const op::GluBackward& op) {
  const auto on_result = [](const op::GluAdapter& side, const Tensor& result) {
    const auto& [adapter, hidden, d_hidden] = side;
    return share_of(adapter, result,
                    {.matrix = adapter.b, .thin = hidden, .projection = d_hidden, .gradient = adapter.d_b});
  };
  const auto& [down, hidden, d_hidden] = op.down;
  return job_of({on_result(op.gate, op.d_gate), on_result(op.up, op.d_up),
                 share_of(down, op.d_output, {.thin = d_hidden, .gradient = down.d_a})});
}

template <typename Work>
void run_job(const Call& call, const Work& work) {
  Job job = job_of(work.op);
  const int strips = job.shares[0].strips;
  job.span_tokens = quickest_span(job, strips, kResidentBlocks * call.backend.traits().multiprocessors);
  job.spans = ceil_div(job.tokens, job.span_tokens);
  place_parts(call, job);
  if (job.block_ranks == kTile) {
    launch_tiled(call, strips * job.spans, AdaptedGluKernel<Work, kTile>{work, job});
  } else {
    launch_tiled(call, strips * job.spans, AdaptedGluKernel<Work, kMostFusedRanks>{work, job});
  }
  add_up_parts(call, job);
}

int64_t workspace_of(const Job& job, int multiprocessors) {
  const int64_t blocks = kMostBlockRanks / job.block_ranks * kResidentBlocks * multiprocessors;
  const int64_t spans = std::clamp<int64_t>(blocks / job.shares[0].strips, 1, ceil_div(job.tokens, kGradientStep));
  return parts_bytes(job, spans);
}

}  // namespace

bool takes_adapters(const op::GluBackward& op) {
  const auto is_thin = [](const op::GluAdapter& side) { return side.adapter.padded_rank() <= kMostFusedRanks; };
  return op.d_gate.dtype == DType::BF16 && is_thin(op.gate) && is_thin(op.up) && is_thin(op.down);
}

int64_t glu_workspace(const op::Glu& op, int multiprocessors) {
  return op.down.hidden ? workspace_of(job_of(op), multiprocessors) : 0;
}

int64_t glu_workspace(const op::GluBackward& op, int multiprocessors) {
  return op.down.d_hidden ? workspace_of(job_of(op), multiprocessors) : 0;
}

void run_with_adapters(const Call& call, const op::Glu& op) {
  run_job(call, GluForward<BFloat16>{SigmoidGate::of(op.activation), op});
}

void run_with_adapters(const Call& call, const op::GluBackward& op) {
  run_job(call, GluBackward<BFloat16>{SigmoidGate::of(op.forward.activation), op});
}

}  // namespace burnish::gpu
