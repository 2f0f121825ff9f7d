#include "weights/peft_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "core/error.h"
#include "families/fields.h"
#include "weights/name_pattern.h"

namespace burnish {
namespace {

constexpr auto kReadKeys = std::to_array<std::string_view>(
    {"peft_type", "task_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "exclude_modules",
     "rank_pattern", "alpha_pattern", "layers_to_transform", "layers_pattern", "bias", "init_lora_weights",
     "modules_to_save", "use_dora", "target_parameters", "trainable_token_indices"});

/// These describe the adapter's origin, or matter only beside a setting that is refused.
constexpr auto kInertKeys = std::to_array<std::string_view>(
    {"base_model_name_or_path", "revision", "inference_mode", "auto_mapping", "peft_version", "runtime_config",
     "megatron_core", "qalora_group_size", "ensure_weight_tying", "eva_config", "loftq_config", "corda_config",
     "lora_ga_config"});

/// So is any other `use_*` or `*_config`, which is how PEFT names its variants.
constexpr auto kRefusedKeys =
    std::to_array<std::string_view>({"lora_bias", "fan_in_fan_out", "layer_replication", "alora_invocation_tokens"});

/// Other ways to start change the base model's weights, or what is trained.
constexpr auto kPlainStarts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});

bool is_among(std::string_view key, std::span<const std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

[[noreturn]] void refuse_variant(const JsonField& field, std::string_view merger = "PEFT") {
  field.reject(
      fmt::format("is {}, which Burnish does not support; merge this adapter into its model with {}, and "
                  "use the result",
                  field.json().dump(), merger));
}

void check_is_plain_lora(const JsonField& config, const Notify& notify) {
  if (config["peft_type"].string() != "LORA") refuse_variant(config["peft_type"]);
  if (config["task_type"].string_or("CAUSAL_LM") != "CAUSAL_LM") refuse_variant(config["task_type"]);
  if (config["bias"].string_or("none") != "none") refuse_variant(config["bias"]);
  const JsonField start = config["init_lora_weights"];
  if (start.is<std::string>() && !is_among(start.string(), kPlainStarts)) refuse_variant(start);

  for (const auto& [key, field] : config.members()) {
    if (!is_on(field) || is_among(key, kReadKeys) || is_among(key, kInertKeys)) continue;
    if (is_among(key, kRefusedKeys) || key.starts_with("use_") || key.ends_with("_config")) refuse_variant(field);
    notify(fmt::format("adapter_config.json: `{}` is unknown, and has no effect", key));
  }
}

NamePattern regex_at(const JsonField& field, std::string text) {
  return NamePattern::regex(std::move(text), [field](std::string_view problem) { field.reject(problem); });
}

/// A string is a regular expression, and a list holds suffixes.
std::vector<NamePattern> read_patterns(const JsonField& field) {
  if (!is_on(field)) return {};
  if (field.is<std::string>()) return {regex_at(field, field.string() == "all-linear" ? ".*" : field.string())};
  std::vector<NamePattern> patterns;
  for (const JsonField& item : field.items()) patterns.push_back(NamePattern::suffix(item.string()));
  return patterns;
}

bool any_matches(const std::vector<NamePattern>& patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [name](const NamePattern& pattern) { return pattern.matches(name); });
}

/// Empty for all.
std::set<int64_t> read_layers(const JsonField& config) {
  const std::vector<JsonField> lists = one_or_many(config["layers_pattern"]);
  const auto names_ours = [](const JsonField& list) { return list.string().ends_with("layers"); };
  if (is_on(config["layers_pattern"]) && std::ranges::none_of(lists, names_ours)) {
    config["layers_pattern"].reject("does not name this model's `layers`; check that the adapter belongs to it");
  }
  std::set<int64_t> layers;
  for (const JsonField& layer : one_or_many(config["layers_to_transform"])) layers.insert(layer.integer());
  return layers;
}

/// A setting that `rank_pattern` or `alpha_pattern` can override. Each key there is a regular expression for a dotted
/// suffix, and the first that matches wins.
class PerModule {
 public:
  PerModule(JsonField usual, const JsonField& overrides) : usual_(std::move(usual)) {
    if (!overrides) return;
    for (const auto& [key, field] : overrides.members()) {
      overrides_.emplace_back(regex_at(field, fmt::format(R"((.*\.)?({}))", key)), field);
    }
  }

  const JsonField& operator[](std::string_view name) const {
    for (const auto& [pattern, field] : overrides_) {
      if (pattern.matches(name)) return field;
    }
    return usual_;
  }

 private:
  JsonField usual_;
  std::vector<std::pair<NamePattern, JsonField>> overrides_;
};

