#include "weights/model_config.h"

#include <cmath>

#include "nn/decoder.h"
#include "support/testing.h"
#include "weights/configs.h"

namespace burnish {
namespace {

using Windows = std::vector<int64_t>;
constexpr int64_t kFull = op::kNoWindow;

Windows windows_of(const ModelConfig& config) {
  Windows windows;
  for (const AttentionSpec& attention : config.decoder.all<AttentionSpec>()) windows.push_back(attention.window);
  return windows;
}

int64_t count_values(const ModelConfig& config) {
  int64_t count = 0;
  for (const Parameter& parameter : list_parameters({.decoder = config.decoder})) count += parameter.value.size();
  return count;
}

TEST(ModelConfig, AChangeToRopeMayBeInEitherSpellingAndSoMayTheModel) {
  const TemporaryFolder folder;
  const auto changed = [&](std::string_view model, std::string_view change) {
    folder.write("config.json", fmt::format("{{{}}}", model));
    const Json changes = parse_json(change, "the changes");
    return read_model_config(folder.path(), *changes.get_if<Json::Object>()).decoder.ropes;
  };
  const auto ropes = [](std::string_view members) { return tiny_config("llama", members).decoder.ropes; };
  const std::string llama = R"("model_type": "llama", "head_dim": 4, )";
  const std::string linear = R"(, "rope_scaling": {"type": "linear", "factor": 2})";
  const std::string older = llama + R"("rope_theta": 500)" + linear;
  const std::string newer = llama + R"("rope_parameters": {"rope_theta": 500, "rope_type": "linear", "factor": 2})";
  for (const std::string& model : {older, newer}) {
    EXPECT_EQ(changed(model, R"({"rope_theta": 1e6})"), ropes(R"(, "rope_theta": 1e6)" + linear));
    EXPECT_EQ(changed(model, R"({"rope_scaling": null})"), ropes(R"(, "rope_theta": 500)"));
    EXPECT_EQ(changed(model, R"({"rope_parameters": {"rope_type": "default"}})"), ropes(R"(, "rope_theta": 500)"));
    EXPECT_EQ(changed(model, R"({"rope_parameters": {"rope_theta": 9}})"), ropes(R"(, "rope_theta": 9)"));
  }
  EXPECT_EQ(changed(R"("model_type": "gemma3_text", "head_dim": 4, "rope_parameters": {
                       "full_attention": {"rope_theta": 500}, "sliding_attention": {"rope_theta": 50}})",
                    R"({"rope_theta": 900})"),
            tiny_config("gemma3_text", R"(, "rope_theta": 900, "rope_local_base_freq": 50)").decoder.ropes);
}

TEST(ModelConfig, WeightsThatCannotBeReadAreKnownFromTheSmallFiles) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "gpt_oss"})");
  const auto read_with = [&](std::string_view tensor) {
    folder.write("model.safetensors.index.json",
                 fmt::format(R"({{"weight_map": {{"model.layers.0.{}": "a"}}}})", tensor));
    read_model_config(folder.path());
  };
  EXPECT_TRUE(is_refused([&] { read_with("mlp.experts.down_projs.0.weight"); }, {"Unsloth", "original release"}));
  EXPECT_TRUE(is_refused([&] { read_with("self_attn.q_proj.weight_scale"); }, {"FP8"}));
  read_with("mlp.experts.down_proj_scales");
  folder.write("hf_quant_config.json", "{}");
  EXPECT_TRUE(is_refused([&] { read_with("self_attn.q_proj.weight"); }, {"Model Optimizer"}));
}

TEST(ModelConfig, TheFilesDecideWhereOnlyTheTextModelUntiesTheHead) {
  const TemporaryFolder folder;
  const auto is_tied = [&](std::string_view type) {
    folder.write("config.json", fmt::format(R"({{"model_type": "{}", "tie_word_embeddings": true,
        "text_config": {{"tie_word_embeddings": false}}}})",
                                            type));
    return read_model_config(folder.path()).decoder.tied_head;
  };
  const auto write_file_with = [&](std::string_view tensor) {
    const std::string header =
        fmt::format(R"({{"{}": {{"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}}})", tensor);
    folder.write("model.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + "x");
  };
  EXPECT_FALSE(is_tied("mistral3"));
  EXPECT_TRUE(is_tied("gemma3"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"language_model.lm_head.weight": "a"}})");
  EXPECT_FALSE(is_tied("gemma3"));
  write_file_with("language_model.model.embed_tokens.weight");
  EXPECT_TRUE(is_tied("mistral3"));
  write_file_with("language_model.lm_head.weight");
  EXPECT_FALSE(is_tied("mistral3"));
}

TEST(ModelConfig, Llama32InBothSpellings) {
  constexpr std::string_view kSizes = R"("model_type": "llama", "vocab_size": 128256, "hidden_size": 2048,
      "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8, "tie_word_embeddings": true)";
  constexpr std::string_view kScaling = R"("rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
      "high_freq_factor": 4.0, "original_max_position_embeddings": 8192)";
  const auto four = config_with(fmt::format(R"({}, "rope_theta": 500000.0, "rope_scaling": {{{}}})", kSizes, kScaling));
  const auto five =
      config_with(fmt::format(R"({}, "rope_parameters": {{"rope_theta": 500000.0, {}}})", kSizes, kScaling));

  const std::vector<float>& frequencies = four.decoder.ropes.at(0).inverse_frequencies;
  ASSERT_EQ(frequencies.size(), 32);
  EXPECT_EQ(frequencies.front(), 1);
  EXPECT_NEAR(frequencies.back(), 9.4183e-8, 1e-12);
  EXPECT_EQ(five.decoder.ropes, four.decoder.ropes);
  EXPECT_EQ(count_values(four), 1'235'814'400);
}

