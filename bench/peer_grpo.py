#!/usr/bin/env python3
"""Time whole GRPO steps of a Python peer with LoRA, on a model shape with random weights.

The work is that of `burnish bench --rl grpo`: every completion has its full length, and rewards are random. `trl`
samples with transformers' `generate`, and `trl-batching` with its continuous batching. Prints a JSON line a step.

    peer_grpo.py --peer trl --shape qwen3-0.6b
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from peer_bench import SHAPES, load_peft, load_unsloth, write_random_model


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", choices=["trl", "trl-batching", "unsloth"], required=True)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--nf4", action="store_true", help="QLoRA; needs bitsandbytes")
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--seq", dest="prompt", type=int, default=512, help="tokens in a prompt")
    parser.add_argument("--generate", type=int, default=512, help="tokens in a completion")
    parser.add_argument("--batch", type=int, default=8, help="prompts in a step")
    parser.add_argument("--group", type=int, default=8, help="completions of each")
    parser.add_argument("--micro-batch", type=int, default=8, help="completions in a forward and backward")
    parser.add_argument("--steps", type=int, default=2, help="the first includes the warm-up")
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir()) / "peer-models")
    parser.set_defaults(rank=16, dropout=0.0, targets="all")
    args = parser.parse_args()
    args.seq = args.prompt + args.generate
    return args


def word_tokenizer(size: int) -> Any:
    """Token N is the word `wN`. The end token lies among them, but a random model hardly ever draws it."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(size)}, "w3"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.pad_token, tokenizer.eos_token = "w0", "w1"
    return tokenizer


def main() -> None:
    args = parse_args()
    if args.peer == "unsloth":
        import unsloth  # noqa: F401  (must come before transformers)
    import datasets
    import torch
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    # PyTorch prefers cuDNN's attention on Hopper, which builds a plan for each new length, and so for each token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    folder = args.models / args.shape
    if not (folder / "model.safetensors.index.json").exists():
        write_random_model(args.shape, folder, device)
    model = load_unsloth(args, folder) if args.peer == "unsloth" else load_peft(args, folder, device)
    vocabulary = SHAPES[args.shape]["vocab_size"]
    prompts = [
        {"prompt": " ".join(f"w{random.randrange(4, vocabulary)}" for _ in range(args.prompt))}
        for _ in range(args.batch * args.steps)
    ]
    marks: dict[str, float] = {}

    def now() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        marks.update(sampled=now(), length=sum(map(len, completion_ids)) / len(completion_ids))
        return [random.random() for _ in completion_ids]

    class Clock(TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            marks["begun"] = now()

        def on_step_end(self, _arguments: Any, state: Any, *_: Any, **__: Any) -> None:
            seconds = {"step": now() - marks["begun"], "sampling": marks["sampled"] - marks["begun"]}
            seconds["update"] = seconds["step"] - seconds["sampling"]
            line = {"peer": args.peer, "shape": args.shape, "nf4": args.nf4, "step": state.global_step}
            line |= {f"{name}_seconds": round(value, 3) for name, value in seconds.items()}
            line |= {"mean_length": marks["length"], "device": device}
            if device == "cuda":
                line |= {"peak_gib": round(torch.cuda.max_memory_reserved() / 2**30, 2)}
                line |= {"device": torch.cuda.get_device_name()}
            print(json.dumps(line), flush=True)

    with tempfile.TemporaryDirectory() as output:
        config = GRPOConfig(
            output_dir=output,
            per_device_train_batch_size=args.micro_batch,
            gradient_accumulation_steps=args.batch * args.group // args.micro_batch,
            num_generations=args.group,
            max_completion_length=args.generate,
            max_steps=args.steps,
            bf16=device == "cuda",
            use_cpu=device == "cpu",
            gradient_checkpointing=args.checkpointing,
            use_transformers_continuous_batching=args.peer == "trl-batching",
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        GRPOTrainer(
            model=model,
            reward_funcs=[reward],
            args=config,
            train_dataset=datasets.Dataset.from_list(prompts),
            processing_class=word_tokenizer(vocabulary),
            callbacks=[Clock()],
        ).train()


if __name__ == "__main__":
    main()
