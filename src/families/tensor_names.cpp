#include "families/tensor_names.h"

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kAdapterPrefix = "base_model.model.";

std::string_view without(std::string_view prefix, std::string_view name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

std::string_view part_name(Part part, bool post_norms) {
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
    case Part::MlpNorm:           return post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm";
    case Part::Gate:              return "mlp.gate_proj";
    case Part::Up:                return "mlp.up_proj";
    case Part::Down:              return "mlp.down_proj";
    case Part::MlpPostNorm:       return "post_feedforward_layernorm";
    case Part::FinalNorm:         return "norm";
    case Part::Head:              return "lm_head";
      // clang-format on
  }
  fail("part {} has no name", static_cast<int>(part));
}

}  // namespace

std::string module_name(const DecoderSpec& decoder, Site site, const NameLayout& layout) {
  if (site.part == Part::Head) return std::string(layout.head);
  if (site.layer == kNoLayer) return fmt::format("{}.{}", layout.decoder, part_name(site.part, false));
  return fmt::format("{}.layers.{}.{}", layout.decoder, site.layer,
                     part_name(site.part, decoder.layers.at(site.layer).post_norms));
}

std::string_view projection_name(Part projection) { return part_name(projection, false); }

std::string tensor_name(const DecoderSpec& decoder, const Parameter& parameter, const NameLayout& layout) {
  const std::string module = module_name(decoder, parameter.site, layout);
  if (parameter.role == Role::Weight) return module + ".weight";
  if (parameter.role == Role::Bias) return module + ".bias";
  return fmt::format("{}{}.lora_{}.weight", kAdapterPrefix, module, parameter.role == Role::LoraA ? 'A' : 'B');
}

std::string adapter_tensor_name(const DecoderSpec& decoder, const Parameter& parameter, const NameLayout& layout) {
  return std::string(parameter.role == Role::Weight ? kAdapterPrefix : "") + tensor_name(decoder, parameter, layout);
}

Shape stored_shape(const Parameter& parameter) {
  const bool is_vector = parameter.role == Role::Bias || part_name(parameter.site.part, false).ends_with("norm");
  return is_vector ? Shape{parameter.value.columns} : Shape{parameter.value.rows, parameter.value.columns};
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
