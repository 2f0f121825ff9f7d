#!/usr/bin/env python3
"""Compare the held-out loss of fine-tuning with and without FP8, as LoRA, as QLoRA and in full.

Random weights have no outliers, so they would flatter FP8. This takes a real model, and two JSONL files whose rows have
a `question` and an `answer`, as GSM8K's do.

    fp8_quality.py --model HuggingFaceTB/SmolLM2-135M-Instruct --train train.jsonl --test test.jsonl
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


def final_loss(args: argparse.Namespace, use: str, fp8: bool) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = USES[use] | {
            "base_model": args.model,
            "datasets": [{"path": str(args.train.resolve()), "type": PROMPT}],
            "test_datasets": [{"path": str(args.test.resolve()), "type": PROMPT}],
            "output_dir": str(folder / "output"),
            "device": args.device,
            "memory_limit": "10GiB",  # The runs share the card.
            "fp8": fp8,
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
    parser.add_argument("--model", required=True)
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--program", default="build/bin/burnish")
    args = parser.parse_args()
    with ThreadPoolExecutor(2) as pool:
        runs = {use: [pool.submit(final_loss, args, use, fp8) for fp8 in (False, True)] for use in USES}
        for use, pair in runs.items():
            bf16, fp8 = (run.result() for run in pair)
            print(f"{use}: {bf16:.4f} in bf16, {fp8:.4f} in FP8 ({fp8 / bf16 - 1:+.2%})", flush=True)


if __name__ == "__main__":
    main()
