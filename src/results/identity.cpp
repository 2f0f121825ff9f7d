#include "results/identity.h"

#include <set>

#include <fmt/core.h>

#include "config/preference_config.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "io/safetensors.h"
#include "platform/files.h"
#include "platform/hash.h"
#include "platform/saving.h"
#include "results/inspection.h"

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

/// The other keys that decide a recorded value.
std::string_view also_set_by(std::string_view key) {
  if (key == "max_steps") return " (the number of steps, also set by `num_epochs`)";
  if (key == "warmup_steps") return " (also set by `warmup_ratio`)";
  if (key == "gradient_accumulation_steps") return " (that of all ranks together, also set by `batch_size`)";
  if (key == "dpo_loss_type") return " (also set by `rl`, `dpo_loss_weights` and `rpo_alpha`)";
  if (key == "load_in_4bit") return " (also set by `adapter`)";
  if (key == "rl_beta") return " (also set by `dpo_beta` and `orpo_alpha`)";
  if (key == "lora_target_modules")
    return " (also set by `lora_target_linear`, `lora_target_parameters`, `lora_modules_to_save`, "
           "`peft_layers_to_transform`, `peft_use_dora` and the trained tokens)";
  return "";
}

/// "sigmoid 1, sft 0.5", with the weight of the next-token loss, whichever key gave it.
std::string describe_terms(const PreferenceOptions& options) {
  if (options.method != Method::Dpo) return "";
  std::string text;
  for (const auto& [kind, weight] : options.terms) text += fmt::format("{} {}, ", name_of(kind), weight);
  return fmt::format("{}sft {}", text, options.nll_weight);
}

/// A resumed run reads that adapter again if it is the reference model, so then its content counts.
std::string describe_starting_adapter(const RunConfig& config) {
  if (config.lora_model_dir.empty()) return "unset";
  if (!config.preference.has_reference()) return "set";
  const MappedFile file(saved_file(config.lora_model_dir, kAdapterFile));
  return "the adapter " + hash_of(file.text()).substr(0, 8);
}

/// The settings that are recorded only away from their defaults, so that a run without them equals that of a
/// checkpoint which does not know them.
Json::Object optional_settings(const RunConfig& config) {
  const bool is_full = !config.settings.is_unset() && config.is_full();
  const Setting* unfrozen = is_full ? config.settings.find("unfrozen_parameters") : nullptr;
  const PreferenceOptions& preference = config.preference;
  return {{"unfrozen_parameters", unfrozen != nullptr ? unfrozen->json() : Json()},
          {"fp8", config.device.fp8},
          {"master_weights", config.master_weights.value_or(true)},
          {"tokens", Json::Array(config.tokenizer.tokens.begin(), config.tokenizer.tokens.end())},
          {"resize_token_embeddings_to_32x", config.embeddings_in_32s},
          {"quantize_moe_experts", config.quantization.experts},
          {"loraplus_lr_ratio", config.optimizer.b_rate_ratio},
          {"neftune_noise_alpha", config.neftune_noise_alpha},
          {"cosine_min_lr_ratio", config.cosine.min_lr_ratio},
          {"cosine_constant_lr_ratio", config.cosine.constant_lr_ratio},
          {"lr_quadratic_warmup", config.cosine.quadratic_warmup},
          {"sample_packing_sequentially", config.batch.packs_in_order},
          {"group_by_length", config.batch.groups_by_length},
          {"model_config", config.model_changes},
          {"rl", name_of(preference.method)},
          {"rl_beta", preference.beta},
          {"dpo_loss_type", describe_terms(preference)},
          {"dpo_label_smoothing", preference.label_smoothing},
          {"simpo_gamma", preference.simpo_gamma},
          {"cpo_alpha", preference.method == Method::Simpo ? preference.nll_weight : 1.0},
          {"kto_desirable_weight", preference.desirable_weight},
          {"kto_undesirable_weight", preference.undesirable_weight},
          {"precompute_ref_log_probs", config.precomputes_reference}};
}

}  // namespace

