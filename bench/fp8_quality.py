#!/usr/bin/env python3
"""Compare the evaluation loss of FP8 and bf16 fine-tuning, on a GPU and without a download.

Random weights have no outliers, so they would flatter FP8. This first trains a small Llama on the Python standard
library's source, and then fine-tunes it with Burnish on other text: the docstrings of transformers.
"""

import argparse
import ast
import json
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

LENGTH = 512


def pretrain(folder: Path, steps: int) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    files = [file for file in sorted(library.rglob("*.py")) if "site-packages" not in file.parts]
    texts = [file.read_text(errors="ignore") for file in files]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=8192, special_tokens=["<eos>"], show_progress=False)
    ids = torch.tensor([token for text in tokenizer.encode_batch(texts) for token in [*text.ids, 0]], device="cuda")

    torch.manual_seed(0)
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8, "num_attention_heads": 8}
    config = transformers.LlamaConfig(vocab_size=8192, bos_token_id=None, eos_token_id=0, **sizes)
    model = transformers.LlamaForCausalLM(config).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, betas=(0.9, 0.95), fused=True)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(steps):
        rows = ids[torch.randint(len(ids) - LENGTH, (32, 1), device="cuda") + torch.arange(LENGTH, device="cuda")]
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=rows, labels=rows, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    print(f"pretrained {model.num_parameters():,} parameters on {len(ids):,} tokens to a loss of {loss.item():.3f}")
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>"}))


def write_docstrings(file: Path) -> None:
    texts: dict[str, None] = {}
    for source in sorted(Path(transformers.__file__).parent.glob("[a-lt]*/*.py")):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and len(text := ast.get_docstring(node) or "") > 200:
                texts[text] = None
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def evaluation_losses(program: str, folder: Path, fp8: bool) -> list[float]:
    output = folder / f"fp8-{fp8}"
    config = {
        "base_model": str(folder / "model"),
        "datasets": [{"path": str(folder / "data.jsonl"), "type": "completion"}],
        "output_dir": str(output),
        "device": "cuda",
        "fp8": fp8,
        "adapter": "lora",
        "lora_r": 16,
        "lora_alpha": 32,
        "lora_target_linear": True,
        "sequence_len": LENGTH,
        "sample_packing": True,
        "micro_batch_size": 8,
        "val_set_size": 0.1,
        "num_epochs": 3,
        "learning_rate": 1e-3,
        "save_strategy": "no",
    }
    (folder / "run.yml").write_text(json.dumps(config))
    result = subprocess.run([program, "train", folder / "run.yml"], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr)
    history = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return [entry["eval_loss"] for entry in history if "eval_loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/burnish")
    parser.add_argument("--steps", type=int, default=600, help="of pretraining")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pretrain(folder / "model", args.steps)
        write_docstrings(folder / "data.jsonl")
        bf16, fp8 = (evaluation_losses(args.program, folder, fp8) for fp8 in (False, True))
    print(f"bf16: {bf16[0]:.4f} -> {bf16[-1]:.4f}\nfp8:  {fp8[0]:.4f} -> {fp8[-1]:.4f} ({fp8[-1] / bf16[-1] - 1:+.2%})")


if __name__ == "__main__":
    main()
