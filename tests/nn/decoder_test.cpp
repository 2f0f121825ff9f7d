#include <algorithm>
#include <cmath>

#include "nn/small_model.h"

namespace burnish {
namespace {

using DecoderTest = OnHost;

/// The log-probability of each target of a training step.
std::vector<float> log_probs_of(SmallTrainer& trainer, std::span<const Sample> samples) {
  std::vector<float> log_probs;
  trainer.device().watcher = [&](const Op& op) {
    if (const auto* cross_entropy = std::get_if<op::CrossEntropy>(&op)) {
      for (const float value : trainer.device().read(cross_entropy->log_probs)) log_probs.push_back(value);
    }
  };
  trainer.step(samples, 1, 0);
  trainer.device().watcher = nullptr;
  return log_probs;
}

TEST_P(DecoderTest, PackedSamplesDoNotSeeEachOther) {
  for (const ModelSpec& model :
       {plain_model(), elaborate_model(), hybrid_model(), sharing_model(), shared_expert_model()}) {
    SmallTrainer trainer(*backend, model);
    const Rows rows({5, 3, 7}, 1);
    const Rows other({5}, 2);
    const std::vector<float> before = log_probs_of(trainer, rows);
    const std::vector<float> after = log_probs_of(trainer, std::vector{other[0], rows[1], rows[2]});
    ASSERT_EQ(before.size(), 12);
    EXPECT_FALSE(have_same_bits(std::span(before).first(4), std::span(after).first(4)));
    EXPECT_TRUE(have_same_bits(std::span(before).subspan(4), std::span(after).subspan(4)));
  }
}

TEST_P(DecoderTest, LogitsDependOnlyOnEarlierTokens) {
  const ModelSpec model = elaborate_model();
  SmallTrainer trainer(*backend, model, {.longest_sample = 8, .pass_tokens = 8, .head_rows = 2});
  const std::vector<float> before = trainer.logits(std::vector{1, 2, 3, 4, 5}, 5);
  const std::vector<float> after = trainer.logits(std::vector{1, 2, 3, 9, 5}, 5);
  const size_t same = 3 * model.decoder.vocabulary;
  EXPECT_TRUE(have_same_bits(std::span(before).first(same), std::span(after).first(same)));
  EXPECT_GT(relative_distance(std::span(before).subspan(same), std::span(after).subspan(same)), 0.01);
}

TEST_P(DecoderTest, WindowsLimitHowFarATokenReaches) {
  ModelSpec model = plain_model();
  for (AttentionSpec& attention : model.decoder.all<AttentionSpec>()) attention.window = 3;
  SmallTrainer trainer(*backend, model);
  // Each of the two layers reaches two tokens back.
  const std::vector<float> logits = trainer.logits(std::vector{1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(have_same_bits(logits, trainer.logits(std::vector{9, 2, 3, 4, 5, 6})));
  EXPECT_GT(relative_distance(logits, trainer.logits(std::vector{1, 9, 3, 4, 5, 6})), 1e-3);
}

TEST_P(DecoderTest, AnAdapterActsAsItsMergedWeight) {
  ModelSpec model = elaborate_model();
  SmallTrainer trainer(*backend, model);
  const std::vector<int32_t> tokens = {4, 8, 15, 16, 2};
  const std::vector<float> adapted = trainer.logits(tokens, 5);

  Device& device = trainer.device();
  for (const auto& [site, rank, scale] : model.adapters) {
    const int64_t outputs = model.decoder.projection_at(site).outputs;
    const int64_t inputs = model.decoder.projection_at(site).inputs;
    const std::vector<float> a = device.read(trainer.parameter(site, Role::LoraA));
    const std::vector<float> b = device.read(trainer.parameter(site, Role::LoraB));
    std::vector<float> weight = device.read(trainer.parameter(site));
    for (int64_t i = 0; i < outputs * inputs; ++i) {
      for (int64_t k = 0; k < rank; ++k) weight[i] += scale * b[i / inputs * rank + k] * a[k * inputs + i % inputs];
    }
    device.write(weight, trainer.parameter(site));
    trainer.fill(trainer.parameter(site, Role::LoraB), 0);
  }
  EXPECT_LT(relative_distance(trainer.logits(tokens, 5), adapted), 1e-5);
}

TEST_P(DecoderTest, EveryParameterChangesTheLogits) {
  for (const ModelSpec& model : {plain_model(), elaborate_model()}) {
    SmallTrainer trainer(*backend, model);
    const std::vector<int32_t> tokens = {4, 8, 15, 16};
    const std::vector<float> logits = trainer.logits(tokens, 4);
    for (const auto& [site, role, value, gradient, working] : trainer.parameters().all()) {
      const std::vector<float> kept = trainer.device().read(value);
      trainer.fill(value, 0.5F);
      EXPECT_GT(relative_distance(trainer.logits(tokens, 4), logits), 1e-3)
          << "layer " << site.layer << ", " << site.path.name() << ", role " << static_cast<int>(role);
      trainer.device().write(kept, value);
    }
  }
}

TEST_P(DecoderTest, RecomputationChangesNoBit) {
  const Rows rows({9, 4, 12}, 3);
  for (const ModelSpec& model :
       {plain_model(), elaborate_model(), uneven_model(), hybrid_model(), sharing_model(), shared_expert_model()}) {
    SmallTrainer keeping(*backend, model);
    const StepResult expected = keeping.step(rows, 1, 0.01);
    ASSERT_EQ(expected.fault, "");
    for (Plan plan = kOnePass; ++plan.recomputed <= keeping.decoder().blocks();) {
      SmallTrainer recomputing(*backend, model, plan);
      EXPECT_EQ(recomputing.step(rows, 1, 0.01).loss.mean, expected.loss.mean);
      EXPECT_TRUE(have_same_bits(recomputing.gradients(), keeping.gradients()));
      EXPECT_TRUE(have_same_bits(recomputing.values(), keeping.values()));
    }
  }
}

TEST_P(DecoderTest, OffloadChangesNoBitAndTilesOnlyTheRounding) {
  const Rows rows({9, 4, 12, 16, 16, 16}, 3);
  ModelSpec model = elaborate_model();
  model.decoder.layers.push_back(model.decoder.layers[0]);
  SmallTrainer keeping(*backend, model);
  const double loss = keeping.step(rows, 1, 0).loss.mean;
  Plan plan = kOnePass;
  for (plan.offloaded = 1; plan.offloaded <= 4; ++plan.offloaded) {
    for (plan.recomputed = plan.offloaded; plan.recomputed <= 6; ++plan.recomputed) {
      plan.keeps_branches = !plan.keeps_branches;
      SmallTrainer offloading(*backend, model, plan);
      EXPECT_EQ(offloading.step(rows, 1, 0).loss.mean, loss);
      EXPECT_TRUE(have_same_bits(offloading.gradients(), keeping.gradients()));
    }
  }
  SmallTrainer tiling(*backend, model, {16, 64, 63, 6, 4, 7});
  EXPECT_NEAR(tiling.step(rows, 1, 0).loss.mean, loss, 1e-5);
  EXPECT_LT(relative_distance(tiling.gradients(), keeping.gradients()), 1e-5);
  EXPECT_NEAR(tiling.evaluate(rows).mean, keeping.evaluate(rows).mean, 1e-5);
}

TEST_P(DecoderTest, SideTensorsOutlastOffloadAndTilesWhereverTheTableIs) {
  const Rows rows({9, 4, 12}, 3);
  SmallTrainer keeping(*backend, sharing_model());
  const double loss = keeping.step(rows, 1, 0).loss.mean;
  Plan plan = kOnePass;
  plan.recomputed = 6;
  plan.offloaded = 4;
  plan.keeps_branches = plan.table_on_host = true;
  SmallTrainer offloading(*backend, sharing_model(), plan);
  EXPECT_EQ(offloading.step(rows, 1, 0).loss.mean, loss);
  EXPECT_TRUE(have_same_bits(offloading.gradients(), keeping.gradients()));
  plan.mlp_rows = 7;
  SmallTrainer tiling(*backend, sharing_model(), plan);
  EXPECT_NEAR(tiling.step(rows, 1, 0).loss.mean, loss, 1e-5);
  EXPECT_LT(relative_distance(tiling.gradients(), keeping.gradients()), 1e-5);
}

TEST_P(DecoderTest, QuantisedProjectionsActAsTheirDecodedValues) {
  const ModelSpec dense_model = elaborate_model();
  ModelSpec model = dense_model;
  model.quantized = {
      {{0, paths::kQuery}, {4, 16, true}}, {{0, paths::kValue}, {8, 64, false}}, {{1, paths::kDown}, {4, 32, false}}};
  Plan recomputing = kOnePass;
  recomputing.recomputed = 3;
  SmallTrainer quantised(*backend, model, recomputing);
  SmallTrainer dense(*backend, dense_model);
  for (const Parameter& parameter : dense.parameters().all()) {
    const auto spec = std::ranges::find(model.quantized, parameter.site, &QuantizedSpec::site);
    if (parameter.role != Role::Weight || spec == model.quantized.end()) {
      backend->run(op::Copy{quantised.parameter(parameter.site, parameter.role), parameter.value}, {});
      continue;
    }
    const auto part = [&](Role role) {
      return role <= Role::Scales || spec->format.nested ? quantised.parameter(parameter.site, role) : Tensor{};
    };
    backend->run(op::Decode{spec->format, part(Role::Codes), part(Role::CodeValues), part(Role::Scales),
                            part(Role::ScaleValues), part(Role::ScaleScales), part(Role::ScaleOffset), parameter.value},
                 {});
  }
  const Rows rows({9, 4, 12}, 3);
  for (const int64_t step : {1, 2})
    EXPECT_EQ(quantised.step(rows, step, 0.01).loss.mean, dense.step(rows, step, 0.01).loss.mean);
  EXPECT_TRUE(have_same_bits(quantised.values(), dense.values()));
}

BURNISH_TEST_ON_HOST(DecoderTest);

TEST(DecoderInBf16, StaysNearFp32) {
  const auto reference = make_backend("reference");
  const Rows rows({9, 16, 12}, 5);
  ModelSpec model = elaborate_model();
  SmallTrainer exact(*reference, model);
  model.dtype = DType::BF16;
  SmallTrainer rounded(*reference, model);
  EXPECT_NEAR(rounded.step(rows, 1, 0).loss.mean, exact.step(rows, 1, 0).loss.mean, 0.02);
  EXPECT_LT(relative_distance(rounded.gradients(), exact.gradients()), 0.05);
}

TEST(ParameterTable, ListsATiedHeadOnce) {
  const auto heads = [](const ModelSpec& model) {
    return std::ranges::count(list_parameters(model), Site{kNoLayer, paths::kHead}, &Parameter::site);
  };
  EXPECT_EQ(heads(plain_model()), 1);
  EXPECT_EQ(heads(elaborate_model()), 0);
}

TEST(ParameterTable, PathsKeepTheRandomStreamsOfStoredRuns) {
  EXPECT_EQ(Path("self_attn.o_proj").stream(), 7);
  EXPECT_EQ(paths::kExpertDown.stream(), 21);
  EXPECT_EQ(Path("a").stream(), 0xaf63dc4c8601ec8c);
  EXPECT_LT(paths::kDown, paths::kQueryKeyValue);
}

TEST(ParameterTable, TrainableValuesFillTheFlatBuffer) {
  const auto reference = make_backend("reference");
  const ModelSpec model = plain_model();
  // In each of two layers, rank 2 times the inputs and outputs of Q, K, V, O and the three of the MLP.
  EXPECT_EQ(trainable_count(model), 2 * 2 * (38 + 26 + 26 + 38 + 3 * 33));
  SmallTrainer trainer(*reference, model);
  std::vector<float> joined;
  for (const Parameter& parameter : trainer.parameters().all()) {
    if (!parameter.gradient) continue;
    for (const float value : trainer.device().read(parameter.value)) joined.push_back(value);
  }
  EXPECT_TRUE(have_same_bits(joined, trainer.values()));
}

}  // namespace
}  // namespace burnish
