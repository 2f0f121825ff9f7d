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

  /// Whether the chunk is a sum of whole chunks of the input, which is the usual case.
  BURNISH_DEVICE static bool takes_chunks(const int32_t* starts, const int32_t* sources) {
    const int terms = starts[1] - starts[0];
    bool is_whole = true;
    for (int i = 0; i < kChunk && is_whole; ++i) {
      is_whole = starts[i + 1] - starts[i] == terms;
      for (int term = 0; term < terms && is_whole; ++term)
        is_whole =
            sources[starts[0] + term] % kChunk == 0 && sources[starts[i] + term] == sources[starts[0] + term] + i;
    }
    return is_whole;
  }

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const int32_t* starts = at<int32_t>(op.starts, 0, grid.column());
    const int32_t* sources = at<int32_t>(op.sources, 0);
    Chunk sums[kRows] = {};
    if (takes_chunks(starts, sources)) {
      for (int term = starts[0]; term < starts[1]; ++term) {
        BURNISH_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Chunk chunk = load_chunk(at<T>(op.input, row(r), sources[term]));
          BURNISH_UNROLL
          for (int i = 0; i < kChunk; ++i) sums[r][i] += chunk[i];
        }
      }
    } else {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        for (int term = starts[i]; term < starts[i + 1]; ++term) {
          BURNISH_UNROLL
          for (int r = 0; r < kRows; ++r) sums[r][i] += load(at<T>(op.input, row(r), sources[term]));
        }
      }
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
