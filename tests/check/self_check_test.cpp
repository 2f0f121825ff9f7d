#include "check/self_check.h"

#include "check/kernel_switch.h"
#include "check/small_tower.h"
#include "check/trial.h"
#include "core/error.h"
#include "nn/small_towers.h"

namespace burnish {
namespace {

using Faults = std::vector<std::string>;

ModelSpec qlora_model() { return tiny_model(TinyFamily::Gemma3, DType::BF16, true); }

Faults faults_of(Backend& backend, const ModelSpec& model = qlora_model(), const Workload& workload = {}) {
  KernelFindings findings;
  check_kernels(backend, model, workload, findings);
  return findings.faults;
}

Faults faults_with(const std::string& planted) {
  KernelSwitch backend(make_emulated("emulator", planted));
  return faults_of(backend);
}

TEST(SelfCheck, ReachesEveryOpAndRaisesNoFalseAlarm) {
  const auto backend = make_emulated("emulator", "");
  KernelFindings findings;
  ModelSpec fp8 = tiny_model(TinyFamily::Llama, DType::BF16, true);
  fp8.products = ProductFormat::Fp8;
  check_kernels(*backend, fp8, {}, findings);
  check_kernels(*backend, with_tiny_tower(qlora_model()), {.eight_bit_state = true, .generators = 1}, findings);
  check_kernels(*backend, fully_trained(tiny_model(TinyFamily::Gemma3, DType::BF16, false)), {}, findings);
  ModelSpec experts = tiny_model(TinyFamily::GptOss, DType::BF16, true);
  experts.dora = true;
  check_kernels(*backend, experts, {.polora = true}, findings);
  check_kernels(*backend, hybrid_model(DType::BF16), {}, findings);
  check_kernels(*backend, sharing_model(DType::BF16), {.generators = 1}, findings);
  EXPECT_EQ(findings.faults, Faults{});
  EXPECT_EQ(findings.ops, std::set(op_names().begin(), op_names().end()));
}

TEST(SelfCheck, TheCpuPassesWithOddSizes) {
  for (const ModelSpec& model : {plain_model(), elaborate_model()})
    EXPECT_EQ(faults_of(*make_backend("cpu"), model), Faults{});
}

/// Another back end, except that one op does nothing.
class Idling final : public ForwardingBackend {
 public:
  Idling(Backend& backend, std::string_view idle) : ForwardingBackend(backend), idle_(idle) {}

  void run(const Op& op, std::span<std::byte> workspace) override {
    if (name_of(op) != idle_) inner().run(op, workspace);
  }

 private:
  std::string_view idle_;
};

TEST(SelfCheck, ReachesAttentionThatTheFirstLayerLacks) {
  KernelFindings findings;
  check_kernels(*make_backend("cpu"), uneven_model(), {.generators = 1}, findings);
  EXPECT_EQ(findings.faults, Faults{});
  EXPECT_TRUE(findings.ops.contains("attention_backward") && findings.ops.contains("paged_attention"));
}

TEST(SelfCheck, EachKindOfTowerPassesFrozenAdaptedAndTrained) {
  ModelSpec separate_keys = with_frozen_tower(siglip_like_model());
  std::get<tower::Linears>(separate_keys.decoder.tower->blocks[0][1]).parts = {
      {Path::of_tower("q"), 48}, {Path::of_tower("k"), 48}, {Path::of_tower("v"), 48}};
  const auto cpu = make_backend("cpu", 1);
  for (const ModelSpec& model :
       {qwen_like_model(), with_frozen_tower(gemma4_like_model()), fully_trained(separate_keys)})
    EXPECT_EQ(faults_of(*cpu, model, {.generators = 1}), Faults{});
}

TEST(SelfCheck, ATowerKeepsOneBlockOfEachKindAndItsHeadSize) {
  ModelSpec model = qwen_like_model();
  std::erase_if(model.adapters, [](const AdapterSpec& adapter) { return adapter.site.path.name() == "layer0.fc1"; });
  shrink_tower(model, 3);
  const TowerSpec& tower = *model.decoder.tower;
  ASSERT_EQ(tower.blocks.size(), 3);  // The second MLP differs from the first by its adapter.
  EXPECT_EQ(std::get<tower::Attention>(tower.blocks[0][2]).head_size, 24);
  EXPECT_EQ(width_after(tower.stem, tower.patches.values(), tower.patches), model.decoder.width);
  const auto is_of_tower = [](const AdapterSpec& adapter) { return adapter.site.is_of_tower(); };
  EXPECT_EQ(std::ranges::count_if(model.adapters, is_of_tower), std::ssize(tower.projections()) - 1);
}

/// Another back end, except that its attention with one head size is always causal.
class Causal final : public ForwardingBackend {
 public:
  Causal(Backend& backend, int64_t head_size) : ForwardingBackend(backend), head_size_(head_size) {}

