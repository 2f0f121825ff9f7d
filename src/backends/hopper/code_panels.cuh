// Decodes 4-bit codes, in bitsandbytes' layout, straight into the registers that a product reads.
#pragma once

#include "backends/hopper/instructions.cuh"
#include "ops/quantized.h"

namespace burnish::hopper {

struct CodeValues {
  float4 fours[4];
};

/// The 16 values of a block in bf16, as tables of their low and their high bytes, which pick_bytes can index.
class alignas(16) BlockValues {
 public:
  BURNISH_DEVICE BlockValues(const CodeValues& values, float scale) {
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float4 four = values.fours[i];
      const uint32_t first = pack_bfloat16(four.x * scale, four.y * scale);
      const uint32_t second = pack_bfloat16(four.z * scale, four.w * scale);
      low_[i] = pick_bytes(first, second, 0x6420);
      high_[i] = pick_bytes(first, second, 0x7531);
    }
  }

  /// A pair for each byte; its high code comes first. With `Across`, each two bytes give a pair of their high codes,
  /// and then one of their low codes.
  template <bool Across>
  BURNISH_DEVICE Quarters of(uint32_t codes) const {
    // Three bits of a code choose a byte in each half of a table, and the fourth chooses between the halves.
    const uint32_t within = codes & 0x77777777U;
    const uint32_t halves = (codes >> 1 & 0x44444444U) | 0x32103210U;
    Quarters result;
    BURNISH_UNROLL
    for (int i = 0; i < 2; ++i) {
      const auto look_up = [&](const uint32_t(&table)[4]) {
        return pick_bytes(pick_bytes(table[0], table[1], within >> 16 * i),
                          pick_bytes(table[2], table[3], within >> 16 * i), halves >> 16 * i);
      };
      const uint32_t low = look_up(low_);
      const uint32_t high = look_up(high_);
      result.pairs[2 * i] = pick_bytes(low, high, Across ? 0x7351 : 0x4051);
      result.pairs[2 * i + 1] = pick_bytes(low, high, Across ? 0x6240 : 0x6273);
    }
    return result;
  }

 private:
  uint32_t low_[4];
  uint32_t high_[4];
};

/// One quantised matrix's tables, in shared memory.
struct alignas(16) CodeTables {
  CodeValues values;
  BlockValues unscaled;
  float scale_values[256];
  float scale_offset;

  /// Both are for a whole team to call.
  static BURNISH_DEVICE void prefetch(const op::Decode& matrix) {
    prefetch_line(matrix.code_values.data);
    if (!matrix.format.nested) return;
    prefetch_line(at<float>(matrix.scale_values, 0, 2 * (thread_index() % kTeamThreads)));
    prefetch_line(matrix.scale_offset.data);
  }

  BURNISH_DEVICE void fill(const op::Decode& matrix) {
    const int thread = thread_index() % kTeamThreads;
    if (thread == kLanes) {
      const CodeValues own = *static_cast<const CodeValues*>(matrix.code_values.data);
      values = own;
      unscaled = BlockValues(own, 1);
    }
    if (!matrix.format.nested) return;
    for (int i = thread; i < 256; i += kTeamThreads) scale_values[i] = *at<float>(matrix.scale_values, 0, i);
    if (thread == 0) scale_offset = *at<float>(matrix.scale_offset, 0);
  }
};

/// The scale of a run of 64 codes, whose `index` counts such runs in the flattened matrix. Nothing waits for it until
/// `value`.
class BlockScale {
 public:
  static BURNISH_DEVICE void prefetch(const op::Decode& matrix, uint32_t index) {
    const uint32_t block = block_of(matrix, index);
    if (matrix.format.nested) prefetch_line(at<uint8_t>(matrix.scales, 0, block));
    prefetch_line(scale_of(matrix, block));
  }

  BURNISH_DEVICE void load(const op::Decode& matrix, uint32_t index) {
    const uint32_t block = block_of(matrix, index);
    if (matrix.format.nested) code_ = __ldg(at<uint8_t>(matrix.scales, 0, block));
    scale_ = __ldg(scale_of(matrix, block));
  }

  BURNISH_DEVICE float value(const CodeTables& tables, bool is_nested) const {
    return is_nested ? nested_scale(tables.scale_values[code_], scale_, tables.scale_offset) : scale_;
  }

 private:
  static BURNISH_DEVICE uint32_t block_of(const op::Decode& matrix, uint32_t index) {
    return index >> (__ffs(static_cast<uint32_t>(matrix.format.block_size) / op::kQuantizedMultiple) - 1);
  }
  static BURNISH_DEVICE const float* scale_of(const op::Decode& matrix, uint32_t block) {
    return matrix.format.nested ? at<float>(matrix.scale_scales, 0, block / op::kScalesPerNest)
                                : at<float>(matrix.scales, 0, block);
  }

  uint32_t code_ = 0;
  float scale_;  ///< The block's, or its nest's.
};

