#include "backends/gpu/glu.h"

#include "backends/gpu/bytes.h"
#include "backends/gpu/chunk_grid.h"

namespace burnish::gpu {
namespace {

template <typename Work>
struct GluKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Work work;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    store_results(work, work.compute(load_inputs(work, grid.row(), grid.column())), grid.row(), grid.column());
  }
};

/// One block for each row, since the row's scale comes from all of it.
template <typename Work>
struct EncodingGluKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  RowThreads threads;
  Work work;

  BURNISH_DEVICE void operator()() const {
    const int row = threads.row();
    RowEncoder encoder(work.op.encoded);
    threads.for_own_chunks<2>(
        work.result(0).columns, [&](int column) { return load_inputs(work, row, column); },
        [&](int column, const typename Work::Inputs& inputs) {
          const auto values = work.compute(inputs);
          store_results(work, values, row, column);
          BURNISH_UNROLL
          for (int i = 0; i < Work::kResults; ++i) encoder.take_in(values.of[i]);
        });
    encoder.finish(threads, work.result(0));
  }
};

template <template <typename> typename Work, typename Typed>
void launch_glu(const Call& call, const op::Glu& forward, const Typed& op) {
  const SigmoidGate gate = SigmoidGate::of(forward.activation);
  if (op.encoded.codes) {
    const RowThreads threads = RowThreads::of_blocks(forward.gate);
    return launch(call.stream(), threads.shape(), EncodingGluKernel<Work<BFloat16>>{threads, {gate, op}});
  }
  const ChunkGrid grid(forward.gate);
  with_type(forward.gate.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), GluKernel<Work<T>>{grid, {gate, op}}); });
}

/// A thread takes a chunk of the output, and so two of the input. Without `d_output` it is the forward op.
template <typename T>
struct ClampedGluKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::ClampedGluBackward op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    constexpr float kLimit = op::ClampedGlu::kLimit;
    constexpr SigmoidGate kGate{op::ClampedGlu::kSharpness, 0};
    const bool is_backward = op.d_output.data != nullptr;
    T* input = at<T>(op.forward.input, grid.row(), int64_t{2} * grid.column());
    Chunk pairs[] = {load_chunk(input), load_chunk(input + kChunk)};
    const Chunk d_output = is_backward ? load_chunk(grid.in<T>(op.d_output)) : Chunk{};
    Chunk output;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      float& first = pairs[2 * i / kChunk][2 * i % kChunk];
      float& second = pairs[2 * i / kChunk][2 * i % kChunk + 1];
      const float gate = first > kLimit ? kLimit : first;  // Unlike fminf, these keep a NaN.
      const float up = (fabsf(second) > kLimit ? copysignf(kLimit, second) : second) + 1;
      const float sigmoid = kGate.sigmoid(gate);
      output[i] = gate * sigmoid * up;
      first = first > kLimit ? 0 : d_output[i] * up * kGate.slope(gate, sigmoid);
      second = fabsf(second) > kLimit ? 0 : d_output[i] * gate * sigmoid;
    }
    if (!is_backward) return store_chunk(output, grid.in<T>(op.forward.output));
    store_chunk(pairs[0], input);
    store_chunk(pairs[1], input + kChunk);
  }
};

/// The one activation that is not x times a sigmoid. Without `d_output` it is the forward op.
template <typename T>
struct SigmoidGluKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::Glu forward;
  Tensor d_output;
  Tensor d_gate;
  Tensor d_up;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const bool is_backward = d_output.data != nullptr;
    const Chunk up = load_chunk(grid.in<T>(forward.up));
    Chunk gate = load_chunk(grid.in<T>(forward.gate));
    Chunk gated = is_backward ? load_chunk(grid.in<T>(d_output)) : up;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const float sigmoid = SigmoidGate{1, 0}.sigmoid(gate[i]);
      gated[i] *= sigmoid;
      gate[i] = gated[i] * up[i] * (1 - sigmoid);
    }
    store_chunk(gated, grid.in<T>(is_backward ? d_up : forward.output));
    if (is_backward) store_chunk(gate, grid.in<T>(d_gate));
  }
};

void launch_sigmoid_glu(const Call& call, const op::GluBackward& op) {
  const ChunkGrid grid(op.forward.gate);
  with_type(op.forward.gate.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(), SigmoidGluKernel<T>{grid, op.forward, op.d_output, op.d_gate, op.d_up});
  });
}

}  // namespace

void run(const Call& call, const op::Glu& op) {
  if (op.activation == op::Activation::Sigmoid) return launch_sigmoid_glu(call, {op});
  if (!op.down.hidden) return launch_glu<GluForward>(call, op, op);
  run_with_adapters(call, op);
  if (op.encoded.codes) run(call, op::EncodeBytes{op.output, op.encoded});
}

void run(const Call& call, const op::GluBackward& op) {
  if (op.forward.activation == op::Activation::Sigmoid) return launch_sigmoid_glu(call, op);
  if (!op.down.d_hidden) return launch_glu<GluBackward>(call, op.forward, op);
  run_with_adapters(call, op);
  if (op.encoded.codes) run(call, op::EncodeBytes{join_columns(op.d_gate, op.d_up), op.encoded});
}

void run(const Call& call, const op::ClampedGlu& op) { run(call, op::ClampedGluBackward{op}); }

void run(const Call& call, const op::ClampedGluBackward& op) {
  const ChunkGrid grid(op.forward.output);
  with_type(op.forward.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), ClampedGluKernel<T>{grid, op}); });
}

}  // namespace burnish::gpu
