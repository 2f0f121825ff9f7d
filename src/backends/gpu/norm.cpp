#include "backends/gpu/bytes.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

template <typename T, typename Load>
BURNISH_DEVICE auto hold_row(const RowThreads& threads, int width, Load load) {
  return HeldChunks<RowThreads::kThreadChunks * sizeof(BFloat16) / sizeof(T), Load>(threads, width, load);
}

template <typename T>
BURNISH_DEVICE Stored<T> zeros_if_absent(const Tensor& matrix, int row, int column) {
  return matrix.data != nullptr ? Stored<T>::at(matrix, row, column) : Stored<T>{};
}

BURNISH_DEVICE float one_if_absent(const Tensor& scale) { return scale.data != nullptr ? *at<float>(scale, 0) : 1; }

/// Without `MayAdd`, there is no addend, and so more rows have room in the registers.
template <typename T, bool Encodes, bool MayAdd>
struct AddNormKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  struct Terms {
    Stored<T> input, addend;

    BURNISH_DEVICE Chunk sum(float scale) const {
      Chunk sum = input.values();
      if (!MayAdd) return sum;
      const Chunk other = addend.values();
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] = rounded<T>((sum[i] + other[i]) * scale);
      return sum;
    }
  };

  RowThreads threads;
  op::AddNorm op;

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const int row = threads.row();
    const int width = static_cast<int>(op.input.columns);
    const auto chunks = hold_row<T>(threads, width, [&](int column) {
      return Terms{Stored<T>::at(op.input, row, column),
                   MayAdd ? zeros_if_absent<T>(op.addend, row, column) : Stored<T>{}};
    });
    const float scale = one_if_absent(op.scale);
    float squares = 0;
    chunks.for_each([&](int /*column*/, const Terms& terms) { squares += dot(terms.sum(scale), terms.sum(scale)); });
    const float r = inverse_rms(op.norm, threads.reduce(squares, Add{}), width);
    [[maybe_unused]] RowEncoder encoder(op.encoded);
    chunks.for_each([&](int column, const Terms& terms) {
      const Chunk x = terms.sum(scale);
      const Chunk y = op.norm.gain.data != nullptr ? times_gain(x, op.norm, column, r) : x;
      if (MayAdd && op.addend.data != nullptr) store_chunk(x, at<T>(op.sum, row, column));
      store_chunk(y, at<T>(op.output, row, column));
      if constexpr (Encodes) encoder.take_in(y);
    });
    if constexpr (Encodes) encoder.finish(threads, op.output);
  }
};

/// Without `MayAdd`, there is no bypass.
template <typename T, bool Encodes, bool MayAdd>
struct NormBackwardKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  struct Terms {
    Stored<T> input, d_output, d_bypass;
  };

  RowThreads threads;
  op::NormBackward op;

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const int row = threads.row();
    const int width = static_cast<int>(op.input.columns);
    const bool has_gain = op.norm.gain.data != nullptr;
    const auto chunks = hold_row<T>(threads, width, [&](int column) {
      return Terms{has_gain ? Stored<T>::at(op.input, row, column) : Stored<T>{},
                   Stored<T>::at(op.d_output, row, column),
                   MayAdd ? zeros_if_absent<T>(op.d_bypass, row, column) : Stored<T>{}};
    });
    float squares = 0;
    float projection = 0;
    chunks.for_each([&](int column, const Terms& terms) {
      if (!has_gain) return;
      const Chunk x = terms.input.values();
      squares += dot(x, x);
      projection += dot(x, times_gain(terms.d_output.values(), op.norm, column));
    });
    const float r = has_gain ? inverse_rms(op.norm, threads.reduce(squares, Add{}), width) : 1;
    const float along_x = r * r * threads.reduce(projection, Add{}) / static_cast<float>(width);
    const float scale = one_if_absent(op.scale);
    [[maybe_unused]] RowEncoder encoder(op.encoded);
    chunks.for_each([&](int column, const Terms& terms) {
      Chunk d_input = terms.d_bypass.values();
      const Chunk x = terms.input.values();
      const Chunk g = has_gain ? times_gain(terms.d_output.values(), op.norm, column) : terms.d_output.values();
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) d_input[i] = (d_input[i] + r * (g[i] - x[i] * along_x)) * scale;
      store_chunk(d_input, at<T>(op.d_input, row, column));
      if constexpr (Encodes) encoder.take_in(d_input);
    });
    if constexpr (Encodes) encoder.finish(threads, op.d_input);
  }
};

