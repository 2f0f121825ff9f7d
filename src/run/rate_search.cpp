#include "run/rate_search.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "session/fresh_start.h"
#include "train/rate_rules.h"

namespace burnish {
namespace {

constexpr int64_t kFewestTrialSteps = 4;
constexpr int64_t kMostTrialSteps = 8;
constexpr int64_t kMostSamples = 32;  ///< Of a trial's step, and of the samples on which drift is measured.

constexpr RateScaling kFromLoss{.gain = 1.5, .short_steps = 300};
constexpr RateScaling kFromDrift{.gain = 1, .short_steps = 100};

class Stopped : public std::exception {};

/// Over a few steps, a loss on preferences alone is mostly noise, and a ruined model may even lower it.
bool goes_by_loss(const PreferenceOptions& preference) {
  return !preference.is_on() || preference.method == Method::Orpo ||
         (preference.method == Method::Simpo && preference.nll_weight >= 1);
}

/// In nats for a whole answer. DPO and KTO multiply that by beta.
double drift_limit(const PreferenceOptions& preference) {
  constexpr double kMost = 7;
  constexpr double kLeast = 2;  // Well above what rounding does in bf16.
  return preference.has_reference() ? std::clamp(kMost * 0.1 / preference.beta, kLeast, kMost) : kMost;
}

/// It decides only how many trials the search takes.
double first_rate(const RunConfig& config) {
  const double rate = config.optimizer.polora ? 0.05 : (config.is_full() ? 3e-5 : 1e-3);
  return goes_by_loss(config.preference) ? rate : rate / 4;
}

class RateSearch {
 public:
  RateSearch(Trainer& trainer, const RateSearchJob& job)
      : trainer_(trainer),
        job_(job),
        start_(trainer),
        steps_(std::clamp(job.schedule.total_steps / 2, kFewestTrialSteps, kMostTrialSteps)) {}

  Request request() const { return request_; }

  RateChoice choose() {
    const RunConfig& config = job_.config;
    const bool by_loss = goes_by_loss(config.preference);
    choice_ = {.measure = by_loss ? "loss" : "drift", .trial_steps = steps_};
    job_.observer.on_status(fmt::format("Searching for the learning rate, in trials of {} steps", steps_));
    const std::optional<double> found = by_loss ? search_by_loss() : search_by_drift();
    if (!found) give_up(fmt::format("none was sound ({})", describe_trials(choice_)));

    const double epochs =
        static_cast<double>(job_.schedule.total_steps) / static_cast<double>(job_.source.extent(1).steps_per_epoch);
    const double own = rate_for_run(*found, by_loss ? kFromLoss : kFromDrift, job_.schedule, epochs);
    choice_.rate = trainer_.ranks().gather(own).front();  // Machines may round a power differently.
    job_.observer.on_status(fmt::format("The learning rate is {}", choice_.rate));
    return choice_;
  }

 private:
  [[noreturn]] void give_up(const std::string& reason) const {
    fail({ErrorCode::Diverged},
         "{}: `learning_rate` is `auto`, which tries rates on the first steps, but {}; set a number, such as {:.1g}",
         job_.config.place_of("learning_rate"), reason, first_rate(job_.config) / 5);
  }

  std::span<const int64_t> samples_of(int64_t step) const {
    const std::span<const int64_t> all = job_.source.samples_of(step);
    return all.first(std::min<size_t>(all.size(), kMostSamples));
  }

  /// Returns the loss, which is infinite if the step was not finite.
  double take_step(int64_t step, double rate) {
    const auto own = static_cast<double>(std::max(request_, job_.observer.take_request()));
    request_ = static_cast<Request>(static_cast<int>(trainer_.ranks().maximum(own)));
    if (request_ == Request::SaveAndStop) throw Stopped();
    const StepResult result = job_.source.feed().step(trainer_, samples_of(step), step, rate);
    return result.fault.empty() ? result.loss.mean : INFINITY;
  }

