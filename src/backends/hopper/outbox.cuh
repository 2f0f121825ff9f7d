// Results leave through shared memory and the copy engine, which writes whole lines and leaves the team free to go on.
#pragma once

#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

/// One group's two boxes of 16 rows by 128 bytes. It fills one while the other is read.
class alignas(1024) Outbox {
 public:
  /// Writes the group's rows from [row, column] of a matrix of T, or adds to them. Each value has one writer, so the
  /// copy engine's sum has no order to vary.
  template <typename T, typename AnyTile, int Count>
  BURNISH_DEVICE void send(const AnyTile (&tiles)[Count], const CUtensorMap& map, int row, int column,
                           bool accumulate) {
    constexpr int kBoxTiles = kRowBytes / sizeof(T) / kTile;
    static_assert(Count % (2 * kBoxTiles) == 0);
    BURNISH_UNROLL
    for (int first = 0; first < Count; first += kBoxTiles) {
      std::byte* box = boxes_[first / kBoxTiles % 2];
      if (lane_index() == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
      __syncwarp();
      BURNISH_UNROLL
      for (int j = 0; j < kBoxTiles; ++j) put(T{}, tiles[first + j], box, j);
      publish_shared_writes();
      __syncwarp();
      if (lane_index() == 0) start_write(box, map, row, column + first * kTile, accumulate);
    }
  }

  /// The group must call this before it ends.
  static BURNISH_DEVICE void drain() {
    if (lane_index() == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  }

 private:
  static constexpr int kRowBytes = 128;

  static BURNISH_DEVICE std::byte* swizzled(std::byte* box, int row, int byte) {
    return box + row * kRowBytes + (byte ^ row % 8 * 16);
  }

  static BURNISH_DEVICE void put(BFloat16 type, const Tile& tile, std::byte* box, int index) {
    put(type, to_left(tile), box, index);
  }

  static BURNISH_DEVICE void put(BFloat16 /*type*/, const LeftTile& quarters, std::byte* box, int index) {
    const uint32_t* q = quarters.pairs;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(swizzled(box, lane_index() % 16, index * 32 + lane_index() / 16 * 16))),
                 "r"(q[0]), "r"(q[1]), "r"(q[2]), "r"(q[3])
                 : "memory");
  }

  static BURNISH_DEVICE void put(float /*type*/, const Tile& tile, std::byte* box, int index) {
    BURNISH_UNROLL
    for (int v = 0; v < Tile::kValues; v += 2) {
      std::byte* to = swizzled(box, Tile::row(Tile::slot(v)), (index * kTile + Tile::column(v)) * sizeof(float));
      store_pair(tile.values[v], tile.values[v + 1], reinterpret_cast<float*>(to));
    }
  }

  static BURNISH_DEVICE void start_write(const std::byte* box, const CUtensorMap& map, int row, int column, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %5, 0;\n"
        "@adds cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%0, {%1, %2, %3}], [%4];\n"
        "@!adds cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
        "cp.async.bulk.commit_group; }" ::"l"(&map),
        "r"(column), "r"(0), "r"(row), "r"(shared_address(box)), "r"(int{adds})
        : "memory");
  }

  std::byte boxes_[2][kTile * kRowBytes];
};

}  // namespace burnish::hopper
