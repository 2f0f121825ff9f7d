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

/// Llama's names, which most configs list, for the matrices that other families fuse, factor, rename or give to
/// experts. Lists that are shared between families also have the last two.
constexpr std::pair<std::string_view, std::string_view> kUsualNames[] = {{"q_proj", "qkv_proj"},
                                                                         {"k_proj", "qkv_proj"},
                                                                         {"v_proj", "qkv_proj"},
                                                                         {"q_proj", "q_a_proj"},
                                                                         {"q_proj", "q_b_proj"},
                                                                         {"k_proj", "kv_a_proj_with_mqa"},
                                                                         {"k_proj", "kv_b_proj"},
                                                                         {"v_proj", "kv_a_proj_with_mqa"},
                                                                         {"v_proj", "kv_b_proj"},
                                                                         {"o_proj", "self_attn.out_proj"},
                                                                         {"gate_proj", "gate_up_proj"},
                                                                         {"up_proj", "gate_up_proj"},
                                                                         {"down_proj", "experts.down_proj"},
                                                                         {"gate_proj", "w1"},
                                                                         {"up_proj", "w3"},
                                                                         {"down_proj", "w2"},
                                                                         {"gate_up_proj", "experts.gate_up_proj"},
                                                                         {"out_proj", "self_attn.o_proj"}};

/// Every projection that `lora_target_modules` can name.
std::vector<Site> linear_sites(const ModelConfig& config) {
  constexpr std::string_view kMlpNames[] = {"gate_proj", "up_proj", "down_proj"};
  std::vector<Site> sites = config.decoder.projection_sites();
  std::erase_if(sites, [&](Site site) {
    return site.is_of_experts() ||
           (config.family->mlp_names_mean_experts && std::ranges::count(kMlpNames, site.path.last_name()) > 0);
  });
  return sites;
}

/// The places that such a name stands for in this model, as its modules or its published files spell it. None if the
/// model has the name itself.
std::vector<Site> sites_meant_by(std::string_view target, const ModelConfig& config) {
  if (std::ranges::any_of(linear_sites(config), [&](Site site) { return site.path.last_name() == target; })) return {};
  const auto means = [&](Site site) {
    return std::ranges::any_of(kUsualNames, [&](const auto& usual) {
      const std::string published = renamed(fmt::format(".{}.", usual.first), config.family->checkpoint_names);
      return NamePattern::suffix(std::string(usual.second)).matches(site.path.name()) &&
             (usual.first == target || published == fmt::format(".{}.", target));
    });
  };
  std::vector<Site> sites = config.decoder.projection_sites();
  std::erase_if(sites, std::not_fn(means));
  return sites;
}

void check_experts_can_be_adapted(const LoraSettings& settings, std::string_view source) {
  if (settings.dropout == 0 && !settings.dora) return;
  refuse("{}: PEFT cannot load adapters on experts that have {}; remove that, or adapt attention alone", source,
         settings.dora ? "`peft_use_dora`" : "`lora_dropout`");
}

constexpr std::string_view kAllLinear = "all-linear";

std::vector<std::string> target_texts(const LoraSettings& settings) {
  const auto* regex = std::get_if<std::string>(&settings.target_modules);
  return regex != nullptr ? std::vector{*regex} : std::get<0>(settings.target_modules);
}

std::vector<NamePattern> target_patterns(const LoraSettings& settings) {
  const auto reject = [source = settings.targets_source](std::string_view problem) {
    refuse("{} {}", source, problem);
  };
  const bool is_regex = std::holds_alternative<std::string>(settings.target_modules);
  std::vector<NamePattern> patterns;
  for (const std::string& text : target_texts(settings)) {
    if (text != kAllLinear) patterns.push_back(is_regex ? NamePattern::regex(text, reject) : NamePattern::suffix(text));
  }
  return patterns;
}

/// A multimodal model answers to both of the names that transformers has given its modules.
bool matches(const NamePattern& pattern, const ModelConfig& config, Site site) {
  const auto under = [&](const NameLayout& layout) { return pattern.matches(module_name(site, layout)); };
  return config.multimodal ? under(kMultimodalLayout) || under(kOriginalMultimodalLayout) : under(kTextLayout);
}

