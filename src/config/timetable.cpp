#include "config/timetable.h"

#include <algorithm>
#include <cmath>

namespace burnish {
namespace {

constexpr double kUsualSaveMinutes = 15;

int64_t share_rounded_down(double share, int64_t steps) {
  return static_cast<int64_t>(share * static_cast<double>(steps));
}

int64_t share_rounded_up(double share, int64_t steps) {
  return static_cast<int64_t>(std::ceil(share * static_cast<double>(steps)));
}

/// A value below 1 is a share of the run.
int64_t in_steps(double value, int64_t total) {
  return value < 1 ? share_rounded_up(value, total) : static_cast<int64_t>(value);
}

/// The interval of what happens so many times in an epoch, and at least once in the run.
int64_t part_of_epoch(double times, const DataExtent& data, int64_t total) {
  return static_cast<int64_t>(
      std::min(std::ceil(static_cast<double>(data.steps_per_epoch) / times), static_cast<double>(total)));
}

int64_t warmup_steps(const TimingConfig& timing, int64_t total, int64_t total_of_data) {
  if (timing.warmup_steps && *timing.warmup_steps < 1) return in_steps(*timing.warmup_steps, total);
  const int64_t basis = std::min(total, total_of_data);
  int64_t steps = std::min<int64_t>(share_rounded_down(0.03, basis), 100);
  if (timing.warmup_ratio) steps = share_rounded_down(*timing.warmup_ratio, basis);
  if (timing.warmup_steps) steps = static_cast<int64_t>(*timing.warmup_steps);
  return steps == 1 ? 2 : steps;
}

int64_t eval_steps(const TimingConfig& timing, const DataExtent& data, const Timetable& table) {
  if (!data.has_evaluation_data || timing.eval_strategy == "no" || timing.evals_per_epoch == 0) return 0;
  if (timing.eval_steps) return in_steps(*timing.eval_steps, table.total_steps);
  if (timing.evals_per_epoch) return part_of_epoch(*timing.evals_per_epoch, data, table.total_steps);
  return timing.eval_strategy == "steps" ? table.logging_steps : data.steps_per_epoch;
}

int64_t save_steps(const TimingConfig& timing, const DataExtent& data, int64_t total) {
  constexpr int64_t kDefaultInterval = 500;
  if (timing.save_strategy == "no" || timing.save_strategy == "best") return 0;
  if (timing.save_strategy == "epoch") return data.steps_per_epoch;
  if (timing.save_steps) return in_steps(*timing.save_steps, total);
  if (timing.saves_per_epoch > 0) return part_of_epoch(timing.saves_per_epoch, data, total);
  return timing.save_strategy == "steps" ? kDefaultInterval : data.steps_per_epoch;
}

}  // namespace

Timetable make_timetable(const TimingConfig& timing, const DataExtent& data) {
  Timetable table{.total_steps = timing.max_steps.value_or(data.total_steps)};
  table.warmup_steps = warmup_steps(timing, table.total_steps, data.total_steps);
  table.logging_steps = timing.logging_steps > 0
                            ? in_steps(*timing.logging_steps, table.total_steps)
                            : std::clamp<int64_t>(share_rounded_down(0.005, table.total_steps), 1, 10);
  table.eval_steps = eval_steps(timing, data, table);
  table.save_steps = save_steps(timing, data, table.total_steps);
  table.saves_first_step = timing.save_first_step;
  table.save_seconds = 60 * timing.save_minutes.value_or(timing.save_strategy == "no" ? 0 : kUsualSaveMinutes);
  return table;
}

}  // namespace burnish
