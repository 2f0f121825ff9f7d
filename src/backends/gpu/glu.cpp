#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/fp8.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

/// Every activation is x * sigmoid(z), with z = linear * x + cubic * x³, since (1 + tanh(u)) / 2 = sigmoid(2 u).
struct SigmoidGate {
  float linear;
  float cubic;

  static SigmoidGate of(op::Activation activation) {
    constexpr float kTwiceRootTwoOverPi = 1.5957691216057308F;
    if (activation == op::Activation::Silu) return {1, 0};
    return {kTwiceRootTwoOverPi, kTwiceRootTwoOverPi * 0.044715F};
  }

  BURNISH_DEVICE float sigmoid(float x) const {
    return fast_reciprocal(1 + fast_exp2(-kLog2E * x * (linear + cubic * x * x)));
  }
  BURNISH_DEVICE float slope(float x, float s) const { return s + x * s * (1 - s) * (linear + 3 * cubic * x * x); }
};

/// The two ops, on one chunk. `finish` writes the results, and shows each to `note`.
template <typename T>
struct GluForward {
  struct Inputs {
    Stored<T> gate, up;
  };
  SigmoidGate activation;
  op::Glu op;

  BURNISH_DEVICE const Tensor& first_result() const { return op.output; }
  BURNISH_DEVICE Inputs load(int row, int column) const {
    return {Stored<T>::at(op.gate, row, column), Stored<T>::at(op.up, row, column)};
  }

  template <typename Note>
  BURNISH_DEVICE void finish(const Inputs& inputs, int row, int column, Note note) const {
    const Chunk gate = inputs.gate.values();
    Chunk output = inputs.up.values();
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) output[i] *= gate[i] * activation.sigmoid(gate[i]);
    store_chunk(output, at<T>(op.output, row, column));
    note(output);
  }
};

template <typename T>
struct GluBackward {
  struct Inputs {
    Stored<T> gate, up, d_output;
  };
  SigmoidGate activation;
  op::GluBackward op;

  BURNISH_DEVICE const Tensor& first_result() const { return op.d_gate; }
  BURNISH_DEVICE Inputs load(int row, int column) const {
    return {Stored<T>::at(op.forward.gate, row, column), Stored<T>::at(op.forward.up, row, column),
            Stored<T>::at(op.d_output, row, column)};
  }

  template <typename Note>
  BURNISH_DEVICE void finish(const Inputs& inputs, int row, int column, Note note) const {
    const Chunk gate = inputs.gate.values();
    const Chunk up = inputs.up.values();
    const Chunk d_output = inputs.d_output.values();
    Chunk d_gate;
    Chunk d_up;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const float sigmoid = activation.sigmoid(gate[i]);
      d_gate[i] = d_output[i] * up[i] * activation.slope(gate[i], sigmoid);
      d_up[i] = d_output[i] * gate[i] * sigmoid;
    }
    store_chunk(d_gate, at<T>(op.d_gate, row, column));
    store_chunk(d_up, at<T>(op.d_up, row, column));
    note(d_gate);
    note(d_up);
  }
};

template <typename Work>
struct GluKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Work work;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    work.finish(work.load(grid.row(), grid.column()), grid.row(), grid.column(), [](const Chunk& /*result*/) {});
  }
};

/// One block for each row, since the row's scale comes from all of it.
template <typename Work>
struct EncodingGluKernel {
  static constexpr int kMaxThreads = RowEncoder::kMaxThreads;
  Work work;

  BURNISH_DEVICE void operator()() const {
    const int row = block_index();
    RowEncoder encoder;
    RowEncoder::for_own_chunks<2>(
        work.first_result(), [&](int column) { return work.load(row, column); },
        [&](int column, const typename Work::Inputs& inputs) {
          work.finish(inputs, row, column, [&](const Chunk& result) { encoder.take_in(result); });
        });
    encoder.finish(at<BFloat16>(work.first_result(), row), work.op.encoded);
  }
};

template <template <typename> typename Work, typename Typed>
void launch_glu(const Call& call, const op::Glu& forward, const Typed& op) {
  const SigmoidGate gate = SigmoidGate::of(forward.activation);
  if (op.encoded.codes)
    return launch(call.stream(), RowEncoder::shape(forward.gate), EncodingGluKernel<Work<BFloat16>>{{gate, op}});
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

}  // namespace

void run(const Call& call, const op::Glu& op) { launch_glu<GluForward>(call, op, op); }

void run(const Call& call, const op::GluBackward& op) { launch_glu<GluBackward>(call, op.forward, op); }

void run(const Call& call, const op::ClampedGlu& op) { run(call, op::ClampedGluBackward{op}); }

void run(const Call& call, const op::ClampedGluBackward& op) {
  const ChunkGrid grid(op.forward.output);
  with_type(op.forward.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), ClampedGluKernel<T>{grid, op}); });
}

}  // namespace burnish::gpu
