#include "config/timetable.h"

#include <gtest/gtest.h>

#include "io/json_field.h"
#include "run/training_log.h"

namespace burnish {
namespace {

constexpr DataExtent kTwoEpochs{.steps_per_epoch = 6211, .total_steps = 12422, .has_evaluation_data = true};

TEST(Timetable, FollowsAKnownRun) {
  const Timetable table = make_timetable({.num_epochs = 2, .warmup_steps = 10, .evals_per_epoch = 4}, kTwoEpochs);
  EXPECT_EQ(table.total_steps, 12422);
  EXPECT_EQ(table.warmup_steps, 10);
  EXPECT_EQ(table.eval_steps, 1553);
  EXPECT_EQ(table.logging_steps, 10);
  EXPECT_TRUE(table.evaluates_after(0) && table.evaluates_after(3106) && table.evaluates_after(12422));
  EXPECT_FALSE(table.evaluates_after(1));
  EXPECT_EQ(make_timetable({.eval_steps = 0.25}, kTwoEpochs).eval_steps, 3106);
}

TEST(Timetable, WarmUpRoundsAsAxolotlDoes) {
  const auto warmup = [](const TimingConfig& timing, int64_t steps) {
    return make_timetable(timing, {.steps_per_epoch = steps, .total_steps = steps}).warmup_steps;
  };
  EXPECT_EQ(warmup({}, 12422), 100);
  EXPECT_EQ(warmup({}, 20), 0);
  EXPECT_EQ(warmup({}, 40), 2);
  EXPECT_EQ(warmup({.warmup_ratio = 0.1}, 59), 5);
  EXPECT_EQ(warmup({.warmup_steps = 0.1}, 59), 6);
  EXPECT_EQ(warmup({.warmup_steps = 0}, 1000), 0);
  EXPECT_EQ(warmup({.max_steps = 1000, .warmup_ratio = 0.1}, 59), 5);
  EXPECT_EQ(warmup({.max_steps = 30, .warmup_ratio = 0.1}, 59), 3);
}

TEST(Timetable, EvaluatesEachEpochUnlessToldOtherwise) {
  EXPECT_EQ(make_timetable({}, kTwoEpochs).eval_steps, 6211);
  EXPECT_EQ(make_timetable({.evals_per_epoch = 0}, kTwoEpochs).eval_steps, 0);
  EXPECT_EQ(make_timetable({.eval_strategy = "no"}, kTwoEpochs).eval_steps, 0);
  EXPECT_FALSE(make_timetable({.evals_per_epoch = 4}, {}).evaluates_after(0));
}

TEST(Timetable, SavesEachEpochUnlessToldOtherwise) {
  const auto saved = [](const TimingConfig& timing) {
    const Timetable table = make_timetable(timing, kTwoEpochs);
    std::vector<int64_t> steps;
    for (int64_t step = 1; step <= table.total_steps; ++step) {
      if (table.saves_after(step)) steps.push_back(step);
    }
    return steps;
  };
  using Steps = std::vector<int64_t>;
  EXPECT_EQ(saved({}), (Steps{6211, 12422}));
  EXPECT_EQ(saved({.save_steps = 0.25}), (Steps{3106, 6212, 9318, 12422}));
  EXPECT_EQ(saved({.num_epochs = 2, .saves_per_epoch = 2}), (Steps{3106, 6212, 9318, 12422}));
  EXPECT_EQ(saved({.save_steps = 10000, .save_first_step = true}), (Steps{1, 10000, 12422}));
  EXPECT_EQ(saved({.save_steps = 10, .save_strategy = "no"}), Steps{});
}

TEST(Timetable, CountsTheEpochsThatMaxStepsGives) {
  const Timetable table = make_timetable({.max_steps = 20, .evals_per_epoch = 1, .saves_per_epoch = 2},
                                         {.steps_per_epoch = 4, .total_steps = 4, .has_evaluation_data = true});
  EXPECT_EQ(table.saves_beyond(0), 10);
  EXPECT_EQ(table.total_steps / table.eval_steps, 5);
}

TEST(Timetable, SavesByTheClockUnlessAllSavingIsOff) {
  EXPECT_EQ(make_timetable({}, {}).save_seconds, 900);
  EXPECT_EQ(make_timetable({.save_strategy = "best"}, {}).save_seconds, 900);
  EXPECT_EQ(make_timetable({.save_strategy = "no"}, {}).save_seconds, 0);
  EXPECT_EQ(make_timetable({.save_strategy = "no", .save_minutes = 0.5}, {}).save_seconds, 30);
}

TEST(TrainingLog, LogsTheMeanLossSinceTheLastEntry) {
  TrainingLog log({.total_steps = 5, .logging_steps = 2}, 5, 1);
  for (int step = 1; step <= 5; ++step) log.add_update({.loss = static_cast<double>(++log.progress().step)});
  const Json state = parse_json(log.trainer_state(true), "state");
  const std::vector<JsonField> history = JsonField(state, "state")["log_history"].items();
  ASSERT_EQ(history.size(), 4);
  EXPECT_EQ(history[0]["loss"].number(), 1.5);
  EXPECT_EQ(history[1]["loss"].number(), 3.5);
  EXPECT_EQ(history[2]["loss"].number(), 5);
  EXPECT_EQ(history[3]["train_loss"].number(), 3);
}

}  // namespace
}  // namespace burnish
