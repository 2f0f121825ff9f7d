#include "config/keys.h"

#include <algorithm>

#include <fmt/core.h>

#include "config/data_config.h"
#include "config/grpo_config.h"
#include "config/op_names.h"
#include "config/preference_config.h"

namespace burnish {
namespace {

using namespace effect;
using namespace rule;

constexpr int64_t kMostTokens = int64_t{1} << 24;
constexpr int64_t kMostRows = int64_t{1} << 16;  // So that a step's tokens fit in 64 bits.
constexpr int64_t kMostSteps = 1'000'000'000;
constexpr ValueRule kSteps = number(0, kMostSteps);
constexpr ValueRule kWeight = number(0, 1e6);
constexpr ValueRule kShare = number(0, 1);
constexpr ValueRule kEvalStrategy = word("no steps epoch").or_false();
constexpr ValueRule kOptimizer = word(
    "adamw_torch_fused adamw_torch adamw_hf adamw_bnb_8bit adamw_8bit adamw_torch_8bit adamw_torch_4bit "
    "paged_adamw_32bit paged_adamw_8bit polora");

void read_bf16(const Setting& setting, RunConfig& config) {
  if (setting.scalar == "auto" || config.device.precision == Precision::Fp16) return;
  config.device.precision = setting.boolean() ? Precision::Bf16 : Precision::Fp32;
}

void read_fp16(const Setting& setting, RunConfig& config) {
  if (setting.boolean()) config.device.precision = Precision::Fp16;
}

/// FP8 is recorded under its own key, and `bf16` only insists on what `auto` prefers.
Json recorded_products(const RunFacts& facts) {
  const ProductFormat format = facts.config.device.products.value_or(ProductFormat::Bf16);
  return std::string(format == ProductFormat::Fp16 || format == ProductFormat::Int8 ? name_of(format) : "auto");
}

void read_eval_strategy(const Setting& setting, RunConfig& config) {
  config.timing.eval_strategy = setting.is_off() ? "no" : setting.text();
}

void read_save_strategy(const Setting& setting, RunConfig& config) {
  config.timing.save_strategy = setting.is_off() ? "no" : setting.text();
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
  const std::string& name = setting.text();
  config.optimizer.eight_bit = name.ends_with("8bit") || name.ends_with("4bit");
  config.optimizer.polora = name == "polora";
}

void read_learning_rate(const Setting& setting, RunConfig& config) {
  config.learning_rate = setting.scalar == "auto" ? std::nullopt : std::optional(setting.number());
}

void read_template_variables(const Setting& setting, RunConfig& config) {
  for (const Setting& member : setting.members())
    config.data.chat_template_kwargs.emplace_back(member.key, member.json());
}

void read_processor_options(const Setting& setting, RunConfig& config) {
  if (!setting.is_off()) config.data.images.processor_kwargs = setting.json().dump();
}

/// One number for a square, or the width and the height.
void read_image_size(const Setting& setting, RunConfig& config) {
  constexpr int64_t kLongestSide = 8192;
  if (setting.is_off()) return;
  const auto side = [](const Setting& number) { return static_cast<int32_t>(number.integer_in(1, kLongestSide)); };
  ImageOptions& images = config.data.images;
  images.keeps_shape = setting.form == Setting::Form::Scalar;
  if (!images.keeps_shape && (setting.form != Setting::Form::List || setting.items().size() != 2))
    setting.reject("must be one number, or a list of a width and a height");
  images.size = {.height = side(images.keeps_shape ? setting : setting.items()[1]),
                 .width = side(images.keeps_shape ? setting : setting.items()[0])};
}

void read_resampling(const Setting& setting, RunConfig& config) {
  if (setting.text() == "bicubic") config.data.images.resampling = Resampling::Bicubic;
  if (setting.text() == "lanczos") config.data.images.resampling = Resampling::Lanczos;
}

void read_vision_training(const Setting& setting, RunConfig& config) {
  const Setting* frozen = config.settings.find("freeze_mm_modules");
  if (setting.boolean() && frozen != nullptr && !frozen->is_off())
    setting.reject(fmt::format("contradicts `freeze_mm_modules` ({}); remove one of the two", frozen->place));
  config.lora.tower = setting.boolean() ? TowerTraining::Always : TowerTraining::Never;
}

void read_modules_to_save(const Setting& setting, RunConfig& config) {
  if (setting.is_off()) return;
  for (const std::string& name : setting.texts()) {
    const std::optional<Path> path = path_to_save(name);
    if (!path)
      setting.reject("names `" + name + "`, but only `embed_tokens` and `lm_head` can be trained beside an adapter");
    config.lora.saved.insert(*path);
  }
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

/// Only settings that no weight depends on, and that every family reads.
void read_model_changes(const Setting& setting, RunConfig& config) {
  const std::vector<std::string_view> known =
      split_words("rope_scaling rope_parameters rope_theta max_position_embeddings attention_dropout use_cache");
  config.model_changes.clear();
  for (const Setting& member : setting.members()) {
    if (member.key == "output_router_logits")
      member.reject("is not supported, since Burnish has no loss that balances the experts; remove it");
    if (std::ranges::count(known, member.key) == 0) {
      member.reject(
          "is not supported; only RoPE's settings, `max_position_embeddings`, `attention_dropout` and `use_cache` can "
          "be changed");
    }
    config.model_changes.emplace_back(member.key, member.json());
  }
}

void read_tokens(const Setting& setting, RunConfig& config) {
  if (setting.is_off()) return;
  config.tokenizer.tokens = setting.texts();
}

/// A list is for the embedding, and a mapping names the matrices.
void read_trained_tokens(const Setting& setting, RunConfig& config) {
  if (setting.is_off()) return;
  config.lora.tokens_source = setting.place + ": `" + setting.path + "`";
  const auto add = [&](std::optional<Path> path, const Setting& list) {
    if (!path) list.reject("is neither `embed_tokens` nor `lm_head`; remove it");
    for (const Setting& id : list.items())
      config.lora.tokens[*path].push_back(static_cast<int32_t>(id.integer_in(0, kMostTokens)));
  };
  if (setting.form != Setting::Form::Mapping) return add(paths::kEmbedding, setting);
  for (const Setting& member : setting.members()) add(path_to_save(member.key), member);
}

void read_target_parameters(const Setting& setting, RunConfig& config) {
  if (setting.is_off()) return;
  config.lora.parameters_source = setting.place + ": `" + setting.path + "`";
  config.lora.target_parameters = setting.texts();
}

void read_noise(const Setting& setting, RunConfig& config) {
  config.neftune_noise_alpha = setting.is_off() ? 0 : setting.number();
}

void read_devices(const Setting& setting, RunConfig& config) {
  if (setting.scalar != "auto") config.ranks.devices = static_cast<int>(setting.integer());
}

void read_master_weights(const Setting& setting, RunConfig& config) {
  if (setting.scalar != "auto") config.master_weights = setting.boolean();
}

double below_one(const Setting& setting) {
  const double number = setting.number();
  if (static_cast<float>(number) == 1) setting.reject("must be below 1");
  return number;
}

/// A count of steps, or below 1 a share of the run.
double steps_or_share(const Setting& setting) {
  return setting.number() < 1 ? setting.number() : static_cast<double>(setting.integer_in(1, kMostSteps));
}

Json added_tokens(const RunFacts& run) {
  return Json::Array(run.config.tokenizer.tokens.begin(), run.config.tokenizer.tokens.end());
}

Json unfrozen_parameters(const RunFacts& run) {
  const Setting* patterns = run.config.settings.find("unfrozen_parameters");
  return patterns != nullptr && run.config.is_full() ? patterns->json() : Json();
}

Json has_nested_scales(const RunFacts& run) {
  return run.config.quantization.bits == 4 && run.config.quantization.nested;
}

/// "sigmoid 1, sft 0.5", with the weight of the next-token loss, whichever key gave it.
Json dpo_terms(const RunFacts& run) {
  const PreferenceOptions& options = run.config.preference;
  if (options.method != Method::Dpo) return "";
  std::string text;
  for (const auto& [kind, weight] : options.terms) text += fmt::format("{} {}, ", name_of(kind), weight);
  return fmt::format("{}sft {}", text, options.nll_weight);
}

Json optimizer_name(const RunFacts& run) {
  const OptimizerOptions& options = run.config.optimizer;
  return options.polora ? "polora" : (options.eight_bit ? "adamw_8bit" : "adamw");
}

Json cpo_alpha(const RunFacts& run) {
  return run.config.preference.method == Method::Simpo ? run.config.preference.nll_weight : 1.0;
}

using F = const RunFacts&;
using S = const Setting&;
using C = RunConfig&;

// A row has the key's name, its values, its default, its text, its effect on a run, and what reads it.
// clang-format off
constexpr Key kHonoured[] = {
  {"base_model", kText, "required", "A model's folder, or its name on the Hugging Face Hub",
   kWeights, [](S s, C c) { c.base_model = expand_home(s.text()); }},
  {"revision_of_model", kText, "main", "A branch, tag or commit on the Hub",
   kWeights, [](S s, C c) { c.revision = s.text(); }},
  {"base_model_config", kText, "", "Must be the same as `base_model`", kFree},
  {"tokenizer_config", kText, "", "Must be the same as `base_model`", kFree},
  {"model_config", kMapping, "", "[Changes](#model_config) to the model's config.json, such as `rope_scaling`",
   if_changed([](F f) -> Json { return f.config.model_changes; }).of_model(), read_model_changes},
  {"overrides_of_model_config", kMapping, "", "The same as `model_config`",
   through("model_config").of_model(), read_model_changes},
  {"output_dir", kText, "./model-out", "Where the adapter and the checkpoints are written",
   kFree, [](S s, C c) { c.output_dir = expand_home(s.text()); }},
  {"seed", whole(0, int64_t{1} << 52), "42", "Fixes the validation split, data order, adapter start and dropout",
   recorded([](F f) -> Json { return f.batch.seed; }), [](S s, C c) { c.batch.seed = s.integer(); }},

  {"datasets", list_of(dataset_key_facts), "required", "The training data",
   kSamples, [](S s, C c) { c.datasets = read_datasets(s, c.preference.method); }},
  {"test_datasets", list_of(dataset_key_facts), "", "The evaluation data, instead of `val_set_size`",
   kSamples, [](S s, C c) { c.test_datasets = read_test_datasets(s, c.preference.method); }},
  {"dataset_prepared_path", kText, "~/.cache/burnish/data", "The folder that keeps [tokenised data](data.md#the-cache)",
   kFree, [](S s, C c) { c.dataset_prepared_path = expand_home(s.text()); }},
  {"dataset_exact_deduplication", kFlag, "false", "Drop each sample that equals an earlier one",
   kSamples, [](S s, C c) { c.data.deduplicate = s.boolean(); }},
  {"val_set_size", kSteps, "0", "The share of samples held out for evaluation, or above 1 their number",
   kSamples, [](S s, C c) { c.val_set_size = steps_or_share(s); }},
  {"shuffle_merged_datasets", kFlag, "true", "If false, the samples held out are the last ones",
   kSamples, [](S s, C c) { c.shuffle_before_split = s.boolean(); }},
  {"curriculum_sampling", kFlag, "false", "Train on the samples in their given order",
   recorded([](F f) -> Json { return !f.batch.shuffle; }), [](S s, C c) { c.batch.shuffle = !s.boolean(); }},
  {"group_by_length", kFlag, "false", "Without packing, make each step of samples of like length",
   if_changed([](F f) -> Json { return f.batch.groups_by_length; }),
   [](S s, C c) { c.batch.groups_by_length = s.boolean(); }},
  {"sequence_len", whole(2, kMostTokens), "fits the data", "The longest sample, in tokens; see [lengths](data.md#lengths)",
   recorded([](F f) -> Json { return f.batch.sequence_len; }), [](S s, C c) { c.data.sequence_len = c.batch.sequence_len = s.integer(); }},
  {"min_sample_len", whole(0, kMostTokens), "2", "Shorter samples are dropped",
   kSamples, [](S s, C c) { c.data.min_sample_len = s.integer(); }},
  {"excess_length_strategy", word("drop truncate raise"), "drop", "For longer samples: `drop`, `truncate` or `raise`",
   kSamples, [](S s, C c) { c.data.excess_length_strategy = read_excess_length(s); }},
  {"train_on_inputs", kFlag, "false", "Train on prompts and user turns too",
   kSamples, [](S s, C c) { c.data.train_on_inputs = s.boolean(); }},
  {"chat_template", kText, "tokenizer_default",
   "The name of a [built-in template](chat-templates.md#named-templates), or `jinja`", kSamples.of_model()},
  {"chat_template_jinja", kText, "", "A Jinja template, or the path of one", kSamples.of_model()},
  {"chat_template_kwargs", kMapping, "", "Variables for the template, such as `enable_thinking`",
   kSamples.of_model(), read_template_variables},
  {"eot_tokens", kTexts, "from the template", "The tokens that close a chat turn",
   kSamples.of_model(), [](S s, C c) { c.data.eot_tokens = s.texts(); }},
  {"special_tokens", mapping_of(special_token_facts), "",
   "Sets `bos_token`, `eos_token`, `pad_token` and so on; one that the vocabulary lacks is [added](models.md#new-tokens)",
   kSamples.of_model(), [](S s, C c) { read_special_tokens(s, c.tokenizer); }},
  {"tokens", kTexts, "", "[New tokens](models.md#new-tokens), whose rows are trained",
   if_changed(added_tokens).of_model(), read_tokens},
  {"resize_token_embeddings_to_32x", kFlag, "false", "Grow the embedding to a multiple of 32 rows, if it has too few for that",
   if_changed([](F f) -> Json { return f.config.embeddings_in_32s; }).of_model(),
   [](S s, C c) { c.embeddings_in_32s = s.boolean(); }},

  {"processor_kwargs", kMapping.or_false(), "", "Changes to how the model [sizes images](data.md#the-size-of-images), such as `max_pixels`",
   kSamples.of_model(), read_processor_options},
  {"image_size", kAny, "", "Before that, fit each image into a black square of this side, or stretch it to `[width, height]`",
   kSamples.of_model(), read_image_size},
  {"image_resize_algorithm", word("bilinear bicubic lanczos"), "bilinear", "For `image_size`: `bilinear`, `bicubic` or `lanczos`",
   kSamples.of_model(), read_resampling},
  {"allow_image_urls", kFlag, "false", "Download the images that rows give as `http:` or `https:` URLs",
   kFree, [](S s, C c) { c.data.allow_image_urls = s.boolean(); }},
  {"finetune_vision_layers", kFlag, "only what is named", "Train the [vision tower](images.md) too: with adapters, or in full fine-tuning whole",
   if_changed([](F f) -> Json { return f.config.lora.tower == TowerTraining::Always; }).of_model(), read_vision_training},
  {"freeze_mm_modules", kFlag, "false", "Train no part of the tower or its projector, even one that a pattern names",
   if_changed([](F f) -> Json { return f.config.lora.tower == TowerTraining::Never; }).of_model(),
   [](S s, C c) { if (s.boolean()) c.lora.tower = TowerTraining::Never; }},

  {"adapter", word("lora qlora"), "", "`lora`, or `qlora`, which implies `load_in_4bit`; without it, [full fine-tuning](full-fine-tuning.md)",
   through("load_in_4bit").of_model()},
  {"unfrozen_parameters", kTexts.or_false(), "all", "In full fine-tuning, patterns for the names of the parameters to train",
   if_changed(unfrozen_parameters).of_model()},
  {"master_weights", kFlag.or_words("auto"), "auto",
   "In full fine-tuning with bf16, keep [fp32 masters](full-fine-tuning.md#precision-and-memory)",
   if_changed([](F f) -> Json { return f.has_masters; }), read_master_weights},
  {"load_in_4bit", kFlag, "false", "Keep the frozen projections in NF4, with double quantisation",
   recorded([](F f) -> Json { return f.config.quantization.bits == 4; }).of_model()},
  {"load_in_8bit", kFlag, "false", "Keep them in 8 bits; this is not LLM.int8",
   recorded([](F f) -> Json { return f.config.quantization.bits == 8; }).of_model()},
  {"quantize_moe_experts", kFlag, "false", "Apply `load_in_4bit` or `load_in_8bit` to [experts](experts.md) too",
   if_changed([](F f) -> Json { return f.config.quantization.experts; }).of_model(),
   [](S s, C c) { c.quantization.experts = s.boolean(); }},
  {"bnb_config_kwargs", kMapping, "",
   "`bnb_4bit_use_double_quant` is honoured, and `bnb_4bit_quant_type` must be `nf4`",
   recorded(has_nested_scales).named("bnb_4bit_use_double_quant").of_model()},
  {"merge_base", word("original quantized"), "as trained",
   "What `merge-lora` adds the adapter to: the `original` or the `quantized` weights",
   kFree, [](S s, C c) { c.merge_into_quantized = s.text() == "quantized"; }},
  {"lora_r", whole(1, kMaxLoraRank), "required", "The adapter's rank",
   kWeights, [](S s, C c) { c.lora.rank = s.integer(); }},
  {"lora_alpha", kPositive, "required", "The adapter is scaled by alpha / r",
   kWeights, [](S s, C c) { c.lora.alpha = s.number(); }},
  {"lora_dropout", kShare, "0", "Dropout on the adapter's input",
   kWeights, [](S s, C c) { c.lora.dropout = below_one(s); }},
  {"peft_use_rslora", kFlag, "false", "Scale by alpha / sqrt(r) instead",
   kWeights, [](S s, C c) { c.lora.rslora = s.boolean(); }},
  {"peft_use_dora", kFlag, "false", "[DoRA](models.md#dora): also train each output's magnitude",
   through("lora_target_modules").of_model(), [](S s, C c) { c.lora.dora = s.boolean(); }},
  {"lora_target_linear", kFlag, "false", "Adapt every linear layer but the output head",
   through("lora_target_modules").of_model(), [](S s, C c) { c.lora.target_linear = s.boolean(); }},
  {"lora_target_modules", kTexts, "", "A list of layer names such as `q_proj`, or one regular expression",
   kWeights, read_targets},
  {"lora_target_parameters", kTexts.or_false(), "",
   "[Experts' matrices](experts.md#adapters) to adapt: `experts.gate_up_proj`, `experts.down_proj`",
   through("lora_target_modules").of_model(), read_target_parameters},
  {"peft_trainable_token_indices", kAny, "the new tokens",
   "Ids whose [rows](models.md#new-tokens) are trained beside the adapter",
   through("lora_target_modules").of_model(), read_trained_tokens},
  {"lora_modules_to_save", kTexts.or_false(), "", "`embed_tokens`, `lm_head` or both, to [train whole](full-fine-tuning.md#beside-an-adapter) beside the adapter",
   through("lora_target_modules").of_model(), read_modules_to_save},
  {"peft_layers_to_transform", kList, "all", "A list of the layers to adapt, counted from 0",
   through("lora_target_modules").of_model(), read_layers},
  {"lora_model_dir", kText, "", "An adapter to start from, as a folder or a Hub name; it wins over the `lora_` keys",
   recorded([](F f) -> Json { return f.start; }).of_model(),
   [](S s, C c) { c.lora_model_dir = expand_home(s.text()); }},

  {"rl", word("dpo ipo simpo orpo kto grpo gdpo").or_false(), "",
   "[Preference training](preference.md): `dpo`, `ipo`, `simpo`, `orpo` or `kto`. [Training on rewards](grpo.md): `grpo` or `gdpo`",
   if_changed([](F f) -> Json { return name_of(f.config.preference.method); })},
  {"trl", mapping_of(trl_key_facts).or_false(), "", "The [settings](#keys-inside-trl) of `rl: grpo` and `gdpo`",
   if_changed([](F f) -> Json { return recorded_trl_keys(f.config); })},
  {"rl_beta", kPositive, "0.1", "The method's beta", if_changed([](F f) -> Json { return f.config.preference.beta; })},
  {"dpo_beta", kPositive, "", "The same as `rl_beta`", through("rl_beta")},
  {"dpo_loss_type", kTexts, "sigmoid", "The [losses](preference.md#other-dpo-losses) that DPO adds up",
   if_changed(dpo_terms)},
  {"dpo_loss_weights", kList, "1 each", "A weight for each of them", through("dpo_loss_type")},
  {"dpo_label_smoothing", kShare, "0", "The share of pairs that DPO takes to be labelled wrongly",
   if_changed([](F f) -> Json { return f.config.preference.label_smoothing; })},
  {"rpo_alpha", kWeight, "0", "The weight of the next-token loss on the chosen answers, in DPO and IPO",
   through("dpo_loss_type")},
  {"cpo_alpha", kWeight, "1", "The same in SimPO", if_changed(cpo_alpha)},
  {"simpo_gamma", kWeight, "0.5", "The reward margin that SimPO aims for",
   if_changed([](F f) -> Json { return f.config.preference.simpo_gamma; })},
  {"orpo_alpha", kPositive, "0.1", "The weight of ORPO's odds ratio; the same as `rl_beta`", through("rl_beta")},
  {"kto_desirable_weight", kPositive, "1", "The weight of KTO's desirable answers",
   if_changed([](F f) -> Json { return f.config.preference.desirable_weight; })},
  {"kto_undesirable_weight", kPositive, "1", "The weight of its undesirable answers",
   if_changed([](F f) -> Json { return f.config.preference.undesirable_weight; })},
  {"precompute_ref_log_probs", kFlag, "false",
   "Run the [reference model](preference.md#the-reference-model) once before step 1, instead of in each step",
   if_changed([](F f) -> Json { return f.config.precomputes_reference; })},

  {"micro_batch_size", whole(1, kMostRows), "1",
   "Samples in a micro-batch; with packing, its tokens are this times `sequence_len`",
   recorded([](F f) -> Json { return f.batch.micro_batch_size; }),
   [](S s, C c) { c.batch.micro_batch_size = s.integer(); }},
  {"gradient_accumulation_steps", whole(1, kMostRows), "1", "Micro-batches in a step",
   recorded([](F f) -> Json { return f.batch.gradient_accumulation_steps; }),
   [](S s, C c) { c.batch.gradient_accumulation_steps = s.integer(); }},
  {"batch_size", whole(1, kMostRows), "", "Samples in a step, instead of `gradient_accumulation_steps`",
   through("gradient_accumulation_steps")},
  {"sample_packing", kFlag, "false", "Fill each micro-batch with samples, which never attend to each other",
   recorded([](F f) -> Json { return f.batch.sample_packing; }),
   [](S s, C c) { c.batch.sample_packing = s.boolean(); }},
  {"sample_packing_sequentially", kFlag, "false", "Start a new pack when a sample does not fit in the last",
   if_changed([](F f) -> Json { return f.batch.packs_in_order; }),
   [](S s, C c) { c.batch.packs_in_order = s.boolean(); }},
  {"num_epochs", kPositive, "1", "Passes over the data; may be fractional",
   through("max_steps"), [](S s, C c) { c.timing.num_epochs = s.number(); }},
  {"max_steps", whole(-1, kMostSteps), "", "The number of steps; wins over `num_epochs`",
   recorded([](F f) -> Json { return f.total_steps; }),
   [](S s, C c) { if (const auto n = s.integer(); n > 0) c.timing.max_steps = n; }},

  {"optimizer", kOptimizer, "adamw_torch_fused",
   "A name of AdamW, where those that end in `8bit` keep its state in 8 bits; or [`polora`](learning-rate.md#polora)",
   recorded(optimizer_name), read_optimizer},
  {"learning_rate", number(0, 1000).or_words("auto"), "required", "The peak rate, or `auto` for [a search](learning-rate.md)",
   recorded([](F f) -> Json { return f.learning_rate ? Json(*f.learning_rate) : Json("auto"); }), read_learning_rate},
  {"loraplus_lr_ratio", kPositive.or_false(), "1",
   "[LoRA+](#lora-and-neftune): the B matrices learn at this multiple of the rate",
   if_changed([](F f) -> Json { return f.config.optimizer.b_rate_ratio; }),
   [](S s, C c) { c.optimizer.b_rate_ratio = s.is_off() ? 1 : s.number(); }},
  {"embedding_lr_scale", kWeight.or_false(), "1",
   "What is trained of the embedding and the head learns at this multiple of the rate",
   if_changed([](F f) -> Json { return f.config.optimizer.embedding_rate_ratio; }),
   [](S s, C c) { c.optimizer.embedding_rate_ratio = s.is_off() ? 1 : s.number(); }},
  {"lr_scheduler", word("cosine linear constant_with_warmup constant"), "cosine",
   "`cosine`, `linear`, `constant_with_warmup` or `constant` (no warm-up)",
   recorded([](F f) -> Json { return f.config.scheduler; }), [](S s, C c) { c.scheduler = s.text(); }},
  {"cosine_min_lr_ratio", kShare.or_false(), "0", "The cosine ends at this share of `learning_rate`",
   if_changed([](F f) -> Json { return f.config.cosine.min_lr_ratio; }),
   [](S s, C c) { c.cosine.min_lr_ratio = s.is_off() ? 0 : s.number(); }},
  {"cosine_constant_lr_ratio", kShare.or_false(), "1", "It gets there after this share of the run, and stays",
   if_changed([](F f) -> Json { return f.config.cosine.constant_lr_ratio; }),
   [](S s, C c) { c.cosine.constant_lr_ratio = s.is_off() || s.number() == 0 ? 1 : s.number(); }},
  {"lr_quadratic_warmup", kFlag, "false", "The cosine's warm-up rises with the square of the step",
   if_changed([](F f) -> Json { return f.config.cosine.quadratic_warmup; }),
   [](S s, C c) { c.cosine.quadratic_warmup = s.boolean(); }},
  {"warmup_steps", kSteps, "3% of the run, at most 100", "Steps of warm-up, or below 1 a share of the run",
   recorded([](F f) -> Json { return f.warmup_steps; }),
   [](S s, C c) { c.timing.warmup_steps = steps_or_share(s); }},
  {"warmup_ratio", kShare, "", "The share of the run, instead of `warmup_steps`",
   through("warmup_steps"), [](S s, C c) { c.timing.warmup_ratio = s.number(); }},
  {"weight_decay", number(0, 1000), "0", "Decoupled weight decay",
   recorded([](F f) -> Json { return f.config.optimizer.weight_decay; }),
   [](S s, C c) { c.optimizer.weight_decay = s.number(); }},
  {"adam_beta1", kShare, "0.9", "The decay of AdamW's mean",
   recorded([](F f) -> Json { return f.config.optimizer.beta1; }),
   [](S s, C c) { c.optimizer.beta1 = below_one(s); }},
  {"adam_beta2", kShare, "0.999", "The decay of AdamW's variance",
   recorded([](F f) -> Json { return f.config.optimizer.beta2; }),
   [](S s, C c) { c.optimizer.beta2 = below_one(s); }},
  {"adam_epsilon", number(1e-37, 1), "1e-8", "Added to AdamW's denominator",
   recorded([](F f) -> Json { return f.config.optimizer.epsilon; }),
   [](S s, C c) { c.optimizer.epsilon = s.number(); }},
  {"max_grad_norm", number(0, 1e30), "1", "Clips the gradient's norm; 0 turns clipping off",
   recorded([](F f) -> Json { return f.config.optimizer.max_grad_norm; }),
   [](S s, C c) { c.optimizer.max_grad_norm = s.number(); }},
  {"neftune_noise_alpha", number(0, 1000).or_false(), "0",
   "[NEFTune](#lora-and-neftune): the size of the noise on embeddings in training",
   if_changed([](F f) -> Json { return f.config.neftune_noise_alpha; }), read_noise},
  {"noisy_embedding_alpha", number(0, 1000).or_false(), "", "The same as `neftune_noise_alpha`",
   through("neftune_noise_alpha"), read_noise},

  {"logging_steps", kSteps, "0.5% of the run, from 1 to 10",
   "Steps between log entries, or below 1 a share of the run",
   kFree, [](S s, C c) { c.timing.logging_steps = steps_or_share(s); }},
  {"eval_steps", kSteps, "", "Steps between evaluations, or below 1 a share of the run",
   kFree, [](S s, C c) { if (steps_or_share(s) > 0) c.timing.eval_steps = steps_or_share(s); }},
  {"evals_per_epoch", kSteps, "1", "Evaluations in each epoch, instead of `eval_steps`; 0 for none",
   kFree, [](S s, C c) { c.timing.evals_per_epoch = s.number(); }},
  {"eval_answer_tokens", whole(0, 1 << 24), "0", "Above 0, each evaluation also answers its rows, with up to so many tokens, and [measures the answers](predict.md#during-training)",
   kFree, [](S s, C c) { c.eval_answer_tokens = s.integer(); }},
  {"eval_strategy", kEvalStrategy, "", "`no`, `steps` or `epoch`",
   kFree, read_eval_strategy},
  {"evaluation_strategy", kEvalStrategy, "", "The same as `eval_strategy`",
   kFree, read_eval_strategy},
  {"loss_watchdog_threshold", kPositive, "far above the first loss", "Stop if the logged loss [stays above this](recovery.md#a-run-that-diverges)",
   kFree, [](S s, C c) { c.loss_watchdog_threshold = s.number(); }},
  {"loss_watchdog_patience", whole(1, kMostSteps), "3", "The number of log entries in a row that it takes",
   kFree, [](S s, C c) { c.loss_watchdog_patience = s.integer(); }},

  {"report_samples", whole(0, 1000), "0", "How many samples [report.html](reports.md#the-report) shows; above 0, it also has the notices and the data's paths",
   kFree, [](S s, C c) { c.report.samples = s.integer(); }},
  {"use_tensorboard", kFlag, "false", "Write [TensorBoard's events](reports.md#tensorboard) to `output_dir`/runs",
   kFree, [](S s, C c) { c.report.tensorboard = s.boolean(); }},
  {"wandb_project", kText, "", "Log to this project of [Weights & Biases](reports.md#weights--biases)",
   kFree, [](S s, C c) { c.report.wandb.set("project", s.text()); }},
  {"use_wandb", kFlag, "true with `wandb_project`", "Whether to log there",
   kFree, [](S s, C c) { c.report.use_wandb = s.boolean(); }},
  {"wandb_entity", kText, "", "The project's team",
   kFree, [](S s, C c) { c.report.wandb.set("entity", s.text()); }},
  {"wandb_name", kText, "", "The run's name there",
   kFree, [](S s, C c) { c.report.wandb.set("name", s.text()); }},
  {"wandb_run_id", kText, "", "The run there to start or continue",
   kFree, [](S s, C c) { c.report.wandb.set("id", s.text()); }},
  {"wandb_mode", word("online offline disabled"), "online", "`online`, `offline` or `disabled`",
   kFree, [](S s, C c) { c.report.wandb.set("mode", s.text()); }},

  {"hub_model_id", kText, "", "The repository on [the Hub](hub.md) that gets the result, as `owner/name`",
   kFree, [](S s, C c) { c.hub.model_id = s.text(); }},
  {"push_to_hub", kFlag, "true with `hub_model_id`", "Whether `train` uploads it; `push` always does",
   kFree, [](S s, C c) { c.hub.push_to_hub = s.boolean(); }},
  {"hub_private_repo", kFlag, "true for a new one", "Whether the repository is private; one that exists is not changed",
   kFree, [](S s, C c) { c.hub.is_private = s.boolean(); }},
  {"hub_revision", kText, "main", "The branch to upload to",
   kFree, [](S s, C c) { c.hub.revision = s.text(); }},

  {"save_steps", kSteps, "", "Steps between [checkpoints](recovery.md), or below 1 a share of the run",
   kFree, [](S s, C c) { if (steps_or_share(s) > 0) c.timing.save_steps = steps_or_share(s); }},
  {"saves_per_epoch", kSteps, "1", "Checkpoints in each epoch, instead of `save_steps`",
   kFree, [](S s, C c) { c.timing.saves_per_epoch = s.number(); }},
  {"save_minutes", number(0, 1e6), "15", "A checkpoint at least this often, beside any other interval; 0 turns that off",
   kFree, [](S s, C c) { c.timing.save_minutes = s.number(); }},
  {"save_strategy", word("no steps epoch best").or_false(), "",
   "`no`, `steps`, `epoch`, or `best` for each evaluation that is the best so far",
   kFree, read_save_strategy},
  {"save_first_step", kFlag, "false", "Also write a checkpoint after step 1",
   kFree, [](S s, C c) { c.timing.save_first_step = s.boolean(); }},
  {"save_total_limit", whole(0, kMostSteps), "4", "The number of checkpoints to keep; 0 keeps all",
   kFree, [](S s, C c) { c.saving.total_limit = s.integer(); }},
  {"save_only_model", kFlag, "false", "Leave the optimizer's state out of checkpoints, so that resuming is not exact",
   kFree, [](S s, C c) { c.saving.only_model = s.boolean(); }},
  {"resume_from_checkpoint", kText, "", "The checkpoint to go on from",
   kFree, read_resume_from},
  {"auto_resume_from_checkpoints", kFlag, "false",
   "Go on from the newest whole checkpoint in `output_dir`, if it has any",
   kFree, [](S s, C c) { c.saving.auto_resume |= s.boolean(); }},
  {"early_stopping_patience", whole(0, kMostSteps).or_false(), "",
   "Stop after this many evaluations without a new best, and end with the best",
   kFree, [](S s, C c) { c.saving.early_stopping_patience = s.is_off() ? 0 : s.integer(); }},
  {"load_best_model_at_end", kFlag, "false", "The final adapter is that of the best evaluation",
   kFree, [](S s, C c) { c.saving.load_best = s.boolean(); }},
  {"metric_for_best_model",
   word("eval_loss loss exact_match eval_exact_match number_match eval_number_match json_valid eval_json_valid macro_f1 eval_macro_f1 reward eval_reward"),
   "eval_loss", "What decides the best evaluation: `loss`, or with `eval_answer_tokens` `exact_match`, `number_match`, `json_valid` or `macro_f1`, or with GRPO `reward`, which is then the default; each may have `eval_` before it",
   if_changed([](F f) -> Json { return f.config.saving.best_metric.empty() ? "loss" : f.config.saving.best_metric; }),
   [](S s, C c) { if (!s.text().ends_with("loss")) c.saving.best_metric = s.text().substr(s.text().starts_with("eval_") ? 5 : 0); }},

  {"device", word("auto cpu cuda hip"), "auto", "`auto` (a GPU if there is one), `cpu`, `cuda` or `hip`",
   kFree, [](S s, C c) { c.device.device = s.text(); }},
  {"bf16", kFlag.or_words("auto"), "auto",
   "bf16 arithmetic, which `auto` uses on a GPU; on a CPU that has them, true means bf16 products",
   recorded([](F f) -> Json { return f.computes_bf16; }), read_bf16},
  {"bfloat16", kFlag.or_words("auto"), "", "The same as `bf16`",
   through("bf16"), read_bf16},
  {"fp16", kFlag, "false", "Promoted to bf16 or fp32; see `products`",
   through("bf16"), read_fp16},
  {"float16", kFlag, "", "Likewise",
   through("bf16"), read_fp16},
  {"products", word("auto bf16 fp16 fp8 int8"), "auto",
   "The [format](#products) of the large products; `auto` is bf16, or fp16 on a GPU that lacks it",
   if_changed(recorded_products)},
  {"fp8", kFlag, "false", "The same as `products: fp8`",
   if_changed([](F f) -> Json { return f.config.device.products == ProductFormat::Fp8; })},
  {"memory_limit", kSize, "a share of the device's", "The memory that the run may use, such as `10GiB`",
   kFree, read_memory_limit},
  {"gpu_memory_limit", kSize, "", "The same as `memory_limit`",
   kFree, read_memory_limit},
  {"threads", whole(1, 1024), "all cores", "CPU threads",
   kFree, [](S s, C c) { c.device.threads = static_cast<int>(s.integer()); }},
  {"devices", whole(1, 4096).or_words("auto"), "auto",
   "How many [devices](many-gpus.md) train; `auto` is the launcher's ranks, or else all visible GPUs",
   through("gradient_accumulation_steps"), read_devices},
  {"deepspeed", kAny, "", "A DeepSpeed file or mapping, for its [stage](many-gpus.md#what-is-sharded); it must agree with the config",
   kFree},
  {"fsdp", kAny, "", "FSDP's strategy, for its [stage](many-gpus.md#what-is-sharded)", kFree},
  {"fsdp_config", kAny, "", "FSDP's options, likewise", kFree},
  {"ddp_timeout", whole(1, 1e7), "1800", "Seconds that a rank [waits for the others](many-gpus.md#when-a-rank-fails)",
   kFree, [](S s, C c) { c.ranks.deadline = std::chrono::seconds(s.integer()); }},
  {"reference_ops", kTexts.or_false(), "", "Ops to run on their [plain kernels](doctor.md#plain-kernels), or `all`",
   kFree, [](S s, C c) { c.device.reference_ops = read_op_names(s); }},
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

const Key* find_key(std::string_view name) {
  const auto found = std::ranges::find(key_table(), name, [](const Key& key) { return key.description.name; });
  return found == key_table().end() ? nullptr : &*found;
}

std::vector<KeyDescription> config_keys() {
  std::vector<KeyDescription> descriptions;
  for (const Key& key : key_table()) descriptions.push_back(key.description);
  return descriptions;
}

std::string plain_text(const KeyDescription& key) {
  std::string text(key.text);
  for (size_t middle = text.find("]("); middle != std::string::npos; middle = text.find("](")) {
    text.erase(middle, text.find(')', middle) + 1 - middle);
    text.erase(text.rfind('[', middle - 1), 1);
  }
  return text;
}

}  // namespace burnish
