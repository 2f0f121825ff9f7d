// The parts of a step that the kernels for wide heads share. A slot holds half of the columns of a step's rows.
#pragma once

#include "backends/hopper/pipeline.cuh"

namespace burnish::hopper {

inline constexpr int kWideStep = 64;

/// Makes two of each task, one for each half of its result.
template <typename Tasks>
BURNISH_DEVICE Task half_of_task(const Tasks& tasks, int index) {
  Task task = tasks.at(index / 2);
  task.column = index % 2 * kHalfHead;
  return task;
}

/// The scores of 64 rows of one of the own matrices with the next two slots, which it frees.
template <typename Pipe>
BURNISH_DEVICE void score_halves(Tile (&scores)[1][kWideStep / kTile], Pipe& pipe, int matrix, int row) {
  const auto low = pipe.take();
  const auto high = pipe.take();
  start_scores(scores, pipe.own(matrix), row, low.wait());
  start_scores(scores, pipe.own(matrix), row, high.wait(), kHalfHead);
  finish<1>();
  low.free();
  finish<0>(scores);
  high.free();
}

/// sums += weights times the rows of a slot that has arrived, which it frees. While the product runs, it calls
/// meanwhile(rounded weights).
template <typename Ticket, typename Meanwhile>
BURNISH_DEVICE void add_weighted_slot(Tile (&sums)[1][kHalfHead / kTile], const Tile (&weights)[1][kWideStep / kTile],
                                      const Ticket& slot, Meanwhile meanwhile) {
  LeftTile rounded[kWideStep / kTile];
  round_to(rounded, weights);
  start_weighted(sums, rounded, slot.rows());
  meanwhile(rounded);
  finish<0>(sums, rounded);
  slot.free();
}

template <typename Ticket>
BURNISH_DEVICE void add_weighted_slot(Tile (&sums)[1][kHalfHead / kTile], const Tile (&weights)[1][kWideStep / kTile],
                                      const Ticket& slot) {
  add_weighted_slot(sums, weights, slot, [](const auto& /*rounded*/) {});
}

}  // namespace burnish::hopper
