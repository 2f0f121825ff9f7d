// The two ways in which op::FusedLinear's kernel reads a weight. A group takes 16 rows, kStep columns at a time. Lane
// 4 i + j loads 32 bytes of rows i and i + 8 in each step, and they go from memory to the matrix units in registers.
//
// A weight has `Tables`, which lie in shared memory, and a `Loaded`, which is a lane's share of one step. Its
// place(column) says where a chunk of the input must lie for lane j to find its n-th at chunk 4 n + j of the step.
#pragma once

#include <bit>

#include "backends/gpu/vocabulary.h"
#include "ops/quantized.h"

namespace burnish::gpu {

/// Where a lane's share of a step lies. Beyond the last row, it repeats that.
struct LanePlace {
  int rows[2];
  int column;  ///< Of the step.
};

struct DenseWeight {
  static constexpr int kStep = 64;
  static constexpr int kStepsInFlight = 2;
  static constexpr bool kTakesAllRegisters = false;
  struct Tables {};
  struct Loaded {
    Words of[2][2];  ///< By row, and then by chunk.
  };

  const BFloat16* values;
  int stride;

  static DenseWeight of(const Tensor& weight) { return {weight.row<BFloat16>(), static_cast<int>(weight.stride)}; }
  static BURNISH_DEVICE int place(int column) { return column; }

  BURNISH_DEVICE void fill(Tables& /*tables*/) const {}

  BURNISH_DEVICE void load(Loaded& loaded, const LanePlace& place, int /*inputs*/) const {
    BURNISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const auto* step = reinterpret_cast<const Words*>(values + int64_t{place.rows[row]} * stride + place.column);
      BURNISH_UNROLL
      for (int n = 0; n < 2; ++n) loaded.of[row][n] = load_once(step + 4 * n + lane_index() % 4);
    }
  }

  /// input(n) gives the lane's n-th chunk of its token.
  template <typename Input>
  BURNISH_DEVICE void multiply(float* sums, const Loaded& loaded, const Tables& /*tables*/, Input input) const {
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) multiply_chunks(sums, loaded.of[0][n].values, loaded.of[1][n].values, input(n).values);
  }
};

/// A lane's 32 bytes are a run of 64 codes with one scale. Decoding bounds the speed, so it takes one look-up and one
/// product for each two of them.
struct CodedWeight {
  static constexpr int kRun = op::kQuantizedMultiple;
  static constexpr int kStep = 4 * kRun;
  static constexpr int kStepsInFlight = 3;
  static constexpr bool kTakesAllRegisters = true;
  struct alignas(16) Tables {
    uint32_t pairs[256][kLanes];  ///< The values of each byte. Each lane has a copy, in a bank of its own.
    float scale_values[256];
    float scale_offset;
  };
  struct Loaded {
    Words of[2][2];
    uint32_t scales[2];  ///< Their codes, or without nests their bits.
    float nest_scales[2];
  };

  const Words* codes;
  const float* code_values;
  const void* scales;
  const float* scale_values;  ///< Null without nests.
  const float* scale_scales;
  const float* scale_offset;
  int block_shift;  ///< From runs to blocks.

  static CodedWeight of(const op::Decode& part) {
    return {static_cast<const Words*>(part.codes.data),
            part.code_values.row<float>(),
            part.scales.data,
            part.format.nested ? part.scale_values.row<float>() : nullptr,
            static_cast<const float*>(part.scale_scales.data),
            static_cast<const float*>(part.scale_offset.data),
            std::countr_zero(static_cast<uint64_t>(part.format.block_size / kRun))};
  }

  static BURNISH_DEVICE int place(int column) {
    return column / kStep * kStep + (column % kRun / kChunk * 4 + column % kStep / kRun) * kChunk;
  }

  /// For all of the block to call.
  BURNISH_DEVICE void fill(Tables& tables) const {
    constexpr int kRowQuads = kLanes / 4;
    BURNISH_UNROLL_BY(4)
    for (int i = thread_index(); i < 256 * kRowQuads; i += block_threads()) {
      const uint32_t pair = pack_bfloat16(code_values[i / kRowQuads >> 4], code_values[i / kRowQuads & 15]);
      reinterpret_cast<Words*>(tables.pairs)[i] = {{pair, pair, pair, pair}};
    }
    if (scale_values == nullptr) return;
    for (int i = thread_index(); i < 256; i += block_threads()) tables.scale_values[i] = scale_values[i];
    if (thread_index() == 0) tables.scale_offset = *scale_offset;
  }

  /// Beyond the last column it repeats the last run, which then meets zeros.
  BURNISH_DEVICE void load(Loaded& loaded, const LanePlace& place, int inputs) const {
    const int runs = inputs / kRun;
    BURNISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const uint32_t run = place.rows[row] * runs + least(place.column / kRun + lane_index() % 4, runs - 1);
      const uint32_t block = run >> block_shift;
      BURNISH_UNROLL
      for (int half = 0; half < 2; ++half) loaded.of[row][half] = load_once(codes + 2 * run + half);
      if (scale_values == nullptr) {
        loaded.scales[row] = static_cast<const uint32_t*>(scales)[block];
      } else {
        loaded.scales[row] = static_cast<const uint8_t*>(scales)[block];
        loaded.nest_scales[row] = scale_scales[block / op::kScalesPerNest];
      }
    }
  }

  template <typename Input>
  BURNISH_DEVICE void multiply(float* sums, const Loaded& loaded, const Tables& tables, Input input) const {
    uint32_t scale_pairs[2];
    BURNISH_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float scale = scale_values == nullptr ? float_from_bits(loaded.scales[row])
                                                  : nested_scale(tables.scale_values[loaded.scales[row]],
                                                                 loaded.nest_scales[row], tables.scale_offset);
      scale_pairs[row] = pack_bfloat16(scale, scale);
    }
    BURNISH_UNROLL
    for (int n = 0; n < kRun / kChunk; ++n) {
      Words chunks[2];
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int row = i / 4;
        const uint32_t pair = look_up(tables.pairs[0] + lane_index(), loaded.of[row][n / 4].values[n % 4], i % 4);
        chunks[row].values[i % 4] = multiply_pairs(pair, scale_pairs[row]);
      }
      multiply_chunks(sums, chunks[0].values, chunks[1].values, input(n).values);
    }
  }
};

}  // namespace burnish::gpu
