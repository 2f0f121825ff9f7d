// The kernel vocabulary (see backends/gpu/vocabulary.h) on NVIDIA GPUs from sm_75.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backends/gpu/factor_types.h"
#include "backends/gpu/launch_shape.h"
#include "backends/runtime/check.h"
#include "core/dtype.h"
#include "ops/fp8.h"

#define BURNISH_DEVICE __device__ __forceinline__
#define BURNISH_PRAGMA(text) _Pragma(#text)
#define BURNISH_UNROLL BURNISH_PRAGMA(unroll)
#define BURNISH_UNROLL_BY(count) BURNISH_PRAGMA(unroll count)

namespace burnish::gpu {

/// Of the code that is being compiled, such as 75. The host's pass takes the layouts that sm_80 and later share.
#ifdef __CUDA_ARCH__
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 80;
#endif

inline constexpr int kWaveLanes = 32;
inline constexpr int kWideThreads = 256;
inline constexpr bool kHasMatrixCores = true;
inline constexpr bool kMultipliesChunks = true;
inline constexpr bool kHasDotProducts = false;
inline constexpr int kSharedBytes = kArchitecture >= 80 ? kNvidiaSharedBytes : kTuringSharedBytes;

template <typename T>
inline constexpr bool kHasTilesOf = true;
template <>
inline constexpr bool kHasTilesOf<BFloat16> = kArchitecture >= 80;
template <>
inline constexpr bool kHasTilesOf<Fp8Pair> = kArchitecture >= 89 && CUDART_VERSION >= 12040;

BURNISH_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 1024);
  return static_cast<int>(threadIdx.x);
}
BURNISH_DEVICE int fresh_thread_index() { return thread_index(); }
BURNISH_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
BURNISH_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
BURNISH_DEVICE int block_count() { return static_cast<int>(gridDim.x); }
BURNISH_DEVICE void barrier() { __syncthreads(); }
BURNISH_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(0xffffffffU, value, mask); }

BURNISH_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte memory[];
  return memory;
}

BURNISH_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Told that the address is global, the assembler may start such a load before earlier stores to shared memory.
template <typename Words>
BURNISH_DEVICE Words load_or_zeros(const Words* from, bool valid) {
  uint4 words{};
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
               : "l"(from), "r"(valid ? 1 : 0)
               : "memory");
  return {{words.x, words.y, words.z, words.w}};
}

#if __CUDA_ARCH__ < 800  // sm_75 copies in the foreground.
BURNISH_DEVICE void copy_async(void* to, const void* from, bool valid) {
  struct alignas(16) Words {
    uint32_t values[4];
  };
  *static_cast<Words*>(to) = load_or_zeros(static_cast<const Words*>(from), valid);
}
BURNISH_DEVICE void copy_value_async(float* to, const float* from, bool valid) { *to = valid ? *from : 0; }
BURNISH_DEVICE void commit_copies() {}
template <int Unfinished>
BURNISH_DEVICE void wait_for_copies() {}
#else
BURNISH_DEVICE void copy_async(void* to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
}
BURNISH_DEVICE void copy_value_async(float* to, const float* from, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 4 : 0)
               : "memory");
}
BURNISH_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Unfinished>
BURNISH_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Unfinished) : "memory");
}
#endif

BURNISH_DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }
BURNISH_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }
BURNISH_DEVICE float largest_magnitude(float so_far, const uint32_t (&pairs)[4]) {
  const auto take_in = [&](uint32_t pair) {
    so_far = fmaxf(so_far, fmaxf(fabsf(float_from_bits(pair)), fabsf(float_from_bits(pair << 16))));
  };
#if __CUDA_ARCH__ < 800
  BURNISH_UNROLL
  for (const uint32_t pair : pairs) take_in(pair);
#else
  const auto larger = [](uint32_t a, uint32_t b) {
    asm("{.reg .b32 x, y; abs.bf16x2 x, %0; abs.bf16x2 y, %1; max.bf16x2 %0, x, y;}" : "+r"(a) : "r"(b));
    return a;
  };
  take_in(larger(larger(pairs[0], pairs[1]), larger(pairs[2], pairs[3])));
#endif
  return so_far;
}

#if __CUDA_ARCH__ < 800
/// Rounds to nearest even in the upper half. The GPU's own NaN would carry into the sign, so another replaces it.
BURNISH_DEVICE uint32_t round_to_upper_half(float value) {
  const uint32_t bits = value == value ? bits_of(value) : 0x7fc00000U;
  return bits + 0x7fffU + (bits >> 16 & 1);
}

