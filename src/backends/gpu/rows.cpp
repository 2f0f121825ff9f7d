// Filling, copying and gathering rows.
#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"
#include "core/random.h"

namespace burnish::gpu {
namespace {

template <typename T>
struct FillRandomKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::FillRandom op;

  BURNISH_DEVICE void operator()() const {
    const int64_t columns = op.target.columns;
    for (int column = grid.column(); column < grid.column() + kChunk && column < columns; ++column) {
      const float value = op.mean + op.deviation * random_bell(op.key, grid.row() * columns + column);
      store(value, at<T>(op.target, grid.row(), column));
    }
  }
};

/// Without indices, it copies.
template <typename T, typename From = T>
struct GatherKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::GatherRows op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const int32_t index = op.indices.data != nullptr ? *at<int32_t>(op.indices, 0, grid.row()) : grid.row();
    Chunk chunk = index < 0 ? Chunk{} : load_chunk(at<From>(op.source, index, grid.column()));
    BURNISH_UNROLL
    for (float& value : chunk.values) value *= op.scale;
    store_chunk(chunk, grid.in<T>(op.output));
  }
};

}  // namespace

void run(const Call& call, const op::FillRandom& op) {
  const ChunkGrid grid(op.target);
  with_type(op.target.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), FillRandomKernel<T>{grid, op}); });
}

void run(const Call& call, const op::Copy& op) {
  const ChunkGrid grid(op.target);
  const op::GatherRows gather{.source = op.source, .output = op.target};
  if (op.source.dtype != op.target.dtype)
    return launch(call.stream(), grid.shape(), GatherKernel<BFloat16, float>{grid, gather});
  run(call, gather);
}

void run(const Call& call, const op::GatherRows& op) {
  const ChunkGrid grid(op.output);
  with_type(op.output.dtype, [&]<typename T>(T) { launch(call.stream(), grid.shape(), GatherKernel<T>{grid, op}); });
}

}  // namespace burnish::gpu
