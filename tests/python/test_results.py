"""Which weights each command takes, and what becomes of earlier ones, as docs/results.md describes it."""

import json
import os
import shutil
import subprocess

import burnish
import pytest
import tiny_models
from program import PROGRAM

ADAPTER = "adapter_model.safetensors"
FULL = {"adapter": None, "lora_r": None, "lora_alpha": None, "lora_target_linear": None}
COMMANDS = [["merge-lora"], ["export"], ["evaluate"], ["inference", "--prompt", "the", "--max-new-tokens", 1]]
PAIRS = [{"prompt": f"{word} work", "chosen": " may", "rejected": " not"} for word in ("any", "the", "a", "such")]


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def trained(project, tiny_model):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), learning_rate=1e-2)
    project.run("train")
    return project


@pytest.fixture
def second_stage(trained):
    """A config for DPO from the adapter in `sft`, which has trained nothing yet."""
    trained.output.rename(trained.folder / "sft")
    trained.write_rows(PAIRS)
    tests = [{"path": "data.jsonl"}]
    trained.configure(trained.settings["base_model"], lora_model_dir="sft", rl="dpo", num_epochs=2, test_datasets=tests)
    return trained


def taken_by_each(project, *options):
    logs = [project.run(*command, *options).stderr for command in COMMANDS]
    return {log.split("the adapter in ")[-1].split(",")[0] for log in logs}


def test_every_command_takes_the_result_over_the_adapter_that_it_began_with(second_stage):
    project = second_stage
    assert taken_by_each(project) == {"sft"}
    of_sft = files_of(project.output)
    project.run("train")
    assert files_of(project.output / "previous-run") == of_sft
    assert taken_by_each(project) == {"out"}
    assert files_of(project.output / "merged") != files_of(project.output / "previous-run/merged")
    assert taken_by_each(project, "--lora-model-dir", "sft") == {"sft"}
    assert files_of(project.output / "merged") == files_of(project.output / "previous-run/merged")

    project.run("train", "--output-dir", "unrelated", "--lora-model-dir=")
    for key in ("unrelated", "out/checkpoint-4"):
        project.reconfigure(lora_model_dir=key)
        assert taken_by_each(project) == {key}


@pytest.mark.parametrize("start", ["out/sft", "sft/checkpoint-4"])
def test_the_result_wins_wherever_its_first_stage_lies(second_stage, start):
    project = second_stage
    if start == "out/sft":
        project.output.mkdir()
        (project.folder / "sft").rename(project.output / "sft")
        project.reconfigure(lora_model_dir=start)
    else:  # So that the checkpoint is not the stage's result too.
        project.run("train", "--output-dir", "other")
        (project.folder / "other/checkpoint-8").rename(project.folder / "sft/checkpoint-2")
        start = "sft/checkpoint-2"
    project.run("train", "--lora-model-dir", start)
    assert taken_by_each(project) == {"out"}


@pytest.mark.parametrize("option", ["other", ""])
def test_a_result_that_an_option_trained_past_the_key_is_never_passed_over(second_stage, option):
    project = second_stage
    project.run("train", "--output-dir", "other", "--lora-model-dir=")
    project.run("train", f"--lora-model-dir={option}")
    for command in COMMANDS:
        message = project.run(*command, status=2).stderr
        assert "--lora-model-dir out for" in message and "--lora-model-dir sft for" in message
    assert taken_by_each(project, "--lora-model-dir", "out") == {"out"}


def kill_in_training(project):
    project.reconfigure(max_steps=10**6, save_strategy="no")
    with project.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
    project.reconfigure(max_steps=None)


def test_a_stage_that_was_killed_before_any_checkpoint_is_not_taken_for_the_one_before(second_stage):
    project = second_stage
    kill_in_training(project)
    for command in COMMANDS:
        assert "--lora-model-dir sft for" in project.run(*command, status=2).stderr

    project.reconfigure(output_dir="sft", lora_model_dir=None)
    kill_in_training(project)
    project.reconfigure(output_dir="third", lora_model_dir="sft")
    for command in (["train"], *COMMANDS):
        assert "sft: the last run here has not finished" in project.run(*command, status=2).stderr
    project.run("train", "--lora-model-dir", "sft")


def test_a_base_inside_the_output_folder_is_no_result(project, tiny_model):
    shutil.copytree(tiny_model("qwen2"), project.output / "base")
    project.write_rows(tiny_models.token_rows(4))
    project.configure("out/base")
    assert "train first" in project.run("export", status=2).stderr
    project.run("train")
    assert taken_by_each(project, "--base-model", "out/base") == {"out"}


def test_a_merged_model_is_not_quantised_again(trained):
    trained.reconfigure(adapter="qlora")
    trained.run("train")
    trained.run("merge-lora")
    assert trained.evaluate("--base-model", "out/merged")["loss"] == pytest.approx(trained.evaluate()["loss"], rel=2e-3)


