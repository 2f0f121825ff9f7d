# QLoRA on Qwen3-30B-A3B, with an adapter on each expert. The conversations are model-written.
# From the repository's root: build/bin/burnish train examples/experts/qwen3-moe.yml
base_model: Qwen/Qwen3-30B-A3B
output_dir: outputs/qwen3-moe

datasets:
  - path: examples/quickstart/keeper.jsonl
    type: chat_template
val_set_size: 6
sequence_len: 512

adapter: qlora
quantize_moe_experts: true
lora_r: 8
lora_alpha: 16
lora_target_linear: true
lora_target_parameters: [experts.gate_up_proj, experts.down_proj]
optimizer: adamw_8bit

micro_batch_size: 4
num_epochs: 1
learning_rate: 2e-4
warmup_steps: 2
