// The delta rule on the matrix units, a chunk of 64 tokens at a time. In one chunk of one head, Q, K and V hold the
// tokens as rows, as they are given, and S is the incoming state. A vector before a matrix scales its rows. With q and
// k the factors that normalise a query and a key, β the strengths, and G the running sum of the decays' logarithms:
//
//   Γ[i][j] = exp(G[i] - G[j]) for j ≤ i, else 0        reads   = k exp(G)
//   L = k·(K Kᵀ ⊙ Γ)·k below the diagonal, else 0       answers = q exp(G)
//   T = β·(I + L·β)⁻¹                                   writes  = k exp(G[last] - G)
//   P = q·(Q Kᵀ ⊙ Γ)·k
//
//   N  = T (V - reads·K S)                              dV = Tᵀ(Pᵀ dO + writes·K Z)
//   O  = answers·Q S + P N                              Z for the chunk before
//   S' = exp(G[last]) S + Kᵀ(writes·N)                     = exp(G[last]) Z + Qᵀ(answers·dO) - Kᵀ(reads·dV)
//
// Z is the gradient of S'. T and P do not depend on the state, so all chunks make them at once. A sweep then goes
// through each sample. Backward does both again, to store S and N, and sweeps back; from each chunk's S and Z follow
// its other gradients. No exponent is positive. G, the inversion and the carried states are fp32.
#pragma once

#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/delta_rule.h"

namespace burnish::gpu {

inline constexpr int kScanTiles = kScanTokens / kTile;
inline constexpr int kKeyTiles = kMaxStateSize / kTile;  ///< Shorter keys are filled up with zeros.

/// T and Pᵀ lie in one matrix: T's tiles on and below the diagonal, and those of Pᵀ one tile to the right.
using Triangles = SharedMatrix<kScanTokens, kScanTokens + kTile>;

/// The numbers that each token has for each head. A sweep needs the first four.
struct Factor {
  enum : uint8_t {
    Reads,
    Answers,
    Writes,
    Log,  ///< G, to the base 2.
    Query,
    Key,
    Odds,  ///< (1 - β) / β
    Count,
  };
};

using HeadMatrix = SharedMatrix<kScanTokens, kMaxStateSize>;

/// For a matrix that lies in global memory as it does in shared memory, padding and all. Such a copy takes a third of
/// the cycles of one that shifts each row. Beyond `rows` it writes zeros.
template <int Threads, typename Matrix>
BURNISH_DEVICE void fetch_whole(Matrix& to, const BFloat16* from, int rows) {
  constexpr int kValues = Matrix::kRows * Matrix::kStride;
  const int thread = fresh_thread_index();
  BURNISH_UNROLL
  for (int first = 0; first < kValues; first += Threads * kChunk) {
    const int i = first + thread * kChunk;
    if (i < kValues) copy_async(to.values + i, from + i, i < rows * Matrix::kStride);
  }
}

/// The tokens of one chunk. A short one is filled up with zeros, which leave the state alone.
struct ScanChunk {
  int token;
  int count;
};

/// An op and the matrices that its kernels hand on, which are bf16 but for the factors.
struct Scan {
  op::DeltaRule op;
  DeltaShape shape;
  int longest_left_out;  ///< In generation, a sample of one token is left to the plain kernel.
  Tensor triangles;      ///< [heads, tokens * Triangles::kStride]
  Tensor factors;        ///< [heads * Factor::Count, tokens]
  Tensor updates;        ///< N, shaped like the values. Only backward has this and the rest.
  Tensor states;         ///< Sᵀ: [state_row, heads * value size * kMaxStateSize]; see place_in_state.
  Tensor d_states;       ///< Their gradients.

  static Scan of_forward(const op::DeltaRule& op, Carver& carver) {
    const Tensor triangles = carver.take(DType::BF16, op.value_heads(), op.key.rows * Triangles::kStride);
    const Tensor factors = carver.take(DType::F32, op.value_heads() * Factor::Count, op.key.rows);
    return {op, DeltaShape(op), op.carry.states ? 1 : 0, triangles, factors};
  }

