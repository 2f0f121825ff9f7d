// Filling, copying, adding and gathering rows.
#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/row_threads.h"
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

/// One thread for each chunk, since the rows may be short.
template <typename T>
struct ZeroKernel {
  static constexpr int kMaxThreads = 256;
  Tensor target;

  BURNISH_DEVICE void operator()() const {
    const int64_t chunks = target.columns / kChunk;
    const int64_t row = global_thread_index() / chunks;
    if (row < target.rows) store_chunk(Chunk{}, at<T>(target, row, global_thread_index() % chunks * kChunk));
  }
};

template <typename T, typename From>
struct CopyKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  op::Copy op;

  BURNISH_DEVICE void operator()() const {
    if (!grid.is_outside()) store_chunk(load_chunk(grid.in<From>(op.source)), grid.in<T>(op.target));
  }
};

/// A thread has several chunks of a row, so that it waits once for the row's index and once for all of them.
template <typename T>
struct GatherKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  static constexpr int kChunks = RowThreads::kThreadChunks;
  RowThreads threads;
  op::GatherRows op;

  /// Adds a row of the source to the sums of this thread's chunks, from the `first` on.
  BURNISH_DEVICE void add_row(int index, int first, Chunk (&sums)[kChunks]) const {
    Stored<T> terms[kChunks];
    BURNISH_UNROLL
    for (int c = 0; c < kChunks; ++c)
      terms[c] = Stored<T>::at(op.source, index, threads.column(has_chunk(first + c) ? first + c : first));
    BURNISH_UNROLL
    for (int c = 0; c < kChunks; ++c) {
      const Chunk term = terms[c].values();
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sums[c][i] += term[i];
    }
  }

  BURNISH_DEVICE bool has_chunk(int chunk) const { return threads.column(chunk) < op.output.columns; }

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const int row = threads.row();
    const int begin = op.starts.data != nullptr ? *at<int32_t>(op.starts, 0, row) : row;
    const int end = op.starts.data != nullptr ? *at<int32_t>(op.starts, 0, row + 1) : row + 1;
    const float scale = op.scales.data != nullptr ? op.scale * *at<float>(op.scales, 0, row) : op.scale;
    for (int first = 0; has_chunk(first); first += kChunks) {
      Chunk sums[kChunks] = {};
      for (int place = begin; place < end; ++place) {
        if (const int index = *at<int32_t>(op.indices, 0, place); index >= 0) add_row(index, first, sums);
      }
      BURNISH_UNROLL
      for (int c = 0; c < kChunks; ++c) {
        BURNISH_UNROLL
        for (float& value : sums[c].values) value *= scale;
        if (has_chunk(first + c)) store_chunk(sums[c], at<T>(op.output, row, threads.column(first + c)));
      }
    }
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

void run(const Call& call, const op::Zero& op) {
  if (op.target.is_contiguous()) return call.backend.zero(op.target.data, op.target.bytes());
  with_type(op.target.dtype,
            [&]<typename T>(T) { launch_over(call.stream(), op.target.size() / kChunk, ZeroKernel<T>{op.target}); });
}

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
  if (op.source.dtype != op.target.dtype)
    return launch(call.stream(), grid.shape(), CopyKernel<BFloat16, float>{grid, op});
  with_type(op.target.dtype, [&]<typename T>(T) { launch(call.stream(), grid.shape(), CopyKernel<T, T>{grid, op}); });
}

void run(const Call& call, const op::GatherRows& op) {
  const RowThreads threads = RowThreads::of(op.output);
  with_type(op.output.dtype,
            [&]<typename T>(T) { launch(call.stream(), threads.shape(), GatherKernel<T>{threads, op}); });
}

}  // namespace burnish::gpu
