# The first release wrote each run here from this config, with the options in tests/python/test_version_1.py, and
# unbroken.json as the whole run's log. Every later release must open them, so never write them again. The model's
# weights are random, and the data is model-written.
base_model: model
output_dir: out
datasets:
  - path: data.jsonl
    type: chat_template
val_set_size: 2
sequence_len: 128
sample_packing: true

adapter: lora
lora_r: 2
lora_alpha: 4
lora_dropout: 0.1
lora_target_linear: true

max_steps: 12
learning_rate: 0.03
warmup_steps: 2
logging_steps: 2
eval_steps: 4
save_steps: 5
device: cpu
bf16: false
