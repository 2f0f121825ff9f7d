// Decodes MXFP4 straight into the swizzled panels that a product reads, so that bf16 weights never reach memory.
#pragma once

#include "backends/hopper/instructions.cuh"
#include "ops/mxfp4.h"

namespace burnish::hopper {

/// The four codes in the low half of `codes`, as bf16. Each byte of the eight magnitudes comes from a table in two
/// registers. A code's sign is the bit that makes pick_bytes repeat a sign, which turns 0x80 into 0xff.
BURNISH_DEVICE uint2 decode_four(uint32_t codes, uint32_t magnitudes, uint32_t scales) {
  const uint32_t low = pick_bytes(0xc0800000U, 0xc0804000U, magnitudes);
  const uint32_t signs = pick_bytes(0x80808080U, 0x80808080U, codes) * 2 & 0x80808080U;
  const uint32_t high = pick_bytes(0x3f3f3f00U, 0x40404040U, magnitudes) | signs;
  return {multiply_pairs(pick_bytes(low, high, 0x5140), scales), multiply_pairs(pick_bytes(low, high, 0x7362), scales)};
}

/// A team's copy of four squares of 64 x 64 values. Each thread has half a row of each.
class Mxfp4Squares {
 public:
  static constexpr int kSquares = 4;

  /// The squares lie side by side or one below another, from [row, column] of the expert's matrix of `rows` rows.
  template <bool SideBySide>
  BURNISH_DEVICE void load(const op::ExpertLinear& op, int expert, int rows, int row, int column) {
    BURNISH_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      const int own_row = row + (SideBySide ? 0 : square * 64) + thread() / 2;
      const int block = (column + (SideBySide ? square * 64 : 0)) / kMxfp4Block + thread() % 2;
      const bool is_inside = own_row < rows && block < op.exponents.columns;
      const int64_t index = (int64_t{expert} * rows + own_row) * op.exponents.columns + block;
      codes_[square] = is_inside ? __ldg(static_cast<const uint4*>(op.weight.data) + index) : uint4{};
      exponents_[square] = is_inside ? __ldg(static_cast<const uint8_t*>(op.exponents.data) + index) : 0;
    }
  }

  /// In both arrangements, the panels hold one square after another.
  BURNISH_DEVICE void store(std::byte* panels) const {
    const int row = thread() / 2;
    BURNISH_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      const uint32_t scales = mxfp4_scale_pair(exponents_[square]);
      const uint32_t words[] = {codes_[square].x, codes_[square].y, codes_[square].z, codes_[square].w};
      BURNISH_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t magnitudes = words[i] & 0x77777777U;
        const uint2 first = decode_four(words[i], magnitudes, scales);
        const uint2 second = decode_four(words[i] >> 16, magnitudes >> 16, scales);
        const int chunk = (thread() % 2 * 4 + i) ^ row % 8;
        reinterpret_cast<uint4*>(panels)[(square * 64 + row) * 8 + chunk] = {first.x, first.y, second.x, second.y};
      }
    }
  }

 private:
  static BURNISH_DEVICE int thread() { return thread_index() % kTeamThreads; }

  uint4 codes_[kSquares];
  uint32_t exponents_[kSquares];
};

}  // namespace burnish::hopper
