// With few tokens, each weight is decoded once, so a block computes the transpose: 128 of the output's columns, by up
// to 224 tokens. One team fills a ring of stages with the input, the codes and their scales. Two others take 64 columns
// each, and decode a step's weights while their last product runs. They decode into registers, since the products
// leave little of shared memory's speed. A pair of blocks takes 256 columns, and each fetches half of the input for
// both.
//
// Pairs take whole tiles while there are enough for all. They share the steps of the remaining tiles equally
// ("stream-K"), and a second kernel adds up those partial sums in a fixed order.
#include "backends/hopper/code_panels.cuh"
#include "backends/hopper/quantized_product.h"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {
namespace {

constexpr int kBlockColumns = kTeams * kTeamRows;
constexpr int kColumns = kPair * kBlockColumns;
constexpr int kMostTokens = 224;
constexpr int kStep = op::kQuantizedMultiple;
constexpr int kStages = 6;
constexpr int kLeastShare = 4;
constexpr int kParts = std::tuple_size_v<decltype(op::QuantizedProduct::weight)>;

/// This power of two divides most weights evenly, and the partial sums of so many pairs fit the workspace.
constexpr int kMostPairs = 64;
static_assert(2 * kMostPairs * kMostTokens * kColumns * sizeof(float) <= kProductWorkspace);

/// The steps from `begin` to `end` of one tile. Whoever has the last step also adds the thin product.
struct Run {
  int token, column;
  int begin, end;
  float* partial;  ///< [tile tokens, kColumns], in the order of the lanes. Null for a whole tile.
};

struct Schedule {
  int pairs;
  int tile_tokens;
  int down;  ///< Tiles, along the tokens.
  int steps;
  int whole_tiles;
  int cut_tiles;
  int share;  ///< A pair's steps in the tiles that are cut.
  float* partials;

  static Schedule of(const Call& call, const op::QuantizedProduct& op) {
    const int pairs = std::min(kMostPairs, call.backend.traits().multiprocessors / kPair);
    const auto tokens = static_cast<int>(op.input.rows);
    const int down = ceil_div(tokens, kMostTokens);
    const int tiles = down * ceil_div(static_cast<int>(op.output.columns), kColumns);
    const int steps = static_cast<int>(op.input.columns) / kStep;
    const int cut = tiles % pairs;
    return {pairs,
            round_up(ceil_div(tokens, down), kTile),
            down,
            steps,
            tiles - cut,
            cut,
            std::max(kLeastShare, ceil_div(cut * steps, pairs)),
            reinterpret_cast<float*>(call.workspace)};
  }

  BURNISH_DEVICE Run whole(int tile) const { return {tile % down * tile_tokens, tile / down * kColumns, 0, steps}; }

  /// What a pair has of one of the tiles that are cut.
  BURNISH_DEVICE Run part(int cut, int pair) const {
    Run run = whole(whole_tiles + cut);
    run.begin = greatest(0, pair * share - cut * steps);
    run.end = least(steps, (pair + 1) * share - cut * steps);
    run.partial = partials + (pair + cut) * tile_tokens * kColumns;
    return run;
  }

  static BURNISH_DEVICE int pair_index() { return block_index() / kPair; }

  // This pair's runs. A visitor would be too large to be inlined, and products cannot stay under way across a call.
  BURNISH_DEVICE int first_cut() const { return pair_index() * share / steps; }
  BURNISH_DEVICE int runs() const {
    const int cuts = least(cut_tiles, ceil_div((pair_index() + 1) * share, steps)) - first_cut();
    return whole_tiles / pairs + greatest(0, cuts);
  }
  /// With only this block's columns.
  BURNISH_DEVICE Run run(int index) const {
    const int rounds = whole_tiles / pairs;
    Run own = index < rounds ? whole(index * pairs + pair_index()) : part(first_cut() + index - rounds, pair_index());
    const int offset = block_index() % kPair * kBlockColumns;
    own.column += offset;
    if (own.partial != nullptr) own.partial += offset;
    return own;
  }
};

// The teams' own barriers have the numbers below this one.
BURNISH_DEVICE void announce_tables() { asm volatile("bar.arrive 3, %0;" ::"n"(kRingThreads) : "memory"); }
BURNISH_DEVICE void await_tables() { asm volatile("bar.sync 3, %0;" ::"n"(kRingThreads) : "memory"); }

/// An instruction's width is a constant, so there is a kernel for each height of a tile.
template <bool Transposed, int Tokens>
struct QuantizedKernel {
  using Sums = Tile[1][kMostTokens / kTile];
  using Codes = CodePanel<Transposed>;
  using Weight = Panels<kTeamRows, kStep>;
  /// The thin product takes two stages for each step: one for its weights, and one for its input.
  struct Stage {
    union {
      Panels<kMostTokens, kStep> input;
      Weight thin_weights[kTeams];
    };
    Codes codes[kTeams];
  };
  struct Shared {
    Ring<Stage, kStages, kPair> ring;
    CodeTables tables[kParts];
  };
  using Cursor = typename Ring<Stage, kStages, kPair>::Cursor;