def test_an_edited_result_is_taken_once_its_manifest_is_removed(trained):
    (trained.output / "generation_config.json").write_text("{}")
    assert "remove its manifest.json" in trained.run("merge-lora", status=2).stderr
    (trained.output / "manifest.json").unlink()
    assert taken_by_each(trained) == {"out"}
    trained.run("train")
    assert (trained.output / "previous-run/checkpoint-4").exists()


def test_a_template_on_the_command_line_wins_over_the_format_of_training(project, tiny_model):
    project.write_rows([{"instruction": "Do", "output": "it"}])
    project.configure(tiny_model("qwen2"), sequence_len=256)
    project.run("train")
    for options, mark in (([], "### Instruction"), (["--chat-template", "tokenizer_default"], "<turn>")):
        project.run("merge-lora", *options)
        assert mark in (project.output / "merged/chat_template.jinja").read_text()


def test_python_takes_the_result_too(second_stage, monkeypatch):
    project = second_stage
    project.run("train")
    monkeypatch.chdir(project.folder)
    of_result, of_sft = project.evaluate()["loss"], project.evaluate("--lora-model-dir", "sft")["loss"]
    config = {key: value for key, value in project.settings.items() if value is not None}
    assert of_result != of_sft
    for given in ("run.yml", config):
        assert burnish.evaluate(given).loss == pytest.approx(of_result)
        assert burnish.evaluate(given, lora_model_dir="sft").loss == pytest.approx(of_sft)
        assert burnish.evaluate(given, base=True).loss == pytest.approx(project.evaluate("--base")["loss"])
        result, named = (burnish.Model(given, trainable=False, **keys) for keys in ({}, {"lora_model_dir": "out"}))
        assert (result.logits([5, 6]) == named.logits([5, 6])).all()
        base = burnish.Model(given, trainable=False, base=True)
        bare = burnish.Model(given, trainable=False, lora_model_dir=None, output_dir="empty")
        assert (base.logits([5, 6]) == bare.logits([5, 6])).all()
        assert (base.logits([5, 6]) != result.logits([5, 6])).any()
        assert burnish.Tokenizer(given).apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "a"


def test_a_models_tokenizer_follows_what_it_is_fitted_on(project, tiny_model, monkeypatch):
    monkeypatch.chdir(project.folder)
    settings = {"load_in_16bit": True, "device": "cpu", "chat_template": "chatml"}
    model, tokenizer = burnish.FastLanguageModel.from_pretrained(tiny_model("qwen2"), **settings)
    burnish.FastLanguageModel.get_peft_model(model).fit([{"instruction": "Do", "output": "it"}], verbose=False)
    model.save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    project.verify("saved")
    again, its_own = burnish.FastLanguageModel.from_pretrained("saved", device="cpu")
    for one in (tokenizer, its_own):
        assert "### Instruction:\nDo" in one.apply_chat_template([{"role": "user", "content": "Do"}], tokenize=False)
    assert (again.logits([5, 6]) == model.logits([5, 6])).all()


@pytest.mark.parametrize("start", ["sft", "out", "whole"])
def test_evaluate_scores_the_result_against_the_reference_of_its_training(second_stage, start):
    project = second_stage
    changes = FULL | {"lora_model_dir": None, "learning_rate": 1e-4} if start == "whole" else {"lora_model_dir": start}
    if start == "out":
        shutil.copytree(project.folder / "sft", project.output)
    project.reconfigure(**changes)
    project.run("train")
    last = pytest.approx(project.logged("eval_loss")[-1], rel=1e-4)
    assert project.evaluate()["loss"] == last != pytest.approx(0.6931, rel=1e-2)
    assert (
        project.evaluate("--base-model" if start == "whole" else "--lora-model-dir", "out/checkpoint-8")["loss"] == last
    )
    if start == "whole":
        base = shutil.copytree(project.settings["base_model"], project.folder / "base")
        project.reconfigure(base_model=str(base))
        project.run("train")
        zero_the_end(base / "model.safetensors")
        assert "is not the model that out was trained from" in project.run("evaluate", status=2).stderr
    if start == "sft":
        project.run("merge-lora")
        assert project.evaluate("--base-model", "out/merged")["loss"] == last
        shutil.copytree(project.output / "merged", project.folder / "elsewhere")
        assert "the model elsewhere" in project.run(*COMMANDS[-1], "--base-model", "elsewhere").stderr
        shutil.rmtree(project.folder / "sft")
        assert "the adapter that it began with" in project.run("evaluate", status=2).stderr


