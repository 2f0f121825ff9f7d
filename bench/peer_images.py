#!/usr/bin/env python3
"""Time two epochs of LoRA on JPEG files, in Burnish or a Python peer, on a vision model with random weights.

A sample is one picture of 640 x 480 and 200 tokens of text. The tower is frozen, and the answers are trained. Each
trainer runs as its users run it, in a process of its own, and a step ends when its line arrives. Prints one JSON line.
The first epoch's speed leaves out two steps, in which the peers compile kernels; the other two times leave out nothing.

    peer_images.py --trainer unsloth --shape qwen3.5-4b
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from peer_bench import TARGETS
from vision_models import FAMILIES, WORDS, write_vision_model

QUESTION_TOKENS, ANSWER_TOKENS = 40, 160
WARM_UP_STEPS = 2
RANK, RATE = 16, 2e-4
DECODER_MODULES = rf".*language_model\..*\.({'|'.join(TARGETS['all'])})"


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trainer", choices=["burnish", "trl", "unsloth"], required=True)
    parser.add_argument("--shape", choices=FAMILIES, required=True)
    parser.add_argument("--small", action="store_true", help="shrink the model, to try this script without a GPU")
    parser.add_argument("--checkpointing", action="store_true", help="for a peer")
    parser.add_argument("--steps", type=int, default=32, help="in an epoch")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--workers", type=int, default=8, help="processes in which a peer prepares batches")
    parser.add_argument("--program", default="build/bin/burnish")
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir()) / "peer-models")
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)  # Given to the peer's own process.
    args = parser.parse_args()
    if args.steps <= WARM_UP_STEPS:
        parser.error(f"--steps must be more than {WARM_UP_STEPS}")
    args.model = args.models.resolve() / f"{args.shape}-vision{'-small' if args.small else ''}"
    return args


def write_rows(folder: Path, count: int) -> None:
    """No two pictures are alike. They are smooth with some grain, so that their files are about as large as photos."""
    import numpy as np
    from PIL import Image

    generator, dice = np.random.default_rng(0), random.Random(0)

    def text(tokens: int) -> dict[str, str]:
        return {"type": "text", "text": "".join(dice.choices(WORDS, k=tokens))}

    with (folder / "rows.jsonl").open("w") as rows:
        for index in range(count):
            coarse = Image.fromarray(generator.integers(0, 256, (24, 32, 3), np.uint8))
            values = np.asarray(coarse.resize((640, 480))) + generator.normal(0, 8, (480, 640, 3))
            path = folder / f"{index}.jpg"
            Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(path, quality=90)
            question = {"role": "user", "content": [{"type": "image"}, text(QUESTION_TOKENS)]}
            answer = {"role": "assistant", "content": [text(ANSWER_TOKENS)]}
            rows.write(json.dumps({"messages": [question, answer], "images": [str(path)]}) + "\n")


def set_up_trl(args: argparse.Namespace, rows: list[dict[str, Any]], device: str) -> dict[str, Any]:
    """SFTTrainer's arguments, as for the next."""
    import datasets
    import torch
    from peft import LoraConfig
    from transformers import AutoModelForImageTextToText, AutoProcessor

    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    pairs = [
        {"prompt": row["messages"][:1], "completion": row["messages"][1:], "images": row["images"]} for row in rows
    ]
    return {
        "model": AutoModelForImageTextToText.from_pretrained(args.model, dtype=dtype, device_map=device),
        "processing_class": AutoProcessor.from_pretrained(args.model),
        "peft_config": LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=DECODER_MODULES),
        "train_dataset": datasets.Dataset.from_list(pairs).cast_column("images", datasets.List(datasets.Image())),
    }


def set_up_unsloth(args: argparse.Namespace, rows: list[dict[str, Any]]) -> dict[str, Any]:
    from unsloth import FastVisionModel
    from unsloth.trainer import UnslothVisionDataCollator

    checkpointing = "unsloth" if args.checkpointing else False
    model, processor = FastVisionModel.from_pretrained(
        str(args.model), load_in_4bit=False, use_gradient_checkpointing=checkpointing
    )
    model = FastVisionModel.get_peft_model(
        model, r=RANK, lora_alpha=2 * RANK, finetune_vision_layers=False, use_gradient_checkpointing=checkpointing
    )
    for row in rows:
        row["messages"][0]["content"][0]["image"] = row.pop("images")[0]
    turns = {"instruction_part": "<turn>user\n", "response_part": "<turn>assistant\n"}
    # By default it would shrink the pictures.
    collator = UnslothVisionDataCollator(model, processor, resize="max", train_on_responses_only=True, **turns)
    return {"model": model, "processing_class": processor.tokenizer, "data_collator": collator, "train_dataset": rows}


