#include <algorithm>
#include <cmath>

#include "burnish/error.h"
#include "nn/small_model.h"
#include "support/testing.h"

namespace burnish {
namespace {

using Step = OnHost;

/// From every sample in a pass of its own and one row of logits at a time, to everything at once.
constexpr Plan kCuts[] = {{10, 10, 1}, {10, 12, 3}, {10, 20, 7}, {10, 64, 63}};

TEST_P(Step, LossIsTheMeanOverTargetsHoweverItIsCut) {
  ModelSpec model = plain_model();
  model.decoder.vocabulary = 3;
  model.decoder.norm_epsilon = 0;
  Rows rows;
  rows.add({2, 0}, {2, 0});
  rows.add(std::vector(10, 1), std::vector(10, 1));
  for (const Plan& plan : kCuts) {
    // The layers add nothing, so every hidden state is all ones. Token 0 then has loss 4, and token 1 has loss 1.
    SmallTrainer trainer(*backend, model, plan);
    for (const Parameter& parameter : trainer.parameters().all()) {
      trainer.fill(parameter.value, parameter.site.layer == kNoLayer ? 1 : 0);
    }
    const Tensor head = trainer.parameter({kNoLayer, paths::kHead});
    const float logits[] = {-4, -1, std::log(1 - std::exp(-4.0F) - std::exp(-1.0F))};
    for (const int row : {0, 1, 2})
      trainer.fill(head.slice_rows(row, 1), logits[row] / static_cast<float>(head.columns));
    EXPECT_NEAR(trainer.evaluate(rows).mean, 1.3, 1e-6);
    EXPECT_NEAR(trainer.step(rows, 1, 0).loss.mean, 1.3, 1e-6);
  }
}

TEST_P(Step, UpdateDoesNotDependOnHowItIsCut) {
  Rows rows({10, 2, 7, 1, 9, 3}, 1);
  rows.add({1, 2, 3, 4, 5, 6, 7, 8, 9, 1}, std::vector(10, kMaskedLabel));
  rows.add({1, 2, 3, 4}, {kMaskedLabel, kMaskedLabel, kMaskedLabel, 4});
  SmallTrainer whole(*backend, elaborate_model());
  const std::vector<float> start = whole.values();
  const auto update_of = [&](SmallTrainer& trainer) {
    std::vector<float> update = trainer.values();
    for (size_t i = 0; i < update.size(); ++i) update[i] -= start[i];
    return update;
  };
  const StepResult expected = whole.step(rows, 1, 0.01);
  for (const Plan& plan : kCuts) {
    SmallTrainer cut(*backend, elaborate_model(), plan);
    const StepResult result = cut.step(rows, 1, 0.01);
    EXPECT_EQ(result.loss.trained_tokens, 27);
    EXPECT_NEAR(result.loss.mean, expected.loss.mean, 1e-6);
    EXPECT_NEAR(result.grad_norm, expected.grad_norm, 1e-5);
    EXPECT_LT(relative_distance(cut.gradients(), whole.gradients()), 1e-5);
    EXPECT_LT(relative_distance(update_of(cut), update_of(whole)), 1e-3);
  }
}

TEST_P(Step, LossIsThatOfTheLogitsWithTheEndTokenTrained) {
  const ModelSpec model = plain_model();
  SmallTrainer trainer(*backend, model);
  Rows rows;
  rows.add({1, 7, 2}, {1, 7, 2});
  rows.add({1, 8, 9, 2}, {1, 8, 9, 2});
  double sum = 0;
  for (const Sample& sample : {rows[0], rows[1]}) {
    for (int64_t next = 1; next < sample.length(); ++next) {
      const std::vector<float> logits = trainer.logits(sample.input_ids.first(next));
      double denominator = 0;
      for (const float logit : logits) denominator += std::exp(logit);
      sum += std::log(denominator) - logits[sample.labels[next]];
    }
  }
  const Loss loss = trainer.step(rows, 1, 0).loss;
  EXPECT_EQ(loss.trained_tokens, 5);
  EXPECT_NEAR(loss.mean, sum / 5, 1e-5);
}

TEST_P(Step, EvaluationAddsUpMorePassesThanOneReadCovers) {
  SmallTrainer trainer(*backend, plain_model(), {2, 2, 1});
  const Rows row({2}, 1);
  const double expected = trainer.evaluate(row).mean;
  for (const size_t count : {64, 65, 130}) {
    EXPECT_NEAR(trainer.evaluate(std::vector(count, row[0])).mean, expected, 1e-5);
  }
}

TEST_P(Step, TwoRunsGiveIdenticalBytesAndLearn) {
  const Rows rows({16, 5, 11}, 2);
  const auto train = [&](uint64_t seed, bool evaluates) {
    SmallTrainer trainer(*backend, elaborate_model(), {16, 16, 8}, {.seed = seed});
    const double before = trainer.evaluate(rows).mean;
    for (int64_t number = 1; number <= 8; ++number) {
      trainer.step(rows, number, 0.02);
      if (evaluates) trainer.evaluate(rows);
    }
    EXPECT_LT(trainer.evaluate(rows).mean, 0.8 * before);
    return trainer.values();
  };
  const std::vector<float> first = train(1, false);
  EXPECT_TRUE(have_same_bits(train(1, true), first));
  EXPECT_FALSE(have_same_bits(train(2, false), first));
}

/// A trainer that has taken one good step.
class Fault : public OnHost {
 protected:
  Fault() {
    trainer.device().watcher = [this](const Op& op) {
      if (const auto* adamw = std::get_if<op::AdamW>(&op)) state_ = {adamw->values, adamw->mean, adamw->variance};
    };
    trainer.step(rows, 1, 0.01);
    trainer.device().watcher = nullptr;
  }