  void run(const Op& op, std::span<std::byte> workspace) override {
    Op changed = op;
    const auto blind = [&](auto* typed) {
      if (typed != nullptr && typed->head_size == head_size_) typed->ahead = {};
    };
    blind(std::get_if<op::Attention>(&changed));
    blind(std::get_if<op::PagedAttention>(&changed));
    if (auto* backward = std::get_if<op::AttentionBackward>(&changed)) blind(&backward->forward);
    inner().run(changed, workspace);
  }

 private:
  int64_t head_size_;
};

TEST(SelfCheck, CatchesAttentionThatDoesNotLookAhead) {
  const auto cpu = make_backend("cpu", 1);
  const auto switched_for = [&](int64_t head_size) {
    KernelSwitch backend(std::make_unique<Causal>(*cpu, head_size));
    faults_of(backend, siglip_like_model(), {.generators = 1});
    return backend.switched_ops();
  };
  EXPECT_EQ(switched_for(24), (std::vector<std::string>{"attention", "attention_backward"})) << "in the tower";
  EXPECT_EQ(switched_for(16), (std::vector<std::string>{"attention", "attention_backward", "paged_attention"}));
}

TEST(SelfCheck, EveryOpThatDoesNothingIsNamedAndReplaced) {
  const auto cpu = make_backend("cpu", 1);
  ModelSpec model = tiny_model(TinyFamily::Gemma3, DType::F32, true, 16);
  model.adapters.resize(1);
  model.trained = {{{.path = paths::kEmbedding}, Role::Weight}, {{.path = paths::kFinalNorm}, Role::Weight}};
  ModelSpec experts = tiny_model(TinyFamily::GptOss, DType::F32, true, 16);
  experts.dora = true;
  std::map<std::string_view, ModelSpec> first_to_run;
  for (const ModelSpec& one : {model, experts, sharing_model(), hybrid_model(), with_tiny_tower(model)}) {
    KernelFindings findings;
    check_kernels(*cpu, one, {.polora = true, .generators = 1}, findings);
    for (const std::string_view op : findings.ops) first_to_run.emplace(op, one);
  }
  for (const std::string_view op : op_names()) {
    if (op.ends_with("fp8") || op.ends_with("product") || op == "fused_linear") continue;  // Only a GPU has them.
    KernelSwitch backend(std::make_unique<Idling>(*cpu, op));
    const std::set<std::string_view> of_generation = {"gather_tokens", "append_to_cache", "paged_attention",
                                                      "choose_tokens"};
    const Workload workload{.polora = op == "polora", .generators = of_generation.contains(op) ? 1 : 0};
    EXPECT_EQ(
        faults_of(backend, first_to_run.at(op), workload),
        Faults{fmt::format("`{}`: its kernel wrote nothing, so it runs on the slow reference on the CPU instead", op)});
  }
}

TEST(SelfCheck, NamesNanAndFiniteNonsense) {
  EXPECT_EQ(faults_with("nan:attention"),
            Faults{"`attention`: the matrix-core kernel gave NaN, so it runs on the plain kernel instead"});
  const Faults faults = faults_with("skew:decode skew:linear");
  ASSERT_EQ(faults.size(), 2);
  EXPECT_TRUE(faults[0].starts_with("`decode`: its kernel is wrong (")) << faults[0];
  EXPECT_TRUE(faults[1].starts_with("`linear`: the library with the adapters' kernel is wrong (")) << faults[1];
  EXPECT_TRUE(faults[1].ends_with("so it runs on the emulator's library instead")) << faults[1];
}

TEST(SelfCheck, ANeighbourThatFailsIsNamedAndNoLongerTakenIn) {
  class Fusing final : public ForwardingBackend {
   public:
    using ForwardingBackend::ForwardingBackend;
    DeviceInfo info() const override { return {.computes_bf16 = true, .fuses_neighbours = true}; }
  };
  const auto reference = make_backend("reference");
  const ModelSpec model = tiny_model(TinyFamily::Llama, DType::BF16, false, 16);
  for (const std::string_view op : {"glu", "rope_backward"}) {
    Fusing fusing(*reference);
    KernelSwitch backend(std::make_unique<Idling>(fusing, op));
    EXPECT_EQ(
        faults_of(backend, model),
        Faults{fmt::format("`{}`: its kernel wrote nothing, so it runs on the slow reference on the CPU instead", op)});
    EXPECT_FALSE(backend.info().fuses_neighbours);
  }
}

TEST(SelfCheck, AFusedOpThatFailsGivesWayToItsParts) {
  KernelSwitch backend(make_emulated("emulator", "idle:fused_linear"));
  const op::FusedLinear fused{.norm = {{.columns = 64}}, .output = {.dtype = DType::BF16}};
  EXPECT_EQ(backend.unsupported_reason(fused), "");
  EXPECT_EQ(faults_of(backend, qlora_model(), {.trains = false, .generators = 1}),
            Faults{"`fused_linear`: its kernel wrote nothing, so it runs on the kernels of its parts instead"});
  EXPECT_NE(backend.unsupported_reason(fused), "");
}

TEST(SelfCheck, GivesUpTheLibraryOnlyIfItFailsAlone) {
  const Faults faults = faults_with("idle:linear library");
  ASSERT_EQ(faults.size(), 2);
  EXPECT_EQ(faults[1], "`linear`: the emulator's library wrote nothing, so it runs on the matrix-core kernel instead");
}

/// Another back end, except that it forgets what an op should build on.
class Forgetful final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  void run(const Op& op, std::span<std::byte> workspace) override {
    if (const auto* adamw = std::get_if<op::AdamW>(&op)) inner().run(op::Zero{adamw->mean}, {});
    if (const auto* backward = std::get_if<op::LinearBackward>(&op)) {
      for (const op::Adapter& adapter : backward->forward.low_rank.adapters) inner().run(op::Zero{adapter.d_b}, {});
    }
    inner().run(op, workspace);
  }
};

TEST(SelfCheck, CatchesKernelsThatForgetMomentsOrEarlierPasses) {
  const auto cpu = make_backend("cpu", 1);
  KernelSwitch backend(std::make_unique<Forgetful>(*cpu));
  faults_of(backend, tiny_model(TinyFamily::Llama, DType::F32, false, 16));
  EXPECT_EQ(backend.switched_ops(), (std::vector<std::string>{"adamw", "linear_backward"}));
}

TEST(SelfCheck, StopsIfThePlainTwinFailsToo) {
  try {
    faults_with("idle:attention_backward always");
    ADD_FAILURE() << "it went on";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(),
                 "`attention_backward` does not work on emulator: the plain kernel wrote nothing, and there is no "
                 "plainer one");
  }
}

