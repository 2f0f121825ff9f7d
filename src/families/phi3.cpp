// Phi-3 and Phi-4 fuse the projections that share an input, and may turn only part of each head.
#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_phi3(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] =
      read_sizes(config, {.vocabulary = 32064, .width = 3072, .mlp_width = 8192, .norm_epsilon = 1e-5});
  attention.window = read_window(config, op::kNoWindow);
  attention.qkv = {paths::kQueryKeyValue};
  mlp.gate_up = {paths::kGateUp};
  RopeFields rope = only_rope(config);
  rope.is_phi = true;
  rope.rotated_share = 1;
  decoder.ropes = {read_rope(rope, attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, mlp));
  return decoder;
}

}  // namespace

extern const Family kPhi3{
    .model_type = "phi3",
    .read = read_phi3,
    .default_max_positions = 4096,
    .own_code = "modeling_phi3.Phi3ForCausalLM",
    .gguf = {.name = "phi3", .long_rope = true, .heads_fill_width = true},
};

}  // namespace burnish
