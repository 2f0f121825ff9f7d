// A block updates one pair of factors at a time.
#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"
#include "ops/polora_update.h"

namespace burnish::gpu {
namespace {

struct WholeBlock {
  static BURNISH_DEVICE int lane() { return thread_index(); }
  static BURNISH_DEVICE int lanes() { return PoLoraRoom::kMostColumns; }
  static BURNISH_DEVICE void wait() { barrier(); }

  static BURNISH_DEVICE void multiply(const SmallProduct& product) {
    for (int entry = lane(); entry < product.rows * product.columns; entry += lanes()) {
      const int left = entry / product.columns * product.left_row_stride;
      const int right = entry % product.columns;
      float sum = 0;
      for (int k = 0; k < product.depth; ++k)
        sum += product.left[left + k * product.left_depth_stride] * product.right[right + k * product.columns];
      product.out[entry] = product.accumulates ? product.out[entry] + sum : sum;
    }
  }
};

struct PoLoraKernel {
  static constexpr int kMaxThreads = PoLoraRoom::kMostColumns;
  static constexpr int64_t kMostBlocks = 512;
  /// Up to this rank the squares fit in shared memory, beside the tiles.
  static constexpr int64_t kMostSharedRank = 32;

  op::PoLora op;
  float* workspace;  ///< Null if they do.

  BURNISH_DEVICE void operator()() const {
    auto* tiles = reinterpret_cast<float*>(shared_memory());
    float* squares = workspace != nullptr ? workspace + block_index() * PoLoraRoom::square_floats(op.largest_rank)
                                          : tiles + PoLoraRoom::kTileFloats;
    for (int64_t pair = block_index(); pair < op.pairs.rows; pair += block_count())
      PoLoraUpdate<WholeBlock>(op, pair, {tiles, squares}).run();
  }
};

int64_t polora_blocks(const op::PoLora& op) { return std::min(op.pairs.rows, PoLoraKernel::kMostBlocks); }

}  // namespace

int64_t polora_workspace(const op::PoLora& op) {
  if (op.largest_rank <= PoLoraKernel::kMostSharedRank) return 0;
  return polora_blocks(op) * PoLoraRoom::square_floats(op.largest_rank) * size_of(DType::F32);
}

void run(const Call& call, const op::PoLora& op) {
  const bool has_workspace = polora_workspace(op) > 0;
  const int64_t floats = PoLoraRoom::kTileFloats + (has_workspace ? 0 : PoLoraRoom::square_floats(op.largest_rank));
  launch(call.stream(), {polora_blocks(op), PoLoraKernel::kMaxThreads, static_cast<int>(floats * size_of(DType::F32))},
         PoLoraKernel{op, has_workspace ? reinterpret_cast<float*>(call.workspace) : nullptr});
}

}  // namespace burnish::gpu
