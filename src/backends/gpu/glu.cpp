#include "backends/gpu/chunk_grid.h"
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

template <typename T>
struct GluKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  SigmoidGate activation;
  op::Glu op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const Chunk gate = load_chunk(grid.in<T>(op.gate));
    Chunk output = load_chunk(grid.in<T>(op.up));
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) output[i] *= gate[i] * activation.sigmoid(gate[i]);
    store_chunk(output, grid.in<T>(op.output));
  }
};

template <typename T>
struct GluBackwardKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  SigmoidGate activation;
  op::GluBackward op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const Chunk gate = load_chunk(grid.in<T>(op.forward.gate));
    const Chunk up = load_chunk(grid.in<T>(op.forward.up));
    const Chunk d_output = load_chunk(grid.in<T>(op.d_output));
    Chunk d_gate;
    Chunk d_up;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const float sigmoid = activation.sigmoid(gate[i]);
      d_gate[i] = d_output[i] * up[i] * activation.slope(gate[i], sigmoid);
      d_up[i] = d_output[i] * gate[i] * sigmoid;
    }
    store_chunk(d_gate, grid.in<T>(op.d_gate));
    store_chunk(d_up, grid.in<T>(op.d_up));
  }
};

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

void run(const Call& call, const op::Glu& op) {
  const ChunkGrid grid(op.gate);
  with_type(op.gate.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(), GluKernel<T>{grid, SigmoidGate::of(op.activation), op});
  });
}

void run(const Call& call, const op::GluBackward& op) {
  const ChunkGrid grid(op.d_output);
  with_type(op.d_output.dtype, [&]<typename T>(T) {
    launch(call.stream(), grid.shape(), GluBackwardKernel<T>{grid, SigmoidGate::of(op.forward.activation), op});
  });
}

void run(const Call& call, const op::ClampedGlu& op) { run(call, op::ClampedGluBackward{op}); }

void run(const Call& call, const op::ClampedGluBackward& op) {
  const ChunkGrid grid(op.forward.output);
  with_type(op.forward.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), ClampedGluKernel<T>{grid, op}); });
}

}  // namespace burnish::gpu
