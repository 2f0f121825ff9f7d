#include <bit>

#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"
#include "ops/quantized.h"

namespace burnish::gpu {
namespace {

/// A chunk reads only four bytes of codes, so a thread takes one in each of several rows, to keep enough loads in
/// flight.
constexpr int kThreadRows = 4;

template <typename T, int Bits>
struct DecodeKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  using Codes = std::conditional_t<Bits == 4, uint32_t, uint64_t>;

  ChunkGrid grid;
  op::Decode op;
  int block_shift;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    const int64_t first_row = int64_t{grid.row()} * kThreadRows;
    Codes codes[kThreadRows];
    float scales[kThreadRows];
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      const int64_t row = first_row + i < op.output.rows ? first_row + i : first_row;
      const auto index = static_cast<uint64_t>(row * op.output.columns + grid.column());
      codes[i] = static_cast<const Codes*>(op.codes.data)[index / kChunk];
      scales[i] = decoded_scale(op, static_cast<int64_t>(index >> block_shift));
    }
    Chunk chunks[kThreadRows];
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        const int shift = (Bits == 4 ? j ^ 1 : j) * Bits;
        chunks[i][j] =
            static_cast<const float*>(op.code_values.data)[codes[i] >> shift & ((1U << Bits) - 1)] * scales[i];
      }
    }
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      if (first_row + i < op.output.rows) store_chunk(chunks[i], at<T>(op.output, first_row + i, grid.column()));
    }
  }
};

}  // namespace

void run(const Call& call, const op::Decode& op) {
  const ChunkGrid grid(op.output.slice_rows(0, ceil_div(op.output.rows, kThreadRows)));
  const int block_shift = std::countr_zero(static_cast<uint64_t>(op.format.block_size));
  with_type(op.output.dtype, [&]<typename T>(T) {
    if (op.format.bits == 4) {
      launch(call.stream(), grid.shape(), DecodeKernel<T, 4>{grid, op, block_shift});
    } else {
      launch(call.stream(), grid.shape(), DecodeKernel<T, 8>{grid, op, block_shift});
    }
  });
}

}  // namespace burnish::gpu
