// The GLU and its backward on one chunk, for the kernels that run them.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"

namespace burnish::gpu {

/// SiLU and GELU are x * sigmoid(z), with z = linear * x + cubic * x³, since (1 + tanh(u)) / 2 = sigmoid(2 u).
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
struct GluForward {
  static constexpr int kInputs = 2;
  static constexpr int kResults = 1;
  struct Inputs {
    Stored<T> of[kInputs];
  };
  struct Values {
    Chunk of[1];  ///< The output.
  };
  SigmoidGate activation;
  op::Glu op;

  BURNISH_DEVICE const Tensor& result(int /*index*/) const { return op.output; }
  BURNISH_DEVICE const Tensor& input(int index) const { return index == 0 ? op.gate : op.up; }

  BURNISH_DEVICE Values compute(const Inputs& inputs) const {
    const Chunk gate = inputs.of[0].values();
    Chunk output = inputs.of[1].values();
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) output[i] *= gate[i] * activation.sigmoid(gate[i]);
    return {{output}};
  }
};

template <typename T>
struct GluBackward {
  static constexpr int kInputs = 3;
  static constexpr int kResults = 2;
  struct Inputs {
    Stored<T> of[kInputs];
  };
  struct Values {
    Chunk of[3];  ///< The results, d_gate and d_up, and then forward's output.
  };
  SigmoidGate activation;
  op::GluBackward op;

  BURNISH_DEVICE const Tensor& result(int index) const { return index == 0 ? op.d_gate : op.d_up; }
  BURNISH_DEVICE const Tensor& input(int index) const {
    return index == 0 ? op.forward.gate : (index == 1 ? op.forward.up : op.d_output);
  }

  BURNISH_DEVICE Values compute(const Inputs& inputs) const {
    const Chunk gate = inputs.of[0].values();
    const Chunk up = inputs.of[1].values();
    const Chunk d_output = inputs.of[2].values();
    Values values;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const float sigmoid = activation.sigmoid(gate[i]);
      const float activated = gate[i] * sigmoid;
      values.of[0][i] = d_output[i] * up[i] * activation.slope(gate[i], sigmoid);
      values.of[1][i] = d_output[i] * activated;
      values.of[2][i] = up[i] * activated;
    }
    return values;
  }
};

template <template <typename> typename Work, typename T>
BURNISH_DEVICE typename Work<T>::Inputs load_inputs(const Work<T>& work, int row, int column) {
  typename Work<T>::Inputs inputs;
  BURNISH_UNROLL
  for (int i = 0; i < Work<T>::kInputs; ++i) inputs.of[i] = Stored<T>::at(work.input(i), row, column);
  return inputs;
}

template <template <typename> typename Work, typename T>
BURNISH_DEVICE void store_results(const Work<T>& work, const typename Work<T>::Values& values, int row, int column) {
  BURNISH_UNROLL
  for (int i = 0; i < Work<T>::kResults; ++i) store_chunk(values.of[i], at<T>(work.result(i), row, column));
}

/// The same ops with their adapters, but without `encoded`.
void run_with_adapters(const Call& call, const op::Glu& op);
void run_with_adapters(const Call& call, const op::GluBackward& op);

}  // namespace burnish::gpu
