// One sweep over a wide matrix Z [tokens, width] gives either or both of
//
//   the projection  Z P   [tokens, ranks], a sum over columns
//   the gradient    Zᵀ V  [width, ranks],  a sum over tokens
//
// A block takes a strip of Z's columns and a span of its tokens, so both are partial sums. They go to the workspace,
// and a second kernel adds them in a fixed order.
#include <algorithm>

#include "backends/gpu/low_rank.h"
#include "backends/gpu/masking.h"

namespace burnish::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kStripColumns = 256;
constexpr int kStepTokens = 64;
constexpr int kGroupColumns = kStripColumns / (kThreads / kLanes);
constexpr int kResidentBlocks = 2;  ///< On one multiprocessor, as shared memory allows.

enum class Sweep : uint8_t {
  Hidden,    ///< Z = masked input, P = aᵀ: hidden
  DOutput,   ///< Z = d_output, P = b, V = hidden: d_hidden and d_b
  DWeightA,  ///< Z = masked input, V = d_hidden: d_aᵀ
};

/// One adapter's operands and results.
struct Share {
  Tensor wide;
  Tensor matrix;      ///< a or b, as staged
  Tensor thin;        ///< V
  Tensor projection;  ///< Absent if the sweep has none; so is `gradient`.
  Tensor gradient;
  float scale = 1;
  uint32_t dropout_key = 0;
  int ranks = 0;  ///< Padded.
  int strips = 0;
  int first_block = 0;
  float* projection_parts = nullptr;  ///< [strips, tokens, ranks]
  float* gradient_parts = nullptr;    ///< [spans] of the gradient's shape
};

struct Job {
  Share shares[op::kMaxAdapters];
  int share_count = 0;
  op::Dropout dropout;
  int tokens = 0;
  int spans = 0;
  int span_tokens = 0;
  int block_ranks = 0;  ///< How many ranks one block takes.
  int blocks = 0;
  int64_t workspace_bytes = 0;

  BURNISH_DEVICE const Share& share_of_block() const {
    int index = 0;
    while (index + 1 < share_count && block_index() >= shares[index + 1].first_block) ++index;
    return shares[index];
  }
};

template <Sweep Kind, int Ranks>
struct SweepKernel {
  static constexpr int kMaxThreads = kThreads;
  static constexpr bool kProjects = Kind != Sweep::DWeightA;
  static constexpr bool kAccumulates = Kind != Sweep::Hidden;
  static constexpr int kRankTiles = Ranks / kTile;
  using Wide = SharedMatrix<kStepTokens, kStripColumns>;
  using Thin = SharedMatrix<kStepTokens, Ranks>;
  using Matrix = std::conditional_t<Kind == Sweep::DOutput, SharedMatrix<kStripColumns, Ranks>,
                                    SharedMatrix<Ranks, kStripColumns>>;
  using Gradient = Tile[kGroupColumns / kTile][kRankTiles];

  struct Shared {
    Wide wide[2];
    Thin thin[2];
    Matrix matrix;
  };

  Job job;

  /// Each group takes 16 of the step's tokens and all of the strip's columns.
  static BURNISH_DEVICE void project(Wide& wide, Matrix& matrix, float* to, int stride, int tokens, int ranks) {
    const int row = group_index() * kTile;
    Tile sums[kRankTiles] = {};
    BURNISH_UNROLL
    for (int k = 0; k < kStripColumns; k += kTile) {
      const LeftTile left = load_left(wide.at(row, k), Wide::kStride);
      BURNISH_UNROLL
      for (int j = 0; j < kRankTiles; ++j) {
        multiply_add(sums[j], left,
                     Kind == Sweep::DOutput ? load_right(matrix.at(k, j * kTile), Matrix::kStride)
                                            : load_right_transposed(matrix.at(j * kTile, k), Matrix::kStride));
      }
    }
    BURNISH_UNROLL
    for (int j = 0; j < kRankTiles; ++j) {
      if (j * kTile < ranks) store_tile(sums[j], to + row * stride + j * kTile, stride, tokens - row);
    }
  }

  /// Each group takes a quarter of the strip's columns and all of the step's tokens.
  static BURNISH_DEVICE void accumulate(Wide& wide, Thin& thin, Gradient& sums) {
    BURNISH_UNROLL
    for (int k = 0; k < kStepTokens; k += kTile) {
      RightTile right[kRankTiles];
      BURNISH_UNROLL
      for (int j = 0; j < kRankTiles; ++j) right[j] = load_right(thin.at(k, j * kTile), Thin::kStride);
      BURNISH_UNROLL
      for (int i = 0; i < kGroupColumns / kTile; ++i) {
        const LeftTile left =
            load_left_transposed(wide.at(k, group_index() * kGroupColumns + i * kTile), Wide::kStride);
        BURNISH_UNROLL
        for (int j = 0; j < kRankTiles; ++j) multiply_add(sums[i][j], left, right[j]);
      }
    }
  }

