// LFM2 and LFM2.5 mix short gated convolutions with Qwen3's attention, under names of their own. The larger
// ones have experts after their first layers.
#include <algorithm>

#include <fmt/core.h>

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

/// With a dense MLP in every layer.
DecoderSpec read_decoder(const JsonField& config, int64_t max_positions, const Sizes& sizes) {
  if (is_on(config["conv_bias"])) config["conv_bias"].reject("is true; use a model whose convolutions have no bias");
  auto [decoder, attention, mlp, layers] = sizes;
  decoder.tied_head = config["tie_embedding"].boolean_or(decoder.tied_head);
  decoder.norm_epsilon = static_cast<float>(positive_or(config["norm_eps"], 1e-5));
  decoder.final_norm = Path("embedding_norm", Path::Kind::Norm);
  decoder.ropes = {read_rope(only_rope(config, 1e6), attention.head_size, max_positions)};
  attention.qk_norm = QkNorm::EachHead;
  attention.query_norm = Path("self_attn.q_layernorm", Path::Kind::Norm);
  attention.key_norm = Path("self_attn.k_layernorm", Path::Kind::Norm);
  attention.output = Path("self_attn.out_proj");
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

DecoderSpec read_lfm2(const JsonField& config, int64_t max_positions) {
  Sizes sizes =
      read_sizes(config, {.vocabulary = 65536, .width = 2560, .mlp_width = 12288, .key_heads = 8, .tied_head = true});
  sizes.mlp.width = read_own_mlp_width(config, sizes.mlp.width);
  return read_decoder(config, max_positions, sizes);
}

DecoderSpec read_with_experts(const JsonField& config, int64_t max_positions) {
  const Sizes sizes =
      read_sizes(config, {.vocabulary = 65536, .width = 2048, .mlp_width = 7168, .key_heads = 8, .tied_head = true});
  ExpertsSpec experts = read_experts(config, sizes.mlp, 32, 4, "num_experts");
  experts.width = read_mlp_width(config["moe_intermediate_size"], 1792);
  experts.among_chosen = config["norm_topk_prob"].boolean_or(true);
  experts.scoring = op::Scoring::Sigmoid;
  experts.weight_scale = static_cast<float>(positive_or(config["routed_scaling_factor"], 1));
  if (config["use_expert_bias"].boolean_or(true))
    experts.choice_bias = Path("feed_forward.expert_bias", Path::Kind::Buffer);
  experts.router = Path("feed_forward.gate");
  experts.gate_up = Path("feed_forward.experts.gate_up_proj", Path::Kind::Experts);
  experts.down = Path("feed_forward.experts.down_proj", Path::Kind::Experts);

  DecoderSpec decoder = read_decoder(config, max_positions, sizes);
  for (int64_t layer = std::max<int64_t>(0, config["num_dense_layers"].integer_or(2)); layer < sizes.layers; ++layer)
    decoder.layers[layer].blocks.back().branch = experts;
  return decoder;
}

constexpr Rename kLfm2CheckpointNames[] = {{".gate_proj.", ".w1."}, {".up_proj.", ".w3."}, {".down_proj.", ".w2."}};

constexpr Rename kLfm2GgufNames[] = {
    {"embedding_norm", "token_embd_norm"},
    {"operator_norm", "attn_norm"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"ffn_norm", "ffn_norm"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.gate", "ffn_gate_inp"},
    {"feed_forward.expert_bias", "exp_probs_b.bias"},
};

GgufExtras lfm2_extras(const DecoderSpec& decoder) {
  const auto convolutions = decoder.all<ConvolutionSpec>();
  if (!convolutions.empty() && convolutions.front().get().taps > 1) return {};
  return {.unsupported_reason = "there is no convolution of two taps or more, which llama.cpp needs for lfm2"};
}

GgufExtras gguf_extras_with_experts(const DecoderSpec& decoder) {
  if (!decoder.has_experts()) return {.unsupported_reason = "`num_dense_layers` leaves llama.cpp no layer of experts"};
  if (const ExpertsSpec& experts = decoder.all<ExpertsSpec>().front();
      !experts.choice_bias || !experts.among_chosen || experts.weight_scale != 1) {
    return {
        .unsupported_reason =
            "`use_expert_bias`, `norm_topk_prob` or `routed_scaling_factor` is not the default, as llama.cpp needs"};
  }
  GgufExtras extras = lfm2_extras(decoder);
  extras.counts = {{"leading_dense_block_count", std::ssize(decoder.all<MlpSpec>())}};
  return extras;
}

constexpr GgufArchitecture gguf_named(std::string_view name, GgufExtras (*extras)(const DecoderSpec&)) noexcept {
  return {.name = name,
          .heads_fill_width = true,
          .ollama_takes_adapters = false,
          .ollama_sharpens_yarn = false,
          .names = kLfm2GgufNames,
          .extras = extras};
}

}  // namespace

extern const Family kLfm2{
    .model_type = "lfm2",
    .read = read_lfm2,
    .default_max_positions = 128000,
    .gguf = gguf_named("lfm2", lfm2_extras),
};

extern const Family kLfm2Moe{
    .model_type = "lfm2_moe",
    .read = read_with_experts,
    .default_max_positions = 128000,
    .checkpoint_names = kLfm2CheckpointNames,
    .gguf = gguf_named("lfm2moe", gguf_extras_with_experts),
};

}  // namespace burnish
