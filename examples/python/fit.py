"""Teaches a small model to answer like a lighthouse keeper, in the shape of an Unsloth script."""

import json
from pathlib import Path

from burnish import FastLanguageModel

lines = (Path(__file__).parents[1] / "quickstart/keeper.jsonl").read_text().splitlines()
rows = [json.loads(line) for line in lines]  # Any iterable of dicts will do, such as a datasets.Dataset.

model, tokenizer = FastLanguageModel.from_pretrained(
    "HuggingFaceTB/SmolLM2-135M-Instruct", max_seq_length=256, load_in_4bit=False
)
model = FastLanguageModel.get_peft_model(model, r=16, lora_alpha=32)
held_out = tokenizer.encode_rows(rows[:4])
print(f"Loss before: {model.loss(held_out):.3f}")

model.fit(rows[4:], micro_batch_size=2, max_steps=6, learning_rate=2e-3, output_dir="outputs/keeper")
print(f"Loss after: {model.loss(held_out):.3f}")

prompt = tokenizer.apply_chat_template(
    [{"role": "user", "content": "Why is the sea salty?"}], add_generation_prompt=True
)
model.generate(prompt, max_new_tokens=32, on_text=lambda text: print(text, end="", flush=True))
print()
model.save_pretrained_gguf("outputs/keeper/gguf", quantization_method="q8_0")
