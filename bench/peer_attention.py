#!/usr/bin/env python3
"""Time PyTorch's FlashAttention-2, forward and backward, on the attention of a model shape.

It is causal, without a window, and on random values. Prints one JSON line with the median milliseconds.

    peer_attention.py --shape qwen3-8b
"""

import argparse
import json
import statistics
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

SHAPES = json.loads((Path(__file__).parent / "shapes.json").read_text())
ROUNDS = 7
CALLS = 30  # In a round. The host runs ahead of the device, so that launches do not count.


def milliseconds(shape: str, batch: int, length: int) -> float:
    config = SHAPES[shape]

    def random_heads(count: int) -> torch.Tensor:
        values = torch.randn(batch, length, count, config["head_dim"], dtype=torch.bfloat16, device="cuda")
        return values.transpose(1, 2)

    query, d_output = (random_heads(config["num_attention_heads"]) for _ in range(2))
    key, value = (random_heads(config["num_key_value_heads"]) for _ in range(2))
    inputs = [tensor.requires_grad_() for tensor in (query, key, value)]
    times: list[float] = []
    for _ in range(ROUNDS):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            for _ in range(CALLS):
                output = scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
                torch.autograd.grad(output, inputs, d_output)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / CALLS)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, nargs="+", required=True)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--seq", type=int, default=2048)
    args = parser.parse_args()
    print(json.dumps({shape: round(milliseconds(shape, args.batch, args.seq), 3) for shape in args.shape}))


if __name__ == "__main__":
    main()
