"""`learning_rate: auto`, as docs/learning-rate.md describes it. The judge is the same run with the rate written out."""

import json
import math
import shutil
import signal

import broken_runs
import burnish
import pytest
import tiny_models
from launchers import mpirun, needs_mpi, train
from program import ROOT
from safetensors.torch import load_file, save_file
from test_full_fine_tuning import NO_ADAPTER
from test_preference import text_rows

RESUME = "--auto-resume-from-checkpoints"


def configure(project, model, **changes):
    project.write_rows(text_rows(20, changes["rl"]) if "rl" in changes else tiny_models.token_rows(20, longest=30))
    project.configure(model, **{"learning_rate": "auto", "max_steps": 6, "micro_batch_size": 2, "threads": 1} | changes)


def search_in(folder):
    return json.loads((folder / "manifest.json").read_text())["rate_search"]


def saved(folder):
    """All but the files that tell of the search."""
    files = [path for path in folder.rglob("*") if path.suffix == ".safetensors" or path.name == "trainer_state.json"]
    assert len(files) >= 2
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("changes", "measure"),
    [
        ({"lora_dropout": 0.1, "neftune_noise_alpha": 5, "lora_modules_to_save": ["embed_tokens", "lm_head"]}, "loss"),
        ({"adapter": "qlora", "optimizer": "adamw_8bit"}, "loss"),
        ({"peft_use_dora": True, "peft_trainable_token_indices": list(range(5, 200))}, "loss"),
        ({"optimizer": "polora"}, "loss"),
        (NO_ADAPTER | {"tokens": ["<new>"]}, "loss"),
        ({"rl": "orpo"}, "loss"),
        ({"rl": "dpo"}, "drift"),
        (NO_ADAPTER | {"rl": "kto"}, "drift"),
    ],
    ids=["lora", "qlora", "dora", "polora", "full", "orpo", "dpo", "kto"],
)
def test_the_run_has_the_bytes_of_one_with_the_rate_written_out(project, llama, changes, measure):
    configure(project, llama, **changes)
    log = project.run("train").stderr
    search = search_in(project.output)
    assert search["measure"] == measure and f"The learning rate is {search['rate']}\n" in log
    assert f"{search['rate']}, cosine; chosen by a search" in (project.output / "report.html").read_text()
    project.run("train", "--output-dir", "plain", "--learning-rate", search["rate"])
    assert saved(project.output) == saved(project.folder / "plain")


def test_a_trained_adapter_is_the_start_of_every_trial_and_one_sample_is_enough(project, llama):
    configure(project, llama, learning_rate=1e-2, output_dir="first")
    project.run("train")
    project.write_rows(tiny_models.token_rows(1))
    project.reconfigure(lora_model_dir="first", learning_rate="auto", output_dir="out")
    project.run("train")
    project.run("train", "--output-dir", "plain", "--learning-rate", search_in(project.output)["rate"])
    assert saved(project.output) == saved(project.folder / "plain")


def test_the_choice_beats_rates_that_are_far_from_it(project, llama):
    """The search is for models that know something, so this one first learns a text, and then its reverse."""
    rows = tiny_models.token_rows(200, longest=30)
    project.write_rows(rows)
    project.configure(llama, learning_rate=3e-3, micro_batch_size=4, output_dir="base", threads=1, **NO_ADAPTER)
    project.run("train")
    project.write_rows([dict.fromkeys(row, row["input_ids"][::-1]) for row in rows])
    project.configure("base", learning_rate="auto", micro_batch_size=4, val_set_size=20, warmup_steps=4, threads=1)
    project.run("train")
    rate, loss = search_in(project.output)["rate"], project.logged("eval_loss")[-1]
    for factor in (1 / 10, 10):
        project.run("train", "--learning-rate", rate * factor, "--loss-watchdog-threshold", 1e9)
        assert project.logged("eval_loss")[-1] > loss


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_stopped_in_the_search_and_after_it_ends_as_an_unbroken_one(project, llama, how):
    broken_runs.configure(project, llama, learning_rate="auto", auto_resume_from_checkpoints=True, max_steps=150)
    project.reconfigure(logging_steps=1, save_steps=50, eval_steps=50, threads=1)
    project.run("train", "--output-dir", "unbroken")
    for mark in ("Searching", "Saved"):
        with project.start() as process:
            next(line for line in process.stderr if line.startswith(mark))
            process.send_signal(how)
            rest = process.stderr.read()
            assert process.wait() != 0
        assert "The learning rate is" not in rest
    log = project.run("train").stderr
    assert "as the search chose" in log and "Searching" not in log
    assert broken_runs.result(project.output) == broken_runs.result(project.folder / "unbroken")
    assert search_in(project.output) == search_in(project.folder / "unbroken")