BURNISH_DEVICE uint32_t pack_bfloat16(float low, float high) {
  return __byte_perm(round_to_upper_half(low), round_to_upper_half(high), 0x7632);
}

BURNISH_DEVICE uint32_t pack_float16(float low, float high) {
  uint32_t pair;
  asm("{.reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high};}"
      : "=r"(pair)
      : "f"(low), "f"(high));
  return pair;
}

BURNISH_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return pack_bfloat16(float_from_bits(a << 16) * float_from_bits(b << 16),
                       float_from_bits(a & 0xffff0000U) * float_from_bits(b & 0xffff0000U));
}
#else
BURNISH_DEVICE uint32_t pack_bfloat16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

BURNISH_DEVICE uint32_t pack_float16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

BURNISH_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000U));  // sm_80 has no plain product.
  return a;
}
#endif

BURNISH_DEVICE uint32_t pack_e4m3(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return to_e4m3(low) | uint32_t{to_e4m3(high)} << 8;
#endif
}

BURNISH_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

BURNISH_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The dot product of bytes picks the byte, scales it and adds the address, all in one instruction.
BURNISH_DEVICE uint32_t look_up(const uint32_t* column, uint32_t word, int byte) {
  return *static_cast<const uint32_t*>(
      __cvta_shared_to_generic(__dp4a(word, 128U << 8 * byte, shared_address(column))));
}

}  // namespace burnish::gpu

#include "backends/cuda/tensor_cores.h"

namespace burnish::gpu {

BURNISH_DEVICE float largest_of_wave(float value) {
  BURNISH_UNROLL
  for (int mask = 16; mask > 0; mask /= 2) value = fmaxf(value, shuffle_xor(value, mask));
  return value;
}

/// Lanes 8 q to 8 q + 7 name the rows of quarter q.
template <bool Transpose, bool DownFirst, typename T>
BURNISH_DEVICE QuartersOf<T> load_quarters(const T* from, int stride) {
  const int lane = thread_index() % 32;
  const int down = DownFirst ? lane / 8 % 2 : lane / 16;
  const int across = DownFirst ? lane / 16 : lane / 8 % 2;
  const uint32_t address = shared_address(from + (lane % 8 + down * 8) * stride + across * 8);
  QuartersOf<T> q;
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.pairs[0]), "=r"(q.pairs[1]), "=r"(q.pairs[2]), "=r"(q.pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.pairs[0]), "=r"(q.pairs[1]), "=r"(q.pairs[2]), "=r"(q.pairs[3])
                 : "r"(address)
                 : "memory");
  }
  return q;
}

#define BURNISH_MMA(shape, types, kind, c, a, b)                                                                     \
  asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind((c)[0]), kind((c)[1]), kind((c)[2]), kind((c)[3])                                                       \
      : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]))

/// sm_75's instructions have half the depth, and in INT8 half the rows too.
template <typename T>
BURNISH_DEVICE void multiply_half_depth(float* c, const uint32_t* a, uint32_t b) {
  if constexpr (std::is_same_v<T, Float16>) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(b));
  } else {
    BURNISH_UNROLL
    for (int i = 0; i < 2; ++i) {
      uint32_t sums[] = {bits_of(c[2 * i]), bits_of(c[2 * i + 1])};
      asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(sums[0]), "+r"(sums[1])
          : "r"(a[i]), "r"(b));
      c[2 * i] = float_from_bits(sums[0]);
      c[2 * i + 1] = float_from_bits(sums[1]);
    }
  }
}

template <int Halves, typename T>
BURNISH_DEVICE void matrix_instruction(float* sums, const QuartersOf<T>& left, const uint32_t* right) {
  static_assert(kHasTilesOf<T>);
  BURNISH_UNROLL
  for (int half = 0; half < Halves; ++half) {
    float* c = sums + 4 * half;
    const uint32_t* b = right + 2 * half;
    if constexpr (kArchitecture < 80) {
      multiply_half_depth<T>(c, left.pairs, b[0]);
      multiply_half_depth<T>(c, left.pairs + 2, b[1]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      BURNISH_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f", c, left.pairs, b);
    } else if constexpr (std::is_same_v<T, Float16>) {
      BURNISH_MMA("m16n8k16", "f32.f16.f16.f32", "+f", c, left.pairs, b);
    } else if constexpr (std::is_same_v<T, Fp8Pair>) {
      BURNISH_MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f", c, left.pairs, b);
    } else {
      uint32_t integers[] = {bits_of(c[0]), bits_of(c[1]), bits_of(c[2]), bits_of(c[3])};
      BURNISH_MMA("m16n8k32", "s32.s8.s8.s32", "+r", integers, left.pairs, b);
      BURNISH_UNROLL
      for (int v = 0; v < 4; ++v) c[v] = float_from_bits(integers[v]);
    }
  }
}

/// From sm_90, a kernel's blocks may be placed while the one before it is still ending, which hides the launch. Each
/// kernel must call this before it touches global memory.
BURNISH_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

BURNISH_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

BURNISH_DEVICE void prefetch([[maybe_unused]] const void* address, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(address) & ~size_t{15}),
               "r"(max(16, bytes & ~15)));
