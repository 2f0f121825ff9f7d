"""Extending a finished run, as docs/recovery.md describes it."""

import math
import shutil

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


def test_an_extension_resumes_like_any_run_and_is_extended_only_at_its_end(project, llama):
    configure(project, llama, learning_rate="auto", save_steps=5, save_total_limit=0, load_best_model_at_end=True)
    project.reconfigure(val_set_size=2, eval_steps=5)
    project.run("train", "--max-steps", 10)
    assert "Searching" not in project.run("train", RESUME, "--max-steps", 20, "--num-epochs", 1).stderr
    for step, refusal in [(5, "was 10, and is 30"), (15, "was extended to 20, and is 30")]:
        options = ["--resume-from-checkpoint", f"out/checkpoint-{step}", "--max-steps", 30, "--output-dir", "other"]
        assert refusal in project.run("train", *options, status=2).stderr

    broken = shutil.copytree(project.output, project.folder / "broken")
    shutil.rmtree(broken / "checkpoint-20")
    project.run("train", RESUME, "--max-steps", 20, "--output-dir", broken)
    assert broken_runs.result(broken) == broken_runs.result(project.output)
