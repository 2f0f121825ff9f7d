// Writes d_query, and on the way takes it back through the queries' RoPE and norm. Both kernels that make d_query must
// give the same bits, so no choice of fused multiplications is left to the compiler.
#pragma once

#include "backends/gpu/gain.h"
#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

/// Whether those kernels take the op's `rope`. It must turn whole heads, which they need not fill up.
inline bool turns_queries(const op::AttentionBackward& op) {
  const int64_t size = op.forward.head_size;
  return op.rope.input && op.rope.unrotated == 0 && (size == 64 || size == 128);
}

/// Transposes the 4 x 4 words that four neighbouring lanes hold.
BURNISH_DEVICE Words transposed_in_quad(Words words) {
  uint32_t* w = words.values;
  BURNISH_UNROLL
  for (int mask = 1; mask < 4; mask *= 2) {
    const bool is_upper = (lane_index() & mask) != 0;
    BURNISH_UNROLL
    for (int low = 0; low < 4; ++low) {
      if ((low & mask) != 0) continue;
      const uint32_t theirs = __shfl_xor_sync(0xffffffffU, is_upper ? w[low] : w[low + mask], mask);
      w[low] = is_upper ? theirs : w[low];
      w[low + mask] = is_upper ? w[low + mask] : theirs;
    }
  }
  return words;
}

/// One of a lane's two rows of a head. The four lanes that share it take turns at its chunks.
template <int Size>
class QueryGradient {
 public:
  BURNISH_DEVICE QueryGradient(const Tile (&tiles)[1][Size / kTile], int slot) {
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const LeftTile first = to_left(tiles[0][2 * i]);
      const LeftTile second = to_left(tiles[0][2 * i + 1]);
      pairs_[i] =
          transposed_in_quad({{first.pairs[slot], first.pairs[2 + slot], second.pairs[slot], second.pairs[2 + slot]}});
    }
  }

  /// As op::RopeBackward. All lanes must call it, for some token.
  BURNISH_DEVICE void turn_back(const op::Rope& rope, int token, int position, int head) {
    const op::RmsNorm& norm = rope.query_norm;
    Chunk d[kChunks];
    BURNISH_UNROLL
    for (int i = 0; i < kChunks / 2; ++i) {
      const Chunk cos = load_chunk(at<float>(rope.rotations, position, column(i)));
      const Chunk sin = load_chunk(at<float>(rope.rotations, position, column(i) + Size / 2));
      const Chunk first = unpack(pairs_[i]);
      const Chunk second = unpack(pairs_[i + kChunks / 2]);
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) {
        d[i][j] = fmaf(first[j], cos[j], second[j] * sin[j]);
        d[i + kChunks / 2][j] = fmaf(second[j], cos[j], -first[j] * sin[j]);
      }
    }
    if (norm.gain.data != nullptr) through_norm(d, at<BFloat16>(rope.input, token, head * Size), norm);
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) store_chunk(d[i], reinterpret_cast<BFloat16*>(&pairs_[i]));
  }

  /// The first `columns` of the head, a multiple of 8.
  BURNISH_DEVICE void store(BFloat16* to, int columns) const {
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      if (column(i) < columns) *reinterpret_cast<Words*>(to + column(i)) = pairs_[i];
    }
  }

 private:
  static constexpr int kChunks = Size / (4 * kChunk);

  static BURNISH_DEVICE int column(int chunk) { return (4 * chunk + lane_index() % 4) * kChunk; }

  static BURNISH_DEVICE void through_norm(Chunk (&d)[kChunks], const BFloat16* input, const op::RmsNorm& norm) {
    Words inputs[kChunks];
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) inputs[i] = *reinterpret_cast<const Words*>(input + column(i));
    float squares = 0;
    float projection = 0;
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const Chunk x = unpack(inputs[i]);
      d[i] = times_gain(d[i], norm, column(i));
      squares += dot(x, x);
      projection += dot(d[i], x);
    }
    const float r = inverse_rms(norm, row_reduce(squares, Add{}), Size);
    const float along_x = r * r * row_reduce(projection, Add{}) / Size;
    BURNISH_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const Chunk x = unpack(inputs[i]);
      BURNISH_UNROLL
      for (int j = 0; j < kChunk; ++j) d[i][j] = r * fmaf(-x[j], along_x, d[i][j]);
    }
  }

  Words pairs_[kChunks];
};

/// Where a lane's two rows of d_query go.
struct QueryRows {
  int tokens[Tile::kSlots];
  int positions[Tile::kSlots] = {};  ///< In the rotations.
  bool is_inside[Tile::kSlots];

  /// in_sample(slot) gives a row's place. It starts to bring what the rows will need.
  template <typename InSample>
  BURNISH_DEVICE QueryRows(const op::AttentionBackward& op, const Span& span, int head, InSample in_sample) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      is_inside[slot] = in_sample(slot) < span.length;
      tokens[slot] = span.sample_start + least(in_sample(slot), span.length - 1);
      if (op.rope.input.data == nullptr) continue;
      positions[slot] = *at<int32_t>(op.rope.positions, 0, tokens[slot]);
      const int64_t size = op.forward.head_size;
      if (op.rope.query_norm.gain.data != nullptr)
        prefetch_line(at<BFloat16>(op.rope.input, tokens[slot], head * size + lane_index() % 4 * size / 4));
    }
  }

  /// Scales the sums, and writes them from this column of the head on.
  template <int Count>
  BURNISH_DEVICE void store(Tile (&sums)[1][Count], const op::AttentionBackward& op, int head, int column = 0) const {
    constexpr int kSize = Count * kTile;
    const auto size = static_cast<int>(op.forward.head_size);
    for_each_value(sums, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    QueryGradient<kSize> rows[] = {{sums, 0}, {sums, 1}};
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      if (kSize <= 128 && op.rope.input.data != nullptr)
        rows[slot].turn_back(op.rope, tokens[slot], positions[slot], head);
      rows[slot].store(at<BFloat16>(op.d_query, tokens[slot], head * size + column),
                       is_inside[slot] ? size - column : 0);
    }
  }
};

}  // namespace burnish::hopper
