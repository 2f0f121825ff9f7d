#include "weights/gguf/architecture.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace burnish::gguf {
namespace {

/// A tensor that is no module has its whole name here.
constexpr Rename kUsualNames[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv"},
    {"conv.out_proj", "shortconv.out_proj"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
};

bool has_only(op::Activation activation, const DecoderSpec& decoder) {
  const auto has_it = [=](const auto& branch) { return branch.get().activation == activation; };
  return std::ranges::all_of(decoder.all<MlpSpec>(), has_it) && std::ranges::all_of(decoder.all<ExpertsSpec>(), has_it);
}

}  // namespace

Architecture::Architecture(const ModelConfig& model, std::string config_path)
    : GgufArchitecture(model.family->gguf), source(std::move(config_path)) {
  if (name.empty()) {
    refuse("{}: Burnish cannot write a model of type {} as GGUF; convert it with llama.cpp's convert_hf_to_gguf.py",
           source, model.model_type);
  }
  const DecoderSpec& decoder = model.decoder;
  if (decoder.all<AttentionSpec>().empty()) reject("`layer_types` has no attention, which llama.cpp needs");
  if (!has_only(activation, decoder))
    reject(fmt::format("the MLP's activation is not the one that llama.cpp has for {}", name));
  for (const AttentionSpec& attention : decoder.all<AttentionSpec>()) {
    if (attention.output_bias && !biases)
      reject(fmt::format("`attention_bias` is true, which llama.cpp lacks for {}", name));
    if (heads_fill_width && attention.query_width() != decoder.width)
      reject(fmt::format("`head_dim` times the heads is not `hidden_size`, which llama.cpp needs for {}", name));
  }
  if (!biases && std::ranges::any_of(decoder.all<MlpSpec>(), &MlpSpec::bias))
    reject(fmt::format("`mlp_bias` is true, which llama.cpp lacks for {}", name));
  if (const RopeSpec& rope = decoder.ropes.at(0); !ollama_sharpens_yarn && rope.origin.kind == RopeKind::Yarn)
    rope_scale_in_gains = rope.scale;
  if (extras != nullptr) own = extras(decoder);
  if (!own.unsupported_reason.empty()) reject(own.unsupported_reason);
}

std::string Architecture::key(std::string_view setting) const { return fmt::format("{}.{}", name, setting); }

std::string Architecture::name_of(Site site, Role role) const {
  const bool is_module = site.path.kind() != Path::Kind::Vector && !site.is_buffer();
  const std::string_view ending = !is_module ? "" : (role == Role::Bias ? ".bias" : ".weight");
  for (const std::span<const Rename> table : {names, std::span<const Rename>(kUsualNames)}) {
    const auto found = std::ranges::find(table, site.path.name(), &Rename::ours);
    if (found == table.end()) continue;
    return fmt::format("{}{}{}", site.layer == kNoLayer ? "" : fmt::format("blk.{}.", site.layer), found->theirs,
                       ending);
  }
  fail("{} has no name in GGUF", site.path.name());
}

void Architecture::reject(std::string_view reason) const { refuse("{}: {}; use another runtime", source, reason); }

}  // namespace burnish::gguf
