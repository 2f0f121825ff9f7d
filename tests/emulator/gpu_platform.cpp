#include "emulator/gpu_platform.h"

#include <cstring>

namespace burnish::gpu {
namespace {

constexpr int kDepth = 16;

LeftTile gather_left(const BFloat16* p, int row_step, int depth_step) {
  LeftTile left;
  for (int slot = 0; slot < Tile::kSlots; ++slot) {
    const BFloat16* row = p + Tile::row(slot) * row_step;
    for (int k = 0; k < kDepth; ++k) left.rows[slot][k] = to_float(row[k * depth_step]);
  }
  return left;
}

RightTile gather_right(const BFloat16* p, int column_step, int depth_step) {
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

}  // namespace

float shuffle_xor(float value, int mask) {
  emulator::Offer offer{};
  std::memcpy(offer.bytes, &value, sizeof(value));
  std::memcpy(&value, emulator::exchange(offer)[thread_index() % 32 ^ mask].bytes, sizeof(value));
  return value;
}

LeftTile load_left(const BFloat16* p, int stride) { return gather_left(p, stride, 1); }
LeftTile load_left_transposed(const BFloat16* p, int stride) { return gather_left(p, 1, stride); }
RightTile load_right(const BFloat16* p, int stride) { return gather_right(p, 1, stride); }
RightTile load_right_transposed(const BFloat16* p, int stride) { return gather_right(p, stride, 1); }

void multiply_add(Tile& sums, const LeftTile& left, const RightTile& right) {
  for (int k = 0; k < kDepth; ++k) {
    for (int v = 0; v < Tile::kValues; ++v)
      sums.values[v] += left.rows[Tile::slot(v)][k] * right.columns[v / Tile::kSlots][k];
  }
}

LeftTile to_left(const Tile& sums) {
  const emulator::Offer* offers = emulator::exchange(std::bit_cast<emulator::Offer>(sums));
  const int first_lane = thread_index() % 32 / Tile::kRowLanes * Tile::kRowLanes;
  LeftTile left;
  for (int lane = first_lane; lane < first_lane + Tile::kRowLanes; ++lane) {
    const auto theirs = std::bit_cast<Tile>(offers[lane]);
    for (int v = 0; v < Tile::kValues; ++v)
      left.rows[Tile::slot(v)][Tile::column(v, lane)] = to_float(to_bfloat16(theirs.values[v]));
  }
  return left;
}

void store_tile(const Tile& sums, float* to, int64_t stride, int rows) {
  scatter(sums, to, stride, rows, [](float value) { return value; });
}

void store_tile(const Tile& sums, BFloat16* to, int64_t stride, int rows) {
  scatter(sums, to, stride, rows, to_bfloat16);
}

}  // namespace burnish::gpu
