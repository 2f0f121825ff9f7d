#!/usr/bin/env python3
"""Times greedy decoding in transformers as `burnish bench --generate` does, on random weights and without an adapter.

The cache is static, and the step is compiled whole and replayed as a CUDA graph. Prints one JSON line.
"""

import argparse
import json
import time
from collections.abc import Callable

import torch
from peer_bench import SHAPES
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

UNTIMED_STEPS = 4
PROMPT_PIECE = 128


def prepare(shape: str, batch: int, prompt_tokens: int, new_tokens: int, device: str) -> Callable[[], float]:
    """Reads the prompts and compiles the step. The result times the new tokens, and gives their number a second."""
    torch.set_grad_enabled(False)
    config = AutoConfig.for_model(**SHAPES[shape])
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    cache = StaticCache(config, max_cache_len=prompt_tokens + UNTIMED_STEPS + new_tokens)

    def step(ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = model(ids, position_ids=positions, past_key_values=cache, logits_to_keep=1).logits
        return logits.argmax(-1)

    for positions in torch.arange(prompt_tokens, device=device)[None].split(PROMPT_PIECE, dim=1):
        tokens = step(torch.randint(config.vocab_size, (batch, positions.numel()), device=device), positions)
    position = torch.tensor([[prompt_tokens]], device=device)
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)

    def decode(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            tokens.copy_(compiled(tokens, position))
            position.add_(1)
        tokens.tolist()  # Waits for the device.
        return batch * steps / (time.perf_counter() - start)

    decode(UNTIMED_STEPS)
    return lambda: decode(new_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seq", type=int, default=1024)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    speed = prepare(args.shape, args.batch, args.seq, args.generate, args.device)()
    print(json.dumps({"peer": "transformers", "shape": args.shape, "tokens_per_second": round(speed, 1)}))


if __name__ == "__main__":
    main()
