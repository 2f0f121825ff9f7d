// The teams scale their FP8 sums in registers, and go on adding the thin product to them in bf16.
#include "backends/hopper/fp8_product.h"
#include "backends/hopper/product_frame.cuh"

namespace burnish::hopper {
namespace {

template <typename Out, bool ThinTransposed>
struct ProductKernel {
  struct Shared {
    ProductRing ring;
    Outbox outboxes[kTeams * kTeamThreads / kLanes];
    float column_scales[kTeams][kProductColumns];
  };

  Factors<true> codes;
  Factors<ThinTransposed> thin;
  CUtensorMap output_map;
  op::ByteProduct op;
  ProductTiles<> tiles;
  int steps;
  int run_steps;  ///< The tensor cores add up no more at once; see kLongestFp8Sum.

  static BURNISH_DEVICE void start(Shared& shared) { shared.ring.start(1); }

  BURNISH_DEVICE void fetch(Shared& shared) const {
    if (thread_index() % kTeamThreads != 0) return;
    const int half = block_index() % kPair * kProductRows;
    ProductRing::Cursor cursor(shared.ring);
    tiles.for_each([&](int row, int column) {
      codes.fetch(cursor, row, column + half);
      thin.fetch(cursor, row, column + half);
    });
    cursor.await_all_free();
  }

  /// Registers have room for the earlier runs' total only in bf16, which is still far finer than FP8.
  BURNISH_DEVICE void sum_codes(ProductSums& sums, ProductRing::Cursor& cursor, int own_row) const {
    LeftTile earlier[kProductColumns / kTile] = {};
    for (int done = 0;; done += run_steps) {
      for_each_value(sums, [](float& sum, Element /*e*/) { sum = 0; });
      cursor.multiply(sums, least(run_steps, steps - done), [&](const ProductStage& stage) {
        BURNISH_UNROLL
        for (int k = 0; k < kProductStep; k += kTile)
          multiply_wide_fp8(sums[0], stage.left.descriptor(own_row, k), stage.transposed.descriptor(0, k));
      });
      if (done > 0)
        for_each_value(sums, [&](float& sum, Element e) { sum += half_of(earlier[e.j].pairs[e.v / 2], e.v % 2); });
      if (done + run_steps >= steps) return;
      round_to(earlier, sums);
    }
  }

  static BURNISH_DEVICE float scale_at(const op::ByteRows& rows, int index) {
    return index < rows.scales.columns ? __ldg(at<float>(rows.scales, 0, index)) : 0;
  }

  BURNISH_DEVICE void compute(Shared& shared) const {
    const int team = team_index();
    const int thread = thread_index() % kTeamThreads;
    ProductRing::Cursor cursor(shared.ring);
    tiles.for_each([&](int row, int column) {
      const int first_row = row + group_index() * kTile;
      const float row_scales[] = {scale_at(op.left, first_row + Tile::row(0)),
                                  scale_at(op.left, first_row + Tile::row(1))};
      const float2 two_scales{scale_at(op.right, column + 2 * thread), scale_at(op.right, column + 2 * thread + 1)};
      ProductSums sums;
      sum_codes(sums, cursor, team * kTeamRows);

      float* column_scales = shared.column_scales[team];
      team_barrier(team);
      reinterpret_cast<float2*>(column_scales)[thread] = two_scales;
      team_barrier(team);
      for_each_value(sums, [&](float& sum, Element e) { sum = sum * column_scales[e.column] * row_scales[e.slot]; });
      if (op.bias.data != nullptr)
        add_bias(sums, at<BFloat16>(op.bias, 0, column), static_cast<int>(op.bias.columns) - column);
      thin.add_thin(sums, cursor, team * kTeamRows);
      shared.outboxes[group_index()].template send<Out>(sums[0], output_map, first_row, column, op.accumulate);
    });
    Outbox::drain();
  }
};

template <typename Out, bool ThinTransposed>
void launch_product(const Call& call, const op::ByteProduct& op) {
  const auto codes = Factors<true>::of(op.left.codes, op.right.codes);
  const int steps = ceil_div(codes.depth, codes.step);
  const ProductKernel<Out, ThinTransposed> kernel{codes,
                                                  Factors<ThinTransposed>::of(op.thin.left, op.thin.right),
                                                  tensor_map(op.output, kTile),
                                                  op,
                                                  ProductTiles<>::of(op.output),
                                                  steps,
                                                  ceil_div(steps, ceil_div(codes.depth, kLongestFp8Sum))};
  launch_ring<40, kPair>(call, kernel.tiles.blocks(call), kernel);
}

}  // namespace

void fp8_product(const Call& call, const op::ByteProduct& op) {
  if (op.output.dtype == DType::F32) return launch_product<float, false>(call, op);
  (op.thin.transpose_right ? launch_product<BFloat16, true> : launch_product<BFloat16, false>)(call, op);
}

}  // namespace burnish::hopper
