// The kernel vocabulary (see backends/gpu/vocabulary.h) on AMD GPUs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <hip/hip_runtime.h>

#include "backends/gpu/factor_types.h"
#include "backends/gpu/launch_shape.h"
#include "backends/runtime/check.h"
#include "core/dtype.h"
#include "ops/fp8.h"

#define BURNISH_DEVICE __device__ __forceinline__
#define BURNISH_PRAGMA(text) _Pragma(#text)
#define BURNISH_UNROLL BURNISH_PRAGMA(unroll)
#define BURNISH_UNROLL_BY(count) BURNISH_PRAGMA(unroll count)

// Where there is no instruction, and in the host's pass, the layout only lets tile kernels be parsed.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define BURNISH_MATRIX_CORES Cdna
#define BURNISH_MATRIX_BUILTIN(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#elif defined(__GFX11__)
#define BURNISH_MATRIX_CORES Rdna3
#define BURNISH_MATRIX_BUILTIN __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define BURNISH_MATRIX_CORES Rdna4
#define BURNISH_MATRIX_BUILTIN __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#elif defined(__GFX8__) || defined(__GFX9__)
#define BURNISH_MATRIX_CORES Cdna
#else
#define BURNISH_MATRIX_CORES Rdna4
#endif

namespace burnish::gpu {

BURNISH_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
BURNISH_DEVICE int fresh_thread_index() {
  int thread = thread_index();
  asm volatile("" : "+v"(thread));
  __builtin_assume(static_cast<unsigned>(thread) < 1024);
  return thread;
}
BURNISH_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
BURNISH_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
BURNISH_DEVICE int block_count() { return static_cast<int>(gridDim.x); }
BURNISH_DEVICE void barrier() { __syncthreads(); }
BURNISH_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor(value, mask); }

BURNISH_DEVICE std::byte* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) std::byte memory[];
  return memory;
}

// These GPUs copy in the foreground.
BURNISH_DEVICE void copy_async(void* to, const void* from, bool valid) {
  using Words = uint32_t __attribute__((ext_vector_type(4)));
  *static_cast<Words*>(to) = valid ? *static_cast<const Words*>(from) : Words{};
}
BURNISH_DEVICE void copy_value_async(float* to, const float* from, bool valid) { *to = valid ? *from : 0; }
BURNISH_DEVICE void commit_copies() {}
template <int Unfinished>
BURNISH_DEVICE void wait_for_copies() {}

// Nor do they start a kernel early.
BURNISH_DEVICE void await_previous_kernel() {}
BURNISH_DEVICE void admit_next_kernel() {}
BURNISH_DEVICE void prefetch(const void* /*address*/, int /*bytes*/) {}
template <typename Words>
BURNISH_DEVICE Words load_once(const Words* from) {
  return *from;
}
template <typename Words>
BURNISH_DEVICE Words load_or_zeros(const Words* from, bool valid) {
  return valid ? *from : Words{};
}

BURNISH_DEVICE uint32_t look_up(const uint32_t* column, uint32_t word, int byte) {
  return column[32 * (word >> 8 * byte & 255)];
}

inline constexpr bool kMultipliesChunks = false;
BURNISH_DEVICE void multiply_chunks(float* /*sums*/, const uint32_t* /*upper*/, const uint32_t* /*lower*/,
                                    const uint32_t* /*token*/) {
  __builtin_trap();
}

BURNISH_DEVICE float float_from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }
BURNISH_DEVICE uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
BURNISH_DEVICE float largest_magnitude(float so_far, const uint32_t (&pairs)[4]) {
  for (const uint32_t pair : pairs)
    so_far = fmaxf(so_far, fmaxf(fabsf(float_from_bits(pair)), fabsf(float_from_bits(pair << 16))));
  return so_far;
}
/// It rounds toward zero, in one instruction.
BURNISH_DEVICE uint32_t pack_float16(float low, float high) {
  return __builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_pkrtz(low, high));
}
BURNISH_DEVICE uint32_t pack_bfloat16(float low, float high) {
  return to_bfloat16(low).bits | uint32_t{to_bfloat16(high).bits} << 16;
}
BURNISH_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  const auto product = [](uint32_t x, uint32_t y) {
    return __builtin_bit_cast(uint32_t, float_from_bits(x) * float_from_bits(y));
  };
  return product(a << 16, b << 16) >> 16 | (product(a & 0xffff0000U, b & 0xffff0000U) & 0xffff0000U);
}
BURNISH_DEVICE uint32_t pack_e4m3(float low, float high) { return to_e4m3(low) | uint32_t{to_e4m3(high)} << 8; }
BURNISH_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
BURNISH_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

