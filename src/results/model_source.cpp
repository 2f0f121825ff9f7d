#include "results/model_source.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/arithmetic.h"
#include "core/error.h"
#include "io/notices.h"
#include "platform/files.h"
#include "results/identity.h"
#include "results/inspection.h"
#include "weights/model_files.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// The special tokens whose ids a model's own configs hold too.
constexpr std::string_view kTokensWithIds[] = {"bos_token", "eos_token", "pad_token"};

bool has_tokenizer_in(const fs::path& folder) { return !folder.empty() && path_exists(folder / "tokenizer.json"); }

bool is_read(std::string_view name) { return name != kOptimizerFile && name != kStateFile; }

/// Nothing if the folder has no manifest: the readers of its files then check what can be checked.
std::optional<Manifest> refuse_damage(const fs::path& folder, const ChooseFiles& is_wanted) {
  if (!has_manifest(folder)) return std::nullopt;
  Inspection inspection = inspect_folder(folder, is_wanted);
  if (inspection.problems.empty()) return std::move(inspection.manifest);
  refuse({ErrorCode::DamagedFiles},
         "{}: is damaged:\n  {}\nRestore it, or take a checkpoint. If you changed it on purpose, remove its {}",
         folder.string(), fmt::join(inspection.problems, "\n  "), kManifestFile);
}

fs::path find_adapter_of(const RunConfig& config, Observer& observer) {
  try {
    return find_adapter(config.lora_model_dir, hub_settings_for(observer));
  } catch (const InputError& error) {
    refuse_at(config.place_of("lora_model_dir") + ": `lora_model_dir`", error);
  }
}

void merge_members(const Json::Object& recorded, Json::Object& configured, bool config_wins) {
  Json all = config_wins ? recorded : configured;
  for (const auto& [key, value] : config_wins ? configured : recorded) all.set(key, value);
  configured = *all.get_if<Json::Object>();
}

}  // namespace

ModelFiles find_model(const RunConfig& config, Observer& observer) {
  HubSettings settings = hub_settings_for(observer);
  try {
    return {config.base_model, config.revision, std::move(settings)};
  } catch (const InputError& error) {
    refuse_at(config.place_of("base_model") + ": `base_model`", error);
  }
}

ModelSource::ModelSource(const RunConfig& config, Purpose purpose, Observer& observer)
    : base_(find_model(config, observer)), purpose_(purpose) {
  if (config.lora_model_dir.empty()) {
    description_ = "the model " + config.base_model;
    record_ = record_in(base_.folder());
    if (!is_training(purpose) && path_exists(config.base_model))  // Its weights are checked when they are needed.
      refuse_damage(base_.folder(), [](std::string_view name) { return is_read(name) && !is_weights_file(name); });
  } else {
    description_ = fmt::format("the adapter in {}, on {}", config.lora_model_dir.string(), config.base_model);
    adapter_ = find_adapter_of(config, observer);
  }
  if (!adapter_.empty() && purpose != Purpose::ResumeVersion1) {
    if (const auto manifest = refuse_damage(adapter_, is_read)) record_ = read_record(*manifest, adapter_);
    takes_adapters_tokenizer_ = has_tokenizer_in(adapter_);
    // The original of a base that came quantised is another model, which only the user can vouch for.
    const bool wants_original = purpose == Purpose::Ship && config.merge_into_quantized == false;
    checks_base_ = record_ && (!wants_original || !record_->base_came_quantized);
  }
  config_ = with_own_settings(config);
}

RunConfig ModelSource::with_own_settings(RunConfig config) const {
  config.lora_model_dir = adapter_;
  if (!record_) return config;
  const ResultRecord& record = *record_;
  const auto config_wins = [&](std::initializer_list<std::string_view> keys) {
    return is_training(purpose_) || purpose_ == Purpose::Compare ||
           std::ranges::any_of(keys, [&](std::string_view key) { return config.is_overridden(key); });
  };
  if (!adapter_.empty()) {  // A whole model has these in its own files.
    merge_members(record.model_changes, config.model_changes,
                  config_wins({"model_config", "overrides_of_model_config"}));
    config.embeddings_in_32s |= record.embeddings_in_32s;
    if (!config_wins({"adapter", "load_in_4bit", "load_in_8bit"})) config.quantization = record.quantization;
  }
  const bool leaves_images_open = config.data.images == ImageOptions();
  if (record.saw_images &&
      (leaves_images_open || !config_wins({"processor_kwargs", "image_size", "image_resize_algorithm"})))
    config.data.images = record.images;
  if (!record.has_prompting) return config;
  merge_members(record.variables, config.data.chat_template_kwargs, config_wins({"chat_template_kwargs"}));
  std::optional<TemplateSource>& wanted = config.tokenizer.chat_template;
  if (purpose_ == Purpose::Ship && !config_wins({"chat_template", "chat_template_jinja"})) wanted.reset();
  // Scoring reads chats as training did.
  if (purpose_ == Purpose::Score && (!wanted || wanted->is_fallback) && !record.replaced_template.empty())
    wanted = {.name = "the template of training", .text = record.replaced_template};
  return config;
}

