// NVIDIA's tile code as sm_75 runs it, without bf16 products, on a model of the instructions. The model has FP8 too,
// which only later GPUs do, so that one emulator runs every format.
#pragma once

#include "emulator/nvidia_instructions.h"

namespace burnish::gpu {

inline constexpr int kWaveLanes = 32;
inline constexpr int kSharedBytes = kTuringSharedBytes;

template <typename T>
inline constexpr bool kHasTilesOf = !std::is_same_v<T, BFloat16>;

}  // namespace burnish::gpu

#include "backends/cuda/tensor_cores.h"

namespace burnish::gpu {

inline float largest_of_wave(float value) {
  const emulator::Offer* offers = offer(value, kWaveLanes);
  for (int lane = 0; lane < kWaveLanes; ++lane) value = std::max(value, offered<float>(offers[lane]));
  return value;
}

template <bool Transpose, bool DownFirst, typename T>
QuartersOf<T> load_quarters(const T* from, int stride) {
  const int lane = thread_index() % kWaveLanes;
  QuartersOf<T> quarters{};
  for (int i = 0; i < 8; ++i) {
    const int quarter = i / 2;
    const int row = Transpose ? lane % 4 * 2 + i % 2 : lane / 4;
    const int column = Transpose ? lane / 4 : lane % 4 * 2 + i % 2;
    const int down = DownFirst ? quarter % 2 : quarter / 2;
    const int across = DownFirst ? quarter / 2 : quarter % 2;
    const uint32_t bits = from[(8 * down + row) * stride + 8 * across + column].bits;
    quarters.pairs[quarter] |= bits << i % 2 * 16;
  }
  return quarters;
}

template <int Halves, typename T>
void matrix_instruction(float* sums, const QuartersOf<T>& left, const uint32_t* right) {
  static_assert(kHasTilesOf<T>);
  constexpr ProductFormat kByteFormat = std::is_same_v<T, Fp8Pair> ? ProductFormat::Fp8 : ProductFormat::Int8;
  emulator::execute_mma(std::is_same_v<T, Float16> ? ProductFormat::Fp16 : kByteFormat, Halves, left.pairs, right,
                        sums);
}

}  // namespace burnish::gpu
