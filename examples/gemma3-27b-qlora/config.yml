# QLoRA on Gemma 3 27B, which fits in 24 GiB. Put your rows in data.jsonl, and run from this folder:
#   burnish train config.yml && burnish merge-lora config.yml
# These are the settings of a real Axolotl run, blank keys and all. A row with an `input` would lose its instruction
# to this `format`, so it stops the run.
base_model: google/gemma-3-27b-it
deepspeed: ./zero1.json
load_in_8bit: false
load_in_4bit: true
strict: false

datasets:
  - path: ./data.jsonl
    type: #alpaca
      system_prompt: ""
      field_system: system
      field_instruction: instruction
      field_output: output
      format: "<start_of_turn>user\n{input}<end_of_turn>\n<start_of_turn>model"
      no_input_format: "<start_of_turn>user\n{instruction}<end_of_turn>\n<start_of_turn>model"
dataset_prepared_path: last_run_prepared # kept between runs
val_set_size: 0.01
output_dir: ./lora-out

adapter: qlora
sequence_len: 2048 #4096 for preference runs
sample_packing: true
pad_to_sequence_len: true
save_safetensors: true

lora_r: 64
lora_alpha: 16
lora_dropout: 0.05
lora_target_linear: true
lora_fan_in_fan_out:
lora_target_modules:
  - gate_proj
  - down_proj
  - up_proj
  - q_proj
  - v_proj
  - k_proj
  - o_proj

wandb_project: example-project
wandb_entity:
wandb_watch:
wandb_name: example-run
wandb_log_model:

gradient_accumulation_steps: 1
micro_batch_size: 2
num_epochs: 2
optimizer: adamw_bnb_8bit
lr_scheduler: cosine
learning_rate: 0.000005

train_on_inputs: false
group_by_length: false
bf16: true
fp16:
tf32: false

gradient_checkpointing: true
early_stopping_patience:
resume_from_checkpoint:
local_rank:
logging_steps: 100
save_steps: .25
xformers_attention:
flash_attention: true

warmup_steps: 10
evals_per_epoch: 4
eval_table_size:
eval_max_new_tokens: 128
debug:
weight_decay: 0.0
fsdp:
fsdp_config:
special_tokens:
  bos_token: "<bos>"
  eos_token: "<eos>"
  unk_token: "<unk>"
