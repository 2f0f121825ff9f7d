#include "backends/gpu/bytes.h"

#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

BURNISH_DEVICE Quad<uint32_t> pairs_at(const Tensor& matrix, int row, int column) {
  return *reinterpret_cast<const Quad<uint32_t>*>(at<BFloat16>(matrix, row, column));
}

template <bool IsInt8>
struct EncodeKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  static constexpr int kHeld = 7;
  RowThreads threads;
  op::EncodeBytes op;

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const auto load = [&](int column) { return pairs_at(op.input, threads.row(), column); };
    const HeldChunks<kHeld, decltype(load)> chunks(threads, static_cast<int>(op.input.columns), load);
    RowEncoder encoder(op.output, {IsInt8});
    chunks.for_each([&](int /*column*/, const Quad<uint32_t>& pairs) { encoder.take_in(unpack(pairs)); });
    const float factor = encoder.write_scale(threads);
    if (op.output.codes.data == nullptr) return;
    uint8_t* codes = at<uint8_t>(op.output.codes, threads.row());
    chunks.for_each([&](int column, const Quad<uint32_t>& pairs) {
      ByteCoder{IsInt8}.store(unpack(pairs), factor, codes + column);
    });
  }
};

/// Columns' largest magnitudes are found in up to so many parts of the rows.
constexpr int kColumnParts = 128;

/// parts[i] = the largest magnitudes in runs i, i + parts.rows and so on, of eight rows each.
template <bool IsInt8>
struct ColumnPartsKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Tensor input;
  Tensor parts;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk largest{};
    const auto rows = static_cast<int>(input.rows);
    for (int first = grid.row() * kChunk; first < rows; first += static_cast<int>(parts.rows) * kChunk) {
      Chunk x[kChunk];
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i)
        x[i] = unpack(first + i < rows ? pairs_at(input, first + i, grid.column()) : Words{});
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) largest[j] = ByteCoder{IsInt8}.largest(largest[j], column_of(x, j));
    }
    store_chunk(largest, grid.in<BFloat16>(parts));
  }
};

struct ColumnScalesKernel {
  static constexpr int kMaxThreads = 64;
  Tensor parts;
  op::ByteRows output;

  BURNISH_DEVICE void operator()() const {
    const int64_t column = global_thread_index();
    if (column >= parts.columns) return;
    float largest = 0;
    BURNISH_UNROLL_BY(32)
    for (int row = 0; row < static_cast<int>(parts.rows); ++row)
      largest = fmaxf(largest, load(at<BFloat16>(parts, row, column)));
    *at<float>(output.scales, 0, column) = ByteCoder::of(output).scale(largest);
  }
};

struct Bf16Source {
  static constexpr int kSharedBytes = 0;
  using Loaded = Quad<uint32_t>;
  Tensor matrix;

  BURNISH_DEVICE Loaded load(int row, int column) const { return pairs_at(matrix, row, column); }
  BURNISH_DEVICE void prepare() const {}
  static BURNISH_DEVICE Chunk values(const Loaded& pairs) { return unpack(pairs); }
};

}  // namespace

int64_t encode_workspace(const op::EncodeBytes& op) {
  return op.transpose ? kColumnParts * op.input.columns * size_of(DType::BF16) : 0;
}

void run(const Call& call, const op::EncodeBytes& op) {
  const Tensor& input = op.input;
  if (!op.transpose) {
    const RowThreads threads = RowThreads::of(input);
    return with_format(
        op.output, [&]<bool IsInt8>() { launch(call.stream(), threads.shape(), EncodeKernel<IsInt8>{threads, op}); });
  }
  const Tensor parts{call.workspace, DType::BF16, std::min<int64_t>(kColumnParts, ceil_div(input.rows, kChunk)),
                     input.columns, input.columns};
  const ChunkGrid grid(parts);
  with_format(op.output, [&]<bool IsInt8>() {
    launch(call.stream(), grid.shape(), ColumnPartsKernel<IsInt8>{grid, input, parts});
  });
  launch_over(call.stream(), input.columns, ColumnScalesKernel{parts, op.output});
  if (op.output.codes) encode_transpose(call.stream(), Bf16Source{input}, input.rows, op.output);
}

}  // namespace burnish::gpu
