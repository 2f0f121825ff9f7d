#include "backends/gpu/fp8.h"

#include "backends/gpu/chunk_grid.h"
#include "backends/gpu/kernels.h"

namespace burnish::gpu {
namespace {

BURNISH_DEVICE Quad<uint32_t> pairs_at(const Tensor& matrix, int row, int column) {
  return *reinterpret_cast<const Quad<uint32_t>*>(at<BFloat16>(matrix, row, column));
}

struct EncodeKernel {
  static constexpr int kMaxThreads = RowThreads::kMaxThreads;
  static constexpr int kHeld = 7;
  RowThreads threads;
  op::EncodeBytes op;

  BURNISH_DEVICE void operator()() const {
    if (threads.is_outside()) return;
    const auto load = [&](int column) { return pairs_at(op.input, threads.row(), column); };
    const HeldChunks<kHeld, decltype(load)> chunks(threads, static_cast<int>(op.input.columns), load);
    RowEncoder encoder;
    chunks.for_each([&](int /*column*/, const Quad<uint32_t>& pairs) { encoder.take_in(unpack(pairs)); });
    const float factor = encoder.write_scale(threads, op.output);
    if (op.output.codes.data == nullptr) return;
    uint8_t* codes = at<uint8_t>(op.output.codes, threads.row());
    chunks.for_each(
        [&](int column, const Quad<uint32_t>& pairs) { store_codes(unpack(pairs), factor, codes + column); });
  }
};

/// Columns' largest magnitudes are found in up to so many parts of the rows.
constexpr int kColumnParts = 128;

/// parts[i] = the largest magnitudes in rows i, i + parts.rows, and so on.
struct ColumnPartsKernel {
  static constexpr int kMaxThreads = ChunkGrid::kMaxThreads;
  ChunkGrid grid;
  Tensor input;
  Tensor parts;

  BURNISH_DEVICE void operator()() const {
    if (grid.is_outside()) return;
    Chunk largest{};
    BURNISH_UNROLL_BY(8)
    for (int row = grid.row(); row < static_cast<int>(input.rows); row += static_cast<int>(parts.rows)) {
      const Chunk x = load_chunk(at<BFloat16>(input, row, grid.column()));
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) largest[i] = fmaxf(largest[i], fabsf(x[i]));
    }
    store_chunk(largest, grid.in<BFloat16>(parts));
  }
};

struct ColumnScalesKernel {
  static constexpr int kMaxThreads = 64;
  Tensor parts;
  Tensor scales;

  BURNISH_DEVICE void operator()() const {
    const int64_t column = global_thread_index();
    if (column >= parts.columns) return;
    float largest = 0;
    BURNISH_UNROLL_BY(32)
    for (int row = 0; row < static_cast<int>(parts.rows); ++row)
      largest = fmaxf(largest, load(at<BFloat16>(parts, row, column)));
    *at<float>(scales, 0, column) = fp8_scale(largest);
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
    return launch(call.stream(), threads.shape(), EncodeKernel{threads, op});
  }
  const Tensor parts{call.workspace, DType::BF16, std::min<int64_t>(kColumnParts, ceil_div(input.rows, 8)),
                     input.columns, input.columns};
  const ChunkGrid grid(parts);
  launch(call.stream(), grid.shape(), ColumnPartsKernel{grid, input, parts});
  launch_over(call.stream(), input.columns, ColumnScalesKernel{parts, op.output.scales});
  if (op.output.codes)
    TransposingKernel<Bf16Source>{{input}, static_cast<int>(input.rows), op.output}.launch(call.stream());
}

}  // namespace burnish::gpu
