#include <algorithm>

#include "backends/cpu/cpu_ops.h"
#include "ops/polora_update.h"

namespace burnish::cpu {
namespace {

struct OneThread {
  static int lane() { return 0; }
  static int lanes() { return 1; }
  static void wait() {}

  static void multiply(const SmallProduct& product) {
    const int64_t columns = product.columns;
    for (int64_t i = 0; i < product.rows; ++i) {
      float* out = product.out + i * columns;
      if (!product.accumulates) std::fill_n(out, columns, 0.0F);
      for (int64_t k = 0; k < product.depth; ++k) {
        const float left = product.left[i * product.left_row_stride + k * product.left_depth_stride];
        const float* right = product.right + k * columns;
#pragma omp simd
        for (int64_t j = 0; j < columns; ++j) out[j] += left * right[j];
      }
    }
  }
};

}  // namespace

int64_t workspace_floats(const op::PoLora& op, const Team& team) {
  return team.size() * (PoLoraRoom::kTileFloats + PoLoraRoom::square_floats(op.largest_rank));
}

void run(const op::PoLora& op, const Resources& resources) {
  resources.team.for_each(op.pairs.rows, [&](int64_t pair, int thread) {
    Scratch own = resources.scratch.share(thread, resources.team.size());
    const PoLoraRoom room{own.take(1, PoLoraRoom::kTileFloats).row<float>(),
                          own.take(1, PoLoraRoom::square_floats(op.largest_rank)).row<float>()};
    PoLoraUpdate<OneThread>(op, pair, room).run();
  });
}

}  // namespace burnish::cpu
