"""A training loop of one's own, with gradient accumulation."""

import json
from pathlib import Path

from burnish import FastLanguageModel

STEPS = 6

model, tokenizer = FastLanguageModel.from_pretrained(
    "HuggingFaceTB/SmolLM2-135M-Instruct", max_seq_length=256, load_in_4bit=False
)
model = FastLanguageModel.get_peft_model(model, r=16, lora_alpha=32)
lines = (Path(__file__).parents[1] / "quickstart/keeper.jsonl").read_text().splitlines()
samples = tokenizer.encode_rows(json.loads(line) for line in lines)
held_out = samples[-4:]
print(f"Loss before: {model.loss(held_out):.3f}")

for step in range(STEPS):
    loss = sum(model.loss_and_backward(sample, scale=0.5) for sample in samples[2 * step : 2 * step + 2]) / 2
    norm = model.step(learning_rate=2e-3 * (1 - step / STEPS))
    print(f"step {step + 1}: loss {loss:.3f}, gradient norm {norm:.3f}")

print(f"Loss after: {model.loss(held_out):.3f}")
model.save_pretrained("outputs/own-loop")
