// Qwen3.5 and its successors mix Gated DeltaNet with gated attention. In the models with experts, every layer also has
// a shared expert. Published files hold a vision tower, and a draft layer for speculative decoding.
#include <fmt/core.h>

#include "families/common_settings.h"
#include "families/towers.h"

namespace burnish {
namespace {

DeltaNetSpec read_delta_net(const JsonField& config) {
  DeltaNetSpec spec;
  spec.key_heads = read_head_count(config["linear_num_key_heads"], 16);
  spec.value_heads = read_head_count(config["linear_num_value_heads"], 32);
  spec.key_size = read_head_size(config["linear_key_head_dim"], 128);
  spec.value_size = read_head_size(config["linear_value_head_dim"], 128);
  spec.taps = read_taps(config["linear_conv_kernel_dim"], 4);
  if (spec.value_heads % spec.key_heads != 0) {
    config["linear_num_key_heads"].reject(
        fmt::format("comes to {}, but must divide the {} value heads; correct it", spec.key_heads, spec.value_heads));
  }
  return spec;
}

template <typename Mlp>
DecoderSpec stack(const JsonField& config, int64_t max_positions, Sizes sizes, const Mlp& mlp) {
  auto& [decoder, attention, dense, layers] = sizes;
  if (dense.activation != op::Activation::Silu)
    config["hidden_act"].reject("is not silu, the only one that Burnish has after a convolution; correct it");
  decoder.norm_gain_offset = 1;
  read_attention_bias(config, attention);
  attention.qk_norm = QkNorm::EachHead;
  attention.is_gated = true;
  RopeFields rope = only_rope(config);
  rope.rotated_share = 0.25;
  rope.own_keys = kAxisRopeKeys;
  decoder.ropes = {read_rope(rope, attention.head_size, max_positions)};

  const DeltaNetSpec delta_net = read_delta_net(config);
  const int64_t period = size_or(config["full_attention_interval"], 4, op::kNoWindow);
  for (const bool is_linear :
       read_layer_types(config, layers, {"linear_attention"}, [=](int64_t layer) { return (layer + 1) % period != 0; }))
    decoder.layers.push_back(is_linear ? pre_norm_layer(delta_net, mlp) : pre_norm_layer(attention, mlp));
  return decoder;
}

DecoderSpec read_dense(const JsonField& config, int64_t max_positions) {
  const Sizes sizes = read_sizes(
      config, {.vocabulary = 248320, .mlp_width = 12288, .query_heads = 16, .key_heads = 4, .head_size = 256});
  return stack(config, max_positions, sizes, sizes.mlp);
}

DecoderSpec read_sparse(const JsonField& config, int64_t max_positions) {
  const Sizes sizes = read_sizes(
      config, {.vocabulary = 248320, .width = 2048, .layers = 40, .query_heads = 16, .key_heads = 2, .head_size = 256});
  ExpertsSpec experts = read_experts(config, sizes.mlp, 256, 8);
  experts.width = read_mlp_width(config["moe_intermediate_size"], 512);
  const int64_t shared_width = read_mlp_width(config["shared_expert_intermediate_size"], 512);
  experts.shared = {.mlp = {.width = shared_width,
                            .gate_up = {Path("mlp.shared_expert.gate_proj"), Path("mlp.shared_expert.up_proj")},
                            .down = Path("mlp.shared_expert.down_proj")},
                    .gate = Path("mlp.shared_expert_gate")};
  return stack(config, max_positions, sizes, experts);
}

bool is_of_draft_layer(std::string_view name, const DecoderSpec& /*decoder*/) { return name.starts_with("mtp."); }

constexpr Rename kQwen35GgufNames[] = {{"post_attention_layernorm", "post_attention_norm"}};

constexpr GgufArchitecture gguf_named(std::string_view name) noexcept {
  return {.name = name,
          .rope_sections = true,
          .ollama_takes_adapters = false,
          .ollama_sharpens_yarn = false,
          .names = kQwen35GgufNames};
}

constexpr std::string_view kDenseTextModels[] = {"qwen3_5_text"};
constexpr std::string_view kSparseTextModels[] = {"qwen3_5_moe_text"};

}  // namespace

extern const Family kQwen35Text{
    .model_type = "qwen3_5_text",
    .read = read_dense,
    .default_max_positions = 32768,
    .is_unused = is_of_draft_layer,
    .gguf = gguf_named("qwen35"),
};

extern const Family kQwen35MoeText{
    .model_type = "qwen3_5_moe_text",
    .read = read_sparse,
    .default_max_positions = 32768,
    .is_unused = is_of_draft_layer,
    .gguf = gguf_named("qwen35moe"),
};

extern const Family kQwen35{.model_type = "qwen3_5", .text_models = kDenseTextModels, .read_tower = read_qwen3_5_tower};
extern const Family kQwen35Moe{
    .model_type = "qwen3_5_moe", .text_models = kSparseTextModels, .read_tower = read_qwen3_5_tower};

}  // namespace burnish
