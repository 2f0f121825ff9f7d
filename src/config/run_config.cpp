#include "config/run_config.h"

#include <algorithm>

#include "config/data_config.h"
#include "config/faults.h"
#include "config/grpo_config.h"
#include "config/keys.h"
#include "config/notes.h"
#include "config/overrides.h"
#include "config/preference_config.h"
#include "config/sharding.h"
#include "config/spelling.h"
#include "core/error.h"
#include "io/text_decoding.h"

namespace burnish {
namespace {

const Key& key_of(const Setting& setting) {
  if (const Key* key = find_key(setting.key)) return *key;
  std::vector<std::string_view> names;
  for (const Key& key : key_table()) names.push_back(key.description.name);
  setting.reject_as_unknown(names);
}

bool is_neutral(const Setting& setting, std::string_view neutral) {
  if (neutral == "true" && setting.json() == Json(true)) return true;
  return setting.is_off() ||
         (!neutral.empty() && (setting.scalar == neutral || setting.scalar == std::string(neutral) + ".0"));
}

bool is_empty_text(const Setting& setting) { return setting.form == Setting::Form::Scalar && setting.scalar.empty(); }

void refuse_if_unsupported(const Setting& setting) {
  if (setting.key == "rl" && std::ranges::count(split_words("ebft ppo"), setting.scalar) > 0) {
    setting.reject(
        fmt::format("is `{}`, which is not supported; use grpo, gdpo, dpo, ipo, simpo, orpo or kto", setting.scalar));
  }
  const KeyDescription& about = key_of(setting).description;
  if (about.treatment == KeyTreatment::Refused && !is_empty_text(setting) && !is_neutral(setting, about.default_value))
    setting.reject(fmt::format("is not supported: {}; remove it", about.text));
}

void read_key(const Setting& setting, RunConfig& config, Notes& notes) {
  const Key& key = key_of(setting);
  const KeyDescription& about = key.description;
  if (is_empty_text(setting) && about.treatment == KeyTreatment::Honoured)
    setting.reject("is empty; remove it or give a value");
  if (setting.is_unset() || is_empty_text(setting)) return;
  key.apply(setting, config);
  if (about.treatment == KeyTreatment::Noted && !setting.is_off()) notes.add(about.name, about.text);
}

void read_keys(RunConfig& config, Notes& notes) {
  Faults faults;
  std::vector<const Setting*> supported;
  for (const Setting& setting : config.settings.members()) {
    if (faults.passes([&] { refuse_if_unsupported(setting); })) supported.push_back(&setting);
  }
  const Setting* rl = config.settings.find("rl");
  const bool knows_method = (rl == nullptr || std::ranges::count(supported, rl) > 0) &&
                            faults.passes([&] { config.preference.method = read_method(config.settings); });
  for (const Setting* setting : supported) {
    const bool needs_method = setting == rl || setting->key == "datasets" || setting->key == "test_datasets";
    if (knows_method || !needs_method) faults.passes([&] { read_key(*setting, config, notes); });
  }
  faults.refuse_any();
}

void read_batch_size(RunConfig& config) {
  const Setting* batch_size = config.settings.find("batch_size");
  if (batch_size == nullptr) return;
  const int64_t samples = batch_size->integer();
  if (samples % config.batch.micro_batch_size != 0) batch_size->reject("must be a multiple of `micro_batch_size`");
  config.batch.gradient_accumulation_steps = samples / config.batch.micro_batch_size;
}

[[noreturn]] void reject_pair(const Setting& setting, const Setting& other) {
  setting.reject(fmt::format("cannot be set together with `{}` ({}); remove one of the two", other.key, other.place));
}

/// Two names for one setting may both be set if they agree.
void check_synonyms(const Setting& settings) {
  const auto check = [&](std::string_view first, std::string_view second, auto agree) {
    const Setting* one = settings.find(first);
    const Setting* other = settings.find(second);
    if (one == nullptr || other == nullptr || agree(*one, *other)) return;
    one->reject(fmt::format("contradicts `{}` ({}); remove one of the two", other->key, other->place));
  };
  const auto flags_agree = [](const Setting& a, const Setting& b) {
    return a.scalar == "auto" || b.scalar == "auto" || a.is_off() == b.is_off();
  };
  check("bfloat16", "bf16", flags_agree);
  check("noisy_embedding_alpha", "neftune_noise_alpha", [](const Setting& a, const Setting& b) {
    return a.is_off() || b.is_off() ? a.is_off() == b.is_off() : a.number() == b.number();
  });
  check("gpu_memory_limit", "memory_limit", [](const Setting& a, const Setting& b) { return a.bytes() == b.bytes(); });
  check("evaluation_strategy", "eval_strategy",
        [](const Setting& a, const Setting& b) { return a.scalar == b.scalar || (a.is_off() && b.is_off()); });
}

/// The first of `names` that is set to true, if any.
const Setting* find_true(const Setting& settings, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Setting* flag = settings.find(name);
    if (flag != nullptr && flag->scalar != "auto" && flag->boolean()) return flag;
  }
  return nullptr;
}

void check_exclusive_keys(const RunConfig& config) {
  constexpr std::pair<std::string_view, std::string_view> kExclusive[] = {
      {"warmup_ratio", "warmup_steps"},
      {"evals_per_epoch", "eval_steps"},
      {"saves_per_epoch", "save_steps"},
      {"overrides_of_model_config", "model_config"},
      {"batch_size", "gradient_accumulation_steps"}};
  const Setting& settings = config.settings;
  for (const auto& [first, second] : kExclusive) {
    const Setting* one = settings.find(first);
    const Setting* other = settings.find(second);
    if (one != nullptr && other != nullptr) reject_pair(*one, *other);
  }
  if (config.val_set_size > 0 && !config.test_datasets.empty()) {
    reject_pair(*settings.find("val_set_size"), *settings.find("test_datasets"));
  }
  const Setting* bf16 = find_true(settings, {"bf16", "bfloat16"});
  const Setting* fp16 = find_true(settings, {"fp16", "float16"});
  if (bf16 != nullptr && fp16 != nullptr) reject_pair(*fp16, *bf16);
}

void read_bitsandbytes_options(const Setting& options, QuantizationConfig& quantization, Notes& notes) {
  for (const Setting& option : options.members()) {
    if (option.is_unset()) continue;
    if (option.key == "bnb_4bit_use_double_quant") {
      quantization.nested = option.boolean();
    } else if (option.key == "bnb_4bit_quant_type") {
      option.one_of({"nf4"});
    } else if (option.key == "bnb_4bit_compute_dtype" || option.key == "bnb_4bit_quant_storage") {
      notes.add(option.key, "`bf16` alone sets the arithmetic");
    } else if (!option.key.starts_with("llm_int8_") || !option.is_off()) {
      option.reject("is not supported; remove it");
    }
  }
}

/// Beside an adapter, only the patterns that single out the whole text model of a multimodal one.
void check_unfrozen(const RunConfig& config, Notes& notes) {
  const Setting* unfrozen = config.settings.find("unfrozen_parameters");
  if (unfrozen == nullptr || unfrozen->is_off() || config.is_full()) return;
  std::vector<std::string> patterns = unfrozen->texts();
  std::erase(patterns, "^lm_head.*");
  if (patterns != std::vector<std::string>{"^model.language_model.*"})
    unfrozen->reject("does not go with `adapter`, which trains no weight of the base model; remove one of them");
  notes.add(unfrozen->key,
            "the vision tower stays frozen without it; the adapter is trained, but not lm_head or any other weight");
}

void read_quantization(RunConfig& config, Notes& notes) {
  const Setting* adapter = config.settings.find("adapter");
  const Setting* four = config.settings.find("load_in_4bit");
  const Setting* eight = config.settings.find("load_in_8bit");
  const bool is_qlora = adapter != nullptr && adapter->scalar == "qlora";
  const bool in_four = four != nullptr ? four->boolean() : is_qlora;
  if (is_qlora && !in_four) four->reject("is false, but `adapter: qlora` needs it; remove it or set `adapter: lora`");
  if (in_four) config.quantization.bits = 4;
  if (eight != nullptr && eight->boolean()) {
    if (in_four) reject_pair(*eight, is_qlora ? *adapter : *four);
    config.quantization.bits = 8;
    notes.add(eight->key,
              "the base is kept in 8 bits, in blocks of 64; this is not LLM.int8, and activations stay whole");
  }
  if (config.quantization.experts && config.quantization.bits == 0)
    config.settings.find("quantize_moe_experts")
        ->reject("needs `load_in_4bit` or `load_in_8bit`; set one, or remove it");
  if (const Setting* options = config.settings.find("bnb_config_kwargs")) {
    read_bitsandbytes_options(*options, config.quantization, notes);
    if (!in_four) notes.add(options->key, "`load_in_4bit` is off");
  }
}

void check_optimizer(const RunConfig& config, Notes& notes) {
  if (!config.learning_rate && config.preference.is_online()) {
    config.settings.find("learning_rate")
        ->reject(
            "is `auto`, but a few steps on rewards are too noisy to choose by; set a number, such as 1e-5 for "
            "an adapter or 1e-6 for a whole model");
  }
  const OptimizerOptions& options = config.optimizer;
  if (!options.polora) return;
  for (const auto& [key, is_used] :
       {std::pair{"weight_decay", options.weight_decay != 0}, {"loraplus_lr_ratio", options.b_rate_ratio != 1}}) {
    if (is_used) config.settings.find(key)->reject("does not go with `optimizer: polora`; remove one of the two");
  }
  for (const std::string_view key : {"adam_beta2", "adam_epsilon"}) {
    if (config.settings.find(key) != nullptr) notes.add(key, "`optimizer` is `polora`");
  }
}

void check_evaluation(const RunConfig& config, Notes& notes) {
  const TimingConfig& timing = config.timing;
  const Setting* interval = timing.eval_steps ? config.settings.find("eval_steps") : nullptr;
  const bool has_data = config.val_set_size > 0 || !config.test_datasets.empty();
  if (interval != nullptr && !has_data) {
    interval->reject(
        "is set, but there is nothing to evaluate on; set `val_set_size` or `test_datasets`, or remove it");
  }
  if (timing.evals_per_epoch > 0) interval = config.settings.find("evals_per_epoch");
  if (!has_data) {
    constexpr std::string_view kReason = "there is no `val_set_size` or `test_datasets` to evaluate on";
    if (interval != nullptr) notes.add(interval->key, kReason);
    if (timing.eval_strategy == "steps" || timing.eval_strategy == "epoch") notes.add("eval_strategy", kReason);
  } else if (interval != nullptr && (timing.eval_strategy == "no" || timing.eval_strategy == "epoch")) {
    interval->reject(fmt::format("contradicts `eval_strategy: {}`; remove one of the two", timing.eval_strategy));
  }
}

void check_saving(const RunConfig& config, Notes& notes) {
  const TimingConfig& timing = config.timing;
  if (!timing.save_strategy.empty() && timing.save_strategy != "steps") {
    const std::string reason = fmt::format("`save_strategy: {}` wins", timing.save_strategy);
    if (timing.save_steps) notes.add("save_steps", reason);
    if (timing.saves_per_epoch > 0) notes.add("saves_per_epoch", reason);
  }
  if (const std::string& best = config.saving.best_metric;
      !best.empty() && best != "reward" && config.eval_answer_tokens == 0) {
    config.settings.find("metric_for_best_model")
        ->reject("is a metric of answers; set `eval_answer_tokens`, for instance to 128");
  }
  const bool has_data = config.val_set_size > 0 || !config.test_datasets.empty();
  if (!config.tracks_best() || (has_data && timing.eval_strategy != "no" && timing.evals_per_epoch != 0)) return;
  std::string_view key = config.saving.load_best ? "load_best_model_at_end" : "save_strategy";
  if (config.saving.early_stopping_patience > 0) key = "early_stopping_patience";
  config.settings.find(key)->reject(
      "goes by the evaluation loss, but this run never evaluates; set `val_set_size` and `eval_steps`, or remove it");
}

bool has_part_at(const Setting& setting, const std::string& place) {
  return setting.place == place ||
         std::ranges::any_of(setting.children, [&](const Setting& part) { return has_part_at(part, place); });
}

void check_model_sources(const RunConfig& config) {
  for (const std::string_view key : {"base_model_config", "tokenizer_config"}) {
    const Setting* source = config.settings.find(key);
    if (source == nullptr || expand_home(source->text()) == config.base_model) continue;
    source->reject("differs from `base_model`, but Burnish reads a model from one place; put its files together there");
  }
}

void note_device_places(RunConfig& config) {
  config.device.place = config.place_of("device");
  config.device.limit_place = config.place_of("memory_limit");
}

/// `fp8: true` is another spelling of `products: fp8`.
void read_products(RunConfig& config) {
  DeviceConfig& device = config.device;
  if (const Setting* products = config.settings.find("products"); products != nullptr && products->text() != "auto") {
    device.products = static_cast<ProductFormat>(std::ranges::find(kProductFormatNames, products->text()) -
                                                 kProductFormatNames.begin());
    device.products_place = products->place;
    device.products_setting = fmt::format("`products: {}`", products->text());
  }
  const Setting* fp8 = config.settings.find("fp8");
  if (fp8 == nullptr || !fp8->boolean()) return;
  if (device.products && device.products != ProductFormat::Fp8)
    fp8->reject(fmt::format("contradicts {} ({}); remove one of them", device.products_setting, device.products_place));
  device.products = ProductFormat::Fp8;
  device.products_place = fp8->place;
  device.products_setting = "`fp8`";
}

}  // namespace

