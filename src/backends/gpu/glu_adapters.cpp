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
  static constexpr int kStrip = kStripValues / Ranks;
  static constexpr int kStep = Ranks;
  static constexpr int kRankTiles = Ranks / kTile;
  static constexpr int kWaveColumns = kStrip / kWaves;
  static constexpr int kRowThreads = kStrip / kChunk;
  static constexpr int kOwnRows = kStep * kRowThreads / kMaxThreads;
  using Wide = SharedMatrix<kStep, kStrip>;
  using Thin = SharedMatrix<kStep, Ranks>;
  using Matrix = SharedMatrix<Ranks, kStrip>;
  using Sums = Tile[kWaveColumns / kTile][kRankTiles];

  struct Shared {
    Wide wide[kShares];
    Matrix matrices[Work::kResults];  ///< Pᵀ
    Thin thin[2][kShares];
  };

  Work work;
  Job job;

  static BURNISH_DEVICE int own_row(int index) { return (index * kMaxThreads + thread_index()) / kRowThreads; }
  static BURNISH_DEVICE int own_column() { return thread_index() % kRowThreads * kChunk; }

  /// Rounds the strip's part of the adapter's own fp32 matrix: `a` in forward, and `b` in backward.
  static BURNISH_DEVICE void stage(Matrix& matrix, const Tensor& from, const Patch& patch) {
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

  /// Each wave takes one tile of the step's projections, as far as there are any.
  BURNISH_DEVICE void project(Shared& shared, const Patch& patch, int first) const {
    constexpr int kTiles = kStep / kTile * kRankTiles;
    const int index = wave_index() / kTiles;
    if (index >= Work::kResults) return;
    const Share& share = job.shares[index];
    const int row = wave_index() % kTiles / kRankTiles * kTile;
    const int rank = wave_index() % kRankTiles * kTile;
    if (rank >= share.ranks) return;
    Tile sums{};
    BURNISH_UNROLL_BY(4)
    for (int k = 0; k < kStrip; k += kTile) {
      multiply_add(sums, load_left(shared.wide[index].at(row, k), Wide::kStride),
                   load_right_transposed(shared.matrices[index].at(rank, k), Matrix::kStride));
    }
    const int64_t part_row = int64_t{patch.strip} * job.tokens + patch.first_token + first + row;
    store_tile(sums, share.projection_parts + part_row * share.ranks + rank, share.ranks, patch.tokens - first - row);
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Patch patch = job.patch();
    const int column = patch.first_column + own_column();
    const int rows = own_column() < patch.columns ? patch.tokens : 0;
    const auto load_row = [&](int row) {
      return row < rows ? work.load(patch.first_token + row, column) : typename Work::Inputs{};
    };
    const auto fetch_thin = [&](int first, Thin(&thin)[kShares]) {
      BURNISH_UNROLL
      for (int i = 0; i < kShares; ++i) {
        if (!kIsBackward || first >= patch.tokens) continue;
        const Share& share = job.shares[i];
        thin[i].template fetch<kMaxThreads>(share.thin, patch.first_token + first, 0, patch.tokens - first,
                                            share.ranks);
      }
      commit_copies();
    };
    typename Work::Inputs next[kOwnRows];
    BURNISH_UNROLL
    for (int i = 0; i < kOwnRows; ++i) next[i] = load_row(own_row(i));
    fetch_thin(0, shared.thin[0]);
    for (int i = 0; i < Work::kResults; ++i) stage(shared.matrices[i], job.shares[i].matrix, patch);

    Sums sums[kShares] = {};
    for (int first = 0, turn = 0; first < patch.tokens; first += kStep, turn ^= 1) {
      BURNISH_UNROLL
      for (int i = 0; i < kOwnRows; ++i) {
        const int row = first + own_row(i);
        const typename Work::Inputs inputs = next[i];
        next[i] = load_row(row + kStep);
        const auto values = work.compute(inputs);
        if (row < rows) store_results(work, values, patch.first_token + row, column);
        BURNISH_UNROLL
        for (int j = 0; j < kShares; ++j) store_chunk(values.of[j], shared.wide[j].at(own_row(i), own_column()));
      }
      wait_for_copies<0>();
      barrier();
      fetch_thin(first + kStep, shared.thin[turn ^ 1]);
      project(shared, patch, first);
      if constexpr (kIsBackward) {
        BURNISH_UNROLL
        for (int i = 0; i < kShares; ++i) add_to_gradient(sums[i], shared.wide[i], shared.thin[turn][i]);
      }
      barrier();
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
  const int multiprocessors = call.backend.traits().multiprocessors;
  const int strips = job.shares[0].strips;
  if constexpr (Work::kResults > 1) {
    job.span_tokens = quickest_span(job, strips, kResidentBlocks * multiprocessors);
  } else {
    const int filling = ceil_div(job.tokens, ceil_div(2 * kResidentBlocks * multiprocessors,
                                                      strips));  // No gradient, so short spans cost little.
    job.span_tokens = std::min(kProjectionSpan, round_up(filling, job.block_ranks));
  }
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
  int64_t values = 0;
  for (const Share& share : job.shares)
    values += share.strips * share.projection.size() + spans * share.gradient.size();
  return values * size_of(DType::F32);
}

}  // namespace

bool takes_adapter(const op::Glu& op) {
  return op.gate.dtype == DType::BF16 && op.down.adapter.padded_rank() <= kMostFusedRanks;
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