  /// The adapters and the optimizer's moments.
  std::vector<float> state() {
    std::vector<float> values;
    for (const Tensor& tensor : state_) {
      for (const float value : trainer.device().read(tensor)) values.push_back(value);
    }
    return values;
  }

  /// The fault of a step during which a frozen parameter holds `value`.
  std::string fault_with(Site site, float value) {
    const std::vector<float> before = state();
    const Tensor element = trainer.parameter(site).slice_rows(0, 1).slice_columns(0, 1);
    const std::vector<float> kept = trainer.device().read(element);
    trainer.fill(element, value);
    const StepResult result = trainer.step(rows, 2, 0.01);
    trainer.device().write(kept, element);
    EXPECT_TRUE(have_same_bits(state(), before));
    return result.fault;
  }

  const Rows rows{{6, 4}, 3};
  SmallTrainer trainer{*backend, plain_model()};

 private:
  std::vector<Tensor> state_;
};

TEST_P(Fault, NamesTheFirstBadOpAndChangesNothing) {
  EXPECT_EQ(fault_with({1, paths::kGate}, NAN), "`linear` in the MLP of layer 1");
  EXPECT_EQ(fault_with({0, paths::kKey}, NAN), "`linear` in the attention of layer 0");
  EXPECT_EQ(fault_with({1, paths::kInputNorm}, INFINITY), "`add_norm` in the attention of layer 1");
  EXPECT_EQ(fault_with({kNoLayer, paths::kHead}, NAN), "`linear` in the head");

  SmallTrainer undisturbed(*backend, plain_model());
  undisturbed.step(rows, 1, 0.01);
  undisturbed.step(rows, 2, 0.01);
  EXPECT_EQ(trainer.step(rows, 2, 0.01).fault, "");
  EXPECT_TRUE(have_same_bits(trainer.values(), undisturbed.values()));
}

TEST_P(Fault, InAGradientAloneIsFoundToo) {
  // With A zero, forward never sees how large B is. Backward multiplies by it and by the scale, and overflows.
  ModelSpec model = plain_model();
  model.adapters = {{{1, paths::kDown}, 2, 1e30F}};
  SmallTrainer overflowing(*backend, model);
  overflowing.fill(overflowing.parameter({1, paths::kDown}, Role::LoraA), 0);
  overflowing.fill(overflowing.parameter({1, paths::kDown}, Role::LoraB), 1e30F);
  const std::vector<float> before = overflowing.values();
  const StepResult result = overflowing.step(rows, 1, 0.01);
  EXPECT_TRUE(std::isfinite(result.loss.mean));
  EXPECT_EQ(result.fault, "`linear_backward` in the MLP of layer 1");
  EXPECT_TRUE(have_same_bits(overflowing.values(), before));
}

BURNISH_TEST_ON_HOST(Step);
BURNISH_TEST_ON_HOST(Fault);

TEST(Trainer, RejectsSamplesThatKernelsCouldNotIndex) {
  const auto backend = make_backend("reference");
  SmallTrainer trainer(*backend, plain_model());
  const auto step_on = [&](const std::vector<int32_t>& ids, const std::vector<int32_t>& labels) {
    const Sample sample{ids, labels};
    trainer.step({&sample, 1}, 1, 0);
  };
  EXPECT_TRUE(is_refused([&] { step_on({1, 23}, {1, 2}); }, {"vocabulary of 23"}));
  EXPECT_TRUE(is_refused([&] { step_on({-1, 2}, {1, 2}); }, {"vocabulary of 23"}));
  EXPECT_TRUE(is_refused([&] { step_on({1, 2}, {1, -1}); }, {"vocabulary of 23"}));
  EXPECT_THROW(step_on(std::vector(17, 1), std::vector(17, 1)), Error);
  EXPECT_THROW(step_on({1, 2}, {1, kMaskedLabel}), Error);
  EXPECT_THROW(trainer.logits({}), Error);
  EXPECT_THROW(trainer.logits(std::vector{1, 2}, 3), Error);
}

TEST(Trainer, AdaptersStartWithUniformAAndZeroB) {
  const auto backend = make_backend("reference");
  const ModelSpec model = plain_model();
  const auto start = [&](uint64_t seed) {
    Trainer trainer(*backend, model, {.longest_sample = 2, .activation_bytes = 1 << 20}, {.seed = seed});
    std::vector<float> shares;  // Of each A's bound.
    for (const Parameter& parameter : trainer.decoder().parameters().all()) {
      if (!parameter.gradient) continue;
      for (const float value : trainer.device().read(parameter.value)) {
        if (parameter.role == Role::LoraA) {
          shares.push_back(value * std::sqrt(static_cast<float>(parameter.value.columns)));
        } else {
          EXPECT_EQ(value, 0);
        }
      }
    }
    return shares;
  };
  std::vector<float> shares = start(1);
  EXPECT_TRUE(have_same_bits(start(1), shares));
  EXPECT_FALSE(have_same_bits(start(2), shares));
  std::ranges::sort(shares);
  EXPECT_EQ(std::ranges::adjacent_find(shares), shares.end());
  EXPECT_GE(shares.front(), -1);
  EXPECT_LE(shares.back(), 1);
  EXPECT_NEAR(shares[shares.size() / 4], -0.5, 0.15);
  EXPECT_NEAR(shares[shares.size() * 3 / 4], 0.5, 0.15);
}

}  // namespace
}  // namespace burnish
