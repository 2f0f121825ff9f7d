// A thread takes a chunk of the output in several rows, and so reads its part of the table once for them all.
#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

template <typename T>
struct RearrangeKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  static constexpr int kRows = 4;
  ChunkGrid grid;
  op::Rearrange op;

  /// The grid has a row for each kRows. Past the end, the last row is done again.
  BURNISH_DEVICE int row(int index) const {
    return least(grid.row() * kRows + index, static_cast<int>(op.output.rows) - 1);
  }

  /// Adds one column of the input to each of the chunk's, or none where it is negative. Usually they are a chunk too.
  BURNISH_DEVICE void add_columns(Chunk (&sums)[kRows], const int (&columns)[kChunk]) const {
    bool is_chunk = columns[0] % kChunk == 0;
    BURNISH_UNROLL
    for (int i = 1; i < kChunk; ++i) is_chunk &= columns[i] == columns[0] + i;
    if (is_chunk) {
      BURNISH_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Chunk chunk = load_chunk(at<T>(op.input, row(r), columns[0]));
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) sums[r][i] += chunk[i];
      }
      return;
    }
    BURNISH_UNROLL
    for (int r = 0; r < kRows; ++r) {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const float value = load(at<T>(op.input, row(r), greatest(0, columns[i])));
        sums[r][i] += columns[i] >= 0 ? value : 0;
      }
    }
  }

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const int32_t* starts = at<int32_t>(op.starts, 0, grid.column());
    int terms = 0;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i) terms = greatest(terms, starts[i + 1] - starts[i]);
    Chunk sums[kRows] = {};
    BURNISH_UNROLL_BY(1)
    for (int term = 0; term < terms; ++term) {
      int columns[kChunk];
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i)
        columns[i] = starts[i] + term < starts[i + 1] ? *at<int32_t>(op.sources, 0, starts[i] + term) : -1;
      add_columns(sums, columns);
    }
    BURNISH_UNROLL
    for (int r = 0; r < kRows; ++r) store_chunk(sums[r], at<T>(op.output, row(r), grid.column()));
  }
};

}  // namespace

void run(const Call& call, const op::Rearrange& op) {
  with_type(op.output.dtype, [&]<typename T>(T) {
    const ChunkGrid grid({.rows = ceil_div(op.output.rows, RearrangeKernel<T>::kRows), .columns = op.output.columns});
    launch(call.stream(), grid.shape(), RearrangeKernel<T>{grid, op});
  });
}

}  // namespace burnish::gpu
