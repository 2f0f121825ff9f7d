// The adapters of a short pass, where the time is that of starting a kernel and of one trip to memory. So there are no
// parts for a further kernel to add up, and the kernels read the fp32 values while further blocks of theirs stage them.
#include "backends/gpu/low_rank.h"
#include "backends/gpu/stage_adapters.h"
#include "backends/hopper/instructions.cuh"
#include "backends/hopper/linear_parts.h"
#include "backends/hopper/quantized_product.h"

namespace burnish::hopper {
namespace {

constexpr int kGroups = 8;
constexpr int kThreads = kGroups * kLanes;
constexpr int kBlocks = 4;  // Of a cluster.

/// Sums of one kind, each with a run of blocks.
template <typename Sum, size_t Most>
struct Sums {
  Sum of[Most];
  int ends[Most];
  int count = 0;
  int blocks = 0;

  void add(const Sum& sum, int64_t its_blocks) {
    of[count] = sum;
    ends[count++] = blocks += static_cast<int>(its_blocks);
  }

  /// Calls use(sum, index among its blocks).
  template <typename Use>
  BURNISH_DEVICE void with_own(int block, Use use) const {
    int index = 0;
    while (block >= ends[index]) ++index;
    use(of[index], block - (index > 0 ? ends[index - 1] : 0));
  }
};

/// result = scale * wide matrix, where the matrix is fp32, and transposed in forward.
struct Projection {
  Tensor wide;
  Tensor matrix;
  Tensor result;
  float scale;
};

/// A cluster takes one tile of a projection, and its groups share the depth. The tile is transposed, with ranks 2 i and
/// 2 i + 1 in its rows i and i + 8.
template <bool IsForward>
struct ProjectionKernel {
  static constexpr int kStep = 4 * kChunk;
  struct Shared {
    float of_groups[kGroups][kThreads];
    float of_blocks[kBlocks][kThreads];
  };
  struct Terms {
    Words tokens[2];
    Chunk ranks[2];
  };

  Sums<Projection, op::kMaxAdapters> sums;

  static BURNISH_DEVICE Terms load_terms(const Projection& sum, int token, int rank, int k) {
    Terms terms{};
    if (k >= sum.wide.columns) return terms;
    BURNISH_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int row = least(token + i * 8, static_cast<int>(sum.wide.rows) - 1);
      terms.tokens[i] = *reinterpret_cast<const Words*>(at<BFloat16>(sum.wide, row, k));
      if (IsForward && rank < sum.matrix.rows) terms.ranks[i] = load_chunk(at<float>(sum.matrix, rank + i, k));
    }
    if (!IsForward && rank < sum.matrix.columns) {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const float2 two = *reinterpret_cast<const float2*>(at<float>(sum.matrix, k + i, rank));
        terms.ranks[0][i] = two.x, terms.ranks[1][i] = two.y;
      }
    }
    return terms;
  }

  static BURNISH_DEVICE void add(Tile& tile, const Terms& terms) {
    uint32_t rounded[2][4];
    BURNISH_UNROLL
    for (int i = 0; i < 8; ++i)
      rounded[i / 4][i % 4] = pack_bfloat16(terms.ranks[i / 4][i % 4 * 2], terms.ranks[i / 4][i % 4 * 2 + 1]);
    BURNISH_UNROLL
    for (int i = 0; i < 2; ++i) multiply_chunks(tile.values + 4 * i, rounded[0], rounded[1], terms.tokens[i].values);
  }

  static BURNISH_DEVICE void run(const Projection& sum, int block) {
    auto& shared = *reinterpret_cast<Shared*>(shared_memory());
    const int rank_tiles = static_cast<int>(sum.result.columns) / kTile;
    const int token = block / kBlocks / rank_tiles * kTile;
    const int rank = block / kBlocks % rank_tiles * kTile;
    const int own = block % kBlocks;
    arrive_in_cluster();
    Tile tile{};
    constexpr int kRound = kBlocks * kGroups * kStep;
    for (int first = (own * kGroups + group_index()) * kStep; first < sum.wide.columns; first += 2 * kRound) {
      const auto load = [&](int k) {
        return load_terms(sum, token + lane_index() / 4, rank + lane_index() / 4 * 2, k + lane_index() % 4 * kChunk);
      };
      const Terms terms[] = {load(first), load(first + kRound)};
      add(tile, terms[0]);
      add(tile, terms[1]);
    }
    BURNISH_UNROLL
    for (int v = 0; v < Tile::kValues; ++v)
      shared.of_groups[group_index()][Tile::column(v) * kTile + lane_index() / 4 * 2 + Tile::slot(v)] = tile.values[v];
    barrier();
    float total = 0;
    BURNISH_UNROLL
    for (const auto& terms : shared.of_groups) total += terms[thread_index()];
    wait_for_cluster();  // Every block has started.
    *static_cast<float*>(__cluster_map_shared_rank(&shared.of_blocks[own][thread_index()], 0)) = total;
    arrive_in_cluster();
    wait_for_cluster();
    if (const int row = token + thread_index() / kTile; own == 0 && row < sum.result.rows) {
      BURNISH_UNROLL
      for (int i = 1; i < kBlocks; ++i) total += shared.of_blocks[i][thread_index()];
      store(total * sum.scale, at<BFloat16>(sum.result, row, rank + thread_index() % kTile));
    }
  }
};

