#include "families/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "families/name_pattern.h"
#include "families/tensor_names.h"

namespace burnish {
namespace {

std::vector<NamePattern> target_patterns(const LoraSettings& settings) {
  const auto* regex = std::get_if<std::string>(&settings.target_modules);
  std::vector<NamePattern> patterns;
  bool all = settings.target_linear;
  for (const std::string& text : regex != nullptr ? std::vector{*regex} : std::get<0>(settings.target_modules)) {
    if (text == "all-linear") {
      all = true;
    } else {
      const auto reject = [source = settings.targets_source](std::string_view problem) {
        refuse("{} {}", source, problem);
      };
      patterns.push_back(regex != nullptr ? NamePattern::regex(text, reject) : NamePattern::suffix(text));
    }
  }
  if (all) {
    for (const Part part : kProjections) patterns.push_back(NamePattern::suffix(std::string(projection_name(part))));
  }
  return patterns;
}

/// A multimodal model answers to both of the names that transformers has given its modules.
bool matches(const NamePattern& pattern, const ModelConfig& config, Site site) {
  const auto under = [&](const NameLayout& layout) {
    return pattern.matches(module_name(config.decoder, site, layout));
  };
  return config.multimodal ? under(kMultimodalLayout) || under(kOriginalMultimodalLayout) : under(kTextLayout);
}

std::vector<Site> find_targets(const NamePattern& pattern, const ModelConfig& config, std::string_view source) {
  const NameLayout& layout = current_layout(config.multimodal);
  for (const Site site : {Site{.part = Part::Embedding}, Site{.part = Part::Head}}) {
    if (!matches(pattern, config, site)) continue;
    refuse("{}: `{}` matches {}, but Burnish adapts only the attention and MLP projections; leave it out", source,
           pattern.text(), module_name(config.decoder, site, layout));
  }
  std::vector<Site> sites = projection_sites(config.decoder);
  std::erase_if(sites, [&](Site site) { return !matches(pattern, config, site); });
  if (sites.empty()) {
    refuse(
        "{}: `{}` matches no projection of the text model; list some of q_proj, k_proj, v_proj, o_proj, gate_proj, "
        "up_proj and down_proj, or give one regular expression for whole names such as {}",
        source, pattern.text(), module_name(config.decoder, {0, Part::Query}, layout));
  }
  return sites;
}

}  // namespace

std::vector<AdapterSpec> Lora::specs() const {
  std::vector<AdapterSpec> result;
  result.reserve(modules.size());
  for (const auto& [site, rank, alpha] : modules) {
    const double divisor = rslora ? std::sqrt(rank) : static_cast<double>(rank);
    result.push_back({.site = site, .rank = rank, .scale = static_cast<float>(alpha / divisor)});
  }
  return result;
}

Lora choose_lora(const ModelConfig& config, const LoraSettings& settings) {
  if (settings.rank < 1 || settings.rank > kMaxLoraRank) {
    refuse("`lora_r` is {}; give a rank from 1 to {}", settings.rank, kMaxLoraRank);
  }
  const int64_t layer_count = std::ssize(config.decoder.layers);
  for (const int64_t layer : settings.layers) {
    if (layer < 0 || layer >= layer_count) {
      refuse("{}: the model has no layer {}; give numbers from 0 to {}", settings.layers_source, layer,
             layer_count - 1);
    }
  }
  const auto is_left_out = [&](Site site) {
    return !settings.layers.empty() && std::ranges::count(settings.layers, site.layer) == 0;
  };

  std::set<Site> chosen;
  for (const NamePattern& pattern : target_patterns(settings)) {
    std::vector<Site> sites = find_targets(pattern, config, settings.targets_source);
    std::erase_if(sites, is_left_out);
    if (sites.empty()) {
      refuse("{}: leaves out all that the target `{}` matches; change one of them", settings.layers_source,
             pattern.text());
    }
    chosen.insert(sites.begin(), sites.end());
  }
  if (chosen.empty())
    refuse("{}: names no module; list some, or set `lora_target_linear: true`", settings.targets_source);

  Lora lora{.rslora = settings.rslora, .dropout = settings.dropout, .saved = settings.saved};
  for (const Site site : chosen) lora.modules.push_back({.site = site, .rank = settings.rank, .alpha = settings.alpha});
  return lora;
}

ModelSpec Lora::applied_to(const DecoderSpec& decoder) const {
  ModelSpec model{.decoder = decoder, .adapters = specs(), .dropout = static_cast<float>(dropout)};
  for (const Part part : saved) model.trained.emplace(Site{.part = part}, Role::Weight);
  if (!saved.empty()) model.decoder.tied_head = false;
  return model;
}

std::optional<Part> part_to_save(std::string_view name) {
  for (const Part part : {Part::Embedding, Part::Head}) {
    for (const NameLayout& layout : kNameLayouts) {
      if (NamePattern::suffix(std::string(name)).matches(module_name({}, {.part = part}, layout))) return part;
    }
  }
  return std::nullopt;
}

std::vector<Site> projection_sites(const DecoderSpec& decoder) {
  std::vector<Site> sites;
  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    for (const Part part : kProjections) sites.push_back({layer, part});
  }
  return sites;
}

}  // namespace burnish
