// Whole training steps on each back end.
#include <algorithm>
#include <map>

#include "backends/backend_suite.h"
#include "generate/generator.h"
#include "nn/small_model.h"
#include "ops/forwarding_backend.h"
#include "train/planner.h"

namespace burnish {
namespace {

/// Every option, at sizes that the fast kernels take.
ModelSpec wide_model(DType dtype) {
  ModelSpec model = elaborate_model();
  model.dtype = dtype;
  model.decoder.width = 32;
  model.decoder.ropes = {{.inverse_frequencies = std::vector<float>(32, 0.3F)}};
  for (AttentionSpec& attention : model.decoder.all<AttentionSpec>())
    attention = {2, 1, 64, attention.window, 0.125F, 0, QkNorm::EachHead, true, true};
  for (MlpSpec& mlp : model.decoder.all<MlpSpec>()) mlp.width = 48;
  model.quantized = {{{0, paths::kQuery}, {}}, {{1, paths::kDown}, {8, 64, false}}};
  return model;
}

TEST_P(BackendSuite, StepsMatchTheReferenceAndOffloadChangesNoBit) {
  const Rows rows({16, 3, 16, 9, 16, 14}, 1);
  const auto reference = make_backend("reference");
  for (const DType dtype : types()) {
    SCOPED_TRACE(name_of(dtype));
    const double tolerance = dtype == DType::F32 ? 1e-5 : 3e-2;
    SmallTrainer expected(*reference, wide_model(dtype));
    SmallTrainer keeping(backend(), wide_model(dtype));
    const double loss = keeping.step(rows, 1, 0).loss.mean;
    EXPECT_NEAR(loss, expected.step(rows, 1, 0).loss.mean, tolerance);
    EXPECT_LT(relative_distance(keeping.gradients(), expected.gradients()), tolerance);

    Plan plan = kOnePass;
    plan.recomputed = 4;
    plan.offloaded = 2;
    plan.keeps_branches = true;
    plan.kept_scores = int64_t{1} << 16;
    SmallTrainer offloading(backend(), wide_model(dtype), plan);
    EXPECT_EQ(offloading.step(rows, 1, 0).loss.mean, loss);
    EXPECT_TRUE(have_same_bits(offloading.gradients(), keeping.gradients()));
  }
}

// A dropout that drops nothing keeps the reference's adapters apart from its GLU.
TEST_P(BackendSuite, AGluThatTakesItsAdaptersSumsGivesTheSameGradients) {
  const Rows rows({16, 3, 9}, 1);
  const auto reference = make_backend("reference");
  ModelSpec model = wide_model(types().back());
  model.adapters = {{{1, paths::kGate}, 5, 1}, {{1, paths::kUp}, 2, 3}, {{1, paths::kDown}, 18, 0.5F}};
  model.dropout = 1e-12F;
  SmallTrainer apart(*reference, model);
  model.dropout = 0;
  SmallTrainer actual(backend(), model);
  Plan plan = kOnePass;
  plan.recomputed = 4;
  SmallTrainer recomputing(backend(), model, plan);
  int fused = 0;
  for (SmallTrainer* trainer : {&apart, &actual}) {
    trainer->device().watcher = [&](const Op& op) {
      const auto* glu = std::get_if<op::GluBackward>(&op);
      fused += glu != nullptr && glu->down.d_hidden;
    };
    trainer->step(rows, 1, 0);
  }
  if (fused == 0) GTEST_SKIP() << "its GLU takes no adapters";
  EXPECT_EQ(fused, 1);
  EXPECT_LT(relative_distance(actual.gradients(), apart.gradients()), model.dtype == DType::F32 ? 1e-5 : 3e-2);
  recomputing.step(rows, 1, 0);
  EXPECT_TRUE(have_same_bits(recomputing.gradients(), actual.gradients()));
}

/// Says that it gains by fused ops, or that it does not.
class Fusing final : public ForwardingBackend {
 public:
  Fusing(Backend& inner, bool fuses) : ForwardingBackend(inner), fuses_(fuses) {}
  DeviceInfo info() const override {
    DeviceInfo info = inner().info();
    info.fuses_neighbours = fuses_;
    info.short_pass_tokens = 0;
    return info;
  }

