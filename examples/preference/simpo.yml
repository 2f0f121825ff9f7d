# SimPO teaches a small chat model to prefer metric units. The data is model-written.
# From the repository's root: build/bin/burnish train examples/preference/simpo.yml
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/simpo

rl: simpo
rl_beta: 2.0
simpo_gamma: 0.5
cpo_alpha: 0.1

datasets:
  - path: examples/preference/pairs.jsonl
    type: chat_template.default
val_set_size: 16
sequence_len: 256

adapter: lora
lora_r: 8
lora_alpha: 16
lora_target_linear: true

micro_batch_size: 4
num_epochs: 1
learning_rate: 1e-3
lr_scheduler: constant
logging_steps: 2
