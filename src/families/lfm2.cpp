// LFM2 and LFM2.5 mix short gated convolutions with Qwen3's attention, under names of their own.
#include <algorithm>

#include "core/arithmetic.h"
#include "families/common_settings.h"

namespace burnish {
namespace {

int64_t read_own_mlp_width(const JsonField& config, int64_t stated) {
  int64_t width = read_mlp_width(config["block_ff_dim"], stated);
  if (!config["block_auto_adjust_ff_dim"].boolean_or(true)) return width;
  width = 2 * width / 3;
  const JsonField multiplier = config["block_ffn_dim_multiplier"];
  if (multiplier || multiplier.is_missing()) {  // A null one turns the rounding off too.
    const double scaled = std::min(positive_or(multiplier, 1) * static_cast<double>(width), 2.0 * kMaxMlpWidth);
    width = round_up(static_cast<int64_t>(scaled), read_mlp_width(config["block_multiple_of"], 256));
  }
  if (width < 1 || width > kMaxMlpWidth)
    config["block_auto_adjust_ff_dim"].reject(fmt::format("gives an MLP a width of {}; correct the sizes", width));
  return width;
}

DecoderSpec read(const JsonField& config, int64_t max_positions) {
  if (is_on(config["conv_bias"])) config["conv_bias"].reject("is true; use a model whose convolutions have no bias");
  auto [decoder, attention, mlp, layers] =
      read_sizes(config, {.vocabulary = 65536, .width = 2560, .mlp_width = 12288, .key_heads = 8, .tied_head = true});
  decoder.tied_head = config["tie_embedding"].boolean_or(decoder.tied_head);
  decoder.norm_epsilon = static_cast<float>(positive_or(config["norm_eps"], 1e-5));
  decoder.final_norm = Path("embedding_norm", Path::Kind::Norm);
  decoder.ropes = {read_rope(only_rope(config, 1e6), attention.head_size, max_positions)};
  attention.qk_norm = QkNorm::EachHead;
  attention.query_norm = Path("self_attn.q_layernorm", Path::Kind::Norm);
  attention.key_norm = Path("self_attn.k_layernorm", Path::Kind::Norm);
  attention.output = Path("self_attn.out_proj");
  mlp.width = read_own_mlp_width(config, mlp.width);
  mlp.gate_up = {Path("feed_forward.w1"), Path("feed_forward.w3")};
  mlp.down = Path("feed_forward.w2");
  const ConvolutionSpec convolution{.taps = read_taps(config["conv_L_cache"], 3)};

  const JsonField attending = config["full_attn_idxs"];
  std::vector<bool> convolves(layers, static_cast<bool>(attending));
  for (const JsonField& layer : one_or_many(attending)) convolves[layer.integer_in(0, layers - 1)] = false;
  for (const bool is_convolution : read_layer_types(config, layers, {"conv", "linear_attention"},
                                                    [&](int64_t layer) -> bool { return convolves[layer]; })) {
    BlockSpec mixer{.norm = Path("operator_norm", Path::Kind::Norm), .branch = attention};
    if (is_convolution) mixer.branch = convolution;
    decoder.layers.push_back({{mixer, {.norm = Path("ffn_norm", Path::Kind::Norm), .branch = mlp}}});
  }
  return decoder;
}

constexpr Rename kGgufNames[] = {
    {"embedding_norm", "token_embd_norm"},    {"operator_norm", "attn_norm"},
    {"self_attn.q_layernorm", "attn_q_norm"}, {"self_attn.k_layernorm", "attn_k_norm"},
    {"self_attn.out_proj", "attn_output"},    {"ffn_norm", "ffn_norm"},
    {"feed_forward.w1", "ffn_gate"},          {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
};

GgufExtras gguf_extras(const DecoderSpec& decoder) {
  const auto convolutions = decoder.all<ConvolutionSpec>();
  if (!convolutions.empty() && convolutions.front().get().taps > 1) return {};
  return {.unsupported_reason = "there is no convolution of two taps or more, which llama.cpp needs for lfm2"};
}

}  // namespace

extern const Family kLfm2{
    .model_type = "lfm2",
    .read = read,
    .default_max_positions = 128000,
    .gguf = {.name = "lfm2",
             .heads_fill_width = true,
             .ollama_takes_adapters = false,
             .ollama_sharpens_yarn = false,
             .names = kGgufNames,
             .extras = gguf_extras},
};

}  // namespace burnish