 private:
  bool fuses_;
};

TEST_P(BackendSuite, OpsThatTakeTheirNeighboursGiveTheSameGradients) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  if (GetParam().module.starts_with("emulator_")) GTEST_SKIP() << "one emulator is enough for the model's part";
  const Rows rows({16, 3, 9}, 1);
  ModelSpec model = wide_model(DType::BF16);
  model.dropout = 0;
  model.adapters = {{{0, paths::kKey}, 4, 1},
                    {{0, paths::kQuery}, 4, 1},
                    {{1, paths::kGate}, 5, 1},
                    {{1, paths::kUp}, 2, 3},
                    {{1, paths::kDown}, 18, 0.5F}};
  std::vector<float> gradients[2];
  for (const bool fuses : {false, true}) {
    Fusing device(backend(), fuses);
    SmallTrainer trainer(device, model);
    int fused = 0;
    trainer.device().watcher = [&](const Op& op) {
      const auto* linear = std::get_if<op::Linear>(&op);
      const auto* attention = std::get_if<op::AttentionBackward>(&op);
      fused += (linear != nullptr && linear->glu.output) || (attention != nullptr && attention->rope.input);
    };
    trainer.step(rows, 1, 0);
    EXPECT_EQ(fused, fuses ? 4 : 0);
    gradients[fuses] = trainer.gradients();
  }
  EXPECT_LT(relative_distance(gradients[1], gradients[0]), 1e-2);
}

TEST_P(BackendSuite, NarrowMatricesStayInBf16) {
  if (GetParam().module.starts_with("emulator_")) GTEST_SKIP() << "one emulator is enough for the model's part";
  if (!backend().unsupported_reason(op::ByteProduct{}).empty()) GTEST_SKIP() << "it has no FP8";
  const Rows rows({16, 3, 9}, 1);
  ModelSpec model = wide_model(DType::BF16);
  for (MlpSpec& mlp : model.decoder.all<MlpSpec>()) mlp.width = 640;
  model.dropout = 0;
  model.quantized.clear();
  model.adapters = {{{1, paths::kGate}, 5, 1}, {{1, paths::kUp}, 2, 3}, {{1, paths::kDown}, 16, 0.5F}};
  model.products = ProductFormat::Fp8;
  model.narrowest_bytes = 30;  // Attention's matrices have 28.4 and 25.6, and the MLP's 31.2 and 30.5.
  const auto reference = make_backend("reference");
  SmallTrainer expected(*reference, model);
  Fusing device(backend(), false);
  SmallTrainer actual(device, model);
  int products = 0;
  actual.device().watcher = [&](const Op& op) { products += std::holds_alternative<op::ByteProduct>(op); };
  for (SmallTrainer* trainer : {&expected, &actual}) trainer->step(rows, 1, 0);
  EXPECT_EQ(products, 8);
  EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), 6e-2);
}

TEST_P(BackendSuite, StepsOfEveryKindOfLayerMatchTheReference) {
  const Rows rows({16, 3, 9}, 1);
  const auto reference = make_backend("reference");
  const DType dtype = types().back();
  for (const ModelSpec& model :
       {uneven_model(dtype), hybrid_model(dtype), sharing_model(dtype), shared_expert_model()}) {
    SmallTrainer expected(*reference, fully_trained(model));
    SmallTrainer actual(backend(), fully_trained(model));
    for (SmallTrainer* trainer : {&expected, &actual}) trainer->step(rows, 1, 0);
    EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), model.dtype == DType::F32 ? 1e-5 : 3e-2);
  }
}

TEST_P(BackendSuite, APlanGivesUpAttentionsScoresBeforeAnythingElse) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  const ModelSpec model = wide_model(DType::BF16);
  const Workload workload{.longest_sample = 8192, .step_tokens = 8192};
  const Plan roomy = choose_plan(backend(), model, workload, {INT64_MAX});
  EXPECT_GT(roomy.kept_scores, 8192 * 8192 / 2);
  Plan lean = roomy;
  lean.kept_scores = 0;
  lean = measure_plan(backend(), model, workload, lean);
  if (lean.arena_bytes() == roomy.arena_bytes()) GTEST_SKIP() << "it never keeps them";
  const Plan tight = choose_plan(backend(), model, workload, {roomy.arena_bytes() - 1});
  EXPECT_EQ(tight.kept_scores, 0);
  EXPECT_EQ(tight.arena_bytes(), lean.arena_bytes());
}

