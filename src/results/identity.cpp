#include "results/identity.h"

#include <set>

#include <fmt/format.h>

#include "config/keys.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "platform/hash.h"

namespace burnish {
namespace {

template <typename T>
void add_bytes(Hasher& hasher, std::span<const T> values) {
  hasher.add({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

/// The value that all modules share, or else a hash of theirs.
template <typename T>
Json common_value(const Lora& lora, T Lora::Module::* member) {
  std::set<T> distinct;
  Json::Array values;
  for (const Lora::Module& module : lora.modules) {
    distinct.insert(module.*member);
    values.emplace_back(module.*member);
  }
  return distinct.size() == 1 ? values.front() : Json("mixed " + hash_of(Json(values).dump()).substr(0, 8));
}

using Kind = KeyEffect::Kind;

std::string_view recorded_name(const Key& key) {
  return key.effect.name.empty() ? key.description.name : key.effect.name;
}

/// " (also set by `num_epochs`)", if other keys decide a recorded value.
std::string also_set_by(std::string_view name) {
  std::vector<std::string_view> others;
  for (const Key& key : key_table()) {
    if (key.effect.kind == Kind::Through && key.effect.name == name) others.push_back(key.description.name);
  }
  return others.empty() ? "" : fmt::format(" (also set by `{}`)", fmt::join(others, "`, `"));
}

/// Of the keys that are recorded only away from their defaults.
Json default_settings() {
  RunConfig config;
  config.settings.form = Setting::Form::Mapping;
  Json settings;
  for (const Key& key : key_table()) {
    if (key.effect.kind == Kind::RecordedIfChanged) settings.set(recorded_name(key), key.effect.value({config}));
  }
  return settings;
}

}  // namespace

Json adapter_settings(const Lora& lora) {
  Hasher sites;
  for (const Lora::Module& module : lora.modules) {
    sites.add(fmt::format("{} {}\n", module.site.layer, module.site.path.name()));
  }
  for (const Path path : lora.saved) sites.add(module_name({.path = path}, kTextLayout));
  if (lora.dora) sites.add("DoRA");
  for (const auto& [path, tokens] : lora.tokens) {
    sites.add(module_name({.path = path}, kTextLayout));
    add_bytes<int32_t>(sites, tokens);
  }
  return Json::Object{
      {"lora_r", common_value(lora, &Lora::Module::rank)},
      {"lora_alpha", common_value(lora, &Lora::Module::alpha)},
      {"lora_dropout", lora.dropout},
      {"peft_use_rslora", lora.rslora},
      {"lora_target_modules", fmt::format("{} modules {}", lora.modules.size(), sites.digest().substr(0, 8))}};
}

Json training_settings(const RunFacts& run, const Lora& lora) {
  Json values = run.config.is_full() ? Json(Json::Object{{"adapter", "none"}}) : adapter_settings(lora);
  const Json defaults = default_settings();
  for (const Key& key : key_table()) {
    if (key.effect.value == nullptr) continue;
    const Json value = key.effect.value(run);
    const Json* fallback = defaults.find(recorded_name(key));
    if (fallback == nullptr || value != *fallback) values.set(recorded_name(key), value);
  }
  return values;
}

Json in_order_of(const JsonField& earlier, const Json& settings) {
  Json ordered;
  for (const JsonField& order : {earlier, JsonField(settings, "")}) {
    for (const auto& [key, unused] : order.members()) {
      if (const Json* value = settings.find(key)) ordered.set(key, *value);
    }
  }
  return ordered;
}

Json data_settings(const RunConfig& config) {
  Json settings;
  for (const Key& key : key_table()) {
    if (key.effect.kind != Kind::Samples) continue;
    const Setting* setting = config.settings.find(key.description.name);
    settings.set(key.description.name,
                 setting == nullptr ? Json() : Json(hash_of(setting->json().dump()).substr(0, 8)));
  }
  return settings;
}

Json data_fingerprint(const DatasetSplit& data) {
  Hasher hasher;
  for (const Dataset* path : {&data.train, &data.validation}) {
    hasher.add(fmt::format("{} samples\n", path->size()));
    for (int64_t index = 0; index < path->size(); ++index) {
      const Sample sample = (*path)[index];
      hasher.add(fmt::format("{}\n", sample.length()));
      if (sample.rejected_length > 0) hasher.add(fmt::format("{} rejected\n", sample.rejected_length));
      add_bytes(hasher, sample.input_ids);
      add_bytes(hasher, sample.labels);
      for (const PlacedImage& image : sample.images.all) add_bytes<uint64_t>(hasher, image.key);
    }
  }
  return Json::Object{{"samples", data.train.size() + data.validation.size()},
                      {"tokens", data.train.tokens() + data.validation.tokens()},
                      {"xxh128", hasher.digest()}};
}

std::string model_fingerprint(const std::filesystem::path& folder) {
  constexpr size_t kBytesAtEachEnd = 256;
  Hasher hasher;
  const Json config = read_json_file(folder / "config.json");
  for (const auto& [key, field] : JsonField(config, folder.string()).members()) {
    if (key != "transformers_version" && key != "_name_or_path") hasher.add(std::string(key) + field.json().dump());
  }
  const Safetensors weights = Safetensors::open_model(folder);
  for (const auto& [name, tensor] : weights.tensors()) {
    const size_t count = std::min(kBytesAtEachEnd, tensor.bytes.size());
    hasher.add(name + describe(tensor.shape));
    add_bytes(hasher, tensor.bytes.first(count));
    add_bytes(hasher, tensor.bytes.last(count));
    drop_mapped_pages(tensor.bytes);
  }
  return hasher.digest();
}

std::vector<std::string> changed_settings(const JsonField& before, const Json& now, const RunConfig& config) {
  std::vector<std::string> changes;
  if ((before.json().find("adapter") == nullptr) != (now.find("adapter") == nullptr))
    return {fmt::format("{}: `adapter` was {}", config.place_of("adapter"), config.is_full() ? "set" : "unset")};
  for (const auto& [key, old] : before.members()) {
    const Json* value = now.find(key);
    if (value == nullptr || *value == old.json()) continue;
    changes.push_back(fmt::format("{}: `{}`{} was {}, and is {}", config.place_of(key), key, also_set_by(key),
                                  old.json().dump(), value->dump()));
  }
  const Json defaults = default_settings();
  for (const auto& [key, fallback] : *defaults.get_if<Json::Object>()) {
    const Json* old = before.json().find(key);
    const Json* value = now.find(key);
    if ((old == nullptr) == (value == nullptr)) continue;
    changes.push_back(fmt::format("{}: `{}` was {}, and is {}", config.place_of(key), key,
                                  (old != nullptr ? *old : fallback).dump(),
                                  (value != nullptr ? *value : fallback).dump()));
  }
  return changes;
}

}  // namespace burnish
