// The keys of Axolotl that Burnish knows but does not honour.
#include <algorithm>

#include "engine/config/keys.h"

namespace burnish {
namespace {

struct KeyGroup {
  KeyTreatment treatment;
  std::string_view reason;
  /// Separated by spaces. "name=value" gives the value at which a refused key changes nothing.
  std::string_view names;
  decltype(Key::read) read = nullptr;
};

void check_plugins(const Setting& plugins, RunConfig& /*config*/) {
  constexpr std::string_view kHarmless[] = {"CutCrossEntropyPlugin", "LigerPlugin", "KernelsPlugin", "SwanLabPlugin"};
  for (const Setting& plugin : plugins.items()) {
    if (std::ranges::any_of(kHarmless, [&](std::string_view name) { return plugin.text().ends_with(name); })) continue;
    plugin.reject("is " + plugin.text() + ", and Burnish cannot run Python plugins; remove it");
  }
}

void check_model_class(const Setting& model_class, RunConfig& /*config*/) {
  if (model_class.text().find("Classification") == std::string::npos) return;
  model_class.reject("asks for a classification head, but Burnish trains causal language models only; remove it");
}

void check_safetensors(const Setting& setting, RunConfig& /*config*/) {
  if (!setting.boolean()) setting.reject("is false, but Burnish writes safetensors only; remove it");
}

/// Only the patterns that single out the whole text model of a multimodal one, which is all that Burnish loads.
void check_unfrozen(const Setting& setting, RunConfig& /*config*/) {
  if (setting.is_off()) return;
  std::vector<std::string> patterns = setting.texts();
  std::erase(patterns, "^lm_head.*");
  if (patterns == std::vector<std::string>{"^model.language_model.*"}) return;
  setting.reject("is not supported: Burnish trains the whole adapter and no weight of the base model; remove it");
}

/// Even false would ask for something.
void refuse_misplaced(const Setting& setting, RunConfig& /*config*/) {
  setting.reject("counts only inside `bnb_config_kwargs`; move it there");
}

constexpr auto kNoted = KeyTreatment::Noted;
constexpr auto kRefused = KeyTreatment::Refused;
constexpr std::string_view kOwnKernels = "Burnish uses its own kernels";
constexpr std::string_view kNoPython = "Burnish runs no Python; config.json and tokenizer.json describe the model";

constexpr KeyGroup kGroups[] = {
    {kNoted, "the adapter is always written as safetensors", "save_safetensors", check_safetensors},
    {kNoted, "the memory planner decides what to recompute and how much to compute at once",
     "gradient_checkpointing gradient_checkpointing_kwargs activation_offloading tiled_mlp eval_batch_size "
     "eval_sample_packing"},
    {kNoted, "the vision tower stays frozen without it; the adapter is trained, but not lm_head or any other weight",
     "unfrozen_parameters", check_unfrozen},
    {kNoted, "padding is never computed", "pad_to_sequence_len"},
    {kNoted, kOwnKernels, "plugins", check_plugins},
    {kNoted, kOwnKernels,
     "attn_implementation flash_attention xformers_attention sdp_attention eager_attention flex_attention "
     "flex_attn_compile_kwargs flash_attn_cross_entropy flash_attn_fuse_mlp flash_attn_fuse_qkv flash_attn_rms_norm "
     "flash_optimum fused_attn_kernel gemma4_hybrid_attn_impl cut_cross_entropy chunked_cross_entropy "
     "liger_cross_entropy liger_fused_linear_cross_entropy liger_glu_activation liger_layer_norm liger_rms_norm "
     "liger_rms_norm_gated liger_rope liger_swiglu lora_mlp_kernel lora_o_kernel lora_qkv_kernel use_kernels "
     "use_scattermoe use_sonicmoe experts_implementation torch_compile torch_compile_backend torch_compile_mode"},
    {kNoted, "`bf16` alone sets the arithmetic", "tf32 torch_dtype"},
    {kNoted, "training runs on one device, and nothing is sharded",
     "fsdp fsdp_config fsdp_version dp_shard_size dp_replicate_size ddp ddp_find_unused_parameters "
     "ddp_timeout local_rank device_map fp8_enable_fsdp_float8_all_gather"},
    {kNoted, "nothing is uploaded; the log is in trainer_state.json",
     "use_wandb wandb_project wandb_name wandb_entity wandb_watch wandb_log_model wandb_run_id wandb_mode "
     "use_tensorboard use_mlflow mlflow_tracking_uri mlflow_experiment_name mlflow_run_name use_comet "
     "comet_project_name trackio_project_name trackio_run_name trackio_space_id use_swanlab swanlab_project "
     "swanlab_experiment_name swanlab_description swanlab_mode swanlab_workspace swanlab_log_model "
     "swanlab_log_completions swanlab_completion_log_interval swanlab_completion_max_buffer use_otel_metrics "
     "otel_metrics_host otel_metrics_port eval_table_size eval_max_new_tokens hub_model_id hub_strategy"},
    {kNoted, kNoPython, "model_type", check_model_class},
    {kNoted, kNoPython,
     "tokenizer_type tokenizer_use_fast trust_remote_code torchdistx_path experimental_skip_move_to_device "
     "low_cpu_mem_usage is_llama_derived_model is_mistral_derived_model is_qwen_derived_model"},
    {kNoted, "data is tokenised afresh for each run, on `threads` threads",
     "dataset_prepared_path dataset_processes dataset_num_proc dataloader_num_workers dataloader_pin_memory "
     "dataloader_prefetch_factor remove_unused_columns"},
    {kNoted, "HF_TOKEN is used whenever it is set", "hf_use_auth_token"},
    {kNoted, "`burnish preprocess --debug` shows the tokens", "debug"},
    {kNoted, "overrides always apply", "strict"},
    {kNoted, "Axolotl does not read these either", "eta_min adam_eps test_value gptq_model_v1 gptq_groupsize"},

    {kRefused, "Burnish quantises only by `load_in_4bit` and `load_in_8bit`",
     "model_quantization_config model_quantization_config_kwargs quantize_moe_experts gptq gptq_disable_exllama qat "
     "nvfp4_merge_aware dsv4_fp4_grouped_mode llmcompressor"},
    {kRefused, "it counts only inside `bnb_config_kwargs`",
     "bnb_4bit_quant_type bnb_4bit_use_double_quant bnb_4bit_compute_dtype bnb_4bit_quant_storage", refuse_misplaced},
    {kRefused, "Burnish has only the supervised next-token loss",
     "rl rl_beta orpo_alpha kto_desirable_weight kto_undesirable_weight trl vllm ebft reward_model "
     "process_reward_model center_rewards_coefficient num_labels diffusion use_eaft eaft_alpha eaft_k"},
    {kRefused, "Burnish trains only plain LoRA on linear layers",
     "lora_modules_to_save lora_target_parameters lora_fan_in_fan_out peft peft_use_dora "
     "loraplus_lr_ratio=1 relora relora_prune_ratio relora_cpu_offload lisa_n_layers "
     "lisa_step_interval lisa_layers_attribute neftune_noise_alpha=0"},
    {kRefused, "Burnish uses the model and its vocabulary as they are",
     "tokens resize_token_embeddings_to_32x model_config cls_model_config overrides_of_model_config "
     "base_model_config tokenizer_config tokenizer_legacy tokenizer_use_mistral_common processor_type "
     "llama4_linearized_experts reinit_weights"},
    {kRefused, "Burnish has no such schedule",
     "cosine_min_lr_ratio=0 cosine_constant_lr_ratio=1 lr_quadratic_warmup lr_scheduler_kwargs jagged_restart_steps "
     "jagged_restart_warmup_steps jagged_restart_anneal_steps"},
    {kRefused, "Burnish has no such data option",
     "group_by_length sample_packing_sequentially dataset_exact_deduplication default_system_message "
     "pretraining_dataset pretrain_multipack_attn streaming streaming_multipack_buffer_size max_packed_sequence_len "
     "push_dataset_to_hub"},
    {kRefused, "Burnish evaluates the loss only", "do_causal_lm_eval eval_causal_lm_metrics"},
    {kRefused, "Burnish trains on one device",
     "context_parallel_size=1 expert_parallel_size=1 tensor_parallel_size=1 use_ray ray_num_workers=1"},
};

/// Removes the text up to the first `separator`, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

}  // namespace

std::vector<Key> foreign_keys() {
  std::vector<Key> keys;
  for (const KeyGroup& group : kGroups) {
    for (std::string_view names = group.names; !names.empty();) {
      std::string_view entry = take_until(names, ' ');
      const std::string_view name = take_until(entry, '=');
      keys.push_back(
          {.description = {.name = name, .treatment = group.treatment, .default_value = entry, .text = group.reason},
           .read = group.read});
    }
  }
  return keys;
}

}  // namespace burnish
