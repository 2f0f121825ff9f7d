#include "backends/cpu/product.h"

#include <algorithm>

#include <oneapi/dnnl/dnnl.h>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish::cpu {
namespace {

struct Block {
  int64_t rows;
  int64_t columns;
};

/// The size of block that gives each thread at most one, and lets the slowest finish first.
Block choose_block(const Tensor& result, int64_t depth, int64_t threads) {
  constexpr int64_t kLeastWork = int64_t{1} << 18;  // Multiplications that are worth waking a thread for.
  constexpr int64_t kPackingCost = 32;              // Of one value of a factor, in multiplications.
  const auto cost = [](Block block) {
    return block.rows * block.columns + kPackingCost * (block.rows + block.columns);
  };

  Block best{result.rows, result.columns};
  threads = std::min(threads, cost(best) * depth / kLeastWork);
  for (int64_t down = 1; down <= threads; ++down) {
    // Columns are cut between cache lines.
    const Block block{ceil_div(result.rows, down), round_up(ceil_div(result.columns, threads / down), 16)};
    if (cost(block) < cost(best)) best = block;
  }
  return best;
}

}  // namespace

void multiply(const Team& team, const Product& product) {
  const Factor& left = product.left;
  const Factor& right = product.right;
  const Tensor& result = product.result;
  if (result.size() == 0) return;
  const Block block = choose_block(result, left.columns(), team.size());
  const int64_t across = ceil_div(result.columns, block.columns);
  team.for_each(ceil_div(result.rows, block.rows) * across, [&](int64_t index, int /*thread*/) {
    const int64_t row = index / across * block.rows;
    const int64_t column = index % across * block.columns;
    const dnnl_status_t status = dnnl_sgemm(
        left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', std::min(block.rows, result.rows - row),
        std::min(block.columns, result.columns - column), left.columns(), 1, left.at(row, 0), left.matrix.stride,
        right.at(0, column), right.matrix.stride, product.adds ? 1 : 0, result.row<float>(row) + column, result.stride);
    if (status == dnnl_out_of_memory) fail("oneDNN ran out of memory; set a lower `memory_limit`");
    if (status != dnnl_success) fail("oneDNN could not multiply: status {}", static_cast<int>(status));
  });
}

}  // namespace burnish::cpu
