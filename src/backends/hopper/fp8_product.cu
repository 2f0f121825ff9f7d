// A pair of blocks takes every so many'th square of the output, half of its rows each. Each fetches half of the right
// factor for both, which spares the cache. In a block, one thread fills a ring of stages, and two teams multiply 64
// rows each. They scale their FP8 sums in registers, and go on adding the thin product to them in bf16.
#include "backends/hopper/fp8_product.h"
#include "backends/hopper/outbox.cuh"
#include "backends/hopper/ring.cuh"

namespace burnish::hopper {
namespace {

constexpr int kRows = kTeams * kTeamRows;
constexpr int kSide = kPair * kRows;
constexpr int kStages = 4;
constexpr int kStep = 128;
constexpr int kThinStep = 64;

/// Squares run down a band of so many rows of them first, so that those under way share both factors in the cache.
constexpr int kBand = 8;

using Sums = Tile[1][kSide / kTile];

template <typename Out, bool ThinTransposed>
struct ProductKernel {
  using ThinRight = std::conditional_t<ThinTransposed, Panels<kSide, kThinStep>, Panels<kThinStep, kSide>>;
  struct Stage {
    Panels<kRows, 64> left;
    union {
      Panels<kSide, 64> right;
      ThinRight thin_right;
    };
  };
  struct Shared {
    Ring<Stage, kStages, kPair> ring;
    Outbox outboxes[kTeams * kTeamThreads / kLanes];
    float column_scales[kTeams][kSide];
  };
  using Cursor = typename Ring<Stage, kStages, kPair>::Cursor;

  CUtensorMap left_map, right_map, thin_left_map, thin_right_map, output_map;
  op::ByteProduct op;
  int down, across;  ///< In squares.
  int steps;
  int run_steps;  ///< The tensor cores add up no more at once; see kLongestFp8Sum.
  int ranks;

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(1); }

  /// Calls visit(row, column) for the corner of each of this block's tiles.
  template <typename Visit>
  BURNISH_DEVICE void for_each_tile(Visit visit) const {
    for (int index = block_index() / kPair; index < down * across; index += block_count() / kPair) {
      const int top = index / (kBand * across) * kBand;
      const int height = least(kBand, down - top);
      const int in_band = index - top * across;
      visit((top + in_band % height) * kSide + block_index() % kPair * kRows, in_band / height * kSide);
    }
  }

  BURNISH_DEVICE void fetch(Shared& shared) const {
    if (thread_index() % kTeamThreads != 0) return;
    const int half = block_index() % kPair * kRows;
    Cursor cursor(shared.ring);
    for_each_tile([&](int row, int column) {
      for (int k = 0; k < steps * kStep; k += kStep) {
        cursor.fill([&](Stage& stage, Barrier& full) {
          full.arrive_expecting(sizeof(Stage));
          stage.left.fetch(left_map, row, 0, full, k);
          stage.right.fetch_for_pair(half, right_map, column + half, k, full);
        });
      }
      for (int k = 0; k < ranks; k += kThinStep) {
        cursor.fill([&](Stage& stage, Barrier& full) {
          full.arrive_expecting(sizeof(Stage));
          stage.left.fetch(thin_left_map, row, 0, full, k);
          stage.thin_right.fetch(thin_right_map, ThinTransposed ? column : k, 0, full, ThinTransposed ? k : column);
        });
      }
    });
    cursor.await_all_free();
  }

  /// Registers have room for the earlier runs' total only in bf16, which is still far finer than FP8.
  BURNISH_DEVICE void sum_codes(Sums& sums, Cursor& cursor, int own_row) const {
    LeftTile earlier[kSide / kTile] = {};
    for (int done = 0;; done += run_steps) {
      for_each_value(sums, [](float& sum, Element /*e*/) { sum = 0; });
      cursor.multiply(sums, least(run_steps, steps - done), [&](const Stage& stage) {
        BURNISH_UNROLL
        for (int k = 0; k < kStep / 2; k += kTile)
          multiply_wide_fp8(sums[0], stage.left.descriptor(own_row, k), stage.right.descriptor(0, k));
      });
      if (done > 0)
        for_each_value(sums, [&](float& sum, Element e) { sum += half_of(earlier[e.j].pairs[e.v / 2], e.v % 2); });
      if (done + run_steps >= steps) return;
      round_to(earlier, sums);
    }
  }

