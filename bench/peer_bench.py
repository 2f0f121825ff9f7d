#!/usr/bin/env python3
"""Time LoRA training steps of a Python peer on a model shape with random weights.

Prints one JSON line: median tokens/s over whole optimizer steps, and peak memory.
Every token is a target, and every row is one full-length sequence; with --rl dpo, a pair of them.

    peer_bench.py --peer liger --shape qwen3-8b [--nf4] [--checkpointing]
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", UNSLOTH_DISABLE_STATISTICS="1", TOKENIZERS_PARALLELISM="false")

SHAPES = json.loads((Path(__file__).parent / "shapes.json").read_text())
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj", "out_proj"]
LATENT_ATTENTION = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"]
OTHER_MIXERS = ["in_proj_qkv", "in_proj_z", "in_proj"]
MLP = ["gate_proj", "up_proj", "down_proj", "w1", "w2", "w3"]
# A model has some of these. Unlike Burnish's `all`, they leave out the small projections of gates and per-layer inputs.
TARGETS = {"attention": ATTENTION + LATENT_ATTENTION, "all": ATTENTION + LATENT_ATTENTION + OTHER_MIXERS + MLP}
DPO_BETA = 0.1


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=["peft", "liger", "compile", "unsloth"], required=True)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--nf4", action="store_true", help="QLoRA; needs bitsandbytes")
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--targets", choices=[*TARGETS, "full"], default="all")
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--rl", choices=["dpo"], help="TRL's loss, with the adapter off as the reference")
    parser.add_argument("--seq", type=int, default=2048)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--accumulate", type=int, default=4)
    parser.add_argument("--steps", type=int, default=5, help="timed steps, after two to warm up")
    parser.add_argument("--models", type=Path, default=Path(tempfile.gettempdir()) / "peer-models")
    args = parser.parse_args()
    if args.rl and (args.peer not in ("peft", "compile") or args.targets == "full" or args.dropout):
        parser.error("--rl needs --peer peft or compile, and an adapter without dropout")
    return args


def neutral_gain(shape: str, name: str) -> float:
    """Gemma 3 and Qwen3.5 store their gains less one, except in a DeltaNet."""
    is_offset = shape.startswith(("gemma-3", "qwen3.5")) and "linear_attn" not in name
    return 0.0 if is_offset else 1.0


def write_random_model(shape: str, folder: Path, device: str) -> None:
    """A Hugging Face folder for `shape`, written a shard at a time."""
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    folder.mkdir(parents=True, exist_ok=True)
    config = SHAPES[shape] | {"torch_dtype": "bfloat16", "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    parameters = list(skeleton.named_parameters())
    weight_map = {}
    for first in range(0, len(parameters), 64):
        shard = {}
        for name, parameter in parameters[first : first + 64]:
            values = torch.empty(parameter.shape, dtype=torch.bfloat16, device=device)
            shard[name] = (values.fill_(neutral_gain(shape, name)) if "norm" in name else values.normal_(0, 0.02)).cpu()
            weight_map[name] = f"model-{first:05}.safetensors"
        save_file(shard, folder / f"model-{first:05}.safetensors", {"format": "pt"})
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(["<pad>", "<eos>", "<bos>", "<unk>"])}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>", unk_token="<unk>"
    ).save_pretrained(folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def targets_in(model: Any, kind: str) -> list[str]:
    present = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    return [target for target in TARGETS[kind] if target in present]


def load_unsloth(args: argparse.Namespace, folder: Path) -> Any:
    from unsloth import FastLanguageModel

    checkpointing = "unsloth" if args.checkpointing else False
    model, _ = FastLanguageModel.from_pretrained(
        str(folder), max_seq_length=args.seq, load_in_4bit=args.nf4, use_gradient_checkpointing=checkpointing
    )
    return FastLanguageModel.get_peft_model(
        model,
        r=args.rank,
        lora_alpha=2 * args.rank,
        lora_dropout=args.dropout,
        target_modules=targets_in(model, args.targets),
        use_gradient_checkpointing=checkpointing,
    )


def load_peft(args: argparse.Namespace, folder: Path, device: str) -> Any:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    options: dict[str, Any] = {"dtype": torch.bfloat16 if device == "cuda" else torch.float32, "device_map": device}
    if args.nf4:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=torch.bfloat16,
        )
    loader: Any = AutoModelForCausalLM
    if args.peer == "liger":
        from liger_kernel.transformers import AutoLigerKernelForCausalLM

        loader = AutoLigerKernelForCausalLM
    model = loader.from_pretrained(str(folder), **options)
    if args.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    decoder = model
    if args.targets != "full":
        lora = LoraConfig(
            r=args.rank,
            lora_alpha=2 * args.rank,
            lora_dropout=args.dropout,
            target_modules=targets_in(model, args.targets),
        )
        model = get_peft_model(model, lora)
    if args.peer == "compile":
        for layer in decoder.model.layers:
            layer.compile()
        decoder.loss_function = torch.compile(decoder.loss_function)
    return model


def loss_function(args: argparse.Namespace, model: Any) -> Callable[[Any], Any]:
    """From a micro-batch of tokens to its loss. For DPO, the chosen rows come first and then the rejected ones."""
    import torch
    from torch.nn.functional import cross_entropy, logsigmoid, pad

    if not args.rl:
        return lambda tokens: model(input_ids=tokens, labels=tokens, use_cache=False).loss

    def row_log_probs(logits: Any, tokens: Any) -> Any:
        targets = pad(tokens[:, 1:], (0, 1), value=-100)  # Shifting the logits instead would copy them.
        return -cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none").view_as(tokens).sum(1)

    log_probs = torch.compile(row_log_probs) if args.peer == "compile" else row_log_probs

    def dpo_loss(tokens: Any) -> Any:
        """That of TRL's DPOTrainer, without the entropy and other statistics that it takes of the logits."""
        with torch.no_grad(), model.disable_adapter():
            reference = log_probs(model(input_ids=tokens, use_cache=False).logits, tokens)
        chosen, rejected = (log_probs(model(input_ids=tokens, use_cache=False).logits, tokens) - reference).chunk(2)
        return -logsigmoid(DPO_BETA * (chosen - rejected)).mean()

    return dpo_loss


