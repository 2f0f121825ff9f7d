#include "run/training_loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "run/answer_evaluation.h"
#include "run/stopwatch.h"
#include "session/user_functions.h"

namespace burnish {
namespace {

constexpr int64_t kMostSkippedInARow = 3;
constexpr const char* kUniformGuesses =
    "the entropy has risen to that of a uniform guess; lower `learning_rate`, or to go on in spite of that, set "
    "`loss_watchdog_threshold`";

class TrainingLoop {
 public:
  TrainingLoop(Trainer& trainer, const TrainingJob& job, TrainingLog& log, Observer& observer)
      : trainer_(trainer), job_(job), observer_(observer), log_(log), progress_(log.progress()) {}

  TrainingOutcome run() {
    using enum TrainingOutcome::Ending;
    job_.source.give_up_when([this] {
      request_ = std::max(request_, observer_.take_request());
      return request_ == Request::SaveAndStop;
    });
    try {
      return take_steps();
    } catch (const FunctionError& error) {
      if (saved_step_ < progress_.step) job_.saver.save_checkpoint(SaveReason::Request);
      take_request();
      if (request_ == Request::SaveAndStop) return {.ending = Interrupted};
      job_.saver.secure_checkpoint();
      return {.ending = FunctionFailed, .reason = error.exact_message()};
    } catch (const Error& error) {
      if (error.diagnostic().code != ErrorCode::Diverged) throw;
      return {.ending = Failed, .reason = error.what()};
    }
  }

 private:
  TrainingOutcome take_steps() {
    using enum TrainingOutcome::Ending;
    evaluate_and_save();
    while (!is_finished()) {
      if (request_ == Request::SaveAndStop) return {.ending = Interrupted};
      take_step(progress_.step + 1);
      if (!stopped_for_.empty()) return {.ending = Failed, .reason = stopped_for_};
      evaluate_and_save();
    }
    if (std::string problem = problem_with_result(); !problem.empty())
      return {.ending = Failed, .reason = std::move(problem)};
    if (progress_.step < job_.timetable.total_steps) {
      observer_.on_status(fmt::format("Stopping early after step {}: the evaluation {} has not improved since step {}",
                                      progress_.step, goes_by_loss() ? "loss" : job_.stopping.best_metric,
                                      progress_.best_step));
    }
    return {};
  }

  bool goes_by_loss() const { return job_.stopping.best_metric.empty(); }

  bool owes_evaluation() const {
    return job_.timetable.evaluates_after(progress_.step) && progress_.evaluated_step < progress_.step;
  }

  bool is_finished() const {
    const int64_t patience = job_.stopping.early_stopping_patience;
    if (patience > 0 && progress_.evaluations_since_best >= patience) return true;
    return progress_.step >= job_.timetable.total_steps && !owes_evaluation();
  }

  /// What is asked of one rank is asked of all, and all save when one's clock says so. One maximum settles both: the
  /// clock counts as half a request.
  void take_request() {
    const double limit = job_.timetable.save_seconds;
    const bool is_time = limit > 0 && since_save_.seconds() + step_seconds_ >= limit;
    const auto own = static_cast<double>(std::max(request_, observer_.take_request()));
    const double most = trainer_.ranks().maximum(own + (is_time ? 0.5 : 0));
    request_ = static_cast<Request>(static_cast<int>(most));
    is_time_to_save_ = most != std::floor(most);
  }

  std::optional<SaveReason> reason_to_save() const {
    if (request_ != Request::None) return SaveReason::Request;
    if (job_.timetable.saves_after(progress_.step) || progress_.step == progress_.best_step)
      return SaveReason::Timetable;
    return is_time_to_save_ ? std::optional(SaveReason::Clock) : std::nullopt;
  }

  /// Whoever asks for a stop may not wait long, so that save does not wait for an evaluation.
  void evaluate_and_save() {
    take_request();
    if (request_ != Request::SaveAndStop && owes_evaluation()) {
      evaluate();
      take_request();
    }
    job_.saver.look_at_checkpoint();
    const std::optional<SaveReason> reason = reason_to_save();
    if (!reason || !has_advanced_ || progress_.step == 0) return;  // A request waits for the next step.
    job_.saver.save_checkpoint(*reason);
    saved_step_ = progress_.step;
    since_save_ = {};
    if (request_ == Request::Save) request_ = Request::None;
  }

  void take_step(int64_t step) {
    const Stopwatch stopwatch;
    has_advanced_ = true;
    const double rate = job_.schedule.rate(step);
    const auto [result, tokens, first_row] = job_.source.take(trainer_, step, rate);
    progress_.step = step;
    if (!result.fault.empty()) {
      skip(step, result.fault, first_row);
      return;
    }
    progress_.skipped_in_a_row = 0;
    StepReport report = log_.add_update({tokens, result.loss.mean, result.grad_norm, rate, result.loss.metrics});
    step_seconds_ = stopwatch.seconds();
    add_speed(report, tokens, step_seconds_);
    observer_.on_step(report);
    if (report.logged && job_.stopping.watches_loss) watch_loss(report.loss);
    if (!job_.stopping.watches_loss) watch_entropy(result.loss.metrics);
  }

