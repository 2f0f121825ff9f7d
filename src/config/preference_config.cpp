#include "config/preference_config.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "config/key_rules.h"

namespace burnish {
namespace {

// In the order of their enums. `sft` is no DpoTerm, but the next-token loss.
constexpr std::string_view kMethods = "none dpo simpo orpo kto grpo";
constexpr std::string_view kTerms =
    "sigmoid sigmoid_norm hinge ipo robust exo_pair nca_pair bco_pair sppo_hard apo_zero apo_down discopop sft";

/// Each key, and the values of `rl` with which it counts.
constexpr std::pair<std::string_view, std::string_view> kKeysOfMethods[] = {
    {"rl_beta", "dpo ipo simpo orpo kto grpo gdpo"},
    {"dpo_beta", "dpo ipo simpo orpo kto"},
    {"dpo_loss_type", "dpo"},
    {"dpo_loss_weights", "dpo"},
    {"dpo_label_smoothing", "dpo"},
    {"rpo_alpha", "dpo ipo"},
    {"orpo_alpha", "orpo"},
    {"simpo_gamma", "simpo"},
    {"cpo_alpha", "simpo"},
    {"kto_desirable_weight", "kto"},
    {"kto_undesirable_weight", "kto"},
    {"precompute_ref_log_probs", "dpo ipo kto"}};

size_t index_in(std::string_view words, const Setting& setting) {
  const std::vector<std::string_view> names = split_words(words);
  return std::ranges::find(names, setting.one_of(names)) - names.begin();
}

/// The keys that count with this run's `rl`.
Setting keys_of_method(const RunConfig& config, Notes& notes) {
  const std::string rl = config.preference.is_on() ? config.settings.find("rl")->text() : "";
  Setting own{.form = Setting::Form::Mapping};
  for (const auto& [key, methods] : kKeysOfMethods) {
    const Setting* setting = config.settings.find(key);
    if (setting == nullptr || (key == "precompute_ref_log_probs" && setting->is_off())) continue;
    if (std::ranges::count(split_words(methods), rl) > 0) {
      own.children.push_back(*setting);
    } else {
      notes.add(key, rl.empty() ? "`rl` is not set" : fmt::format("`rl: {}` has no such setting", rl));
    }
  }
  return own;
}

/// Three keys name it.
double read_beta(const Setting& keys, double fallback) {
  const Setting* first = nullptr;
  for (const std::string_view key : {"rl_beta", "dpo_beta", "orpo_alpha"}) {
    const Setting* beta = keys.find(key);
    if (first == nullptr) first = beta;
    if (beta != nullptr && beta->number() != first->number())
      beta->reject(fmt::format("contradicts `{}` ({}); remove one of the two", first->key, first->place));
  }
  return first != nullptr ? first->number() : fallback;
}

std::vector<Setting> as_list(const Setting& setting) {
  return setting.form == Setting::Form::List ? setting.items() : std::vector{setting};
}

void read_terms(const Setting& keys, PreferenceOptions& options) {
  const Setting* types = keys.find("dpo_loss_type");
  const Setting* weights = keys.find("dpo_loss_weights");
  const std::vector<Setting> names = types != nullptr ? as_list(*types) : std::vector<Setting>{};
  if (weights != nullptr && weights->items().size() != names.size())
    weights->reject(fmt::format("must have a weight for each of the {} entries of `dpo_loss_type`", names.size()));
  if (weights != nullptr &&
      std::ranges::all_of(weights->items(), [](const Setting& weight) { return weight.number_in(-1e6, 1e6) == 0; }))
    weights->reject("has no weight other than 0, so nothing would be learned; change it");
  if (types == nullptr) options.terms.emplace_back();
  for (size_t i = 0; i < names.size(); ++i) {
    const size_t kind = index_in(kTerms, names[i]);
    const double weight = weights != nullptr ? weights->items()[i].number_in(-1e6, 1e6) : 1;
    if (names[i].text() == "sft") {
      options.nll_weight += weight;
    } else {
      options.terms.push_back({static_cast<DpoTerm::Kind>(kind), weight});
    }
  }
}

void check_smoothing(const Setting& keys, PreferenceOptions& options, Notes& notes) {
  using enum DpoTerm::Kind;
  const auto has = [&](DpoTerm::Kind kind) { return std::ranges::count(options.terms, kind, &DpoTerm::kind) > 0; };
  if (options.label_smoothing >= 0.5) keys.find("dpo_label_smoothing")->reject("must be below 0.5");
  if (has(ExoPair) && options.label_smoothing == 0)
    keys.find("dpo_loss_type")->reject("has `exo_pair`, which needs a `dpo_label_smoothing` above 0, such as 0.001");
  if (!has(Sigmoid) && !has(Robust) && !has(ExoPair) && std::exchange(options.label_smoothing, 0) != 0)
    notes.add("dpo_label_smoothing", "only the losses `sigmoid`, `robust` and `exo_pair` are smoothed");
}

void settle_supervised_keys(RunConfig& config, Notes& notes) {
  if (config.neftune_noise_alpha > 0) {
    const Setting* noise = config.settings.find("neftune_noise_alpha");
    (noise != nullptr ? noise : config.settings.find("noisy_embedding_alpha"))
        ->reject("does not go with `rl`, whose rewards would measure the noise; remove it");
  }
  if (std::exchange(config.batch.sample_packing, false))
    notes.add("sample_packing",
              "with `rl`, a step is a fixed number of samples, which are always packed without padding");
  if (std::exchange(config.data.train_on_inputs, false)) notes.add("train_on_inputs", "`rl` compares answers only");
  if (config.lora.dropout > 0) {
    notes.add("lora_dropout", config.preference.is_online() ? "the model that is trained must be the one that sampled"
                                                            : "`rl` trains without dropout, as TRL does");
  }
}

}  // namespace

Method read_method(const Setting& settings) {
  const Setting* rl = settings.find("rl");
  if (rl == nullptr || rl->is_off() || rl->text().empty()) return Method::Supervised;
  const std::string& name = rl->one_of({"dpo", "ipo", "simpo", "orpo", "kto", "grpo", "gdpo"});
  if (name == "ipo" || name == "gdpo") return name == "ipo" ? Method::Dpo : Method::Grpo;
  return static_cast<Method>(index_in(kMethods, *rl));
}

void read_preference(RunConfig& config, Notes& notes) {
  const Setting keys = keys_of_method(config, notes);
  PreferenceOptions& options = config.preference;
  if (!options.is_on()) return;
  const auto number = [&](std::string_view key, double fallback) {
    const Setting* setting = keys.find(key);
    return setting != nullptr ? setting->number() : fallback;
  };
  options.beta = read_beta(keys, options.is_online() ? 0 : options.beta);
  options.label_smoothing = number("dpo_label_smoothing", 0);
  options.simpo_gamma = number("simpo_gamma", options.simpo_gamma);
  options.desirable_weight = number("kto_desirable_weight", 1);
  options.undesirable_weight = number("kto_undesirable_weight", 1);
  options.nll_weight = options.has_reference() ? number("rpo_alpha", 0) : number("cpo_alpha", 1);
  if (config.settings.find("rl")->text() == "ipo") {
    options.terms.push_back({.kind = DpoTerm::Kind::Ipo});
  } else if (options.method == Method::Dpo) {
    read_terms(keys, options);
    check_smoothing(keys, options, notes);
  }
  config.precomputes_reference = keys.find("precompute_ref_log_probs") != nullptr;
  settle_supervised_keys(config, notes);
}

std::string_view name_of(Method method) { return split_words(kMethods)[static_cast<size_t>(method)]; }

std::string_view name_of(DpoTerm::Kind kind) { return split_words(kTerms)[static_cast<size_t>(kind)]; }

}  // namespace burnish