def train_peer(args: argparse.Namespace) -> None:
    if args.trainer == "unsloth":
        import unsloth  # noqa: F401  (must come before transformers)
    import torch
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    device = "cuda" if torch.cuda.is_available() else "cpu"

    class Clock(TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, _arguments: Any, state: Any, *_: Any, **__: Any) -> None:
            if device == "cuda":
                torch.cuda.synchronize()
            print(f"step {state.global_step}/{state.max_steps}", file=sys.stderr, flush=True)

    rows = [json.loads(line) for line in (args.job / "rows.jsonl").read_text().splitlines()]
    arguments = set_up_unsloth(args, rows) if args.trainer == "unsloth" else set_up_trl(args, rows, device)
    config = SFTConfig(
        output_dir=str(args.job / "out"),
        per_device_train_batch_size=args.batch,
        gradient_accumulation_steps=1,
        num_train_epochs=2,
        learning_rate=RATE,
        max_length=None,
        bf16=device == "cuda",
        use_cpu=device == "cpu",
        gradient_checkpointing=args.checkpointing,
        dataloader_num_workers=args.workers,
        dataloader_persistent_workers=args.workers > 0,
        remove_unused_columns=False,
        dataset_kwargs={"skip_prepare_dataset": True},
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = SFTTrainer(args=config, callbacks=[Clock()], **arguments)
    trainer.train()
    trainer.model.save_pretrained(config.output_dir)


def burnish_command(args: argparse.Namespace, job: Path) -> list[str]:
    config = {
        "base_model": str(args.model),
        "datasets": [{"path": str(job / "rows.jsonl"), "type": "chat_template"}],
        "output_dir": str(job / "out"),
        "adapter": "lora",
        "lora_r": RANK,
        "lora_alpha": 2 * RANK,
        "lora_target_modules": DECODER_MODULES,
        "sequence_len": 1024,
        "micro_batch_size": args.batch,
        "num_epochs": 2,
        "learning_rate": RATE,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    (job / "run.yml").write_text(json.dumps(config))
    return [args.program, "train", str(job / "run.yml")]


def time_steps(command: list[str], job: Path) -> tuple[dict[int, float], float]:
    """The seconds from the start of the process to the end of each step, and to its own end."""
    environment = os.environ | {"BURNISH_DATA_CACHE": str(job / "cache")}  # A new one, so that tokenising counts.
    ends, lines = {}, []
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        for line in run.stderr or ():
            lines.append(line)
            if step := re.match(r"\s*step +(\d+)/", line):
                ends[int(step[1])] = time.perf_counter() - started
    if run.returncode != 0:
        raise SystemExit("".join(lines))
    return ends, time.perf_counter() - started


def main() -> None:
    args = parse_args()
    if args.job:
        return train_peer(args)
    if not args.model.exists():
        write_vision_model(args.shape, args.model, args.small)
    with tempfile.TemporaryDirectory() as name:
        job = Path(name)
        write_rows(job, args.steps * args.batch)
        peer_command = [sys.executable, *sys.argv, "--job", name]
        ends, seconds = time_steps(burnish_command(args, job) if args.trainer == "burnish" else peer_command, job)
    if len(ends) != 2 * args.steps:
        raise SystemExit(f"{args.trainer} took {len(ends)} steps, not {2 * args.steps}")

    def samples_per_second(after: int, last: int) -> float:
        return round((last - after) * int(args.batch) / (ends[last] - ends[after]), 2)

    line = {"trainer": args.trainer, "model": args.model.name, "batch": args.batch}
    line["first_epoch_samples_per_second"] = samples_per_second(WARM_UP_STEPS, args.steps)
    line["second_epoch_samples_per_second"] = samples_per_second(args.steps, 2 * args.steps)
    print(json.dumps(line | {"first_step_seconds": round(ends[1], 1), "seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
