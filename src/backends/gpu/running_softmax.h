#pragma once

#include "backends/gpu/attention_tiles.h"

namespace burnish::gpu {

/// The softmax of a wave's rows of scores, seen a step at a time. Weights are relative to each row's largest score so
/// far, so sums of weighted values must be rescaled whenever that rises.
template <int RowTiles>
class RunningSoftmax {
 public:
  /// The sink is a first key.
  BURNISH_DEVICE RunningSoftmax(const op::Attention& op, int head) : scale_(op.scale * kLog2E) {
    const float sink = first_score(op, head);
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      largest_[slot] = sink;
      sum_[slot] = op.sinks.data != nullptr && leads_its_rows() ? 1 : 0;
    }
  }

  /// Turns one step's scores into weights.
  template <int ColumnTiles>
  BURNISH_DEVICE void take_in(Tile (&scores)[RowTiles][ColumnTiles], const Region& region) {
    hide_unseen_keys(scores, region);
    float shift[kSlots];
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) shift[slot] = largest_[slot];
    for_each_value(scores, [&](float& score, Element e) { shift[e.slot] = fmaxf(shift[e.slot], score); });
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const float raised = row_reduce(shift[slot], Max{});
      kept_[slot] = fast_exp2((largest_[slot] - raised) * scale_);
      sum_[slot] *= kept_[slot];
      largest_[slot] = raised;
      shift[slot] = -raised * scale_;
    }
    for_each_value(scores, [&](float& score, Element e) {
      score = fast_exp2(fmaf(score, scale_, shift[e.slot]));
      sum_[e.slot] += score;
    });
  }

  /// Brings sums over earlier steps to the scale of the latest weights.
  template <int ColumnTiles>
  BURNISH_DEVICE void rescale(Tile (&sums)[RowTiles][ColumnTiles]) const {
    for_each_value(sums, [&](float& value, Element e) { value *= kept_[e.slot]; });
  }

  /// Divides the sums by the total weight, and writes the log-sum-exp of the first `rows` rows.
  template <int ColumnTiles>
  BURNISH_DEVICE void finish(Tile (&sums)[RowTiles][ColumnTiles], float* log_sum_exp, int rows) {
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const float total = row_reduce(sum_[slot], Add{});
      const int row = slot / Tile::kSlots * kTile + Tile::row(slot % Tile::kSlots);
      if (row < rows && leads_its_rows()) log_sum_exp[row] = largest_[slot] * scale_ * (1 / kLog2E) + logf(total);
      kept_[slot] = fast_reciprocal(total);
    }
    rescale(sums);
  }

 private:
  static constexpr int kSlots = RowTiles * Tile::kSlots;

  float scale_;  ///< Gives units of log 2.
  float largest_[kSlots];
  float kept_[kSlots] = {};
  float sum_[kSlots];  ///< This lane's share.
};

}  // namespace burnish::gpu