bool ModelSource::has_tokenizer() const { return takes_adapters_tokenizer_ || has_tokenizer_in(base_.folder()); }

const TokenizerFiles& ModelSource::base_tokenizer() {
  if (!base_tokenizer_) base_tokenizer_.emplace(base_.folder());
  return *base_tokenizer_;
}

const TokenizerFiles& ModelSource::base_tokenizer_or_own() {
  return takes_adapters_tokenizer_ && has_tokenizer_in(base_.folder()) ? base_tokenizer() : tokenizer();
}

const TokenizerFiles& ModelSource::tokenizer() {
  if (tokenizer_) return *tokenizer_;
  TokenizerFiles files(takes_adapters_tokenizer_ ? adapter_ : base_.folder(), config_.tokenizer);
  const TemplateSource* own = files.chat_template();
  if (takes_adapters_tokenizer_ && (own == nullptr || own->is_fallback) && has_tokenizer_in(base_.folder()) &&
      base_tokenizer().chat_template() != nullptr) {
    files.set_templates(base_tokenizer().templates());
  }
  return tokenizer_.emplace(std::move(files));
}

void ModelSource::adopt_templates(ChatTemplates templates) {
  if (const auto& named = config_.tokenizer.chat_template; named && !named->is_fallback) return;
  replace_templates(std::move(templates));
}

void ModelSource::replace_templates(ChatTemplates templates) {
  tokenizer();
  tokenizer_->set_templates(std::move(templates));
}

ModelConfig ModelSource::read_model() {
  ModelConfig model = read_model_config(base_.folder(), config_.model_changes);
  fit_to_tokenizer(model);
  return model;
}

void ModelSource::fit_to_tokenizer(ModelConfig& model) {
  // A plan can be made from config.json alone.
  if (!has_tokenizer() ||
      !(takes_adapters_tokenizer_ || config_.tokenizer.may_add_tokens() || config_.embeddings_in_32s))
    return;
  const TokenizerFiles& used = tokenizer();
  const int64_t tokens = used.tokenizer().size();
  const bool compares = takes_adapters_tokenizer_ && has_tokenizer_in(base_.folder());
  if (config_.embeddings_in_32s) model.grow_vocabulary_to(round_up(tokens, 32));
  if (!used.new_tokens().empty() || (compares && tokens > base_tokenizer().tokenizer().size()))
    model.grow_vocabulary_to(tokens);
  for (const std::string_view name : kTokensWithIds) {
    const std::optional<int32_t> id = used.special_id(name);
    const bool is_set =
        std::ranges::any_of(config_.tokenizer.special_tokens, [&](const auto& one) { return one.first == name; });
    if (id && (is_set || (compares && id != base_tokenizer().special_id(name))))
      model.changed_tokens[fmt::format("{}_id", name)] = *id;
  }
  if (takes_adapters_tokenizer_) add_generation_end_tokens(adapter_, model);
}

void ModelSource::fetch_weights() {
  if (!fingerprint_.empty()) return;
  base_.fetch_weights();
  refuse_damage(base_.folder(), is_weights_file);
  fingerprint_ = model_fingerprint(base_.folder());
  if (checks_base_ && record_ && record_->base != fingerprint_) refuse_other_base();
}

const std::string& ModelSource::fingerprint() {
  fetch_weights();
  return fingerprint_;
}

void ModelSource::refuse_other_base() const {
  const ResultRecord record = record_.value_or(ResultRecord());
  refuse(
      "{}: `base_model` has other weights or another config.json than the adapter in {} was trained on; name that "
      "model{}.{} To use the adapter on another model all the same, copy it without its {}",
      config_.place_of("base_model"), adapter_.string(),
      record.base_revision.empty() ? "" : fmt::format(", with `revision_of_model: {}`", record.base_revision),
      record.base_came_quantized ? " To merge into the original of a quantised base, add `merge_base: original`." : "",
      kManifestFile);
}

}  // namespace burnish
