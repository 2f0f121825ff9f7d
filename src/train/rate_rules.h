// Which rates `learning_rate: auto` tries, and what it makes of them. docs/learning-rate.md states the rules.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "train/schedule.h"

namespace burnish {

inline constexpr int kMostRateTrials = 8;

/// Trains a few steps from the start at a constant rate, and gives a figure, which is infinite if they were not finite.
using RateTrial = std::function<double(double rate)>;

/// Doubles or halves `first` until the loss rises, and takes the lowest point of a parabola through the best trial and
/// its neighbours. If the next rate up did harm, it takes half of the best instead. Nothing if every trial ends clearly
/// above the `untrained` loss.
std::optional<double> rate_of_least_loss(double first, double untrained, const RateTrial& loss_at);

/// For a figure that grows about in proportion to the rate. Nothing if no trial comes near the limit or stays below it.
std::optional<double> rate_of_drift(double first, double limit, const RateTrial& drift_at);

/// How a trial's rate carries over to a run.
struct RateScaling {
  double gain = 1;         ///< What a warm-up and a decay allow beyond a trial, which has neither.
  double short_steps = 1;  ///< Beyond this length, the rate falls with the square root of the steps.
};

/// The peak rate, to two digits. The schedule's own is not read.
double rate_for_run(double of_trials, const RateScaling& scaling, const Schedule& schedule, double epochs);

/// That rate for the same run with more steps.
double rate_for_longer_run(double rate, const RateScaling& scaling, int64_t steps, int64_t more_steps,
                           int64_t steps_per_epoch);

}  // namespace burnish
