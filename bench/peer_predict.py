#!/usr/bin/env python3
"""Answers chats with transformers' batched `generate` in fp32, as `burnish predict` does. Prints one JSON line.

    burnish predict run.yml --base --input chats.jsonl --output answers.jsonl --max-new-tokens 128 --json
    peer_predict.py MODEL answers.jsonl --max-new-tokens 128

It reads Burnish's output, whose rows have `messages`, and counts the answers that are the same. Like Burnish's, its
time leaves out loading. Prompts of similar lengths share a batch, so that there is little padding.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("answers", type=Path)
    parser.add_argument("--max-new-tokens", type=int, required=True)
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)

    rows = [json.loads(line) for line in args.answers.read_text().splitlines()]
    for row in rows:
        chat = row["messages"][:-1] if row["messages"][-1]["role"] == "assistant" else row["messages"]
        row["ids"] = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    rows.sort(key=lambda row: len(row["ids"]))

    same = 0
    start, processor_start = time.perf_counter(), time.process_time()
    for first in range(0, len(rows), args.batch_size):
        batch = rows[first : first + args.batch_size]
        prompts = tokenizer.pad({"input_ids": [row["ids"] for row in batch]}, return_tensors="pt")
        texts = model.generate(**prompts, max_new_tokens=args.max_new_tokens, do_sample=False)
        answers = tokenizer.batch_decode(texts[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True)
        same += sum(answer == row["prediction"] for answer, row in zip(answers, batch, strict=True))
    times = {"seconds": time.perf_counter() - start, "processor_seconds": time.process_time() - processor_start}
    print(json.dumps({"peer": "transformers", "rows": len(rows), "same_answers": same} | times))


if __name__ == "__main__":
    main()
