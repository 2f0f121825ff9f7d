# Teaches a small chat model to answer like a lighthouse keeper. The conversations are model-written.
# From the repository's root: build/bin/burnish train examples/quickstart/config.yml
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/quickstart

datasets:
  - path: examples/quickstart/keeper.jsonl
    type: chat_template
val_set_size: 6
sequence_len: 256

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

micro_batch_size: 4
num_epochs: 2
learning_rate: 1e-3
lr_scheduler: cosine
warmup_steps: 3
logging_steps: 2
evals_per_epoch: 1
