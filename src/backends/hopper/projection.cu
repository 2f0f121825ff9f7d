// The sweep for `hidden` (see gpu/low_rank_job.h), for all of a Linear's adapters at once. A block takes 128 tokens and
// a strip of the input's columns, which in a long pass is all of them.
#include "backends/gpu/low_rank.h"
#include "backends/gpu/low_rank_job.h"
#include "backends/hopper/linear_parts.h"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {
namespace {

constexpr int kRows = kTeams * kTeamRows;
constexpr int kStep = 128;

template <int Ranks>
struct ProjectionKernel {
  struct Stage {
    Panels<kRows, kStep> input;
    Panels<Ranks, kStep> a;
  };
  using Shared = Ring<Stage, (kSharedBytes - 1024) / sizeof(Stage)>;

  CUtensorMap input_map, a_map;
  Job job;

  static BURNISH_DEVICE void start(Shared& ring) { ring.start(1); }

  BURNISH_DEVICE void prefetch() const {
    if (thread_index() < 2) prefetch_map(thread_index() == 0 ? input_map : a_map);
  }

  BURNISH_DEVICE int strip() const { return block_index() % job.shares[0].strips; }
  BURNISH_DEVICE int first_token() const { return block_index() / job.shares[0].strips * kRows; }
  BURNISH_DEVICE int steps() const {
    const auto columns = static_cast<int>(job.shares[0].wide.columns);
    return ceil_div(least(job.strip_columns, columns - strip() * job.strip_columns), kStep);
  }

  BURNISH_DEVICE void fetch(Shared& ring) const {
    if (thread_index() % kTeamThreads != 0) return;
    typename Shared::Cursor cursor(ring);
    const int token = first_token();
    for (int left = steps(), column = strip() * job.strip_columns; left > 0; --left, column += kStep) {
      cursor.fill([&](Stage& stage, Barrier& full) {
        full.arrive_expecting(sizeof(Stage));
        stage.input.fetch(input_map, token, 0, full, column);
        stage.a.fetch(a_map, 0, 0, full, column);
      });
    }
  }

  BURNISH_DEVICE void store(Tile& sums, int rank) const {
    int index = 0;
    for (; rank >= job.shares[index].ranks; ++index) rank -= job.shares[index].ranks;
    const Share& share = job.shares[index];
    const int token = first_token() + group_index() * kTile;
    if (share.strips > 1) {
      float* part = share.projection_parts + (int64_t{strip()} * job.tokens + token) * share.ranks + rank;
      return store_tile(sums, part, share.ranks, job.tokens - token);
    }
    BURNISH_UNROLL
    for (float& value : sums.values) value *= share.scale;
    store_tile(sums, at<BFloat16>(share.projection, token, rank), share.projection.stride, job.tokens - token);
  }

  BURNISH_DEVICE void compute(Shared& ring) const {
    const int own_row = team_index() * kTeamRows;
    Tile sums[1][Ranks / kTile] = {};
    typename Shared::Cursor(ring).multiply(sums, steps(), [&](const Stage& stage) {
      BURNISH_UNROLL
      for (int k = 0; k < kStep; k += kTile)
        multiply_thin<Ranks>(sums[0], stage.input.descriptor(own_row, k), stage.a.descriptor(0, k));
    });
    BURNISH_UNROLL
    for (int j = 0; j < Ranks / kTile; ++j) store(sums[0][j], j * kTile);
  }
};

template <int Ranks = kTile>
void launch_projection(const Call& call, const op::Linear& op, const Job& job) {
  if constexpr (Ranks < kMostBlockRanks) {
    if (op.hidden.columns > Ranks) return launch_projection<Ranks + kTile>(call, op, job);
  }
  launch_ring<40>(call, job.blocks,
                  ProjectionKernel<Ranks>{tensor_map(op.input, kRows), tensor_map(op.low_rank.a, Ranks), job});
}

}  // namespace

bool takes_projection(const op::Linear& op) {
  return op.hidden && !op.has_hidden && !op.stages && op.input.dtype == DType::BF16 && op.dropout.probability == 0 &&
         op.hidden.columns <= kMostBlockRanks;
}

void project(const Call& call, const op::Linear& op) {
  const auto columns = static_cast<int>(op.input.columns);
  Job job{.tokens = static_cast<int>(op.input.rows)};
  const int spans = ceil_div(job.tokens, kRows);
  job.strip_columns =
      round_up(ceil_div(columns, std::max(1, call.backend.traits().multiprocessors / spans)), 2 * kStep);
  const int strips = ceil_div(columns, job.strip_columns);
  job.blocks = spans * strips;
  for (const op::Adapter& adapter : op.low_rank.adapters) {
    job.shares[job.share_count++] = {.wide = op.input,
                                     .projection = ranks_of(adapter, op.hidden),
                                     .scale = adapter.scale,
                                     .ranks = static_cast<int>(adapter.padded_rank()),
                                     .strips = strips};
  }
  place_parts(call, job);
  launch_projection(call, op, job);
  if (strips > 1) add_up_parts(call, job);
}

}  // namespace burnish::hopper
