#include "train/planner.h"

#include <cmath>
#include <limits>
#include <set>

#include "backends/reference/reference_backend.h"
#include "burnish/error.h"
#include "core/random.h"
#include "execute/passes.h"
#include "nn/small_model.h"
#include "ops/host_backend.h"
#include "support/testing.h"

namespace burnish {
namespace {

constexpr MemoryLimits kNoLimit{std::numeric_limits<int64_t>::max()};

using Memory = OnHost;

TEST_P(Memory, PlannedPeakIsTheObservedOne) {
  for (const ModelSpec& model :
       {plain_model(), elaborate_model(), hybrid_model(), sharing_model(), shared_expert_model()}) {
    const Workload workload{.longest_sample = 40, .step_tokens = 40};
    const Plan roomy = choose_plan(*backend, model, workload, kNoLimit);
    for (const Plan& plan : {roomy, choose_plan(*backend, model, workload, {0})}) {
      Trainer trainer(*backend, model, plan, {});
      fill_with_random_weights(trainer.device(), model, trainer.decoder().parameters(), 1);
      const Arena& arena = trainer.device().arena();
      EXPECT_EQ(trainer.step(Rows({40}, 1), 1, 0.01).fault, "");
      EXPECT_EQ(arena.used(), plan.weight_bytes + plan.trainable_bytes);
      // The plan may hold one more block, for the sums that search for a fault.
      EXPECT_LE(arena.peak(), plan.arena_bytes());
      EXPECT_GE(arena.peak(), plan.arena_bytes() - kAlignment);
    }
  }
}

// The arena has exactly the planned size, and throws if it is exceeded.
TEST_P(Memory, RaggedBatchesStayWithinThePlan) {
  for (const Plan& plan : {Plan{13, 13, 12}, Plan{13, 26, 5, 4}, Plan{13, 39, 38, 1}}) {
    SmallTrainer trainer(*backend, elaborate_model(), plan);
    for (uint64_t key = 0; key < 13; ++key) {
      std::vector<int64_t> lengths = {13};
      while (lengths.size() < 2 + 26 / (key + 1)) {
        lengths.push_back(1 + static_cast<int64_t>(random_bits(key, lengths.size()) % (key + 1)));
      }
      const Rows rows(lengths, key);
      EXPECT_EQ(trainer.step(rows, 1, 0.01).fault, "");
      EXPECT_TRUE(std::isfinite(trainer.evaluate(rows).mean));
    }
  }
}

TEST_P(Memory, GenerationStaysWithinThePlan) {
  const ModelSpec model = plain_model();
  for (const int64_t longest : {1, 2, 33}) {
    const Plan plan =
        choose_plan(*backend, model, {.longest_sample = longest, .trains = false, .generators = 2}, kNoLimit);
    SmallTrainer trainer(*backend, model, plan, {.trains = false}, 2);
    const std::vector<int32_t> tokens(longest, 1);
    EXPECT_EQ(trainer.logits(tokens, longest).size(), longest * model.decoder.vocabulary);
    GenerationRunner tuned = trainer.generation_runner();
    GenerationRunner base = trainer.generation_runner(true);
    const auto first_log_prob = [&](GenerationRunner& runner) {
      const int32_t pages[] = {0, 1, 2};
      runner.write_text(0, tokens);
      return runner.run({{.count = std::max<int64_t>(1, longest - 1), .pages = pages, .draw = op::Draw{}}})()[0]
          .log_prob;
    };
    EXPECT_GT(std::abs(first_log_prob(tuned) - first_log_prob(base)), 1e-3);
  }
}

BURNISH_TEST_ON_HOST(Memory);

/// The reference back end, with a count of its allocations.
class CountingBackend final : public HostBackend {
 public:
  DeviceInfo info() const override { return reference_.info(); }
  std::string unsupported_reason(const Op& op) const override { return reference_.unsupported_reason(op); }
  int64_t workspace(const Op& op) const override { return reference_.workspace(op); }
  void run(const Op& op, std::span<std::byte> memory) override { reference_.run(op, memory); }
  void* allocate(int64_t bytes) override {
    ++allocations;
    return HostBackend::allocate(bytes);
  }

  int allocations = 0;

