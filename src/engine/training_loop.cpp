#include "engine/training_loop.h"

#include <fmt/core.h>

#include "engine/stopwatch.h"
#include "engine/training_log.h"
#include "train/schedule.h"

namespace burnish {
namespace {

constexpr int64_t kMostSkippedInARow = 3;

Schedule schedule_of(const TrainingJob& job) {
  const std::string& name = job.config.scheduler;
  Schedule schedule{.curve = Schedule::Curve::Constant,
                    .peak_rate = job.config.learning_rate,
                    .warmup_steps = name == "constant" ? 0 : job.timetable.warmup_steps,
                    .total_steps = job.timetable.total_steps};
  if (name == "cosine") schedule.curve = Schedule::Curve::Cosine;
  if (name == "linear") schedule.curve = Schedule::Curve::Linear;
  return schedule;
}

class TrainingLoop {
 public:
  TrainingLoop(Trainer& trainer, const TrainingJob& job, Observer& observer)
      : trainer_(trainer),
        job_(job),
        observer_(observer),
        schedule_(schedule_of(job)),
        log_(job.timetable, job.steps.steps_per_epoch(), job.config.batch.micro_batch_size) {}

  TrainingOutcome run() {
    evaluate_if_due(0);
    int64_t step = 0;
    while (step < job_.timetable.total_steps && stopped_for_.empty()) {
      take_step(++step);
      if (stopped_for_.empty()) evaluate_if_due(step);
    }
    if (log_.updates() == 0 && stopped_for_.empty()) stopped_for_ = "no step was finite";
    return {.steps = step,
            .updates = log_.updates(),
            .stopped_for = stopped_for_,
            .trainer_state = log_.trainer_state(step)};
  }

 private:
  void take_step(int64_t step) {
    const Stopwatch stopwatch;
    const int64_t in_epoch = (step - 1) % job_.steps.steps_per_epoch();
    if (in_epoch == 0) epoch_ = job_.steps.epoch((step - 1) / job_.steps.steps_per_epoch());
    std::vector<Sample> samples;
    int64_t tokens = 0;
    for (const int64_t index : epoch_[in_epoch]) tokens += samples.emplace_back(job_.data.train[index]).length();

    const double rate = schedule_.rate(step);
    const StepResult result = trainer_.step(samples, step, rate);
    if (!result.fault.empty()) {
      skip(step, result.fault, job_.data.train.origin(epoch_[in_epoch].front()));
      return;
    }
    skipped_in_a_row_ = 0;
    StepReport report = log_.add_update({step, tokens, result.loss.mean, result.grad_norm, rate});
    add_speed(report, tokens, stopwatch.seconds());
    observer_.on_step(report);
    if (report.logged) watch_loss(report.loss);
  }

  void skip(int64_t step, const std::string& fault, const RowOrigin& first_row) {
    observer_.on_notice(
        fmt::format("step {} is skipped: {} is not finite. Its samples start with {}", step, fault, first_row.text()));
    if (++skipped_in_a_row_ < kMostSkippedInARow) return;
    stopped_for_ = fmt::format("{} steps in a row were not finite; lower `learning_rate`, or check the model's weights",
                               skipped_in_a_row_);
  }

  /// Each step counts a little less than the next, so that the figures are steady and yet forget a slow start.
  void add_speed(StepReport& report, int64_t tokens, double seconds) {
    constexpr double kDecay = 0.9;
    recent_steps_ = kDecay * recent_steps_ + 1;
    recent_tokens_ = kDecay * recent_tokens_ + static_cast<double>(tokens);
    recent_seconds_ = kDecay * recent_seconds_ + seconds;
    report.tokens_per_second = recent_tokens_ / recent_seconds_;
    report.seconds_left = static_cast<double>(report.total_steps - report.step) * recent_seconds_ / recent_steps_;
    report.memory_bytes = job_.memory_bytes;
  }

  void watch_loss(double loss) {
    const RunConfig& config = job_.config;
    high_losses_ = config.loss_watchdog_threshold && loss > *config.loss_watchdog_threshold ? high_losses_ + 1 : 0;
    if (high_losses_ < config.loss_watchdog_patience) return;
    stopped_for_ = fmt::format("the loss was above `loss_watchdog_threshold` ({}) {} times in a row",
                               config.place_of("loss_watchdog_threshold"), high_losses_);
  }

  void evaluate_if_due(int64_t step) {
    if (!job_.timetable.evaluates_after(step)) return;
    const Evaluation evaluation = evaluate_on(trainer_, job_.data.validation);
    log_.add_evaluation(step, evaluation.loss);
    observer_.on_evaluation(step, evaluation);
  }

  Trainer& trainer_;
  const TrainingJob& job_;
  Observer& observer_;
  Schedule schedule_;
  TrainingLog log_;
  std::vector<StepSamples> epoch_;
  std::string stopped_for_;
  int64_t skipped_in_a_row_ = 0;
  int64_t high_losses_ = 0;
  double recent_steps_ = 0;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace

TrainingOutcome run_training(Trainer& trainer, const TrainingJob& job, Observer& observer) {
  return TrainingLoop(trainer, job, observer).run();
}

Evaluation evaluate_on(Trainer& trainer, const Dataset& data) {
  std::vector<Sample> samples(data.size());
  for (int64_t i = 0; i < data.size(); ++i) samples[i] = data[i];
  const Loss loss = trainer.evaluate(samples);
  return {.loss = loss.mean, .tokens = loss.trained_tokens};
}

}  // namespace burnish
