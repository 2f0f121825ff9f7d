// The ways in which kernels round a matrix to FP8 or INT8.
#pragma once

#include "backends/gpu/row_threads.h"
#include "ops/fp8.h"
#include "ops/int8.h"
#include "ops/ops.h"

namespace burnish::gpu {

static_assert(kMixedValues == kChunk);

/// What a format does with a chunk of values along the sum.
struct ByteCoder {
  bool is_int8;

  static BURNISH_SHARED ByteCoder of(const op::ByteRows& rows) { return {rows.format == ProductFormat::Int8}; }

  /// The largest magnitude among `so_far` and the values that the chunk's codes stand for, once it is in bf16.
  BURNISH_DEVICE float largest(float so_far, Chunk x) const {
    if (is_int8) {
      BURNISH_UNROLL
      for (float& value : x.values) value = rounded<BFloat16>(value);
      mix_run(x.values);
      x[0] = int8_magnitude(x[0]);  // A NaN has spread to all of them.
    }
    BURNISH_UNROLL
    for (const float value : x.values) so_far = fmaxf(so_far, fabsf(value));
    return so_far;
  }

  BURNISH_DEVICE float scale(float largest) const {
    return is_int8 ? int8_scale(rounded<BFloat16>(largest)) : fp8_scale(rounded<BFloat16>(largest));
  }

  struct alignas(8) Codes {
    uint32_t words[2];
  };

  /// Of x * factor.
  BURNISH_DEVICE Codes codes(Chunk x, float factor) const {
    Codes codes{};
    if (is_int8) {
      mix_run(x.values);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) codes.words[i / 4] |= uint32_t{to_int8(x[i] * factor)} << i % 4 * 8;
    } else {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; i += 2)
        codes.words[i / 4] |= pack_e4m3(x[i] * factor, x[i + 1] * factor) << i % 4 * 8;
    }
    return codes;
  }

  BURNISH_DEVICE void store(const Chunk& x, float factor, uint8_t* to) const {
    *reinterpret_cast<Codes*>(to) = codes(x, factor);
  }
};

/// Calls action<whether it is INT8>(), for a kernel in which INT8's mixing would cost FP8 registers.
template <typename Action>
void with_format(const op::ByteRows& rows, Action action) {
  rows.format == ProductFormat::Int8 ? action.template operator()<true>() : action.template operator()<false>();
}

/// The chunk of a column, from eight rows.
BURNISH_DEVICE Chunk column_of(const Chunk (&rows)[kChunk], int column) {
  Chunk chunk;
  BURNISH_UNROLL
  for (int i = 0; i < kChunk; ++i) chunk[i] = rows[i][column];
  return chunk;
}

/// The threads of a row of bf16 take in each chunk as they read or write it. Then they read the row again, which hits a
/// cache.
class RowEncoder {
 public:
  BURNISH_DEVICE RowEncoder(const op::ByteRows& output, ByteCoder coder) : output_(output), coder_(coder) {}
  BURNISH_DEVICE explicit RowEncoder(const op::ByteRows& output) : RowEncoder(output, ByteCoder::of(output)) {}

  BURNISH_DEVICE void take_in(const Chunk& x) { largest_ = coder_.largest(largest_, x); }

  /// Returns the factor that takes the row to its codes.
  BURNISH_DEVICE float write_scale(const RowThreads& threads) const {
    const float scale = coder_.scale(threads.reduce(largest_, Max{}));
    if (threads.column(0) == 0) *at<float>(output_.scales, 0, threads.row()) = scale;
    return 1 / scale;
  }

  /// The row starts where that of `matrix` does, and is as wide as the codes.
  BURNISH_DEVICE void finish(const RowThreads& threads, const Tensor& matrix) const {
    const int row = threads.row();
    const float factor = write_scale(threads);
    threads.for_own_chunks(
        output_.codes.columns, [&](int column) { return Stored<BFloat16>::at(matrix, row, column); },
        [&](int column, const Stored<BFloat16>& x) {
          coder_.store(x.values(), factor, at<uint8_t>(output_.codes, row, column));
        });
  }

 private:
  const op::ByteRows& output_;
  ByteCoder coder_;
  float largest_ = 0;
};

/// Writes the transpose of a source, whose load(row, column) starts to read a chunk and values(loaded) gives it. A
/// thread turns 16 rows of a chunk's columns in its registers. A group reads 64 values of a row, and writes 64 of one.
template <typename Source, bool IsInt8>
struct TransposingKernel {
  static constexpr int kMaxThreads = 128;
  static constexpr int kThreadRows = op::kByteMultiple;
  static constexpr int kRows = 128;
  static constexpr int kColumns = 128;

  Source source;
  int rows;  ///< Of the source.
  op::ByteRows output;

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
    for (int first = 0; first < kThreadRows; first += kChunk) {
      Chunk x[kChunk];
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) x[i] = source.values(loaded[first + i]);
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        const ByteCoder::Codes run = ByteCoder{IsInt8}.codes(column_of(x, j), factors[j]);
        codes[j].values[first / 4] = run.words[0];
        codes[j].values[first / 4 + 1] = run.words[1];
      }
    }
    BURNISH_UNROLL
    for (int j = 0; j < kChunk; ++j)
      *reinterpret_cast<Quad<uint32_t>*>(at<uint8_t>(output.codes, column + j, row)) = codes[j];
  }
};

/// The source has so many rows.
template <typename Source>
void encode_transpose(Stream stream, const Source& source, int64_t rows, const op::ByteRows& output) {
  with_format(output, [&]<bool IsInt8>() {
    using Kernel = TransposingKernel<Source, IsInt8>;
    const int64_t blocks = ceil_div(output.codes.rows, Kernel::kColumns) * ceil_div(rows, Kernel::kRows);
    launch(stream, {blocks, Kernel::kMaxThreads, Source::kSharedBytes}, Kernel{source, static_cast<int>(rows), output});
  });
}

}  // namespace burnish::gpu
