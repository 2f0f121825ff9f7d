// d_query from the scores' gradients that the keys' sweep has kept. A block takes a span of one head's queries,
// and of a wide head half of the columns.
#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/kept_scores.h"

namespace burnish::gpu {
namespace {

template <int Size>
struct KeptQueryKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kSide = KeptScores::kSide;
  static constexpr int kWaveRows = 2 * kTile;
  static constexpr int kWaveColumns = Size < 128 ? Size : 128;
  static constexpr int kWavesDown = kWaves * kWaveColumns / Size;
  static constexpr int kRows = kWavesDown * kWaveRows;
  using Square = SharedMatrix<kSide, kSide>;
  using Keys = SharedMatrix<kSide, Size>;
  using Sums = Tile[kWaveRows / kTile][kWaveColumns / kTile];

  struct Stage {
    Square squares[kRows / kSide];
    Keys keys;
  };
  struct Shared {
    Stage stages[kStreamStages];
  };

  op::AttentionBackward op;
  KeptScores kept;
  int heads;
  int group;
  int halves;

  /// Tiles that are out of view may never have been written.
  BURNISH_DEVICE void fetch_square(Square& to, const Span& span, int head, int query, int key) const {
    const BFloat16* from = kept.square(span, head, query, key);
    Square::for_own_chunks<kMaxThreads>([&](int row, int column, int /*own_row*/) {
      const Region tile{query + column / kTile * kTile, kTile, key + row / kTile * kTile, kTile,
                        static_cast<int>(op.forward.window)};
      copy_async(to.at(row, column), from + KeptScores::in_tiles(column, row),
                 tile.first_query < span.length && !tile.is_hidden());
    });
  }

  static BURNISH_DEVICE void add_step(Sums& sums, Stage& stage, int own_row, int own_column) {
    Square& square = stage.squares[own_row / kSide];
    BURNISH_UNROLL
    for (int k = 0; k < kSide; k += kTile) {
      LeftTile left[kWaveRows / kTile];
      BURNISH_UNROLL
      for (int i = 0; i < kWaveRows / kTile; ++i)
        left[i] = load_left_transposed(square.at(k, own_row % kSide + i * kTile), Square::kStride);
      BURNISH_UNROLL
      for (int j = 0; j < kWaveColumns / kTile; ++j) {
        const RightTile right = load_right(stage.keys.at(k, own_column + j * kTile), Keys::kStride);
        BURNISH_UNROLL
        for (int i = 0; i < kWaveRows / kTile; ++i) multiply_add(sums[i][j], left[i], right);
      }
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int from_end = (block_count() - 1 - block_index()) / halves;  // A sample's last spans have the most keys.
    const int head = from_end % heads;
    const Span span = span_in_slot(op.forward.offsets, from_end / heads, kRows);
    if (span.first >= span.length) return;
    const auto size = static_cast<int>(op.forward.head_size);
    const int column = block_index() % halves * Size;
    const auto window = static_cast<int>(op.forward.window);
    const KeySteps steps = KeySteps::of(span, kRows, window, kSide);
    const auto fetch = [&](int step, Stage& stage) {
      const int key = steps.begin + step * kSide;
      BURNISH_UNROLL
      for (int i = 0; i < kRows / kSide; ++i) fetch_square(stage.squares[i], span, head, span.first + i * kSide, key);
      stage.keys.template fetch<kMaxThreads>(op.forward.key, span.sample_start + key, head / group * size + column,
                                             span.length - key, size - column);
    };

    const int own_row = wave_index() % kWavesDown * kWaveRows;
    const int own_column = wave_index() / kWavesDown * kWaveColumns;
    const int first = span.first + own_row;
    Sums d_query = {};
    stream_steps(shared.stages, steps.count, fetch, [&](int step, Stage& stage, auto fetch_ahead) {
      fetch_ahead();
      const Region region{first, kWaveRows, steps.begin + step * kSide, kSide, window};
      if (first < span.length && !region.is_hidden()) add_step(d_query, stage, own_row, own_column);
    });
    for_each_value(d_query, [&](float& value, Element /*e*/) { value *= op.forward.scale; });
    store_rows(d_query, op.d_query, span, first, head * size + column + own_column, size - column - own_column);
  }
};

}  // namespace

void tiled_kept_queries(const Call& call, const op::AttentionBackward& op, const KeptScores& kept) {
  const auto heads = static_cast<int>(op.forward.query_heads());
  const int halves = is_wide(op.forward) ? 2 : 1;
  with_head_size(op.forward, [&]<int Size>() {
    using Kernel = KeptQueryKernel<Size>;
    launch_tiled(call, slot_count(op.forward, Kernel::kRows) * heads * halves,
                 Kernel{op, kept, heads, heads / static_cast<int>(op.forward.key_heads()), halves});
  });
}

}  // namespace burnish::gpu
