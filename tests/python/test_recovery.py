"""Checkpoints, resuming, signals and `verify`, as docs/recovery.md describes them."""

import json
import os
import resource
import shutil
import signal
import subprocess

import broken_runs
import pytest
import tiny_models
import torch
import transformers
from broken_runs import result
from peft import LoraConfig, get_peft_model
from program import PROGRAM, Project

RESUME = "--auto-resume-from-checkpoints"
ADAPTER = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("unbroken"))
    broken_runs.configure(project, tiny_model("qwen2"))
    project.run("train")
    return project


@pytest.fixture
def halfway(project, unbroken):
    """The same run, lost some time after checkpoint-20."""
    broken_runs.configure(project, unbroken.settings["base_model"])
    for name in ("checkpoint-10", "checkpoint-20"):
        shutil.copytree(unbroken.output / name, project.output / name)
    return project


def checkpoints(project):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in project.output.glob("checkpoint-*"))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut(path):
    os.truncate(path, path.stat().st_size * 65 // 100)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("changes", [{}, {"adapter": "qlora", "optimizer": "adamw_bnb_8bit"}], ids=["lora", "qlora"])
def test_a_run_killed_at_random_moments_ends_with_the_bytes_of_an_unbroken_one(project, tiny_model, changes):
    broken_runs.check_kills(project, tiny_model("qwen2"), kills=8, **changes)


def test_a_state_of_several_pieces_resumes_exactly(project, tiny_model):
    broken_runs.configure(project, tiny_model("qwen2"), lora_r=640, max_steps=3, save_steps=2)
    project.run("train")
    assert (project.output / "checkpoint-2" / "optimizer.safetensors").stat().st_size > 2 * (8 << 20)
    project.run("train", "--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again")
    assert result(project.folder / "again") == result(project.output)


def test_the_save_settings_choose_the_checkpoints(halfway, unbroken):
    assert checkpoints(unbroken) == [10, 20, 30, 40]
    halfway.run("train", RESUME, "--save-steps", 0.3, "--save-total-limit", 3)
    assert checkpoints(halfway) == [24, 36, 40]
    assert halfway.adapter_bytes() == unbroken.adapter_bytes()
    assert "has no checkpoint" in halfway.run("train", RESUME, "--output-dir", "none", "--save-strategy", "no").stderr
    assert not list((halfway.folder / "none").glob("checkpoint-*"))


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("manifest.json", os.remove, "is missing"),
        ("manifest.json", flip_a_bit, ""),
        ("optimizer.safetensors", os.remove, "is missing"),
        ("optimizer.safetensors", flip_a_bit, "has changed"),
        (ADAPTER, cut, "is cut off"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_skipped(halfway, unbroken, name, damage, reason):
    damage(halfway.output / "checkpoint-20" / name)
    report = halfway.verify(status=1)
    assert "the newest whole checkpoint is ./out/checkpoint-10" in report
    log = halfway.run("train", RESUME).stderr
    assert "Resuming from out/checkpoint-10" in log and "later checkpoints" in log
    assert all(f"checkpoint-20/{name}:" in text and reason in text for text in (report, log))
    assert result(halfway.output) == result(unbroken.output)
    halfway.verify()


def test_without_a_whole_checkpoint_a_run_is_refused(halfway):
    cut(halfway.output / "checkpoint-10" / ADAPTER)
    assert "no whole" in halfway.run("train", "--resume-from-checkpoint", "out/checkpoint-10/", status=2).stderr
    cut(halfway.output / "checkpoint-20" / ADAPTER)
    assert "no whole" in halfway.run("train", RESUME, status=2).stderr
    assert "not a folder" in halfway.run("train", "--resume-from-checkpoint", "out/checkpoint-15", status=2).stderr


def test_a_change_that_affects_the_result_is_refused_by_name(halfway, tiny_model):
    before = files_of(halfway.output)
    changes = {
        "learning_rate": 0.002,
        "seed": 1,
        "lora_r": 4,
        "lora_dropout": 0,
        "peft_layers_to_transform": [0],
        "max_steps": 41,
        "micro_batch_size": 2,
        "optimizer": "adamw_8bit",
        "adapter": "qlora",
        "val_set_size": 4,
        "base_model": tiny_model("qwen3"),
    }
    for key, value in changes.items():
        assert f"`{key}`" in halfway.run("train", RESUME, f"--{key}={value}", status=2).stderr
    rows = tiny_models.token_rows(30, longest=40)
    rows[17]["input_ids"][0] += 1
    halfway.write_rows(rows)
    message = halfway.run("train", RESUME, status=2).stderr
    assert "the data has changed" in message and "data.jsonl" in message
    assert files_of(halfway.output) == before


def test_paths_and_logging_may_change(halfway, unbroken):
    shutil.copytree(halfway.settings["base_model"], halfway.folder / "moved")
    (halfway.folder / "data.jsonl").rename(halfway.folder / "moved.jsonl")
    options = ["--base-model=moved", "--datasets.0.path=moved.jsonl", "--output-dir=other", "--logging-steps=1"]
    assert "byte-exact" not in halfway.run("train", "--resume-from-checkpoint=out/checkpoint-10", *options).stderr
    assert (halfway.folder / "other" / ADAPTER).read_bytes() == unbroken.adapter_bytes()


def test_auto_resume_goes_on_beyond_a_named_checkpoint(halfway, unbroken):
    shutil.copytree(unbroken.output / "checkpoint-30", halfway.folder / "renamed")
    (halfway.output / "checkpoint-10").rename(halfway.folder / "checkpoint-10")
    for named, step in (("checkpoint-10", 20), ("out/checkpoint-10", 20), ("renamed", 30)):
        assert f"after step {step} of" in halfway.run("train", RESUME, "--resume-from-checkpoint", named).stderr
        assert result(halfway.output) == result(unbroken.output)
        for name in ("checkpoint-30", "checkpoint-40"):
            shutil.rmtree(halfway.output / name, ignore_errors=True)


def test_a_plan_that_keeps_branches_resumes_exactly_under_any_limit(project, tiny_model):
    project.write_rows(tiny_models.token_rows(16))
    project.configure(tiny_model("gemma3"), micro_batch_size=16, max_steps=2, save_steps=1, sequence_len=100)

    def train(folder, *options):
        log = project.run("train", "--output-dir", folder, *options).stderr
        manifest = json.loads((project.folder / folder / "checkpoint-2" / "manifest.json").read_text())
        return log, manifest["resume"]["plan"]

    need = project.run("train", "--memory-limit", "1MiB", status=2).stderr.split("needs at least ")[1].split()[0]
    limits = range((int(need) + 1) * 1024, (int(need) + 17) * 1024, 256)
    limit = next(k for k in limits if train("first", f"--memory-limit={k}KiB")[1]["keeps_branches"])
    log, plan = train("roomy", "--resume-from-checkpoint=first/checkpoint-1")
    assert plan["keeps_branches"] and "byte-exact" not in log
    log, plan = train("tight", "--resume-from-checkpoint=first/checkpoint-1", f"--memory-limit={limit - 256}KiB")
    assert not plan["keeps_branches"] and "byte-exact" not in log
    assert result(project.folder / "roomy") == result(project.folder / "tight") == result(project.folder / "first")


def test_a_file_of_the_run_before_does_not_stay_beside_a_new_adapter(project, tiny_model):
    broken_runs.configure(project, tiny_model("qwen2"), max_steps=1)
    base = shutil.copytree(tiny_model("qwen2"), project.folder / "base")
    (base / "chat_template.jinja").write_text("{{ messages }}")
    project.run("train", "--base-model", base)
    assert (project.output / "chat_template.jinja").exists()
    (base / "chat_template.jinja").unlink()
    (project.output / "notes.txt").touch()
    project.run("train", "--base-model", base)
    assert not (project.output / "chat_template.jinja").exists() and (project.output / "notes.txt").exists()


def test_the_stored_plan_is_reused_or_its_loss_is_said(project, tiny_model):
    project.write_rows(tiny_models.token_rows(16))
    project.configure(tiny_model("qwen2"), micro_batch_size=16, max_steps=2, save_steps=1, sequence_len=100)

    def train(folder, *options):
        log = project.run("train", "--output-dir", folder, *options).stderr
        return log, json.loads((project.folder / folder / "checkpoint-2" / "manifest.json").read_text())["resume"][
            "plan"
        ]

    roomy = train("roomy")[1]
    need = project.run("train", "--memory-limit", "1MiB", status=2).stderr.split("needs at least ")[1].split()[0]
    limit = f"--memory-limit={int(need) + 1}MiB"
    tight = train("tight", limit)[1]
    assert tight["pass_tokens"] < roomy["pass_tokens"]
    log, plan = train("reused", "--resume-from-checkpoint=tight/checkpoint-1")
    assert plan == tight and "byte-exact" not in log
    assert result(project.folder / "reused") == result(project.folder / "tight")
    assert "no longer byte-exact" in train("lost", "--resume-from-checkpoint=roomy/checkpoint-1", limit)[0]


def test_save_only_model_resumes_with_fresh_moments(project, tiny_model):
    broken_runs.configure(project, tiny_model("qwen2"), save_only_model=True, max_steps=12)
    project.run("train")
    assert not list(project.output.rglob("optimizer*"))
    assert "fresh optimizer moments" in project.run("train", "--resume-from-checkpoint", "out/checkpoint-10").stderr


@pytest.fixture
def long_run(project, tiny_model):
    """A run without checkpoints, which logs too much to end before it is read. Gives the files of an unbroken one."""
    settings = {"max_steps": 150, "logging_steps": 1, "eval_steps": 1, "save_steps": None, "save_strategy": "no"}
    broken_runs.configure(project, tiny_model("qwen2"), **settings)
    project.run("train", "--output-dir", "unbroken")
    return result(project.folder / "unbroken")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(project, long_run, number):
    with project.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
        process.send_signal(number)
        process.communicate()
    assert process.returncode == 128 + number
    assert len(checkpoints(project)) == 1 and not (project.output / ADAPTER).exists()
    assert "no result" in project.verify()
    project.run("train", RESUME)
    assert result(project.output) == long_run


def test_a_killed_run_of_one_epoch_loses_only_save_minutes(project, tiny_model):
    project.write_rows(tiny_models.token_rows(200, longest=20))
    project.configure(tiny_model("qwen2"), save_minutes=0.001)
    project.run("train", "--output-dir", "unbroken", "--save-minutes", 0)
    assert [path.name for path in project.folder.glob("unbroken/checkpoint-*")] == ["checkpoint-200"]
    with project.start() as process:
        assert "checkpoint-200" not in next(line for line in process.stderr if line.startswith("Saved"))
    assert "Resuming from" in project.run("train", RESUME).stderr
    assert result(project.output) == result(project.folder / "unbroken")


def test_sigusr1_saves_and_goes_on_and_a_second_run_is_locked_out(project, tiny_model):
    broken_runs.configure(project, tiny_model("qwen2"), save_steps=None, save_strategy="no", max_steps=10**6)
    with project.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
        process.send_signal(signal.SIGUSR1)
        next(line for line in process.stderr if line.startswith("Saved"))
        next(line for line in process.stderr if "tokens/s" in line)
        assert "another run" in project.run("train", RESUME, status=2).stderr
    assert len(checkpoints(project)) == 1


def test_a_new_run_does_not_mix_with_an_unfinished_one(halfway):
    before = files_of(halfway.output)
    assert "auto_resume_from_checkpoints" in halfway.run("train", status=2).stderr
    assert files_of(halfway.output) == before


def test_a_finished_runs_checkpoints_are_moved_aside(halfway, unbroken):
    for has_finished in (False, True):
        assert ("finished before" in halfway.run("train", RESUME).stderr) == has_finished
        assert result(halfway.output) == result(unbroken.output)
    assert "previous-run" in halfway.run("train", "--max-steps", 5).stderr
    assert checkpoints(halfway) == [5]
    assert "`lora_model_dir`" in halfway.run("train", "--lora-model-dir", "out/checkpoint-5/", status=2).stderr
    halfway.run("train", "--max-steps", 5, "--lora-model-dir", "out/previous-run/checkpoint-40")
    assert (halfway.output / "previous-run" / "checkpoint-40" / ADAPTER).read_bytes() == unbroken.adapter_bytes()


def test_checkpoints_that_cannot_be_written_do_not_end_the_run(halfway, unbroken):
    largest = (unbroken.output / ADAPTER).stat().st_size  # The optimizer's file is twice that.
    run = subprocess.run(
        [PROGRAM, "train", "run.yml", RESUME, "--save-total-limit=1"],
        cwd=halfway.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest)),
    )
    assert run.returncode == 0 and "checkpoint-30 could not be saved" in run.stderr
    assert checkpoints(halfway) == [10, 20]
    assert result(halfway.output) == result(unbroken.output)