  static BURNISH_DEVICE void store_gradient(const Gradient& sums, const Share& share, int span, int first_column,
                                            int first_rank) {
    const Tensor& shape = share.gradient;
    float* part = share.gradient_parts + span * shape.rows * shape.columns;
    BURNISH_UNROLL
    for (int tile = 0; tile < kGroupColumns / kTile * kRankTiles; ++tile) {
      const int i = tile / kRankTiles;
      const int j = tile % kRankTiles;
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues; ++v) {
        const int of_wide = first_column + group_index() * kGroupColumns + i * kTile + Tile::row(Tile::slot(v));
        const int rank = first_rank + j * kTile + Tile::column(v);
        const int row = Kind == Sweep::DOutput ? of_wide : rank;
        const int column = Kind == Sweep::DOutput ? rank : of_wide;
        if (row < shape.rows && column < shape.columns) part[row * shape.columns + column] = sums[i][j].values[v];
      }
    }
  }

  BURNISH_DEVICE void operator()() const {
    auto& shared = *reinterpret_cast<Shared*>(shared_memory());
    const Share& share = job.share_of_block();
    const int index = block_index() - share.first_block;
    const int strip = index % share.strips;
    const int span = index / share.strips % job.spans;
    const int first_rank = index / share.strips / job.spans * Ranks;
    const int first_column = strip * kStripColumns;
    const int columns = static_cast<int>(share.wide.columns) - first_column;
    const int ranks = share.ranks - first_rank;
    const int begin = span * job.span_tokens;
    const int end = begin + job.span_tokens < job.tokens ? begin + job.span_tokens : job.tokens;

    const auto fetch_step = [&](int token, int stage) {
      if (token < end) {
        shared.wide[stage].template fetch<kThreads>(at<BFloat16>(share.wide, token, first_column), share.wide.stride,
                                                    end - token, columns);
        if (kAccumulates) {
          shared.thin[stage].template fetch<kThreads>(at<BFloat16>(share.thin, token, first_rank), share.thin.stride,
                                                      end - token, ranks);
        }
      }
      commit_copies();
    };
    if (Kind == Sweep::Hidden) {
      shared.matrix.template fetch<kThreads>(at<BFloat16>(share.matrix, first_rank, first_column), share.matrix.stride,
                                             ranks, columns);
    } else if (Kind == Sweep::DOutput) {
      shared.matrix.template fetch<kThreads>(at<BFloat16>(share.matrix, first_column, first_rank), share.matrix.stride,
                                             columns, ranks);
    }
    fetch_step(begin, 0);

    Gradient sums = {};
    for (int token = begin, stage = 0; token < end; token += kStepTokens, stage ^= 1) {
      fetch_step(token + kStepTokens, stage ^ 1);
      wait_for_copies<1>();
      Wide& wide = shared.wide[stage];
      if (Kind != Sweep::DOutput && job.dropout.probability > 0) {
        Wide::template for_own_chunks<kThreads>([&](int row, int column) {
          if (token + row >= end) return;
          auto* chunk = reinterpret_cast<Quad<uint32_t>*>(wide.at(row, column));
          *chunk = masked(*chunk, job.dropout, share.dropout_key, token + row, first_column + column);
        });
      }
      barrier();
      if (kProjects) {
        float* to = share.projection_parts + (int64_t{strip} * job.tokens + token) * share.ranks + first_rank;
        project(wide, shared.matrix, to, share.ranks, end - token, ranks);
      }
      if (kAccumulates) accumulate(wide, shared.thin[stage], sums);
      barrier();
    }
    if (kAccumulates) store_gradient(sums, share, span, first_column, first_rank);
  }
};

/// Adds up the parts. A share's threads take the projection a chunk each, and then the gradient a value each.
struct FinishKernel {
  static constexpr int kMaxThreads = 128;
  Job job;

  static BURNISH_SHARED int64_t projection_chunks(const Share& share) {
    return share.projection.rows * share.projection.columns / kChunk;
  }
  static BURNISH_SHARED int64_t gradient_size(const Share& share) {
    return share.gradient.rows * share.gradient.columns;
  }

  BURNISH_DEVICE void operator()() const {
    const Share& share = job.share_of_block();
    const int index = (block_index() - share.first_block) * kMaxThreads + thread_index();
    const int64_t chunks = projection_chunks(share);
    if (index < chunks) {
      Chunk sum{};
      BURNISH_UNROLL_BY(8)
      for (int strip = 0; strip < share.strips; ++strip) {
        const Chunk part = load_chunk(share.projection_parts + (strip * chunks + index) * kChunk);
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) sum[i] += share.scale * part[i];
      }
      const int row_chunks = share.ranks / kChunk;
      store_chunk(sum, at<BFloat16>(share.projection, index / row_chunks, index % row_chunks * kChunk));
    } else if (const int64_t i = index - chunks; i < gradient_size(share)) {
      float sum = 0;
      BURNISH_UNROLL_BY(8)
      for (int span = 0; span < job.spans; ++span) sum += share.gradient_parts[span * gradient_size(share) + i];
      *at<float>(share.gradient, 0, i) += sum;
    }
  }
};