/// 64 rows of 64 codes in shared memory, with each row's scale. The copy engine brings the codes: threads' own loads,
/// each from another line, would crowd the path on which the products read shared memory.
///
/// A team turns it into the left factor of a product, whose sum runs along the rows of codes if `Transposed`, and
/// otherwise down them. The factor's 64 rows are in whatever order is quickest to read; see own_row.
template <bool Transposed>
struct alignas(128) CodePanel {
  static constexpr int kSide = 64;
  static constexpr int kRowBytes = kSide / 2;
  using Factor = LeftTile[kSide / kTile];

  uint4 halves[2 * kSide];
  alignas(16) std::conditional_t<Transposed, BlockValues, BFloat16> scales[kSide];
  int part;  ///< Whose tables apply.

  static CUtensorMap map_of(const op::Decode& matrix) {
    const int64_t bytes = matrix.output.columns / 2;
    return tensor_map({matrix.codes.data, DType::U8, matrix.output.rows, bytes, bytes}, bytes, kSide, kRowBytes);
  }

  BURNISH_DEVICE void set_scale(int row, float scale, const CodeTables& tables) {
    if constexpr (Transposed) {
      scales[row] = BlockValues(tables.values, scale);
    } else {
      store(scale, scales + row % 8 / 2 * 16 + row / 8 * 2 + row % 2);
    }
  }

  /// A lane's two rows of the factor, and so of the sums, stand for this one and the next.
  static BURNISH_DEVICE int own_row() {
    const int group = group_index() % 4;
    return Transposed ? group * kTile + 2 * Tile::row(0) : group / 2 * 32 + 4 * Tile::row(0) + group % 2 * 2;
  }

  /// A lane has two rows of codes, and gets exactly Decode's values from a table for each.
  BURNISH_DEVICE void decode(Factor& factor, const CodeTables* /*tables*/) const
    requires Transposed
  {
    const uint32_t own_bytes = 0x40 + 0x11 * (lane_index() % 4);
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const BlockValues table = scales[own_row() + slot];
      BURNISH_UNROLL
      for (int half = 0; half < 2; ++half) {
        const uint4 words = halves[2 * (own_row() + slot) + half];
        const Quarters decoded = table.of<false>(
            pick_bytes(pick_bytes(words.x, words.y, own_bytes), pick_bytes(words.z, words.w, own_bytes), 0x5410));
        BURNISH_UNROLL
        for (int i = 0; i < 4; ++i) factor[2 * half + i / 2].pairs[i % 2 * 2 + slot] = decoded.pairs[i];
      }
    }
  }

  /// A lane has a byte of each of 16 rows, which is too few codes for a table each. So it multiplies value and scale
  /// in bf16, and a weight may differ from Decode's in its last bit.
  BURNISH_DEVICE void decode(Factor& factor, const CodeTables* tables) const
    requires(!Transposed)
  {
    const int group = group_index() % 4;
    const BlockValues table = tables[part].unscaled;
    BURNISH_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Quarters codes = load_transposed(halves + 2 * (half * kLanes + lane_index()) + group / 2);
      const Quad<uint32_t> pairs = reinterpret_cast<const Quad<uint32_t>*>(scales)[lane_index() % 4 * 2 + half];
      BURNISH_UNROLL
      for (int j = 0; j < 2; ++j) {
        const Quarters decoded =
            table.of<true>(pick_bytes(codes.pairs[2 * j], codes.pairs[2 * j + 1], 0x6420 + group % 2 * 0x1111));
        BURNISH_UNROLL
        for (int i = 0; i < 4; ++i)
          factor[2 * half + j].pairs[i] = multiply_pairs(decoded.pairs[i], pairs.values[2 * j + i / 2]);
      }
    }
  }

  /// The 16 steps from `k` of a panel of bf16 that lies as the codes do, with its rows in the same order.
  static BURNISH_DEVICE LeftTile in_own_order(const Panels<kSide, kSide>& panel, int k) {
    const auto pair_at = [&](int row, int column) {
      return *reinterpret_cast<const uint32_t*>(panel.bytes + row * 128 + (2 * column ^ row % 8 * 16));
    };
    LeftTile tile;
    BURNISH_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int step = k + Tile::column(4 * half);
      const uint32_t first = Transposed ? pair_at(own_row(), step) : pair_at(step, own_row());
      const uint32_t second = Transposed ? pair_at(own_row() + 1, step) : pair_at(step + 1, own_row());
      tile.pairs[2 * half] = Transposed ? first : pick_bytes(first, second, 0x5410);
      tile.pairs[2 * half + 1] = Transposed ? second : pick_bytes(first, second, 0x7632);
    }
    return tile;
  }

 private:
  /// Each lane names a row of 16 bytes, and gets two bytes of two neighbouring rows from each run of eight.
  static BURNISH_DEVICE Quarters load_transposed(const uint4* row) {
    Quarters q;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.pairs[0]), "=r"(q.pairs[1]), "=r"(q.pairs[2]), "=r"(q.pairs[3])
                 : "r"(shared_address(row))
                 : "memory");
    return q;
  }
};

}  // namespace burnish::hopper
