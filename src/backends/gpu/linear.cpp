#include <algorithm>

#include "backends/gpu/low_rank.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {
namespace {

/// The tile kernels read each adapter's outputs, and what lies beside the last, in whole chunks.
bool has_whole_chunks(const op::LowRank& low_rank) {
  const auto is_whole = [](const op::Adapter& adapter) {
    return adapter.first_output % kChunk == 0 && adapter.outputs() % kChunk == 0;
  };
  return low_rank.b.rows % kChunk == 0 && std::ranges::all_of(low_rank.adapters, is_whole);
}

LowRankKernels low_rank_kernels(const op::Linear& op, bool uses_tiles) {
  return uses_tiles && op.input.dtype == DType::BF16 && has_whole_chunks(op.low_rank) ? tiled_low_rank()
                                                                                      : plain_low_rank();
}

/// One thread for each chunk of `a`, and then of `b`.
template <typename T>
struct StageKernel {
  static constexpr int kMaxThreads = 256;
  Tensor a;
  Tensor b;
  op::Adapter adapters[op::kMaxAdapters];  ///< Unused ones have no ranks.

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<uint32_t>(global_thread_index() * kChunk);
    const auto a_size = static_cast<uint32_t>(a.rows * a.columns);
    const bool in_a = index < a_size;
    const auto columns = static_cast<uint32_t>(in_a ? a.columns : b.columns);
    const int64_t row = (in_a ? index : index - a_size) / columns;
    const int64_t column = (in_a ? index : index - a_size) % columns;
    if (!in_a && row >= b.rows) return;

    Chunk chunk{};
    BURNISH_UNROLL
    for (const op::Adapter& adapter : adapters) {
      const int64_t rank = (in_a ? row : column) - adapter.first_rank;
      const int64_t output = row - adapter.first_output;
      if (rank < 0 || rank >= adapter.a.rows || (!in_a && (output < 0 || output >= adapter.b.rows))) continue;
      const float* from = in_a ? at<float>(adapter.a, rank, column) : at<float>(adapter.b, output, rank);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) chunk[i] = in_a || rank + i < adapter.a.rows ? from[i] : 0;
    }
    store_chunk(chunk, in_a ? at<T>(a, row, column) : at<T>(b, row, column));
  }
};

}  // namespace

int64_t linear_workspace(const op::Linear& op, bool uses_tiles, int multiprocessors) {
  const int64_t others = std::max(kProductWorkspace, glu_workspace(op.glu, multiprocessors));
  if (op.low_rank.adapters.empty()) return others;
  return std::max(others, low_rank_kernels(op, uses_tiles).workspace(op, multiprocessors));
}

void run(const Call& call, const op::StageAdapters& op) {
  const op::LowRank& low_rank = op.low_rank;
  with_type(low_rank.a.dtype, [&]<typename T>(T) {
    StageKernel<T> kernel{low_rank.a, low_rank.b};
    std::ranges::copy(low_rank.adapters, kernel.adapters);
    launch_over(call.stream(), (low_rank.a.size() + low_rank.b.size()) / kChunk, kernel);
  });
}

void run(const Call& call, const op::Linear& op) {
  if (op.stages) run(call, op::StageAdapters{op.low_rank});
  if (op.hidden && !op.has_hidden) low_rank_kernels(op, call.uses_tiles()).forward(call, op);
  if (!op.output) return;
  const Tensor input = join_columns(op.input, op.hidden);
  const Tensor weight = join_columns(op.weight, op.low_rank.b);
  const bool joined = input && weight;
  multiply(call, {.left = joined ? input : op.input,
                  .right = joined ? weight : op.weight,
                  .transpose_right = true,
                  .bias = op.bias,
                  .output = op.output});
  if (op.hidden && !joined) {
    multiply(
        call,
        {.left = op.hidden, .right = op.low_rank.b, .transpose_right = true, .accumulate = true, .output = op.output});
  }
  if (op.glu.output) run(call, op.whole_glu());
}

void run(const Call& call, const op::LinearBackward& op) {
  const op::Linear& forward = op.forward;
  if (forward.stages) run(call, op::StageAdapters{forward.low_rank});
  Product product{.left = op.d_output, .right = forward.weight, .output = op.d_input};
  if (op.d_hidden) {
    const LowRankKernels kernels = low_rank_kernels(forward, call.uses_tiles());
    kernels.backward(call, op);
    if (!op.d_input) return;
    const Tensor d_output = join_columns(op.d_output, op.d_hidden);
    const Tensor weight = join_rows(forward.weight, forward.low_rank.a);
    if (forward.dropout.probability > 0) {
      kernels.masked_d_input(call, op);
      product.accumulate = true;
    } else if (d_output && weight) {
      product.left = d_output;
      product.right = weight;
    } else {
      multiply(call, {.left = op.d_hidden, .right = forward.low_rank.a, .output = op.d_input});
      product.accumulate = true;
    }
  }
  if (forward.weight) multiply(call, product);
}

}  // namespace burnish::gpu