#endif
}

template <typename Words>
BURNISH_DEVICE Words load_once(const Words* from) {
  const uint4 words = __ldcs(reinterpret_cast<const uint4*>(from));
  return {{words.x, words.y, words.z, words.w}};
}

/// Calls `find` only when this thread's device has changed. Each caller's lambda has a memory of its own.
template <typename Find>
int once_for_device(Find find) {
  static thread_local int known_device = -1;
  static thread_local int value = 0;
  int device = 0;
  runtime::check(cudaGetDevice(&device), "name its device");
  if (device != known_device) value = find();
  known_device = device;
  return value;
}

/// What a kernel's code was compiled for, such as 75. That decides, not the card, which may be a newer one.
template <auto Entry>
int architecture_of() {
  return once_for_device([] {
    cudaFuncAttributes code{};
    runtime::check(cudaFuncGetAttributes(&code, Entry), "find code for this GPU (is it in CMAKE_CUDA_ARCHITECTURES?)");
    return code.ptxVersion;
  });
}

/// Launches a kernel that starts with await_previous_kernel.
template <auto Entry, typename... Arguments>
void launch_entry(Stream stream, const LaunchShape& shape, const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > INT32_MAX) runtime::check(cudaErrorInvalidConfiguration, "launch so many blocks");
  if (shape.shared_bytes > 48 * 1024) {
    runtime::check(cudaFuncSetAttribute(Entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
                   "reserve shared memory");
  }
  cudaLaunchAttribute attributes[2] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  unsigned count = 1;
#if CUDART_VERSION >= 12060
  if (shape.is_brief) {
    attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    attributes[count++].val.sharedMemCarveout = 70;  // Percent. The rest must hold the loads that are in flight.
  }
#endif
  const cudaLaunchConfig_t config{dim3(shape.blocks),
                                  dim3(shape.threads),
                                  static_cast<size_t>(shape.shared_bytes),
                                  static_cast<cudaStream_t>(stream),
                                  attributes,
                                  architecture_of<Entry>() >= 90 ? count : 0U};
  runtime::check(cudaLaunchKernelEx(&config, Entry, arguments...), "launch a kernel");
}

/// 0 leaves the number of registers to the compiler. On sm_75, shared memory has no room for as many as kernels ask.
template <typename Kernel>
constexpr int resident_blocks() {
  if constexpr (requires { Kernel::kResident; })
    return kArchitecture >= 80 ? Kernel::kResident : 1;
  else
    return 0;
}

template <typename Kernel>
__host__ __device__ constexpr bool awaits_itself() {
  if constexpr (requires { Kernel::kAwaitsItself; })
    return Kernel::kAwaitsItself;
  else
    return false;
}

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads, resident_blocks<Kernel>())
    kernel_entry(const __grid_constant__ Kernel kernel) {
  if constexpr (!awaits_itself<Kernel>()) await_previous_kernel();
  if constexpr (requires { typename Kernel::Shared; }) {
    static_assert(sizeof(typename Kernel::Shared) <= kSharedBytes);
    kernel(*reinterpret_cast<typename Kernel::Shared*>(shared_memory()));
  } else {
    kernel();
  }
}

template <typename Kernel>
void launch(Stream stream, const LaunchShape& shape, const Kernel& kernel) {
  launch_entry<kernel_entry<Kernel>>(stream, shape, kernel);
}

/// Kernels arrange less shared memory on sm_75, so there the host reads its size from the code that runs.
template <typename Kernel>
__device__ int shared_bytes_of = sizeof(typename Kernel::Shared);

template <typename Kernel>
void launch_with_shared(Stream stream, int64_t blocks, int threads, const Kernel& kernel, bool is_brief = false) {
  const int shared_bytes = once_for_device([] {
    int bytes = sizeof(typename Kernel::Shared);
    if (architecture_of<kernel_entry<Kernel>>() < 80)
      runtime::check(cudaMemcpyFromSymbol(&bytes, shared_bytes_of<Kernel>, sizeof(bytes)), "describe a kernel");
    return bytes;
  });
  launch(stream, {blocks, threads, shared_bytes, is_brief}, kernel);
}

}  // namespace burnish::gpu
