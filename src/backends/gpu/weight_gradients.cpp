// The gradients of the model's own parameters. Every sum has one writer and a fixed order.
#include <algorithm>

#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/gain.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

/// The first token with an index adds up all the rows that have it.
template <typename T>
struct ScatterKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::ScatterRows op;

  BURNISH_DEVICE void operator()() const {
    const int32_t* indices = at<int32_t>(op.indices, 0);
    const int32_t index = indices[grid.row()];
    if (index < op.first || index >= op.first + op.target.rows) return;
    const int tokens = static_cast<int>(op.source.rows);
    Chunk sum{};
    // Each lane looks at one token of a run, and only a run with a match is gone through.
    for (int first = 0; first < tokens; first += kLanes) {
      const bool matches = first + lane_index() < tokens && indices[first + lane_index()] == index;
      if (lane_reduce(matches ? 1 : 0, Max{}) == 0) continue;
      for (int token = first; token < least(tokens, first + kLanes); ++token) {
        if (indices[token] != index) continue;
        if (token < grid.row()) return;
        const Chunk row = grid.is_outside() ? Chunk{} : load_chunk(at<T>(op.source, token, grid.column()));
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) sum[i] += op.scale * row[i];
      }
    }
    if (grid.is_outside()) return;
    float* target = at<float>(op.target, index - op.first, grid.column());
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) target[i] += sum[i];
  }
};

/// One group for each part of each row.
template <typename T>
struct InverseRmsKernel {
  static constexpr int kMaxThreads = 256;
  op::SumRows op;
  Tensor factors;

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<uint32_t>(global_thread_index() / kLanes);
    const int64_t row = index / static_cast<uint32_t>(factors.columns);
    const int64_t part = index % static_cast<uint32_t>(factors.columns);
    if (row >= factors.rows) return;
    const int width = static_cast<int>(op.total.columns);
    float squares = 0;
    for (int column = lane_index() * kChunk; column < width; column += kLanes * kChunk) {
      const Chunk x = load_chunk(at<T>(op.normed, row, part * width + column));
      squares += dot(x, x);
    }
    squares = lane_reduce(squares, Add{});
    if (lane_index() == 0) *at<float>(factors, row, part) = inverse_rms({.epsilon = op.epsilon}, squares, width);
  }
};

/// Row s of `sums` gets the rows s, s + sums.rows and so on.
template <typename T>
struct PartialSumKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::SumRows op;
  Tensor factors;
  Tensor sums;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const int part = grid.column() / static_cast<int>(op.total.columns);
    Chunk sum{};
    BURNISH_UNROLL_BY(4)
    for (int64_t row = grid.row(); row < op.values.rows; row += sums.rows) {
      const Chunk values = load_chunk(at<T>(op.values, row, grid.column()));
      const bool has_norm = op.normed.data != nullptr;
      const Chunk x = has_norm ? load_chunk(at<T>(op.normed, row, grid.column())) : Chunk{};
      const float factor = has_norm && op.norms.data == nullptr ? *at<float>(factors, row, part) : 1;
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += has_norm ? values[i] * x[i] * factor : values[i];
    }
    store_chunk(sum, grid.in<float>(sums));
  }
};

/// The same with one thread for each sum, where rows are not whole chunks. No norm has such a width.
template <typename T>
struct RaggedSumKernel {
  static constexpr int kMaxThreads = 256;
  op::SumRows op;
  Tensor sums;

  BURNISH_DEVICE void operator()() const {
    const int64_t first = global_thread_index() / sums.columns;
    const int64_t column = global_thread_index() % sums.columns;
    if (first >= sums.rows) return;
    float sum = 0;
    for (int64_t row = first; row < op.values.rows; row += sums.rows)
      sum +=
          load(at<T>(op.values, row, column)) * (op.normed.data != nullptr ? load(at<T>(op.normed, row, column)) : 1);
    *at<float>(sums, first, column) = sum;
  }
};

/// One group for each column.
struct TotalKernel {
  static constexpr int kMaxThreads = 256;
  Tensor sums;
  Tensor total;
  Tensor norms;

  BURNISH_DEVICE void operator()() const {
    const int64_t column = global_thread_index() / kLanes;
    if (column >= total.columns) return;
    float sum = 0;
    BURNISH_UNROLL_BY(4)
    for (int row = lane_index(); row < sums.rows; row += kLanes) sum += *at<float>(sums, row, column);
    sum = lane_reduce(sum, Add{});
    if (norms.data != nullptr) sum /= *at<float>(norms, 0, column);
    if (lane_index() == 0) *at<float>(total, 0, column) += sum;
  }
};

int64_t partial_rows(const op::SumRows& op) { return std::min<int64_t>(op.values.rows, 256); }

}  // namespace

void run(const Call& call, const op::WeightGradient& op) {
  multiply(call,
           {.left = op.d_output, .transpose_left = true, .right = op.input, .accumulate = true, .output = op.d_weight});
}

void run(const Call& call, const op::ScatterRows& op) {
  const ChunkGrid grid(op.source);
  with_type(op.source.dtype, [&]<typename T>(T) { launch(call.stream(), grid.shape(), ScatterKernel<T>{grid, op}); });
}

int64_t sum_rows_workspace(const op::SumRows& op) {
  return (partial_rows(op) * op.values.columns + op.values.rows * op.parts()) * size_of(DType::F32);
}

void run(const Call& call, const op::SumRows& op) {
  const Tensor sums{call.workspace, DType::F32, partial_rows(op), op.values.columns, op.values.columns};
  const Tensor factors{sums.address(sums.rows), DType::F32, op.values.rows, op.parts(), op.parts()};
  const ChunkGrid grid(sums);
  with_type(op.values.dtype, [&]<typename T>(T) {
    if (!lies_in_chunks(op.values)) return launch_over(call.stream(), sums.size(), RaggedSumKernel<T>{op, sums});
    if (op.normed && !op.norms) launch_over(call.stream(), factors.size() * kLanes, InverseRmsKernel<T>{op, factors});
    launch(call.stream(), grid.shape(), PartialSumKernel<T>{grid, op, factors, sums});
  });
  launch_over(call.stream(), op.total.columns * kLanes,
              TotalKernel{sums.reshape(sums.rows * op.parts(), op.total.columns), op.total, op.norms});
}

}  // namespace burnish::gpu