/// result += wideᵀ thin, or its transpose.
struct Gradient {
  Tensor wide;
  Tensor thin;
  Tensor result;
  bool is_transposed;
};

/// A block takes all tokens, for a strip of the wide matrix and a tile of ranks. Two groups share each tile of the
/// result.
struct GradientKernel {
  static constexpr int kStrip = kGroups / 2 * kTile;
  static constexpr int kTokens = 256;
  struct Shared {
    SharedMatrix<kTokens, kStrip> wide;
    SharedMatrix<kTokens, kTile> thin;
  };

  Sums<Gradient, op::kMaxAdapters> sums;

  static BURNISH_DEVICE void run(const Gradient& sum, int block) {
    auto& [wide, thin] = *reinterpret_cast<Shared*>(shared_memory());
    const auto columns = static_cast<int>(sum.wide.columns);
    const auto tokens = static_cast<int>(sum.wide.rows);
    const int strips = ceil_div(columns, kStrip);
    const int first_column = block % strips * kStrip;
    const int first_rank = block / strips * kTile;
    const int own = group_index() / 2 * kTile;
    // Each of the two groups writes 8 of the tile's ranks.
    const int half = group_index() % 2;
    const auto for_own_values = [&](auto visit) {
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues / 2; ++v) {
        const int column = first_column + own + Tile::row(Tile::slot(v));
        const int rank = first_rank + half * 8 + Tile::column(v);
        if (column < columns && rank < (sum.is_transposed ? sum.result.rows : sum.result.columns))
          visit(v, sum.is_transposed ? at<float>(sum.result, rank, column) : at<float>(sum.result, column, rank));
      }
    };
    float earlier[Tile::kValues / 2] = {};
    for_own_values([&](int v, const float* value) { earlier[v] = *value; });
    Tile added{};
    for (int first = 0; first < tokens; first += kTokens) {
      if (first > 0) barrier();
      wide.fetch<kThreads>(sum.wide, first, first_column, tokens - first, columns - first_column);
      thin.fetch<kThreads>(sum.thin, first, first_rank, tokens - first);
      commit_copies();
      wait_for_copies<0>();
      barrier();
      BURNISH_UNROLL
      for (int k = 0; k < kTokens; k += kTile)
        multiply_add(added, load_left_transposed(wide.at(k, own), wide.kStride),
                     load_right(thin.at(k, 0), thin.kStride));
    }
    for_own_values([&](int v, float* value) {
      *value = earlier[v] + (half == 0 ? added.values[v] : added.values[v + Tile::kValues / 2]);
    });
  }
};

/// Asks for the adapters' values, which were last read a whole pass ago.
BURNISH_DEVICE void prefetch_values(const StageKernel<BFloat16>& stage) {
  constexpr int kLineValues = 32;
  int64_t index = global_thread_index() * kLineValues;
  BURNISH_UNROLL
  for (const op::Adapter& adapter : stage.adapters) {
    for (const Tensor* matrix : {&adapter.a, &adapter.b}) {
      const int64_t size = matrix->rows * matrix->columns;
      if (index >= 0 && index < size) prefetch_line(at<float>(*matrix, 0, index));
      index -= size;
    }
  }
}

/// The first blocks take the projections, the next the gradients, and any others stage the adapters.
template <bool IsForward>
struct ShortKernel {
  ProjectionKernel<IsForward> projections;
  GradientKernel gradients;
  StageKernel<BFloat16> stage;

