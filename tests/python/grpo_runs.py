"""Small runs of GRPO. BURNISH_TEST_DEVICE picks the device."""

import json
import os
import shutil

import tiny_models
from safetensors.torch import load_file, save_file

DEVICE = os.environ.get("BURNISH_TEST_DEVICE", "cpu")
GROUP = 4
END = 2

# `recorded` also writes down what it is given, a line for each call.
REWARDS = """
import json

def recorded(completions, completion_ids, prompts, weight, trainer_state, log_metric, **others):
    with open("calls.jsonl", "a") as file:
        seen = {"ids": completion_ids, "completions": completions, "prompts": prompts, "weight": weight}
        print(json.dumps(seen | {"step": trainer_state.global_step, "others": sorted(others)}), file=file)
    log_metric("longest_text", max(map(len, completions)))
    return by_ids(completion_ids, weight)

def by_ids(completion_ids, weight, **_):
    return [factor * sum(ids) % 7 for ids, factor in zip(completion_ids, weight)]

def sometimes(completion_ids, **_):
    return [None if ids[0] % 3 == 0 else len(ids) / 4 for ids in completion_ids]
"""


def rows(count):
    words = " ".join(tiny_models.paragraphs()).split()
    return [{"prompt": "<bos>" + " ".join(words[9 * i :][: 5 + i % 4]), "weight": 1 + i % 3} for i in range(count)]


def with_likely_end(model, folder):
    """A copy of the model that often ends, so that completions have many lengths."""
    shutil.copytree(model, folder)
    for file in folder.glob("*.safetensors"):
        tensors = load_file(file)
        if "lm_head.weight" in tensors:
            tensors["lm_head.weight"][END] *= 8
            save_file(tensors, file, {"format": "pt"})
    return folder


def configure(project, model, trl=None, prompts=6, **changes):
    """A step has two groups."""
    project.write_rows(rows(prompts))
    (project.folder / "rewards.py").write_text(REWARDS)
    trl = {"reward_funcs": ["rewards.recorded"], "num_generations": GROUP, "max_completion_length": 8} | (trl or {})
    settings = {"rl": "grpo", "trl": trl, "device": DEVICE, "micro_batch_size": 2 * GROUP, "max_steps": 3}
    project.configure(model, **settings | {"learning_rate": 0.01, "lr_scheduler": "constant", "threads": 1} | changes)


def calls(project):
    return [json.loads(line) for line in (project.folder / "calls.jsonl").read_text().splitlines()]