 private:
  ReferenceBackend reference_;
};

TEST(Allocation, HappensOnceAtSetUp) {
  CountingBackend backend;
  SmallTrainer trainer(backend, elaborate_model());
  EXPECT_EQ(backend.allocations, 1);
  trainer.step(Rows({5, 3}, 1), 1, 0.01);
  trainer.evaluate(Rows({16, 16, 16, 16, 16}, 2));
  trainer.logits(std::vector{1, 2, 3});
  trainer.values();
  trainer.step(Rows({16, 16, 16, 16, 9}, 3), 2, 0.01);
  EXPECT_EQ(backend.allocations, 1);
}

ModelSpec deep_model() {
  ModelSpec model = plain_model();
  model.decoder.vocabulary = 1000;
  model.decoder.layers.resize(6, model.decoder.layers[0]);
  return model;
}

TEST(Planner, MovesAFrozenTableToTheHostBeforeItRecomputes) {
  const auto backend = make_backend("cpu");
  ModelSpec model = sharing_model();
  model.decoder.vocabulary = 1000;
  const Workload workload{.longest_sample = 40, .step_tokens = 40};
  const int64_t table = model.frozen_table_bytes();
  const int64_t whole = choose_plan(*backend, model, workload, kNoLimit).arena_bytes();
  EXPECT_FALSE(choose_plan(*backend, model, workload, {whole, 2 * table}).table_on_host);

  const Plan moved = choose_plan(*backend, model, workload, {whole - table / 2, 2 * table});
  EXPECT_TRUE(moved.table_on_host && moved.fits);
  EXPECT_EQ(moved.recomputed, 0);
  EXPECT_EQ(moved.host_bytes, table);
  EXPECT_FALSE(choose_plan(*backend, model, workload, {whole - table / 2, table / 2}).table_on_host);
  EXPECT_FALSE(choose_plan(*backend, fully_trained(model), workload, {0, 100 * table}).table_on_host);
}

TEST(Planner, GivesUpSpeedOnlyAsTheLimitFalls) {
  const auto backend = make_backend("cpu");
  const ModelSpec model = deep_model();
  const Workload workload{.longest_sample = 300, .step_tokens = 2400};
  const Plan smallest = choose_plan(*backend, model, workload, {0});
  EXPECT_FALSE(smallest.fits);
  EXPECT_FALSE(choose_plan(*backend, model, workload, {smallest.arena_bytes() - 1}).fits);

  Plan plan = choose_plan(*backend, model, workload, kNoLimit);
  EXPECT_EQ(plan.recomputed, 0);
  std::set<int64_t> recomputed;
  while (plan.arena_bytes() > smallest.arena_bytes()) {
    EXPECT_EQ(choose_plan(*backend, model, workload, {plan.arena_bytes()}).arena_bytes(), plan.arena_bytes());
    const int64_t limit = plan.arena_bytes() - 1;
    plan = choose_plan(*backend, model, workload, {limit});
    ASSERT_TRUE(plan.fits);
    ASSERT_LE(plan.arena_bytes(), limit);
    EXPECT_GE(plan.pass_tokens, workload.longest_sample);
    recomputed.insert(plan.recomputed);
  }
  EXPECT_GT(recomputed.size(), 6);  // It recomputes as few blocks as it can, not all or none.
}

TEST(Planner, OffloadsAndTilesWhatRecomputationAloneCannotFit) {
  const ReferenceBackend backend;
  ModelSpec model = deep_model();
  for (MlpSpec& mlp : model.decoder.all<MlpSpec>()) mlp.width = 500;
  const Workload workload{.longest_sample = 2000, .step_tokens = 2000};
  const Plan on_device = choose_plan(backend, model, workload, {0});
  EXPECT_GT(on_device.mlp_rows, 0);
  EXPECT_EQ(on_device.host_bytes, 0);

  const int64_t one_input = 2000 * 16 * 4;
  const Plan offloading =
      choose_plan(backend, model, workload, {on_device.arena_bytes() - 3 * one_input, 5 * one_input});
  EXPECT_TRUE(offloading.fits);
  EXPECT_EQ(offloading.offloaded, 3);
  EXPECT_EQ(offloading.host_bytes, 3 * one_input);
  EXPECT_FALSE(choose_plan(backend, model, workload, {offloading.arena_bytes(), 2 * one_input}).fits);
}

TEST(Planner, TakesLessWithoutTraining) {
  const ReferenceBackend backend;
  const Plan training = choose_plan(backend, deep_model(), {64, 64, true}, kNoLimit);
  const Plan evaluating = choose_plan(backend, deep_model(), {64, 64, false}, kNoLimit);
  EXPECT_EQ(training.trainable_bytes, 16 * trainable_count(deep_model()));
  EXPECT_LT(evaluating.trainable_bytes, training.trainable_bytes);
  EXPECT_LT(evaluating.activation_bytes, training.activation_bytes);
}

TEST(Planner, RefusesAModelThatTheBackendCannotRun) {
  ModelSpec model = plain_model();
  model.dtype = DType::BF16;
  EXPECT_TRUE(is_refused([&] { choose_plan(*make_backend("cpu"), model, {8, 8}, kNoLimit); }, {"cpu", "fp32"}));
}

TEST(Passes, TakeEachSampleOnceIntoTheFirstWithRoom) {
  const std::vector<std::vector<int64_t>> expected = {{0, 2}, {1, 3, 5}, {4}};
  EXPECT_EQ(cut_into_passes(Rows({6, 5, 4, 3, 10, 2}, 1), 10), expected);
}

}  // namespace
}  // namespace burnish