  void skip(int64_t step, const std::string& fault, const RowOrigin& first_row) {
    observer_.on_notice(
        fmt::format("step {} is skipped: {} is not finite. Its samples start with {}", step, fault, first_row.text()));
    if (++progress_.skipped_in_a_row < kMostSkippedInARow) return;
    stopped_for_ = fmt::format("{} steps in a row were not finite; lower `learning_rate`, or check the model's weights",
                               progress_.skipped_in_a_row);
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

  /// No healthy run ends with a loss above this.
  double ruinous_loss() const {
    return job_.stopping.watchdog_threshold.value_or(2 * std::abs(progress_.first_loss.value_or(0)) + 1);
  }

  /// A run may recover from a spike, so it is stopped early only at twice the loss of a uniform guess.
  void watch_loss(double loss) {
    const StoppingRules& rules = job_.stopping;
    const double limit = rules.watchdog_threshold.value_or(std::max(ruinous_loss(), 2 * std::log(job_.vocabulary)));
    progress_.high_losses = loss > limit ? progress_.high_losses + 1 : 0;
    if (progress_.high_losses < rules.watchdog_patience) return;
    stopped_for_ = rules.watchdog_threshold
                       ? fmt::format("the loss was above `loss_watchdog_threshold` ({}) {} times in a row",
                                     rules.watchdog_place, progress_.high_losses)
                       : describe_divergence(loss);
  }

  /// A policy's loss says nothing about its health. But a ruined one, unlike its former self, guesses uniformly.
  void watch_entropy(std::span<const Metric> metrics) {
    const auto entropy = std::ranges::find(metrics, "entropy", &Metric::name);
    if (entropy == metrics.end() || !(entropy->value > 0)) return;
    const double least = std::min(progress_.least_entropy.value_or(INFINITY), entropy->value);
    progress_.least_entropy = least;
    const double uniform = std::log(job_.vocabulary);
    const bool is_ruined = uniform - entropy->value < 0.02 * (uniform - least);
    progress_.high_losses = is_ruined ? progress_.high_losses + 1 : 0;
    if (progress_.high_losses >= job_.stopping.watchdog_patience) stopped_for_ = kUniformGuesses;
  }

  std::string describe_divergence(double loss) const {
    return fmt::format(
        "the loss has gone from {:.4g} to {:.4g}; lower `learning_rate`, or to go on in spite of that, set "
        "`loss_watchdog_threshold`",
        progress_.first_loss.value_or(0), loss);
  }

  /// No logged loss has seen the last update, so the final weights are tried on the samples of two steps. One alone may
  /// just be hard.
  std::string problem_with_result() {
    if (progress_.skipped_in_a_row > 0) {
      return progress_.updates == 0
                 ? "no step was finite"
                 : "the last step was not finite; lower `learning_rate`, or check that step's samples";
    }
    if (!progress_.first_loss) return {};
    const bool is_best_sound = goes_by_loss() ? progress_.best_loss <= ruinous_loss() : progress_.best_loss > 0;
    if (job_.stopping.ends_with_best && progress_.best_step > 0 && is_best_sound) return {};
    if (!job_.stopping.watches_loss && progress_.high_losses > 0) return kUniformGuesses;
    std::optional<double> loss;
    for (const int64_t step : {int64_t{1}, progress_.step}) {
      loss = job_.source.loss_on(trainer_, step);
      if (!loss || *loss <= ruinous_loss()) return {};
    }
    return describe_divergence(*loss);
  }

  void evaluate() {
    Evaluation evaluation = job_.source.evaluate(trainer_, progress_.step);
    if (job_.answers != nullptr && std::isfinite(evaluation.loss))
      std::ranges::move(job_.answers->measure(trainer_), std::back_inserter(evaluation.metrics));
    has_advanced_ = true;
    log_.add_evaluation(evaluation);
    observer_.on_evaluation(progress_.step, evaluation);
    if (progress_.step == 0 || !job_.stopping.tracks_best) return;
    const auto metric = std::ranges::find(evaluation.metrics, job_.stopping.best_metric, &Metric::name);
    const double figure = metric != evaluation.metrics.end() ? metric->value : (goes_by_loss() ? evaluation.loss : NAN);
    const bool is_better = goes_by_loss() ? figure < progress_.best_loss : figure > progress_.best_loss;
    if (std::isfinite(figure) && (progress_.best_step == 0 || is_better)) {
      progress_.best_step = progress_.step;
      progress_.best_loss = figure;
      progress_.evaluations_since_best = 0;
    } else {
      ++progress_.evaluations_since_best;
    }
  }

  Trainer& trainer_;
  const TrainingJob& job_;
  Observer& observer_;
  TrainingLog& log_;
  Progress& progress_;
  int64_t saved_step_ = progress_.step;
  std::string stopped_for_;
  Request request_ = job_.request;
  bool has_advanced_ = false;  ///< Beyond the checkpoint that the run started from.
  Stopwatch since_save_;
  double step_seconds_ = 0;
  bool is_time_to_save_ = false;  ///< Another step would put more than `save_minutes` at risk.
  double recent_steps_ = 0;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace

StoppingRules stopping_rules_of(const RunConfig& config) {
  return {.watchdog_threshold = config.loss_watchdog_threshold,
          .watches_loss = !config.preference.is_online() || config.loss_watchdog_threshold.has_value(),
          .watchdog_patience = config.loss_watchdog_patience,
          .watchdog_place = config.place_of("loss_watchdog_threshold"),
          .early_stopping_patience = config.saving.early_stopping_patience,
          .tracks_best = config.tracks_best(),
          .ends_with_best = config.saving.ends_with_best(),
          .best_metric = config.saving.best_metric};
}

TrainingOutcome run_training(Trainer& trainer, const TrainingJob& job, TrainingLog& log, Observer& observer) {
  return TrainingLoop(trainer, job, log, observer).run();
}

}  // namespace burnish