def test_after_a_stopped_run_every_command_lists_the_choices(trained):
    trained.configure(trained.settings["base_model"], max_steps=10**6, save_strategy="no")
    with trained.start() as process:
        next(line for line in process.stderr if "tokens/s" in line)
        process.terminate()
        process.communicate()
    (checkpoint,) = trained.output.glob("checkpoint-*")
    for command in COMMANDS:
        message = trained.run(*command, status=2).stderr
        assert f"--lora-model-dir out/{checkpoint.name} for" in message and "--lora-model-dir out for" in message
    assert taken_by_each(trained, "--lora-model-dir", "out") == {"out"}
    trained.evaluate("--base")


def test_a_whole_model_is_taken_unless_another_is_named(project, tiny_model):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen3"), **FULL)
    named = ["--base-model", tiny_model("qwen2")]
    project.run("train", *named)
    assert "Evaluating the model out," in project.run("evaluate", *named).stderr
    assert "trained from another model" in project.run("evaluate", status=2).stderr
    assert "is left out" in project.run("evaluate", "--base-model", tiny_model("llama")).stderr
    assert "Exporting the model out/checkpoint-4" in project.run("export", "--base-model", "out/checkpoint-4").stderr
    assert "nothing to merge" in project.run("merge-lora", *named, status=2).stderr
    assert "--base-model out for those" in project.run("export", status=2).stderr
    for name in ("model.safetensors", "generation_config.json"):
        whole = (project.output / name).read_bytes()
        (project.output / name).write_bytes(whole[:-8192] + bytes(8192))
        assert f"out/{name}" in project.run("export", *named, status=2).stderr
        (project.output / name).write_bytes(whole)


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-8192] + bytes(8192))


TRAIN_ON = ["train", "--lora-model-dir", "out", "--output-dir", "more"]


def test_a_damaged_adapter_stops_every_command(trained):
    zero_the_end(trained.output / ADAPTER)
    for command in [*COMMANDS, TRAIN_ON]:
        assert f"out/{ADAPTER}: has changed" in trained.run(*command, status=2).stderr


def test_another_base_stops_every_command(trained):
    base = shutil.copytree(trained.settings["base_model"], trained.folder / "moved")
    trained.configure(base)
    assert taken_by_each(trained) == {"out"}
    zero_the_end(base / "model.safetensors")
    for command in [*COMMANDS, ["export", "--part", "base"], TRAIN_ON]:
        assert "trained" in trained.run(*command, status=2).stderr
    assert "has other weights" in trained.run("evaluate", "--lora-model-dir", "out", status=2).stderr


def test_each_earlier_result_moves_aside_whole(trained):
    earlier = []
    for rate in (2e-3, 3e-3):
        trained.run("merge-lora")
        trained.run("export")
        earlier.append(
            {name: content for name, content in files_of(trained.output).items() if "previous" not in str(name)}
        )
        trained.run("train", "--learning-rate", rate)
        assert not (trained.output / "merged").exists() and not (trained.output / "gguf").exists()
    assert [files_of(trained.output / name) for name in ("previous-run", "previous-run-2")] == earlier


def test_tensorboards_events_move_with_their_run_and_a_users_folders_are_named_or_left(trained):
    trained.run("train", "--use-tensorboard")
    events = files_of(trained.output / "runs")
    (trained.output / "gguf").mkdir()
    (trained.output / ".saving-0123abcd").write_text("a report that a kill cut short")
    log = trained.run("train", "--use-tensorboard").stderr
    assert "out/gguf was not made from this run's result, so it moves to out/previous-run-2" in log
    assert files_of(trained.output / "previous-run-2/runs") == events
    assert len(files_of(trained.output / "runs")) == 1 and not list(trained.output.glob(".saving*"))
    (trained.output / "runs/notes.txt").write_text("mine")
    trained.run("train")
    assert (trained.output / "runs/notes.txt").exists()


def test_the_weights_with_which_a_run_failed_move_aside_when_it_goes_on(project, tiny_model):
    project.write_rows(tiny_models.token_rows(8))
    project.configure(tiny_model("qwen2"), auto_resume_from_checkpoints=True, save_steps=2)
    project.run("train", "--loss-watchdog-threshold", 0.1, status=1)
    failed = files_of(project.output / "stopped-at-3")
    assert "Resuming" in project.run("train").stderr
    assert files_of(project.output / "previous-run/stopped-at-3") == failed != {}
    assert not (project.output / "stopped-at-3").exists() and (project.output / "checkpoint-2").exists()


