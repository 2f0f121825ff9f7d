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
      codes_[i] = is_inside ? *reinterpret_cast<Codes*>(at<uint8_t>(codes, row, block * sizeof(Codes))) : Codes{};
      exponents_[i] = is_inside ? *at<uint8_t>(exponents, row, block) : 0;
    });
  }

  BURNISH_DEVICE void decode(Matrix& to) const {
    for_own_blocks([&](int i, int row, int column) {
      const uint32_t scales = mxfp4_scale_pair(exponents_[i]);
      BURNISH_UNROLL
      for (int chunk = 0; chunk < kMxfp4Block / kChunk; ++chunk) {
        Quad<uint32_t> pairs;
        BURNISH_UNROLL
        for (int j = 0; j < 4; ++j)
          pairs.values[j] = multiply_pairs(units_of(codes_[i].values[chunk] >> 8 * j & 0xff), scales);
        *reinterpret_cast<Quad<uint32_t>*>(to.at(row, column + chunk * kChunk)) = pairs;
      }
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

  /// A byte's two codes in bf16. A code's sign, exponent and fraction, moved into the same fields of a bf16, give
  /// 2^-126 times its value. Multiplying by 0x1001 or 0x1040 makes two shifted copies, of which a mask keeps a part.
  static BURNISH_DEVICE uint32_t units_of(uint32_t byte) {
    return multiply_pairs((byte * 0x1001U & 0x000f000fU) * 0x1040U & 0x81c081c0U, 0x7e807e80U);
  }

  Codes codes_[kOwnBlocks];
  uint32_t exponents_[kOwnBlocks];
};

}  // namespace burnish::gpu
