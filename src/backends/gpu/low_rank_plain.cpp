#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/low_rank.h"
#include "ops/dropout.h"

namespace burnish::gpu {
namespace {

/// output = input * M, or output += the same.
struct MaskKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Tensor input;
  op::Dropout dropout;
  uint32_t adapter_key;
  bool accumulate;
  Tensor output;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const DropoutMask mask(*at<int32_t>(dropout.token_keys, 0, grid.row()), adapter_key, dropout.probability);
    const Chunk x = load_chunk(grid.in<float>(input));
    Chunk y = accumulate ? load_chunk(grid.in<float>(output)) : Chunk{};
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) y[i] += mask.keeps(grid.column() + i) ? x[i] : 0;
    store_chunk(y, grid.in<float>(output));
  }
};

int64_t workspace(const op::Linear& op, int /*multiprocessors*/) {
  return kProductWorkspace + (op.dropout.probability > 0 ? op.input.bytes() : 0);
}

/// A matrix of the input's shape in the workspace.
Tensor scratch(const Call& call, const op::Linear& op) {
  return {call.workspace + kProductWorkspace, DType::F32, op.input.rows, op.input.columns, op.input.columns};
}

Tensor masked_input(const Call& call, const op::Linear& op, const op::Adapter& adapter) {
  if (op.dropout.probability == 0) return op.input;
  const ChunkGrid grid(op.input);
  launch(call.stream(), grid.shape(),
         MaskKernel{grid, op.input, op.dropout, adapter.dropout_key, false, scratch(call, op)});
  return scratch(call, op);
}

void forward(const Call& call, const op::Linear& op) {
  for (const op::Adapter& adapter : op.low_rank.adapters) {
    call.backend.multiply({.left = masked_input(call, op, adapter),
                           .right = staged_a(adapter, op.low_rank),
                           .transpose_right = true,
                           .scale = scale_of(adapter, op.dropout),
                           .output = ranks_of(adapter, op.hidden)},
                          call.workspace);
  }
}

void backward(const Call& call, const op::LinearBackward& op) {
  const op::Linear& linear = op.forward;
  const auto add_gradient = [&](const Tensor& gradient, const Tensor& left, const Tensor& right) {
    call.backend.multiply(
        {.left = left, .transpose_left = true, .right = right, .accumulate = true, .output = gradient}, call.workspace);
  };
  for (const op::Adapter& adapter : linear.low_rank.adapters) {
    const Tensor d_output = op.d_output.slice_columns(adapter.first_output, adapter.outputs());
    call.backend.multiply({.left = d_output,
                           .right = staged_b(adapter, linear.low_rank),
                           .scale = scale_of(adapter, linear.dropout),
                           .output = ranks_of(adapter, op.d_hidden)},
                          call.workspace);
    add_gradient(adapter.d_b, d_output, linear.hidden.slice_columns(adapter.first_rank, adapter.rank()));
    add_gradient(adapter.d_a, op.d_hidden.slice_columns(adapter.first_rank, adapter.rank()),
                 masked_input(call, linear, adapter));
  }
}

void masked_d_input(const Call& call, const op::LinearBackward& op) {
  const op::Linear& linear = op.forward;
  const ChunkGrid grid(op.d_input);
  const Tensor term = scratch(call, linear);
  for (const op::Adapter& adapter : linear.low_rank.adapters) {
    call.backend.multiply(
        {.left = ranks_of(adapter, op.d_hidden), .right = staged_a(adapter, linear.low_rank), .output = term},
        call.workspace);
    const bool follows_another = adapter.first_rank > 0;
    launch(call.stream(), grid.shape(),
           MaskKernel{grid, term, linear.dropout, adapter.dropout_key, follows_another, op.d_input});
  }
}

}  // namespace

const LowRankKernels kPlainLowRank = {workspace, forward, backward, masked_d_input};

}  // namespace burnish::gpu
