# GRPO teaches a small chat model to give the right sum in few words. It is never shown an answer.
# From the repository's root: build/bin/burnish train examples/grpo/sums.yml
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
output_dir: outputs/sums

rl: grpo
trl:
  reward_funcs: [number_match, length]
  num_generations: 8
  max_completion_length: 16

datasets:
  - path: examples/grpo/sums.jsonl
    type: columns
    user: "What is {a} + {b}?"
    assistant: "{sum}"
val_set_size: 100
eval_strategy: "no"

adapter: lora
lora_r: 8
lora_alpha: 16
lora_target_linear: true

micro_batch_size: 32  # Completions, so a step has four prompts.
max_steps: 25
learning_rate: 4e-4
lr_scheduler: constant
logging_steps: 5