#if defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__) || defined(__gfx1033__) || \
    defined(__gfx1034__) || defined(__gfx1035__) || defined(__gfx1036__)
inline constexpr bool kHasDotProducts = true;

BURNISH_DEVICE float add_dot(float sum, uint32_t a, uint32_t b, Float16 /*type*/) {
  using Halves = _Float16 __attribute__((ext_vector_type(2)));
  return __builtin_amdgcn_fdot2(__builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b), sum, false);
}
BURNISH_DEVICE float add_dot(float sum, uint32_t a, uint32_t b, Int8Pair /*type*/) {
  return __builtin_bit_cast(float, __builtin_amdgcn_sdot4(a, b, __builtin_bit_cast(int, sum), false));
}
#else
inline constexpr bool kHasDotProducts = false;
#endif

}  // namespace burnish::gpu

#include "backends/amd/matrix_cores.h"

namespace burnish::gpu {

inline constexpr int kWaveLanes = MatrixCores::kWaveLanes;
inline constexpr int kWideThreads = 512;
inline constexpr int kSharedBytes = kAmdSharedBytes;

#ifdef BURNISH_MATRIX_BUILTIN
inline constexpr bool kHasMatrixCores = true;

BURNISH_DEVICE Tile matrix_instruction(const Operand& a, const Operand& b, const Tile& c) {
  using Halves = short __attribute__((ext_vector_type(MatrixCores::kOperandValues)));
  using Sums = float __attribute__((ext_vector_type(Tile::kValues)));
  Sums d =
      BURNISH_MATRIX_BUILTIN(__builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b), __builtin_bit_cast(Sums, c));
  // RDNA's operands take up to eight registers each. Left free, the compiler loads many ahead, and spills them.
  if constexpr (kWaveLanes == 32) asm volatile("" : "+v"(d));
  return __builtin_bit_cast(Tile, d);
}
#else
inline constexpr bool kHasMatrixCores = false;

BURNISH_DEVICE Tile matrix_instruction(const Operand& /*a*/, const Operand& /*b*/, const Tile& /*c*/) {
  __builtin_trap();
}
#endif

template <typename T>
inline constexpr bool kHasTilesOf = kHasMatrixCores && std::is_same_v<T, BFloat16>;

/// A tile kernel's shared memory is static, so that the compiler holds it to each architecture's limit.
template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads) kernel_entry(const Kernel kernel) {
  if constexpr (!requires { typename Kernel::Shared; }) {
    kernel();
  } else if constexpr (kHasMatrixCores) {
    __shared__ typename Kernel::Shared shared;
    kernel(shared);
  } else {
    __builtin_trap();
  }
}

template <typename Kernel>
void launch(Stream stream, const LaunchShape& shape, const Kernel& kernel) {
  if (shape.blocks == 0) return;
  if (shape.blocks * shape.threads > UINT32_MAX) runtime::check(hipErrorInvalidConfiguration, "launch so many threads");
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  runtime::check(hipLaunchKernel(reinterpret_cast<const void*>(&kernel_entry<Kernel>), dim3(shape.blocks),
                                 dim3(shape.threads), arguments, shape.shared_bytes, static_cast<hipStream_t>(stream)),
                 "launch a kernel");
}

template <typename Kernel>
void launch_with_shared(Stream stream, int64_t blocks, int threads, const Kernel& kernel, bool /*is_brief*/ = false) {
  launch(stream, {blocks, threads}, kernel);
}

}  // namespace burnish::gpu
