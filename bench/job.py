#!/usr/bin/env python3
"""Time one whole LoRA job on real text, from the start of its process to the saved adapter.

The data is a JSONL file whose rows have a `question` and an `answer`, as GSM8K's do. Only the answers are trained. A
peer runs a plain loop over padded batches, with none of a Trainer's logging. Prints one JSON line.

    job.py --trainer unsloth --model ./Qwen3-8B --data train.jsonl --nf4
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peer_bench import load_peft, load_unsloth

PROMPT = "Q: {instruction}\nA: "
RATE = 2e-4


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trainer", dest="peer", choices=["burnish", "peft", "compile", "unsloth"], required=True)
    parser.add_argument("--model", type=Path, required=True, help="a folder")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--nf4", action="store_true", help="QLoRA")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--program", default="build/bin/burnish")
    parser.add_argument("--output", type=Path, help=argparse.SUPPRESS)  # Given to the peer's own process.
    parser.set_defaults(rank=16, dropout=0.0, targets="all", checkpointing=False, seq=1024)
    return parser.parse_args()


def train_peer(args: argparse.Namespace) -> None:
    if args.peer == "unsloth":
        import unsloth  # noqa: F401  (must come before transformers)
    import torch
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoTokenizer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    rows = [json.loads(line) for line in args.data.read_text().splitlines()]
    prompts = tokenizer([PROMPT.format(instruction=row["question"]) for row in rows]).input_ids
    answers = tokenizer([row["answer"] + tokenizer.eos_token for row in rows], add_special_tokens=False).input_ids
    samples = [((p + a)[: args.seq], ([-100] * len(p) + a)[: args.seq]) for p, a in zip(prompts, answers, strict=True)]
    random.Random(0).shuffle(samples)

    model = load_unsloth(args, args.model) if args.peer == "unsloth" else load_peft(args, args.model, device)
    model.train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, fused=True)
    for first in range(0, args.steps * args.batch, args.batch):
        batch = [samples[(first + i) % len(samples)] for i in range(args.batch)]
        ids, labels = (  # Padding comes last, so causal attention needs no mask for it.
            pad_sequence([torch.tensor(sample[side]) for sample in batch], True, padding).to(device)
            for side, padding in enumerate((tokenizer.eos_token_id, -100))
        )
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(args.output)


def burnish_command(args: argparse.Namespace, output: Path) -> list[str]:
    prompt = {"field_instruction": "question", "field_output": "answer", "no_input_format": PROMPT}
    config = {
        "base_model": str(args.model.resolve()),
        "datasets": [{"path": str(args.data.resolve()), "type": prompt}],
        "output_dir": str(output),
        "adapter": "qlora" if args.nf4 else "lora",
        "lora_r": args.rank,
        "lora_alpha": 2 * args.rank,
        "lora_target_linear": True,
        "sequence_len": args.seq,
        "micro_batch_size": args.batch,
        "max_steps": args.steps,
        "learning_rate": RATE,
        "lr_scheduler": "constant",
        "save_strategy": "no",
    }
    (output.parent / "run.yml").write_text(json.dumps(config))
    cache = f"BURNISH_DATA_CACHE={output.parent / 'cache'}"  # A new one, so that tokenising counts.
    return ["env", cache, args.program, "train", str(output.parent / "run.yml")]


def main() -> None:
    args = parse_args()
    if args.output:
        return train_peer(args)
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "adapter"
        peer_command = [sys.executable, *sys.argv, "--output", str(output)]
        command = burnish_command(args, output) if args.peer == "burnish" else peer_command
        started = time.perf_counter()
        result = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if result.returncode != 0 or not (output / "adapter_model.safetensors").exists():
            raise SystemExit(result.stderr or "no adapter was saved")
    print(json.dumps({"trainer": args.peer, "model": args.model.name, "nf4": args.nf4, "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
