#!/usr/bin/env python3
"""Time the gated delta rule of flash-linear-attention (fla-core), forward and backward, for a model shape.

As in Burnish's op, the time includes the norms of queries and keys and the gates. The values are random. Prints one
JSON line with the median milliseconds for each batch size. On sm_90, FLA needs Triton 3.7.1 or newer.

    peer_scan.py --shape qwen3.5-4b --batch 8 2
"""

import argparse
import json
import statistics
from pathlib import Path

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule

SHAPES = json.loads((Path(__file__).parent / "shapes.json").read_text())
CALLS = 10


def milliseconds(shape: str, batch: int, length: int) -> float:
    config = SHAPES[shape].get("text_config", SHAPES[shape])

    def random(*sizes: int) -> torch.Tensor:
        return torch.randn(batch, length, *sizes, dtype=torch.bfloat16, device="cuda", requires_grad=True)

    heads = config["linear_num_value_heads"]
    query, key = (random(config["linear_num_key_heads"], config["linear_key_head_dim"]) for _ in range(2))
    value, d_output = (random(heads, config["linear_value_head_dim"]) for _ in range(2))
    inputs = [query, key, value, random(heads), random(heads)]
    log_rates = torch.logspace(-2, 1.2, heads, device="cuda").log()
    bias = torch.zeros(heads, device="cuda")

    def call() -> None:
        output, _ = chunk_gated_delta_rule(
            *inputs,
            A_log=log_rates,
            dt_bias=bias,
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
        )
        torch.autograd.grad(output, inputs, d_output.detach())

    call()  # It compiles and tunes its kernels.
    times: list[float] = []
    for _ in range(7):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        torch.cuda._sleep(100_000_000)  # The host queues the calls meanwhile, so that its own time does not count.
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / CALLS)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--batch", type=int, nargs="+", default=[8])
    parser.add_argument("--seq", type=int, default=2048)
    args = parser.parse_args()
    print(json.dumps({batch: round(milliseconds(args.shape, batch, args.seq), 3) for batch in args.batch}))


if __name__ == "__main__":
    main()
