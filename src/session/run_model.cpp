#include "session/run_model.h"

#include <algorithm>

#include "core/error.h"
#include "io/notices.h"
#include "weights/trained_model.h"

namespace burnish {
namespace {

/// Axolotl's patterns match from the start of a name, and their dots are plain.
std::vector<NamePattern> unfrozen_patterns(const Setting* setting) {
  std::vector<NamePattern> patterns;
  if (setting == nullptr || setting->is_off()) return patterns;
  for (const std::string& text : setting->texts()) {
    const size_t bracket = text.rfind('[');
    if (bracket != std::string::npos && text.ends_with(']') && text.find(':', bracket) != std::string::npos)
      setting->reject(
          fmt::format("has a range of rows in `{}`, but Burnish trains whole tensors; remove the range", text));
    std::string expression = "(?:";
    for (const char c : text) expression += c == '.' && !expression.ends_with('\\') ? "\\." : std::string(1, c);
    patterns.push_back(
        NamePattern::regex(expression + ").*", [setting](std::string_view problem) { setting->reject(problem); }));
  }
  return patterns;
}

void check_full_fine_tuning(const RunConfig& config, const Notify& notify) {
  for (const std::string_view key : {"load_in_4bit", "load_in_8bit", "lora_model_dir"}) {
    if (const Setting* setting = config.settings.find(key); setting != nullptr && !setting->is_off())
      setting->reject("needs a frozen base, but without `adapter` this is full fine-tuning; add `adapter: lora`");
  }
  for (const Setting& setting : config.settings.members()) {
    if ((!setting.key.starts_with("lora") && !setting.key.starts_with("peft_")) || setting.is_off()) continue;
    return notify(
        fmt::format("{}: without `adapter` this is full fine-tuning, so `{}` and the other adapter keys have no effect",
                    setting.place, setting.key));
  }
}

std::set<ParameterId> trained_parameters(const RunConfig& config, const ModelConfig& model, const Notify& notify) {
  if (!model.quantized.empty()) {
    refuse("{}: full fine-tuning needs an unquantised model; use the original, or add `adapter: qlora`",
           config.place_of("base_model"));
  }
  const Setting* unfrozen = config.settings.find("unfrozen_parameters");
  const std::vector<NamePattern> patterns = unfrozen_patterns(unfrozen);
  const auto note_unmatched = [&](size_t index) {
    const std::string text = unfrozen->texts()[index];
    if (!model.multimodal || !patterns[index].mentions_tower()) {
      notify(fmt::format("{}: `{}` matches no parameter of the text model{}", unfrozen->place, text,
                         model.decoder.tied_head ? ", whose head is its embedding" : ""));
    } else if (model.decoder.tower) {
      unfrozen->reject(
          fmt::format("has `{}`, which matches no parameter of the vision tower; names there are like `{}`", text,
                      tensor_name({model.decoder.tower->projections().front().site}, kMultimodalLayout)));
    } else {
      notify(fmt::format("{}: `{}` has an effect only if the data has images", unfrozen->place, text));
    }
  };
  std::set<ParameterId> trained = choose_trained(model, patterns, note_unmatched, config.lora.tower);
  if (trained.empty()) {
    unfrozen->reject(fmt::format("leaves nothing to train; names start like `{}.layers.0.`",
                                 current_layout(model.multimodal).decoder));
  }
  return trained;
}

/// New tokens' rows are trained in each matrix that is not trained whole.
LoraSettings with_new_tokens(LoraSettings settings, const DecoderSpec& decoder, std::span<const int32_t> new_tokens) {
  if (settings.tokens.empty()) settings.tokens_source = "the new `tokens` and `special_tokens`";
  for (const Path path : {paths::kEmbedding, paths::kHead}) {
    if (settings.saved.contains(path) || (path == paths::kHead && decoder.tied_head && settings.saved.empty()))
      continue;
    for (const int32_t id : new_tokens) {
      if (std::ranges::count(settings.tokens[path], id) == 0) settings.tokens[path].push_back(id);
    }
  }
  return settings;
}

void note_new_tokens(const TokenizerFiles& tokenizer, const ModelSpec& model, const Notify& notify) {
  const std::vector<int32_t>& ids = tokenizer.new_tokens();
  const auto rows = model.trained_tokens.find(paths::kEmbedding);
  const bool are_trained = model.trained.contains({{.path = paths::kEmbedding}, Role::Weight}) ||
                           (rows != model.trained_tokens.end() && std::ranges::count(rows->second, ids.back()) > 0);
  notify(fmt::format("the vocabulary lacks `{}`{}, so {} added{}", tokenizer.tokenizer().token(ids.front()),
                     ids.size() > 1 ? fmt::format(" and {} more", ids.size() - 1) : "",
                     ids.size() > 1 ? "they are" : "it is",
                     are_trained ? " and trained" : ", but this run does not train the embedding"));
}

void note_unadapted_experts(const LoraSettings& settings, const Lora& lora, const DecoderSpec& decoder,
                            const Notify& notify) {
  if (!decoder.has_experts()) return;
  const auto* text = std::get_if<std::string>(&settings.target_modules);
  const bool says_all = text != nullptr ? *text == "all-linear"
                                        : std::ranges::count(std::get<0>(settings.target_modules), "all-linear") > 0;
  if (says_all && !lora.adapts_experts())
    notify(settings.targets_source + ": `all-linear` leaves out the experts; for those, set `lora_target_parameters`");
  if (!settings.layers.empty() && lora.adapts_experts())
    notify(settings.layers_source +
           " does not apply to the experts, as in PEFT; name their layers in `lora_target_parameters`");
}

void check_dora(const RunConfig& config, const Lora& lora, bool trains, const Notify& notify) {
  if (!lora.dora) return;
  if (const DeviceConfig& device = config.device; device.products && is_byte(*device.products))
    refuse("{}: {} does not go with DoRA; remove it", device.products_place, device.products_setting);
  if (trains && lora.dropout > 0)
    notify(
        "with DoRA, `lora_dropout` acts on the low-rank term alone; PEFT also applies it to the change in magnitude");
}

Lora new_lora(const RunConfig& config, const ModelConfig& model, std::span<const int32_t> new_tokens) {
  config.require("lora_r", "16");
  config.require("lora_alpha", "32");
  if (!config.lora.target_linear && config.lora.target_parameters.empty() &&
      config.settings.find("lora_target_modules") == nullptr) {
    refuse("{}: no layer is adapted; add `lora_target_linear: true` or `lora_target_modules`", config.settings.place);
  }
  return choose_lora(model, with_new_tokens(config.lora, model.decoder, new_tokens));
}

void check_rows_of_adapter(const std::filesystem::path& folder, const DecoderSpec& decoder) {
  const int64_t rows = adapter_vocabulary(folder);
  if (rows <= decoder.vocabulary) return;
  refuse(
      "{}: has a row for token {}, but the model has only {} tokens; give the `tokens` and `special_tokens` that it "
      "was trained with",
      folder.string(), rows - 1, decoder.vocabulary);
}

/// A saved adapter keeps its own modules, so it cannot follow a config that asks for others in the tower.
void check_tower_of_adapter(const RunConfig& config, const Lora& saved) {
  const bool adapts = saved.adapts_tower();
  if (config.lora.tower != (adapts ? TowerTraining::Never : TowerTraining::Always)) return;
  refuse(
      "{}: {} the vision tower, but the config {}; remove `finetune_vision_layers` and `freeze_mm_modules`, or run "
      "`burnish merge-lora` and train with the merged model as `base_model`",
      config.lora_model_dir.string(), adapts ? "adapts" : "does not adapt", adapts ? "freezes it" : "trains it");
}

bool add_tower_if_any(const std::filesystem::path& folder, const ImageOptions& options, ModelConfig& model) {
  try {
    model.add_tower(folder, options);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// A model's notices are given once, when it is opened.
void ignore_notice(const std::string& /*notice*/) {}

/// Whether the config's own `lora_*` keys ask for something other than the adapter that wins over them.
bool overrules_config(const Lora& saved, const RunConfig& config, const ModelConfig& model) {
  const auto is_adapter_key = [](const Setting& setting) {
    const bool by_name = setting.key.starts_with("peft_") || setting.key.starts_with("lora_");
    return by_name && setting.key != "lora_model_dir" && !setting.is_off();
  };
  if (std::ranges::none_of(config.settings.members(), is_adapter_key)) return false;
  try {
    Lora asked = with_plain_scale(new_lora(config, model, {}));
    if (config.lora.tokens.empty()) asked.tokens = saved.tokens;  // Those follow from the tokenizer and the data.
    return asked != with_plain_scale(saved);
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

RunModel::RunModel(const RunConfig& given, Purpose purpose, Observer& observer, int64_t vocabulary)
    : source_(given, purpose, observer),
      purpose_(purpose),
      config_(source_.read_model()),
      quantized_(config_.quantized) {
  const RunConfig& config = run_config();
  const Notify notify = notices_to(observer);
  const bool trains = is_training(purpose);
  config_.grow_vocabulary_to(vocabulary);
  if (trains && config.is_full()) check_full_fine_tuning(config, notify);
  choose_quantization(config, notify);
  if (config.tokenizer.may_add_tokens() && source_.has_tokenizer()) new_tokens_ = tokenizer().new_tokens();
  choose_parts(notify);
  if (saved_adapter_ && purpose == Purpose::Train) {
    if (overrules_config(lora_, config, config_)) {
      notify(fmt::format("the adapter in {} has its own rank, alpha, dropout and targets, which win over those in {}",
                         config.lora_model_dir.string(), config.settings.place));
    }
    for (const Path path : {paths::kEmbedding, paths::kHead}) train_rows(path, new_tokens_);
  } else if (!saved_adapter_ && trains && !config.is_full()) {
    note_unadapted_experts(config.lora, lora_, config_.decoder, notify);
    if (const auto text = describe_renamed_targets(config.lora, config_); !text.empty()) notify(text);
    if (const auto text = describe_missed_mixers(lora_, config_.decoder); !text.empty())
      notify(fmt::format("{}: {}; `lora_target_linear: true` reaches every layer", config.lora.targets_source, text));
  }
  check_dora(config, lora_, trains, notify);
  if (trains && !new_tokens_.empty()) note_new_tokens(tokenizer(), spec(DType::F32), notify);
}

RunConfig RunModel::config_of_run(const RunConfig& given, const Notify& notify) const {
  check_dora(given, lora_, true, notify);
  return source_.with_own_settings(given);
}

void RunModel::choose_quantization(const RunConfig& config, const Notify& notify) {
  const auto [bits, nested, experts] = config.quantization;
  if (config_.quantized.empty() && bits != 0) {
    quantized_ = all_projections_in(quantization_in(bits, nested), config_.decoder, experts);
  } else if (bits == 8 || (bits == 4 && config.settings.find("bnb_config_kwargs") != nullptr)) {
    notify("the model is quantised already, so `load_in_8bit` and `bnb_config_kwargs` have no effect");
  }
  const bool can_quantize = config_.decoder.has_experts() && !config_.mxfp4 && config_.quantized.empty();
  if (experts && !can_quantize)
    notify(config.place_of("quantize_moe_experts") +
           ": `quantize_moe_experts` has no effect on a model that has no experts or comes quantised");
  if (!experts && can_quantize && bits != 0 && (!config_.fp8 || bits != 8))
    notify(fmt::format("the experts, which are most of this model, stay {} without `quantize_moe_experts: true`",
                       config_.fp8 ? "in FP8" : "unquantised"));
}

void RunModel::become(ModelConfig model, const Notify& notify) {
  const RunConfig& config = run_config();
  const bool trains = is_training(purpose_);
  std::optional<PeftAdapter> adapter;
  Lora lora;
  std::set<ParameterId> trained;
  if (!config.lora_model_dir.empty()) {
    check_rows_of_adapter(config.lora_model_dir, model.decoder);
    lora = adapter.emplace(config.lora_model_dir, model, notify).lora();
    if (purpose_ == Purpose::Train) {
      adapter->check_can_be_trained();
      check_tower_of_adapter(config, lora);
    }
  } else if (trains && config.is_full()) {
    trained = trained_parameters(config, model, notify);
  } else if (trains) {
    lora = new_lora(config, model, new_tokens_);
  }
  if (!lora_.tokens.empty()) lora.tokens = lora_.tokens;  // `train_rows` may have added some.
  if (trains) trained.merge(lora.applied_to(model.decoder).trained);

  config_ = std::move(model);
  saved_adapter_ = std::move(adapter);
  lora_ = std::move(lora);
  trained_ = std::move(trained);
  weights_.reset();
}

void RunModel::choose_parts(const Notify& notify) {
  const RunConfig& config = run_config();
  ModelConfig model = config_;
  needs_tower_ = is_training(purpose_) && config.lora.tower == TowerTraining::Always;
  if (needs_tower_) model.add_tower(folder(), config.data.images);
  try {
    become(model, notify);
  } catch (const InputError&) {
    if (needs_tower_ || !add_tower_if_any(folder(), config.data.images, model)) throw;
    needs_tower_ = true;
    become(std::move(model), ignore_notice);
  }
}

void RunModel::see_images(const ImageOptions& options) {
  ModelConfig model = config_;
  model.add_tower(folder(), options);
  if (model.decoder != config_.decoder) become(std::move(model), ignore_notice);
  source_.replace_image_options(options);
}

void RunModel::forget_images() {
  if (needs_tower_ || !config_.decoder.tower) return;
  ModelConfig model = config_;
  model.decoder.tower.reset();
  become(std::move(model), ignore_notice);
}

void RunModel::check_can_train_without_images() const {
  if (!lora_.adapts_tower() && std::ranges::none_of(trained_, &Site::is_of_tower, &ParameterId::first)) return;
  const RunConfig& config = run_config();
  if (saved_adapter_) {
    refuse(
        "{}: adapts the vision tower, but the training data has no images; run `burnish merge-lora`, and train with "
        "the "
        "merged model as `base_model`",
        config.lora_model_dir.string());
  }
  const std::string_view naming_key = config.is_full() ? "unfrozen_parameters" : "lora_target_modules";
  const std::string_view key = config.lora.tower == TowerTraining::Always ? "finetune_vision_layers" : naming_key;
  refuse("{}: `{}` trains the vision tower, but the training data has no images; leave the tower out, or add images",
         config.place_of(key), key);
}

bool RunModel::train_rows(Path path, std::span<const int32_t> tokens) {
  if (path == paths::kHead && config_.decoder.tied_head && lora_.saved.empty()) path = paths::kEmbedding;
  if (tokens.empty() || lora_.saved.contains(path)) return true;
  Lora larger = lora_;
  for (const int32_t id : tokens) {
    if (std::ranges::count(larger.tokens[path], id) == 0) larger.tokens[path].push_back(id);
  }
  if (lora_.modules.empty() || !problem_with_tokens(larger, config_.decoder).empty()) return false;
  lora_ = std::move(larger);
  return true;
}

ModelSpec RunModel::spec(DType dtype) const {
  ModelSpec model = lora_.applied_to(config_.decoder);
  model.dtype = dtype;
  model.quantized = quantized_;
  // Full fine-tuning starts from the decoded values.
  if (config_.fp8 && (trained_.empty() || !model.adapters.empty()))
    model.quantized = with_fp8_codes(quantized_, config_.fp8->projections);
  model.trained = trained_;
  const auto is_experts_weight = [](const ParameterId& id) {
    return id.first.is_of_experts() && id.second == Role::Weight;
  };
  model.mxfp4 = config_.mxfp4 && std::ranges::none_of(trained_, is_experts_weight);
  std::erase_if(model.quantized, [&](const QuantizedSpec& spec) { return model.mxfp4 && spec.site.is_of_experts(); });
  return model;
}

const BaseWeights& RunModel::weights() {
  if (!weights_) {
    source_.fetch_weights();
    config_.fit_to_weights(folder());
    weights_.emplace(folder(), config_);
    if (auto stored = weights_->quantized(); !stored.empty()) quantized_ = std::move(stored);
    if (config_.fp8) config_.fp8->projections = weights_->in_fp8();
    config_.mxfp4 = !weights_->mxfp4().empty();
  }
  return *weights_;
}

void RunModel::load_into(Trainer& trainer, int threads) {
  const BaseWeights& base = weights();
  trainer.decoder().write_parameters([&](const Parameters& some) {
    std::vector<QuantizedSpec> quantized = spec(DType::F32).quantized;
    std::erase_if(quantized, [&](const QuantizedSpec& one) {
      return std::ranges::count(some.all(), one.site, &Parameter::site) == 0;
    });
    base.load(some, trainer.device().backend(), quantized, threads);
  });
  trainer.ranks().exchange();  // Loading may take longer than a collective may, and sharded layers need those.
  if (lora_.dora || !lora_.tokens.empty()) trainer.decoder().start_from_base(trainer.device());
  load_own_values(trainer);
}

void RunModel::reload_trained(Trainer& trainer) {
  weights().load_trained(trainer.decoder().parameters(), trainer.device().backend());
  load_own_values(trainer);
}

void RunModel::load_own_values(Trainer& trainer) const {
  if (saved_adapter_) saved_adapter_->load(trainer.decoder().parameters(), trainer.device().backend());
  if (values_) values_->write_to(trainer, spec(DType::F32), config_);
}

}  // namespace burnish