def test_an_adapter_whose_folder_is_gone_is_saved_elsewhere(project, long_run, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.folder))
    with project.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
        project.output.rename(project.folder / "gone")
        project.output.touch()
        log = process.stderr.read()
        assert process.wait() == 1
    (refuge,) = project.folder.glob("burnish-adapter-*")
    assert str(refuge) in log and result(refuge) == long_run


def test_a_run_whose_folder_another_has_taken_saves_elsewhere(project, long_run, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.folder))
    with project.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
        shutil.rmtree(project.output)
        project.run("train", "--max-steps", 2)
        before = files_of(project.output)
        process.terminate()
        log = process.stderr.read()
        assert process.wait() == 1
    (refuge,) = project.folder.glob("burnish-checkpoint-*")
    assert "another run's files" in log and str(refuge) in log and files_of(project.output) == before
    project.run("train", "--resume-from-checkpoint", refuge, "--output-dir", "again")
    assert result(project.folder / "again") == long_run


def test_too_little_disk_space_is_refused_before_step_1(project, tiny_model):
    broken_runs.configure(project, tiny_model("qwen2"), max_steps=10**9, save_steps=1, save_total_limit=0)
    assert "disk space" in project.run("train", status=2).stderr
    assert not project.output.exists()


def test_early_stopping_ends_with_the_best_adapter(project, tiny_model):
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(4, 100, (6, 20), generator=generator).tolist()  # Only its range can be learned.
    project.write_rows({"input_ids": ids, "labels": ids} for ids in noise)
    settings = {"val_set_size": 2, "eval_steps": 2, "max_steps": 200, "learning_rate": 0.01, "save_total_limit": 1}
    project.configure(tiny_model("qwen2"), early_stopping_patience=3, **settings)
    assert "Stopping early" in project.run("train").stderr
    state, finished = project.state(), result(project.output)
    best = state["best_global_step"]
    assert state["global_step"] == best + 6 and state["best_metric"] == min(project.logged("eval_loss")[1:])
    assert project.evaluate("--lora-model-dir", "out")["loss"] == pytest.approx(state["best_metric"], rel=1e-5)
    project.run("train", "--resume-from-checkpoint", f"out/checkpoint-{best}", "--output-dir", "again")
    assert result(project.folder / "again") == finished


