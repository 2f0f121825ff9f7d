// The kernel vocabulary (see backends/gpu/vocabulary.h) on CPU fibres. With BURNISH_MATRIX_CORES, tiles are the AMD
// back end's own code, on a model of the instruction, and with BURNISH_TURING they are NVIDIA's.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "backends/gpu/factor_types.h"
#include "core/dtype.h"
#include "core/error.h"
#include "emulator/fibres.h"
#include "emulator/float16.h"
#include "ops/fp8.h"
#include "ops/int8.h"

#define BURNISH_DEVICE inline
#define BURNISH_UNROLL
#define BURNISH_UNROLL_BY(count)

namespace burnish::gpu {

inline int thread_index() { return emulator::place().thread; }
inline int fresh_thread_index() { return thread_index(); }
inline int block_threads() { return emulator::place().shape.threads; }
inline int block_index() { return emulator::place().block; }
inline int block_count() { return static_cast<int>(emulator::place().shape.blocks); }
inline std::byte* shared_memory() { return emulator::place().shared; }
inline void barrier() { emulator::block_barrier(); }

template <typename T>
const emulator::Offer* offer(const T& value, int lanes) {
  emulator::Offer own{};
  std::memcpy(own.bytes, &value, sizeof(value));
  return emulator::exchange(own, lanes);
}

template <typename T>
T offered(const emulator::Offer& other) {
  T value;
  std::memcpy(&value, other.bytes, sizeof(value));
  return value;
}

inline float shuffle_xor(float value, int mask) {
  const int lanes = mask < 32 ? 32 : 64;
  if (lanes <= emulator::place().machine.wave_lanes)
    return offered<float>(offer(value, lanes)[thread_index() % lanes ^ mask]);
  emulator::report("a shuffle reaches beyond the wave");
  return value;
}

inline void copy_async(void* to, const void* from, bool valid) { emulator::start_copy(to, from, valid, 16); }
inline void copy_value_async(float* to, const float* from, bool valid) { emulator::start_copy(to, from, valid, 4); }
inline void commit_copies() { emulator::commit_copies(); }
template <int Unfinished>
void wait_for_copies() {
  emulator::finish_copies(Unfinished);
}

inline void await_previous_kernel() {}
inline void admit_next_kernel() {}
/// It reads both ends, so that the sanitizers see a range that strays.
inline void prefetch(const void* address, int bytes) {
  for (const int i : {0, bytes - 1}) [[maybe_unused]]
    const char end = static_cast<const volatile char*>(address)[i];
}
template <typename Words>
Words load_once(const Words* from) {
  return *from;
}
template <typename Words>
Words load_or_zeros(const Words* from, bool valid) {
  return valid ? *from : Words{};
}

inline float float_from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
/// Memory that nothing has written holds 0xffff here, a NaN that a scale would ignore. On a GPU it may hold a huge
/// value, which would cost the others under that scale their digits. So it counts as infinite.
inline float largest_magnitude(float so_far, const uint32_t (&pairs)[4]) {
  for (const uint32_t pair : pairs) {
    if ((pair & 0xffffU) == 0xffffU || pair >> 16 == 0xffffU) return INFINITY;
    so_far = std::fmax(so_far, std::fmax(std::abs(float_from_bits(pair)), std::abs(float_from_bits(pair << 16))));
  }
  return so_far;
}
inline uint32_t pack_float16(float low, float high) {
  return emulator::to_float16(low) | uint32_t{emulator::to_float16(high)} << 16;
}
inline uint32_t pack_bfloat16(float low, float high) {
  return to_bfloat16(low).bits | uint32_t{to_bfloat16(high).bits} << 16;
}
inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return pack_bfloat16(float_from_bits(a << 16) * float_from_bits(b << 16),
                       float_from_bits(a & 0xffff0000U) * float_from_bits(b & 0xffff0000U));
}
inline uint32_t pack_e4m3(float low, float high) { return to_e4m3(low) | uint32_t{to_e4m3(high)} << 8; }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

inline uint32_t look_up(const uint32_t* column, uint32_t word, int byte) {
  return column[size_t{32} * (word >> 8 * byte & 255)];
}

