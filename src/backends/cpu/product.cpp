// A task takes a block of the result. It packs a stretch of the right factor, which then stays in the second-level
// cache, and runs the left factor past it in place, a few rows at a time. That beats oneDNN's sgemm, which packs both.
#include "backends/cpu/product.h"

#include <algorithm>

#include "backends/cpu/targets.h"
#include "core/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/register_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanelVectors = kLanes == 16 ? 3 : 2;  // AVX-512 has the registers for more.
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
/// Rows that lie a multiple of this apart crowd into the same sets of the first-level cache, and are copied first.
constexpr int64_t kCrowdingStride = 1024;

/// result (+)= left panel, for `Rows` rows. Meanwhile it fetches one row of the left factor from `upcoming`.
template <int64_t Rows>
HWY_NOINLINE void multiply_panel(const float* left, int64_t left_stride, const Tensor& panel, const float* upcoming,
                                 float* result, int64_t result_stride, bool adds) {
#pragma GCC unroll 16
  for (int64_t row = 0; row < Rows; ++row) {
    __builtin_prefetch(result + row * result_stride, 1);
    __builtin_prefetch(result + row * result_stride + kPanelColumns - 1, 1);
  }
  RegisterBlock<Rows, kPanelVectors> block;
  const float* right = panel.row<float>();
  const int64_t depth = panel.rows;
  int64_t k = 0;
  for (; k + kLineFloats <= depth; k += kLineFloats) {
    __builtin_prefetch(upcoming + k, 0, 2);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kLineFloats; ++i) block.add(left + k + i, left_stride, right + (k + i) * kPanelColumns);
  }
  for (; k < depth; ++k) block.add(left + k, left_stride, right + k * kPanelColumns);
  block.write(result, result_stride, adds);
}

/// `panels` holds the right factor's columns, kPanelColumns at a time, one panel below another.
template <int64_t Rows>
void multiply_rows(const Product& product, const Tensor& panels, int64_t row, Scratch scratch) {
  const auto& [left, right, result, adds] = product;
  const Factor own = left.slice(row, Rows, 0, left.columns());
  Tensor rows = own.matrix;
  if (own.transposed || rows.stride % kCrowdingStride == 0) {
    rows = scratch.take(Rows, round_up(own.columns(), kLineFloats) | kLineFloats).slice_columns(0, own.columns());
    copy(own, rows);
  }
  Tensor panel = panels.slice_rows(0, right.rows());
  for (int64_t column = 0; column < result.columns; column += kPanelColumns) {
    const int64_t next = std::min(row + Rows + column / kPanelColumns % Rows, result.rows - 1);
    const float* upcoming = left.transposed ? rows.row<float>() : left.at(next, 0);
    float* to = result.row<float>(row) + column;
    if (const int64_t count = result.columns - column; count >= kPanelColumns) {
      multiply_panel<Rows>(rows.row<float>(), rows.stride, panel, upcoming, to, result.stride, adds);
    } else {
      float sums[Rows][kPanelColumns];
      multiply_panel<Rows>(rows.row<float>(), rows.stride, panel, upcoming, sums[0], kPanelColumns, false);
      for (int64_t i = 0; i < Rows; ++i, to += result.stride) {
        for (int64_t j = 0; j < count; ++j) to[j] = adds ? to[j] + sums[i][j] : sums[i][j];
      }
    }
    panel.data = panel.address(panel.rows);
  }
}

Tensor pack(const Factor& right, Scratch& scratch) {
  const int64_t depth = right.rows();
  const Tensor panels = scratch.take(ceil_div(right.columns(), kPanelColumns) * depth, kPanelColumns);
  const int64_t whole = right.transposed ? 0 : right.columns() / kPanelColumns * kPanelColumns;
  for (int64_t k = 0; k < depth && whole > 0; ++k) {
    const float* from = right.at(k, 0);
    const float* upcoming = right.at(std::min(k + 8, depth - 1), 0);
    for (int64_t column = 0; column < whole; column += kPanelColumns) {
      float* to = panels.row<float>(k) + column * depth;
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPanelColumns; i += kLanes) {
        if (i % kLineFloats == 0) __builtin_prefetch(upcoming + column + i);
        store(load(from + column + i), to + i);
      }
    }
  }
  for (int64_t column = whole; column < right.columns(); column += kPanelColumns) {
    const Tensor panel = panels.slice_rows(column / kPanelColumns * depth, depth);
    const int64_t count = std::min(kPanelColumns, right.columns() - column);
    if (count < kPanelColumns) std::fill_n(panel.row<float>(), panel.size(), 0.0F);
    copy(right.slice(0, depth, column, count), panel);
  }
  return panels;
}

void multiply_packed(const Product& product, Scratch scratch) {
  const Tensor panels = pack(product.right, scratch);
  const int64_t rows = product.result.rows;
  int64_t row = 0;
  for (; row + kBlockRows <= rows; row += kBlockRows) multiply_rows<kBlockRows>(product, panels, row, scratch);
  for (; row + 4 <= rows; row += 4) multiply_rows<4>(product, panels, row, scratch);
  for (; row < rows; ++row) multiply_rows<1>(product, panels, row, scratch);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {
namespace {

/// A packed stretch takes up to 300 KB, and six rows of the left factor 19 KB.
constexpr int64_t kTaskColumns = 96;
constexpr int64_t kMostDepth = 800;

/// The rows of a task that let the slowest thread finish first.
int64_t choose_task_rows(int64_t rows, int64_t across, int64_t threads) {
  constexpr int64_t kPackingCost = 24;  // In rows.
  const auto time = [&](int64_t task_rows) {
    return ceil_div(ceil_div(rows, task_rows) * across, threads) * (task_rows + kPackingCost);
  };
  int64_t best = rows;
  for (int64_t down = 2; down <= threads; ++down) {
    if (const int64_t task_rows = round_up(ceil_div(rows, down), 6); time(task_rows) < time(best)) best = task_rows;
  }
  return best;
}

}  // namespace

HWY_EXPORT(multiply_packed);

int64_t product_floats(const Team& team) { return team.size() * kMostDepth * (kTaskColumns + 16); }

void multiply(const Team& team, const Scratch& scratch, const Product& product) {
  const Tensor& result = product.result;
  if (result.size() == 0) return;
  const int64_t depth = product.left.columns();
  const int64_t stretch = round_up(ceil_div(depth, ceil_div(depth, kMostDepth)), 16);
  const int64_t across = ceil_div(result.columns, kTaskColumns);
  const int64_t task_rows = choose_task_rows(result.rows, across, team.size());
  team.for_each(ceil_div(result.rows, task_rows) * across, [&](int64_t task, int thread) {
    const int64_t row = task / across * task_rows;
    const int64_t column = task % across * kTaskColumns;
    const Tensor block = result.slice_rows(row, std::min(task_rows, result.rows - row))
                             .slice_columns(column, std::min(kTaskColumns, result.columns - column));
    for (int64_t k = 0; k < depth; k += stretch) {
      const int64_t count = std::min(stretch, depth - k);
      const Product part{product.left.slice(row, block.rows, k, count),
                         product.right.slice(k, count, column, block.columns), block, product.adds || k > 0};
      HWY_DYNAMIC_DISPATCH(multiply_packed)(part, scratch.share(thread, team.size()));
    }
  });
}

}  // namespace burnish::cpu
#endif
