#!/usr/bin/env python3
"""Times greedy decoding of one text, in Burnish and in transformers, on random weights. Prints a JSON line for each."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import burnish
import torch
from peer_bench import write_random_model
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM

NEW_TOKENS = 128


def tokens_per_second(generate: Callable[[int], int]) -> float:
    """`generate` returns the length of the text. The prompt's time cancels in the difference."""

    def timed(count: int) -> tuple[int, float]:
        start = time.perf_counter()
        return generate(count), time.perf_counter() - start

    timed(2)
    (short, short_seconds), (long, long_seconds) = timed(1), timed(1 + NEW_TOKENS)
    return round((long - short) / (long_seconds - short_seconds), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", required=True)
    parser.add_argument("--prompt-tokens", type=int, default=1024)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    prompt = list(range(10, 10 + args.prompt_tokens))

    def report(program: str, generate: Callable[[int], int]) -> None:
        print(json.dumps({"program": program, "shape": args.shape, "tokens_per_second": tokens_per_second(generate)}))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_random_model(args.shape, folder, args.device)
        Tokenizer(models.BPE({"a": 0}, [])).save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text("{}")
        config = {"base_model": folder, "device": args.device, "sequence_len": len(prompt) + 2 * NEW_TOKENS}
        ours = burnish.Model(config, trainable=False)
        report("burnish", lambda count: len(ours.generate(prompt, max_new_tokens=count)))
        ours = burnish.Model(config, trainable=False, load_in_4bit=True)
        report("burnish nf4", lambda count: len(ours.generate(prompt, max_new_tokens=count)))
        torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for each new length.
        dtype = torch.float32 if args.device == "cpu" else torch.bfloat16
        theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=args.device)
        ids = torch.tensor([prompt], device=args.device)
        report(
            "transformers", lambda count: len(theirs.generate(ids, max_new_tokens=count, do_sample=False)[0].tolist())
        )


if __name__ == "__main__":
    main()