TEST_P(BackendSuite, ShortPassesOverFourBitWeightsMatchTheReference) {
  if (backend().info().short_pass_tokens == 0) GTEST_SKIP() << "it decodes weights for every pass";
  const Rows rows({7, 3}, 1);
  const auto reference = make_backend("reference");
  ModelSpec model = wide_model(DType::BF16);
  model.decoder.width = 64;
  model.quantized.clear();
  for (const Path path : {paths::kQuery, paths::kKey, paths::kValue, paths::kOutput})
    model.quantized.push_back({{1, path}});
  for (const float dropout : {0.0F, 0.25F}) {
    model.dropout = dropout;
    SmallTrainer expected(*reference, model);
    SmallTrainer actual(backend(), model);
    int products = 0;
    actual.device().watcher = [&](const Op& op) { products += std::holds_alternative<op::QuantizedProduct>(op); };
    EXPECT_NEAR(actual.step(rows, 1, 0).loss.mean, expected.step(rows, 1, 0).loss.mean, 3e-2);
    EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), 3e-2);
    EXPECT_EQ(products, 4);
  }
}

TEST_P(BackendSuite, ShortPassesOverFourBitWeightsStayInBf16) {
  if (backend().info().short_pass_tokens == 0 || !backend().unsupported_reason(op::ByteProduct{}).empty())
    GTEST_SKIP() << "it has no short passes, or no FP8";
  ModelSpec model = wide_model(DType::BF16);
  model.decoder.width = 64;
  model.quantized = {{{1, paths::kOutput}}};
  model.products = ProductFormat::Fp8;
  SmallTrainer trainer(backend(), model);
  std::map<std::string_view, int> calls;
  trainer.device().watcher = [&](const Op& op) { ++calls[name_of(op)]; };
  EXPECT_EQ(trainer.step(Rows({7, 3}, 1), 1, 0).fault, "");
  EXPECT_EQ(calls["quantized_product"], 2);
  EXPECT_EQ(calls["decode_fp8"], 0);
}

// The noise is gathered from rows that overlap, and the update runs on slices of its buffers.
TEST_P(BackendSuite, NeftuneAndLoraPlusMatchTheReference) {
  const Rows rows({16, 3, 9}, 1);
  const auto reference = make_backend("reference");
  const TrainerOptions options{.optimizer = {.epsilon = 1, .eight_bit = true, .b_rate_ratio = 8},
                               .noise = {.alpha = 10}};
  for (const DType dtype : types()) {
    const auto update_on = [&](Backend& target) {
      SmallTrainer trainer(target, wide_model(dtype), kOnePass, options);
      std::vector<float> change = trainer.values();
      trainer.step(rows, 1, 1);
      std::ranges::transform(trainer.values(), change, change.begin(), std::minus());
      return change;
    };
    EXPECT_LT(relative_distance(update_on(backend()), update_on(*reference)), dtype == DType::F32 ? 1e-4 : 3e-2);
  }
}

TEST_P(BackendSuite, FullFineTuningMatchesTheReferenceAndRecomputingChangesNoBit) {
  const Rows rows({16, 3, 16, 9, 16, 14}, 1);
  const auto reference = make_backend("reference");
  for (const DType dtype : types()) {
    SCOPED_TRACE(name_of(dtype));
    ModelSpec model = fully_trained(wide_model(dtype));
    model.adapters = {};
    model.quantized = {};
    SmallTrainer expected(*reference, model);
    SmallTrainer keeping(backend(), model);
    Plan plan = kOnePass;
    plan.recomputed = 4;
    SmallTrainer recomputing(backend(), model, plan);
    for (SmallTrainer* trainer : {&expected, &keeping, &recomputing}) trainer->step(rows, 1, 0);
    EXPECT_LT(relative_distance(keeping.gradients(), expected.gradients()), dtype == DType::F32 ? 1e-5 : 3e-2);
    EXPECT_TRUE(have_same_bits(recomputing.gradients(), keeping.gradients()));
  }
}

