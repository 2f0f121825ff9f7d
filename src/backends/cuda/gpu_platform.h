// The kernel vocabulary (see backends/gpu/vocabulary.h) on NVIDIA GPUs from sm_80.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/gpu/launch_shape.h"
#include "backends/runtime/check.h"
#include "core/dtype.h"
#include "ops/fp8.h"

#define BURNISH_DEVICE __device__ __forceinline__
#define BURNISH_PRAGMA(text) _Pragma(#text)
#define BURNISH_UNROLL BURNISH_PRAGMA(unroll)
#define BURNISH_UNROLL_BY(count) BURNISH_PRAGMA(unroll count)

namespace burnish::gpu {

inline constexpr int kWaveLanes = 32;
inline constexpr bool kHasMatrixCores = true;
inline constexpr bool kMultipliesChunks = true;
inline constexpr int kSharedBytes = kNvidiaSharedBytes;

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

BURNISH_DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }

BURNISH_DEVICE uint32_t pack_bfloat16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

BURNISH_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000U));  // sm_80 has no plain product.
  return a;
}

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
struct Quarters {
  uint32_t pairs[4];
};
using LeftTile = Quarters;
using RightTile = Quarters;

/// Lanes 8 q to 8 q + 7 name the rows of quarter q. The quarters go down the stored matrix first, or across it first.
template <bool Transpose, bool DownFirst>
BURNISH_DEVICE Quarters load_quarters(const BFloat16* from, int stride) {
  const int lane = thread_index() % 32;
  const int down = DownFirst ? lane / 8 % 2 : lane / 16;
  const int across = DownFirst ? lane / 16 : lane / 8 % 2;
  const uint32_t address = shared_address(from + (lane % 8 + down * 8) * stride + across * 8);
  Quarters q;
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

BURNISH_DEVICE LeftTile load_left(const BFloat16* p, int stride) { return load_quarters<false, true>(p, stride); }
BURNISH_DEVICE LeftTile load_left_transposed(const BFloat16* p, int stride) {
  return load_quarters<true, false>(p, stride);
}
BURNISH_DEVICE RightTile load_right(const BFloat16* p, int stride) { return load_quarters<true, true>(p, stride); }
BURNISH_DEVICE RightTile load_right_transposed(const BFloat16* p, int stride) {
  return load_quarters<false, false>(p, stride);
}

BURNISH_DEVICE void multiply_half(float* c, const LeftTile& left, const uint32_t* right) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), "r"(right[0]), "r"(right[1]));
}

BURNISH_DEVICE void multiply_add(Tile& sums, const LeftTile& left, const RightTile& right) {
  BURNISH_UNROLL
  for (int half = 0; half < 2; ++half) multiply_half(sums.values + 4 * half, left, right.pairs + 2 * half);
}

/// The instruction has another order along the depth, but the same for both operands.
BURNISH_DEVICE void multiply_chunks(float* sums, const uint32_t* upper, const uint32_t* lower, const uint32_t* token) {
  BURNISH_UNROLL
  for (int i = 0; i < 4; i += 2) multiply_half(sums, {{upper[i], lower[i], upper[i + 1], lower[i + 1]}}, token + i);
}

/// The dot product of bytes picks the byte, scales it and adds the address, all in one instruction.
BURNISH_DEVICE uint32_t look_up(const uint32_t* column, uint32_t word, int byte) {
  return *static_cast<const uint32_t*>(
      __cvta_shared_to_generic(__dp4a(word, 128U << 8 * byte, shared_address(column))));
}

BURNISH_DEVICE LeftTile to_left(const Tile& sums) {
  const float* v = sums.values;
  return {{pack_bfloat16(v[0], v[1]), pack_bfloat16(v[2], v[3]), pack_bfloat16(v[4], v[5]), pack_bfloat16(v[6], v[7])}};
}

BURNISH_DEVICE void store_pair(float a, float b, float* to) { *reinterpret_cast<float2*>(to) = {a, b}; }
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

/// Launches a kernel that starts with await_previous_kernel.
template <auto Entry, typename... Arguments>
void launch_entry(Stream stream, const LaunchShape& shape, const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > INT32_MAX) runtime::check(cudaErrorInvalidConfiguration, "launch so many blocks");
  if (shape.shared_bytes > 48 * 1024) {
    runtime::check(cudaFuncSetAttribute(Entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
                   "reserve shared memory");
  }
  // The code that runs decides, not the card: a newer card may be running code that was compiled for sm_80.
  static const bool kAwaits = [] {
    cudaFuncAttributes code{};
    runtime::check(cudaFuncGetAttributes(&code, Entry), "find code for this GPU (is it in CMAKE_CUDA_ARCHITECTURES?)");
    return code.ptxVersion >= 90;
  }();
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
                                  kAwaits ? count : 0U};
  runtime::check(cudaLaunchKernelEx(&config, Entry, arguments...), "launch a kernel");
}

/// 0 leaves the number of registers to the compiler.
template <typename Kernel>
constexpr int resident_blocks() {
  if constexpr (requires { Kernel::kResident; })
    return Kernel::kResident;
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
    kernel(*reinterpret_cast<typename Kernel::Shared*>(shared_memory()));
  } else {
    kernel();
  }
}

template <typename Kernel>
void launch(Stream stream, const LaunchShape& shape, const Kernel& kernel) {
  launch_entry<kernel_entry<Kernel>>(stream, shape, kernel);
}

template <typename Kernel>
void launch_with_shared(Stream stream, int64_t blocks, int threads, const Kernel& kernel, bool is_brief = false) {
  launch(stream, {blocks, threads, sizeof(typename Kernel::Shared), is_brief}, kernel);
}

}  // namespace burnish::gpu
