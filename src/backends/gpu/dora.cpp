#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

/// One group for each row.
template <typename T>
struct RowNormsKernel {
  static constexpr int kMaxThreads = 128;
  op::RowNorms op;

  BURNISH_DEVICE void operator()() const {
    const int64_t row = global_thread_index() / kLanes;
    if (row >= op.weight.rows) return;
    float squares = 0;
    for (int column = lane_index() * kChunk; column < op.weight.columns; column += kLanes * kChunk) {
      Chunk sum = load_chunk(at<T>(op.weight, row, column));
      const Chunk update = load_chunk(at<T>(op.update, row, column));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += op.scale * update[i];
      squares += dot(sum, sum);
    }
    const float norm = sqrtf(lane_reduce(squares, Add{}) + FLT_MIN);
    if (lane_index() > 0) return;
    *at<float>(op.norms, 0, row) = norm;
    if (op.magnitudes.data != nullptr) *at<float>(op.scales, 0, row) = *at<float>(op.magnitudes, 0, row) / norm;
  }
};

template <typename T>
struct ScaleColumnsKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::ScaleColumns op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const Chunk input = load_chunk(grid.in<T>(op.input));
    const Chunk scales = load_chunk(at<float>(op.scales, 0, grid.column()));
    Chunk output = op.bias.data != nullptr ? load_chunk(at<T>(op.bias, 0, grid.column())) : Chunk{};
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) output[i] += scales[i] * input[i];
    store_chunk(output, grid.in<T>(op.output));
  }
};

/// One thread for each value, as in the single column of a shared expert's gate.
template <typename T>
struct ScaleValuesKernel {
  static constexpr int kMaxThreads = 256;
  op::ScaleColumns op;

  BURNISH_DEVICE void operator()() const {
    const int64_t row = global_thread_index() / op.input.columns;
    const int64_t column = global_thread_index() % op.input.columns;
    if (row >= op.input.rows) return;
    const float bias = op.bias.data != nullptr ? load(at<T>(op.bias, 0, column)) : 0;
    store(bias + *at<float>(op.scales, 0, column) * load(at<T>(op.input, row, column)), at<T>(op.output, row, column));
  }
};

}  // namespace

void run(const Call& call, const op::RowNorms& op) {
  with_type(op.weight.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.weight.rows * kLanes, RowNormsKernel<T>{op}); });
}

void run(const Call& call, const op::ScaleColumns& op) {
  const ChunkGrid grid(op.input);
  with_type(op.input.dtype, [&]<typename T>(T) {
    if (!lies_in_chunks(op.input)) return launch_over(call.stream(), op.input.size(), ScaleValuesKernel<T>{op});
    launch(call.stream(), grid.shape(), ScaleColumnsKernel<T>{grid, op});
  });
}

}  // namespace burnish::gpu
