// Qwen3 with experts in every layer.
#include <algorithm>

#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_qwen3_moe(const JsonField& config, int64_t max_positions) {
  refuse_dense_layers(config);
  auto [decoder, attention, mlp, layers] =
      read_sizes(config, {.vocabulary = 151936, .width = 2048, .mlp_width = 6144, .layers = 24, .key_heads = 4});
  read_attention_bias(config, attention);
  attention.qk_norm = QkNorm::EachHead;
  if (config["use_sliding_window"].boolean_or(false)) attention.window = read_window(config);
  ExpertsSpec experts = read_experts(config, mlp, 128, 8);
  experts.width = read_mlp_width(config["moe_intermediate_size"], 768);
  experts.among_chosen = config["norm_topk_prob"].boolean_or(false);
  decoder.ropes = {read_rope(only_rope(config), attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, experts));
  return decoder;
}

GgufExtras qwen3_moe_extras(const DecoderSpec& decoder) {
  if (std::ranges::all_of(decoder.all<ExpertsSpec>(), &ExpertsSpec::among_chosen)) return {};
  return {.unsupported_reason = "`norm_topk_prob` is false, but llama.cpp takes it to be true"};
}

}  // namespace

extern const Family kQwen3Moe{
    .model_type = "qwen3_moe",
    .read = read_qwen3_moe,
    .default_max_positions = 32768,
    .gguf = {.name = "qwen3moe",
             .ollama_takes_adapters = false,
             .ollama_sharpens_yarn = false,
             .extras = qwen3_moe_extras},
};

}  // namespace burnish