// In bf16 a token may choose another expert where two are nearly equal, so there the comparison is left to the ops'
// tests.
TEST_P(BackendSuite, ExpertStepsMatchTheReferenceAndRecomputingChangesNoBit) {
  const Rows rows({16, 3, 9}, 1);
  const auto reference = make_backend("reference");
  ModelSpec coded = expert_model(types().back());
  coded.mxfp4 = true;
  ModelSpec quantized = expert_model();
  quantized.quantized = {{{0, paths::kExpertDown}, {}}, {{1, paths::kExpertGateUp}, {}}};
  for (const ModelSpec& model : {fully_trained(expert_model()), quantized, coded}) {
    SmallTrainer expected(*reference, model);
    SmallTrainer keeping(backend(), model);
    Plan plan = kOnePass;
    plan.recomputed = 4;
    SmallTrainer recomputing(backend(), model, plan);
    for (SmallTrainer* trainer : {&expected, &keeping, &recomputing}) trainer->step(rows, 1, 0);
    if (model.dtype == DType::F32) {
      EXPECT_LT(relative_distance(keeping.gradients(), expected.gradients()), 1e-5);
    }
    EXPECT_TRUE(have_same_bits(recomputing.gradients(), keeping.gradients()));
  }
}

TEST_P(BackendSuite, DoraAndTokenRowsMatchTheReference) {
  const Rows rows({16, 3, 9}, 1);
  const auto reference = make_backend("reference");
  for (const DType dtype : types()) {
    ModelSpec model = wide_model(dtype);
    model.dora = true;
    model.trained_tokens = {{paths::kEmbedding, {7, 3, 4}}};
    SmallTrainer expected(*reference, model);
    SmallTrainer actual(backend(), model);
    for (SmallTrainer* trainer : {&expected, &actual}) {
      trainer->decoder().start_from_base(trainer->device());
      trainer->step(rows, 1, 0);
    }
    EXPECT_LT(relative_distance(actual.gradients(), expected.gradients()), dtype == DType::F32 ? 1e-5 : 3e-2);
  }
}

TEST_P(BackendSuite, TrainingWithoutMastersFollowsTrainingWithThemWhereverTheStateIs) {
  if (!backend().info().computes_bf16) GTEST_SKIP() << "it has no bf16";
  const Rows rows({16, 3}, 1);
  ModelSpec model = fully_trained(wide_model(DType::BF16));
  model.adapters = {};
  model.quantized = {};
  model.decoder.layers.pop_back();
  for (const bool eight_bit : {false, true}) {
    const auto losses = [&](bool masters, bool on_host) {
      model.master_weights = masters;
      Plan plan = kOnePass;
      plan.state_on_host = on_host;
      SmallTrainer trainer(backend(), model, plan, {.optimizer = {.eight_bit = eight_bit}});
      const double first = trainer.step(rows, 1, 3e-4).loss.mean;  // Less than half of bf16's spacing at most weights.
      trainer.step(rows, 2, 3e-4);
      return first - trainer.evaluate(rows).mean;
    };
    const double gain = losses(false, false);
    EXPECT_NEAR(gain / losses(true, false), 1, 0.1);
    EXPECT_EQ(losses(false, true), gain);
  }
}

// In bf16 a token may choose another expert, as above.
/// Returns the names of the ops that generation ran.
std::set<std::string_view> expect_generation_follows_training(Backend& backend, const ModelSpec& model) {
  Plan sizes = kOnePass;
  sizes.generation = {.longest = 10, .texts = 3, .pages = 5, .pass_tokens = 9};
  SmallTrainer trainer(backend, model, sizes, {.trains = false}, 1);
  std::vector<std::vector<int32_t>> texts = {{1, 5, 2, 8, 3}, {3, 9, 0, 4, 7}};
  std::vector<std::vector<float>> log_probs(texts.size());
  std::set<std::string_view> ops;
  {
    const Arena::Scope scope(trainer.device().arena());
    Generator generator(trainer);
    trainer.device().watcher = [&](const Op& op) { ops.insert(name_of(op)); };
    for (const std::vector<int32_t>& text : texts) generator.add({text, 5});
    while (generator.unfinished() > 0) {
      for (const Generator::Token& token : generator.step()) {
        texts[token.text].push_back(token.id);
        log_probs[token.text].push_back(token.log_prob);
      }
    }
    trainer.device().watcher = nullptr;
  }
  for (size_t i = 0; i < texts.size(); ++i) {
    std::vector<float> expected;
    for (size_t length = texts[i].size() - 5; length < texts[i].size(); ++length) {
      const std::vector<float> logits = trainer.logits(std::span(texts[i]).first(length));
      double sum = 0;
      for (const float logit : logits) sum += std::exp(logit - logits[texts[i][length]]);
      expected.push_back(static_cast<float>(-std::log(sum)));
    }
    EXPECT_LT(relative_distance(log_probs[i], expected), model.dtype == DType::F32 ? 1e-5 : 3e-2) << i;
  }
  return ops;
}

