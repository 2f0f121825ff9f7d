// Mistral is Llama with a sliding window.
#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_mistral(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.mlp_width = 14336, .key_heads = 8});
  decoder.ropes = {read_rope(only_rope(config), attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, mlp));
  const int64_t window = read_window(config);
  add_windows(config, window, [=](int64_t /*layer*/) { return window != op::kNoWindow; }, decoder);
  return decoder;
}

}  // namespace

extern const Family kMistral{
    .model_type = "mistral",
    .read = read_mistral,
    .default_max_positions = 131072,
    .gguf = {.name = "llama", .adjacent_pairs = true, .rope_factors = true},
};

}  // namespace burnish