def test_a_checkpoint_of_transformers_is_verified_and_resumed(project, tiny_model):
    rows = tiny_models.token_rows(4, longest=20)
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_model("qwen2"))
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"))
    settings = {"learning_rate": 1e-3, "warmup_steps": 2, "logging_steps": 1, "save_steps": 3}
    arguments = transformers.TrainingArguments(
        project.output, max_steps=6, per_device_train_batch_size=1, use_cpu=True, lr_scheduler_type="cosine", **settings
    )
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    theirs = json.loads((project.output / "checkpoint-6" / "trainer_state.json").read_text())["log_history"]
    project.write_rows(rows)
    project.configure(tiny_model("qwen2"), **settings)
    project.verify()

    size = (project.output / "checkpoint-6" / ADAPTER).stat().st_size
    cut(project.output / "checkpoint-6" / ADAPTER)
    cut(project.output / "checkpoint-6" / "optimizer.pt")
    report = project.verify("out/checkpoint-6", status=1)
    assert f"holds {size * 65 // 100:,} of {size:,} bytes" in report and "optimizer.pt: is cut off" in report
    assert "the newest whole checkpoint is out/checkpoint-3" in report

    assert "`lora_r`" in project.run("train", RESUME, "--lora-r", 4, status=2).stderr
    project.run("train", "--resume-from-checkpoint=out/checkpoint-3", "--learning-rate=0", "--output-dir=still")
    assert project.evaluate("--lora-model-dir=still") == project.evaluate("--lora-model-dir=out/checkpoint-3")
    assert "fresh optimizer moments" in project.run("train", RESUME).stderr
    assert project.logged("learning_rate") == pytest.approx([entry["learning_rate"] for entry in theirs])
    assert "byte-exact" not in project.run("train", RESUME).stderr
    state = transformers.TrainerState.load_from_json(project.output / "checkpoint-6" / "trainer_state.json")
    assert state.global_step == 6 and state.log_history[:3] == theirs[:3]


def test_verify_checks_the_final_adapter_and_refuses_what_is_no_output(halfway):
    halfway.run("train", RESUME)
    halfway.run("merge-lora")
    assert "merged: whole" in halfway.verify()
    flip_a_bit(halfway.output / ADAPTER)
    assert f"out/{ADAPTER}: has changed" in halfway.verify(status=1)
    halfway.verify(halfway.settings["base_model"])
    for path in ("absent", "run.yml", "."):
        halfway.verify(path, status=2)
