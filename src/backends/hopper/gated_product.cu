// An MLP's first product with its GLU. A block's sums are 128 columns of the gate and the same columns of the up
// projection, so each thread has both inputs of its outputs. Those go on, from the registers, into this strip's part of
// the down adapter's projection; see gpu/low_rank_job.h.
#include "backends/gpu/glu.h"
#include "backends/gpu/low_rank_job.h"
#include "backends/hopper/linear_parts.h"
#include "backends/hopper/product_frame.cuh"

namespace burnish::hopper {
namespace {

constexpr int kStrip = kProductColumns / 2;
using StripTiles = LeftTile[kStrip / kTile];

/// `Ranks` are the down adapter's, and 0 if there is none.
template <int Ranks>
struct GatedKernel {
  struct Shared {
    ProductRing ring;
    Outbox outboxes[kTeams * kTeamThreads / kLanes];
  };
  /// The strip of the down adapter's `a`, which takes a stage of its own.
  using Down = Panels<std::max(Ranks, kTile), kStrip>;

  Factors<true> wide;
  Factors<true> thin;
  CUtensorMap gate_map, up_map, output_map, down_map;
  ProductTiles<kStrip> tiles;
  SigmoidGate activation;
  int tokens, width;
  float* parts;

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(1); }

  BURNISH_DEVICE void fetch(Shared& shared) const {
    if (thread_index() % kTeamThreads != 0) return;
    const int half = block_index() % kPair * width;
    ProductRing::Cursor cursor(shared.ring);
    tiles.for_each([&](int row, int column) {
      wide.fetch(cursor, row, column + half);
      thin.fetch(cursor, row, column + half);
      if (Ranks == 0) return;
      cursor.fill([&](ProductStage& stage, Barrier& full) {
        full.arrive_expecting(sizeof(Down));
        reinterpret_cast<Down&>(stage).fetch(down_map, 0, 0, full, column);
      });
    });
    cursor.await_all_free();
  }

  /// Turns some tiles of the gate into the output's. As in op::Glu, the inputs have been rounded.
  BURNISH_DEVICE void activate(StripTiles& gate, const StripTiles& up, int first, int end) const {
    BURNISH_UNROLL
    for (int i = 4 * first; i < 4 * end; ++i) {
      uint32_t& pair = gate[i / 4].pairs[i % 4];
      const auto value = [&](int half) {
        const float x = half_of(pair, half);
        return half_of(up[i / 4].pairs[i % 4], half) * (x * activation.sigmoid(x));
      };
      pair = pack_bfloat16(value(0), value(1));
    }
  }

  BURNISH_DEVICE void project(StripTiles& output, ProductRing::Cursor& cursor, int row, int column) const {
    const auto& down = reinterpret_cast<const Down&>(cursor.next());
    Tile sums[1][Down::kRows / kTile] = {};
    pin(sums);
    pin(output);
    begin_product();
    BURNISH_UNROLL
    for (int k = 0; k < kStrip; k += kTile) {
      BURNISH_UNROLL
      for (int rank = 0; rank < Ranks; rank += kTile)
        multiply_narrow(sums[0][rank / kTile], output[k / kTile], down.descriptor(rank, k));
    }
    commit_product();
    finish<0>(sums, output);
    cursor.free(1);
    float* part = parts + (int64_t{column / kStrip} * tokens + row) * Ranks;
    BURNISH_UNROLL
    for (int rank = 0; rank < Ranks; rank += kTile) store_tile(sums[0][rank / kTile], part + rank, Ranks, tokens - row);
  }

  /// The GLU's arithmetic lies between the writes, since each must wait until the one before has left the outbox.
  BURNISH_DEVICE void compute(Shared& shared) const {
    constexpr int kTiles = kStrip / kTile;
    const int own_row = team_index() * kTeamRows;
    Outbox& outbox = shared.outboxes[group_index()];
    ProductRing::Cursor cursor(shared.ring);
    tiles.for_each([&](int top, int column) {
      ProductSums sums = {};
      wide.add(sums, cursor, own_row);
      thin.add_thin(sums, cursor, own_row);
      StripTiles gate;
      StripTiles up;
      BURNISH_UNROLL
      for (int j = 0; j < kTiles; ++j) gate[j] = to_left(sums[0][j]), up[j] = to_left(sums[0][kTiles + j]);
      const int row = top + group_index() * kTile;
      outbox.send<BFloat16>(gate, gate_map, row, column, false);
      activate(gate, up, 0, kTiles / 2);
      pin(gate);
      outbox.send<BFloat16>(up, up_map, row, column, false);
      pin(gate);
      activate(gate, up, kTiles / 2, kTiles);
      if constexpr (Ranks > 0) project(gate, cursor, row, column);
      outbox.send<BFloat16>(gate, output_map, row, column, false);
    });
    Outbox::drain();
  }
};

Job down_job(const op::Glu& glu) {
  const auto ranks = static_cast<int>(glu.down.hidden.columns);
  const Share share{.projection = glu.down.hidden,
                    .scale = glu.down.adapter.scale,
                    .ranks = ranks,
                    .strips = static_cast<int>(ceil_div(glu.output.columns, kStrip))};
  return {.shares = {share}, .share_count = 1, .block_ranks = ranks};
}

template <int Ranks>
void launch_gated(const Call& call, const op::Linear& op, const Tensor& down = {}, float* parts = nullptr) {
  const op::Glu glu = op.whole_glu();
  const GatedKernel<Ranks> kernel{Factors<true>::of(op.input, op.weight),
                                  Factors<true>::of(op.hidden, op.hidden ? op.low_rank.b : Tensor{}),
                                  tensor_map(glu.gate, kTile),
                                  tensor_map(glu.up, kTile),
                                  tensor_map(glu.output, kTile),
                                  tensor_map(down, Ranks),
                                  ProductTiles<kStrip>::of(glu.output),
                                  SigmoidGate::of(glu.activation),
                                  static_cast<int>(glu.output.rows),
                                  static_cast<int>(glu.output.columns),
                                  parts};
  launch_ring<40, kPair>(call, kernel.tiles.blocks(call), kernel);
}

}  // namespace

bool takes_gated_product(const op::Linear& op) {
  return op.glu.output && op.input.dtype == DType::BF16 && !op.bias && !op.glu.encoded.codes &&
         op.glu.activation != op::Activation::Sigmoid;
}

int64_t gated_workspace(const op::Glu& glu) {
  return glu.down.hidden
             ? parts_bytes(down_job(glu), 0) + glu.down.hidden.columns * glu.output.columns * size_of(DType::BF16)
             : 0;
}

void gated_product(const Call& call, const op::Linear& op) {
  const op::Glu& glu = op.glu;
  if (!glu.down.hidden) return launch_gated<0>(call, op);
  Job job = down_job(glu);
  place_parts(call, job);
  const int64_t width = glu.output.columns;
  const Tensor down{call.workspace + parts_bytes(job, 0), DType::BF16, job.block_ranks, width, width};
  const op::Adapter alone[] = {{.a = glu.down.adapter.a}};
  run(call, op::StageAdapters{{alone, down, {.dtype = DType::BF16, .columns = job.block_ranks}}});
  (job.block_ranks == kTile ? launch_gated<kTile> : launch_gated<kMostFusedRanks>)(call, op, down,
                                                                                   job.shares[0].projection_parts);
  add_up_parts(call, job);
}

}  // namespace burnish::hopper
