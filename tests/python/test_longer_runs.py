"""Extending a finished run, as docs/recovery.md describes it."""

import json
import math

import broken_runs
import pytest
import tiny_models

RESUME = "--auto-resume-from-checkpoints"


def configure(project, model, **changes):
    """An epoch has ten steps."""
    project.write_rows(tiny_models.token_rows(20, longest=30))
    project.configure(model, **{"micro_batch_size": 2, "warmup_ratio": 0.3, "threads": 1} | changes)


@pytest.mark.parametrize("optimizer", [{}, {"optimizer": "polora", "learning_rate": 0.05}], ids=["adamw", "polora"])
def test_at_a_constant_rate_it_is_the_longer_run(project, llama, optimizer):
    configure(project, llama, lr_scheduler="constant", lora_dropout=0.1, **optimizer)
    project.run("train")
    project.run("train", RESUME, "--num-epochs", 3)
    project.run("train", "--num-epochs", 3, "--output-dir", "long")
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "long")
    assert project.logged("loss")[-1] < project.logged("loss")[0]


def test_the_rate_climbs_back_and_each_earlier_result_is_kept(project, llama):
    configure(project, llama)
    results = []
    for epochs in (1, 2, 4):
        project.run("train", RESUME, "--num-epochs", epochs)
        results.append(broken_runs.result(project.output))
    for folder, result in zip(["previous-run", "previous-run-2"], results, strict=False):
        assert broken_runs.result(project.output / folder) == result
    project.verify()

    def rate(step, first, last):
        return 1e-3 * min(1, (step - first) / 3) * (1 + math.cos(math.pi * (step - 4) / (last - 3))) / 2

    expected = [rate(step, *ends) for ends in [(10, 20), (20, 40)] for step in range(ends[0] + 1, ends[1] + 1)]
    assert project.logged("learning_rate")[10:] == pytest.approx(expected)
    assert "was extended to 40, and is 20" in project.run("train", RESUME, "--num-epochs", 2, status=2).stderr


def test_a_killed_extension_ends_as_an_unbroken_one_at_the_rate_of_its_length(project, llama):
    configure(project, llama, learning_rate="auto", save_steps=20, val_set_size=2, load_best_model_at_end=True)
    for folder in ("unbroken", "out"):
        project.run("train", "--output-dir", folder)
    first = broken_runs.result(project.output)
    project.reconfigure(num_epochs=20, auto_resume_from_checkpoints=True)
    assert "Searching" not in project.run("train", "--output-dir", "unbroken").stderr
    with project.start() as process:
        next(line for line in process.stderr if line.startswith("Saved"))
    assert "was extended to 180, and is 270" in project.run("train", "--num-epochs", 30, status=2).stderr
    project.run("train")
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")
    assert broken_runs.result(project.output / "previous-run") == first
    chosen = json.loads((project.output / "manifest.json").read_text())["rate_search"]["rate"]
    assert max(project.logged("learning_rate")[9:]) == pytest.approx(chosen / 20, rel=0.06)


def test_an_extension_can_be_given_up_for_another_which_is_never_taken_for_it(project, llama):
    configure(project, llama, save_steps=2)
    for folder in ("unbroken", "out"):
        project.run("train", "--output-dir", folder)
    project.run("train", RESUME, "--num-epochs", 3, "--output-dir", "unbroken")
    project.run("train", RESUME, "--num-epochs", 2)
    back = ["--resume-from-checkpoint", "out/checkpoint-10"]
    assert " ".join(back) in project.run("train", RESUME, status=2).stderr
    project.run("train", *back, "--num-epochs", 3, "--loss-watchdog-threshold", 1, status=1)
    assert (project.output / "previous-run-2/checkpoint-20").exists()
    assert "checkpoint-12," in project.run("train", RESUME, "--num-epochs", 3).stderr
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")


def test_an_extension_has_all_of_its_patience(project, llama):
    configure(project, llama, learning_rate=0, val_set_size=2, eval_steps=1, early_stopping_patience=2, warmup_ratio=0)
    project.run("train", "--max-steps", 3)
    assert "Stopping early after step 5" in project.run("train", RESUME, "--max-steps", 30).stderr
