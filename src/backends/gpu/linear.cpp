#include <algorithm>

#include "backends/gpu/low_rank.h"
#include "backends/gpu/stage_adapters.h"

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

}  // namespace

int64_t linear_workspace(const op::Linear& op, bool uses_tiles, int multiprocessors) {
  const int64_t others = std::max(kProductWorkspace, glu_workspace(op.glu, multiprocessors));
  if (op.low_rank.adapters.empty()) return others;
  return std::max(others, low_rank_kernels(op, uses_tiles).workspace(op, multiprocessors));
}

void run(const Call& call, const op::StageAdapters& op) {
  with_type(op.low_rank.a.dtype, [&]<typename T>(T) {
    const auto kernel = StageKernel<T>::of(op.low_rank);
    launch_over(call.stream(), kernel.threads(), kernel);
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
