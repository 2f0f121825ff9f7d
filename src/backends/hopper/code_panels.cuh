// Decodes 4-bit codes, in bitsandbytes' layout, straight into the swizzled panels that a product reads.
#pragma once

#include "backends/hopper/instructions.cuh"
#include "ops/quantized.h"

namespace burnish::hopper {

/// One quantised matrix's tables, in shared memory.
struct alignas(16) CodeTables {
  float values[16];
  float scale_values[256];
  float scale_offset;

  /// For a whole team to call.
  BURNISH_DEVICE void fill(const op::Decode& matrix) {
    const int thread = thread_index() % kTeamThreads;
    if (thread < 16) values[thread] = *at<float>(matrix.code_values, 0, thread);
    if (!matrix.format.nested) return;
    for (int i = thread; i < 256; i += kTeamThreads) scale_values[i] = *at<float>(matrix.scale_values, 0, i);
    if (thread == 0) scale_offset = *at<float>(matrix.scale_offset, 0);
  }
};

/// The 16 values of a block in bf16, as tables of their low and their high bytes, which pick_bytes can index.
class BlockValues {
 public:
  BURNISH_DEVICE BlockValues(const CodeTables& tables, float scale) {
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float4 four = reinterpret_cast<const float4*>(tables.values)[i];
      const uint32_t first = pack_bfloat16(four.x * scale, four.y * scale);
      const uint32_t second = pack_bfloat16(four.z * scale, four.w * scale);
      low_[i] = pick_bytes(first, second, 0x6420);
      high_[i] = pick_bytes(first, second, 0x7531);
    }
  }

  /// Three bits of a code choose a byte in each half of a table, and the fourth chooses between the halves.
  BURNISH_DEVICE uint4 of(uint32_t codes) const {
    const uint32_t within = codes & 0x77777777U;
    const uint32_t halves = (codes >> 1 & 0x44444444U) | 0x32103210U;
    const uint2 first = four(within, halves);
    const uint2 second = four(within >> 16, halves >> 16);
    return {first.x, first.y, second.x, second.y};
  }

 private:
  BURNISH_DEVICE uint2 four(uint32_t within, uint32_t halves) const {
    const auto look_up = [&](const uint32_t(&table)[4]) {
      return pick_bytes(pick_bytes(table[0], table[1], within), pick_bytes(table[2], table[3], within), halves);
    };
    const uint32_t low = look_up(low_);
    const uint32_t high = look_up(high_);
    return {pick_bytes(low, high, 0x4051), pick_bytes(low, high, 0x6273)};  // A byte's high code comes first.
  }

  uint32_t low_[4];
  uint32_t high_[4];
};

/// One thread's copy of 64 neighbouring codes, which make a row of a panel. Nothing waits for it until `store`.
class CodeRow {
 public:
  static constexpr int kValues = op::kQuantizedMultiple;

  /// `index` counts runs of kValues in the flattened matrix.
  BURNISH_DEVICE void load(const op::Decode& matrix, uint32_t index) {
    const uint4* codes = static_cast<const uint4*>(matrix.codes.data) + 2 * int64_t{index};
    codes_[0] = __ldg(codes);
    codes_[1] = __ldg(codes + 1);
    const uint32_t block = block_of(matrix, index);
    if (matrix.format.nested) scale_code_ = __ldg(at<uint8_t>(matrix.scales, 0, block));
    scale_ = __ldg(matrix.format.nested ? at<float>(matrix.scale_scales, 0, block / op::kScalesPerNest)
                                        : at<float>(matrix.scales, 0, block));
  }

  /// Brings what a later `load` will read as far as the second-level cache.
  static BURNISH_DEVICE void prefetch(const op::Decode& matrix, uint32_t index) {
    const int64_t scale_byte = int64_t{block_of(matrix, index)} * (matrix.format.nested ? 1 : sizeof(float));
    asm volatile("prefetch.global.L2 [%0];\nprefetch.global.L2 [%1];" ::"l"(
                     at<uint8_t>(matrix.codes, 0, int64_t{index} * (kValues / 2))),
                 "l"(at<uint8_t>(matrix.scales, 0, scale_byte)));
  }

  BURNISH_DEVICE void store(const CodeTables& tables, bool is_nested, Panels<64, kValues>& panel, int row) const {
    const BlockValues values(
        tables, is_nested ? nested_scale(tables.scale_values[scale_code_], scale_, tables.scale_offset) : scale_);
    const uint32_t words[] = {codes_[0].x, codes_[0].y, codes_[0].z, codes_[0].w,
                              codes_[1].x, codes_[1].y, codes_[1].z, codes_[1].w};
    BURNISH_UNROLL
    for (int i = 0; i < 8; ++i) reinterpret_cast<uint4*>(panel.bytes)[row * 8 + (i ^ row % 8)] = values.of(words[i]);
  }

 private:
  static BURNISH_DEVICE uint32_t block_of(const op::Decode& matrix, uint32_t index) {
    return index >> (__ffs(static_cast<uint32_t>(matrix.format.block_size) / kValues) - 1);
  }

  uint4 codes_[2];
  uint32_t scale_code_ = 0;
  float scale_;  ///< The block's, or its nest's.
};

}  // namespace burnish::hopper
