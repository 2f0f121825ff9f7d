// Mixtral is Mistral with experts.
#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_mixtral(const JsonField& config, int64_t max_positions) {
  if (is_on(config["router_jitter_noise"]))
    config["router_jitter_noise"].reject("is not 0, but Burnish adds no noise to a router's input; set it to 0");
  auto [decoder, attention, mlp, layers] =
      read_sizes(config, {.mlp_width = 14336, .key_heads = 8, .norm_epsilon = 1e-5});
  attention.window = read_window(config, op::kNoWindow);
  decoder.ropes = {read_rope(only_rope(config, 1e6), attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, read_experts(config, mlp, 8, 2)));
  return decoder;
}

constexpr Rename kMixtralCheckpointNames[] = {
    {".mlp.", ".block_sparse_moe."}, {".gate_proj.", ".w1."}, {".up_proj.", ".w3."}, {".down_proj.", ".w2."}};

}  // namespace

extern const Family kMixtral{
    .model_type = "mixtral",
    .read = read_mixtral,
    .default_max_positions = 131072,
    .checkpoint_names = kMixtralCheckpointNames,
    .gguf = {.name = "llama", .adjacent_pairs = true, .rope_factors = true},
};

}  // namespace burnish
