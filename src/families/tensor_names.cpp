#include "families/tensor_names.h"

#include <algorithm>

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kAdapterPrefix = "base_model.model.";

std::string_view without(std::string_view prefix, std::string_view name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

std::string_view part_name(Part part, const LayerSpec& layer = {}) {
  switch (part) {
      // clang-format off
    case Part::Embedding:         return "embed_tokens";
    case Part::AttentionNorm:     return "input_layernorm";
    case Part::Query:             return "self_attn.q_proj";
    case Part::Key:               return "self_attn.k_proj";
    case Part::Value:             return "self_attn.v_proj";
    case Part::QueryNorm:         return "self_attn.q_norm";
    case Part::KeyNorm:           return "self_attn.k_norm";
    case Part::Output:            return "self_attn.o_proj";
    case Part::AttentionPostNorm: return "post_attention_layernorm";
    case Part::MlpNorm:           return layer.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm";
    case Part::Gate:              return "mlp.gate_proj";
    case Part::Up:                return "mlp.up_proj";
    case Part::Down:              return "mlp.down_proj";
    case Part::MlpPostNorm:       return "post_feedforward_layernorm";
    case Part::FinalNorm:         return "norm";
    case Part::Head:              return "lm_head";
    case Part::QueryKeyValue:     return "self_attn.qkv_proj";
    case Part::GateUp:            return "mlp.gate_up_proj";
    case Part::Sinks:             return "self_attn.sinks";
    case Part::Router:            return layer.mlp.experts.is_clamped ? "mlp.router" : "mlp.gate";
    case Part::ExpertGateUp:      return "mlp.experts.gate_up_proj";
    case Part::ExpertDown:        return "mlp.experts.down_proj";
      // clang-format on
  }
  fail("part {} has no name", static_cast<int>(part));
}

/// The module that holds the experts.
std::string parent_of(std::string name) { return name.erase(name.rfind('.')); }

}  // namespace

std::string module_name(const DecoderSpec& decoder, Site site, const NameLayout& layout) {
  if (site.part == Part::Head) return std::string(layout.head);
  if (site.layer == kNoLayer) return fmt::format("{}.{}", layout.decoder, part_name(site.part));
  return fmt::format("{}.layers.{}.{}", layout.decoder, site.layer,
                     part_name(site.part, decoder.layers.at(site.layer)));
}

std::string_view projection_name(Part projection) { return part_name(projection); }

std::string tensor_name(const DecoderSpec& decoder, const Parameter& parameter, const NameLayout& layout) {
  const std::string module = module_name(decoder, parameter.site, layout);
  const Part part = parameter.site.part;
  const bool is_bias = parameter.role == Role::Bias;
  if (is_of_experts(part) || part == Part::Sinks) return module + (is_bias ? "_bias" : "");  // These are no modules.
  return module + (is_bias ? ".bias" : ".weight");
}

std::string adapter_tensor_name(const ModelSpec& model, const Parameter& parameter, const NameLayout& layout) {
  const Site site = parameter.site;
  std::string module = std::string(kAdapterPrefix) + module_name(model.decoder, site, layout);
  if (is_of_experts(site.part)) {  // PEFT wraps the experts' module once for each parameter, the first one innermost.
    const bool has_down =
        std::ranges::count(model.adapters, Site{site.layer, Part::ExpertDown}, &AdapterSpec::site) > 0;
    module = parent_of(module) + (site.part == Part::ExpertGateUp && has_down ? ".base_layer" : "");
  }
  switch (parameter.role) {
      // clang-format off
    case Role::LoraA:      return module + ".lora_A.weight";
    case Role::LoraB:      return module + ".lora_B.weight";
    case Role::Magnitudes: return module + ".lora_magnitude_vector";
    case Role::TokenRows:  return module + ".token_adapter.trainable_tokens_delta";
    default:               return module + ".weight";
      // clang-format on
  }
}

Shape stored_shape(const DecoderSpec& decoder, const Parameter& parameter) {
  const auto& [site, role, value, gradient, working] = parameter;
  if (is_of_experts(site.part)) {
    const int64_t experts = decoder.layers[site.layer].mlp.experts.count;
    if (role == Role::Weight) return {experts, value.rows / experts, value.columns};
    return role == Role::LoraB ? Shape{value.columns, value.rows} : Shape{value.rows, value.columns};
  }
  const bool is_vector =
      role == Role::Bias || role == Role::Magnitudes || is_norm(site.part) || site.part == Part::Sinks;
  return is_vector ? Shape{value.columns} : Shape{value.rows, value.columns};
}

std::vector<TensorPiece> pieces_of(const DecoderSpec& decoder, const Parameter& parameter, const Safetensors& file,
                                   const NameLayout& layout) {
  const TensorPiece whole{tensor_name(decoder, parameter, layout), stored_shape(decoder, parameter)};
  if (whole.shape.size() < 3 || decoder.layers[parameter.site.layer].mlp.experts.inputs_first ||
      file.find(whole.name) != nullptr)
    return {whole};
  const auto projections = parameter.site.part == Part::ExpertDown ? std::vector{"down"} : std::vector{"gate", "up"};
  const int64_t rows = whole.shape[1] / std::ssize(projections);
  std::vector<TensorPiece> pieces;
  for (int64_t expert = 0; expert < whole.shape[0]; ++expert) {
    for (const char* projection : projections) {
      pieces.push_back({fmt::format("{}.{}.{}_proj.weight", parent_of(whole.name), expert, projection),
                        {rows, whole.shape[2]},
                        std::ssize(pieces) * rows});
    }
  }
  return pieces;
}

NameLayout find_layout(const Safetensors& file) {
  for (const auto& [name, tensor] : file.tensors()) {
    for (const NameLayout& layout : kNameLayouts) {
      if (without(kAdapterPrefix, name).starts_with(fmt::format("{}.layers.", layout.decoder))) return layout;
    }
  }
  return kTextLayout;
}

std::string_view without_adapter_prefix(std::string_view name) { return without(kAdapterPrefix, name); }

std::string plain_name(std::string_view name) {
  if (is_vision_tensor(name)) {
    name = without("model.", name);
    constexpr std::string_view kOldTower = "vision_tower.vision_model.";
    return name.starts_with(kOldTower) ? fmt::format("vision_tower.{}", without(kOldTower, name)) : std::string(name);
  }
  for (const NameLayout& layout : {kMultimodalLayout, kOriginalMultimodalLayout}) {
    if (name.starts_with(layout.decoder))
      return fmt::format("{}{}", kTextLayout.decoder, without(layout.decoder, name));
    if (name.starts_with(layout.head)) return fmt::format("{}{}", kTextLayout.head, without(layout.head, name));
  }
  return std::string(name);
}

bool is_vision_tensor(std::string_view name) {
  name = without("model.", without(kAdapterPrefix, name));
  return name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector.");
}

}  // namespace burnish
