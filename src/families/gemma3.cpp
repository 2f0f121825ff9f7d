// Gemma 3 has a norm before and after each branch, and a RoPE of their own for the layers that slide.
#include <cmath>

#include "families/common_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

DecoderSpec read_gemma3(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.vocabulary = 262208,
                                                               .width = 2304,
                                                               .mlp_width = 9216,
                                                               .layers = 26,
                                                               .query_heads = 8,
                                                               .key_heads = 4,
                                                               .head_size = 256,
                                                               .activation_key = "hidden_activation",
                                                               .activation = op::Activation::GeluTanh,
                                                               .tied_head = true});
  decoder.embedding_scale = static_cast<float>(std::sqrt(decoder.width));
  decoder.norm_gain_offset = 1;
  read_attention_bias(config, attention);
  attention.qk_norm = QkNorm::EachHead;
  attention.scale = static_cast<float>(1 / std::sqrt(positive_or(config["query_pre_attn_scalar"], 256)));
  decoder.layers.assign(layers, {{{paths::kInputNorm, attention, paths::kPostAttentionNorm},
                                  {paths::kPreMlpNorm, mlp, paths::kPostMlpNorm}}});

  const int64_t period = size_or(config["sliding_window_pattern"], 6, op::kNoWindow);
  add_windows(config, read_window(config), [=](int64_t layer) { return (layer + 1) % period != 0; }, decoder);
  add_two_ropes(ropes_by_layer_type(config, 1e6, "rope_local_base_freq", 1e4), max_positions, decoder);
  return decoder;
}

constexpr Rename kGemma3GgufNames[] = {{"post_attention_layernorm", "post_attention_norm"}};

/// llama.cpp fixes the scale of the scores, so the queries' gains make up the difference.
GgufExtras gemma3_extras(const DecoderSpec& decoder) {
  if (decoder.ropes[0].origin.kind == RopeKind::Yarn)
    return {.unsupported_reason = "`rope_type` is yarn, which llama.cpp lacks for gemma3"};
  constexpr size_t kLayersOf27B = 62;  // llama.cpp knows that model's scale, and the model by its depth.
  const int64_t size = decoder.layers.size() == kLayersOf27B
                           ? decoder.width / decoder.in_every_layer(&AttentionSpec::query_heads)
                           : decoder.in_every_layer(&AttentionSpec::head_size);
  return {.query_gain_scale = decoder.in_every_layer(&AttentionSpec::scale) / static_cast<float>(1 / std::sqrt(size))};
}

constexpr std::string_view kGemma3TextModels[] = {"gemma3_text"};

}  // namespace

extern const Family kGemma3Text{
    .model_type = "gemma3_text",
    .read = read_gemma3,
    .default_max_positions = 131072,
    .gguf = {.name = "gemma3",
             .window_period = 6,
             .activation = op::Activation::GeluTanh,
             .ollama_takes_adapters = false,
             .names = kGemma3GgufNames,
             .extras = gemma3_extras},
};

extern const Family kGemma3{.model_type = "gemma3", .text_models = kGemma3TextModels, .read_tower = read_gemma3_tower};

}  // namespace burnish