def test_a_checkpoint_goes_on_only_at_its_own_rate(project, llama):
    configure(project, llama)
    project.run("train")
    project.run("train", RESUME, "--learning-rate", search_in(project.output)["rate"])
    assert "`learning_rate` was" in project.run("train", RESUME, "--learning-rate", 0.123, status=2).stderr
    project.run("train", "--learning-rate", 0.123, "--output-dir", "plain")
    assert 'was 0.123, and is "auto"' in project.run("train", RESUME, "--output-dir", "plain", status=2).stderr


@needs_mpi
def test_ranks_choose_one_rate(project, llama):
    configure(project, llama, deepspeed={"zero_optimization": {"stage": 3}}, **NO_ADAPTER)
    train(project, mpirun(2))
    train(project, mpirun(2), "--output-dir", "plain", "--learning-rate", search_in(project.output)["rate"])
    assert saved(project.output) == saved(project.folder / "plain")


def test_fit_searches_from_the_weights_that_the_model_has(project, llama, monkeypatch):
    monkeypatch.chdir(project.folder)
    configure(project, llama)

    def fit(**settings):
        model = burnish.Model("run.yml")
        model.loss_and_backward(tiny_models.token_rows(1))
        model.step(1e-2)
        model.fit(**settings)

    fit()
    fit(output_dir="plain", learning_rate=search_in(project.output)["rate"])
    assert saved(project.output) == saved(project.folder / "plain")


def test_grpo_is_refused_with_a_rate_to_try(project, llama):
    project.configure(llama, rl="grpo", learning_rate="auto", trl={"reward_funcs": ["exact_match"]})
    project.reconfigure(datasets=[{"path": str(ROOT / "examples/grpo/sums.jsonl")}])
    assert "too noisy to choose by; set a number, such as 1e-5" in project.run("train", status=2).stderr


@pytest.mark.parametrize("bad_step", [1, 3])
def test_a_step_that_is_not_finite_is_left_out_of_the_trials(project, tiny_model, bad_step):
    broken = shutil.copytree(tiny_model("mistral"), project.folder / "broken")
    for file in broken.glob("*.safetensors"):
        tensors = load_file(file)
        if "model.embed_tokens.weight" in tensors:
            tensors["model.embed_tokens.weight"][7] = math.nan
            save_file(tensors, file)
    project.write_rows(
        [dict.fromkeys(["input_ids", "labels"], [7 if step == bad_step else 8, 9, 10]) for step in range(1, 7)]
    )
    project.configure(broken, learning_rate="auto", curriculum_sampling=True, threads=1)
    assert f"step {bad_step} is skipped" in project.run("train").stderr
    assert search_in(project.output)["trials"][0]["figure"] is not None


def test_if_no_rate_is_sound_nothing_is_trained(project, llama):
    broken = shutil.copytree(llama, project.folder / "broken")
    file = min(broken.glob("*.safetensors"))
    save_file({name: tensor * math.nan for name, tensor in load_file(file).items()}, file)
    configure(project, broken)
    assert "`auto`, which tries rates on the first steps, but" in project.run("train", status=1).stderr
    assert not list(project.output.rglob("*.safetensors"))
