#pragma once

#include "backends/gpu/tiles.h"
#include "ops/mxfp4.h"

namespace burnish::gpu {

/// One thread's blocks of an MXFP4 matrix, on their way to a SharedMatrix. Nothing waits for them until `decode`.
template <int Threads, typename Matrix>
class Mxfp4Share {
 public:
  /// Beyond the matrix are zeros.
  BURNISH_DEVICE void load(const Tensor& codes, const Tensor& exponents, int first_row, int first_column) {
    for_own_blocks([&](int i, int own_row, int own_column) {
      const int row = first_row + own_row;
      const int block = (first_column + own_column) / kMxfp4Block;
      const bool is_inside = row < static_cast<int>(codes.rows) && block < static_cast<int>(exponents.columns);
      const uint32_t index = row * static_cast<uint32_t>(exponents.columns) + block;
      codes_[i] = is_inside ? static_cast<const Codes*>(codes.data)[index] : Codes{};
      exponents_[i] = is_inside ? static_cast<const uint8_t*>(exponents.data)[index] : 0;
    });
  }

  BURNISH_DEVICE void decode(Matrix& to) const {
    for_own_blocks([&](int i, int row, int column) {
      const auto write = [&](auto scaled) {
        BURNISH_UNROLL
        for (int chunk = 0; chunk < kMxfp4Block / kChunk; ++chunk) {
          Quad<uint32_t> pairs;
          BURNISH_UNROLL
          for (int j = 0; j < 4; ++j) pairs.values[j] = scaled(tiny_values(codes_[i].values[chunk] >> 8 * j & 0xff));
          *reinterpret_cast<Quad<uint32_t>*>(to.at(row, column + chunk * kChunk)) = pairs;
        }
      };
      // One factor is enough for a scale of up to 2, as trained weights have.
      const uint32_t exponent = exponents_[i];
      if (exponent <= 128)
        return write([&](uint32_t tiny) { return multiply_pairs(tiny, mxfp4_scale_pair(exponent + 126)); });
      write([&](uint32_t tiny) {
        return multiply_pairs(multiply_pairs(tiny, mxfp4_scale_pair(127 + 126)), mxfp4_scale_pair(exponent));
      });
    });
  }

 private:
  using Codes = Quad<uint32_t>;
  static constexpr int kBlocks = Matrix::kRows * Matrix::kColumns / kMxfp4Block;
  static constexpr int kOwnBlocks = ceil_div(kBlocks, Threads);

  /// Two neighbouring threads share a row, so that they read a whole sector and write to different banks.
  template <typename Visit>
  static BURNISH_DEVICE void for_own_blocks(Visit visit) {
    BURNISH_UNROLL
    for (int i = 0; i < kOwnBlocks; ++i) {
      const int index = i * Threads + thread_index();
      if (kBlocks % Threads == 0 || index < kBlocks)
        visit(i, index / 2 % Matrix::kRows, (index / (2 * Matrix::kRows) * 2 + index % 2) * kMxfp4Block);
    }
  }

  /// 2^-126 times a byte's two values, in bf16: each code's sign, exponent and fraction move into the same fields
  /// there. Multiplying by 0x1001 or 0x1040 makes two shifted copies, of which a mask keeps a part.
  static BURNISH_DEVICE uint32_t tiny_values(uint32_t byte) {
    return (byte * 0x1001U & 0x000f000fU) * 0x1040U & 0x81c081c0U;
  }

  Codes codes_[kOwnBlocks];
  uint32_t exponents_[kOwnBlocks];
};

}  // namespace burnish::gpu
