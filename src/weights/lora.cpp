#include "weights/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "families/tensor_names.h"
#include "weights/name_pattern.h"

namespace burnish {
namespace {

/// Llama's names, which most configs list, for the matrices that other families fuse or give to experts.
constexpr std::pair<std::string_view, Part> kUsualNames[] = {
    {"q_proj", Part::QueryKeyValue}, {"k_proj", Part::QueryKeyValue}, {"v_proj", Part::QueryKeyValue},
    {"gate_proj", Part::GateUp},     {"up_proj", Part::GateUp},       {"gate_proj", Part::ExpertGateUp},
    {"up_proj", Part::ExpertGateUp}, {"down_proj", Part::ExpertDown}};

/// The places that such a name stands for in this model. None if the model has the name itself.
std::vector<Site> sites_meant_by(std::string_view target, const DecoderSpec& decoder) {
  std::vector<Site> sites = projection_sites(decoder);
  std::erase_if(sites, [&](Site site) { return std::ranges::count(kUsualNames, std::pair(target, site.part)) == 0; });
  return sites;
}

void check_experts_can_be_adapted(const LoraSettings& settings, std::string_view source) {
  if (settings.dropout == 0 && !settings.dora) return;
  refuse("{}: PEFT cannot load adapters on experts that have {}; remove that, or adapt attention alone", source,
         settings.dora ? "`peft_use_dora`" : "`lora_dropout`");
}

std::vector<NamePattern> target_patterns(const LoraSettings& settings, const DecoderSpec& decoder) {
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
  for (const Part part : projections_of(decoder.layers.front())) {
    if (all && !is_of_experts(part)) patterns.push_back(NamePattern::suffix(std::string(projection_name(part))));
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

std::string list_targets(const DecoderSpec& decoder) {
  std::vector<std::string_view> names;
  for (const Part part : projections_of(decoder.layers.front())) {
    if (!is_of_experts(part)) names.push_back(projection_name(part).substr(projection_name(part).find('.') + 1));
  }
  return fmt::format("{} and {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

std::vector<Site> find_targets(const NamePattern& pattern, const ModelConfig& config, std::string_view source) {
  const NameLayout& layout = current_layout(config.multimodal);
  for (const Site site : {Site{.part = Part::Embedding}, Site{.part = Part::Head}}) {
    if (!matches(pattern, config, site)) continue;
    refuse("{}: `{}` matches {}, but Burnish adapts only the attention and MLP projections; leave it out", source,
           pattern.text(), module_name(config.decoder, site, layout));
  }
  std::vector<Site> sites = projection_sites(config.decoder);
  std::erase_if(sites, [&](Site site) { return is_of_experts(site.part) || !matches(pattern, config, site); });
  if (sites.empty()) {
    const bool has_experts = config.decoder.layers.front().mlp.experts.count > 0;
    refuse(
        "{}: `{}` matches no projection of the text model; list some of {}, or give one regular expression for whole "
        "names such as {}{}",
        source, pattern.text(), list_targets(config.decoder),
        module_name(config.decoder, projection_sites(config.decoder).front(), layout),
        has_experts ? ". For the experts, set `lora_target_parameters: [experts.gate_up_proj, experts.down_proj]`"
                    : "");
  }
  return sites;
}

/// As in PEFT, `layers` does not apply to these.
void add_experts(const ModelConfig& config, const LoraSettings& settings, std::set<Site>& chosen) {
  for (const std::string& target : settings.target_parameters) {
    if (config.decoder.layers.front().mlp.experts.count == 0)
      refuse("{}: this model has no experts; name its layers in `lora_target_modules`", settings.parameters_source);
    const std::vector<Site> sites = expert_sites(target, config.decoder);
    if (sites.empty()) {
      refuse(
          "{}: `{}` names no matrix of this model's experts; give experts.gate_up_proj or experts.down_proj, and other "
          "layers in `lora_target_modules`",
          settings.parameters_source, target);
    }
    check_experts_can_be_adapted(settings, settings.parameters_source);
    chosen.insert(sites.begin(), sites.end());
  }
}

}  // namespace

bool Lora::adapts_experts() const {
  return std::ranges::any_of(modules, [](const Module& module) { return is_of_experts(module.site.part); });
}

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

  const bool is_list = std::holds_alternative<std::vector<std::string>>(settings.target_modules);
  std::set<Site> chosen;
  for (const NamePattern& pattern : target_patterns(settings, config.decoder)) {
    std::vector<Site> sites = is_list ? sites_meant_by(pattern.text(), config.decoder) : std::vector<Site>{};
    if (sites.empty()) sites = find_targets(pattern, config, settings.targets_source);
    if (is_of_experts(sites.front().part)) check_experts_can_be_adapted(settings, settings.targets_source);
    std::erase_if(sites, is_left_out);
    if (sites.empty()) {
      refuse("{}: leaves out all that the target `{}` matches; change one of them", settings.layers_source,
             pattern.text());
    }
    chosen.insert(sites.begin(), sites.end());
  }
  add_experts(config, settings, chosen);
  if (chosen.empty())
    refuse("{}: names no module; list some, or set `lora_target_linear: true`", settings.targets_source);

  Lora lora{.rslora = settings.rslora,
            .dropout = settings.dropout,
            .saved = settings.saved,
            .dora = settings.dora,
            .tokens = settings.tokens};
  if (const std::string problem = problem_with_tokens(lora, config.decoder); !problem.empty())
    refuse("{} {}", settings.tokens_source, problem);
  for (const Site site : chosen) lora.modules.push_back({.site = site, .rank = settings.rank, .alpha = settings.alpha});
  return lora;
}

std::string describe_renamed_targets(const LoraSettings& settings, const DecoderSpec& decoder) {
  const auto* targets = std::get_if<std::vector<std::string>>(&settings.target_modules);
  if (targets == nullptr) return {};
  std::map<Part, std::vector<std::string_view>> renamed;
  for (const std::string& target : *targets) {
    if (const std::vector<Site> sites = sites_meant_by(target, decoder); !sites.empty())
      renamed[sites.front().part].push_back(target);
  }
  std::string text;
  for (const auto& [part, names] : renamed) {
    text +=
        fmt::format("{} {} for {}", text.empty() ? settings.targets_source + ": in this model, the adapter is on" : ";",
                    projection_name(part), fmt::join(names, ", "));
  }
  return text;
}

ModelSpec Lora::applied_to(const DecoderSpec& decoder) const {
  ModelSpec model{.decoder = decoder,
                  .adapters = specs(),
                  .dropout = static_cast<float>(dropout),
                  .dora = dora,
                  .trained_tokens = tokens};
  for (const Part part : saved) model.trained.emplace(Site{.part = part}, Role::Weight);
  if (!saved.empty()) model.decoder.tied_head = false;
  return model;
}

std::string problem_with_tokens(const Lora& lora, const DecoderSpec& decoder) {
  for (const auto& [part, tokens] : lora.tokens) {
    if (lora.saved.contains(part) || (decoder.tied_head && !lora.saved.empty()))
      return "cannot have rows trained alone in a matrix that is trained whole, or is tied to one; save both "
             "`embed_tokens` and `lm_head`, or neither";
    if (decoder.tied_head && part == Part::Head)
      return "names the head, which is tied to the embedding; name that alone";
    const std::set distinct(tokens.begin(), tokens.end());
    if (distinct.empty() || distinct.size() < tokens.size() || *distinct.begin() < 0 ||
        *distinct.rbegin() >= decoder.vocabulary)
      return fmt::format("must list different ids from 0 to {}", decoder.vocabulary - 1);
  }
  return {};
}

std::vector<Site> expert_sites(const std::string& target, const DecoderSpec& decoder) {
  std::vector<Site> sites = projection_sites(decoder);
  std::erase_if(sites, [&, pattern = NamePattern::suffix(target)](Site site) {
    return !is_of_experts(site.part) || !pattern.matches(module_name(decoder, site, kTextLayout));
  });
  return sites;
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
    for (const Part part : projections_of(decoder.layers[layer])) sites.push_back({layer, part});
  }
  std::ranges::sort(sites);
  return sites;
}

}  // namespace burnish
