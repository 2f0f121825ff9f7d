# DoRA. The conversations are model-written.
# From the repository's root: build/bin/burnish train examples/methods/dora.yml
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/dora

datasets:
  - path: examples/quickstart/keeper.jsonl
    type: chat_template
val_set_size: 6
sequence_len: 512

adapter: lora
peft_use_dora: true
lora_r: 8
lora_alpha: 16
lora_target_linear: true

micro_batch_size: 4
num_epochs: 1
learning_rate: 1e-3
warmup_steps: 2
