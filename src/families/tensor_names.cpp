#include "families/tensor_names.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kAdapterPrefix = "base_model.model.";
constexpr std::string_view kTowers[] = {"vision_tower.",    "multi_modal_projector.", "visual.",     "embed_vision.",
                                        "vision_embedder.", "audio_tower.",           "embed_audio."};

/// The starts of a tower's names below `model.`, in transformers and in published files or its older releases.
constexpr Rename kTowerNames[] = {{"vision_tower.", "vision_tower.vision_model."},
                                  {"embed_vision.multimodal_embedder.", "embed_vision."},
                                  {"embed_vision.patch_", "vision_embedder.patch_"},
                                  {"embed_vision.pos_", "vision_embedder.pos_"}};

std::string_view without(std::string_view prefix, std::string_view name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

/// The module that holds the experts.
std::string parent_of(std::string name) { return name.erase(name.rfind('.')); }

Site down_of_experts(const DecoderSpec& decoder, int layer) {
  return {layer, decoder.layers[layer].find<ExpertsSpec>()->down};
}

}  // namespace

std::string renamed(std::string name, std::span<const Rename> renames) {
  for (const auto& [ours, theirs] : renames) {
    if (const size_t at = name.find(ours); at != std::string::npos) name.replace(at, ours.size(), theirs);
  }
  return name;
}

std::string module_name(Site site, const NameLayout& layout) {
  if (site.is_of_tower()) return fmt::format("model.{}", site.path.name());
  if (site.path == paths::kHead) return std::string(layout.head);
  if (site.layer == kNoLayer) return fmt::format("{}.{}", layout.decoder, site.path.name());
  return fmt::format("{}.layers.{}.{}", layout.decoder, site.layer, site.path.name());
}

std::vector<std::string> tower_spellings(const std::string& name) {
  const std::string_view prefix = name.starts_with(kAdapterPrefix) ? kAdapterPrefix : "";
  const std::string_view own = without("model.", without(kAdapterPrefix, name));
  std::vector<std::string> spellings;
  for (const std::string_view parent : {"model.", ""}) {
    spellings.push_back(fmt::format("{}{}{}", prefix, parent, own));
    for (const auto& [ours, theirs] : kTowerNames) {
      if (own.starts_with(ours))
        spellings.push_back(fmt::format("{}{}{}{}", prefix, parent, theirs, without(ours, own)));
    }
  }
  return spellings;
}

std::string tower_name_in(const Safetensors& file, const std::string& name) {
  for (const std::string& spelling : tower_spellings(name)) {
    if (file.find(spelling) != nullptr) return spelling;
  }
  return name;
}

int layer_number(Site site) {
  if (!site.is_of_tower()) return site.layer;
  const std::string_view name = site.path.name();
  int number = kNoLayer;
  for (size_t dot = name.find('.'); dot != std::string_view::npos && number == kNoLayer; dot = name.find('.', dot + 1))
    std::from_chars(name.begin() + dot + 1, name.end(), number);
  return number;
}

std::string tensor_name(const Parameter& parameter, const NameLayout& layout) {
  const std::string module = module_name(parameter.site, layout);
  const Path::Kind kind = parameter.site.path.kind();
  const bool is_bias = parameter.role == Role::Bias;
  if (kind == Path::Kind::Experts || kind == Path::Kind::Vector || kind == Path::Kind::Buffer)
    return module + (is_bias ? "_bias" : "");
  return module + (is_bias ? ".bias" : ".weight");
}

