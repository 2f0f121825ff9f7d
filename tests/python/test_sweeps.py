"""Sweeps, as docs/sweeps.md describes them. The judge is each run alone."""

import json
import signal

import broken_runs
import pytest
import tiny_models
from program import burnish
from test_full_fine_tuning import NO_ADAPTER


def configure(project, model, **changes):
    project.write_rows(tiny_models.token_rows(12, longest=30))
    project.configure(model, **{"max_steps": 4, "val_set_size": 2, "threads": 1} | changes)


def sweep(project, text, *options, status=0):
    (project.folder / "sweep.yml").write_text(text)
    return project.run("train", "--sweep", "sweep.yml", *options, status=status)


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name not in ("report.html", "README.md")]
    assert any(path.suffix == ".safetensors" for path in paths)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def check_alone(project, name, *options):
    project.run("train", "--output-dir", f"alone/{name}", *options)
    assert files_in(project.output / name) == files_in(project.folder / "alone" / name)


def test_each_run_has_its_own_bytes_and_the_base_is_loaded_once_for_each_adapter(project, llama):
    configure(project, llama, adapter="qlora", peft_use_dora=True, peft_trainable_token_indices=list(range(5, 200)))
    result = sweep(project, "_:\n  - {learning_rate: 1e-2, seed: 1}\n  - {learning_rate: auto}\nlora_r: [4, 8]\n")
    assert result.stderr.count("Loading the base") == 2
    for rank in (4, 8):
        check_alone(project, f"learning_rate=auto,lora_r={rank}", "--lora-r", rank, "--learning-rate", "auto")
    check_alone(project, "learning_rate=1e-2,lora_r=8,seed=1", "--learning-rate", "1e-2", "--seed", 1)

    heading, *rows = (line.split() for line in result.stdout.splitlines())
    assert len(rows) == 4 and (project.output / "comparison.html").exists()
    for folder, *cells in rows:
        history = json.loads((project.folder / folder / "trainer_state.json").read_text())["log_history"]
        losses = [entry["eval_loss"] for entry in history if "eval_loss" in entry]
        assert cells[heading.index("eval_loss")] == f"{losses[-1]:.4f}"


def test_a_whole_model_starts_afresh_even_after_a_run_that_diverged(project, llama):
    configure(project, llama, **NO_ADAPTER)
    ruinous = "{learning_rate: 1, loss_watchdog_threshold: 7}"
    result = sweep(project, f"_: [{ruinous}, {{learning_rate: 1e-3}}]")
    assert "threshold=7 has diverged" in result.stdout and result.stderr.count("Loading the base") == 1
    check_alone(project, "learning_rate=1e-3")
    log = sweep(project, f"_: [{ruinous}]", status=1).stderr
    assert "every run of the sweep has diverged" in log and "has diverged before" in log and "Training" not in log


def test_a_run_that_diverged_starts_afresh_with_other_settings(project, llama):
    configure(project, llama, save_steps=1, loss_watchdog_threshold=1)
    sweep(project, "seed: [42]", status=1)
    project.reconfigure(loss_watchdog_threshold=None, learning_rate=1e-4)
    sweep(project, "seed: [42]")
    project.run("train", "--output-dir", "alone")
    assert broken_runs.result(project.output / "seed=42") == broken_runs.result(project.folder / "alone")


def test_a_refused_run_does_not_stop_the_rest_and_other_commands_ask_which_is_meant(project, llama):
    configure(project, llama)
    result = sweep(project, "_: [{datasets.0.path: missing.jsonl}, {seed: 1}, {seed: 2}]", status=2)
    assert "1 of the runs could not be trained" in result.stderr and "out/seed=2" in result.stdout
    assert "--output-dir out/seed=1 for that run" in project.run("evaluate", status=2).stderr
    assert project.evaluate("--output-dir", "out/seed=1") != project.evaluate("--base")


