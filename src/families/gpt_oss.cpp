// gpt-oss has attention sinks, a window in every other layer, and experts with a clamped GLU.
#include <algorithm>

#include "families/common_settings.h"

namespace burnish {
namespace {

DecoderSpec read_gpt_oss(const JsonField& config, int64_t max_positions) {
  if (config["swiglu_limit"].number_or(op::ClampedGlu::kLimit) != op::ClampedGlu::kLimit)
    config["swiglu_limit"].reject("is not 7, the only limit that Burnish and transformers compute; correct it");
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.vocabulary = 201088,
                                                               .width = 2880,
                                                               .mlp_width = 2880,
                                                               .layers = 36,
                                                               .query_heads = 64,
                                                               .key_heads = 8,
                                                               .head_size = 64,
                                                               .norm_epsilon = 1e-5});
  read_attention_bias(config, attention, true);
  attention.sinks = paths::kSinks;
  ExpertsSpec experts = read_experts(config, mlp, 128, 4);
  experts.bias = experts.is_clamped = experts.inputs_first = true;
  experts.router = Path("mlp.router");

  const Json yarn = Json::Object{
      {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}};
  RopeFields rope = only_rope(config, 150000);
  if (!rope.parameters && !config["rope_scaling"]) rope.parameters = JsonField(yarn, "gpt-oss's default RoPE");
  decoder.ropes = {read_rope(rope, attention.head_size, max_positions)};
  decoder.layers.assign(layers, pre_norm_layer(attention, experts));
  add_windows(config, read_window(config, 128), [](int64_t layer) { return layer % 2 == 0; }, decoder);
  return decoder;
}

constexpr Rename kGptOssGgufNames[] = {{"post_attention_layernorm", "post_attention_norm"},
                                       {"mlp.router", "ffn_gate_inp"}};

GgufExtras gpt_oss_extras(const DecoderSpec& decoder) {
  const auto attention = decoder.all<AttentionSpec>();
  if (std::ranges::all_of(attention, &AttentionSpec::output_bias) && attention[0].get().slides() && !decoder.tied_head)
    return {};
  return {.unsupported_reason =
              "llama.cpp's gpt-oss needs `attention_bias`, a first layer that slides, and no `tie_word_embeddings`"};
}

}  // namespace

extern const Family kGptOss{
    .model_type = "gpt_oss",
    .read = read_gpt_oss,
    .default_max_positions = 131072,
    .gguf =
        {.name = "gpt-oss", .biases = true, .window_period = 2, .names = kGptOssGgufNames, .extras = gpt_oss_extras},
};

}  // namespace burnish
