#include "engine/config/keys.h"

#include "engine/config/data_config.h"

namespace burnish {
namespace {

using Reader = decltype(Key::read);

constexpr int64_t kMostTokens = int64_t{1} << 24;
constexpr int64_t kMostRows = int64_t{1} << 16;  // So that a step's tokens fit in 64 bits.
constexpr int64_t kMostSteps = 1'000'000'000;

constexpr Key value(std::string_view name, std::string_view fallback, std::string_view text, Reader read) {
  return {.description = {.name = name, .default_value = fallback, .text = text}, .read = read};
}

constexpr Key flag(std::string_view name, std::string_view fallback, std::string_view text, Reader read) {
  return {.description = {.name = name, .is_flag = true, .default_value = fallback, .text = text}, .read = read};
}

void read_bf16(const Setting& setting, RunConfig& config) {
  if (setting.scalar == "auto" || config.device.precision == Precision::Fp16) return;
  config.device.precision = setting.boolean() ? Precision::Bf16 : Precision::Fp32;
}

void read_fp16(const Setting& setting, RunConfig& config) {
  if (setting.boolean()) config.device.precision = Precision::Fp16;
}

void read_fp8(const Setting& setting, RunConfig& config) {
  config.device.fp8 = setting.boolean();
  config.device.fp8_place = setting.place;
}

void read_eval_strategy(const Setting& setting, RunConfig& config) {
  config.timing.eval_strategy = setting.is_off() ? "no" : setting.one_of({"no", "steps", "epoch"});
}

void read_save_strategy(const Setting& setting, RunConfig& config) {
  config.timing.save_strategy = setting.is_off() ? "no" : setting.one_of({"no", "steps", "epoch", "best"});
}

/// transformers also takes true, for the newest checkpoint.
void read_resume_from(const Setting& setting, RunConfig& config) {
  if (setting.scalar == "true" || setting.scalar == "True") {
    config.saving.auto_resume = true;
  } else if (!setting.is_off()) {
    config.saving.resume_from = expand_home(setting.text());
  }
}

void read_memory_limit(const Setting& setting, RunConfig& config) { config.device.memory_limit = setting.bytes(); }

void read_optimizer(const Setting& setting, RunConfig& config) {
  const std::string& name =
      setting.one_of({"adamw_torch_fused", "adamw_torch", "adamw_hf", "adamw_bnb_8bit", "adamw_8bit",
                      "adamw_torch_8bit", "adamw_torch_4bit", "paged_adamw_32bit", "paged_adamw_8bit"});
  config.optimizer.eight_bit = name.ends_with("8bit") || name.ends_with("4bit");
}

void read_template_variables(const Setting& setting, RunConfig& config) {
  for (const Setting& member : setting.members())
    config.data.chat_template_kwargs.emplace_back(member.key, member.json());
}

void read_layers(const Setting& setting, RunConfig& config) {
  config.lora.layers_source = setting.place + ": `" + setting.path + "`";
  for (const Setting& layer : setting.items()) config.lora.layers.push_back(layer.integer_in(0, kMostRows));
}

void read_targets(const Setting& setting, RunConfig& config) {
  config.lora.targets_source = setting.place + ": `" + setting.path + "`";
  if (setting.form == Setting::Form::List) {
    config.lora.target_modules = setting.texts();
  } else {
    config.lora.target_modules = setting.text();
  }
}

double below_one(const Setting& setting) {
  const double number = setting.number_in(0, 1);
  if (static_cast<float>(number) == 1) setting.reject("must be below 1");
  return number;
}

/// A count of steps, or below 1 a share of the run.
double steps_or_share(const Setting& setting) {
  const double number = setting.number_in(0, kMostSteps);
  return number < 1 ? number : static_cast<double>(setting.integer_in(1, kMostSteps));
}

using S = const Setting&;
using C = RunConfig&;

// clang-format off
constexpr Key kHonoured[] = {
  value("base_model", "required", "A model's folder, or its name on the Hugging Face Hub",
        [](S s, C c) { c.base_model = expand_home(s.text()); }),
  value("revision_of_model", "main", "A branch, tag or commit on the Hub",
        [](S s, C c) { c.revision = s.text(); }),
  value("output_dir", "./model-out", "Where the adapter and the checkpoints are written",
        [](S s, C c) { c.output_dir = expand_home(s.text()); }),
  value("seed", "42", "Fixes the validation split, data order, adapter start and dropout",
        [](S s, C c) { c.batch.seed = s.integer_in(0, int64_t{1} << 52); }),

  value("datasets", "required", "The training data",
        [](S s, C c) { c.datasets = read_datasets(s); }),
  value("test_datasets", "", "The evaluation data, instead of `val_set_size`",
        [](S s, C c) { c.test_datasets = read_datasets(s); }),
  value("val_set_size", "0", "The share of samples held out for evaluation, or above 1 their number",
        [](S s, C c) { c.val_set_size = steps_or_share(s); }),
  flag("shuffle_merged_datasets", "true", "If false, the samples held out are the last ones",
       [](S s, C c) { c.shuffle_before_split = s.boolean(); }),
  flag("curriculum_sampling", "false", "Train on the samples in their given order",
       [](S s, C c) { c.batch.shuffle = !s.boolean(); }),
  value("sequence_len", "512", "The longest sample, in tokens",
        [](S s, C c) { c.data.sequence_len = c.batch.sequence_len = s.integer_in(2, kMostTokens); }),
  value("min_sample_len", "2", "Shorter samples are dropped",
        [](S s, C c) { c.data.min_sample_len = s.integer_in(0, kMostTokens); }),
  value("excess_length_strategy", "drop", "For longer samples: `drop`, `truncate` or `raise`",
        [](S s, C c) { c.data.excess_length_strategy = read_excess_length(s); }),
  flag("train_on_inputs", "false", "Train on prompts and user turns too",
       [](S s, C c) { c.data.train_on_inputs = s.boolean(); }),
  value("chat_template", "tokenizer_default", "The name of a built-in template, or `jinja`", nullptr),
  value("chat_template_jinja", "", "A Jinja template, or the path of one", nullptr),
  value("chat_template_kwargs", "", "Variables for the template, such as `enable_thinking`",
        read_template_variables),
  value("eot_tokens", "from the template", "The tokens that close a chat turn",
        [](S s, C c) { c.data.eot_tokens = s.texts(); }),
  value("special_tokens", "", "Sets `bos_token`, `eos_token`, `pad_token` and so on to tokens of the vocabulary",
        [](S s, C c) { read_special_tokens(s, c.tokenizer); }),

  value("adapter", "required", "`lora`, or `qlora`, which implies `load_in_4bit`",
        [](S s, C /*config*/) { s.one_of({"lora", "qlora"}); }),
  flag("load_in_4bit", "false", "Keep the frozen projections in NF4, with double quantisation", nullptr),
  flag("load_in_8bit", "false", "Keep them in 8 bits; this is not LLM.int8", nullptr),
  value("bnb_config_kwargs", "", "`bnb_4bit_use_double_quant` is honoured, and `bnb_4bit_quant_type` must be `nf4`",
        nullptr),
  value("merge_base", "original", "What `merge-lora` adds the adapter to: the `original` or the `quantized` weights",
        [](S s, C c) { c.merge_into_quantized = s.one_of({"original", "quantized"}) == "quantized"; }),
  value("lora_r", "required", "The adapter's rank",
        [](S s, C c) { c.lora.rank = s.integer_in(1, kMaxLoraRank); }),
  value("lora_alpha", "required", "The adapter is scaled by alpha / r",
        [](S s, C c) { c.lora.alpha = s.positive_number(); }),
  value("lora_dropout", "0", "Dropout on the adapter's input",
        [](S s, C c) { c.lora.dropout = below_one(s); }),
  flag("peft_use_rslora", "false", "Scale by alpha / sqrt(r) instead",
       [](S s, C c) { c.lora.rslora = s.boolean(); }),
  flag("lora_target_linear", "false", "Adapt every linear layer but the output head",
       [](S s, C c) { c.lora.target_linear = s.boolean(); }),
  value("lora_target_modules", "", "A list of layer names such as `q_proj`, or one regular expression", read_targets),
  value("peft_layers_to_transform", "all", "A list of the layers to adapt, counted from 0", read_layers),
  value("lora_model_dir", "", "An adapter to start from, evaluate, prompt or merge; it wins over the `lora_` keys",
        [](S s, C c) { c.lora_model_dir = expand_home(s.text()); }),

  value("micro_batch_size", "1", "Samples in a micro-batch; with packing, its tokens are this times `sequence_len`",
        [](S s, C c) { c.batch.micro_batch_size = s.integer_in(1, kMostRows); }),
  value("gradient_accumulation_steps", "1", "Micro-batches in a step",
        [](S s, C c) { c.batch.gradient_accumulation_steps = s.integer_in(1, kMostRows); }),
  value("batch_size", "", "Samples in a step, instead of `gradient_accumulation_steps`", nullptr),
  flag("sample_packing", "false", "Fill each micro-batch with samples, which never attend to each other",
       [](S s, C c) { c.batch.sample_packing = s.boolean(); }),
  value("num_epochs", "1", "Passes over the data; may be fractional",
        [](S s, C c) { c.timing.num_epochs = s.positive_number(); }),
  value("max_steps", "", "The number of steps; wins over `num_epochs`",
        [](S s, C c) { if (const auto n = s.integer_in(-1, kMostSteps); n > 0) c.timing.max_steps = n; }),

  value("optimizer", "adamw_torch_fused", "A name of AdamW; those that end in `8bit` keep its state in 8 bits",
        read_optimizer),
  value("learning_rate", "required", "The peak rate",
        [](S s, C c) { c.learning_rate = s.number_in(0, 1000); }),
  value("lr_scheduler", "cosine", "`cosine`, `linear`, `constant_with_warmup` or `constant` (no warm-up)",
        [](S s, C c) { c.scheduler = s.one_of({"cosine", "linear", "constant_with_warmup", "constant"}); }),
  value("warmup_steps", "3% of the run, at most 100", "Steps of warm-up, or below 1 a share of the run",
        [](S s, C c) { c.timing.warmup_steps = steps_or_share(s); }),
  value("warmup_ratio", "", "The share of the run, instead of `warmup_steps`",
        [](S s, C c) { c.timing.warmup_ratio = s.number_in(0, 1); }),
  value("weight_decay", "0", "Decoupled weight decay",
        [](S s, C c) { c.optimizer.weight_decay = s.number_in(0, 1000); }),
  value("adam_beta1", "0.9", "The decay of AdamW's mean",
        [](S s, C c) { c.optimizer.beta1 = below_one(s); }),
  value("adam_beta2", "0.999", "The decay of AdamW's variance",
        [](S s, C c) { c.optimizer.beta2 = below_one(s); }),
  value("adam_epsilon", "1e-8", "Added to AdamW's denominator",
        [](S s, C c) { c.optimizer.epsilon = s.number_in(1e-37, 1); }),
  value("max_grad_norm", "1", "Clips the gradient's norm; 0 turns clipping off",
        [](S s, C c) { c.optimizer.max_grad_norm = s.number_in(0, 1e30); }),

  value("logging_steps", "0.5% of the run, from 1 to 10", "Steps between log entries, or below 1 a share of the run",
        [](S s, C c) { c.timing.logging_steps = steps_or_share(s); }),
  value("eval_steps", "", "Steps between evaluations, or below 1 a share of the run",
        [](S s, C c) { if (steps_or_share(s) > 0) c.timing.eval_steps = steps_or_share(s); }),
  value("evals_per_epoch", "1", "Evaluations in each epoch, instead of `eval_steps`; 0 for none",
        [](S s, C c) { c.timing.evals_per_epoch = s.number_in(0, kMostSteps); }),
  value("eval_strategy", "", "`no`, `steps` or `epoch`", read_eval_strategy),
  value("evaluation_strategy", "", "The same as `eval_strategy`", read_eval_strategy),
  value("loss_watchdog_threshold", "", "Stop if the logged loss stays above this",
        [](S s, C c) { c.loss_watchdog_threshold = s.positive_number(); }),
  value("loss_watchdog_patience", "3", "The number of log entries in a row that it takes",
        [](S s, C c) { c.loss_watchdog_patience = s.integer_in(1, kMostSteps); }),

  value("save_steps", "", "Steps between [checkpoints](recovery.md), or below 1 a share of the run",
        [](S s, C c) { if (steps_or_share(s) > 0) c.timing.save_steps = steps_or_share(s); }),
  value("saves_per_epoch", "1", "Checkpoints in each epoch, instead of `save_steps`",
        [](S s, C c) { c.timing.saves_per_epoch = s.number_in(0, kMostSteps); }),
  value("save_strategy", "", "`no`, `steps`, `epoch`, or `best` for each evaluation that is the best so far",
        read_save_strategy),
  flag("save_first_step", "false", "Also write a checkpoint after step 1",
       [](S s, C c) { c.timing.save_first_step = s.boolean(); }),
  value("save_total_limit", "4", "The number of checkpoints to keep; 0 keeps all",
        [](S s, C c) { c.saving.total_limit = s.integer_in(0, kMostSteps); }),
  flag("save_only_model", "false", "Leave the optimizer's state out of checkpoints, so that resuming is not exact",
       [](S s, C c) { c.saving.only_model = s.boolean(); }),
  value("resume_from_checkpoint", "", "The checkpoint to go on from", read_resume_from),
  flag("auto_resume_from_checkpoints", "false", "Go on from the newest whole checkpoint in `output_dir`, if it has any",
       [](S s, C c) { c.saving.auto_resume |= s.boolean(); }),
  value("early_stopping_patience", "", "Stop after this many evaluations without a new best, and end with the best",
        [](S s, C c) { c.saving.early_stopping_patience = s.is_off() ? 0 : s.integer_in(0, kMostSteps); }),
  flag("load_best_model_at_end", "false", "The final adapter is the one with the lowest evaluation loss",
       [](S s, C c) { c.saving.load_best = s.boolean(); }),

  value("device", "auto", "`auto` (a GPU if one works), `cpu`, `cuda` or `hip`",
        [](S s, C c) { c.device.device = s.one_of({"auto", "cpu", "cuda", "hip"}); }),
  flag("bf16", "auto", "bf16 arithmetic, which `auto` uses on a GPU; on a CPU that has them, true means bf16 products", read_bf16),
  flag("bfloat16", "", "The same as `bf16`", read_bf16),
  flag("fp16", "false", "Promoted to bf16 or fp32, with a notice", read_fp16),
  flag("float16", "", "The same as `fp16`", read_fp16),
  flag("fp8", "false", "The frozen projections multiply in FP8; needs an sm_90 GPU, bf16 and an unquantised base",
       read_fp8),
  value("memory_limit", "a share of the device's", "The memory that the run may use, such as `10GiB`",
        read_memory_limit),
  value("gpu_memory_limit", "", "The same as `memory_limit`", read_memory_limit),
  value("threads", "all cores", "CPU threads",
        [](S s, C c) { c.device.threads = static_cast<int>(s.integer_in(1, 1024)); }),
  value("deepspeed", "", "A DeepSpeed file or mapping, which must agree with the config; nothing is sharded", nullptr),
  value("reference_ops", "", "`all` runs every op as plain, slow loops on the CPU",
        [](S s, C c) { c.device.reference_ops = !s.is_off() && s.one_of({"all"}) == "all"; }),
};
// clang-format on

}  // namespace

std::span<const Key> key_table() {
  static const std::vector<Key> table = [] {
    std::vector<Key> keys = foreign_keys();
    keys.insert(keys.begin(), std::begin(kHonoured), std::end(kHonoured));
    return keys;
  }();
  return table;
}

std::vector<KeyDescription> config_keys() {
  std::vector<KeyDescription> descriptions;
  for (const Key& key : key_table()) descriptions.push_back(key.description);
  return descriptions;
}

}  // namespace burnish
