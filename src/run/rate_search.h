// `learning_rate: auto`: a few steps at a few rates, each from the run's start.
#pragma once

#include <optional>
#include <string>

#include "run/checkpoint.h"
#include "run/dataset_source.h"
#include "session/run_model.h"
#include "train/schedule.h"

namespace burnish {

struct RateSearchJob {
  const RunConfig& config;
  RunModel& model;
  DatasetSource& source;  ///< It has been started.
  Schedule schedule;      ///< The run's, apart from its peak.
  Observer& observer;
};

struct RateSearchOutcome {
  std::optional<RateChoice> choice;  ///< Nothing if the observer asked for a stop.
  Request request = Request::None;   ///< What it asked meanwhile, which is left to the run.
};

/// The trainer is at the run's start, and after a choice it is there again. All ranks call this, and get the same
/// choice. Throws an Error, as for a run that has diverged, if no rate works.
RateSearchOutcome search_rate(Trainer& trainer, const RateSearchJob& job);

/// The peak that the search would have chosen for a run of `steps`, in place of its `first_steps`.
double rate_of_extension(const RateChoice& choice, int64_t first_steps, int64_t steps, int64_t steps_per_epoch);

/// "loss after 8 steps: 0.877 at 0.001, 0.856 at 0.002".
std::string describe_trials(const RateChoice& choice);

}  // namespace burnish
