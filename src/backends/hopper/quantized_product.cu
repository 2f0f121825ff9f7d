// With few tokens, each weight is decoded once, so a block computes the transpose: 128 of the output's columns, by up
// to 224 tokens. One team fills a ring of stages with the input, the codes and their values. Two others take 64 columns
// each, and decode a step's weights while their last product runs.
//
// Blocks take whole tiles while there are enough for all. They share the steps of the remaining tiles equally
// ("stream-K"), and a second kernel adds up those partial sums in a fixed order.
#include "backends/hopper/code_panels.cuh"
#include "backends/hopper/quantized_product.h"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {
namespace {

constexpr int kColumns = kTeams * kTeamRows;
constexpr int kMostTokens = 224;
constexpr int kStep = op::kQuantizedMultiple;
constexpr int kStages = 5;
constexpr int kLeastShare = 4;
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
            std::max(kLeastShare, ceil_div(cut * steps, blocks)),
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

  // This block's runs. A visitor would be too large to be inlined, and products cannot stay under way across a call.
  BURNISH_DEVICE int first_cut() const { return block_index() * share / steps; }
  BURNISH_DEVICE int runs() const {
    const int cuts = least(cut_tiles, ceil_div((block_index() + 1) * share, steps)) - first_cut();
    return whole_tiles / blocks + greatest(0, cuts);
  }
  BURNISH_DEVICE Run run(int index) const {
    const int rounds = whole_tiles / blocks;
    return index < rounds ? whole(index * blocks + block_index()) : part(first_cut() + index - rounds, block_index());
  }
};

// The teams' own barriers have the numbers below this one.
BURNISH_DEVICE void announce_tables() { asm volatile("bar.arrive 3, %0;" ::"n"(kRingThreads) : "memory"); }
BURNISH_DEVICE void await_tables() { asm volatile("bar.sync 3, %0;" ::"n"(kRingThreads) : "memory"); }

template <bool Transposed>
struct QuantizedKernel {
  using Sums = Tile[1][kMostTokens / kTile];
  using Weight = Panels<kTeamRows, kStep>;
  /// The thin product takes two stages for each step: one for its weights, and one for its input.
  struct Stage {
    union {
      Panels<kMostTokens, kStep> input;
      Weight thin_weights[kTeams];
    };
    CodePanel codes[kTeams];
  };
  struct Shared {
    Ring<Stage, kStages> ring;
    Weight weights[kTeams][2];  ///< A team writes one while its latest product reads the other.
    CodeTables tables[kParts];
  };
  using Cursor = typename Ring<Stage, kStages>::Cursor;

