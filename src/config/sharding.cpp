#include "config/sharding.h"

#include <algorithm>
#include <cctype>

#include "config/key_rules.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "io/json_field.h"
#include "platform/files.h"

namespace burnish {
namespace {

constexpr std::string_view kOffloading = "the memory plan decides what waits in the host's memory";

/// The entries that are read here, and then those that only tune buffers, wrapping, kernels or logs.
constexpr std::string_view kDeepSpeedEntries =
    "zero_optimization optimizer scheduler train_micro_batch_size_per_gpu gradient_accumulation_steps train_batch_size "
    "gradient_clipping tensor_parallel sequence_parallel_size communication_data_type data_types "
    "bf16 bfloat16 fp16 steps_per_print wall_clock_breakdown memory_breakdown dump_state zero_allow_untested_optimizer "
    "zero_force_ds_cpu_optimizer prescale_gradients gradient_predivide_factor sparse_gradients "
    "activation_checkpointing "
    "aio compile checkpoint flops_profiler comms_logger";
constexpr std::string_view kZeroEntries =
    "stage offload_optimizer offload_param zero_quantized_weights zero_quantized_nontrainable_weights "
    "zero_quantized_gradients "
    "contiguous_gradients overlap_comm reduce_scatter reduce_bucket_size allgather_partitions allgather_bucket_size "
    "sub_group_size round_robin_gradients ignore_unused_parameters load_from_fp32_weights elastic_checkpoint "
    "memory_efficient_linear zero_hpz_partition_size prefetch_bucket_size param_persistence_threshold "
    "model_persistence_threshold max_live_parameters max_reuse_distance gather_16bit_weights_on_model_save "
    "gather_fp16_weights_on_model_save";
constexpr std::string_view kFsdpEntries =
    "sharding_strategy reshard_after_forward offload_params mixed_precision_policy state_dict_type "
    "final_state_dict_type "
    "version auto_wrap_policy transformer_layer_cls_to_wrap min_num_params cpu_ram_efficient_loading "
    "sync_module_states "
    "use_orig_params limit_all_gathers backward_prefetch backward_prefetch_policy forward_prefetch "
    "activation_checkpointing cpu_offload_pin_memory";
constexpr std::string_view kFsdpWords =
    "full_shard shard_grad_op no_shard hybrid_shard hybrid_shard_zero2 offload auto_wrap";

bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(split_words(words), word) > 0;
}

void check_batch(const JsonField& root, const RunConfig& config, int ranks) {
  const auto must_agree = [&](std::string_view key, double value) {
    const JsonField field = root[key];
    if (!field || field.json() == Json("auto") || field.number() == value) return;
    field.reject(fmt::format("contradicts the config, which makes it {}; set it to \"auto\"", value));
  };
  const auto rows = static_cast<double>(config.batch.micro_batch_size);
  const auto accumulation = static_cast<double>(config.batch.gradient_accumulation_steps);
  must_agree("train_micro_batch_size_per_gpu", rows);
  must_agree("gradient_accumulation_steps", accumulation);
  must_agree("train_batch_size", rows * accumulation * ranks);
  must_agree("gradient_clipping", config.optimizer.max_grad_norm);
}

bool is_on(const JsonField& field) {
  return field && field.json() != Json(false) && field.json() != Json("auto") && field.json() != Json("none");
}

void refuse_other_entries(const JsonField& mapping, std::string_view known) {
  if (!mapping) return;
  for (const auto& [name, entry] : mapping.members()) {
    const bool is_disabled = entry.is<Json::Object>() && entry["enabled"] && !is_on(entry["enabled"]);
    if (is_among(name.starts_with("stage3_") ? name.substr(7) : name, known) || !is_on(entry) || is_disabled) continue;
    entry.reject("is not supported, and may change the result; remove it");
  }
}

/// These change the numbers, or the model's place, only between ranks.
void check_transport(const JsonField& root, Notes& notes) {
  const JsonField zero = root["zero_optimization"];
  for (const char* key :
       {"zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients"}) {
    if (is_on(zero[key])) zero[key].reject("is not supported: ranks exchange exact values; remove it");
  }
  for (const JsonField& size : {root["tensor_parallel"]["autotp_size"], root["sequence_parallel_size"]}) {
    if (size.integer_or(1) > 1)
      size.reject("is not supported: each rank runs whole layers on whole samples; remove it");
  }
  for (const JsonField& type : {root["communication_data_type"], root["data_types"]["grad_accum_dtype"]}) {
    if (is_on(type) && type.json() != Json("fp32")) notes.add("deepspeed", "gradients are kept and sent in fp32");
  }
  if (is_on(zero["offload_optimizer"]["device"]) || is_on(zero["offload_param"]["device"]))
    notes.add("deepspeed", kOffloading);
}

int read_deepspeed(const Setting& deepspeed, const RunConfig& config, int ranks, Notes& notes) {
  const bool is_inline = deepspeed.form == Setting::Form::Mapping;
  const std::string source = is_inline ? deepspeed.place : expand_home(deepspeed.text());
  if (!is_inline && !path_exists(source)) {
    notes.add("deepspeed",
              fmt::format("{} does not exist, {}", source,
                          ranks == 1 ? "and one device does not need it" : "so this runs as ZeRO stage 1"));
    return 1;
  }
  const Json document = is_inline ? deepspeed.json() : read_json(source);
  const JsonField root(document, is_inline ? source + ", in `deepspeed`" : source);
  for (const char* part : {"optimizer", "scheduler"}) {
    if (root[part]) root[part].reject("would replace the config's own; remove it from the DeepSpeed settings");
  }
  refuse_other_entries(root, kDeepSpeedEntries);
  refuse_other_entries(root["zero_optimization"], kZeroEntries);
  check_batch(root, config, ranks);
  const JsonField field = root["zero_optimization"]["stage"];
  const int stage = field ? static_cast<int>(field.integer_in(0, 3)) : 0;
  if (ranks == 1) {
    notes.add("deepspeed", fmt::format("ZeRO stage {} has nothing to shard on one device", stage));
    return stage;
  }
  check_transport(root, notes);
  if (stage == 0) notes.add("deepspeed", "stage 0 runs as stage 1, which has the same result and sends no more");
  return stage;
}

/// The stage that FSDP's words amount to, in either of its versions.
int read_fsdp(const Setting* words, const Setting* options, Notes& notes) {
  int stage = 3;
  const auto read_word = [&](const Setting& setting, std::string word) {
    std::ranges::transform(word, word.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    if (!is_among(word, kFsdpWords)) setting.reject(fmt::format("has `{}`, but takes only: {}", word, kFsdpWords));
    if (word == "offload") notes.add(setting.path, kOffloading);
    if (word == "shard_grad_op" || word == "hybrid_shard_zero2") stage = 2;
    if (word == "no_shard") stage = 1;
    if (word.starts_with("hybrid_shard")) notes.add(word, "each share is kept once, among the ranks of all machines");
  };
  for (const std::string& text : words != nullptr ? words->texts() : std::vector<std::string>()) {
    for (const std::string_view word : split_words(text == "true" ? "full_shard" : std::string_view(text)))
      read_word(*words, std::string(word));
  }
  for (const Setting& option : options != nullptr ? options->members() : std::vector<Setting>()) {
    const std::string name = option.key.starts_with("fsdp_") ? option.key.substr(5) : option.key;
    if (option.is_unset()) continue;
    if (!is_among(name, kFsdpEntries) && !option.is_off()) option.reject_as_unknown(split_words(kFsdpEntries));
    if (name == "sharding_strategy") read_word(option, option.text());
    if (name == "reshard_after_forward" && option.is_off()) stage = std::min(stage, 2);
    if (name == "offload_params" && !option.is_off()) notes.add(option.path, kOffloading);
    if (name == "mixed_precision_policy") notes.add(option.path, "`bf16` alone sets the arithmetic");
    if (name.ends_with("state_dict_type") && option.scalar != "FULL_STATE_DICT")
      notes.add(option.path, "checkpoints are whole, and resume on any number of ranks");
  }
  return stage;
}

const Setting* find_on(const Setting& settings, std::string_view key) {
  const Setting* setting = settings.find(key);
  return setting != nullptr && !setting->is_off() ? setting : nullptr;
}

}  // namespace

void read_sharding(RunConfig& config, int ranks, Notes& notes) {
  const Setting* deepspeed = find_on(config.settings, "deepspeed");
  const Setting* words = find_on(config.settings, "fsdp");
  const Setting* options = find_on(config.settings, "fsdp_config");
  const Setting* fsdp = options != nullptr ? options : words;
  int stage = deepspeed != nullptr ? read_deepspeed(*deepspeed, config, ranks, notes) : 1;
  if (ranks == 1) {
    for (const Setting* idle : {words, options, find_on(config.settings, "ddp_timeout")}) {
      if (idle != nullptr) notes.add(idle->key, "this run has one device, and nothing is sharded");
    }
  } else if (fsdp != nullptr) {
    if (deepspeed != nullptr) fsdp->reject("cannot be set together with `deepspeed`; remove one of the two");
    stage = read_fsdp(words, options, notes);
  }
  config.ranks.sharding = {ranks, std::max(stage, 1)};
  config.batch.gradient_accumulation_steps *= ranks;
}

int64_t step_tokens_of_rank(const RunConfig& config, const BatchOptions& batch, int64_t longest) {
  const int ranks = config.ranks.sharding.ranks;
  const int64_t rows = ceil_div(batch.micro_batch_size * batch.gradient_accumulation_steps, ranks);
  const int64_t sides = config.preference.has_pairs() ? 2 : 1;
  if (!batch.sample_packing) return rows * sides * longest;
  return sides * (rows * batch.sequence_len + (ranks > 1 ? longest : 0));  // Ranks share out samples, not packs.
}

}  // namespace burnish