TEST(ModelConfig, Gemma3TakesMostOfItsValuesFromDefaults) {
  const ModelConfig config = gemma3_4b_config();
  const DecoderSpec& decoder = config.decoder;
  EXPECT_TRUE(config.multimodal);
  EXPECT_EQ(count_values(config), 3'880'263'168);
  EXPECT_EQ(config.end_tokens, (std::vector{1, 106}));
  EXPECT_EQ(decoder.norm_gain_offset, 1);
  EXPECT_FLOAT_EQ(decoder.embedding_scale, std::sqrt(2560.0F));

  const AttentionSpec& sliding = *decoder.layers[4].find<AttentionSpec>();
  const AttentionSpec& full = *decoder.layers[5].find<AttentionSpec>();
  EXPECT_EQ(sliding.window, 1024);
  EXPECT_EQ(full.window, kFull);
  EXPECT_EQ(full.scale, 1.0F / 16);
  EXPECT_FLOAT_EQ(decoder.ropes[sliding.rope].inverse_frequencies[64], 1 / 100.0F);
  EXPECT_FLOAT_EQ(decoder.ropes[full.rope].inverse_frequencies[64], 1 / 8000.0F);

  const ModelConfig five = config_with(R"("model_type": "gemma3_text", "rope_parameters": {
      "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
      "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}})");
  EXPECT_EQ(five.decoder.ropes, decoder.ropes);
}

TEST(ModelConfig, EachFamilyHasItsOwnRuleForWindows) {
  EXPECT_EQ(windows_of(tiny_config("mistral")), (Windows{4096, 4096}));
  EXPECT_EQ(windows_of(tiny_config("mistral", R"(, "sliding_window": null)")), (Windows{kFull, kFull}));
  EXPECT_EQ(windows_of(tiny_config("qwen2", R"(, "sliding_window": 4, "max_window_layers": 1)")),
            (Windows{kFull, kFull}));
  EXPECT_EQ(
      windows_of(tiny_config("qwen3", R"(, "sliding_window": 4, "max_window_layers": 1, "use_sliding_window": true)")),
      (Windows{kFull, 4}));
  EXPECT_EQ(windows_of(tiny_config("gemma3_text", R"(, "sliding_window_pattern": 2)")), (Windows{4096, kFull}));
  EXPECT_EQ(windows_of(tiny_config("gemma3_text", R"(, "layer_types": ["full_attention", "sliding_attention"])")),
            (Windows{kFull, 4096}));
}

TEST(ModelConfig, RefusesByNameWhatItCannotCompute) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "gpt2")", "qwen3"},
      {R"("quantization_config": {"quant_method": "gptq"})", "`quantization_config`"},
      {R"("attention_dropout": 0.1)", "`attention_dropout`"},
      {R"("attn_logit_softcapping": 50)", "`attn_logit_softcapping`"},
      {R"("final_logit_softcapping": 30.0)", "`final_logit_softcapping`"},
      {R"("use_bidirectional_attention": true)", "`use_bidirectional_attention`"},
      {R"("is_causal": false)", "`is_causal`"},
      {R"("auto_map": {"AutoModelForCausalLM": "mine.Model"})", "Python code"},
      {R"("hidden_act": "gelu")", "`hidden_act`"},
      {R"("partial_rotary_factor": 0.5)", "`partial_rotary_factor`"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "`rope_scaling.type`"},
      {R"("rope_scaling": {"factor": 2})", "`rope_scaling.type` is missing"},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "`rope_scaling.factor`"},
      {R"("rope_parameters": {"mrope_section": [1, 1]})", "`rope_parameters.mrope_section`"},
      {R"("rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "linear", "factor": 2})", "keep one"},
      {R"("rope_parameters": {"rope_theta": 1e6}, "rope_theta": 1e4)", "`rope_theta` disagrees"},
      {R"("layer_types": ["full_attention", "linear_attention"])", "`layer_types[1]`"},
      {R"("layer_types": ["full_attention"])", "1 entries for 2 layers"},
      {R"("layer_types": ["full_attention", "sliding_attention"])", "`sliding_window`"},
      {R"("num_key_value_heads": 3)", "`num_key_value_heads`"},
      {R"("num_attention_heads": 0)", "`num_attention_heads`"},
      {R"("head_dim": 5)", "`head_dim`"},
      {R"("num_hidden_layers": 1000000000000)", "`num_hidden_layers`"},
      {R"("vocab_size": -1)", "`vocab_size`"},
      {R"("hidden_size": "8")", "`hidden_size`"},
  };
  for (const auto& item : cases) {
    EXPECT_TRUE(is_refused([&] { tiny_config("qwen2", ", " + item.first); }, {"config.json: ", item.second}));
  }
  EXPECT_TRUE(is_refused([] { config_with(R"("model_type": "gemma3", "text_config": {"attention_dropout": 0.1})"); },
                         {"`text_config.attention_dropout`"}));
}

TEST(ModelConfig, TheLargestSizesDoNotOverflow) {
  const ModelConfig config = config_with(R"("model_type": "llama", "vocab_size": 4194304, "hidden_size": 65536,
      "intermediate_size": 262144, "num_hidden_layers": 512, "num_attention_heads": 512, "head_dim": 1024)");
  EXPECT_GT(count_values(config), int64_t{1} << 46);
}

TEST(ModelConfig, EndTokensComeFromBothFiles) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "qwen2", "eos_token_id": 9})");
  EXPECT_EQ(read_model_config(folder.path()).end_tokens, std::vector{9});
  folder.write("generation_config.json", R"({"eos_token_id": [9, 3, 99999999999]})");
  EXPECT_EQ(read_model_config(folder.path()).end_tokens, (std::vector{3, 9}));
}

}  // namespace
}  // namespace burnish