TEST_P(BackendSuite, GenerationGivesTheLogProbabilitiesOfTheTrainingForward) {
  ModelSpec long_rope = wide_model(DType::F32);
  long_rope.decoder.ropes.front().longest_short = 7;
  long_rope.decoder.ropes.front().long_frequencies = std::vector<float>(32, 0.1F);
  long_rope.dora = true;
  for (const ModelSpec& model : {wide_model(types().back()), long_rope, expert_model()})
    expect_generation_follows_training(backend(), model);
}

TEST_P(BackendSuite, SoDoesGenerationWithFusedProducts) {
  const op::FusedLinear fused{.norm = {{.columns = 64}}, .output = {.dtype = DType::BF16}};
  if (const std::string needed = backend().unsupported_reason(fused); !needed.empty()) GTEST_SKIP() << needed;
  ModelSpec model = wide_model(DType::BF16);
  model.decoder.width = 64;
  for (MlpSpec& mlp : model.decoder.all<MlpSpec>()) mlp.width = 64;
  model.quantized = {{{0, paths::kGate}, {}}, {{0, paths::kUp}, {}}, {{1, paths::kQuery}, {}}, {{1, paths::kDown}, {}}};
  EXPECT_TRUE(expect_generation_follows_training(backend(), model).contains("fused_linear"));
}

// Rounding both operands puts a product about 4% off, and one layer has eight: 4% * sqrt(8) is 11%.
// INT8 is four times as near.
TEST_P(BackendSuite, StepsInBytesStayNearBf16Steps) {
  if (byte_formats().empty()) GTEST_SKIP() << "it has neither FP8 nor INT8";
  const Rows rows({16, 3, 16, 9, 16, 14}, 1);
  ModelSpec with_dropout = wide_model(DType::BF16);
  with_dropout.quantized.clear();
  with_dropout.decoder.layers.pop_back();
  std::erase_if(with_dropout.adapters, [](const AdapterSpec& adapter) { return adapter.site.layer > 0; });
  ModelSpec plain = with_dropout;
  plain.dropout = 0;
  ModelSpec quantized = plain;  // Queries, keys and values are a mixture, and so stay in bf16.
  for (const Path path : {paths::kQuery, paths::kOutput, paths::kGate, paths::kUp, paths::kDown})
    quantized.quantized.push_back({{0, path}});
  ModelSpec full = fully_trained(plain);
  full.adapters = {};
  for (ModelSpec model : {plain, with_dropout, quantized, full}) {
    SmallTrainer expected(backend(), model);
    const double held_out = expected.evaluate(rows).mean;
    const double loss = expected.step(rows, 1, 0).loss.mean;
    for (const ProductFormat format : byte_formats()) {
      SCOPED_TRACE(name_of(format));
      model.products = format;
      SmallTrainer actual(backend(), model);
      EXPECT_NEAR(actual.evaluate(rows).mean, held_out, 3e-2);
      EXPECT_NEAR(actual.step(rows, 1, 0).loss.mean, loss, 3e-2);
      const double distance = relative_distance(actual.gradients(), expected.gradients());
      EXPECT_GT(distance, 1e-3);
      EXPECT_LT(distance, format == ProductFormat::Fp8 ? 0.15 : 0.04);

      Plan plan = kOnePass;
      plan.recomputed = 2;
      SmallTrainer recomputing(backend(), model, plan);
      recomputing.step(rows, 1, 0);
      EXPECT_TRUE(have_same_bits(recomputing.gradients(), actual.gradients()));
    }
  }
}

}  // namespace
}  // namespace burnish
