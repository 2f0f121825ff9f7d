// With few tokens, each weight is decoded once, so a block computes the transpose: 128 of the output's columns, by up
// to 256 tokens. One team decodes the weight into a ring of stages, and two others multiply 64 columns each.
//
// Blocks take whole tiles while there are enough for all. They share the steps of the remaining tiles equally
// ("stream-K"), and a second kernel adds up those partial sums in a fixed order.
#include "backends/hopper/code_panels.cuh"
#include "backends/hopper/quantized_product.h"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {
namespace {

constexpr int kColumns = kTeams * kTeamRows;
constexpr int kMostTokens = 256;
constexpr int kStep = CodeRow::kValues;
constexpr int kStages = 4;
constexpr int kPrefetchSteps = 8;
constexpr int kParts = std::tuple_size_v<decltype(op::QuantizedProduct::weight)>;

/// This power of two divides most weights evenly, and the partial sums of so many blocks fit the workspace.
constexpr int kMostBlocks = 128;
static_assert(2 * kMostBlocks * kMostTokens * kColumns * sizeof(float) <= kProductWorkspace);

/// The steps from `begin` to `end` of one tile. Whoever has the last step also adds the thin product.
struct Run {
  int token, column;
  int begin, end;
  float* partial;  ///< [tile tokens, kColumns]. Null for a whole tile.
};

struct Schedule {
  int blocks;
  int tile_tokens;
  int down;  ///< Tiles, along the tokens.
  int steps;
  int whole_tiles;
  int cut_tiles;
  int share;  ///< A block's steps in the tiles that are cut.
  float* partials;

  static Schedule of(const Call& call, const op::QuantizedProduct& op) {
    const int blocks = std::min(kMostBlocks, call.backend.traits().multiprocessors);
    const auto tokens = static_cast<int>(op.input.rows);
    const int down = ceil_div(tokens, kMostTokens);
    const int tiles = down * ceil_div(static_cast<int>(op.output.columns), kColumns);
    const int steps = static_cast<int>(op.input.columns) / kStep;
    const int cut = tiles % blocks;
    return {blocks,
            round_up(ceil_div(tokens, down), kTile),
            down,
            steps,
            tiles - cut,
            cut,
            std::max(kStages, ceil_div(cut * steps, blocks)),
            reinterpret_cast<float*>(call.workspace)};
  }

  BURNISH_DEVICE Run whole(int tile) const { return {tile % down * tile_tokens, tile / down * kColumns, 0, steps}; }

  /// What a block has of one of the tiles that are cut.
  BURNISH_DEVICE Run part(int cut, int block) const {
    Run run = whole(whole_tiles + cut);
    run.begin = greatest(0, block * share - cut * steps);
    run.end = least(steps, (block + 1) * share - cut * steps);
    run.partial = partials + (block + cut) * tile_tokens * kColumns;
    return run;
  }

  template <typename Visit>
  BURNISH_DEVICE void for_each_run(Visit visit) const {
    const int first_cut = block_index() * share / steps;
    const int cuts = least(cut_tiles, ceil_div((block_index() + 1) * share, steps)) - first_cut;
    const int rounds = whole_tiles / blocks;
    for (int i = 0; i < rounds + greatest(0, cuts); ++i)
      visit(i < rounds ? whole(i * blocks + block_index()) : part(first_cut + i - rounds, block_index()));
  }
};

template <bool Transposed>
struct QuantizedKernel {
  using Sums = Tile[1][kMostTokens / kTile];
  struct Stage {
    Panels<kTeamRows, kStep> weight[kTeams];
    Panels<kMostTokens, kStep> input;
  };
  struct Shared {
    Ring<Stage, kStages> ring;
    CodeTables tables[kParts];
  };
  using Cursor = typename Ring<Stage, kStages>::Cursor;

  CUtensorMap input_map, thin_left_map, thin_right_map;
  op::QuantizedProduct op;
  Schedule schedule;
  int ranks;

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(1 + kTeamThreads); }