  CUtensorMap input_map, thin_left_map, thin_right_map, code_maps[kParts];
  op::QuantizedProduct op;
  Schedule schedule;
  int ranks;

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(1); }

  /// Where one team's codes for one step lie.
  struct Place {
    int part;
    int row;
    int run;  ///< Of kStep codes, within the row.
  };

  BURNISH_DEVICE Place place_of(const Run& run, int step, int team) const {
    // Beyond the last column, it repeats values whose sums are not stored.
    const int column = least(run.column + team * kTeamRows, static_cast<int>(op.output.columns) - kTeamRows);
    int row = Transposed ? column : step * kStep;
    int part = 0;
    BURNISH_UNROLL
    for (int i = 0; i + 1 < kParts; ++i) {
      if (const auto rows = static_cast<int>(op.weight[i].output.rows); part == i && row >= rows) row -= rows, ++part;
    }
    return {part, row, Transposed ? step : column / kStep};
  }

  /// Counts runs of kStep codes in the flattened matrix, up to one of the place's rows.
  BURNISH_DEVICE uint32_t index_of(const Place& place, int row) const {
    return (place.row + row) * (static_cast<uint32_t>(op.weight[0].output.columns) / kStep) + place.run;
  }

  /// The first step needs the tables, a scale and codes, one after another. All can be on their way at once.
  BURNISH_DEVICE void prefetch() const {
    if (schedule.runs() == 0) return;
    const Run run = schedule.run(0);
    const Place place = place_of(run, run.begin, thread_index() / kTeamRows % kTeams);
    const uint32_t index = index_of(place, thread_index() % kTeamRows);
    const op::Decode& matrix = op.weight[place.part];
    if (team_index() == 0) {
      CodeTables::prefetch(matrix);
      BlockScale::prefetch(matrix, index);
    } else if (team_index() == 1) {
      prefetch_line(at<uint8_t>(matrix.codes, 0, int64_t{index} * Codes::kRowBytes));
    } else if (lane_index() == 0) {
      prefetch_map(group_index() % 2 == 0 ? code_maps[place.part] : input_map);
    }
  }

  /// For one thread to call, as its arrival. `other_bytes` are on their way too.
  BURNISH_DEVICE void fetch_input(Stage& stage, const CUtensorMap& map, int token, int k, int other_bytes,
                                  Barrier& full) const {
    full.arrive_expecting(schedule.tile_tokens * kStep * sizeof(BFloat16) + other_bytes);
    const int first = block_index() % kPair * schedule.tile_tokens / kPair;
    stage.input.fetch_for_pair(first, map, token + first, k, full);
  }

  /// A lane's share of one step's scales.
  static constexpr int kLaneRows = kTeamRows / kLanes;
  struct Step {
    Place places[kTeams];
    BlockScale scales[kTeams][kLaneRows];
  };

  BURNISH_DEVICE Step load_step(const Run& run, int step) const {
    Step loaded;
    BURNISH_UNROLL
    for (int team = 0; team < kTeams; ++team) {
      const Place& place = loaded.places[team] = place_of(run, least(step, run.end - 1), team);
      BURNISH_UNROLL
      for (int i = 0; i < kLaneRows; ++i)
        loaded.scales[team][i].load(op.weight[place.part], index_of(place, i * kLanes + lane_index()));
    }
    return loaded;
  }

  BURNISH_DEVICE void fetch_step(Shared& shared, Cursor& cursor, const Run& run, int step, const Step& loaded) const {
    cursor.fill([&](Stage& stage, Barrier& full) {
      BURNISH_UNROLL
      for (int team = 0; team < kTeams; ++team) {
        const int part = loaded.places[team].part;
        if (lane_index() == 0) stage.codes[team].part = part;
        BURNISH_UNROLL
        for (int i = 0; i < kLaneRows; ++i)
          stage.codes[team].set_scale(i * kLanes + lane_index(),
                                      loaded.scales[team][i].value(shared.tables[part], op.weight[part].format.nested),
                                      shared.tables[part]);
      }
      __syncwarp();
      if (lane_index() != 0) return;
      fetch_input(stage, input_map, run.token, step * kStep, kTeams * sizeof(Codes::halves), full);
      BURNISH_UNROLL
      for (int team = 0; team < kTeams; ++team) {
        const auto& [part, row, in_row] = loaded.places[team];
        fetch_box(stage.codes[team].halves, code_maps[part], in_row * Codes::kRowBytes, 0, row, full);
      }
    });
  }