def test_a_file_that_is_cut_under_python_raises_an_error_and_saves_nothing(trained, monkeypatch):
    cache = trained.folder / "cache"
    ids = [5, 6, 7, 8] * 30
    trained.write_rows([{"input_ids": ids, "labels": [-100, *ids[1:]]}] * 10_000)  # So large an entry is mapped.
    monkeypatch.chdir(trained.folder)
    earlier = trained.adapter_bytes()

    class Cutter(burnish.Callback):
        def on_step(self, report):
            (entry,) = cache.glob("*.samples")
            os.truncate(entry, 0)

    with pytest.raises(burnish.InputError, match="samples: was cut short"):
        burnish.train("run.yml", callbacks=[Cutter()], dataset_prepared_path=str(cache), max_steps=3)
    assert trained.adapter_bytes() == earlier and not list(trained.output.glob("checkpoint-*"))
    assert burnish.train("run.yml", dataset_prepared_path=str(cache), max_steps=1).steps == 1


def test_after_a_divergence_a_config_that_resumes_is_told_how_to_start_afresh(project, tiny_model):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), **FULL, auto_resume_from_checkpoints=True, save_steps=2)
    project.run("train", "--learning-rate", 5, status=1)
    assert "--auto-resume-from-checkpoints false" in project.run("train", status=2).stderr
    project.run("train", "--auto-resume-from-checkpoints", "false")


def test_a_users_file_under_a_name_that_burnish_writes_is_kept(project, tiny_model):
    names = ["README.md", "report.html", "trainer_state.json", "manifest.json", "chat_template.jinja"]
    later = ["merged/config.json", "gguf/Modelfile", "gguf/model-bf16.gguf"]

    def write(names):
        for name in names:
            (project.output / name).parent.mkdir(exist_ok=True)
            (project.output / name).write_text(json.dumps({"mine": name}))

    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"))
    write(names)
    project.run("train")
    write(later)
    for command in ("merge-lora", "export", "merge-lora", "export"):
        project.run(command)
    project.verify()
    kept = set(files_of(project.output).values())
    assert all(json.dumps({"mine": name}).encode() in kept for name in names + later)
    assert not list(project.output.rglob("replaced-2"))


def test_every_epoch_is_whole(project, tiny_model):
    project.write_rows(tiny_models.token_rows(20))
    project.configure(tiny_model("qwen2"), micro_batch_size=4, gradient_accumulation_steps=4, num_epochs=3)
    project.run("train")
    state = project.state()
    assert (state["global_step"], state["epoch"]) == (6, 3)
    assert state["num_input_tokens_seen"] == 3 * sum(len(row["input_ids"]) for row in tiny_models.token_rows(20))


def test_the_output_folder_has_no_text_of_the_data_and_no_path_to_it(project, tiny_model):
    row = {"instruction": "Zebra", "output": "Yak", "Xylophone": "unread"}
    project.write_rows([row, row | {"output": "Yak " * 500}])
    project.configure(
        tiny_model("qwen2"), datasets=[{"path": str(project.folder / "data.jsonl"), "type": "alpaca"}], sequence_len=256
    )
    assert "Xylophone" in project.run("train").stderr
    for name, content in files_of(project.output).items():
        assert not [word for word in ("Zebra", "Yak", "Xylophone", str(project.folder)) if word.encode() in content], (
            name
        )


@pytest.mark.parametrize("key", ["base_model", "output_dir"])
def test_a_path_that_is_not_utf8_resumes_or_is_refused_before_step_1(project, tiny_model, key):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), val_set_size=0.25, save_steps=1, eval_steps=1, load_best_model_at_end=True)
    name = os.fsdecode(b"caf\xe9")
    if key == "base_model":
        (project.folder / name).symlink_to(tiny_model("qwen2"))
    command = [PROGRAM, "train", "run.yml", f"--{key}", name, "--auto-resume-from-checkpoints"]
    runs = [subprocess.run(command, cwd=project.folder, capture_output=True) for _ in range(2)]
    if key == "base_model":
        assert runs[0].returncode == 2 and b"not valid UTF-8" in runs[0].stderr and not project.output.exists()
    else:
        assert [run.returncode for run in runs] == [0, 0] and b"after step 3 of 3" in runs[1].stderr


def test_a_run_whose_reader_has_gone_ends_with_status_0(project, tiny_model):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), max_steps=50)
    script = 'set -o pipefail; "$0" train run.yml 2>&1 | head -n 1'
    assert subprocess.run(["bash", "-c", script, PROGRAM], cwd=project.folder, capture_output=True).returncode == 0
    assert project.state()["global_step"] == 50


def test_no_built_file_looks_for_libraries_in_the_working_folder():
    build = PROGRAM.parents[1]
    files = [PROGRAM, *build.glob("lib*/**/*.so"), *build.glob("python/**/*.so")]
    for file in files:
        for line in subprocess.check_output(["readelf", "--dynamic", file], text=True).splitlines():
            if "PATH)" in line:
                assert all(one.startswith(("/", "$ORIGIN")) for one in line.split("[")[1].rstrip("]").split(":")), file
