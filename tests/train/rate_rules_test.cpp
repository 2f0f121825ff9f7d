#include "train/rate_rules.h"

#include <cmath>

#include <gtest/gtest.h>

namespace burnish {
namespace {

/// A parabola over the rate's logarithm, up to a cliff beyond which all trials are alike.
RateTrial valley(double best, double beyond_cliff, int& trials) {
  return [=, &trials](double rate) {
    ++trials;
    return rate > 5 * best ? beyond_cliff : 1 + 0.02 * std::pow(std::log2(rate / best), 2);
  };
}

TEST(RateRules, TheLeastLossIsFoundFromEitherSideAndFromBeyondACliff) {
  for (const double best : {1.1e-4, 7e-4, 1.7e-3, 2e-2}) {
    for (const double beyond_cliff : {9.0, double{INFINITY}}) {
      int trials = 0;
      EXPECT_NEAR(rate_of_least_loss(1e-3, 2, valley(best, beyond_cliff, trials)).value_or(0) / best, 1, 1e-9);
      EXPECT_LE(trials, best == 1.7e-3 ? 3 : kMostRateTrials);
    }
  }
}

TEST(RateRules, RuinedTrialsDoNotLeadUpwards) {
  const auto loss_at = [](double rate) { return rate > 3e-4 ? 9 - rate : 1.0; };
  EXPECT_LE(rate_of_least_loss(1e-3, 2, loss_at).value_or(1), 3e-4);
}

TEST(RateRules, TheBestTrialIsHalvedIfItLiesNextToACliff) {
  EXPECT_EQ(rate_of_least_loss(1e-3, 2, [](double rate) { return rate > 5e-3 ? 2.5 : 1.5 - rate; }), 2e-3);
}

TEST(RateRules, WhereNothingIsGainedTheRateFallsUntilItIsHarmless) {
  EXPECT_EQ(rate_of_least_loss(1e-3, 1, [](double rate) { return 1 + 30 * rate; }), 1.25e-4 / 2);
}

TEST(RateRules, NoSoundTrialGivesNoRate) {
  int trials = 0;
  EXPECT_FALSE(rate_of_least_loss(1e-3, 2, valley(1e-9, 9, trials)));
  EXPECT_EQ(trials, kMostRateTrials);
  EXPECT_FALSE(rate_of_drift(1e-3, 7, [](double /*rate*/) { return INFINITY; }));
}

TEST(RateRules, DriftIsBroughtToItsLimit) {
  for (const double slope : {3e2, 7e3, 1e6}) {
    const auto drift_at = [slope](double rate) { return rate * slope > 100 ? INFINITY : rate * slope; };
    EXPECT_NEAR(rate_of_drift(2.5e-4, 7, drift_at).value_or(0) * slope, 7, 1e-9);
  }
}

TEST(RateRules, LongRepeatedAndSteadyRunsGetLowerRates) {
  const auto rate = [](const Schedule& schedule, double epochs) {
    return rate_for_run(2e-3, {.gain = 1.5, .short_steps = 100}, schedule, epochs);
  };
  EXPECT_EQ(rate({.warmup_steps = 5, .total_steps = 100}, 0.3), 3e-3);
  EXPECT_EQ(rate({.warmup_steps = 0, .total_steps = 100}, 1), 2e-3);
  EXPECT_EQ(rate({.warmup_steps = 5, .total_steps = 10000}, 1), 3e-4);
  EXPECT_EQ(rate({.warmup_steps = 5, .total_steps = 100}, 7), 4.3e-4);
  EXPECT_EQ(rate({.curve = Schedule::Curve::Constant, .warmup_steps = 5, .total_steps = 100}, 1), 1.5e-3);
}

}  // namespace
}  // namespace burnish
