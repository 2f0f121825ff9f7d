// OLMo 3 has its norms after the branches, and norms over all the heads of queries and keys. Three layers in four
// slide.
#include "families/common_settings.h"

namespace burnish {
namespace {

constexpr double kTheta = 5e5;
constexpr int64_t kWindowPeriod = 4;

DecoderSpec read_olmo3(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] =
      read_sizes(config, {.vocabulary = 50304, .mlp_width = 11008, .norm_epsilon = 1e-5});
  read_attention_bias(config, attention);
  attention.qk_norm = QkNorm::AllHeads;
  decoder.layers.assign(layers, {{{.branch = attention, .post_norm = paths::kPostAttentionNorm},
                                  {.branch = mlp, .post_norm = paths::kPostMlpNorm}}});
  add_windows(config, read_window(config), [](int64_t layer) { return (layer + 1) % kWindowPeriod != 0; }, decoder);

  if (!config["rope_parameters"] && config["rope_theta"].number_or(kTheta) != kTheta) {
    config["rope_theta"].reject(
        "reaches the sliding layers in transformers 4 but not in 5; give each kind of layer its own in "
        "`rope_parameters`");
  }
  add_two_ropes(ropes_by_layer_type(config, kTheta, "rope_theta", kTheta), max_positions, decoder);
  return decoder;
}

constexpr Rename kOlmo3GgufNames[] = {{"post_attention_layernorm", "post_attention_norm"}};

GgufExtras olmo3_extras(const DecoderSpec& decoder) {
  if (decoder.ropes[0].origin.theta == decoder.ropes[1].origin.theta) return {};
  return {.unsupported_reason = "`rope_theta` differs between the layers, but llama.cpp has one for olmo2"};
}

}  // namespace

extern const Family kOlmo3{
    .model_type = "olmo3",
    .read = read_olmo3,
    .default_max_positions = 2048,
    .gguf = {.name = "olmo2",
             .heads_fill_width = true,
             .window_period = kWindowPeriod,
             .names = kOlmo3GgufNames,
             .extras = olmo3_extras},
};

}  // namespace burnish
