// The tile vocabulary (see backends/gpu/vocabulary.h) on NVIDIA's tensor cores. The platform includes this after its
// arithmetic and kHasTilesOf, and then defines the three functions that are only declared here.
//
// sm_75 has no bf16 products. There each tile of bf16 is scaled to fp16 as it is loaded, by its own largest magnitude,
// and each product is scaled back as it is added. So kernels keep bf16's range, with nothing to carry between tiles.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/gpu/factor_types.h"
#include "backends/gpu/fp16_scale.h"
#include "core/dtype.h"

namespace burnish::gpu {

/// Two of the m16n8k16 instruction's accumulators, side by side.
struct Tile {
  static constexpr int kValues = 8;
  static constexpr int kSlots = 2;
  static constexpr int kRowMask = 3;

  float values[kValues];

  static BURNISH_DEVICE int slot(int v) { return v / 2 % 2; }
  static BURNISH_DEVICE int row(int slot) { return thread_index() % 32 / 4 + slot * 8; }
  static BURNISH_DEVICE int column(int v) { return thread_index() % 4 * 2 + v % 2 + v / 4 * 8; }
};

/// Four 8 x 8 quarters. A left tile has rows 0-7 and 8-15 for k below 8, and then for the rest; a right tile has k
/// below 8 and the rest for columns 0-7, and then for columns 8-15.
template <typename T>
struct QuartersOf {
  uint32_t pairs[4];
};
using Quarters = QuartersOf<BFloat16>;

/// The quarters go down the stored matrix first, or across it first.
template <bool Transpose, bool DownFirst, typename T>
BURNISH_DEVICE QuartersOf<T> load_quarters(const T* from, int stride);

/// sums += left right, for one or two halves of 8 columns. Each half has four sums and two pairs of `right`.
template <int Halves, typename T>
BURNISH_DEVICE void matrix_instruction(float* sums, const QuartersOf<T>& left, const uint32_t* right);

/// Of the values of all lanes.
BURNISH_DEVICE float largest_of_wave(float value);

/// Its values are `unit` times those of the quarters.
struct ScaledQuarters {
  QuartersOf<Float16> quarters;
  float unit;

  static BURNISH_DEVICE ScaledQuarters of(const Quarters& wide) {
    const Fp16Scale scale = Fp16Scale::of<15>(largest_of_wave(largest_magnitude(0, wide.pairs)));
    ScaledQuarters scaled{{}, scale.unit};
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) scaled.quarters.pairs[i] = scale.convert(wide.pairs[i]);
    return scaled;
  }
};

template <typename T>
BURNISH_DEVICE auto to_operand(const QuartersOf<T>& quarters) {
  if constexpr (std::is_same_v<T, BFloat16> && !kHasTilesOf<T>) {
    return ScaledQuarters::of(quarters);
  } else {
    return quarters;
  }
}

using LeftTile = std::conditional_t<kHasTilesOf<BFloat16>, Quarters, ScaledQuarters>;
using RightTile = LeftTile;

template <typename T>
BURNISH_DEVICE auto load_left(const T* p, int stride) {
  return to_operand(load_quarters<false, true>(p, stride));
}
template <typename T>
BURNISH_DEVICE auto load_left_transposed(const T* p, int stride) {
  return to_operand(load_quarters<true, false>(p, stride));
}
template <typename T>
BURNISH_DEVICE auto load_right(const T* p, int stride) {
  return to_operand(load_quarters<true, true>(p, stride));
}
template <typename T>
BURNISH_DEVICE auto load_right_transposed(const T* p, int stride) {
  return to_operand(load_quarters<false, false>(p, stride));
}

/// sums += factor * left right
template <int Halves, typename T>
BURNISH_DEVICE void add_scaled(float* sums, float factor, const QuartersOf<T>& left, const uint32_t* right) {
  float terms[4 * Halves] = {};
  matrix_instruction<Halves>(terms, left, right);
  BURNISH_UNROLL
  for (int v = 0; v < 4 * Halves; ++v) sums[v] = fmaf(terms[v], factor, sums[v]);
}

template <typename T>
BURNISH_DEVICE void multiply_add(Tile& sums, const QuartersOf<T>& left, const QuartersOf<T>& right) {
  matrix_instruction<2>(sums.values, left, right.pairs);
}

BURNISH_DEVICE void multiply_add(Tile& sums, const ScaledQuarters& left, const ScaledQuarters& right) {
  add_scaled<2>(sums.values, left.unit * right.unit, left.quarters, right.quarters.pairs);
}

/// The instruction has another order along the depth, but the same for both operands.
template <typename T = BFloat16>
BURNISH_DEVICE void multiply_chunks(float* sums, const uint32_t* upper, const uint32_t* lower, const uint32_t* token) {
  const auto tokens = to_operand(QuartersOf<T>{{token[0], token[1], token[2], token[3]}});
  BURNISH_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const auto rows = to_operand(QuartersOf<T>{{upper[i], lower[i], upper[i + 1], lower[i + 1]}});
    if constexpr (kHasTilesOf<T>) {
      matrix_instruction<1>(sums, rows, tokens.pairs + i);
    } else {
      add_scaled<1>(sums, rows.unit * tokens.unit, rows.quarters, tokens.quarters.pairs + i);
    }
  }
}

BURNISH_DEVICE LeftTile to_left(const Tile& sums) {
  const float* v = sums.values;
  return to_operand(Quarters{
      {pack_bfloat16(v[0], v[1]), pack_bfloat16(v[2], v[3]), pack_bfloat16(v[4], v[5]), pack_bfloat16(v[6], v[7])}});
}

BURNISH_DEVICE void store_pair(float a, float b, float* to) {
  struct alignas(8) Pair {
    float a, b;
  };
  *reinterpret_cast<Pair*>(to) = {a, b};
}
BURNISH_DEVICE void store_pair(float a, float b, BFloat16* to) {
  *reinterpret_cast<uint32_t*>(to) = pack_bfloat16(a, b);
}

template <typename T>
BURNISH_DEVICE void store_tile(const Tile& sums, T* to, int64_t stride, int rows) {
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; v += 2) {
    const int row = Tile::row(Tile::slot(v));
    if (row < rows) store_pair(sums.values[v], sums.values[v + 1], to + row * stride + Tile::column(v));
  }
}

}  // namespace burnish::gpu