std::string list_targets(const ModelConfig& config) {
  std::vector<std::string_view> names;
  for (const Site site : linear_sites(config)) {
    if (std::ranges::count(names, site.path.short_name()) == 0) names.push_back(site.path.short_name());
  }
  return fmt::format("{} and {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

std::vector<Site> find_text_targets(const NamePattern& pattern, const ModelConfig& config, std::string_view source) {
  const NameLayout& layout = current_layout(config.multimodal);
  for (const Site site : {Site{.path = paths::kEmbedding}, Site{.path = paths::kHead}}) {
    if (!matches(pattern, config, site)) continue;
    refuse("{}: `{}` matches {}, but Burnish adapts only the attention and MLP projections; leave it out", source,
           pattern.text(), module_name(site, layout));
  }
  std::vector<Site> sites = linear_sites(config);
  std::erase_if(sites, [&](Site site) { return !matches(pattern, config, site); });
  return sites;
}

std::vector<Site> tower_sites(const DecoderSpec& decoder) {
  std::vector<Site> sites;
  if (!decoder.tower) return sites;
  for (const Projection& projection : decoder.tower->projections()) sites.push_back(projection.site);
  return sites;
}

/// Gemma 4 wraps each projection, and a target may name the wrapper.
bool matches_in_tower(const NamePattern& pattern, Site site) {
  const std::string name = module_name(site, kMultimodalLayout);
  return pattern.matches_in_tower(name) ||
         (name.ends_with(".linear") && pattern.matches_in_tower(name.substr(0, name.rfind('.'))));
}

/// The text model's come first. A name that both have, such as `q_proj`, reaches the tower only on request.
std::vector<Site> find_targets(const NamePattern& pattern, const ModelConfig& config, const LoraSettings& settings) {
  const bool is_list = std::holds_alternative<std::vector<std::string>>(settings.target_modules);
  std::vector<Site> sites = is_list ? sites_meant_by(pattern.text(), config) : std::vector<Site>{};
  if (sites.empty()) sites = find_text_targets(pattern, config, settings.targets_source);
  const bool names_tower = sites.empty() || pattern.mentions_tower();
  if (settings.tower == TowerTraining::Always || (settings.tower == TowerTraining::IfNamed && names_tower)) {
    std::ranges::copy_if(tower_sites(config.decoder), std::back_inserter(sites),
                         [&](Site site) { return matches_in_tower(pattern, site); });
  }
  if (sites.empty()) {
    const bool has_experts = config.decoder.has_experts();
    const bool tries_tower = config.decoder.tower && settings.tower != TowerTraining::Never;
    refuse(
        "{}: `{}` matches no projection of the text model{}; list some of {}, or give one regular expression for whole "
        "names such as {}{}",
        settings.targets_source, pattern.text(), tries_tower ? " or the vision tower" : "", list_targets(config),
        module_name(linear_sites(config).front(), current_layout(config.multimodal)),
        has_experts ? ". For the experts, set `lora_target_parameters: [experts.gate_up_proj, experts.down_proj]`. "
                      "Their router takes no adapter"
                    : "");
  }
  return sites;
}

/// As in PEFT, `layers` does not apply to these.
void add_experts(const ModelConfig& config, const LoraSettings& settings, std::set<Site>& chosen) {
  for (const std::string& target : settings.target_parameters) {
    if (!config.decoder.has_experts())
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
  return std::ranges::any_of(modules, [](const Module& module) { return module.site.is_of_experts(); });
}

bool Lora::adapts_tower() const { return std::ranges::any_of(modules, &Site::is_of_tower, &Module::site); }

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
    return !settings.layers.empty() && std::ranges::count(settings.layers, layer_number(site)) == 0;
  };

  const bool is_list = std::holds_alternative<std::vector<std::string>>(settings.target_modules);
  std::set<Site> chosen;
  const bool wants_all = settings.target_linear || std::ranges::count(target_texts(settings), kAllLinear) > 0;
  if (wants_all) std::ranges::remove_copy_if(linear_sites(config), std::inserter(chosen, chosen.end()), is_left_out);
  for (const NamePattern& pattern : target_patterns(settings)) {
    std::vector<Site> sites = find_targets(pattern, config, settings);
    if (sites.front().is_of_experts()) check_experts_can_be_adapted(settings, settings.targets_source);
    // Layers differ, so the chosen ones may lack a plain name, as Gemma 4's last ones lack `k_proj`.
    const bool is_plain_name = is_list && pattern.text().find('.') == std::string::npos;
    std::erase_if(sites, is_left_out);
    if (sites.empty() && !is_plain_name) {
      refuse("{}: leaves out all that the target `{}` matches; change one of them", settings.layers_source,
             pattern.text());
    }
    chosen.insert(sites.begin(), sites.end());
  }
  if (settings.tower == TowerTraining::Always && (wants_all || std::ranges::none_of(chosen, &Site::is_of_tower))) {
    std::ranges::remove_copy_if(tower_sites(config.decoder), std::inserter(chosen, chosen.end()), is_left_out);
    if (config.decoder.tower && std::ranges::none_of(chosen, &Site::is_of_tower))
      refuse("{}: leaves out all of the vision tower; change it, or remove `finetune_vision_layers`",
             settings.layers_source);
  }
  add_experts(config, settings, chosen);
  if (chosen.empty() && !settings.layers.empty() && !target_texts(settings).empty())
    refuse("{}: leaves out all that the targets match; change one of them", settings.layers_source);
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

std::string describe_renamed_targets(const LoraSettings& settings, const ModelConfig& config) {
  const auto* targets = std::get_if<std::vector<std::string>>(&settings.target_modules);
  if (targets == nullptr) return {};
  std::map<Path, std::vector<std::string_view>> meant;
  for (const std::string& target : *targets) {
    for (const Site site : sites_meant_by(target, config)) {
      if (std::ranges::count(meant[site.path], target) == 0) meant[site.path].push_back(target);
    }
  }
  std::string text;
  for (const auto& [path, names] : meant) {
    text +=
        fmt::format("{} {} for {}", text.empty() ? settings.targets_source + ": in this model, the adapter is on" : ";",
                    path.name(), fmt::join(names, ", "));
  }
  return text;
}

std::string describe_missed_mixers(const Lora& lora, const DecoderSpec& decoder) {
  const auto is_adapted = [&](const Projection& projection) {
    return std::ranges::count(lora.modules, projection.site, &Lora::Module::site) > 0;
  };
  bool reaches_attention = false;
  std::vector<Projection> missed;
  int64_t layers = 0;
  for (int layer = 0; layer < std::ssize(decoder.layers); ++layer) {
    const auto& mixer = decoder.layers[layer].blocks.front().branch;
    const auto projections =
        std::visit([&](const auto& spec) { return spec.projections(layer, decoder.width); }, mixer);
    if (std::holds_alternative<AttentionSpec>(mixer)) {
      reaches_attention = reaches_attention || std::ranges::any_of(projections, is_adapted);
    } else if (std::ranges::any_of(projections, is_adapted)) {
      return {};
    } else {
      missed = projections;
      ++layers;
    }
  }
  if (!reaches_attention || layers == 0) return {};
  return fmt::format("{} of the {} layers have `{}` in place of attention, and no adapter reaches it", layers,
                     decoder.layers.size(), missed.front().site.path.name());
}

ModelSpec Lora::applied_to(const DecoderSpec& decoder) const {
  ModelSpec model{.decoder = decoder,
                  .adapters = specs(),
                  .dropout = static_cast<float>(dropout),
                  .dora = dora,
                  .trained_tokens = tokens};
  for (const Path path : saved) model.trained.emplace(Site{.path = path}, Role::Weight);
  if (!saved.empty()) model.decoder.tied_head = false;
  return model;
}

std::string problem_with_tokens(const Lora& lora, const DecoderSpec& decoder) {
  for (const auto& [path, tokens] : lora.tokens) {
    if (lora.saved.contains(path) || (decoder.tied_head && !lora.saved.empty()))
      return "cannot have rows trained alone in a matrix that is trained whole, or is tied to one; save both "
             "`embed_tokens` and `lm_head`, or neither";
    if (decoder.tied_head && path == paths::kHead)
      return "names the head, which is tied to the embedding; name that alone";
    const std::set distinct(tokens.begin(), tokens.end());
    if (distinct.empty() || distinct.size() < tokens.size() || *distinct.begin() < 0 ||
        *distinct.rbegin() >= decoder.vocabulary)
      return fmt::format("must list different ids from 0 to {}", decoder.vocabulary - 1);
  }
  return {};
}

std::vector<Site> expert_sites(const std::string& target, const DecoderSpec& decoder) {
  std::vector<Site> sites = decoder.projection_sites();
  std::erase_if(sites, [&, pattern = NamePattern::suffix(target)](Site site) {
    const auto matches_under = [&](const NameLayout& layout) { return pattern.matches(module_name(site, layout)); };
    return !site.is_of_experts() || std::ranges::none_of(kNameLayouts, matches_under);
  });
  return sites;
}

std::optional<Path> path_to_save(std::string_view name) {
  for (const Path path : {paths::kEmbedding, paths::kHead}) {
    for (const NameLayout& layout : kNameLayouts) {
      if (NamePattern::suffix(std::string(name)).matches(module_name({.path = path}, layout))) return path;
    }
  }
  return std::nullopt;
}

}  // namespace burnish