  BURNISH_DEVICE void add_thin(Sums& sums, Cursor& cursor, int own_row) const {
    for (int first = 0; first < ranks; first += kThinStep) {
      const Stage& stage = cursor.next();
      for (int k = 0; k < least(kThinStep, ranks - first); k += kTile) {
        pin(sums);
        begin_product();
        multiply_wide<!ThinTransposed>(sums[0], stage.left.descriptor(own_row, k),
                                       stage.thin_right.descriptor(ThinTransposed ? 0 : k, ThinTransposed ? k : 0));
        commit_product();
        finish<0>(sums);
      }
      cursor.free(1);
    }
  }

  static BURNISH_DEVICE float scale_at(const op::ByteRows& rows, int index) {
    return index < rows.scales.columns ? __ldg(at<float>(rows.scales, 0, index)) : 0;
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    const int team = team_index();
    const int thread = thread_index() % kTeamThreads;
    Cursor cursor(shared.ring);
    for_each_tile([&](int row, int column) {
      const int first_row = row + group_index() * kTile;
      const float row_scales[] = {scale_at(op.left, first_row + Tile::row(0)),
                                  scale_at(op.left, first_row + Tile::row(1))};
      const float2 two_scales{scale_at(op.right, column + 2 * thread), scale_at(op.right, column + 2 * thread + 1)};
      Sums sums;
      sum_codes(sums, cursor, team * kTeamRows);

      float* column_scales = shared.column_scales[team];
      team_barrier(team);
      reinterpret_cast<float2*>(column_scales)[thread] = two_scales;
      team_barrier(team);
      for_each_value(sums, [&](float& sum, Element e) { sum = sum * column_scales[e.column] * row_scales[e.slot]; });
      if (op.bias.data != nullptr)
        add_bias(sums, at<BFloat16>(op.bias, 0, column), static_cast<int>(op.bias.columns) - column);
      add_thin(sums, cursor, team * kTeamRows);
      shared.outboxes[group_index()].template send<Out>(sums[0], output_map, first_row, column, op.accumulate);
    });
    Outbox::drain();
  }
};

template <typename Out, bool ThinTransposed>
void launch_product(const Call& call, const op::ByteProduct& op) {
  using Kernel = ProductKernel<Out, ThinTransposed>;
  const auto depth = static_cast<int>(op.left.codes.columns);
  const int steps = ceil_div(depth, kStep);
  const Kernel kernel{tensor_map(op.left.codes, kRows),
                      tensor_map(op.right.codes, kRows),
                      tensor_map(op.thin.left, kRows),
                      tensor_map(op.thin.right, ThinTransposed ? kSide : kThinStep),
                      tensor_map(op.output, kTile),
                      op,
                      static_cast<int>(ceil_div(op.output.rows, kSide)),
                      static_cast<int>(ceil_div(op.output.columns, kSide)),
                      steps,
                      ceil_div(steps, ceil_div(depth, kLongestFp8Sum)),
                      static_cast<int>(op.thin.left.columns)};
  const int pairs = std::min(kernel.down * kernel.across, call.backend.traits().multiprocessors / kPair);
  launch_ring<40, kPair>(call, kPair * pairs, kernel);
}

}  // namespace

void fp8_product(const Call& call, const op::ByteProduct& op) {
  if (op.output.dtype == DType::F32) return launch_product<float, false>(call, op);
  (op.thin.transpose_right ? launch_product<BFloat16, true> : launch_product<BFloat16, false>)(call, op);
}

}  // namespace burnish::hopper
