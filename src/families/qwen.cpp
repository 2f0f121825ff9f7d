// Qwen2 adds biases to queries, keys and values. Dense Qwen3 has norms on their heads instead.
#include "families/common_settings.h"

namespace burnish {
namespace {

/// The layers from `max_window_layers` on may slide.
DecoderSpec stack(const JsonField& config, int64_t max_positions, const Sizes& sizes) {
  DecoderSpec decoder = sizes.decoder;
  decoder.ropes = {read_rope(only_rope(config), sizes.attention.head_size, max_positions)};
  decoder.layers.assign(sizes.layers, pre_norm_layer(sizes.attention, sizes.mlp));
  const int64_t window = config["use_sliding_window"].boolean_or(false) ? read_window(config) : op::kNoWindow;
  const int64_t first_sliding = config["max_window_layers"].integer_or(28);
  add_windows(
      config, window, [=](int64_t layer) { return window != op::kNoWindow && layer >= first_sliding; }, decoder);
  return decoder;
}

DecoderSpec read_qwen2(const JsonField& config, int64_t max_positions) {
  Sizes sizes = read_sizes(config, {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32});
  sizes.attention.qkv_bias = true;
  return stack(config, max_positions, sizes);
}

DecoderSpec read_qwen3(const JsonField& config, int64_t max_positions) {
  Sizes sizes = read_sizes(config, {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32, .head_size = 128});
  read_attention_bias(config, sizes.attention);
  sizes.attention.qk_norm = QkNorm::EachHead;
  return stack(config, max_positions, sizes);
}

}  // namespace

extern const Family kQwen2{
    .model_type = "qwen2",
    .read = read_qwen2,
    .default_max_positions = 32768,
    .gguf = {.name = "qwen2", .heads_fill_width = true},
};

extern const Family kQwen3{
    .model_type = "qwen3",
    .read = read_qwen3,
    .default_max_positions = 32768,
    .gguf = {.name = "qwen3", .ollama_takes_adapters = false, .ollama_sharpens_yarn = false},
};

}  // namespace burnish
