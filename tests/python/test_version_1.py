"""What the first release stored, in tests/data/version-1. Its template printed a date that is long past."""

import json
import shutil

import jinja2
import pytest
from program import ROOT, Project

EPOCHS = ["--sample-packing", "false", "--micro-batch-size", 4, "--max-steps=", "--num-epochs", 3]
WEIGHTED = ["--datasets.0.path", "weighted.jsonl"]
TEXTS = ["--datasets.0.path", "texts.jsonl", "--datasets.0.type="]
SECOND_STAGE = [*TEXTS, "--lora-model-dir", "adamw_torch/checkpoint-5"]


@pytest.fixture
def kept(tmp_path):
    return Project(shutil.copytree(ROOT / "tests" / "data" / "version-1", tmp_path / "kept"))


def log_in(file):
    return json.loads(file.read_text())["log_history"]


@pytest.mark.parametrize("threads", [1, 7])
@pytest.mark.parametrize(
    ("run", "options", "steps"),
    [
        ("adamw_torch", ["--optimizer", "adamw_torch"], 12),
        ("adamw_8bit", ["--optimizer", "adamw_8bit"], 12),
        ("epochs", EPOCHS, 8),
        ("second-stage", SECOND_STAGE, 12),
    ],
)
def test_a_checkpoint_resumes_as_the_unbroken_run(kept, run, options, steps, threads):
    log = kept.run("train", *options, "--resume-from-checkpoint", f"{run}/checkpoint-5", "--threads", threads).stderr
    assert f"after step 5 of {steps}" in log and "fresh" not in log and "differently. The run" not in log
    expected = log_in(kept.folder / run / ("trainer_state.json" if run == "second-stage" else "unbroken.json"))
    assert kept.state()["log_history"] == [pytest.approx(entry, rel=1e-3) for entry in expected]


def test_a_run_keeps_its_steps_through_later_checkpoints_though_a_new_one_has_more(kept):
    kept.run("train", *EPOCHS, "--resume-from-checkpoint", "epochs/checkpoint-5", "--save-steps", 1)
    again = kept.run("train", *EPOCHS, "--resume-from-checkpoint", "out/checkpoint-6", "--output-dir", "again")
    assert "after step 6 of 8" in again.stderr
    assert (kept.folder / "again/adapter_model.safetensors").read_bytes() == kept.adapter_bytes()
    kept.run("train", *EPOCHS)
    assert kept.state()["global_step"] == 9


def test_a_run_whose_rows_are_now_masked_goes_on_and_says_so(kept):
    log = kept.run("train", *WEIGHTED, "--resume-from-checkpoint", "weighted/checkpoint-5").stderr
    assert "after step 5 of 12" in log and "masks 4 of its rows differently" in log
    resumed, unbroken = kept.state()["log_history"], log_in(kept.folder / "weighted/unbroken.json")
    assert [entry["step"] for entry in resumed] == [entry["step"] for entry in unbroken]
    assert resumed[:3] == unbroken[:3] and resumed[-1] != pytest.approx(unbroken[-1], rel=1e-3)

    later = [*WEIGHTED, "--resume-from-checkpoint", "out/checkpoint-10", "--output-dir", "again"]
    kept.run("train", *later)
    assert (kept.folder / "again/adapter_model.safetensors").read_bytes() == kept.adapter_bytes()
    data = kept.folder / "weighted.jsonl"
    data.write_text(data.read_text().replace("one", "nine"))
    assert "cannot be resumed" in kept.run("train", *later, status=2).stderr


def test_a_run_that_ignored_a_column_of_images_goes_on_without_them(kept):
    data = kept.folder / "weighted.jsonl"
    rows = [json.loads(line) | {"images": ["gone.png"]} for line in data.read_text().splitlines()]
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "`images`" in kept.run("train", *WEIGHTED, status=2).stderr
    assert (
        "after step 5 of 12" in kept.run("train", *WEIGHTED, "--resume-from-checkpoint", "weighted/checkpoint-5").stderr
    )


def test_a_result_is_taken_over_its_starting_adapter_and_ships_the_prompts_of_its_data(kept):
    shutil.copytree(kept.folder / "second-stage", kept.output)
    config = kept.folder / "run.yml"
    config.write_text(config.read_text() + "lora_model_dir: adamw_torch/checkpoint-5\n")
    assert "the adapter in out," in kept.run("merge-lora", *TEXTS).stderr
    template = jinja2.Template((kept.output / "merged/chat_template.jinja").read_text())
    assert template.render(messages=[{"role": "user", "content": "3 is -"}], add_generation_prompt=True) == "3 is -"
    last = kept.logged("eval_loss")[-1]
    assert kept.evaluate(*TEXTS)["loss"] == pytest.approx(last, rel=1e-3)

    (kept.folder / "texts.jsonl").unlink()
    message = kept.run("merge-lora", *TEXTS, status=2).stderr
    assert "does not say how it was prompted" in message and "Writing" not in message
    kept.run("merge-lora", *TEXTS, "--chat-template", "tokenizer_default")
    assert "<turn>" in (kept.output / "merged/chat_template.jinja").read_text()
