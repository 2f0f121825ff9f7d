#include "weights/lora.h"

#include "nn/parameters.h"
#include "support/testing.h"
#include "weights/configs.h"

namespace burnish {
namespace {

using Names = std::vector<std::string>;
using Sites = std::vector<Site>;

Sites sites_for(LoraSettings settings, std::string_view model_type = "llama") {
  settings.rank = 4;
  Sites sites;
  for (const Lora::Module& module : choose_lora(tiny_config(model_type), settings).modules)
    sites.push_back(module.site);
  return sites;
}

TEST(Lora, Gemma3At4BAndRank32LeavesTheVisionTowerAlone) {
  const ModelConfig config = gemma3_4b_config();
  const Lora lora = choose_lora(config, {.rank = 32, .alpha = 16, .target_linear = true});
  EXPECT_EQ(trainable_count({.decoder = config.decoder, .adapters = lora.specs()}), 59'604'992);
}

TEST(Lora, ScalesByTheRankOrItsRoot) {
  LoraSettings settings{.rank = 16, .alpha = 8, .target_linear = true};
  EXPECT_EQ(choose_lora(tiny_config("llama"), settings).specs().at(0).scale, 0.5F);
  settings.rslora = true;
  EXPECT_EQ(choose_lora(tiny_config("llama"), settings).specs().at(0).scale, 2);
}

TEST(Lora, MatchesSuffixesOrOneRegex) {
  EXPECT_EQ(sites_for({.target_modules = Names{"1.mlp.up_proj", "q_proj"}}),
            (Sites{{0, paths::kQuery}, {1, paths::kQuery}, {1, paths::kUp}}));
  EXPECT_EQ(sites_for({.target_modules = R"(.*\.0\..*\.(v|down)_proj)"}),
            (Sites{{0, paths::kValue}, {0, paths::kDown}}));
  EXPECT_EQ(sites_for({.target_modules = Names{"o_proj"}, .layers = {1}}), (Sites{{1, paths::kOutput}}));
  EXPECT_EQ(sites_for({.target_modules = "all-linear"}).size(), 14);
  EXPECT_EQ(sites_for({.target_linear = true, .target_modules = Names{"q_proj"}}).size(), 14);
  for (const std::string prefix : {"model.language_model", "language_model.model"}) {
    EXPECT_EQ(sites_for({.target_modules = prefix + R"(.layers.[\d]+.(mlp|self_attn).(up|q)_proj)"}, "gemma3").size(),
              4);
  }
}

TEST(Lora, LlamasNamesStandForFusedMatricesAndForExperts) {
  const Names seven = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};
  EXPECT_EQ(sites_for({.target_modules = seven}, "phi3"), sites_for({.target_linear = true}, "phi3"));
  for (const char* family : {"qwen3_moe", "gpt_oss"}) {
    EXPECT_EQ(sites_for({.target_modules = seven}, family), tiny_config(family).decoder.projection_sites());
    EXPECT_TRUE(is_refused([&] { sites_for({.dropout = 0.1, .target_modules = seven}, family); }, {"lora_dropout"}));
  }
  EXPECT_EQ(sites_for({.target_modules = Names{"w2"}}, "mixtral"),
            (Sites{{0, paths::kExpertDown}, {1, paths::kExpertDown}}));
  EXPECT_EQ(sites_for({.target_modules = Names{"w1", "w3"}}, "mixtral"),
            sites_for({.target_modules = Names{"up_proj"}}, "mixtral"));
  const LoraSettings settings{.target_modules = seven};
  EXPECT_EQ(describe_renamed_targets(settings, tiny_config("llama")), "");
  EXPECT_TRUE(describe_renamed_targets(settings, tiny_config("phi3"))
                  .ends_with("self_attn.qkv_proj for q_proj, k_proj, v_proj; mlp.gate_up_proj for gate_proj, up_proj"));
}

TEST(Lora, RefusesTargetsThatWouldDoNothing) {
  const auto refuses = [](const LoraSettings& settings, std::string_view part) {
    return is_refused([&] { sites_for(settings); }, {part});
  };
  EXPECT_TRUE(refuses({.target_modules = Names{"q_proj", "qkv_proj"}}, "`qkv_proj` matches no projection"));
  EXPECT_TRUE(refuses({.target_linear = true, .target_modules = Names{"proj"}}, "`proj` matches no projection"));
  EXPECT_TRUE(refuses({.target_modules = "q_proj"}, "model.layers.0.self_attn.q_proj"));
  EXPECT_TRUE(refuses({.target_modules = Names{"lm_head"}}, "matches lm_head"));
  EXPECT_TRUE(refuses({.target_modules = ".*"}, "matches model.embed_tokens"));
  EXPECT_TRUE(refuses({.target_modules = "(q_proj"}, "not a valid regular expression"));
  EXPECT_TRUE(refuses({.target_modules = R"((.*.*)*\d{9})"}, "simplify it"));
  EXPECT_TRUE(refuses({}, "names no module"));
  EXPECT_TRUE(refuses({.target_linear = true, .layers = {2}}, "no layer 2"));
  EXPECT_TRUE(refuses({.target_modules = Names{"0.mlp.up_proj"}, .layers = {1}}, "leaves out all"));
}

}  // namespace
}  // namespace burnish
