// The ways in which kernels round a matrix to FP8.
#pragma once

#include "backends/gpu/row_threads.h"
#include "ops/fp8.h"
#include "ops/ops.h"

namespace burnish::gpu {

BURNISH_DEVICE uint32_t pack_e4m3(float a, float b, float c, float d) {
  return pack_e4m3(a, b) | pack_e4m3(c, d) << 16;
}

/// Writes the codes of x * factor.
BURNISH_DEVICE void store_codes(const Chunk& x, float factor, uint8_t* to) {
  struct alignas(8) Codes {
    uint32_t low;
    uint32_t high;
  };
  const auto four = [&](int i) {
    return pack_e4m3(x[i] * factor, x[i + 1] * factor, x[i + 2] * factor, x[i + 3] * factor);
  };
  *reinterpret_cast<Codes*>(to) = {four(0), four(4)};
}

/// The threads of a row of bf16 take in each chunk as they read or write it. Then they read the row again, which hits a
/// cache.
class RowEncoder {
 public:
  BURNISH_DEVICE void take_in(const Chunk& x) {
    BURNISH_UNROLL
    for (const float value : x.values) largest_ = fmaxf(largest_, fabsf(value));
  }

  /// Returns the factor that takes the row to its codes.
  BURNISH_DEVICE float write_scale(const RowThreads& threads, const op::ByteRows& output) const {
    const float scale = fp8_scale(threads.reduce(rounded<BFloat16>(largest_), Max{}));
    if (threads.column(0) == 0) *at<float>(output.scales, 0, threads.row()) = scale;
    return 1 / scale;
  }

  /// The row starts where that of `matrix` does, and is as wide as the codes.
  BURNISH_DEVICE void finish(const RowThreads& threads, const Tensor& matrix, const op::ByteRows& output) const {
    const int row = threads.row();
    const float factor = write_scale(threads, output);
    threads.for_own_chunks(
        output.codes.columns, [&](int column) { return Stored<BFloat16>::at(matrix, row, column); },
        [&](int column, const Stored<BFloat16>& x) {
          store_codes(x.values(), factor, at<uint8_t>(output.codes, row, column));
        });
  }

 private:
  float largest_ = 0;
};

/// Writes the transpose of a source, whose load(row, column) starts to read a chunk and values(loaded) gives it. A
/// thread turns 16 rows of a chunk's columns in its registers. A group reads 64 values of a row, and writes 64 of one.
template <typename Source>
struct TransposingKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kThreadRows = op::kByteMultiple;
  static constexpr int kRows = 128;
  static constexpr int kColumns = 128;

  Source source;
  int rows;  ///< Of the source.
  op::ByteRows output;

  void launch(Stream stream) const {
    const int64_t blocks = ceil_div(output.codes.rows, kColumns) * ceil_div(rows, kRows);
    gpu::launch(stream, {blocks, kMaxThreads, Source::kSharedBytes}, *this);
  }

  BURNISH_DEVICE void operator()() const {
    const int columns = static_cast<int>(output.codes.rows);
    const int across = ceil_div(columns, kColumns);
    const int row = block_index() / across * kRows + (group_index() / 2 * 4 + lane_index() % 4) * kThreadRows;
    const int column = block_index() % across * kColumns + (group_index() % 2 * 8 + lane_index() / 4) * kChunk;
    const bool is_inside = row < rows && column < columns;
    typename Source::Loaded loaded[kThreadRows] = {};
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; ++i) {
      if (is_inside && row + i < rows) loaded[i] = source.load(row + i, column);
    }
    source.prepare();
    if (!is_inside) return;

    Chunk factors = load_chunk(at<float>(output.scales, 0, column));
    BURNISH_UNROLL
    for (float& factor : factors.values) factor = 1 / factor;
    Quad<uint32_t> codes[kChunk];
    BURNISH_UNROLL
    for (int i = 0; i < kThreadRows; i += 4) {
      const Chunk x[] = {source.values(loaded[i]), source.values(loaded[i + 1]), source.values(loaded[i + 2]),
                         source.values(loaded[i + 3])};
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        const float f = factors[j];
        codes[j].values[i / 4] = pack_e4m3(x[0][j] * f, x[1][j] * f, x[2][j] * f, x[3][j] * f);
      }
    }
    BURNISH_UNROLL
    for (int j = 0; j < kChunk; ++j)
      *reinterpret_cast<Quad<uint32_t>*>(at<uint8_t>(output.codes, column + j, row)) = codes[j];
  }
};

}  // namespace burnish::gpu