  /// Returns the sum of the losses of the steps that count, and infinity if no step was finite. Each loss is taken
  /// before its update, so within the first epoch it is a held-out one. As in a run, a step that is not finite changes
  /// nothing.
  double train_at(double rate) {
    double sum = 0;
    bool has_updated = false;
    for (int64_t step = 1; step <= steps_ && std::isfinite(sum); ++step) {
      const double loss = take_step(step, rate);
      has_updated |= std::isfinite(loss);
      if (counted_.contains(step)) sum += loss;
    }
    return has_updated ? sum : INFINITY;
  }

  double end_trial(double rate, double figure) {
    if (!std::isfinite(figure)) figure = INFINITY;
    choice_.trials.push_back({rate, figure});
    job_.observer.on_status(fmt::format("  at {:.2g}, the {} is {:.4g}", rate, choice_.measure, figure));
    start_.restore(trainer_, job_.model, job_.config.batch.seed);
    return figure;
  }

  std::optional<double> search_by_loss() {
    double untrained = 0;  // From steps at rate 0, which have the trials' dropout and noise.
    for (int64_t step = steps_ / 2 + 1; step <= steps_; ++step) {
      const double loss = take_step(step, 0);
      if (!std::isfinite(loss)) continue;
      untrained += loss;
      counted_.insert(step);
    }
    if (counted_.empty()) give_up("they are not finite even before training");
    trainer_.optimizer().reset(trainer_.device());
    const auto count = static_cast<double>(counted_.size());
    return rate_of_least_loss(first_rate(job_.config), untrained / count,
                              [&](double rate) { return end_trial(rate, train_at(rate) / count); });
  }

  /// The drift is the root mean square of the change in an answer's log-probability, on the samples that come next.
  std::optional<double> search_by_drift() {
    std::vector<Sample> probes;
    for (int64_t step = steps_ + 1; std::ssize(probes) < kMostSamples; ++step) {
      for (const int64_t index : samples_of(step)) probes.push_back(job_.source.feed().samples()[index]);
    }
    probes.resize(std::min(kMostSamples, job_.source.feed().samples().size()));
    const std::vector<Scores> before = trainer_.score(probes);
    const auto is_finite = [](const Scores& scores) { return std::isfinite(scores.chosen + scores.rejected); };
    const auto answers =
        static_cast<double>(std::ranges::count_if(before, is_finite) * (job_.config.preference.has_pairs() ? 2 : 1));
    const auto drift_at = [&](double rate) {
      if (!std::isfinite(train_at(rate))) return end_trial(rate, INFINITY);
      const std::vector<Scores> after = trainer_.score(probes);
      double squares = 0;
      for (size_t i = 0; i < probes.size(); ++i) {
        if (!is_finite(before[i])) continue;
        squares +=
            std::pow(after[i].chosen - before[i].chosen, 2) + std::pow(after[i].rejected - before[i].rejected, 2);
      }
      return end_trial(rate, std::sqrt(squares / answers));
    };
    return rate_of_drift(first_rate(job_.config), drift_limit(job_.config.preference), drift_at);
  }

  Trainer& trainer_;
  const RateSearchJob& job_;
  const FreshStart start_;
  const int64_t steps_;
  std::set<int64_t> counted_;  ///< The steps of the second half that are finite before training.
  RateChoice choice_;
  Request request_ = Request::None;
};

}  // namespace

RateSearchOutcome search_rate(Trainer& trainer, const RateSearchJob& job) {
  RateSearch search(trainer, job);
  try {
    const RateChoice choice = search.choose();
    return {choice, search.request()};
  } catch (const Stopped&) {
    return {.request = Request::SaveAndStop};
  }
}

double rate_of_extension(const RateChoice& choice, int64_t first_steps, int64_t steps, int64_t steps_per_epoch) {
  return rate_for_longer_run(choice.rate, choice.measure == "loss" ? kFromLoss : kFromDrift, first_steps, steps,
                             steps_per_epoch);
}

std::string describe_trials(const RateChoice& choice) {
  std::vector<std::string> parts;
  parts.reserve(choice.trials.size());
  for (const auto& [rate, figure] : choice.trials) parts.push_back(fmt::format("{:.4g} at {:.2g}", figure, rate));
  return fmt::format("{} after {} steps: {}", choice.measure, choice.trial_steps, fmt::join(parts, ", "));
}

}  // namespace burnish
