// The tiled low-rank kernels sweep once over a wide matrix Z [tokens, width], for either or both of
//
//   the projection  Z P   [tokens, ranks], a sum over columns
//   the gradient    Zᵀ V  [width, ranks],  a sum over tokens
//
// A block takes a strip of Z's columns and a span of its tokens, so both are partial sums. They go to the workspace,
// and a second kernel adds them in a fixed order.
#pragma once

#include "backends/gpu/masking.h"

namespace burnish::gpu {

inline constexpr int kSweepWaves = 8;
inline constexpr int kSweepThreads = kSweepWaves * kWaveLanes;
inline constexpr int kResidentBlocks = 2;  ///< On one multiprocessor, as shared memory allows.
inline constexpr int64_t kMostBlockRanks = 64;

/// The projection alone has short spans and long strips; the gradient has the reverse.
inline constexpr int kProjectionSpan = 128;
inline constexpr int kProjectionStep = 64;
inline constexpr int kGradientStrip = 256;
inline constexpr int kGradientStep = 64;

/// Up to this rank, the projection's many parts cost less than a second sweep would.
inline constexpr int kMostFusedRanks = 32;

/// One adapter's operands and results, or those of all that see the same input.
struct Share {
  Tensor wide;
  Tensor matrix;      ///< P, or its transpose where Z is the input
  Tensor thin;        ///< V
  Tensor projection;  ///< Absent if the sweep has none; so is `gradient`, which is transposed where Z is the input.
  Tensor gradient;
  float scale = 1;
  uint32_t dropout_key = 0;
  int ranks = 0;  ///< Padded.
  int strips = 0;
  int first_block = 0;
  float* projection_parts = nullptr;  ///< [strips, tokens, ranks]
  float* gradient_parts = nullptr;    ///< [spans] of the gradient's shape, `part_size` apart
  int64_t part_size = 0;
};

/// What one block has of a share. Counts run to the end of the strip, span or ranks.
struct Patch {
  const Share& share;
  int strip, first_column, columns;
  int span, first_token, tokens;
  int first_rank, ranks;
};

struct Job {
  Share shares[op::kMaxAdapters];
  int share_count = 0;
  bool on_input = false;  ///< Whether Z is the Linear's input, with dropout, or the gradient of its output.
  op::Dropout dropout;
  int tokens = 0;
  int spans = 0;
  int span_tokens = 0;
  int strip_columns = 0;
  int block_ranks = 0;  ///< 16, 32 or 64.
  int blocks = 0;

  /// If so, a sweep for the projection alone writes it, and leaves no parts.
  BURNISH_SHARED bool has_whole_rows() const {
    static_assert(op::kMaxAdapters == 4);
    return shares[0].strips < 2 && shares[1].strips < 2 && shares[2].strips < 2 && shares[3].strips < 2;
  }

  BURNISH_DEVICE const Share& share_of_block() const {
    int index = 0;
    while (index + 1 < share_count && block_index() >= shares[index + 1].first_block) ++index;
    return shares[index];
  }

  BURNISH_DEVICE Patch patch() const {
    const Share& share = share_of_block();
    const int index = block_index() - share.first_block;
    const int strip = index % share.strips;
    const int span = index / share.strips % spans;
    const int first_rank = index / share.strips / spans * block_ranks;
    return {share,
            strip,
            strip * strip_columns,
            least(strip_columns, static_cast<int>(share.wide.columns) - strip * strip_columns),
            span,
            span * span_tokens,
            least(span_tokens, tokens - span * span_tokens),
            first_rank,
            share.ranks - first_rank};
  }
};

/// The dropout masks of the rows of a shared matrix in which this thread fetches chunks.
template <typename Wide>
class OwnMasks {
 public:
  BURNISH_DEVICE OwnMasks(const Job& job, const Share& share, int first_token) : is_on_(job.dropout.probability > 0) {
    if (!is_on_) return;
    BURNISH_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int token = least(first_token + Wide::template own_row<kSweepThreads>(i), job.tokens - 1);
      masks_[i] = {*at<int32_t>(job.dropout.token_keys, 0, token), share.dropout_key, job.dropout.probability};
    }
  }

  /// The thread's own copies must have landed.
  BURNISH_DEVICE void apply(Wide& wide, int first_column) const {
    if (!is_on_) return;
    Wide::template for_own_chunks<kSweepThreads>([&](int row, int column, int own_row) {
      auto* chunk = reinterpret_cast<Quad<uint32_t>*>(wide.at(row, column));
      *chunk = masked(*chunk, masks_[own_row], first_column + column);
    });
  }

 private:
  static constexpr int kRows = Wide::template kOwnRows<kSweepThreads>;

  bool is_on_;
  DropoutMask masks_[kRows];
};

/// sums += wideᵀ thin, for this wave's columns of `wide`.
template <int WideTiles, int RankTiles, typename Wide, typename Thin>
BURNISH_DEVICE void add_to_gradient(Tile (&sums)[WideTiles][RankTiles], Wide& wide, Thin& thin) {
  BURNISH_UNROLL
  for (int k = 0; k < Wide::kRows; k += kTile) {
    RightTile right[RankTiles];
    BURNISH_UNROLL
    for (int j = 0; j < RankTiles; ++j) right[j] = load_right(thin.at(k, j * kTile), Thin::kStride);
    BURNISH_UNROLL
    for (int i = 0; i < WideTiles; ++i) {
      const LeftTile left = load_left_transposed(wide.at(k, (wave_index() * WideTiles + i) * kTile), Wide::kStride);
      BURNISH_UNROLL
      for (int j = 0; j < RankTiles; ++j) multiply_add(sums[i][j], left, right[j]);
    }
  }
}

/// Writes those sums to the span's part of the share's gradient.
template <int WideTiles, int RankTiles>
BURNISH_DEVICE void store_gradient_part(Tile (&sums)[WideTiles][RankTiles], const Share& share, const Patch& patch,
                                        bool is_transposed) {
  const auto rows = static_cast<int>(share.gradient.rows);
  const auto columns = static_cast<int>(share.gradient.columns);
  float* part = share.gradient_parts + int64_t{patch.span} * rows * columns;
  for_each_value(sums, [&](float value, Element e) {
    const int of_wide = patch.first_column + wave_index() * WideTiles * kTile + e.row;
    const int row = is_transposed ? patch.first_rank + e.column : of_wide;
    const int column = is_transposed ? of_wide : patch.first_rank + e.column;
    if (row < rows && column < columns) part[row * columns + column] = value;
  });
}

template <typename Kernel>
void launch_sweep(const Call& call, const Job& job) {
  launch_tiled(call, job.blocks, Kernel{job});
}

/// Blocks run in rounds, and a round that is partly empty takes nearly as long as a full one. Lower ranks leave room
/// in the workspace for the parts of more rounds.
int quickest_span(const Job& job, int blocks_per_span, int resident_blocks);

/// Of all the shares' parts, for so many spans.
inline int64_t parts_bytes(const Job& job, int64_t spans) {
  int64_t values = 0;
  for (const Share& share : job.shares)
    values += share.strips * share.projection.size() + spans * share.gradient.size();
  return values * size_of(DType::F32);
}

/// Gives each share its parts in the workspace, and after the sweep adds them up.
void place_parts(const Call& call, Job& job);
void add_up_parts(const Call& call, Job job);

void sweep_for_projection(const Call& call, const Job& job);

/// It also makes the projection, if the shares have one.
void sweep_for_gradient(const Call& call, const Job& job);

}  // namespace burnish::gpu
