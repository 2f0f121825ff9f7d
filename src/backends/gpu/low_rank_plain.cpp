#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/low_rank.h"
#include "ops/dropout.h"

namespace burnish::gpu {
namespace {

/// output = input * M, or output += the same.
template <typename T>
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
    const Chunk x = load_chunk(grid.in<T>(input));
    Chunk y = accumulate ? load_chunk(grid.in<T>(output)) : Chunk{};
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) y[i] += mask.keeps(grid.column() + i) ? x[i] : 0;
    store_chunk(y, grid.in<T>(output));
  }
};

void apply_mask(const Call& call, const Tensor& input, const op::Linear& op, const op::Adapter& adapter,
                bool accumulate, const Tensor& output) {
  const ChunkGrid grid(input);
  with_type(input.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(),
           MaskKernel<T>{grid, input, op.dropout, adapter.dropout_key, accumulate, output});
  });
}

int64_t plain_workspace(const op::Linear& op, int /*multiprocessors*/) {
  return kProductWorkspace + (op.dropout.probability > 0 ? op.input.bytes() : 0);
}

/// A matrix of the input's shape in the workspace.
Tensor scratch(const Call& call, const op::Linear& op) {
  return {call.workspace + kProductWorkspace, op.input.dtype, op.input.rows, op.input.columns, op.input.columns};
}

Tensor masked_input(const Call& call, const op::Linear& op, const op::Adapter& adapter) {
  if (op.dropout.probability == 0) return op.input;
  apply_mask(call, op.input, op, adapter, false, scratch(call, op));
  return scratch(call, op);
}

void plain_forward(const Call& call, const op::Linear& op) {
  for (const op::Adapter& adapter : op.low_rank.adapters) {
    multiply(call, {.left = masked_input(call, op, adapter),
                    .right = staged_a(adapter, op.low_rank),
                    .transpose_right = true,
                    .scale = scale_of(adapter, op.dropout),
                    .output = ranks_of(adapter, op.hidden)});
  }
}

void plain_backward(const Call& call, const op::LinearBackward& op) {
  const op::Linear& linear = op.forward;
  const auto add_gradient = [&](const Tensor& gradient, const Tensor& left, const Tensor& right) {
    multiply(call, {.left = left, .transpose_left = true, .right = right, .accumulate = true, .output = gradient});
  };
  for (const op::Adapter& adapter : linear.low_rank.adapters) {
    const Tensor d_output = op.d_output.slice_columns(adapter.first_output, adapter.outputs());
    if (!op.has_d_hidden) {
      multiply(call, {.left = d_output,
                      .right = staged_b(adapter, linear.low_rank),
                      .scale = scale_of(adapter, linear.dropout),
                      .output = ranks_of(adapter, op.d_hidden)});
      add_gradient(adapter.d_b, d_output, linear.hidden.slice_columns(adapter.first_rank, adapter.rank()));
    }
    if (op.leaves_d_a) continue;
    add_gradient(adapter.d_a, op.d_hidden.slice_columns(adapter.first_rank, adapter.rank()),
                 masked_input(call, linear, adapter));
  }
}

void plain_masked_d_input(const Call& call, const op::LinearBackward& op) {
  const op::Linear& linear = op.forward;
  const Tensor term = scratch(call, linear);
  for (const op::Adapter& adapter : linear.low_rank.adapters) {
    multiply(call,
             {.left = ranks_of(adapter, op.d_hidden), .right = staged_a(adapter, linear.low_rank), .output = term});
    const bool follows_another = adapter.first_rank > 0;
    apply_mask(call, term, linear, adapter, follows_another, op.d_input);
  }
}

}  // namespace

LowRankKernels plain_low_rank() { return {plain_workspace, plain_forward, plain_backward, plain_masked_d_input}; }

}  // namespace burnish::gpu
