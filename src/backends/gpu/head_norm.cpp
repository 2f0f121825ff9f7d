// A few neighbouring lanes share a head, and each holds two chunks of it.
#include <bit>

#include "backends/gpu/gain.h"
#include "backends/gpu/glu.h"

namespace burnish::gpu {
namespace {

constexpr int kHeadChunks = 2;

/// Without `d_output` it is the forward op.
template <typename T, bool Gated>
struct HeadNormKernel {
  static constexpr int kMaxThreads = 256;
  op::HeadNormBackward op;
  int lane_bits;  ///< Of the lanes that share a head.
  int heads;

  BURNISH_DEVICE void operator()() const {
    const op::HeadNorm& forward = op.forward;
    const auto size = static_cast<int>(forward.head_size);
    const int head_lanes = 1 << lane_bits;
    const auto head = static_cast<uint32_t>(global_thread_index() >> lane_bits);
    const auto token = static_cast<int>(head / heads);
    const int start = static_cast<int>(head % heads) * size;
    const auto column = [&](int chunk) { return (chunk * head_lanes + (thread_index() & (head_lanes - 1))) * kChunk; };
    const auto is_inside = [&](int chunk) { return token < forward.input.rows && column(chunk) < size; };
    const auto read = [&](const Tensor& matrix, int chunk) {
      const bool exists = matrix.data != nullptr && is_inside(chunk);
      return exists ? Stored<T>::at(matrix, token, start + column(chunk)) : Stored<T>{};
    };
    const auto write = [&](const Chunk& values, const Tensor& matrix, int chunk) {
      if (matrix.data != nullptr && is_inside(chunk)) store_chunk(values, at<T>(matrix, token, start + column(chunk)));
    };

    const Stored<T> stored[kHeadChunks][3] = {
        {read(forward.input, 0), Gated ? read(forward.gate, 0) : Stored<T>{}, read(op.d_output, 0)},
        {read(forward.input, 1), Gated ? read(forward.gate, 1) : Stored<T>{}, read(op.d_output, 1)}};
    Chunk x[kHeadChunks];
    Chunk gate[kHeadChunks];
    Chunk d[kHeadChunks];
    float squares = 0;
    BURNISH_UNROLL
    for (int c = 0; c < kHeadChunks; ++c) {
      x[c] = stored[c][0].values();
      gate[c] = stored[c][1].values();
      d[c] = stored[c][2].values();
      squares += dot(x[c], x[c]);
    }
    const float r = inverse_rms({.epsilon = forward.epsilon}, lane_reduce(squares, Add{}, head_lanes), size);

    constexpr SigmoidGate kSilu{1, 0};
    const bool is_backward = op.d_output.data != nullptr;
    float along_x = 0;
    BURNISH_UNROLL
    for (int c = 0; c < kHeadChunks; ++c) {
      const bool has_gain = forward.gain.data != nullptr && is_inside(c);
      const Chunk gain = has_gain ? load_chunk(at<float>(forward.gain, 0, column(c))) : Chunk{{1, 1, 1, 1, 1, 1, 1, 1}};
      Chunk result;  // The output, or the gate's gradient.
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const float sigmoid = kSilu.sigmoid(gate[c][i]);
        const float open = Gated ? gate[c][i] * sigmoid : 1;
        result[i] = x[c][i] * r * gain[i] * (Gated && is_backward ? d[c][i] * kSilu.slope(gate[c][i], sigmoid) : open);
        d[c][i] *= open * gain[i];
      }
      if (Gated || !is_backward) write(result, is_backward ? op.d_gate : forward.output, c);
      along_x += dot(d[c], x[c]);
    }
    if (!is_backward) return;
    along_x = r * r * lane_reduce(along_x, Add{}, head_lanes) / static_cast<float>(size);
    BURNISH_UNROLL
    for (int c = 0; c < kHeadChunks; ++c) {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) d[c][i] = r * (d[c][i] - x[c][i] * along_x);
      write(d[c], op.d_input, c);
    }
  }
};

}  // namespace

void run(const Call& call, const op::HeadNorm& op) { run(call, op::HeadNormBackward{op}); }

void run(const Call& call, const op::HeadNormBackward& op) {
  const Tensor& input = op.forward.input;
  const int bits = std::bit_width(static_cast<unsigned>(ceil_div(op.forward.head_size, kHeadChunks * kChunk) - 1));
  const auto heads = static_cast<int>(input.columns / op.forward.head_size);
  with_type(input.dtype, [&]<typename T>(T) {
    const int64_t threads = input.rows * heads << bits;
    if (op.forward.gate) return launch_over(call.stream(), threads, HeadNormKernel<T, true>{op, bits, heads});
    launch_over(call.stream(), threads, HeadNormKernel<T, false>{op, bits, heads});
  });
}

}  // namespace burnish::gpu