  /// Where this thread's codes for one step lie.
  struct Place {
    int part;
    uint32_t index;
  };

  BURNISH_DEVICE Place place_of(const Run& run, int step) const {
    const int thread = thread_index() % kTeamThreads;
    // Beyond the last column, it repeats values whose sums are not stored.
    const int column =
        least(run.column + thread / kTeamRows * kTeamRows, static_cast<int>(op.output.columns) - kTeamRows);
    int row = (Transposed ? column : step * kStep) + thread % kTeamRows;
    int part = 0;
    BURNISH_UNROLL
    for (int i = 0; i + 1 < kParts; ++i) {
      if (const auto rows = static_cast<int>(op.weight[i].output.rows); part == i && row >= rows) row -= rows, ++part;
    }
    const auto row_steps = static_cast<uint32_t>(op.weight[0].output.columns) / kStep;
    return {part, row * row_steps + (Transposed ? step : column / kStep)};
  }

  BURNISH_DEVICE void fetch(Shared& shared) const {
    const int thread = thread_index() % kTeamThreads;
    BURNISH_UNROLL
    for (int part = 0; part < kParts; ++part) {
      if (op.weight[part].output.rows > 0) shared.tables[part].fill(op.weight[part]);
    }
    team_barrier(kTeams);
    const int input_bytes = schedule.tile_tokens * kStep * sizeof(BFloat16);
    Cursor cursor{shared.ring};
    schedule.for_each_run([&](const Run& run) {
      const auto prefetch = [&](int step) {
        if (step >= run.end) return;
        const Place ahead = place_of(run, step);
        CodeRow::prefetch(op.weight[ahead.part], ahead.index);
      };
      Place place = place_of(run, run.begin);
      CodeRow next;
      next.load(op.weight[place.part], place.index);
      for (int step = 1; step < kPrefetchSteps; ++step) prefetch(run.begin + step);
      for (int step = run.begin; step < run.end; ++step) {
        const CodeRow codes = next;
        const int part = place.part;
        place = place_of(run, least(step + 1, run.end - 1));
        next.load(op.weight[place.part], place.index);
        prefetch(step + kPrefetchSteps);
        cursor.fill([&](Stage& stage, Barrier& full) {
          if (thread == 0) {
            full.arrive_expecting(input_bytes);
            stage.input.fetch(input_map, run.token, 0, full, step * kStep);
          }
          codes.store(shared.tables[part], op.weight[part].format.nested, stage.weight[thread / kTeamRows],
                      thread % kTeamRows);
          publish_shared_writes();
          full.arrive();
        });
      }
      for (int k = 0; k < ranks && run.end == schedule.steps; k += kStep) {
        cursor.fill([&](Stage& stage, Barrier& full) {
          full.arrive();
          if (thread > 0) return;
          full.arrive_expecting(input_bytes + sizeof(stage.weight));
          stage.input.fetch(thin_left_map, run.token, 0, full, k);
          for (int team = 0; team < kTeams; ++team) {
            const int column = run.column + team * kTeamRows;
            stage.weight[team].fetch(thin_right_map, Transposed ? column : k, 0, full, Transposed ? k : column);
          }
        });
      }
    });
  }

  /// An instruction's width is a constant, so there is a loop for each.
  template <int Tokens = kTile>
  BURNISH_DEVICE void add_steps(Sums& sums, Cursor& cursor, int count) const {
    if constexpr (Tokens < kMostTokens) {
      if (schedule.tile_tokens > Tokens) return add_steps<Tokens + kTile>(sums, cursor, count);
    }
    const int team = team_index();
    cursor.multiply(sums, count, [&](const Stage& stage) {
      BURNISH_UNROLL
      for (int k = 0; k < kStep; k += kTile) {
        multiply_first<Tokens, !Transposed>(sums[0],
                                            stage.weight[team].descriptor(Transposed ? 0 : k, Transposed ? k : 0),
                                            stage.input.descriptor(0, k));
      }
    });
  }