Json adapter_settings(const Lora& lora) {
  Hasher sites;
  for (const Lora::Module& module : lora.modules) {
    sites.add(fmt::format("{} {}\n", module.site.layer, projection_name(module.site.part)));
  }
  for (const Part part : lora.saved) sites.add(module_name({}, {.part = part}, kTextLayout));
  if (lora.dora) sites.add("DoRA");
  for (const auto& [part, tokens] : lora.tokens) {
    sites.add(module_name({}, {.part = part}, kTextLayout));
    add_bytes<int32_t>(sites, tokens);
  }
  return Json::Object{
      {"lora_r", common_value(lora, &Lora::Module::rank)},
      {"lora_alpha", common_value(lora, &Lora::Module::alpha)},
      {"lora_dropout", lora.dropout},
      {"peft_use_rslora", lora.rslora},
      {"lora_target_modules", fmt::format("{} modules {}", lora.modules.size(), sites.digest().substr(0, 8))}};
}

Json training_settings(const RunConfig& config, const Lora& lora, const Timetable& timetable, DType dtype) {
  const BatchOptions& batch = config.batch;
  const OptimizerOptions& optimizer = config.optimizer;
  Json settings = config.is_full() ? Json(Json::Object{{"adapter", "none"}}) : adapter_settings(lora);
  const Json::Object others = {
      {"lora_model_dir", describe_starting_adapter(config)},
      {"load_in_4bit", config.quantization.bits == 4},
      {"load_in_8bit", config.quantization.bits == 8},
      {"bnb_4bit_use_double_quant", config.quantization.bits == 4 && config.quantization.nested},
      {"bf16", dtype == DType::BF16},
      {"seed", batch.seed},
      {"sequence_len", batch.sequence_len},
      {"micro_batch_size", batch.micro_batch_size},
      {"gradient_accumulation_steps", batch.gradient_accumulation_steps},
      {"sample_packing", batch.sample_packing},
      {"curriculum_sampling", !batch.shuffle},
      {"max_steps", timetable.total_steps},
      {"warmup_steps", config.scheduler == "constant" ? 0 : timetable.warmup_steps},
      {"learning_rate", config.learning_rate},
      {"lr_scheduler", config.scheduler},
      {"optimizer", optimizer.eight_bit ? "adamw_8bit" : "adamw"},
      {"adam_beta1", optimizer.beta1},
      {"adam_beta2", optimizer.beta2},
      {"adam_epsilon", optimizer.epsilon},
      {"weight_decay", optimizer.weight_decay},
      {"max_grad_norm", optimizer.max_grad_norm}};
  for (const auto& [key, value] : others) settings.set(key, value);
  const Json defaults = optional_settings(RunConfig());
  for (const auto& [key, value] : optional_settings(config)) {
    if (value != *defaults.find(key)) settings.set(key, value);
  }
  return settings;
}

Json data_settings(const RunConfig& config) {
  Json settings;
  for (const std::string_view key :
       {"val_set_size", "shuffle_merged_datasets", "min_sample_len", "excess_length_strategy", "train_on_inputs",
        "chat_template", "chat_template_jinja", "chat_template_kwargs", "eot_tokens", "special_tokens", "datasets",
        "test_datasets"}) {
    const Setting* setting = config.settings.find(key);
    settings.set(key, setting == nullptr ? Json() : Json(hash_of(setting->json().dump()).substr(0, 8)));
  }
  return settings;
}

Json data_fingerprint(const DatasetSplit& data) {
  Hasher hasher;
  for (const Dataset* part : {&data.train, &data.validation}) {
    hasher.add(fmt::format("{} samples\n", part->size()));
    for (int64_t index = 0; index < part->size(); ++index) {
      const Sample sample = (*part)[index];
      hasher.add(fmt::format("{}\n", sample.length()));
      if (sample.rejected_length > 0) hasher.add(fmt::format("{} rejected\n", sample.rejected_length));
      add_bytes(hasher, sample.input_ids);
      add_bytes(hasher, sample.labels);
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
  for (const auto& [key, fallback] : optional_settings(RunConfig())) {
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
