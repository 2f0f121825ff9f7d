// The words in which portable kernels are written. Each platform's gpu_platform.h defines the following; conditions on
// vendor or architecture stand nowhere else.
//
// A kernel is a struct of its arguments with `BURNISH_DEVICE void operator()() const` and a constant `kMaxThreads`.
// It may ask, with `kResident`, for few enough registers that so many blocks share a multiprocessor.
//   launch(stream, LaunchShape, kernel)
//   thread_index(), block_threads(), block_index(), block_count(), shared_memory(), barrier()
//   fresh_thread_index()           the same, for addresses that a loop should make anew rather than keep in registers
//
// A group is 32 consecutive threads, its lanes. All of them must reach these together:
//   shuffle_xor(value, mask)       the value of lane `lane ^ mask`
//
// Copies of 16 bytes from global to shared memory may run in the background:
//   copy_async(to, from, valid)    writes zeros if not valid
//   copy_value_async(to, from, valid)   the same for one fp32
//   commit_copies()                closes a batch of this thread's copies
//   wait_for_copies<n>()           until at most n batches are unfinished; a barrier then shows them to other threads
//
// A wave is kWaveLanes consecutive threads: one group or two. Where kHasMatrixCores, all of a wave together multiplies
// 16 x 16 tiles of bf16 into fp32 sums. Loads are from shared memory, with rows 16-byte aligned.
//   load_left(p, stride)                L[i][k] = p[i * stride + k];   load_left_transposed: p[k * stride + i]
//   load_right(p, stride)               R[k][j] = p[k * stride + j];   load_right_transposed: p[j * stride + k]
//   multiply_add(sums, left, right)     sums += L R
//   to_left(sums)                       the sums, rounded, as a left operand
//   store_tile(sums, p, stride, rows)   the first `rows` rows, as bf16 or fp32
// Each lane holds Tile::kValues of a Tile's `values`. Value v lies in column Tile::column(v) and row
// Tile::row(Tile::slot(v)), where slots count up to Tile::kSlots. The lanes that share its rows differ only in the bits
// of Tile::kRowMask, and shuffle_xor reaches them too.
//
// Where kHasTilesOf<T>, the loads and multiply_add also take that type of factor_types.h. Pairs must lie along the rows
// in memory, and with Int8Pair the sums' floats hold the bits of int32. kHasTilesOf<BFloat16> is false where tiles of
// bf16 are multiplied in fp16, which is slower. There, a tile must hold nothing undefined, even in rows that are not
// used.
//
// Where kHasDotProducts, which is only without matrix cores, each thread has this for Float16 and Int8Pair:
//   add_dot(sum, a, b, T{})             sum + the dot product of two words
//
// A kernel that uses tiles has `kWaves` waves, and takes its `struct Shared`, of at most kSharedBytes, as an argument:
//   launch_with_shared(stream, blocks, threads, kernel, is_brief = false)
// One build serves several kinds of GPU, so the host must not use kWaveLanes, a Tile's layout, kSharedBytes, the size
// of a Shared, or the constants that say what a GPU has. Nor may they reach a kernel's template arguments, which name
// it. kWideThreads is for a block whose sums fill most of the registers.
//
// Where kMultipliesChunks, a group multiplies 16 rows by 8 tokens, 32 deep, straight from registers:
//   multiply_chunks(sums, upper, lower, token)   lane 4 i + j gives chunk j of rows i and i + 8, and of token i, as
//                                                four pairs each. Its four sums are those rows' with tokens 2 j and
//                                                2 j + 1.
//
// On some GPUs a kernel starts before the one before it has ended, and waits for that. One with `kAwaitsItself` chooses
// where, and until then may only read what that kernel does not write. On other GPUs these three do nothing.
//   await_previous_kernel()        and then lets the next kernel start
//   admit_next_kernel()            lets it start already
//   prefetch(address, bytes)       a hint, for one thread to give, that a range will soon be read
//
// look_up(column, word, byte) is column[32 * that byte of the word], in shared memory.
// load_once(quad) reads 16 bytes that are not worth a place in the caches.
// load_or_zeros(quad, valid) reads 16 bytes of global memory, if valid.
//
// Arithmetic: pack_bfloat16(low, high), pack_float16(low, high), pack_e4m3(low, high), float_from_bits(bits),
// bits_of(x), fast_exp2(x), fast_reciprocal(x), and multiply_pairs(a, b), for two pairs of bf16. It rounds the products
// only where kMultipliesChunks, and elsewhere they must need no rounding.
// largest_magnitude(so_far, pairs) is that of a float and four pairs of bf16, to within a rounding. It ignores NaN.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "gpu_platform.h"

// It builds on the platform's arithmetic.
#include "backends/gpu/fp16_scale.h"

