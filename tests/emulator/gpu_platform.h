// The kernel vocabulary (see backends/gpu/vocabulary.h) on CPU fibres.
#pragma once

#include <bit>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "emulator/fibres.h"
#include "ops/fp8.h"

#define BURNISH_DEVICE inline
#define BURNISH_UNROLL
#define BURNISH_UNROLL_BY(count)

namespace burnish::gpu {

inline int thread_index() { return emulator::place().thread; }
inline int block_threads() { return emulator::place().shape.threads; }
inline int block_index() { return emulator::place().block; }
inline int block_count() { return static_cast<int>(emulator::place().shape.blocks); }
inline std::byte* shared_memory() { return emulator::place().shared; }
inline void barrier() { emulator::block_barrier(); }

float shuffle_xor(float value, int mask);

inline void copy_async(void* to, const void* from, bool valid) { emulator::start_copy(to, from, valid); }
inline void commit_copies() { emulator::commit_copies(); }
template <int Unfinished>
void wait_for_copies() {
  emulator::finish_copies(Unfinished);
}

inline float float_from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t pack_bfloat16(float low, float high) {
  return to_bfloat16(low).bits | uint32_t{to_bfloat16(high).bits} << 16;
}
inline uint32_t pack_e4m3(float low, float high) { return to_e4m3(low) | uint32_t{to_e4m3(high)} << 8; }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

/// Laid out unlike NVIDIA's, so that a kernel which relies on that layout fails here.
struct Tile {
  static constexpr int kValues = 8;
  static constexpr int kSlots = 4;
  static constexpr int kRowLanes = 8;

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

LeftTile load_left(const BFloat16* p, int stride);
LeftTile load_left_transposed(const BFloat16* p, int stride);
RightTile load_right(const BFloat16* p, int stride);
RightTile load_right_transposed(const BFloat16* p, int stride);
void multiply_add(Tile& sums, const LeftTile& left, const RightTile& right);
LeftTile to_left(const Tile& sums);
void store_tile(const Tile& sums, float* to, int64_t stride, int rows);
void store_tile(const Tile& sums, BFloat16* to, int64_t stride, int rows);

template <typename Kernel>
void launch(Stream /*stream*/, const LaunchShape& shape, const Kernel& kernel) {
  if (shape.threads > Kernel::kMaxThreads)
    fail("a kernel for {} threads was given {}", Kernel::kMaxThreads, shape.threads);
  emulator::run_grid(shape, [&] { kernel(); });
}

}  // namespace burnish::gpu
