#include "engine/run_model.h"

#include <algorithm>

#include "core/error.h"
#include "engine/memory.h"
#include "engine/notices.h"
#include "families/trained_model.h"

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
  for (const std::string_view key : {"load_in_4bit", "load_in_8bit", "fp8", "lora_model_dir"}) {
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

std::set<ParameterId> trained_parameters(const RunConfig& config, const ModelConfig& model, Observer& observer) {
  if (!model.quantized.empty()) {
    refuse("{}: full fine-tuning needs an unquantised model; use the original, or add `adapter: qlora`",
           config.place_of("base_model"));
  }
  const Setting* unfrozen = config.settings.find("unfrozen_parameters");
  std::set<ParameterId> trained = choose_trained(model, unfrozen_patterns(unfrozen), [&](size_t index) {
    observer.on_notice(fmt::format("{}: `{}` matches no parameter of the text model{}", unfrozen->place,
                                   unfrozen->texts()[index],
                                   model.decoder.tied_head ? ", whose head is its embedding" : ""));
  });
  if (trained.empty()) {
    unfrozen->reject(fmt::format("leaves nothing to train; names start like `{}.layers.0.`",
                                 current_layout(model.multimodal).decoder));
  }
  return trained;
}

Lora new_lora(const RunConfig& config, const ModelConfig& model) {
  config.require("lora_r", "16");
  config.require("lora_alpha", "32");
  if (!config.lora.target_linear && config.settings.find("lora_target_modules") == nullptr) {
    refuse("{}: no layer is adapted; add `lora_target_linear: true` or `lora_target_modules`", config.settings.place);
  }
  return choose_lora(model, config.lora);
}

/// Whether the config's own `lora_*` keys ask for something other than the adapter that wins over them.
bool overrules_config(const Lora& saved, const RunConfig& config, const ModelConfig& model) {
  const auto is_adapter_key = [](const Setting& setting) {
    const bool by_name = setting.key.starts_with("peft_") || setting.key.starts_with("lora_");
    return by_name && setting.key != "lora_model_dir" && !setting.is_off();
  };
  if (std::ranges::none_of(config.settings.members(), is_adapter_key)) return false;
  try {
    return new_lora(config, model) != saved;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

ModelFiles find_model(const RunConfig& config, Observer& observer) {
  HubSettings settings = hub_settings_for(observer);
  try {
    return {config.base_model, config.revision, std::move(settings)};
  } catch (const InputError& error) {
    refuse("{}: `base_model`: {}", config.place_of("base_model"), error.what());
  }
}

RunModel::RunModel(const RunConfig& config, Use use, Observer& observer)
    : files_(find_model(config, observer)),
      config_(read_model_config(files_.folder(), config.model_changes)),
      quantized_(config_.quantized),
      fp8_(config.device.fp8),
      threads_(config.device.threads) {
  if (use == Use::Training && config.is_full()) check_full_fine_tuning(config, notices_to(observer));
  if (fp8_ && !quantized_.empty()) {
    refuse("{}: `fp8` needs an unquantised base, but this model comes quantised; turn `fp8` off or use the original",
           config.device.fp8_place);
  }
  if (const auto [bits, nested] = config.quantization; config_.quantized.empty() && bits != 0) {
    quantized_ = all_projections_in(quantization_in(bits, nested), config_.decoder);
  } else if (bits == 8 || (bits == 4 && config.settings.find("bnb_config_kwargs") != nullptr)) {
    observer.on_notice("the model is quantised already, so `load_in_8bit` and `bnb_config_kwargs` have no effect");
  }
  if (!config.lora_model_dir.empty()) {
    lora_ = saved_adapter_.emplace(config.lora_model_dir, config_, notices_to(observer)).lora();
    if (overrules_config(lora_, config, config_)) {
      observer.on_notice(
          fmt::format("the adapter in {} has its own rank, alpha, dropout and targets, which win over those in {}",
                      config.lora_model_dir.string(), config.settings.place));
    }
  } else if (use == Use::Training && config.is_full()) {
    trained_ = trained_parameters(config, config_, observer);
  } else if (use == Use::Training) {
    lora_ = new_lora(config, config_);
  }
  if (use == Use::Training) trained_.merge(lora_.applied_to(config_.decoder).trained);
}

ModelSpec RunModel::spec(DType dtype) const {
  ModelSpec model = lora_.applied_to(config_.decoder);
  model.dtype = dtype;
  model.quantized = quantized_;
  model.fp8 = fp8_;
  model.trained = trained_;
  return model;
}

const BaseWeights& RunModel::weights() {
  if (!weights_) {
    files_.fetch_weights();
    weights_.emplace(files_.folder(), config_);
    if (auto stored = weights_->quantized(); !stored.empty()) quantized_ = std::move(stored);
  }
  return *weights_;
}

void RunModel::load_into(Trainer& trainer) {
  const BaseWeights& base = weights();
  base.load(trainer.decoder().parameters(), trainer.device().backend(), quantized_, threads_);
  if (saved_adapter_) saved_adapter_->load(trainer.decoder().parameters(), trainer.device().backend());
}

std::unique_ptr<Trainer> load_without_training(RunModel& model, const Compute& compute, const Workload& workload,
                                               const RunConfig& config, const Notify& notify) {
  model.weights();
  const ModelSpec spec = model.spec(compute.dtype);
  const MemoryBudget budget = memory_budget(compute, config.device.memory_limit, notify);
  check_kernels(compute, spec, workload, notify);
  const Plan plan = plan_that_fits(compute, spec, workload, budget, config.place_of("memory_limit"));
  auto trainer = std::make_unique<Trainer>(*compute.backend, spec, plan, TrainerOptions{.trains = false});
  model.load_into(*trainer);
  return trainer;
}

}  // namespace burnish