Share share_for(Sweep kind, const op::LinearBackward& op, const op::Adapter& adapter) {
  const op::Linear& linear = op.forward;
  Share share{.wide = linear.input,
              .scale = scale_of(adapter, linear.dropout),
              .dropout_key = adapter.dropout_key,
              .ranks = static_cast<int>(adapter.padded_rank())};
  if (kind == Sweep::Hidden) {
    share.matrix = staged_a(adapter, linear.low_rank);
    share.projection = ranks_of(adapter, linear.hidden);
  } else if (kind == Sweep::DOutput) {
    share.wide = op.d_output.slice_columns(adapter.first_output, adapter.outputs());
    share.matrix = staged_b(adapter, linear.low_rank);
    share.thin = ranks_of(adapter, linear.hidden);
    share.projection = ranks_of(adapter, op.d_hidden);
    share.gradient = adapter.d_b;
  } else {
    share.thin = ranks_of(adapter, op.d_hidden);
    share.gradient = adapter.d_a;
  }
  share.strips = static_cast<int>(ceil_div(share.wide.columns, kStripColumns));
  return share;
}

/// Cuts the tokens into as many spans as let all blocks run at once, and lays out the parts from `workspace`, if given.
Job plan_job(Sweep kind, const op::LinearBackward& op, int multiprocessors, std::byte* workspace) {
  Job job{.dropout = op.forward.dropout, .tokens = static_cast<int>(op.forward.input.rows), .block_ranks = kTile};
  for (const op::Adapter& adapter : op.forward.low_rank.adapters) {
    job.shares[job.share_count++] = share_for(kind, op, adapter);
    if (adapter.padded_rank() > kTile) job.block_ranks = 2 * kTile;
  }
  const std::span shares(job.shares, job.share_count);
  int span_blocks = 0;
  for (const Share& share : shares) span_blocks += share.strips * ceil_div(share.ranks, job.block_ranks);
  const int most_spans = std::max(1, kResidentBlocks * multiprocessors / span_blocks);
  job.span_tokens = round_up(ceil_div(job.tokens, most_spans), kStepTokens);
  job.spans = ceil_div(job.tokens, job.span_tokens);

  const auto take = [&](int64_t values) {
    auto* parts = workspace != nullptr ? reinterpret_cast<float*>(workspace + job.workspace_bytes) : nullptr;
    job.workspace_bytes += round_up(values * size_of(DType::F32), kAlignment);
    return parts;
  };
  for (Share& share : shares) {
    share.first_block = job.blocks;
    job.blocks += share.strips * job.spans * ceil_div(share.ranks, job.block_ranks);
    share.projection_parts = take(share.strips * share.projection.size());
    share.gradient_parts = take(most_spans * share.gradient.size());
  }
  return job;
}

template <Sweep Kind>
void sweep(const Call& call, const op::LinearBackward& op) {
  Job job = plan_job(Kind, op, call.backend.multiprocessors(), call.workspace);
  const auto start = [&]<typename Kernel>(const Kernel& kernel) {
    static_assert(sizeof(typename Kernel::Shared) <= kPortableSharedBytes);
    launch(call.stream(), {job.blocks, kThreads, sizeof(typename Kernel::Shared)}, kernel);
  };
  if (job.block_ranks == kTile) {
    start(SweepKernel<Kind, kTile>{job});
  } else {
    start(SweepKernel<Kind, 2 * kTile>{job});
  }

  int blocks = 0;
  for (Share& share : std::span(job.shares, job.share_count)) {
    share.first_block = blocks;
    const int64_t threads = FinishKernel::projection_chunks(share) + FinishKernel::gradient_size(share);
    blocks += static_cast<int>(ceil_div(threads, FinishKernel::kMaxThreads));
  }
  launch(call.stream(), {blocks, FinishKernel::kMaxThreads}, FinishKernel{job});
}

int64_t workspace(const op::Linear& op, int multiprocessors) {
  Tensor output = op.input;  // Only the shapes matter.
  output.columns = op.low_rank.b.rows;
  int64_t bytes = 0;
  for (const Sweep kind : {Sweep::Hidden, Sweep::DOutput, Sweep::DWeightA}) {
    bytes = std::max(bytes, plan_job(kind, {op, output, op.hidden}, multiprocessors, nullptr).workspace_bytes);
  }
  return bytes;
}

void forward(const Call& call, const op::Linear& op) { sweep<Sweep::Hidden>(call, {op}); }

void backward(const Call& call, const op::LinearBackward& op) {
  sweep<Sweep::DOutput>(call, op);
  sweep<Sweep::DWeightA>(call, op);
}

}  // namespace

const LowRankKernels kTiledLowRank = {workspace, forward, backward, tiled_masked_d_input};

}  // namespace burnish::gpu
