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
class alignas(16) BlockValues {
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

/// The scale of a run of 64 codes, whose `index` counts such runs in the flattened matrix. Nothing waits for it until
/// `value`.
class BlockScale {
 public:
  BURNISH_DEVICE void load(const op::Decode& matrix, uint32_t index) {
    const uint32_t block =
        index >> (__ffs(static_cast<uint32_t>(matrix.format.block_size) / op::kQuantizedMultiple) - 1);
    if (matrix.format.nested) code_ = __ldg(at<uint8_t>(matrix.scales, 0, block));
    scale_ = __ldg(matrix.format.nested ? at<float>(matrix.scale_scales, 0, block / op::kScalesPerNest)
                                        : at<float>(matrix.scales, 0, block));
  }

  BURNISH_DEVICE float value(const CodeTables& tables, bool is_nested) const {
    return is_nested ? nested_scale(tables.scale_values[code_], scale_, tables.scale_offset) : scale_;
  }

 private:
  uint32_t code_ = 0;
  float scale_;  ///< The block's, or its nest's.
};

/// 64 rows of 64 codes in shared memory. The copy engine brings them: threads' own loads, each from another line, would
/// crowd the path on which the products read shared memory.
struct alignas(128) CodePanel {
  static constexpr int kSide = 64;
  static constexpr int kRowBytes = kSide / 2;

  uint4 halves[2 * kSide];
  BlockValues values[kSide];

  static CUtensorMap map_of(const op::Decode& matrix) {
    const int64_t bytes = matrix.output.columns / 2;
    return tensor_map({matrix.codes.data, DType::U8, matrix.output.rows, bytes, bytes}, bytes, kSide, kRowBytes);
  }

  /// For one thread to call, as its arrival.
  BURNISH_DEVICE void fetch(const CUtensorMap& map, int row, int run, Barrier& landed) {
    landed.arrive_expecting(sizeof(halves));
    fetch_box(halves, map, run * kRowBytes, 0, row, landed);
  }

  /// For a whole team to call. A thread takes half a row.
  BURNISH_DEVICE void decode(Panels<kSide, kSide>& panel) const {
    const int thread = thread_index() % kTeamThreads;
    const int row = thread / 2;
    const uint4 own = halves[thread];
    const BlockValues table = values[row];
    const uint32_t words[] = {own.x, own.y, own.z, own.w};
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i)
      reinterpret_cast<uint4*>(panel.bytes)[row * 8 + ((thread % 2 * 4 + i) ^ row % 8)] = table.of(words[i]);
  }
};

}  // namespace burnish::hopper