  static Scan of_backward(const op::DeltaRule& op, Carver& carver) {
    Scan scan = of_forward(op, carver);
    scan.updates = carver.take(DType::BF16, op.value.rows, op.value.columns);
    for (Tensor* kept : {&scan.states, &scan.d_states})
      *kept = carver.take(DType::BF16, op.key.rows / kScanTokens, op.value.columns * kMaxStateSize);
    return scan;
  }

  /// Kernels that take all chunks at once have a block for each key head of each.
  int64_t chunk_blocks() const { return slot_count(op.key.rows, op.offsets, kScanTokens) * op.key_heads(); }
  BURNISH_DEVICE Span block_span() const {
    return span_in_slot(op.offsets, block_index() / (shape.heads / shape.group), kScanTokens);
  }
  BURNISH_DEVICE int block_first_head() const { return block_index() % (shape.heads / shape.group) * shape.group; }

  BURNISH_DEVICE BFloat16* triangles_of(int token, int head) const {
    return at<BFloat16>(triangles, head, int64_t{token} * Triangles::kStride);
  }

  /// From the row `first` on, which starts a tile, of the transposed state before the token.
  BURNISH_DEVICE BFloat16* state_in(const Tensor& kept, int token, int head, int first) const {
    return at<BFloat16>(kept, state_row(token), (head * shape.value_size + first) * kMaxStateSize);
  }

  template <int Threads>
  BURNISH_DEVICE void fetch_keys(HeadMatrix& to, const Tensor& from, ScanChunk chunk, int head) const {
    to.fetch<Threads>(from, chunk.token, shape.key_column(head), chunk.count, shape.key_size);
  }

  template <int Threads, int Count>
  BURNISH_DEVICE void fetch_factors(float (&to)[Count][kScanTokens], ScanChunk chunk, int head) const {
    const int thread = fresh_thread_index();
    const int i = thread % kScanTokens;
    BURNISH_UNROLL
    for (int first = 0; first < Count; first += Threads / kScanTokens)
      if (const int factor = first + thread / kScanTokens; factor < Count)
        copy_value_async(&to[factor][i], at<float>(factors, head * Factor::Count + factor, chunk.token + i),
                         i < chunk.count);
  }
};

BURNISH_DEVICE ScanChunk chunk_at(const Span& span, int position) {
  return {span.sample_start + position, least(kScanTokens, span.length - position)};
}

/// Sixteen rows of a stored state lie in strips of 8 columns, so that the lanes which store a tile write side by side.
BURNISH_DEVICE int place_in_state(int row, int column) {
  return (column / kChunk * kTile + row) * kChunk + column % kChunk;
}

/// How far a value's column lies from that of the lane's first. It is a constant, so all of a lane's values can share
/// one address; told only the columns, a compiler keeps an address for each through the loops, and runs out of
/// registers.
BURNISH_DEVICE int from_first(Element e) { return e.j * kTile + (Tile::column(e.v) - Tile::column(0)); }

/// row[e.column]
template <typename T>
BURNISH_DEVICE T& in_row(T* row, Element e) {
  return (row + Tile::column(0))[from_first(e)];
}

/// The sum of the lower lanes' values.
BURNISH_DEVICE float prefix_sum(float value) {
  float before = 0;
  BURNISH_UNROLL
  for (int mask = 1; mask < kLanes; mask *= 2) {
    const float other = shuffle_xor(value, mask);
    if ((lane_index() & mask) != 0) before += other;
    value += other;
  }
  return before;
}

/// Writes the triangles and the factors.
void prepare_chunks(const Call& call, const Scan& scan);
/// Writes the output; or, for backward, the updates and the states.
void sweep_forward(const Call& call, const Scan& scan);
/// Writes the gradients of the values and the states.
void sweep_backward(const Call& call, const Scan& scan, const op::DeltaRuleBackward& op);
/// Writes all the others.
void chunk_gradients(const Call& call, const Scan& scan, const op::DeltaRuleBackward& op, const Tensor& d_log_decays);

}  // namespace burnish::gpu