/// Without `IsBackward`, only `op.forward` is set.
template <typename T, bool IsBackward>
struct LayerNormKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  struct Terms {
    Stored<T> input, d_output;
  };

  RowThreads threads;
  op::LayerNormBackward op;

  static BURNISH_DEVICE Chunk standardized(Chunk x, float mean, float factor = 1) {
    BURNISH_UNROLL
    for (float& value : x.values) value = (value - mean) * factor;
    return x;
  }

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const op::LayerNorm& forward = op.forward;
    const int row = threads.row();
    const int width = static_cast<int>(forward.input.columns);
    const auto chunks = hold_row<T>(threads, width, [&](int column) {
      return Terms{Stored<T>::at(forward.input, row, column),
                   IsBackward ? Stored<T>::at(op.d_output, row, column) : Stored<T>{}};
    });
    const auto mean_of = [&](auto sum_of_chunk) {
      float sum = 0;
      chunks.for_each([&](int column, const Terms& terms) { sum += sum_of_chunk(column, terms); });
      return threads.reduce(sum, Add{}) / static_cast<float>(width);
    };
    const Chunk ones{{1, 1, 1, 1, 1, 1, 1, 1}};
    const float mean = mean_of([&](int /*column*/, const Terms& terms) { return dot(terms.input.values(), ones); });
    // Taken around the mean, since mean(x²) - mean(x)² would lose its digits under a large mean.
    const float variance = mean_of([&](int /*column*/, const Terms& terms) {
      const Chunk centred = standardized(terms.input.values(), mean);
      return dot(centred, centred);
    });
    const float r = 1 / sqrtf(variance + forward.epsilon);
    const auto n_of = [&](const Terms& terms) { return standardized(terms.input.values(), mean, r); };
    const op::RmsNorm gain{forward.gain};

    if constexpr (IsBackward) {
      const auto g_of = [&](int column, const Terms& terms) {
        return times_gain(terms.d_output.values(), gain, column);
      };
      const float mean_g = mean_of([&](int column, const Terms& terms) { return dot(g_of(column, terms), ones); });
      const float along_n =
          mean_of([&](int column, const Terms& terms) { return dot(g_of(column, terms), n_of(terms)); });
      chunks.for_each([&](int column, const Terms& terms) {
        const Chunk n = n_of(terms);
        Chunk d_input = g_of(column, terms);
        Chunk gain_terms = terms.d_output.values();
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) {
          d_input[i] = r * (d_input[i] - mean_g - n[i] * along_n);
          gain_terms[i] *= n[i];
        }
        if (op.gain_terms.data != nullptr) store_chunk(gain_terms, at<T>(op.gain_terms, row, column));
        store_chunk(d_input, at<T>(op.d_input, row, column));
      });
    } else {
      chunks.for_each([&](int column, const Terms& terms) {
        Chunk output = times_gain(n_of(terms), gain, column);
        const Chunk bias = load_chunk(at<float>(forward.bias, 0, column));
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) output[i] += bias[i];
        store_chunk(output, at<T>(forward.output, row, column));
      });
    }
  }
};

template <bool IsBackward>
void launch_layer_norm(const Call& call, const op::LayerNormBackward& op) {
  const RowThreads threads = RowThreads::of(op.forward.input);
  with_type(op.forward.input.dtype, [&]<typename T>(T) {
    launch(call.stream(), threads.shape(), LayerNormKernel<T, IsBackward>{threads, op});
  });
}

template <template <typename, bool, bool> typename Kernel, typename Typed>
void launch_norm(const Call& call, const Typed& op, const Tensor& added) {
  const RowThreads threads = RowThreads::of(op.input);
  if (op.encoded.codes) return launch(call.stream(), threads.shape(), Kernel<BFloat16, true, true>{threads, op});
  if (!added && op.input.dtype == DType::BF16)
    return launch(call.stream(), threads.shape(), Kernel<BFloat16, false, false>{threads, op});
  with_type(op.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), threads.shape(), Kernel<T, false, true>{threads, op}); });
}

}  // namespace

void run(const Call& call, const op::AddNorm& op) { launch_norm<AddNormKernel>(call, op, op.addend); }

void run(const Call& call, const op::NormBackward& op) { launch_norm<NormBackwardKernel>(call, op, op.d_bypass); }

void run(const Call& call, const op::LayerNorm& op) { launch_layer_norm<false>(call, {op}); }

void run(const Call& call, const op::LayerNormBackward& op) { launch_layer_norm<true>(call, op); }

}  // namespace burnish::gpu
