#include "run/run_schedule.h"

#include <string>
#include <string_view>

#include <fmt/format.h>

#include "run/rate_search.h"

namespace burnish {

RunSchedule::RunSchedule(const RunConfig& config, const StepSource& source, const Checkpoint* extensible,
                         RunRecord& record)
    : config_(config), record_(record) {
  DataExtent extent = source.extent(config.timing.num_epochs);
  steps_per_epoch_ = extent.steps_per_epoch;
  if (record.inherited_steps > 0) extent.total_steps = record.inherited_steps;
  timetable_ = make_timetable(config.timing, extent);
  if (extensible == nullptr) return;
  record.extensions = extensions_to_resume(*extensible, timetable_.total_steps, config);
  if (record.extensions.empty()) return;

  // The warm-up is over, and a share of the run means one of its first length.
  first_length_ = first_length_of(*extensible);
  TimingConfig at_first = config.timing;
  at_first.max_steps = first_length();
  timetable_.warmup_steps = make_timetable(at_first, extent).warmup_steps;
}

std::optional<double> RunSchedule::peak_rate() const {
  return config_.learning_rate || !record_.rate_choice ? config_.learning_rate : record_.rate_choice->rate;
}

Schedule RunSchedule::rates() const {
  Schedule schedule{.curve = Schedule::Curve::Constant,
                    .peak_rate = peak_rate().value_or(0),
                    .warmup_steps = warmup_steps(),
                    .total_steps = timetable_.total_steps};
  if (config_.scheduler == "linear") schedule.curve = Schedule::Curve::Linear;
  if (config_.scheduler == "cosine") {
    schedule.curve = Schedule::Curve::Cosine;
    schedule.final_ratio = config_.cosine.min_lr_ratio;
    schedule.decay_share = config_.cosine.constant_lr_ratio;
    schedule.quadratic_warmup = config_.cosine.quadratic_warmup;
  }
  const size_t times = record_.extensions.size();
  if (times == 0) return schedule;
  schedule.earlier_end = times > 1 ? record_.extensions[times - 2] : first_length();
  if (record_.rate_choice)
    schedule.peak_rate =
        rate_of_extension(*record_.rate_choice, first_length(), timetable_.total_steps, steps_per_epoch_);
  return schedule;
}

void RunSchedule::check_rates(const Notify& notify) const {
  constexpr double kLeastPoLoraRate = 1e-3;
  const int64_t steps = timetable_.total_steps;
  const int64_t warmup = warmup_steps();
  if (config_.learning_rate == 0) {
    notify(config_.place_of("learning_rate") + ": `learning_rate` is 0, so this run trains nothing");
  } else if (config_.optimizer.polora && config_.learning_rate.value_or(1) < kLeastPoLoraRate) {
    notify(config_.place_of("learning_rate") + ": PoLoRA needs about 50 times AdamW's `learning_rate`; try `auto`");
  } else if (warmup >= steps) {
    const std::string_view key = config_.timing.warmup_ratio ? "warmup_ratio" : "warmup_steps";
    notify(fmt::format("{}: the warm-up takes {} steps and the run has {}, so it {}; lower `{}`", config_.place_of(key),
                       warmup, steps, steps == 1 ? "trains nothing, at rate 0" : "never reaches `learning_rate`", key));
  }
}

}  // namespace burnish
