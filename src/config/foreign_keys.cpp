// The keys of Axolotl that Burnish knows but does not honour.
#include <algorithm>

#include "config/keys.h"

namespace burnish {
namespace {

struct KeyGroup {
  KeyTreatment treatment;
  std::string_view reason;
  /// Separated by spaces. "name=value" gives the value at which a refused key changes nothing.
  std::string_view names;
  Key::Reader read = nullptr;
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

void check_quantization_class(const Setting& setting, RunConfig& /*config*/) {
  if (!setting.is_off()) setting.one_of({"Mxfp4Config"});
}

void check_quantization_options(const Setting& options, RunConfig& /*config*/) {
  if (options.is_off()) return;
  for (const Setting& option : options.members()) {
    if (option.key != "dequantize") option.reject("is not supported; remove it");
  }
}

void check_metrics(const Setting& metrics, RunConfig& /*config*/) {
  if (metrics.is_off()) return;
  for (const Setting& metric : metrics.items()) metric.one_of({"perplexity"});
}

/// Axolotl's defaults train a turn's end and not its header, as Burnish does.
void check_role_boundaries(const Setting& boundaries, RunConfig& /*config*/) {
  if (boundaries.is_off()) return;
  for (const Setting& role : boundaries.items()) {
    if (const Setting* start = role.find("include_start"); start != nullptr && start->boolean())
      start->reject("is true, but Burnish never trains a turn's header; remove it");
    if (const Setting* end = role.find("include_end"); end != nullptr && !end->boolean())
      end->reject("is false; remove it, and give the data set `train_on_eos: none`");
  }
}

/// Even false would ask for something.
void refuse_misplaced(const Setting& setting, RunConfig& /*config*/) {
  setting.reject("counts only inside `bnb_config_kwargs`; move it there");
}

/// False asks for a random B.
void check_adapter_start(const Setting& setting, RunConfig& /*config*/) {
  if (setting.is_off()) setting.reject("is false, but Burnish always starts B at zero; remove it");
}

constexpr auto kNoted = KeyTreatment::Noted;
constexpr auto kRefused = KeyTreatment::Refused;
constexpr std::string_view kOwnKernels = "Burnish uses its own kernels";
constexpr std::string_view kMxfp4 =
    "experts that come in MXFP4 stay so unless they are trained, which gives the same values; nothing else becomes "
    "MXFP4";
constexpr std::string_view kLossOnly = "training logs the evaluation loss, and perplexity is e to that power";
constexpr std::string_view kNoPython = "Burnish runs no Python; config.json and tokenizer.json describe the model";

constexpr KeyGroup kGroups[] = {
    {kNoted, "the adapter is always written as safetensors", "save_safetensors", check_safetensors},
    {kNoted, "the memory planner decides what to recompute and how much to compute at once",
     "gradient_checkpointing gradient_checkpointing_kwargs activation_offloading tiled_mlp eval_batch_size "
     "eval_sample_packing selective_checkpointing layer_offloading tiled_mlp_num_shards tiled_mlp_use_original_mlp "
     "auto_find_batch_size lora_on_cpu gc_steps gc_collect_steps torch_empty_cache_steps ple_cpu_offload"},
    {kNoted, "tokens and packs are counted from the data",
     "total_num_tokens total_supervised_tokens sample_packing_eff_est sample_packing_seq_len_multiplier"},
    {kNoted, "`memory_limit` sets the budget", "max_memory"},
    {kNoted, "Burnish samples with the weights that it trains, so there is nothing to serve or correct", "vllm"},
    {kNoted, "padding is never computed", "pad_to_sequence_len pad_to_multiple_of batch_flattening dpo_padding_free"},
    {kNoted, kOwnKernels, "plugins", check_plugins},
    {kNoted, kOwnKernels,
     "attn_implementation flash_attention xformers_attention sdp_attention eager_attention flex_attention "
     "flex_attn_compile_kwargs flash_attn_cross_entropy flash_attn_fuse_mlp flash_attn_fuse_qkv flash_attn_rms_norm "
     "flash_optimum fused_attn_kernel gemma4_hybrid_attn_impl cut_cross_entropy chunked_cross_entropy "
     "liger_cross_entropy liger_fused_linear_cross_entropy liger_glu_activation liger_layer_norm liger_rms_norm "
     "liger_rms_norm_gated liger_rope liger_swiglu lora_mlp_kernel lora_o_kernel lora_qkv_kernel use_kernels "
     "use_scattermoe use_sonicmoe experts_implementation torch_compile torch_compile_backend torch_compile_mode "
     "torch_compile_options deepcompile sage_attention large_head_attention flash_attn_d512 sdpa_varlen "
     "lora_embedding_kernel chunked_cross_entropy_num_chunks unsloth_cross_entropy_loss unsloth_lora_mlp "
     "unsloth_lora_qkv unsloth_lora_o unsloth_rms_norm unsloth_rope use_dsv4_kernels use_glm_dsa_kernels "
     "dpo_use_liger_kernel dpo_use_logits_to_keep liger_kernel_impl expert_backend moe_grouped_backend "
     "moe_dequant_chunk_size moe_bnb_fast"},
    {kNoted, "`bf16` alone sets the arithmetic",
     "tf32 torch_dtype fp32_norms fp32_norm_classes embeddings_skip_upcast peft_autocast_adapter_dtype"},
    {kNoted, "the launcher or `devices` gives the ranks, and each holds one share",
     "fsdp_version dp_shard_size dp_replicate_size ddp ddp_find_unused_parameters "
     "local_rank device_map fp8_enable_fsdp_float8_all_gather world_size ddp_bucket_cap_mb "
     "ddp_broadcast_buffers fsdp_final_state_dict_type qlora_sharded_model_loading"},
    {kNoted, "the log goes only to files, TensorBoard and Weights & Biases, and without weights",
     "wandb_watch wandb_log_model use_mlflow mlflow_tracking_uri mlflow_experiment_name mlflow_run_name use_comet "
     "comet_project_name trackio_project_name trackio_run_name trackio_space_id use_swanlab swanlab_project "
     "swanlab_experiment_name swanlab_description swanlab_mode swanlab_workspace swanlab_log_model "
     "swanlab_log_completions swanlab_completion_log_interval swanlab_completion_max_buffer use_otel_metrics "
     "otel_metrics_host otel_metrics_port hf_mlflow_log_artifacts use_trackio "
     "comet_api_key comet_workspace comet_experiment_key comet_mode comet_online comet_experiment_config "
     "swanlab_api_key swanlab_web_host swanlab_api_host swanlab_lark_webhook_url swanlab_lark_secret"},
    {kNoted, "training measures answers with `eval_answer_tokens`, and `burnish predict` writes them",
     "eval_table_size eval_max_new_tokens eval_table_max_new_tokens dpo_generate_during_eval generate_samples "
     "num_generation_samples generation_max_new_tokens "
     "generation_temperature generation_top_p generation_top_k generation_prompt_ratio generation_do_sample "
     "gradio_title gradio_share gradio_server_name gradio_server_port gradio_max_new_tokens gradio_temperature"},
    {kNoted, "the speed is always shown, and `burnish bench --profile` times each op",
     "include_tkps include_tokens_per_second profiler_steps profiler_steps_start"},
    {kNoted, "these models' layers are stored the usual way round, so PEFT turns it off too", "lora_fan_in_fan_out"},
    {kNoted, "no embedding gets LoRA matrices", "loraplus_lr_embedding"},
    {kNoted, "a new token's rows start as the mean of the others", "mean_resizing_embeddings"},
    {kNoted, kLossOnly, "do_causal_lm_eval"},
    {kNoted, kLossOnly, "eval_causal_lm_metrics", check_metrics},
    {kNoted, kMxfp4, "model_quantization_config", check_quantization_class},
    {kNoted, kMxfp4, "model_quantization_config_kwargs", check_quantization_options},
    {kNoted, kNoPython, "model_type type_of_model", check_model_class},
    {kNoted, kNoPython,
     "tokenizer_type tokenizer_use_fast trust_remote_code torchdistx_path experimental_skip_move_to_device "
     "low_cpu_mem_usage is_llama_derived_model is_mistral_derived_model is_qwen_derived_model is_falcon_derived_model "
     "cls_model_config tokenizer_save_jinja_files"},
    {kNoted, "the model's own files say how its images are prepared", "processor_type"},
    {kNoted, "the chat template shows where each turn starts and ends", "role_boundaries", check_role_boundaries},
    {kNoted, "data is tokenised before step 1, on `threads` threads",
     "dataset_processes dataset_num_proc dataloader_num_workers dataloader_pin_memory "
     "dataloader_prefetch_factor remove_unused_columns num_dataset_shards_to_save dataset_keep_in_memory "
     "sample_packing_mp_start_method is_preprocess preprocess_iterable skip_prepare_dataset"},
    {kNoted, "`seed` also fixes the order of the data", "data_seed"},
    {kNoted, "only the finished result is uploaded", "hub_strategy"},
    {kNoted, "HF_TOKEN is used whenever it is set", "hf_use_auth_token"},
    {kNoted, "`burnish preprocess --debug` shows the tokens", "debug"},
    {kNoted, "overrides always apply", "strict"},
    {kNoted, "these have no effect in Axolotl either",
     "eta_min adam_eps test_value gptq_model_v1 gptq_groupsize default_system_message "
     "max_prompt_len axolotl_config_path"},

    {kRefused, "Burnish quantises only by `load_in_4bit` and `load_in_8bit`",
     "gptq gptq_disable_exllama qat "
     "nvfp4_merge_aware dsv4_fp4_grouped_mode llmcompressor quantization use_onebitllms nvfp4_merge_aware_start_step "
     "nonexpert_quantization"},
    {kRefused, "`fp8` has no options", "fp8_config"},
    {kRefused, "`bf16: false` gives fp32 arithmetic", "float32"},
    {kRefused, "it counts only inside `model_config`", "rope_scaling"},
    {kRefused, "`burnish merge-lora` merges an adapter", "merge_lora merge_method"},
    {kRefused, "it counts only inside `bnb_config_kwargs`",
     "bnb_4bit_quant_type bnb_4bit_use_double_quant bnb_4bit_compute_dtype bnb_4bit_quant_storage", refuse_misplaced},
    {kRefused, "Burnish has only the next-token loss and the losses of `rl`",
     "ebft reward_model process_reward_model center_rewards_coefficient num_labels diffusion use_eaft "
     "eaft_alpha eaft_k dpo_use_weighting liger_use_token_scaling trainer_cls dpo_norm_loss kd_trainer kd_ce_alpha "
     "kd_alpha kd_temperature kd_beta kd_normalize_topk"},
    {kRefused, "Burnish has no such variant of LoRA",
     "lora_rank_pattern lora_alpha_pattern peft "
     "peft_layers_pattern peft_layer_replication peft_ensure_weight_tying relora "
     "relora_prune_ratio relora_prune_method relora_cpu_offload lisa_n_layers lisa_step_interval "
     "lisa_layers_attribute mora spectrum_top_fraction spectrum_model_name"},
    {kRefused, "Burnish starts A at random and B at zero", "peft_init_lora_weights=true", check_adapter_start},
    {kRefused, "Burnish changes the model and its vocabulary in no such way",
     "overrides_of_model_kwargs model_kwargs llama4_linearized_experts reinit_weights shrink_embeddings "
     "added_tokens_overrides fix_untrained_tokens scaling_softmax scaling_softmax_factor scaling_softmax_bias "
     "s2_attention"},
    {kRefused, "tokenizer.json alone says how text is tokenised", "tokenizer_legacy tokenizer_use_mistral_common"},
    {kRefused, "give it as a multiple of `learning_rate`, in `embedding_lr_scale`", "embedding_lr"},
    {kRefused, "Burnish has only AdamW and PoLoRA, with one rate each for A, B and the embedding",
     "optim_args optim_target_modules lr_groups adam_beta3 adam_epsilon2 dion_lr "
     "dion_momentum dion_rank_fraction=1 dion_rank_multiple_of=1 qgalore_rank=256 qgalore_update_proj_gap=200 "
     "qgalore_scale=0.25 qgalore_proj_type=std qgalore_proj_quant=true qgalore_proj_bits=4 qgalore_proj_group_size=256 "
     "qgalore_cos_threshold=0.4 qgalore_gamma_proj=2 qgalore_queue_size=5 grokfast_alpha grokfast_lamb"},
    {kRefused, "configs get shared, so the token belongs in HF_TOKEN", "hub_token"},
    {kRefused, "Burnish has no such schedule",
     "lr_scheduler_kwargs lr_div_factor jagged_restart_steps jagged_restart_warmup_steps jagged_restart_anneal_steps"},
    {kRefused, "Burnish reads all its data before step 1, from `datasets`",
     "pretraining_dataset pretrain_multipack_attn pretrain_multipack_buffer_size pretraining_sample_concatenation "
     "streaming streaming_multipack_buffer_size"},
    {kRefused, "Burnish has no such data option",
     "max_packed_sequence_len push_dataset_to_hub eval_sequence_len "
     "shuffle_before_merging_datasets dataset_shard_num dataset_shard_idx dataloader_drop_last multipack_real_batches "
     "sample_packing_bin_size=200 sample_packing_group_size=100000 use_pose pose_split_on_token_ids "
     "pose_max_context_len pose_num_chunks"},
    {kRefused, "Burnish evaluates the loss, and with `eval_answer_tokens` its own metrics",
     "do_bench_eval bench_dataset bench_split greater_is_better lm_eval_tasks "
     "lm_eval_batch_size lm_eval_post_train lm_eval_model"},
    {kRefused, "SIGUSR1 asks for a checkpoint", "dynamic_checkpoint"},
    {kRefused, "Burnish's ranks divide only a step's samples, and mpirun, srun or torchrun starts them",
     "context_parallel_size=1 expert_parallel_size=1 tensor_parallel_size=1 use_ray ray_num_workers=1 ray_run_name "
     "resources_per_worker sequence_parallel_degree=1 heads_k_stride ring_attn_func accelerator_config "
     "expert_parallel_num_nvl_bytes expert_parallel_token_capacity"},
};

}  // namespace

std::vector<Key> foreign_keys() {
  std::vector<Key> keys;
  for (const KeyGroup& group : kGroups) {
    for (const std::string_view entry : split_words(group.names)) {
      const std::string_view name = entry.substr(0, entry.find('='));
      const std::string_view neutral = entry.substr(std::min(name.size() + 1, entry.size()));
      const KeyDescription description{
          .name = name, .treatment = group.treatment, .default_value = neutral, .text = group.reason};
      keys.emplace_back(KeyFacts{description, rule::kAny}, group.read);
    }
  }
  return keys;
}

}  // namespace burnish