  BURNISH_DEVICE void fetch_thin(Cursor& cursor, const Run& run, int k, bool is_weights) const {
    cursor.fill([&](Stage& stage, Barrier& full) {
      if (lane_index() != 0) return;
      if (!is_weights) return fetch_input(stage, thin_left_map, run.token, k, 0, full);
      full.arrive_expecting(sizeof(stage.thin_weights));
      for (int team = 0; team < kTeams; ++team) {
        const int column = run.column + team * kTeamRows;
        stage.thin_weights[team].fetch(thin_right_map, Transposed ? column : k, 0, full, Transposed ? k : column);
      }
    });
  }

  /// Filling a stage is a chain of waits that is longer than its product, so the four groups take turns at it. Each
  /// loads the scales of its next step meanwhile.
  BURNISH_DEVICE void fetch(Shared& shared) const {
    constexpr int kGroups = kTeamThreads / kLanes;
    const int group = __shfl_sync(0xffffffffU, group_index(), 0);
    uint32_t filled = 0;
    const auto first_own = [&] { return static_cast<int>((group - filled) % kGroups); };
    for (int index = 0, runs = schedule.runs(); index < runs; ++index) {
      const Run run = schedule.run(index);
      Step loaded = load_step(run, run.begin + first_own());
      if (index == 0) await_tables();
      for (int step = run.begin + first_own(); step < run.end; step += kGroups) {
        Cursor cursor(shared.ring, filled + step - run.begin);
        fetch_step(shared, cursor, run, step, loaded);
        __syncwarp();
        loaded = load_step(run, step + kGroups);
      }
      filled += run.end - run.begin;
      const int thin_stages = run.end == schedule.steps ? 2 * ceil_div(ranks, kStep) : 0;
      for (int i = first_own(); i < thin_stages; i += kGroups) {
        Cursor cursor(shared.ring, filled + i);
        fetch_thin(cursor, run, i / 2 * kStep, i % 2 == 0);
        __syncwarp();
      }
      filled += thin_stages;
    }
    Cursor(shared.ring, filled).await_all_free();
  }

  BURNISH_DEVICE void add_run(Sums& sums, Shared& shared, Cursor& cursor, const Run& run) const {
    const int team = team_index();
    const auto take_step = [&](typename Codes::Factor& weights, typename Codes::Factor& last_weights, int step) {
      const Stage& stage = cursor.next();
      const Codes& codes = stage.codes[team];
      codes.decode(weights, shared.tables);
      pin(weights);
      begin_product();
      BURNISH_UNROLL
      for (int k = 0; k < kStep; k += kTile)
        multiply_first<Tokens>(sums[0], weights[k / kTile], stage.input.descriptor(0, k));
      commit_product();
      finish<1>(last_weights);
      if (step > 0) cursor.free(2);
    };
    typename Codes::Factor weights[2] = {};  // It decodes into one while a product reads the other.
    pin(sums);
    const int steps = run.end - run.begin;
    for (int step = 0; step < steps; step += 2) {
      take_step(weights[0], weights[1], step);
      if (step + 1 == steps) break;
      take_step(weights[1], weights[0], step + 1);
    }
    finish<0>(sums, weights[0], weights[1]);
    cursor.free(1);
    for (int first = 0; first < ranks && run.end == schedule.steps; first += kStep) {
      const Weight& weight = cursor.next().thin_weights[team];
      const Stage& stage = cursor.next();
      BURNISH_UNROLL_BY(1)
      for (int k = 0; k < least(kStep, ranks - first); k += kTile) {
        LeftTile thin[] = {Codes::in_own_order(weight, k)};
        pin(thin);
        begin_product();
        multiply_first<Tokens>(sums[0], thin[0], stage.input.descriptor(0, k));
        commit_product();
        finish<0>(sums, thin);
      }
      cursor.free(2);
      cursor.free(1);
    }
  }

