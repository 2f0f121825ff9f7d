"""The package `burnish`: its commands, callbacks and signals."""

import ast
import datetime
import os
import signal
import subprocess
import sys
import threading
import time

import burnish
import datasets
import pytest
import tiny_models
from program import PACKAGES, ROOT


@pytest.fixture
def config(project, llama, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write_rows(tiny_models.token_rows(6))
    project.configure(llama)
    return project.settings


class Recorder(burnish.Callback):
    def __init__(self, act=lambda step: None):
        self.act, self.steps, self.evaluations, self.notices = act, [], [], []

    def on_step(self, report):
        self.steps.append(report)
        return self.act(report.step)

    def on_evaluation(self, step, evaluation):
        self.evaluations.append((step, evaluation.loss))

    def on_notice(self, text):
        self.notices.append(text)


def test_a_file_a_dict_and_any_iterable_train_what_the_program_trains(project, config):
    project.run("train", "--learning-rate", 0.002)
    expected = project.adapter_bytes()
    rows = tiny_models.token_rows(6)
    without_data = config | {"datasets": None, "learning_rate": 2e-3}
    for index, (given, data) in enumerate(
        [
            (project.folder / "run.yml", None),
            (without_data, iter(rows)),
            (without_data, datasets.Dataset.from_list(rows).with_format("numpy")),
            ("run.yml", "data.jsonl"),
        ]
    ):
        result = burnish.train(given, data, learning_rate=2e-3, output_dir=project.folder / f"out {index}")
        assert (result.steps, result.interrupted) == (6, False)
        assert (result.output_dir / "adapter_model.safetensors").read_bytes() == expected


def test_dates_and_empty_cells_in_other_columns_do_not_matter(config):
    rows = tiny_models.token_rows(2)
    extra = {"day": datetime.date(2020, 1, 2), "scores": [float("nan")]}
    assert burnish.evaluate(config, [row | extra for row in rows]).loss == burnish.evaluate(config, rows).loss


def test_callbacks_hear_the_run_and_can_save_and_stop_it(project, config, capsys):
    heard = Recorder({2: burnish.Request.SAVE, 4: burnish.Request.SAVE_AND_STOP}.get)
    rows = tiny_models.token_rows(8)
    data = {"data": rows[:6], "eval_data": rows[6:], "eval_steps": 3}
    result = burnish.train(config, callbacks=[heard], mlflow_run_name="x", **data)
    assert (result.steps, result.interrupted, result.checkpoint.name) == (4, True, "checkpoint-4")
    assert (project.output / "checkpoint-2").is_dir()
    assert any("mlflow_run_name" in text for text in heard.notices)
    assert "step 4/6  loss" in capsys.readouterr().err

    burnish.train(config, callbacks=[heard], auto_resume_from_checkpoints=True, verbose=False, **data)
    assert [report.loss for report in heard.steps] == project.logged("loss")
    assert heard.evaluations == list(zip([0, 3, 6], project.logged("eval_loss"), strict=True))
    assert "loss" not in capsys.readouterr().err
    after = burnish.evaluate(config, data["eval_data"], lora_model_dir="out")
    assert after.loss == pytest.approx(heard.evaluations[-1][1])


def test_a_callback_that_raises_loses_nothing(project, config):
    with pytest.raises(ZeroDivisionError):
        burnish.train(config, callbacks=[Recorder(lambda step: 1 / 0 if step == 2 else None)])
    assert "checkpoint-2: whole" in project.verify()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_then_ends_the_script(project, config, number, status):
    script = "import burnish, signal; signal.signal(2, signal.default_int_handler)\n"
    script += "burnish.train('run.yml', max_steps=5000); print('went on')"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": PACKAGES}, **streams
    ) as process:
        next(line for line in process.stderr if line.startswith("step "))
        process.send_signal(number)
        output, errors = process.communicate()
    assert process.returncode == status and output == ""
    assert ("Interrupted: stopped after step" in errors) == (number == signal.SIGINT)
    assert "the newest whole checkpoint is" in project.verify()


def test_other_threads_run_during_a_step(config):
    """No Python code runs within this call, so only a released GIL lets the clock tick."""
    model = burnish.Model(config, sequence_len=512)
    batch = [([5] * 512, [5] * 512, [])] * 40
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(time.monotonic())

    (thread := threading.Thread(target=tick, daemon=True)).start()
    start = time.monotonic()
    model._native.loss_and_backward(batch, 1)
    third = (time.monotonic() - start) / 3
    done.set()
    thread.join()
    assert any(start + third < moment < start + 2 * third for moment in ticks)


def test_plan_merge_and_export(project, config):
    plan = burnish.plan(config, memory_limit="2GiB")
    assert plan.fits and plan.limit_bytes == 2 << 30
    burnish.train(config)
    assert (burnish.merge_lora(config, "whole") / "model.safetensors").is_file()
    assert burnish.export("run.yml", quantization="q8_0").read_bytes()[:4] == b"GGUF"
    with pytest.raises(burnish.InputError, match="holds an adapter"):
        burnish.merge_lora(config, "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learning_rat": 1}, "did you mean `learning_rate`"),
        ({"lora_r": "many"}, "`lora_r` must be a whole number"),
        ({"lora_r": object()}, "`lora_r`: a value of type object"),
        ({"data": {"train": []}}, "row 1 of `data` is a str"),
        ({"data": [{"text": "a"}, {"text": b"b"}]}, "row 2 of `data`: a cell holds bytes that are no JPEG"),
        ({"data": [{"text": "\ud800"}]}, "row 1 of `data`"),
        ({"data": [{"text": "a b"}, {"other": 1}]}, r"data.jsonl:2: .*`other`"),
        ({"data": []}, "no rows"),
        ({"data_options": {"type": "alpaca"}}, "`data`, which is missing"),
    ],
)
def test_bad_input_is_a_value_error_that_says_where(config, arguments, message):
    with pytest.raises(burnish.InputError, match=message) as caught:
        burnish.train(config, **arguments)
    assert isinstance(caught.value, ValueError)


def test_an_error_has_parts_and_names_keywords_rather_than_flags(config):
    with pytest.raises(burnish.InputError) as caught:
        burnish.train("run.yml", learning_rat=1)
    error = caught.value
    assert (error.place, error.problem) == ("keyword", "`learning_rat` is not a known key")
    assert (error.remedy, error.code) == ("did you mean `learning_rate`?", burnish.ErrorCode.UNKNOWN_KEY)

    burnish.train(config, callbacks=[Recorder({2: burnish.Request.SAVE_AND_STOP}.get)])
    with pytest.raises(burnish.InputError, match="lora_model_dir='out/checkpoint-2' for .*\n  base=True for") as caught:
        burnish.evaluate(config)
    assert caught.value.code == burnish.ErrorCode.AMBIGUOUS_RESULT


def test_the_stub_is_that_of_the_module(tmp_path):
    """To refresh it: python -m nanobind.stubgen -m burnish._native -o python/burnish/_native.pyi, and then ruff."""
    command = [sys.executable, "-m", "nanobind.stubgen", "-q", "-m", "burnish._native", "-o", tmp_path / "stub.pyi"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": PACKAGES}, check=True)
    fresh, kept = (
        [
            ast.dump(node)
            for node in ast.parse(file.read_text()).body
            if isinstance(node, ast.ClassDef | ast.FunctionDef)
        ]
        for file in (tmp_path / "stub.pyi", ROOT / "python/burnish/_native.pyi")
    )
    assert fresh == kept