  CUtensorMap input_map, thin_left_map, thin_right_map, code_maps[kParts];
  op::QuantizedProduct op;
  Schedule schedule;
  int ranks;

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(kTeamThreads / kLanes); }

  /// Where this thread's codes for one step lie.
  struct Place {
    int part;
    int row;
    int run;         ///< Of kStep codes, within the row.
    uint32_t index;  ///< The same, within the matrix.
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
    const int in_row = Transposed ? step : column / kStep;
    return {part, row, in_row, row * (static_cast<uint32_t>(op.weight[0].output.columns) / kStep) + in_row};
  }

  /// For one thread to call, as its arrival.
  BURNISH_DEVICE void fetch_input(Stage& stage, const CUtensorMap& map, int token, int k, Barrier& full) const {
    full.arrive_expecting(schedule.tile_tokens * kStep * sizeof(BFloat16));
    stage.input.fetch(map, token, 0, full, k);
  }

  /// Each thread writes the values of one row's codes. One thread of each group then arrives, with a copy of its own.
  BURNISH_DEVICE void fetch_step(Shared& shared, Cursor& cursor, const Run& run, int step, const Place& place,
                                 const BlockScale& scale) const {
    const int thread = thread_index() % kTeamThreads;
    const CodeTables& tables = shared.tables[place.part];
    const BlockValues values(tables, scale.value(tables, op.weight[place.part].format.nested));
    cursor.fill([&](Stage& stage, Barrier& full) {
      CodePanel& codes = stage.codes[thread / kTeamRows];
      codes.values[thread % kTeamRows] = values;
      __syncwarp();
      if (thread % kTeamRows == 0) {
        codes.fetch(code_maps[place.part], place.row, place.run, full);
      } else if (thread == kLanes) {
        fetch_input(stage, input_map, run.token, step * kStep, full);
      } else if (lane_index() == 0) {
        full.arrive();
      }
    });
  }

  BURNISH_DEVICE void fetch_thin(Cursor& cursor, const Run& run, int k) const {
    const int thread = thread_index() % kTeamThreads;
    for (const bool is_weights : {true, false}) {
      cursor.fill([&](Stage& stage, Barrier& full) {
        if (lane_index() != 0) return;
        if (thread > 0) return full.arrive();
        if (!is_weights) return fetch_input(stage, thin_left_map, run.token, k, full);
        full.arrive_expecting(sizeof(stage.thin_weights));
        for (int team = 0; team < kTeams; ++team) {
          const int column = run.column + team * kTeamRows;
          stage.thin_weights[team].fetch(thin_right_map, Transposed ? column : k, 0, full, Transposed ? k : column);
        }
      });
    }
  }

  /// So many steps wait for their scales together, while the steps before them are fetched.
  static constexpr int kBatch = 4;
  struct Batch {
    Place places[kBatch];
    BlockScale scales[kBatch];
  };

  BURNISH_DEVICE Batch load_batch(const Run& run, int first) const {
    Batch batch;
    BURNISH_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      batch.places[i] = place_of(run, least(first + i, run.end - 1));
      batch.scales[i].load(op.weight[batch.places[i].part], batch.places[i].index);
    }
    return batch;
  }

  BURNISH_DEVICE void fetch(Shared& shared) const {
    Cursor cursor{shared.ring};
    for (int index = 0, runs = schedule.runs(); index < runs; ++index) {
      const Run run = schedule.run(index);
      Batch next = load_batch(run, run.begin);
      if (index == 0) await_tables();
      for (int first = run.begin; first < run.end; first += kBatch) {
        const Batch batch = next;
        next = load_batch(run, first + kBatch);
        BURNISH_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          if (first + i < run.end) fetch_step(shared, cursor, run, first + i, batch.places[i], batch.scales[i]);
        }
      }
      for (int k = 0; k < ranks && run.end == schedule.steps; k += kStep) fetch_thin(cursor, run, k);
    }
  }

  template <int Tokens>
  static BURNISH_DEVICE void start_step(Sums& sums, const Weight& weight, const Stage& stage) {
    begin_product();
    BURNISH_UNROLL
    for (int k = 0; k < kStep; k += kTile) {
      multiply_first<Tokens, !Transposed>(sums[0], weight.descriptor(Transposed ? 0 : k, Transposed ? k : 0),
                                          stage.input.descriptor(0, k));
    }
    commit_product();
  }

  /// An instruction's width is a constant, so there is a loop for each.
  template <int Tokens = kTile>
  BURNISH_DEVICE void add_run(Sums& sums, Shared& shared, Cursor& cursor, const Run& run) const {
    if constexpr (Tokens < kMostTokens) {
      if (schedule.tile_tokens > Tokens) return add_run<Tokens + kTile>(sums, shared, cursor, run);
    }
    const int team = team_index();
    pin(sums);
    team_barrier(team);  // No group is still reading the last run's weights.
    for (int step = 0; step < run.end - run.begin; ++step) {
      const Stage& stage = cursor.next();
      Weight& weight = shared.weights[team][step % 2];
      stage.codes[team].decode(weight);
      publish_shared_writes();
      finish<0>();
      team_barrier(team);
      start_step<Tokens>(sums, weight, stage);
      if (step > 0) cursor.free(2);
    }
    finish<0>(sums);
    cursor.free(1);
    for (int k = 0; k < ranks && run.end == schedule.steps; k += kStep) {
      const Weight& weight = cursor.next().thin_weights[team];
      start_step<Tokens>(sums, weight, cursor.next());
      finish<0>(sums);
      cursor.free(2);
      cursor.free(1);
    }
  }

  BURNISH_DEVICE void store(Sums& sums, const Run& run) const {
    const int own_column = group_index() * kTile;
    const int tokens = least(schedule.tile_tokens, static_cast<int>(op.output.rows) - run.token);
    const auto for_each_sum = [&](auto visit) {
      for_each_value(sums, [&](float& sum, Element e) {
        if (e.column < tokens) visit(sum, e.column, e.row);
      });
    };
    if (run.partial != nullptr) {
      float* partial = run.partial + own_column;
      return for_each_sum([&](float sum, int token, int column) { partial[token * kColumns + column] = sum; });
    }
    if (run.column + own_column >= op.output.columns) return;
    BFloat16* output = at<BFloat16>(op.output, run.token, run.column + own_column);
    const auto stride = static_cast<int>(op.output.stride);
    if (op.bias.data != nullptr) {
      const BFloat16* bias = at<BFloat16>(op.bias, 0, run.column + own_column);
      for_each_value(sums, [&](float& sum, Element e) { sum += load(bias + e.row); });
    }
    if (op.accumulate)
      for_each_sum([&](float& sum, int token, int column) { sum += load(output + token * stride + column); });
    BURNISH_UNROLL
    for (int j = 0; j < kMostTokens / kTile; ++j) {
      const LeftTile by_token = transposed(to_left(sums[0][j]));
      BURNISH_UNROLL
      for (int slot = 0; slot < Tile::kSlots; ++slot) {
        const int token = j * kTile + Tile::row(slot);
        store_pairs(by_token.pairs[slot], by_token.pairs[2 + slot], output + token * stride,
                    token < tokens ? kTile : 0);
      }
    }
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    // These teams have nothing else to do while the first codes are on their way.
    for (int part = team_index(); part < kParts; part += kTeams) {
      if (op.weight[part].output.rows > 0) shared.tables[part].fill(op.weight[part]);
    }
    announce_tables();
    Cursor cursor{shared.ring};
    for (int index = 0, runs = schedule.runs(); index < runs; ++index) {
      const Run run = schedule.run(index);
      Sums sums = {};
      add_run(sums, shared, cursor, run);
      store(sums, run);
    }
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
  QuantizedKernel<Transposed> kernel{.input_map = tensor_map(op.input, schedule.tile_tokens),
                                     .thin_left_map = tensor_map(op.thin.left, schedule.tile_tokens),
                                     .thin_right_map = tensor_map(op.thin.right, kTeamRows),
                                     .op = op,
                                     .schedule = schedule,
                                     .ranks = static_cast<int>(op.thin.left.columns)};
  for (int part = 0; part < kParts && op.weight[part].output.rows > 0; ++part)
    kernel.code_maps[part] = CodePanel::map_of(op.weight[part]);
  launch_ring<104>(call, schedule.blocks, kernel);
  launch_over(call.stream(), int64_t{schedule.cut_tiles} * schedule.tile_tokens * FinishKernel::kRowThreads,
              FinishKernel{schedule, op.bias, op.accumulate, op.output});
}

}  // namespace

void quantized_product(const Call& call, const op::QuantizedProduct& op) {
  (op.transpose_weight ? launch_product<true> : launch_product<false>)(call, op);
}

}  // namespace burnish::hopper
