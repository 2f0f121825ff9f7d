#pragma once

#include <cstdint>

#include "config/run_config.h"

namespace burnish {

/// A run's length and intervals in optimizer steps, which count from 1.
struct Timetable {
  int64_t total_steps = 0;
  int64_t warmup_steps = 0;
  int64_t logging_steps = 1;
  int64_t eval_steps = 0;  ///< 0 if the run never evaluates. If it does, it also does so before step 1.
  int64_t save_steps = 0;  ///< 0 if no checkpoints are written at intervals.
  bool saves_first_step = false;
  double save_seconds = 0;  ///< The longest time between two checkpoints, or 0 if the clock does not count.

  bool logs_after(int64_t step) const { return step % logging_steps == 0 || step == total_steps; }
  bool evaluates_after(int64_t step) const { return eval_steps > 0 && (step % eval_steps == 0 || step == total_steps); }
  bool saves_after(int64_t step) const {
    return (save_steps > 0 && (step % save_steps == 0 || step == total_steps)) || (saves_first_step && step == 1);
  }
  /// The number of later steps that `saves_after`; at most one too many.
  int64_t saves_beyond(int64_t step) const {
    const int64_t first = saves_first_step && step == 0 ? 1 : 0;
    return first + (save_steps > 0 && step < total_steps ? (total_steps - 1) / save_steps - step / save_steps + 1 : 0);
  }
};

struct DataExtent {
  int64_t steps_per_epoch = 1;
  int64_t total_steps = 1;  ///< Of `num_epochs`.
  bool has_evaluation_data = false;
};

/// Rounds as Axolotl does, so that a config gives the same rates and intervals in both.
Timetable make_timetable(const TimingConfig& timing, const DataExtent& data);

}  // namespace burnish
