// The tile vocabulary (see backends/gpu/vocabulary.h) on AMD's 16 x 16 x 16 instructions. The platform includes this
// after it has defined BURNISH_MATRIX_CORES as one of the structs below, and then defines matrix_instruction.
//
// Each instruction computes D = A B + C, where lane l holds values of row l % 16 of A, and of column l % 16 of B, C and
// D. Here it computes the transposed sums, Rᵀ Lᵀ. A lane then holds part of one row of the sums, just as it does of a
// left operand, so a softmax has few lanes to combine and `to_left` moves little or nothing.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace burnish::gpu {

/// MFMA on gfx90a, gfx942 and gfx950.
struct Cdna {
  static constexpr int kWaveLanes = 64;
  static constexpr int kOperandValues = 4;
};
/// WMMA on gfx11. Both halves of a wave hold whole operands, and take turns at the sums.
struct Rdna3 {
  static constexpr int kWaveLanes = 32;
  static constexpr int kOperandValues = 16;
};
/// WMMA on gfx12. It numbers a lane's operands in two runs of four, which changes no sum: both operands share the
/// order.
struct Rdna4 {
  static constexpr int kWaveLanes = 32;
  static constexpr int kOperandValues = 8;
};

using MatrixCores = BURNISH_MATRIX_CORES;
inline constexpr bool kWholeOperands = MatrixCores::kOperandValues == 16;

/// Which sixteen of the wave's lanes this one is among.
BURNISH_DEVICE int lane_quarter() { return thread_index() % MatrixCores::kWaveLanes / 16; }

struct Tile {
  static constexpr int kValues = 256 / MatrixCores::kWaveLanes;
  static constexpr int kSlots = 1;
  static constexpr int kRowMask = MatrixCores::kWaveLanes - 16;

  float values[kValues];

  static BURNISH_DEVICE int slot(int /*v*/) { return 0; }
  static BURNISH_DEVICE int row(int /*slot*/) { return thread_index() % 16; }
  static BURNISH_DEVICE int column(int v) {
    return kWholeOperands ? 2 * v + lane_quarter() : lane_quarter() * kValues + v;
  }
};

/// A lane's run of depths, for its row of a left operand or its column of a right one.
struct alignas(kWholeOperands ? 16 : 2 * MatrixCores::kOperandValues) Operand {
  static constexpr int kPairs = MatrixCores::kOperandValues / 2;

  uint32_t pairs[kPairs];

  static BURNISH_DEVICE int first_depth() { return lane_quarter() * MatrixCores::kOperandValues % 16; }
};
using LeftTile = Operand;
using RightTile = Operand;

BURNISH_DEVICE Tile matrix_instruction(const Operand& a, const Operand& b, const Tile& c);

/// From a matrix in which depth runs along the rows, or down the columns.
BURNISH_DEVICE Operand load_along(const BFloat16* p, int stride) {
  return *reinterpret_cast<const Operand*>(p + Tile::row(0) * stride + Operand::first_depth());
}
BURNISH_DEVICE Operand load_down(const BFloat16* p, int stride) {
  p += Operand::first_depth() * stride + Tile::row(0);
  Operand operand;
  BURNISH_UNROLL
  for (int i = 0; i < Operand::kPairs; ++i)
    operand.pairs[i] = p[2 * i * stride].bits | uint32_t{p[(2 * i + 1) * stride].bits} << 16;
  return operand;
}

BURNISH_DEVICE LeftTile load_left(const BFloat16* p, int stride) { return load_along(p, stride); }
BURNISH_DEVICE LeftTile load_left_transposed(const BFloat16* p, int stride) { return load_down(p, stride); }
BURNISH_DEVICE RightTile load_right(const BFloat16* p, int stride) { return load_down(p, stride); }
BURNISH_DEVICE RightTile load_right_transposed(const BFloat16* p, int stride) { return load_along(p, stride); }

BURNISH_DEVICE void multiply_add(Tile& sums, const LeftTile& left, const RightTile& right) {
  sums = matrix_instruction(right, left, sums);
}

BURNISH_DEVICE LeftTile to_left(const Tile& sums) {
  LeftTile left;
  BURNISH_UNROLL
  for (int i = 0; i < Operand::kPairs; ++i) {
    if constexpr (kWholeOperands) {
      const float own = sums.values[i];
      const float other = shuffle_xor(own, 16);
      left.pairs[i] = pack_bfloat16(lane_quarter() == 0 ? own : other, lane_quarter() == 0 ? other : own);
    } else {
      left.pairs[i] = pack_bfloat16(sums.values[2 * i], sums.values[2 * i + 1]);
    }
  }
  return left;
}

BURNISH_DEVICE void store_tile(const Tile& sums, float* to, int64_t stride, int rows) {
  if (Tile::row(0) >= rows) return;
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; ++v) to[Tile::row(0) * stride + Tile::column(v)] = sums.values[v];
}

BURNISH_DEVICE void store_tile(const Tile& sums, BFloat16* to, int64_t stride, int rows) {
  if (Tile::row(0) >= rows) return;
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; ++v) to[Tile::row(0) * stride + Tile::column(v)] = to_bfloat16(sums.values[v]);
}

}  // namespace burnish::gpu