def main() -> None:
    args = parse_args()
    started = time.perf_counter()
    if args.peer == "unsloth":
        import unsloth  # noqa: F401  (must come before transformers)
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    on_gpu = device == "cuda"
    folder = args.models / args.shape
    if not (folder / "model.safetensors.index.json").exists():
        before = time.perf_counter()
        write_random_model(args.shape, folder, device)
        started += time.perf_counter() - before
        if on_gpu:
            torch.cuda.empty_cache()

    model = load_unsloth(args, folder) if args.peer == "unsloth" else load_peft(args, folder, device)
    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4, fused=True)
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    loss_of = loss_function(args, model)
    rows = args.batch * (2 if args.rl else 1)
    seconds: list[float] = []
    first_step = 0.0
    for _ in range(2 + args.steps):
        batches = torch.randint(4, SHAPES[args.shape]["vocab_size"], (args.accumulate, rows, args.seq), device=device)
        before = time.perf_counter()
        for tokens in batches:
            with torch.autocast(device, torch.bfloat16, enabled=on_gpu):
                loss = loss_of(tokens)
            (loss / args.accumulate).backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        last_loss = loss.item()  # waits for the device
        seconds.append(time.perf_counter() - before)
        first_step = first_step or time.perf_counter() - started

    peak = torch.cuda.max_memory_reserved() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        json.dumps(
            {
                "peer": args.peer,
                "shape": args.shape,
                "nf4": args.nf4,
                "checkpointing": args.checkpointing,
                "tokens_per_second": round(batches.numel() / statistics.median(seconds[2:])),
                "peak_gib": round(peak / 2**30, 2),
                "first_step_seconds": round(first_step, 1),
                "loss": round(last_loss, 3),
                "device": torch.cuda.get_device_name() if on_gpu else "cpu",
            }
        )
    )


if __name__ == "__main__":
    main()
