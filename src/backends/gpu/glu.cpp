#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

/// Both activations are x * sigmoid(z), with z = linear * x + cubic * x³, since (1 + tanh(u)) / 2 = sigmoid(2 u).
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

}  // namespace burnish::gpu
