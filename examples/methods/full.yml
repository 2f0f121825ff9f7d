# Full fine-tuning. The conversations are model-written.
# From the repository's root: build/bin/burnish train examples/methods/full.yml
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/full

datasets:
  - path: examples/quickstart/keeper.jsonl
    type: chat_template
val_set_size: 6
sequence_len: 512

# No `adapter`, so every weight is trained.
weight_decay: 0.01

micro_batch_size: 4
num_epochs: 1
learning_rate: 1e-4
warmup_steps: 2
