// Llama 2 and 3, and the many models of their shape, such as SmolLM2.
#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_llama(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.mlp_width = 11008});
  read_attention_bias(config, attention);
  mlp.bias = config["mlp_bias"].boolean_or(false);
  decoder.ropes = {read_rope(only_rope(config), attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, mlp));
  return decoder;
}

}  // namespace

extern const Family kLlama{
    .model_type = "llama",
    .read = read_llama,
    .default_max_positions = 2048,
    .gguf = {.name = "llama", .adjacent_pairs = true, .rope_factors = true, .biases = true},
};

}  // namespace burnish