inline float add_dot(float sum, uint32_t a, uint32_t b, Float16 /*type*/) {
  for (const int shift : {0, 16}) sum += emulator::from_float16(a >> shift) * emulator::from_float16(b >> shift);
  return sum;
}
inline float add_dot(float sum, uint32_t a, uint32_t b, Int8Pair /*type*/) {
  auto total = std::bit_cast<int32_t>(sum);
  for (const int shift : {0, 8, 16, 24}) total += static_cast<int32_t>(from_int8(a >> shift) * from_int8(b >> shift));
  return std::bit_cast<float>(total);
}

#ifndef BURNISH_TURING
template <typename T>
inline constexpr bool kHasTilesOf = std::is_same_v<T, BFloat16>;

inline void multiply_chunks(float* sums, const uint32_t* upper, const uint32_t* lower, const uint32_t* token) {
  struct Chunks {
    BFloat16 of[3][8];
  } own{};
  for (int i = 0; const uint32_t* chunk : {upper, lower, token}) std::memcpy(own.of[i++], chunk, sizeof(own.of[0]));
  const emulator::Offer* offers = offer(own, 32);
  const int lane = thread_index() % 32;
  for (int sum = 0; sum < 4; ++sum) {
    for (int j = 0; j < 4; ++j) {
      const auto rows = offered<Chunks>(offers[lane / 4 * 4 + j]);
      const auto tokens = offered<Chunks>(offers[(lane % 4 * 2 + sum % 2) * 4 + j]);
      for (int k = 0; k < 8; ++k) sums[sum] += to_float(rows.of[sum / 2][k]) * to_float(tokens.of[2][k]);
    }
  }
}
#endif

}  // namespace burnish::gpu

#ifdef BURNISH_MATRIX_CORES
#include "backends/amd/matrix_cores.h"
#include "emulator/amd_instructions.h"

namespace burnish::gpu {

inline constexpr int kWaveLanes = MatrixCores::kWaveLanes;
inline constexpr int kSharedBytes = kAmdSharedBytes;
inline constexpr bool kIsAmd = true;
/// Without its matrix cores, this one stands for RDNA 2.
inline constexpr bool kHasDotProducts = std::is_same_v<MatrixCores, Rdna4>;

inline Tile matrix_instruction(const Operand& a, const Operand& b, const Tile& c) {
  using enum emulator::Instruction;
  Tile d = c;
  constexpr auto kWmma = std::is_same_v<MatrixCores, Rdna3> ? WmmaGfx11 : WmmaGfx12;
  emulator::execute(std::is_same_v<MatrixCores, Cdna> ? Mfma : kWmma, a.pairs, b.pairs, d.values);
  return d;
}

}  // namespace burnish::gpu
#else
namespace burnish::gpu {

inline constexpr bool kIsAmd = false;
inline constexpr bool kHasDotProducts = false;

}  // namespace burnish::gpu
#ifdef BURNISH_TURING
#include "emulator/turing_tiles.h"
#else
#include "emulator/own_tiles.h"
#endif
#endif

namespace burnish::gpu {

inline constexpr bool kHasMatrixCores = true;
inline constexpr bool kMultipliesChunks = !kIsAmd;
inline constexpr int kWideThreads = kIsAmd ? 512 : 256;

template <typename Kernel>
void launch(Stream /*stream*/, const LaunchShape& shape, const Kernel& kernel) {
  if (shape.threads > Kernel::kMaxThreads)
    fail("a kernel for {} threads was given {}", Kernel::kMaxThreads, shape.threads);
  emulator::run_grid({kWaveLanes, kSharedBytes}, shape, [&] {
    if constexpr (requires { typename Kernel::Shared; }) {
      kernel(*reinterpret_cast<typename Kernel::Shared*>(shared_memory()));
    } else {
      kernel();
    }
  });
}

template <typename Kernel>
void launch_with_shared(Stream stream, int64_t blocks, int threads, const Kernel& kernel, bool /*is_brief*/ = false) {
  launch(stream, {blocks, threads, sizeof(typename Kernel::Shared)}, kernel);
}

}  // namespace burnish::gpu
