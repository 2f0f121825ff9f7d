# gpt-oss-20b with its experts in MXFP4. The conversations are model-written.
# From the repository's root: build/bin/burnish train examples/experts/gpt-oss.yml
base_model: openai/gpt-oss-20b
output_dir: outputs/gpt-oss

datasets:
  - path: examples/quickstart/keeper.jsonl
    type: chat_template
val_set_size: 6
sequence_len: 512

adapter: lora
lora_r: 8
lora_alpha: 16
lora_target_linear: true   # attention

micro_batch_size: 4
num_epochs: 1
learning_rate: 2e-4
warmup_steps: 2
