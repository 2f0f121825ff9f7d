#include "train/schedule.h"

#include <gtest/gtest.h>

namespace burnish {
namespace {

TEST(Schedule, CosineGivesTheRatesThatAxolotlLogged) {
  const Schedule schedule{Schedule::Curve::Cosine, 5e-6, 10, 12422};
  EXPECT_NEAR(schedule.rate(12400) / 4.2362411064034157e-11, 1, 1e-9);
  EXPECT_NEAR(schedule.rate(12300) / 1.2114384944172942e-09, 1, 1e-9);
}

TEST(Schedule, WarmUpRisesFromZero) {
  for (const auto curve : {Schedule::Curve::Cosine, Schedule::Curve::Linear, Schedule::Curve::Constant}) {
    const Schedule schedule{curve, 2, 4, 12};
    EXPECT_EQ(schedule.rate(1), 0);
    EXPECT_EQ(schedule.rate(4), 1.5);
    EXPECT_EQ(schedule.rate(5), 2);
  }
}

TEST(Schedule, CurvesFollowTheWarmUp) {
  EXPECT_DOUBLE_EQ((Schedule{Schedule::Curve::Cosine, 2, 4, 12}.rate(9)), 1);
  EXPECT_DOUBLE_EQ((Schedule{Schedule::Curve::Linear, 2, 4, 12}.rate(12)), 0.25);
  EXPECT_DOUBLE_EQ((Schedule{Schedule::Curve::Constant, 2, 4, 12}.rate(12)), 2);
}

TEST(Schedule, TheCosineCanEndAboveZeroAndEarly) {
  Schedule schedule{.peak_rate = 2, .warmup_steps = 4, .total_steps = 20, .final_ratio = 0.1};
  EXPECT_DOUBLE_EQ(schedule.rate(3), 1);
  EXPECT_DOUBLE_EQ(schedule.rate(13), 1.1);
  schedule.decay_share = 0.63;  // 12 steps.
  EXPECT_DOUBLE_EQ(schedule.rate(9), 1.1);
  EXPECT_DOUBLE_EQ(schedule.rate(13), 0.2);
  EXPECT_DOUBLE_EQ(schedule.rate(20), 0.2);
}

TEST(Schedule, TheWarmUpCanBeQuadratic) {
  EXPECT_EQ((Schedule{.peak_rate = 2, .warmup_steps = 4, .total_steps = 20, .quadratic_warmup = true}.rate(3)), 0.5);
}

TEST(Schedule, AnExtendedRunClimbsBackToTheLongerCurve) {
  Schedule schedule{
      .curve = Schedule::Curve::Linear, .peak_rate = 2, .warmup_steps = 4, .total_steps = 24, .earlier_end = 12};
  EXPECT_DOUBLE_EQ(schedule.rate(13), 1.2 / 4);
  EXPECT_DOUBLE_EQ(schedule.rate(15), 1.0 * 3 / 4);
  EXPECT_DOUBLE_EQ(schedule.rate(16), 0.9);
  schedule.earlier_end = 20;  // The climb takes at most half of the new steps.
  EXPECT_DOUBLE_EQ(schedule.rate(21), 0.4 / 2);
  EXPECT_DOUBLE_EQ(schedule.rate(22), 0.3);
  schedule.curve = Schedule::Curve::Constant;
  EXPECT_EQ(schedule.rate(21), 2);
}

TEST(Schedule, RunsOfOneStepAndRunsShorterThanTheirWarmUp) {
  EXPECT_EQ((Schedule{Schedule::Curve::Cosine, 2, 0, 1}.rate(1)), 2);
  EXPECT_EQ((Schedule{Schedule::Curve::Linear, 2, 8, 3}.rate(3)), 0.5);
}

}  // namespace
}  // namespace burnish
