#!/usr/bin/env python3
"""Compare the held-out loss of fine-tuning in bf16 and in other formats of the products, as LoRA, QLoRA and in full.

Random weights have no outliers, so they would flatter FP8 and INT8. This takes a real model, and two JSONL files whose
rows have a `question` and an `answer`, as GSM8K's do.

    products_quality.py fp8 int8 --model HuggingFaceTB/SmolLM2-135M-Instruct --train train.jsonl --test test.jsonl
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ADAPTER = {"lora_r": 16, "lora_alpha": 32, "lora_target_linear": True, "learning_rate": 1e-3}
USES: dict[str, dict[str, Any]] = {
    "lora": {"adapter": "lora", **ADAPTER},
    "qlora": {"adapter": "qlora", **ADAPTER},
    "full": {"learning_rate": 1e-4},
}
PROMPT = {"field_instruction": "question", "field_output": "answer", "no_input_format": "Q: {instruction}\nA: "}


def final_loss(args: argparse.Namespace, use: str, products: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = USES[use] | {
            "base_model": args.model,
            "datasets": [{"path": str(args.train.resolve()), "type": PROMPT}],
            "test_datasets": [{"path": str(args.test.resolve()), "type": PROMPT}],
            "output_dir": str(folder / "output"),
            "device": args.device,
            "memory_limit": "6GiB",  # The runs share the card.
            "products": products,
            "sequence_len": 1024,
            "micro_batch_size": 32,  # Passes of 512 tokens or fewer over 4-bit weights would multiply in bf16.
            "num_epochs": 2,
            "lr_scheduler": "linear",
            "save_strategy": "no",
        }
        (folder / "run.yml").write_text(json.dumps(config))
        result = subprocess.run([args.program, "train", folder / "run.yml"], capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(result.stderr)
        history = json.loads((folder / "output" / "trainer_state.json").read_text())["log_history"]
    return float([entry["eval_loss"] for entry in history if "eval_loss" in entry][-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="+", choices=["fp16", "fp8", "int8"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--program", default="build/bin/burnish")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    args = parser.parse_args()
    formats = ["bf16", *args.formats]
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {use: [pool.submit(final_loss, args, use, products) for products in formats] for use in USES}
        for use, (first, *others) in runs.items():
            bf16 = first.result()
            for products, run in zip(args.formats, others, strict=True):
                loss = run.result()
                print(f"{use}: {bf16:.4f} in bf16, {loss:.4f} in {products} ({loss / bf16 - 1:+.2%})", flush=True)


if __name__ == "__main__":
    main()
