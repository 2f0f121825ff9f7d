"""Counts which of Axolotl's example configs Burnish takes, and why it refuses the others.

Usage: python scripts/axolotl_examples.py AXOLOTL/examples

Each text example for a supported family goes to `burnish plan`, with a small stand-in as `base_model`. So every
key is checked, but no data and no real model's files.
"""

import collections
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "bin" / "burnish"

# A model's family is told from its name.
FAMILIES = {
    "llama": r"llama-?[23]|codellama|open_llama|tinyllama|llama-7b|preview-llama|smollm2|yi-34b|orpheus",
    "mistral": r"mistral-7b|ministral-8b|(devstral|magistral)-small-250[67]",
    "qwen2": r"qwen2(\.5)?-[\d.]+b|preview-qwen|deepcoder",
    "qwen3": r"qwen3-\d+b(?!-a)|plano-orchestrator-4b",
    "qwen3_moe": r"qwen3-(coder-)?\d+b-a\d+b",
    "gpt_oss": r"gpt-oss",
    "phi3": r"phi-[34]",
    "smollm3": r"smollm3",
    "granite": r"granite-3",
    "mixtral": r"mixtral",
    "olmo3": r"olmo-3",
    "ministral3": r"ministral-3|(mistral-small-3|magistral-small-2509)",
    "gemma3_text": r"gemma-3-",
    "qwen3_5_moe": r"qwen3\.[5-8]-\d+b-a\d+b",
    "qwen3_5": r"qwen3\.[5-8]-",
    "gemma4": r"gemma-4-",
    "lfm2_moe": r"lfm2(\.5)?-\d+b-a\d+b",
    "lfm2": r"lfm2(\.5)?-[\d.]+[mb]",
    "glm4_moe_lite": r"glm-4\.7-flash",
}
OTHER_TASKS = ["reward_model", "process_reward_model", "processor_type"]
SIZES = {"vocab_size": 512, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 64}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
# These are published beside a vision tower, and their examples name modules accordingly.
TEXT_MODELS: dict[str, dict[str, Any]] = {
    "qwen3_5": {"num_hidden_layers": 4},
    "qwen3_5_moe": {"num_hidden_layers": 4},
    "gemma4": {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "top_k_experts": 2},
}


def stand_in(family: str) -> dict[str, Any]:
    sizes = SIZES | HEADS | EXPERTS
    return {"model_type": family} | ({"text_config": sizes | TEXT_MODELS[family]} if family in TEXT_MODELS else sizes)


def family_of(config: dict[str, Any]) -> str | None:
    name = str(config.get("base_model"))
    return next((family for family, pattern in FAMILIES.items() if re.search(pattern, name, re.IGNORECASE)), None)


def verdict(example: Path, model: Path) -> str:
    command = [str(PROGRAM), "plan", str(example), f"--base-model={model}", "--device=cpu"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        return "passes, with `rl`" if yaml.safe_load(example.read_text()).get("rl") else "passes"
    if result.returncode == 2 and "this is full fine-tuning" in result.stderr:
        return "refused: full fine-tuning"
    keys = re.findall(r":\d+: `([^`]+)`", result.stderr)
    keys = ["rl"] if "rl" in keys else keys
    return f"refused: {', '.join(keys)}" if result.returncode == 2 and keys else f"fails: {result.stderr.strip()}"


def main(folder: Path) -> None:
    examples = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as model:
        for path in sorted([*folder.rglob("*.yml"), *folder.rglob("*.yaml")]):
            config = yaml.safe_load(path.read_text())
            family = family_of(config)
            if family is None or any(config.get(key) for key in OTHER_TASKS):
                continue
            Path(model, "config.json").write_text(json.dumps(stand_in(family)))
            examples[verdict(path, Path(model))].append(str(path.relative_to(folder)))
    for outcome, paths in sorted(examples.items(), key=lambda item: -len(item[1])):
        print(f"{len(paths):3} {outcome}\n      {' '.join(paths)}")
    print(f"{sum(map(len, examples.values())):3} in all")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