std::string adapter_tensor_name(const ModelSpec& model, const Parameter& parameter, const NameLayout& layout) {
  const Site site = parameter.site;
  std::string module = std::string(kAdapterPrefix) + module_name(site, layout);
  if (site.is_of_experts()) {  // PEFT wraps the experts' module once for each parameter, the first one innermost.
    const Site down = down_of_experts(model.decoder, site.layer);
    const bool is_inner = site != down && std::ranges::count(model.adapters, down, &AdapterSpec::site) > 0;
    module = parent_of(module) + (is_inner ? ".base_layer" : "");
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
  if (site.is_of_experts()) {
    const int64_t experts = decoder.projection_at(site).experts;
    if (role == Role::Weight) return {experts, value.rows / experts, value.columns};
    return role == Role::LoraB ? Shape{value.columns, value.rows} : Shape{value.rows, value.columns};
  }
  if (site.is_of_tower() && role == Role::Weight) {
    const auto& shapes = decoder.tower.value().stored_shapes;
    if (const auto stated = shapes.find(site.path); stated != shapes.end()) return stated->second;
  }
  if (site.path.kind() == Path::Kind::Filter) return {value.rows, 1, value.columns};
  const bool is_vector = role == Role::Bias || role == Role::Magnitudes || site.path.kind() != Path::Kind::Matrix;
  return is_vector ? Shape{value.columns} : Shape{value.rows, value.columns};
}

std::vector<TensorPiece> pieces_of(const DecoderSpec& decoder, const Parameter& parameter, const Safetensors& file,
                                   const NameLayout& layout, std::span<const Rename> other_names) {
  const auto as_stored = [&](const std::string& name) {
    if (parameter.site.is_of_tower()) return tower_name_in(file, name);
    return file.find(name) != nullptr ? name : renamed(name, other_names);
  };
  const Site site = parameter.site;
  const TensorPiece whole{as_stored(tensor_name(parameter, layout)), stored_shape(decoder, parameter)};
  const bool is_experts_weight = site.is_of_experts() && parameter.role == Role::Weight;
  if (!is_experts_weight || decoder.projection_at(site).inputs_first || file.find(whole.name) != nullptr)
    return {whole};
  const std::string parent = parent_of(module_name(site, layout));
  const auto projections =
      site == down_of_experts(decoder, site.layer) ? std::vector{"down"} : std::vector{"gate", "up"};
  const int64_t rows = whole.shape[1] / std::ssize(projections);
  std::vector<TensorPiece> pieces;
  for (int64_t expert = 0; expert < whole.shape[0]; ++expert) {
    for (const char* projection : projections) {
      pieces.push_back({as_stored(fmt::format("{}.{}.{}_proj.weight", parent, expert, projection)),
                        {rows, whole.shape[2]},
                        std::ssize(pieces) * rows});
    }
  }
  return pieces;
}

NameLayout find_layout(const Safetensors& file) {
  for (const auto& [name, tensor] : file.tensors()) {
    for (const NameLayout& layout : {kMultimodalLayout, kOriginalMultimodalLayout}) {
      if (without(kAdapterPrefix, name).starts_with(fmt::format("{}.", layout.decoder))) return layout;
    }
  }
  return kTextLayout;
}

std::string_view without_adapter_prefix(std::string_view name) { return without(kAdapterPrefix, name); }

std::string plain_name(std::string_view name) {
  if (is_vision_tensor(name)) {
    name = without("model.", name);
    for (const auto& [ours, theirs] : kTowerNames) {  // The shorter start is the one that all models can have.
      const auto [shorter, longer] = ours.size() < theirs.size() ? std::pair(ours, theirs) : std::pair(theirs, ours);
      if (name.starts_with(longer)) return fmt::format("{}{}", shorter, without(longer, name));
    }
    return std::string(name);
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
  return std::ranges::any_of(kTowers, [&](std::string_view tower) { return name.starts_with(tower); });
}

bool is_beside_tower(std::string_view name) {
  const std::string plain = plain_name(without_adapter_prefix(name));
  return plain.starts_with("audio_tower.") || plain.starts_with("embed_audio.") ||
         plain.starts_with("vision_tower.head.") || plain.ends_with(".position_ids") || plain.ends_with(".inv_freq");
}

bool is_unused_tensor(std::string_view name, const Family& family, const DecoderSpec& decoder) {
  return family.is_unused != nullptr && family.is_unused(plain_name(without_adapter_prefix(name)), decoder);
}

}  // namespace burnish
