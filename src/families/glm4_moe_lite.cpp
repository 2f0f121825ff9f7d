// GLM-4.7-Flash has latent attention. After its first layer come experts with a sigmoid router, beside a shared one.
#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "families/common_settings.h"

namespace burnish {
namespace {

void read_latent(const JsonField& config, AttentionSpec& attention) {
  if (is_on(config["attention_bias"])) config["attention_bias"].reject("is true; use a model without it");
  if (!config["q_lora_rank"] && !config["q_lora_rank"].is_missing())
    config["q_lora_rank"].reject("is null; use a model whose queries have a low rank too");
  if (attention.key_heads != attention.query_heads)
    config["num_key_value_heads"].reject("must equal `num_attention_heads` in latent attention; correct it");
  LatentSpec& latent = attention.latent.emplace();
  latent.query_rank = read_mlp_width(config["q_lora_rank"], 768);
  latent.key_rank = read_mlp_width(config["kv_lora_rank"], 512);
  latent.rotated = read_head_size(config["qk_rope_head_dim"], 64);
  latent.adjacent_pairs = config["rope_interleave"].boolean_or(true);
  latent.norm_epsilon = 1e-6F;  // transformers does not give these two norms `rms_norm_eps`.
  attention.head_size = latent.rotated + read_head_size(config["qk_nope_head_dim"], 192);
  attention.scale = static_cast<float>(1 / std::sqrt(attention.head_size));
  if (read_head_size(config["v_head_dim"], 256) != attention.head_size) {
    config["v_head_dim"].reject(
        fmt::format("is not {}, the size of a key; use a model whose keys and values are alike", attention.head_size));
  }
}

ExpertsSpec read_own_experts(const JsonField& config, const MlpSpec& mlp) {
  if (config["n_group"].integer_or(1) != config["topk_group"].integer_or(1))
    config["n_group"].reject("differs from `topk_group`; use a model that chooses among all its experts");
  ExpertsSpec experts = read_experts(config, mlp, 64, 4, "n_routed_experts");
  experts.width = read_mlp_width(config["moe_intermediate_size"], 1536);
  experts.among_chosen = config["norm_topk_prob"].boolean_or(true);
  experts.scoring = op::Scoring::Sigmoid;
  experts.weight_scale = static_cast<float>(positive_or(config["routed_scaling_factor"], 1.8));
  experts.choice_bias = Path("mlp.gate.e_score_correction_bias", Path::Kind::Buffer);
  const int64_t shared = size_or(config["n_shared_experts"], 1, kMaxMlpWidth / experts.width);
  experts.shared = {.mlp = {.width = shared * experts.width,
                            .activation = mlp.activation,
                            .gate_up = {Path("mlp.shared_experts.gate_proj"), Path("mlp.shared_experts.up_proj")},
                            .down = Path("mlp.shared_experts.down_proj")}};
  return experts;
}

DecoderSpec read_glm(const JsonField& config, int64_t max_positions) {
  auto [decoder, attention, mlp, layers] = read_sizes(config, {.vocabulary = 154880,
                                                               .width = 2048,
                                                               .mlp_width = 10240,
                                                               .layers = 47,
                                                               .query_heads = 20,
                                                               .key_heads = 20,
                                                               .head_size = 64,
                                                               .norm_epsilon = 1e-5});
  read_latent(config, attention);
  for (const JsonField& sharpening :
       {config["rope_parameters"]["mscale_all_dim"], config["rope_scaling"]["mscale_all_dim"]}) {
    if (is_on(sharpening)) sharpening.reject("also scales the scores in this family, which Burnish lacks; remove it");
  }
  decoder.ropes = {read_rope(only_rope(config), attention.latent.value().rotated, max_positions)};

  const ExpertsSpec experts = read_own_experts(config, mlp);
  const int64_t dense = config["first_k_dense_replace"].integer_or(1);
  for (const bool is_dense : read_layer_kinds(config["mlp_layer_types"], layers, "sparse", {"dense"},
                                              [=](int64_t layer) { return layer < dense; }))
    decoder.layers.push_back(is_dense ? pre_norm_layer(attention, mlp) : pre_norm_layer(attention, experts));
  return decoder;
}

/// The draft layer for speculative decoding follows the last one.
bool is_of_glm_draft_layer(std::string_view name, const DecoderSpec& decoder) {
  return name.starts_with(fmt::format("model.layers.{}.", decoder.layers.size()));
}

constexpr Rename kGlmGgufNames[] = {
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
};

/// llama.cpp runs it as a DeepSeek 2, and takes one of 26 or 27 layers for the kind whose queries have no low rank.
GgufExtras glm_extras(const DecoderSpec& decoder) {
  const auto is_dense = [](const LayerSpec& layer) { return layer.find<MlpSpec>() != nullptr; };
  if (!decoder.has_experts() || !std::ranges::is_partitioned(decoder.layers, is_dense))
    return {.unsupported_reason = "`mlp_layer_types` is not dense layers and then sparse ones, as llama.cpp needs"};
  if (decoder.layers.size() == 26 || decoder.layers.size() == 27)
    return {.unsupported_reason = "`num_hidden_layers` is 26 or 27, which llama.cpp takes for another model"};
  if (!decoder.in_every_layer(&AttentionSpec::latent).value().adjacent_pairs)
    return {.unsupported_reason = "`rope_interleave` is false, but llama.cpp takes it to be true"};
  if (decoder.ropes[0].origin.kind != RopeKind::Plain)
    return {.unsupported_reason = "`rope_type` is not default, and llama.cpp would scale the scores as DeepSeek's"};
  const ExpertsSpec& experts = decoder.all<ExpertsSpec>().front();
  return {.counts = {{"leading_dense_block_count", std::ranges::count_if(decoder.layers, is_dense)},
                     {"expert_shared_count", experts.shared.value().mlp.width / experts.width}}};
}

}  // namespace

extern const Family kGlm4MoeLite{
    .model_type = "glm4_moe_lite",
    .read = read_glm,
    .default_max_positions = 202752,
    .is_unused = is_of_glm_draft_layer,
    .mlp_names_mean_experts = true,
    .gguf = {.name = "deepseek2", .names = kGlmGgufNames, .extras = glm_extras},
};

}  // namespace burnish