/// The rank and alpha of each module.
class ModuleSizes {
 public:
  explicit ModuleSizes(const JsonField& config)
      : ranks_(config["r"], config["rank_pattern"]), alphas_(config["lora_alpha"], config["alpha_pattern"]) {}

  Lora::Module at(std::string_view name, Site site = {}) const {
    return {.site = site, .rank = size_or(ranks_[name], 8, kMaxLoraRank), .alpha = positive_or(alphas_[name], 8)};
  }

 private:
  PerModule ranks_;
  PerModule alphas_;
};

/// A list is for the embedding, and a mapping names the modules.
std::map<Path, std::vector<int32_t>> read_tokens(const JsonField& field) {
  std::map<Path, std::vector<int32_t>> tokens;
  const auto add = [&](std::optional<Path> path, const JsonField& list) {
    if (!path) refuse_variant(field);
    for (const JsonField& id : list.items()) tokens[*path].push_back(static_cast<int32_t>(id.integer_in(0, 1 << 22)));
  };
  if (field.is<Json::Object>()) {
    for (const auto& [name, list] : field.members()) add(path_to_save(name), list);
  } else if (field) {
    add(paths::kEmbedding, field);
  }
  return tokens;
}

std::set<Site> read_expert_targets(const JsonField& config, const DecoderSpec& decoder) {
  std::set<Site> sites;
  for (const JsonField& target : one_or_many(config["target_parameters"])) {
    const std::vector<Site> named = expert_sites(target.string(), decoder);
    if (named.empty() || is_on(config["use_dora"]) || is_on(config["lora_dropout"]))
      refuse_variant(config["target_parameters"]);
    sites.insert(named.begin(), named.end());
  }
  return sites;
}

/// PEFT's type for alpha is an integer, and some readers of its files insist on that.
Json alpha_value(double alpha) {
  return alpha == std::trunc(alpha) && std::abs(alpha) < 1e15 ? Json(static_cast<int64_t>(alpha)) : Json(alpha);
}

/// A list, since SGLang takes no regular expression. It is short if every layer has the same adapters and no vision
/// tower has modules of those names.
Json make_targets(const Lora& lora, const ModelConfig& model, bool of_experts) {
  std::set<Path> adapted;
  Json::Array names;
  for (const Lora::Module& module : lora.modules) {
    if (module.site.is_of_experts() != of_experts) continue;
    adapted.insert(module.site.path);
    names.emplace_back(module_name(module.site, current_layout(model.multimodal)));
  }
  std::vector<std::string_view> short_names;
  for (const Path path : adapted) {
    if (std::ranges::count(short_names, path.short_name()) == 0) short_names.push_back(path.short_name());
  }
  const auto would_match = [&](Site site) {
    return site.is_of_experts() == of_experts && std::ranges::any_of(short_names, [&](std::string_view suffix) {
             return NamePattern::suffix(std::string(suffix)).matches(site.path.name());
           });
  };
  if (model.multimodal || std::ssize(names) != std::ranges::count_if(model.decoder.projection_sites(), would_match))
    return names;
  return Json::Array(short_names.begin(), short_names.end());
}

/// It has no modules if the targets match nothing in the text model.
Lora read_text_adapter(const JsonField& config, const DecoderSpec& decoder, const NameLayout& layout,
                       const Notify& notify) {
  check_is_plain_lora(config, notify);
  const std::vector<NamePattern> targets =
      config["target_modules"] || is_on(config["target_parameters"])
          ? read_patterns(config["target_modules"])
          : std::vector{NamePattern::suffix("q_proj"), NamePattern::suffix("v_proj")};
  const std::vector<NamePattern> excluded = read_patterns(config["exclude_modules"]);
  const std::set<int64_t> layers = read_layers(config);
  const ModuleSizes sizes(config);

  Lora lora{.rslora = config["use_rslora"].boolean_or(false),
            .dropout = config["lora_dropout"].number_or(0),
            .dora = config["use_dora"].boolean_or(false),
            .tokens = read_tokens(config["trainable_token_indices"])};
  if (lora.dropout < 0 || lora.dropout >= 1)
    config["lora_dropout"].reject("must be at least 0 and below 1; correct it");
  for (const JsonField& module : one_or_many(config["modules_to_save"])) {
    const std::optional<Path> path = path_to_save(module.string());
    if (!path) refuse_variant(config["modules_to_save"], "`burnish merge-lora`");
    if (decoder.tied_head && is_on(config["ensure_weight_tying"]))
      refuse_variant(config["ensure_weight_tying"], "`burnish merge-lora`");
    lora.saved.insert(*path);
  }
  if (const std::string problem = problem_with_tokens(lora, decoder); !problem.empty())
    config["trainable_token_indices"].reject(problem);
  const std::set<Site> experts = read_expert_targets(config, decoder);
  for (const Site site : decoder.projection_sites()) {
    const std::string name = module_name(site, layout);
    // A target that gives a whole name holds in any layer.
    const bool in_layers =
        layers.empty() || layers.contains(site.layer) || std::ranges::count(targets, name, &NamePattern::text) > 0;
    const bool is_target = in_layers && any_matches(targets, name) && !any_matches(excluded, name);
    if (site.is_of_experts() ? experts.contains(site) : is_target) lora.modules.push_back(sizes.at(name, site));
  }
  return lora;
}