  BURNISH_DEVICE void operator()() const {
    prefetch_values(stage);
    await_previous_kernel();
    int block = block_index();
    if (block < projections.sums.blocks)
      return projections.sums.with_own(
          block, [](const Projection& sum, int own) { ProjectionKernel<IsForward>::run(sum, own); });
    block -= projections.sums.blocks;
    if (!IsForward && block < gradients.sums.blocks)
      return gradients.sums.with_own(block, [](const Gradient& sum, int own) { GradientKernel::run(sum, own); });
    stage.write_chunk(int64_t{block - gradients.sums.blocks} * kThreads + thread_index());
  }
};

template <bool IsForward>
__global__ void __launch_bounds__(kThreads, 4) short_entry(const __grid_constant__ ShortKernel<IsForward> kernel) {
  kernel();
}

template <bool IsForward>
__global__ void __cluster_dims__(kBlocks, 1, 1) __launch_bounds__(kThreads, 4)
    short_cluster_entry(const __grid_constant__ ShortKernel<IsForward> kernel) {
  kernel();
}

/// Projections always come with the staging, which also takes the blocks that only fill up a cluster.
template <bool IsForward>
void launch_short(const Call& call, const ShortKernel<IsForward>& kernel, bool stages) {
  const int64_t blocks = kernel.projections.sums.blocks + kernel.gradients.sums.blocks +
                         (stages ? ceil_div(kernel.stage.threads(), kThreads) : 0);
  constexpr int kBytes = IsForward ? sizeof(typename ProjectionKernel<true>::Shared) : sizeof(GradientKernel::Shared);
  if constexpr (!IsForward) {
    if (kernel.projections.sums.blocks == 0)
      return launch_entry<short_entry<false>>(call.stream(), {blocks, kThreads, kBytes}, kernel);
  }
  launch_entry<short_cluster_entry<IsForward>>(call.stream(), {round_up(blocks, kBlocks), kThreads, kBytes}, kernel);
}

template <bool IsForward>
void add_projection(ProjectionKernel<IsForward>& kernel, const Projection& sum) {
  kernel.sums.add(sum, ceil_div(sum.result.rows, kTile) * (sum.result.columns / kTile) * kBlocks);
}

void add_gradient(GradientKernel& kernel, const Gradient& sum) {
  kernel.sums.add(sum, ceil_div(sum.wide.columns, kernel.kStrip) * (sum.thin.columns / kTile));
}

}  // namespace

bool takes_short_pass(const op::Linear& op) {
  const auto is_aligned = [](const op::Adapter& adapter) {
    return lies_in_chunks(adapter.a) && lies_in_chunks(adapter.b) && adapter.first_output % kChunk == 0 &&
           adapter.outputs() % kChunk == 0;
  };
  return op.stages && op.input.dtype == DType::BF16 && op.input.rows <= kShortPassTokens &&
         op.dropout.probability == 0 && std::ranges::all_of(op.low_rank.adapters, is_aligned);
}

void short_adapters(const Call& call, const op::Linear& op) {
  ShortKernel<true> kernel{.stage = StageKernel<BFloat16>::of(op.low_rank)};
  for (const op::Adapter& adapter : op.low_rank.adapters)
    add_projection(kernel.projections, {op.input, adapter.a, ranks_of(adapter, op.hidden), adapter.scale});
  launch_short(call, kernel, true);
}

void short_adapters(const Call& call, const op::LinearBackward& op) {
  const op::Linear& forward = op.forward;
  ShortKernel<false> on_output{.stage = StageKernel<BFloat16>::of(forward.low_rank)};
  ShortKernel<false> on_input = on_output;  // It needs `d_hidden`, and so follows.
  for (const op::Adapter& adapter : forward.low_rank.adapters) {
    const Tensor d_hidden = ranks_of(adapter, op.d_hidden);
    if (!op.leaves_d_a) add_gradient(on_input.gradients, {forward.input, d_hidden, adapter.d_a, true});
    if (op.has_d_hidden) continue;
    const Tensor d_output = op.d_output.slice_columns(adapter.first_output, adapter.outputs());
    add_projection(on_output.projections, {d_output, adapter.b, d_hidden, adapter.scale});
    add_gradient(on_output.gradients, {d_output, ranks_of(adapter, forward.hidden), adapter.d_b, false});
  }
  launch_short(call, on_output, !op.has_d_hidden);
  launch_short(call, on_input, op.has_d_hidden);
}

}  // namespace burnish::hopper
