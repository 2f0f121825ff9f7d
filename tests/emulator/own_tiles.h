// The tile vocabulary with no GPU's layout. A lane has several rows, as on NVIDIA's, and kernels get as much shared
// memory.
#pragma once

namespace burnish::gpu {

inline constexpr int kWaveLanes = 32;
inline constexpr int kSharedBytes = kNvidiaSharedBytes;

/// Laid out unlike NVIDIA's, so that a kernel which relies on that layout fails here.
struct Tile {
  static constexpr int kValues = 8;
  static constexpr int kSlots = 4;
  static constexpr int kRowLanes = 8;
  static constexpr int kRowMask = kRowLanes - 1;

  float values[kValues];

  static int slot(int v) { return v % kSlots; }
  static int row(int slot, int lane = thread_index() % 32) { return lane / kRowLanes * kSlots + slot; }
  static int column(int v, int lane = thread_index() % 32) { return lane % kRowLanes + v / kSlots * kRowLanes; }
};

/// Each lane holds the whole rows and columns that its sums need.
struct LeftTile {
  float rows[Tile::kSlots][16];
};
struct RightTile {
  float columns[Tile::kValues / Tile::kSlots][16];
};

inline constexpr int kDepth = 16;

inline LeftTile gather_left(const BFloat16* p, int row_step, int depth_step) {
  LeftTile left;
  for (int slot = 0; slot < Tile::kSlots; ++slot) {
    const BFloat16* row = p + Tile::row(slot) * row_step;
    for (int k = 0; k < kDepth; ++k) left.rows[slot][k] = to_float(row[k * depth_step]);
  }
  return left;
}

inline RightTile gather_right(const BFloat16* p, int column_step, int depth_step) {
  RightTile right;
  for (int v = 0; v < Tile::kValues; v += Tile::kSlots) {
    const BFloat16* column = p + Tile::column(v) * column_step;
    for (int k = 0; k < kDepth; ++k) right.columns[v / Tile::kSlots][k] = to_float(column[k * depth_step]);
  }
  return right;
}

template <typename T, typename Convert>
void scatter(const Tile& sums, T* to, int64_t stride, int rows, Convert convert) {
  for (int v = 0; v < Tile::kValues; ++v) {
    if (const int row = Tile::row(Tile::slot(v)); row < rows)
      to[row * stride + Tile::column(v)] = convert(sums.values[v]);
  }
}

inline LeftTile load_left(const BFloat16* p, int stride) { return gather_left(p, stride, 1); }
inline LeftTile load_left_transposed(const BFloat16* p, int stride) { return gather_left(p, 1, stride); }
inline RightTile load_right(const BFloat16* p, int stride) { return gather_right(p, 1, stride); }
inline RightTile load_right_transposed(const BFloat16* p, int stride) { return gather_right(p, stride, 1); }

inline void multiply_add(Tile& sums, const LeftTile& left, const RightTile& right) {
  for (int k = 0; k < kDepth; ++k) {
    for (int v = 0; v < Tile::kValues; ++v)
      sums.values[v] += left.rows[Tile::slot(v)][k] * right.columns[v / Tile::kSlots][k];
  }
}

inline LeftTile to_left(const Tile& sums) {
  const emulator::Offer* offers = offer(sums, 32);
  const int first_lane = thread_index() % 32 / Tile::kRowLanes * Tile::kRowLanes;
  LeftTile left;
  for (int lane = first_lane; lane < first_lane + Tile::kRowLanes; ++lane) {
    const auto theirs = offered<Tile>(offers[lane]);
    for (int v = 0; v < Tile::kValues; ++v)
      left.rows[Tile::slot(v)][Tile::column(v, lane)] = to_float(to_bfloat16(theirs.values[v]));
  }
  return left;
}

inline void store_tile(const Tile& sums, float* to, int64_t stride, int rows) {
  scatter(sums, to, stride, rows, [](float value) { return value; });
}

inline void store_tile(const Tile& sums, BFloat16* to, int64_t stride, int rows) {
  scatter(sums, to, stride, rows, to_bfloat16);
}

}  // namespace burnish::gpu
