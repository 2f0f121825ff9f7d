// How many steps a run takes and at which rates, also after it was resumed or extended.
#pragma once

#include <cstdint>
#include <optional>

#include "config/run_config.h"
#include "config/timetable.h"
#include "core/notify.h"
#include "run/checkpoint.h"
#include "run/step_source.h"
#include "train/schedule.h"

namespace burnish {

/// The config and the record must outlive it. The record gives it the rate, once `auto` has chosen one.
class RunSchedule {
 public:
  /// If the run is longer than that of `extensible`, which may be null, the record gets the extension.
  RunSchedule(const RunConfig& config, const StepSource& source, const Checkpoint* extensible, RunRecord& record);

  Timetable& timetable() { return timetable_; }
  const Timetable& timetable() const { return timetable_; }

  /// The steps that the run had before any extension.
  int64_t first_length() const { return first_length_.value_or(timetable_.total_steps); }
  int64_t warmup_steps() const { return config_.scheduler == "constant" ? 0 : timetable_.warmup_steps; }
  /// Nothing until `auto` has chosen.
  std::optional<double> peak_rate() const;
  Schedule rates() const;

  /// Says so if the run will learn little or nothing.
  void check_rates(const Notify& notify) const;

 private:
  const RunConfig& config_;
  const RunRecord& record_;
  int64_t steps_per_epoch_ = 0;
  Timetable timetable_;
  std::optional<int64_t> first_length_;  ///< Only in an extended run.
};

}  // namespace burnish
