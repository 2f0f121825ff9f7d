// Filling, copying, adding and gathering rows.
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
    Chunk chunk;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i)
      chunk[i] = op.mean + op.deviation * random_bell(op.key, grid.row() * columns + grid.column() + i);
    T* to = grid.in<T>(op.target);
    // The target may be in the host's memory, where each store crosses the bus by itself.
    if (grid.column() + kChunk <= columns && reinterpret_cast<uintptr_t>(to) % sizeof(Quad<float>) == 0)
      return store_chunk(chunk, to);
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      if (grid.column() + i < columns) store(chunk[i], to + i);
    }
  }
};

/// For a copy that changes nothing and has no gaps. With several loads in flight, it reaches the memory's bandwidth.
struct CopyWordsKernel {
  static constexpr int kMaxThreads = 256;
  static constexpr int kThreadQuads = 4;
  const Words* source;
  Words* target;
  int64_t quads;

  BURNISH_DEVICE void operator()() const {
    const int64_t first = int64_t{block_index()} * kMaxThreads * kThreadQuads + thread_index();
    Words held[kThreadQuads] = {};
    BURNISH_UNROLL
    for (int64_t i = 0; i < kThreadQuads; ++i) {
      if (first + i * kMaxThreads < quads) held[i] = source[first + i * kMaxThreads];
    }
    BURNISH_UNROLL
    for (int64_t i = 0; i < kThreadQuads; ++i) {
      if (first + i * kMaxThreads < quads) target[first + i * kMaxThreads] = held[i];
    }
  }
};

/// Without indices, it copies.
template <typename T, typename From = T>
struct GatherKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::GatherRows op;

  BURNISH_DEVICE Chunk term(int place) const {
    const int32_t index = op.indices.data != nullptr ? *at<int32_t>(op.indices, 0, place) : place;
    return index < 0 ? Chunk{} : load_chunk(at<From>(op.source, index, grid.column()));
  }

  BURNISH_DEVICE Chunk sum_of_terms() const {
    const int32_t* starts = at<int32_t>(op.starts, 0, grid.row());
    Chunk sum{};
    for (int place = starts[0]; place < starts[1]; ++place) {
      const Chunk next = term(place);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += next[i];
    }
    return sum;
  }

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk chunk = op.starts.data != nullptr ? sum_of_terms() : term(grid.row());
    const float scale = op.scales.data != nullptr ? op.scale * *at<float>(op.scales, 0, grid.row()) : op.scale;
    BURNISH_UNROLL
    for (float& value : chunk.values) value *= scale;
    store_chunk(chunk, grid.in<T>(op.output));
  }
};

template <typename T, typename From>
struct AddKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::Add op;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const Chunk source = load_chunk(grid.in<From>(op.source));
    Chunk sum = load_chunk(grid.in<T>(op.target));
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) sum[i] += source[i];
    store_chunk(sum, grid.in<T>(op.target));
  }
};

/// For an fp32 source that does not lie in chunks.
template <typename T>
struct CopyValuesKernel {
  static constexpr int kMaxThreads = 256;
  op::Copy op;

  BURNISH_DEVICE void operator()() const {
    const int64_t row = global_thread_index() / op.target.columns;
    const int64_t column = global_thread_index() % op.target.columns;
    if (row < op.target.rows) store(*at<float>(op.source, row, column), at<T>(op.target, row, column));
  }
};

}  // namespace

void run(const Call& call, const op::FillRandom& op) {
  const ChunkGrid grid(op.target);
  with_type(op.target.dtype,
            [&]<typename T>(T) { launch(call.stream(), grid.shape(), FillRandomKernel<T>{grid, op}); });
}

void run(const Call& call, const op::Add& op) {
  const ChunkGrid grid(op.target);
  with_type(op.target.dtype, [&]<typename T>(T) {
    with_type(op.source.dtype,
              [&]<typename From>(From) { launch(call.stream(), grid.shape(), AddKernel<T, From>{grid, op}); });
  });
}

void run(const Call& call, const op::Copy& op) {
  if (!lies_in_chunks(op.source) && op.source.dtype == DType::F32) {
    return with_type(op.target.dtype,
                     [&]<typename T>(T) { launch_over(call.stream(), op.target.size(), CopyValuesKernel<T>{op}); });
  }
  if (op.source.dtype == op.target.dtype && op.source.is_contiguous() && op.target.is_contiguous() &&
      lies_in_chunks(op.source)) {
    const int64_t quads = op.source.bytes() / int64_t{sizeof(Words)};
    return launch_over(call.stream(), ceil_div(quads, CopyWordsKernel::kThreadQuads),
                       CopyWordsKernel{op.source.row<Words>(), op.target.row<Words>(), quads});
  }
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
