#include "weights/peft_adapter.h"

#include <limits>

#include "support/testing.h"
#include "weights/configs.h"
#include "weights/stored_model.h"

namespace burnish {
namespace {

class PeftAdapterTest : public testing::Test {
 protected:
  ModelSpec spec_with(const Lora& lora) const { return {.decoder = model.decoder, .adapters = lora.specs()}; }

  /// Rank 8 on each q_proj and v_proj, which is PEFT's default.
  TestTensors default_tensors(const NameLayout& layout = kTextLayout) const {
    return tensors_of(spec_with(choose_lora(model, {.rank = 8, .alpha = 8, .target_modules = ".*[qv]_proj"})), layout,
                      true);
  }

  /// `more` starts with a comma.
  PeftAdapter open(const TestTensors& tensors, std::string_view more = "", DType dtype = DType::F32) {
    folder.write("adapter_config.json", fmt::format(R"({{"peft_type": "LORA"{}}})", more));
    save_tensors(folder.path() / "adapter_model.safetensors", tensors, dtype);
    return reopen();
  }

  PeftAdapter reopen() {
    return {folder.path(), model, [this](const std::string& line) { notices += line; }};
  }

  TemporaryFolder folder;
  ModelConfig model = tiny_config("llama");
  std::string notices;
};

TEST_F(PeftAdapterTest, ReadsGemmaAdaptersUnderEachNameAndSavesTheCurrentOne) {
  model = tiny_config("gemma3");
  for (const NameLayout& layout : kNameLayouts) {
    TestTensors tensors = default_tensors(layout);
    tensors["base_model.model.vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.lora_A.weight"] = {{1}, {1}};
    const PeftAdapter adapter = open(tensors, "", DType::BF16);
    EXPECT_NO_THROW(adapter.check_can_be_trained());
    ModelOnHost host(spec_with(adapter.lora()));
    adapter.load(host.decoder.parameters(), host.backend);

    FileSet files(folder.path());
    add_peft_adapter(files, model, {.name = "owner/model"}, adapter.lora(), host.decoder.parameters(), host.backend);
    files.commit();

    EXPECT_TRUE(Safetensors::open_file(folder.path() / "adapter_model.safetensors")
                    .find("base_model.model.model.language_model.layers.0.self_attn.q_proj.lora_A.weight"));
    EXPECT_EQ(reopen().lora(), adapter.lora());
    ModelOnHost again(spec_with(adapter.lora()));
    reopen().load(again.decoder.parameters(), again.backend);
    EXPECT_TRUE(again.holds(default_tensors(), kTextLayout));
  }
}

TEST_F(PeftAdapterTest, HonoursPatternsExclusionsAndLayers) {
  const Lora expected{.modules = {{{1, paths::kQuery}, 4, 16}, {{1, paths::kValue}, 2, 16}, {{1, paths::kUp}, 4, 0.5}},
                      .rslora = true,
                      .dropout = 0.25};
  const PeftAdapter adapter = open(tensors_of(spec_with(expected), kTextLayout, true), R"(,
      "r": 4, "lora_alpha": 16, "use_rslora": true, "lora_dropout": 0.25, "layers_to_transform": 1,
      "target_modules": ["q_proj", "k_proj", "v_proj", "up_proj", "fc1"], "exclude_modules": ".*k_proj",
      "rank_pattern": {"v_proj": 2, "proj": 3}, "alpha_pattern": {"^model.layers.1.mlp.up_proj": 0.5},
      "use_dora": false, "loftq_config": {}, "modules_to_save": null, "colour": "red")");
  EXPECT_EQ(adapter.lora(), expected);
  EXPECT_EQ(notices, "adapter_config.json: `colour` is unknown, and has no effect");

  const Json written = make_peft_config(expected, model, {});
  const Lora read = parse_peft_config(JsonField(written, "written"), model.decoder, kTextLayout, {});
  EXPECT_FALSE(read.rslora);
  EXPECT_EQ(read.modules.front().alpha, 32);  // 16 / sqrt(4) is 32 / 4.
  EXPECT_EQ(read, with_plain_scale(expected));
}

TEST_F(PeftAdapterTest, RefusesVariantsByName) {
  for (const std::string setting :
       {R"("peft_type": "IA3")", R"("task_type": "SEQ_CLS")", R"("use_qalora": true)",
        R"("target_parameters": ["q_proj.weight"])", R"("bias": "all")", R"("lora_bias": true)",
        R"("modules_to_save": ["norm"])", R"("init_lora_weights": "pissa")", R"("arrow_config": {"top_k": 1})",
        R"("trainable_token_indices": [0, 0])", R"("r": 0)", R"("lora_dropout": 1)",
        R"("target_modules": ["c_attn"])"}) {
    EXPECT_TRUE(is_refused([&] { open(default_tensors(), ", " + setting); },
                           {"adapter_config.json", setting.substr(1, setting.find('"', 1) - 1)}));
  }
}

TEST_F(PeftAdapterTest, GivesTheFileAndLineOfABadExpression) {
  const std::string place = (folder.path() / "adapter_config.json:2").string();
  for (const std::string setting :
       {R"("target_modules": "(")", R"("exclude_modules": "[")", R"("rank_pattern": {"*": 2})"}) {
    EXPECT_TRUE(is_refused([&] { open(default_tensors(), ",\n" + setting); }, {place, "regular expression"}));
  }
}

TEST_F(PeftAdapterTest, RefusesTensorsThatDoNotMatchTheConfig) {
  EXPECT_TRUE(is_refused([&] { reopen(); }, {"has no adapter_config.json"}));
  TestTensors tensors = default_tensors();
  EXPECT_TRUE(is_refused([&] { open(tensors, R"(, "r": 4)"); }, {"has shape [8, 8]", "calls for [4, 8]"}));
  EXPECT_TRUE(is_refused([&] { open(tensors, R"(, "target_modules": ["q_proj"])"); }, {"v_proj.lora_A", "no place"}));
  EXPECT_TRUE(is_refused([&] { open(tensors, R"(, "target_modules": "all-linear")"); }, {"lacks", "k_proj.lora_A"}));

  tensors["base_model.model.lm_head.weight"] = {{1}, {1}};
  EXPECT_TRUE(is_refused([&] { open(tensors); }, {"lm_head.weight", "no place"}));
  tensors.rbegin()->second.values.back() = std::numeric_limits<float>::quiet_NaN();
  EXPECT_TRUE(is_refused([&] { open(tensors); }, {"v_proj.lora_B.weight` holds NaN"}));
}

}  // namespace
}  // namespace burnish