namespace burnish::gpu {

inline constexpr int kLanes = 32;
inline constexpr int kTile = 16;
inline constexpr float kLog2E = 1.4426950408889634F;

/// Kernels move this many neighbouring values at a time, so widths must be multiples of it.
inline constexpr int kChunk = 8;

/// The shared memory that block_reduce takes, from the start.
inline constexpr int kReduceBytes = kLanes * sizeof(float);

BURNISH_DEVICE int lane_index() { return thread_index() % kLanes; }
BURNISH_DEVICE int group_index() { return thread_index() / kLanes; }
BURNISH_DEVICE int wave_index() { return thread_index() / kWaveLanes; }
BURNISH_DEVICE int64_t global_thread_index() { return int64_t{block_index()} * block_threads() + thread_index(); }

BURNISH_DEVICE int least(int a, int b) { return a < b ? a : b; }
BURNISH_DEVICE int greatest(int a, int b) { return a > b ? a : b; }

template <typename T>
BURNISH_DEVICE T* at(const Tensor& tensor, int64_t row, int64_t column = 0) {
  return static_cast<T*>(tensor.data) + row * tensor.stride + column;
}

struct Add {
  BURNISH_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Max {
  BURNISH_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines the values of each run of `lanes` lanes, a power of two, and gives all of them the result.
template <typename Combine>
BURNISH_DEVICE float lane_reduce(float value, Combine combine, int lanes = kLanes) {
  BURNISH_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) {
    if (mask < lanes) value = combine(value, shuffle_xor(value, mask));
  }
  return value;
}

/// Combines one value from each thread of the block, and gives all of them the result.
template <typename Combine>
BURNISH_DEVICE float block_reduce(float value, Combine combine, float neutral = 0) {
  auto* of_groups = reinterpret_cast<float*>(shared_memory());
  value = lane_reduce(value, combine);
  if (lane_index() == 0) of_groups[group_index()] = value;
  barrier();
  value = lane_index() < block_threads() / kLanes ? of_groups[lane_index()] : neutral;
  barrier();
  return lane_reduce(value, combine);
}

/// What one memory instruction moves.
template <typename T>
struct alignas(16) Quad {
  T values[4];
};

using Words = Quad<uint32_t>;

struct Chunk {
  float values[kChunk];

  BURNISH_DEVICE float& operator[](int i) { return values[i]; }
  BURNISH_DEVICE float operator[](int i) const { return values[i]; }
};

/// The low or the high one of two bf16.
BURNISH_DEVICE float half_of(uint32_t pair, int half) {
  return float_from_bits(half == 0 ? pair << 16 : pair & 0xffff0000U);
}

BURNISH_DEVICE Chunk unpack(const Quad<uint32_t>& pairs) {
  Chunk chunk;
  BURNISH_UNROLL
  for (int i = 0; i < kChunk; ++i) chunk[i] = half_of(pairs.values[i / 2], i % 2);
  return chunk;
}

BURNISH_DEVICE Chunk load_chunk(const BFloat16* from) {
  const Quad<uint32_t> pairs = *reinterpret_cast<const Quad<uint32_t>*>(from);
  return unpack(pairs);
}

BURNISH_DEVICE Chunk load_chunk(const float* from) {
  const Quad<float> a = reinterpret_cast<const Quad<float>*>(from)[0];
  const Quad<float> b = reinterpret_cast<const Quad<float>*>(from)[1];
  return {{a.values[0], a.values[1], a.values[2], a.values[3], b.values[0], b.values[1], b.values[2], b.values[3]}};
}

/// A chunk as it lies in memory, which for bf16 takes half the registers.
template <typename T>
struct alignas(16) Stored {
  Quad<std::conditional_t<std::is_same_v<T, float>, float, uint32_t>> quads[sizeof(T) / 2];

  static BURNISH_DEVICE Stored at(const Tensor& matrix, int row, int column) {
    return *reinterpret_cast<const Stored*>(gpu::at<T>(matrix, row, column));
  }
  BURNISH_DEVICE Chunk values() const { return load_chunk(reinterpret_cast<const T*>(quads)); }
};

BURNISH_DEVICE void store_chunk(const Chunk& c, BFloat16* to) {
  *reinterpret_cast<Quad<uint32_t>*>(to) = {
      {pack_bfloat16(c[0], c[1]), pack_bfloat16(c[2], c[3]), pack_bfloat16(c[4], c[5]), pack_bfloat16(c[6], c[7])}};
}

BURNISH_DEVICE void store_chunk(const Chunk& c, float* to) {
  reinterpret_cast<Quad<float>*>(to)[0] = {{c[0], c[1], c[2], c[3]}};
  reinterpret_cast<Quad<float>*>(to)[1] = {{c[4], c[5], c[6], c[7]}};
}

BURNISH_DEVICE float load(const float* from) { return *from; }
BURNISH_DEVICE float load(const BFloat16* from) { return float_from_bits(uint32_t{from->bits} << 16); }
BURNISH_DEVICE void store(float value, float* to) { *to = value; }
BURNISH_DEVICE void store(float value, BFloat16* to) { to->bits = static_cast<uint16_t>(pack_bfloat16(value, 0)); }

/// The value as a T would hold it.
template <typename T>
BURNISH_DEVICE float rounded(float value) {
  T stored;
  store(value, &stored);
  return load(&stored);
}

/// Whether its rows are whole, aligned chunks. Among the trained values, even a wide matrix may follow a ragged one.
inline bool lies_in_chunks(const Tensor& matrix) {
  return matrix.columns % kChunk == 0 && reinterpret_cast<uintptr_t>(matrix.data) % sizeof(Quad<float>) == 0;
}

/// Calls `action` with a value of the C++ type that stands for `dtype`.
template <typename Action>
void with_type(DType dtype, Action action) {
  if (dtype == DType::BF16) {
    action(BFloat16{});
  } else {
    action(float{});
  }
}

/// Launches one thread for each item, and a few more that the kernel must turn away.
template <typename Kernel>
void launch_over(Stream stream, int64_t items, const Kernel& kernel) {
  launch(stream, {ceil_div(items, Kernel::kMaxThreads), Kernel::kMaxThreads}, kernel);
}

}  // namespace burnish::gpu