  BURNISH_DEVICE void store(Sums& sums, const Run& run) const {
    const int own_column = group_index() * kTile;
    const int tokens = least(schedule.tile_tokens, static_cast<int>(op.output.rows) - run.token);
    const auto for_each_sum = [&](auto visit) {
      for_each_value(sums, [&](float& sum, Element e) {
        if (e.column < tokens) visit(sum, e.column, e.row);
      });
    };
    if (run.partial != nullptr)
      return for_each_sum(
          [&](float sum, int token, int column) { run.partial[token * kColumns + own_column + column] = sum; });
    if (run.column + own_column >= op.output.columns) return;
    BFloat16* output = at<BFloat16>(op.output, run.token, run.column + own_column);
    const auto stride = static_cast<int>(op.output.stride);
    if (op.bias.data != nullptr) {
      const BFloat16* bias = at<BFloat16>(op.bias, 0, run.column + own_column);
      for_each_value(sums, [&](float& sum, Element e) { sum += load(bias + e.row); });
    }
    if (op.accumulate)
      for_each_sum([&](float& sum, int token, int column) { sum += load(output + token * stride + column); });
    for_each_sum([&](float sum, int token, int column) { gpu::store(sum, output + token * stride + column); });
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    Cursor cursor{shared.ring};
    schedule.for_each_run([&](const Run& run) {
      Sums sums = {};
      add_steps(sums, cursor, run.end - run.begin + (run.end == schedule.steps ? ceil_div(ranks, kStep) : 0));
      store(sums, run);
    });
  }
};

/// A thread for each chunk of the tiles that are cut.
struct FinishKernel {
  static constexpr int kRowThreads = kColumns / kChunk;
  static constexpr int kMaxThreads = kTile * kRowThreads;
  Schedule schedule;
  Tensor bias;
  bool accumulate;
  Tensor output;

  BURNISH_DEVICE void operator()() const {
    const int index = block_index() * kTile + thread_index() / kRowThreads;
    const int cut = index / schedule.tile_tokens;
    const int row = index % schedule.tile_tokens;
    const int column = thread_index() % kRowThreads * kChunk;
    const Run tile = schedule.whole(schedule.whole_tiles + cut);
    if (tile.token + row >= output.rows || tile.column + column >= output.columns) return;
    BFloat16* to = at<BFloat16>(output, tile.token + row, tile.column + column);
    Chunk sum = accumulate ? load_chunk(to) : Chunk{};
    const auto add = [&](const Chunk& term) {
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) sum[i] += term[i];
    };
    if (bias.data != nullptr) add(load_chunk(at<BFloat16>(bias, 0, tile.column + column)));
    const int end = ceil_div((cut + 1) * schedule.steps, schedule.share);
    BURNISH_UNROLL_BY(4)
    for (int block = cut * schedule.steps / schedule.share; block < end; ++block)
      add(load_chunk(schedule.part(cut, block).partial + row * kColumns + column));
    store_chunk(sum, to);
  }
};

template <bool Transposed>
void launch_product(const Call& call, const op::QuantizedProduct& op) {
  const Schedule schedule = Schedule::of(call, op);
  const QuantizedKernel<Transposed> kernel{tensor_map(op.input, schedule.tile_tokens),
                                           tensor_map(op.thin.left, schedule.tile_tokens),
                                           tensor_map(op.thin.right, kTeamRows),
                                           op,
                                           schedule,
                                           static_cast<int>(op.thin.left.columns)};
  launch_ring<104>(call, schedule.blocks, kernel);
  launch_over(call.stream(), int64_t{schedule.cut_tiles} * schedule.tile_tokens * FinishKernel::kRowThreads,
              FinishKernel{schedule, op.bias, op.accumulate, op.output});
}

}  // namespace

void quantized_product(const Call& call, const op::QuantizedProduct& op) {
  (op.transpose_weight ? launch_product<true> : launch_product<false>)(call, op);
}

}  // namespace burnish::hopper
