#include <bit>

#include "backends/gpu/bytes.h"
#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"
#include "ops/quantized.h"

namespace burnish::gpu {
namespace {

/// Reads chunks of a quantised matrix. The table of values lies in shared memory, where the 16 for four bits all have a
/// bank of their own.
template <int Bits>
class CodeSource {
 public:
  static constexpr int kSharedBytes = sizeof(float) << Bits;
  using Codes = std::conditional_t<Bits == 4, uint32_t, uint64_t>;
  struct Loaded {
    Codes codes;
    float scale;
  };

  CodeSource(const op::Decode& op, int64_t columns)
      : op_(op),
        row_chunks_(static_cast<uint32_t>(columns / kChunk)),
        block_shift_(std::countr_zero(static_cast<uint64_t>(op.format.block_size / kChunk))) {}

  BURNISH_DEVICE Loaded load(uint32_t row, uint32_t column) const {
    const uint32_t chunk = row * row_chunks_ + column / kChunk;
    return {static_cast<const Codes*>(op_.codes.data)[chunk], decoded_scale(op_, chunk >> block_shift_)};
  }

  /// All of the block must call this before `values`.
  BURNISH_DEVICE void prepare() const {
    for (int i = thread_index(); i < 1 << Bits; i += block_threads()) table()[i] = *at<float>(op_.code_values, 0, i);
    barrier();
  }

  static BURNISH_DEVICE Chunk values(const Loaded& loaded) {
    Chunk chunk;
    BURNISH_UNROLL
    for (int i = 0; i < kChunk; ++i)
      chunk[i] = table()[loaded.codes >> (Bits == 4 ? i ^ 1 : i) * Bits & ((1U << Bits) - 1)] * loaded.scale;
    return chunk;
  }

 private:
  static BURNISH_DEVICE float* table() { return reinterpret_cast<float*>(shared_memory()); }

  op::Decode op_;
  uint32_t row_chunks_;
  int block_shift_;
};

/// A chunk reads only four bytes of codes, so a thread takes one in each of several rows, to keep enough loads in
/// flight.
constexpr int kThreadRows = 8;

/// A T of uint8_t stands for FP8 or INT8, which take `scales`.
template <typename T, int Bits, bool IsInt8>
struct DecodeKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  static constexpr bool kIsByte = std::is_same_v<T, uint8_t>;

  ChunkGrid grid;
  CodeSource<Bits> source;
  Tensor output;
  Tensor scales;

  BURNISH_DEVICE void operator()() const {
    const int first_row = grid.row() * kThreadRows;
    const int rows = static_cast<int>(output.rows) - first_row;
    const int column = grid.is_outside() ? 0 : grid.column();
    typename CodeSource<Bits>::Loaded loaded[kThreadRows];
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) loaded[i] = source.load(first_row + least(i, rows - 1), column);
    float* factors = reinterpret_cast<float*>(shared_memory() + CodeSource<Bits>::kSharedBytes);
    if (const int i = thread_index(); kIsByte && i < least(rows, kThreadRows))
      factors[i] = 1 / *at<float>(scales, 0, first_row + i);
    source.prepare();
    if (grid.is_outside()) return;
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      if (i >= rows) break;
      T* to = at<T>(output, first_row + i, column);
      if constexpr (kIsByte) {
        ByteCoder{IsInt8}.store(source.values(loaded[i]), factors[i], to);
      } else {
        store_chunk(source.values(loaded[i]), to);
      }
    }
  }
};

template <typename Action>
void with_source(const op::Decode& op, int64_t columns, Action action) {
  op.format.bits == 4 ? action(CodeSource<4>(op, columns)) : action(CodeSource<8>(op, columns));
}

template <typename T, bool IsInt8 = false>
void decode(const Call& call, const op::Decode& op, const Tensor& output, const Tensor& scales) {
  const ChunkGrid grid(output.slice_rows(0, ceil_div(output.rows, kThreadRows)));
  with_source(op, output.columns, [&]<int Bits>(const CodeSource<Bits>& source) {
    LaunchShape shape = grid.shape();
    shape.shared_bytes = CodeSource<Bits>::kSharedBytes + kThreadRows * sizeof(float);
    launch(call.stream(), shape, DecodeKernel<T, Bits, IsInt8>{grid, source, output, scales});
  });
}

}  // namespace

void run(const Call& call, const op::Decode& op) {
  with_type(op.output.dtype, [&]<typename T>(T) { decode<T>(call, op, op.output, {}); });
}

void run(const Call& call, const op::DecodeBytes& op) {
  const Tensor& codes = op.output.codes;
  if (!op.transpose) {
    return with_format(op.output,
                       [&]<bool IsInt8>() { decode<uint8_t, IsInt8>(call, op.source, codes, op.output.scales); });
  }
  with_source(op.source, codes.rows, [&]<typename Source>(const Source& source) {
    encode_transpose(call.stream(), source, codes.columns, op.output);
  });
}

}  // namespace burnish::gpu
