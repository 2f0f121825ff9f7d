"""Runs that are stopped and resumed, on any device."""

import json
import random
import signal
import time

import tiny_models


def configure(project, model, **changes):
    """A run with all that a checkpoint must carry: dropout, packing, several epochs, and a log entry half made."""
    project.write_rows(tiny_models.token_rows(30, longest=40))
    settings = {
        "lora_dropout": 0.1,
        "sample_packing": True,
        "sequence_len": 64,
        "val_set_size": 3,
        "eval_steps": 7,
        "logging_steps": 3,
        "max_steps": 40,
        "warmup_steps": 4,
        "save_steps": 10,
    }
    project.configure(model, **settings | changes)


def result(folder):
    return [(folder / name).read_bytes() for name in ("adapter_model.safetensors", "trainer_state.json")]


def check_kills(project, model, kills, **changes):
    """Every step is saved, so that most kills land in a save."""
    changes |= {"max_steps": 80, "save_total_limit": 1, "auto_resume_from_checkpoints": True}
    configure(project, model, save_steps=1, **changes)
    project.run("train", "--output-dir", "unbroken", "--save-steps", 80)
    generator = random.Random(0)
    killed = 0
    for _ in range(kills):
        with project.start() as process:
            saves = (line for line in process.stderr if line.startswith("Saved"))
            next(saves, None)
            start = time.monotonic()
            next(saves, None)
            time.sleep(generator.uniform(0, 2 * (time.monotonic() - start)))
            process.kill()
        killed += process.returncode == -signal.SIGKILL
        project.verify()
    assert killed > kills // 2
    assert "Resuming from" in project.run("train").stderr
    unbroken = project.folder / "unbroken"
    for name in ("adapter_model.safetensors", "checkpoint-80/optimizer.safetensors"):
        assert (project.output / name).read_bytes() == (unbroken / name).read_bytes()
    assert project.state() == json.loads((unbroken / "trainer_state.json").read_text()) | {"save_steps": 1}
