// Dense Granite is Llama with four multipliers: of the embedding, the scores, each branch's result and the logits.
#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_granite(const JsonField& config, int64_t max_positions) {
  const auto number = [&](std::string_view key) { return static_cast<float>(positive_or(config[key], 1)); };
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.mlp_width = 11008});
  read_attention_bias(config, attention);
  mlp.bias = config["mlp_bias"].boolean_or(false);
  attention.scale = number("attention_multiplier");
  LayerSpec layer = pre_norm_layer(attention, mlp);
  for (BlockSpec& block : layer.blocks) block.scale = number("residual_multiplier");

  decoder.embedding_scale = number("embedding_multiplier");
  decoder.logit_scale = 1 / number("logits_scaling");
  decoder.ropes = {read_rope(only_rope(config), attention.head_size, max_positions)};
  decoder.layers.assign(layers, layer);
  return decoder;
}

GgufExtras granite_extras(const DecoderSpec& decoder) {
  return {.numbers = {{"attention.scale", decoder.in_every_layer(&AttentionSpec::scale)},
                      {"residual_scale", decoder.in_every_layer(&BlockSpec::scale)},
                      {"embedding_scale", decoder.embedding_scale},
                      {"logit_scale", 1 / decoder.logit_scale}}};
}

}  // namespace

extern const Family kGranite{
    .model_type = "granite",
    .read = read_granite,
    .default_max_positions = 2048,
    .gguf = {.name = "granite", .adjacent_pairs = true, .rope_factors = true, .biases = true, .extras = granite_extras},
};

}  // namespace burnish