[[noreturn]] void refuse_targets(const JsonField& config) {
  config["target_modules"].reject("matches no projection of the text model; check that the adapter belongs to it");
}

}  // namespace

Lora parse_peft_config(const JsonField& config, const DecoderSpec& decoder, const NameLayout& layout,
                       const Notify& notify) {
  Lora lora = read_text_adapter(config, decoder, layout, notify);
  if (lora.modules.empty()) refuse_targets(config);
  return lora;
}

Lora parse_peft_config(const JsonField& config, const DecoderSpec& decoder, const Safetensors& file,
                       const Notify& notify) {
  Lora lora = read_text_adapter(config, decoder, find_layout(file), notify);
  const auto is_of_tower = [](const auto& entry) { return is_vision_tensor(entry.first); };
  if (lora.modules.empty() && std::ranges::none_of(file.tensors(), is_of_tower)) refuse_targets(config);
  if (!decoder.tower) return lora;
  const ModuleSizes sizes(config);
  const ModelSpec model{.decoder = decoder};
  for (const Projection& projection : decoder.tower->projections()) {
    const std::string name =
        tower_name_in(file, adapter_tensor_name(model, {projection.site, Role::LoraA}, kMultimodalLayout));
    if (file.find(name) == nullptr) continue;
    const std::string_view tensor = without_adapter_prefix(name);
    lora.modules.push_back(sizes.at(tensor.substr(0, tensor.rfind(".lora_A.")), projection.site));
  }
  std::ranges::sort(lora.modules, {}, &Lora::Module::site);
  return lora;
}

int64_t vocabulary_needed(const JsonField& config) {
  int64_t rows = 0;
  for (const auto& [path, tokens] : read_tokens(config["trainable_token_indices"]))
    rows = std::max<int64_t>(rows, std::ranges::max(tokens) + 1);
  return rows;
}

PeftSizes read_peft_sizes(const JsonField& config) {
  return [sizes = ModuleSizes(config), rslora = config["use_rslora"].boolean_or(false)](std::string_view module) {
    return Lora{.modules = {sizes.at(module)}, .rslora = rslora}.specs().front();
  };
}

Lora with_plain_scale(Lora lora) {
  if (!std::exchange(lora.rslora, false)) return lora;
  for (Lora::Module& module : lora.modules) module.alpha *= std::sqrt(static_cast<double>(module.rank));
  return lora;
}

Json make_peft_config(const Lora& trained, const ModelConfig& model, const BaseModelName& base) {
  const Lora lora = with_plain_scale(trained);
  const Lora::Module& usual = lora.modules.at(0);
  Json::Object ranks;
  Json::Object alphas;
  for (const auto& [site, rank, alpha] : lora.modules) {
    const std::string name = module_name(site, current_layout(model.multimodal));
    if (rank != usual.rank) ranks.emplace_back(name, rank);
    if (alpha != usual.alpha) alphas.emplace_back(name, alpha_value(alpha));
  }
  Json config = Json::Object{{"peft_type", "LORA"},
                             {"task_type", "CAUSAL_LM"},
                             {"base_model_name_or_path", base.name},
                             {"revision", base.revision.empty() ? Json() : Json(base.revision)},
                             {"inference_mode", true},
                             {"r", usual.rank},
                             {"lora_alpha", alpha_value(usual.alpha)},
                             {"lora_dropout", lora.dropout},
                             {"use_rslora", lora.rslora},
                             {"bias", "none"},
                             {"target_modules", make_targets(lora, model, false)},
                             {"rank_pattern", std::move(ranks)},
                             {"alpha_pattern", std::move(alphas)}};
  Json::Array saved;
  for (const Path path : lora.saved) saved.emplace_back(path.name());
  if (!saved.empty()) config.set("modules_to_save", std::move(saved));
  if (lora.dora) config.set("use_dora", true);
  if (lora.adapts_experts()) config.set("target_parameters", make_targets(lora, model, true));
  Json::Object tokens;
  for (const auto& [path, ids] : lora.tokens) tokens.emplace_back(path.name(), Json::Array(ids.begin(), ids.end()));
  if (!tokens.empty()) config.set("trainable_token_indices", std::move(tokens));
  return config;
}

}  // namespace burnish