  BURNISH_DEVICE void store(Sums& sums, const Run& run) const {
    const int tokens = least(Tokens, static_cast<int>(op.output.rows) - run.token);
    const auto is_stored = [&](Element e) { return e.j * kTile < Tokens && e.column < tokens; };
    // Calls visit(token, sum, sum of the next column).
    const auto for_each_pair = [&](auto visit) {
      for_each_value(sums, [&](float sum, Element e) {
        if (e.slot == 0 && is_stored(e)) visit(e.column, sum, sums[0][e.j].values[e.v + 2]);
      });
    };
    if (run.partial != nullptr) {
      float* partial = run.partial + group_index() * kTile + 2 * Tile::row(0);
      return for_each_pair([&](int token, float a, float b) { store_pair(a, b, partial + token * kColumns); });
    }
    const int column = run.column + team_index() * kTeamRows + Codes::own_row();
    if (column >= op.output.columns) return;
    BFloat16* output = at<BFloat16>(op.output, run.token, column);
    const auto stride = static_cast<int>(op.output.stride);
    const auto pair_at = [](const BFloat16* from) { return *reinterpret_cast<const uint32_t*>(from); };
    const uint32_t bias = op.bias.data != nullptr ? pair_at(at<BFloat16>(op.bias, 0, column)) : 0;
    if (op.accumulate) {
      for_each_value(sums, [&](float& sum, Element e) {
        if (is_stored(e)) sum += half_of(pair_at(output + e.column * stride), e.slot);
      });
    }
    for_each_pair([&](int token, float a, float b) {
      store_pair(a + half_of(bias, 0), b + half_of(bias, 1), output + token * stride);
    });
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    // These teams have nothing else to do while the first codes are on their way.
    for (int part = team_index(); part < kParts; part += kTeams) {
      if (op.weight[part].output.rows > 0) shared.tables[part].fill(op.weight[part]);
    }
    if (schedule.runs() > 0) announce_tables();  // They read them only after a stage that the fetching team fills.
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
  static constexpr int kRows = 8;
  static constexpr int kMaxThreads = kRows * kRowThreads;
  Schedule schedule;
  bool is_transposed;
  Tensor bias;
  bool accumulate;
  Tensor output;

  /// Undoes CodePanel::own_row, by which two groups take turns at pairs of columns.
  BURNISH_DEVICE Chunk load_partial(const float* row, int column) const {
    if (is_transposed) return load_chunk(row + column);
    const auto* even = reinterpret_cast<const float4*>(row + column / 32 * 32 + column % 32 / 2);
    const float4 a = even[0];
    const float4 b = even[kTile / 4];
    return {{a.x, a.y, b.x, b.y, a.z, a.w, b.z, b.w}};
  }

  BURNISH_DEVICE void operator()() const {
    const int index = block_index() * kRows + thread_index() / kRowThreads;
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
    for (int pair = cut * schedule.steps / schedule.share; pair < end; ++pair)
      add(load_partial(schedule.part(cut, pair).partial + row * kColumns, column));
    store_chunk(sum, to);
  }
};

template <bool Transposed, int Tokens = kTile>
void launch_product(const Call& call, const op::QuantizedProduct& op, const Schedule& schedule) {
  if constexpr (Tokens < kMostTokens) {
    if (schedule.tile_tokens > Tokens) return launch_product<Transposed, Tokens + kTile>(call, op, schedule);
  }
  QuantizedKernel<Transposed, Tokens> kernel{.input_map = tensor_map(op.input, schedule.tile_tokens / kPair),
                                             .thin_left_map = tensor_map(op.thin.left, schedule.tile_tokens / kPair),
                                             .thin_right_map = tensor_map(op.thin.right, kTeamRows),
                                             .op = op,
                                             .schedule = schedule,
                                             .ranks = static_cast<int>(op.thin.left.columns)};
  for (int part = 0; part < kParts && op.weight[part].output.rows > 0; ++part)
    kernel.code_maps[part] = CodePanel<Transposed>::map_of(op.weight[part]);
  launch_ring<88, kPair>(call, kPair * schedule.pairs, kernel);
  launch_over(call.stream(), int64_t{schedule.cut_tiles} * schedule.tile_tokens * FinishKernel::kRowThreads,
              FinishKernel{schedule, Transposed, op.bias, op.accumulate, op.output});
}

}  // namespace

void quantized_product(const Call& call, const op::QuantizedProduct& op) {
  (op.transpose_weight ? launch_product<true> : launch_product<false>)(call, op, Schedule::of(call, op));
}

}  // namespace burnish::hopper
