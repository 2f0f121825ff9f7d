#include "data/step_planner.h"

#include <algorithm>
#include <numeric>

#include "core/random.h"
#include "data/held_out.h"
#include "data/sample_file.h"
#include "support/testing.h"

namespace burnish {
namespace {

using Steps = std::vector<StepSamples>;

void expect_each_sample_once(const Steps& steps, int64_t count) {
  std::vector<int64_t> seen;
  for (const StepSamples& step : steps) {
    EXPECT_FALSE(step.empty());
    seen.insert(seen.end(), step.begin(), step.end());
  }
  std::ranges::sort(seen);
  std::vector<int64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(seen, all);
}

TEST(StepPlanner, WithoutPackingTheLastStepTakesWhatIsLeft) {
  const StepPlanner planner(std::vector<int64_t>(10, 3),
                            {.micro_batch_size = 2, .gradient_accumulation_steps = 2, .shuffle = false});
  EXPECT_EQ(planner.epoch(1), (Steps{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9}}));
  EXPECT_EQ(planner.total_steps(1), 3);
  EXPECT_EQ(planner.total_steps(3), 9);
  EXPECT_EQ(planner.total_steps_of_version_1(3), 8);
  EXPECT_EQ(planner.total_steps(0.01), 1);
  EXPECT_EQ(StepPlanner(std::vector<int64_t>(100, 3), {}).total_steps(0.07), 7);
}

TEST(StepPlanner, PackingInOrderNeverGoesBack) {
  BatchOptions options{.sequence_len = 10, .sample_packing = true, .shuffle = false};
  const std::vector<int64_t> lengths = {6, 7, 3, 4, 6};
  EXPECT_EQ(StepPlanner(lengths, options).epoch(0), (Steps{{0, 2}, {1}, {3, 4}}));
  options.packs_in_order = true;
  EXPECT_EQ(StepPlanner(lengths, options).epoch(0), (Steps{{0}, {1, 2}, {3, 4}}));
}

TEST(StepPlanner, GroupingByLengthSortsRunsOfAQuarterOfTheSteps) {
  std::vector<int64_t> lengths(81);
  std::iota(lengths.begin(), lengths.end(), 1);
  const StepPlanner planner(lengths, {.micro_batch_size = 2, .groups_by_length = true});
  const Steps steps = planner.epoch(0);
  expect_each_sample_once(steps, 81);
  for (size_t step = 0; step < 39; ++step) {
    EXPECT_GT(steps[step][0], steps[step][1]);
    EXPECT_EQ(steps[step][1] > steps[step + 1][0], step % 10 != 9) << step;
  }
  EXPECT_NE(steps, planner.epoch(1));
}

TEST(StepPlanner, TheOrderDependsOnSeedAndEpochButNotOnHowAStepIsCut) {
  const std::vector<int64_t> lengths(50, 3);
  const Steps steps = StepPlanner(lengths, {.micro_batch_size = 4}).epoch(2);
  expect_each_sample_once(steps, 50);
  EXPECT_EQ(steps, StepPlanner(lengths, {.gradient_accumulation_steps = 4}).epoch(2));
  EXPECT_NE(steps, StepPlanner(lengths, {.micro_batch_size = 4}).epoch(3));
  EXPECT_NE(steps, StepPlanner(lengths, {.micro_batch_size = 4, .seed = 43}).epoch(2));
}

TEST(StepPlanner, PacksFirstFit) {
  const std::vector<int64_t> lengths = {5, 7, 3, 6, 1, 2};
  BatchOptions options{.sequence_len = 8, .sample_packing = true, .shuffle = false};
  EXPECT_EQ(StepPlanner(lengths, options).epoch(0), (Steps{{0, 2}, {1, 4}, {3, 5}}));
  EXPECT_EQ(StepPlanner(lengths, options).total_steps(1.5), 4);
  options.gradient_accumulation_steps = 2;
  EXPECT_EQ(StepPlanner(lengths, options).epoch(0), (Steps{{0, 2, 1, 4, 3, 5}}));
  EXPECT_EQ(StepPlanner(std::vector<int64_t>(401, 2), {.sequence_len = 4096, .sample_packing = true}).steps_per_epoch(),
            3);
}

TEST(StepPlanner, EveryPackedEpochHasTheSameStepsAndEverySample) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    std::vector<int64_t> lengths(1 + 3 * seed);
    for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = 1 + static_cast<int64_t>(random_bits(seed, i) % 16);
    const StepPlanner planner(lengths, {.sequence_len = 16,
                                        .gradient_accumulation_steps = seed % 3 == 0 ? 3 : 1,
                                        .sample_packing = true,
                                        .seed = seed});
    for (int64_t epoch = 0; epoch < 8; ++epoch) {
      const Steps steps = planner.epoch(epoch);
      EXPECT_EQ(std::ssize(steps), planner.steps_per_epoch());
      expect_each_sample_once(steps, std::ssize(lengths));
    }
  }
}

TEST(ValidationSplit, HoldsOutAShareOrACountBySeed) {
  const Bytes file = Bytes::gather([](OutputFile& out) {
    SampleWriter writer(out, "key");
    for (int32_t i = 0; i < 100; ++i) writer.add({std::span(&i, 1), std::span(&i, 1)}, Fate::Kept, 0, i + 1);
    writer.finish({});
  });
  Dataset samples;
  samples.append(SampleFile::open(file, "key", {"rows.jsonl"}));
  const auto ids_of = [](const Dataset& part) {
    StepSamples ids;
    for (int64_t i = 0; i < part.size(); ++i) {
      ids.push_back(part[i].input_ids[0]);
      EXPECT_EQ(part.origin(i).line, ids.back() + 1);
    }
    return ids;
  };
  const DatasetSplit split = split_for_validation(samples, 0.07, 1);
  EXPECT_EQ(split.validation.size(), 7);
  expect_each_sample_once({ids_of(split.train), ids_of(split.validation)}, 100);
  EXPECT_EQ(ids_of(split_for_validation(samples, 7, 1).validation), ids_of(split.validation));
  EXPECT_NE(ids_of(split_for_validation(samples, 7, 2).validation), ids_of(split.validation));
  EXPECT_EQ(split_for_validation(samples, 0.001, 1).validation.size(), 1);
  EXPECT_EQ(split_for_validation(samples, 0, 1).train.size(), 100);
  EXPECT_TRUE(is_refused([&] { split_for_validation(samples, 100, 1); }, {"val_set_size"}));
}

}  // namespace
}  // namespace burnish
