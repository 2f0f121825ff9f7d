// One block for each row. It reads the row twice, and the second read hits the first-level cache.
#include <algorithm>

#include "backends/gpu/fp8.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

constexpr int kNormThreads = 256;

LaunchShape block_per_row(const Tensor& matrix) {
  const int64_t chunks = matrix.columns / kChunk;
  const int64_t rounds = std::max<int64_t>(2, ceil_div(chunks, kNormThreads));
  return {matrix.rows, static_cast<int>(round_up(ceil_div(chunks, rounds), kLanes)), kReduceBytes};
}

template <typename T, bool Encodes = false>
struct AddNormKernel {
  static constexpr int kMaxThreads = kNormThreads;
  op::AddNorm op;

  BURNISH_DEVICE Chunk sum_at(int column) const {
    Chunk sum = load_chunk(at<T>(op.input, block_index(), column));
    if (op.addend.data == nullptr) return sum;
    const Chunk addend = load_chunk(at<T>(op.addend, block_index(), column));
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) sum[i] = rounded<T>(sum[i] + addend[i]);
    return sum;
  }

  BURNISH_DEVICE void operator()() const {
    const int width = static_cast<int>(op.input.columns);
    float squares = 0;
    BURNISH_UNROLL_BY(2)
    for (int column = thread_index() * kChunk; column < width; column += block_threads() * kChunk) {
      const Chunk x = sum_at(column);
      squares += dot(x, x);
    }
    const float r = inverse_rms(op.norm, block_reduce(squares, Add{}), width);
    [[maybe_unused]] RowEncoder encoder;
    for (int column = thread_index() * kChunk; column < width; column += block_threads() * kChunk) {
      const Chunk x = sum_at(column);
      if (op.addend.data != nullptr) store_chunk(x, at<T>(op.sum, block_index(), column));
      const Chunk y = times_gain(x, op.norm, column, r);
      store_chunk(y, at<T>(op.output, block_index(), column));
      if constexpr (Encodes) encoder.take_in(y);
    }
    if constexpr (Encodes) encoder.finish(at<T>(op.output, block_index()), op.encoded);
  }
};

template <typename T>
struct NormBackwardKernel {
  static constexpr int kMaxThreads = kNormThreads;
  op::NormBackward op;

  BURNISH_DEVICE void operator()() const {
    const int row = block_index();
    const int width = static_cast<int>(op.input.columns);
    float squares = 0;
    float projection = 0;
    BURNISH_UNROLL_BY(2)
    for (int column = thread_index() * kChunk; column < width; column += block_threads() * kChunk) {
      const Chunk x = load_chunk(at<T>(op.input, row, column));
      squares += dot(x, x);
      projection += dot(x, times_gain(load_chunk(at<T>(op.d_output, row, column)), op.norm, column));
    }
    const float r = inverse_rms(op.norm, block_reduce(squares, Add{}), width);
    const float along_x = r * r * block_reduce(projection, Add{}) / static_cast<float>(width);
    for (int column = thread_index() * kChunk; column < width; column += block_threads() * kChunk) {
      Chunk d_input = op.d_bypass.data != nullptr ? load_chunk(at<T>(op.d_bypass, row, column)) : Chunk{};
      const Chunk x = load_chunk(at<T>(op.input, row, column));
      const Chunk g = times_gain(load_chunk(at<T>(op.d_output, row, column)), op.norm, column);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) d_input[i] += r * (g[i] - x[i] * along_x);
      store_chunk(d_input, at<T>(op.d_input, row, column));
    }
  }
};

}  // namespace

void run(const Call& call, const op::AddNorm& op) {
  if (op.encoded.codes) return launch(call.stream(), block_per_row(op.input), AddNormKernel<BFloat16, true>{op});
  with_type(op.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), block_per_row(op.input), AddNormKernel<T>{op}); });
}

void run(const Call& call, const op::NormBackward& op) {
  with_type(op.input.dtype,
            [&]<typename T>(T) { launch(call.stream(), block_per_row(op.input), NormBackwardKernel<T>{op}); });
}

}  // namespace burnish::gpu