TEST(SelfCheck, AfterTheSwitchABrokenDeviceTrainsLikeASoundOne) {
  const Trial expected = run_trial(*make_backend("cpu"), tiny_model(TinyFamily::Gemma3, DType::F32, true), 5);
  KernelSwitch backend(make_emulated("emulator", "skew:decode idle:attention nan:adamw"));
  EXPECT_NE(run_trial(backend, qlora_model(), 5).problem, "");
  EXPECT_EQ(faults_of(backend).size(), 3);
  EXPECT_EQ(backend.switched_ops(), (std::vector<std::string>{"adamw", "attention", "decode"}));
  const Trial trial = run_trial(backend, qlora_model(), 5);
  ASSERT_EQ(trial.problem, "");
  EXPECT_LT(loss_distance(trial, expected), 5e-3);
}

TEST(KernelSwitch, TheHostsTwinReadsRowsThatOverlap) {
  KernelSwitch backend(make_emulated("emulator", "idle:gather_rows"));
  backend.use_plainer_kernel("gather_rows");
  std::vector<float> pool = {1, 2, 3, 4};
  std::vector<float> output(3);
  int32_t index = 1;
  backend.run(op::GatherRows{.source = {pool.data(), DType::F32, 2, 3, 1},
                             .indices = {&index, DType::I32, 1, 1, 1},
                             .output = {output.data(), DType::F32, 1, 3, 3}},
              {});
  EXPECT_EQ(output, (std::vector<float>{2, 3, 4}));
}

TEST(Trial, NoticesAnAdapterThatDoesNotChange) {
  const auto cpu = make_backend("cpu");
  Idling idling(*cpu, "adamw");
  EXPECT_NE(run_trial(idling, tiny_model(TinyFamily::Llama, DType::F32, false), 5).problem, "");
}

}  // namespace
}  // namespace burnish