@pytest.mark.parametrize(
    ("how", "saves"), [(signal.SIGTERM, {"save_strategy": "no"}), (signal.SIGKILL, {"save_steps": 20})]
)
def test_a_stopped_sweep_goes_on_and_a_longer_file_trains_only_what_is_new(project, llama, how, saves):
    configure(project, llama, max_steps=150, **saves)
    (project.folder / "sweep.yml").write_text("seed: [1, 2]")
    with project.start("--sweep", "sweep.yml") as process:
        next(line for line in process.stderr if line.startswith("Run 2 of 2"))
        next(line for line in process.stderr if " 22/150" in line)
        process.send_signal(how)
        process.stderr.read()
        assert process.wait() in (128 + how, -how)
    log = sweep(project, "seed: [1, 2]").stderr
    assert "seed=1 already" in log and "Resuming from out/seed=2/checkpoint-" in log
    project.run("train", "--output-dir", "alone", "--seed", 2)
    assert broken_runs.result(project.output / "seed=2") == broken_runs.result(project.folder / "alone")
    assert sweep(project, "seed: [3, 2, 1]").stderr.count("Training ") == 1


@pytest.mark.parametrize("saves", ["epoch", "no"])
@pytest.mark.parametrize("change", [{"lora_model_dir": "b"}, {"early_stopping_patience": 1}, {"learning_rate": "auto"}])
def test_a_result_of_other_settings_moves_aside(project, llama, change, saves):
    configure(project, llama, save_strategy=saves, learning_rate=0.3, eval_steps=1, max_steps=12)
    for seed, name in enumerate("ab"):
        project.run("train", "--output-dir", name, "--seed", seed, "--learning-rate", 1e-2)
    project.reconfigure(lora_model_dir="a", early_stopping_patience=20, loss_watchdog_threshold=1e9)
    sweep(project, "seed: [42]")
    before = broken_runs.result(project.output / "seed=42")
    project.reconfigure(**change)
    sweep(project, "seed: [42]")
    project.run("train", "--output-dir", "alone")
    assert broken_runs.result(project.output / "seed=42") == broken_runs.result(project.folder / "alone") != before
    assert broken_runs.result(project.output / "seed=42/previous-run") == before


def test_finished_runs_are_extended_once(project, llama):
    configure(project, llama)
    sweep(project, "seed: [1, 2]")
    assert sweep(project, "seed: [1, 2]", "--max-steps", 6).stderr.count("and is extended") == 2
    assert "Training" not in sweep(project, "seed: [1, 2]", "--max-steps", 6).stderr


def test_values_of_any_kind_give_folders_inside_the_output(project, llama):
    configure(project, llama, lora_target_linear=None, max_steps=1)
    sweep(project, "lora_target_modules: [[q_proj, v_proj], '.*/../..|.*q_proj']\ndatasets.0.path: [./data.jsonl]")
    configs = [json.loads(path.read_text()) for path in project.output.glob("*/adapter_config.json")]
    assert len(configs) == 2 and configs[0]["target_modules"] != configs[1]["target_modules"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sweep.yml: a sweep is a mapping"),
        ("seed: 1", "sweep.yml:1: `seed` must be a list"),
        ("seed: [1, 1]", "has the run seed=1 twice"),
        ("seed: [1, x]", "sweep.yml: `seed` must be a whole number"),
        ("sede: [1, 2]", "`seed`"),
        ("_: [1]", "must be a mapping"),
        ("output_dir: [a, b]", "is set by the sweep"),
        ("devices: [1, 2]", "a sweep trains on one device"),
        (f"seed: {list(range(13))}\nlora_r: [1, 2, 3, 4, 5]", "to 65 runs, but the limit is 64"),
    ],
)
def test_a_wrong_file_is_refused_before_any_run(project, llama, text, message):
    configure(project, llama)
    assert message in sweep(project, text, status=2).stderr
    assert not project.output.exists()


def test_compare_shows_the_saved_weights_and_the_lowest_loss(project, llama):
    configure(project, llama, learning_rate=0.3, lr_scheduler="constant", max_steps=12, eval_steps=1)
    project.run("train", "--loss-watchdog-threshold", 1e9)
    project.run("train", "--loss-watchdog-threshold", 1e9, "--output-dir", "best", "--load-best-model-at-end")
    losses = project.logged("eval_loss")
    best = min(range(1, 13), key=losses.__getitem__)
    assert best < 12
    lines = burnish("compare", "out", "best", cwd=project.folder).stdout.splitlines()
    table = {line.split("  ")[0]: line.split("  ", 1)[1].split() for line in lines}
    assert table["saved step"] == ["12", str(best)]
    assert table["eval_loss"] == [f"{losses[-1]:.4f}", f"{losses[best]:.4f}"]
    assert table["lowest eval_loss"][:3] == [f"{min(losses):.4f}", "at", str(losses.index(min(losses)))]
    assert f"<b>{losses[best]:.4f}</b>" in (project.folder / "best/report.html").read_text()