const std::string& RunConfig::place_of(std::string_view key) const {
  const Setting* setting = settings.find(key);
  return setting != nullptr ? setting->place : settings.place;
}

bool RunConfig::is_overridden(std::string_view key) const {
  const Setting* setting = settings.find(key);
  return setting != nullptr && has_part_at(*setting, overrides_place);
}

void RunConfig::require(std::string_view key, std::string_view example) const {
  if (settings.find(key) == nullptr)
    refuse_value(settings.place, std::string(key), "", fmt::format("is missing; add it, as in `{}: {}`", key, example),
                 ErrorCode::MissingValue);
}

// The size comes first, since a data file that is given by mistake would take the parser many seconds.
std::string read_config_file(const std::filesystem::path& file) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const Bytes bytes = Bytes::of_file(file);
  if (bytes.view().size() > kMostBytes)
    refuse("{}: this is too large for a config, at over {} MiB; is it the right file?", file.string(),
           kMostBytes >> 20);
  return std::string(decode_text(bytes, file.string()).view());
}

RunConfig read_run_config(const ConfigSource& source, const Notify& notify, const CountRanks& count_ranks) {
  const std::string file = source.file.string();
  RunConfig config;  // Not by designated initialiser: if that throws, GCC 12 destroys nested defaults twice.
  config.settings = parse_config(source.text ? *source.text : read_config_file(source.file), file);
  config.settings.members();  // Refuses anything but a mapping.
  config.settings.place = file;
  config.overrides_place = source.overrides_place;
  apply_overrides(source.overrides, config.settings, source.overrides_place);

  respell(config.settings);
  Notes notes;
  read_keys(config, notes);
  config.require("base_model", "HuggingFaceTB/SmolLM2-135M-Instruct");
  check_synonyms(config.settings);
  check_exclusive_keys(config);
  check_evaluation(config, notes);
  check_saving(config, notes);
  check_model_sources(config);
  read_preference(config, notes);
  settle_idle_keys(config, notes);
  check_optimizer(config, notes);
  read_quantization(config, notes);
  check_unfrozen(config, notes);
  read_batch_size(config);
  config.tokenizer.chat_template = read_chat_template(config.settings);
  if (config.data.min_sample_len > config.data.sequence_len) {
    config.settings.find("min_sample_len")->reject("is above `sequence_len`, so no sample would be kept; lower it");
  }
  read_sharding(config, count_ranks ? count_ranks(config) : config.ranks.devices.value_or(1), notes);
  read_grpo(config, notes);
  config.data.threads = config.device.threads;
  note_device_places(config);
  read_products(config);
  notes.report(file, notify);
  return config;
}

RunConfig read_overrides(std::span<const Override> overrides) {
  RunConfig config{.settings = {.form = Setting::Form::Mapping, .place = kCommandLine}};
  apply_overrides(overrides, config.settings);
  respell(config.settings);
  Notes notes;
  read_keys(config, notes);
  note_device_places(config);
  read_products(config);
  return config;
}

}  // namespace burnish
