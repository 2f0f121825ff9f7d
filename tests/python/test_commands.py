"""The program as its users meet it: output files, messages and exit statuses."""

import contextlib
import json
import os
import pty
import shutil
import statistics
import subprocess

import pytest
import tiny_models
from program import PROGRAM, ROOT, burnish
from safetensors.torch import load_file, save_file

CHAT_DATA = [{"path": "data.jsonl", "type": "chat_template"}]


@pytest.fixture
def model(project, tiny_model):
    """A copy that a test may damage, which the project is set to train for 8 steps."""
    folder = shutil.copytree(tiny_model("qwen2"), project.folder / "model")
    project.write_rows(tiny_models.token_rows(8, longest=30))
    project.configure(folder)
    return folder


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def change_weights(model, change):
    tensors = load_file(model / "model.safetensors")
    change(tensors)
    save_file(tensors, model / "model.safetensors", {"format": "pt"})


def assert_refused(project, parts, *options):
    result = project.run("train", *options, status=2)
    assert all(part in result.stderr for part in parts), result.stderr
    assert result.stdout == ""
    assert not list(project.output.glob("*"))


def test_training_writes_an_adapter_a_tokenizer_and_a_log(project, model):
    result = project.run("train", "--val-set-size", 2, "--eval_steps=4", "--no-sample-packing")
    assert "6 steps" in result.stdout
    assert "8 kept" in result.stderr and "tokens/s" in result.stderr and "\r" not in result.stderr
    names = {"adapter_config.json", "adapter_model.safetensors", "tokenizer.json", "trainer_state.json"}
    assert names <= {path.name for path in project.output.iterdir()}
    assert [entry["step"] for entry in project.state()["log_history"] if "eval_loss" in entry] == [0, 4, 6]
    assert project.evaluate("--val-set-size", 2, "--lora-model-dir", "out")["loss"] == pytest.approx(
        project.logged("eval_loss")[-1], rel=1e-5
    )


def test_a_second_run_says_that_it_replaces_the_first_and_gives_the_same_files(project, model):
    assert "finished run" not in project.run("train", "--lora-dropout", 0.1).stderr
    files = {path: path.read_bytes() for path in project.output.glob("*.*") if path.name != "report.html"}
    assert "finished run" in project.run("train", "--lora-dropout", 0.1).stderr
    assert files == {path: path.read_bytes() for path in project.output.glob("*.*") if path.name != "report.html"}


def test_a_saved_adapters_settings_win_with_a_notice(project, model):
    project.run("train")
    assert "win over" not in project.run("train", "--lora-model-dir", "out").stderr
    assert "win over" in project.run("train", "--lora-model-dir", "out", "--lora-r", 2).stderr
    assert json.loads((project.output / "adapter_config.json").read_text())["r"] == 8


def test_the_logged_loss_is_the_mean_since_the_last_entry(project, model):
    project.run("train")
    each = project.logged("loss")
    project.run("train", "--logging-steps", 4)
    assert project.logged("loss") == pytest.approx([statistics.mean(each[:4]), statistics.mean(each[4:])])


def test_a_bad_config_is_refused(project, model):
    line = len(project.settings) + 1
    with (project.folder / "run.yml").open("a") as config:
        config.write("lora_alfa: 16\n")
    assert_refused(project, [f"run.yml:{line}", "lora_alpha"])


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        (["--learning-rate="], ["`learning_rate` is missing"]),
        (["--adapter=", "--load-in-8bit"], ["`load_in_8bit`", "full fine-tuning"]),
        (["--gptq"], ["gptq"]),
        (["--lora-target-modules", "[w_proj]"], ["w_proj"]),
        (["--no-lora-target-linear"], ["lora_target_linear"]),
        (["--device", "hip"], ["hip"]),
        (["--memory-limit", "1MiB"], ["needs at least", "memory_limit"]),
        (["--sequence-len", 3], ["0 kept"]),
        (["--output-dir", "data.jsonl/out"], ["data.jsonl"]),
        (["--seed"], ["needs a value"]),
        (["--no-output-dir"], ["not a switch"]),
    ],
)
def test_a_run_that_cannot_work_is_refused(project, model, options, parts):
    assert_refused(project, parts, *options)


@pytest.mark.parametrize("row", ['{"input_ids": [4, 5', '{"input_ids": [4, 512], "labels": [4, 512]}', '{"a": 1}'])
def test_a_bad_row_is_refused(project, model, row):
    with (project.folder / "data.jsonl").open("a") as data:
        data.write(row + "\n")
    assert_refused(project, ["data.jsonl:9"])


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_model_file_that_is_cut_short_is_refused(project, model, name):
    os.truncate(model / name, (model / name).stat().st_size * 2 // 3)
    assert_refused(project, [name])


def test_zero_embeddings_beyond_the_tokenizer_do_no_harm(project, model):
    """Qwen has 151,936 rows for 151,665 tokens."""

    def add_rows(tensors):
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            tensors[name] = tensors[name].repeat(2, 1)[:783].clone()
            tensors[name][tiny_models.VOCABULARY :] = 0

    change_weights(model, add_rows)
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": 783}))
    project.run("train", "--max-steps", 1)
    assert len(project.logged("loss")) == 1


def test_fp16_is_promoted_so_that_values_beyond_its_range_do_no_harm(project, model):
    change_weights(model, lambda tensors: tensors["model.embed_tokens.weight"][:, 0].fill_(100_000))
    result = project.run("evaluate", "--json", "--fp16")
    assert "`fp16` is promoted" in result.stderr
    assert json.loads(result.stdout)["loss"] == pytest.approx(project.evaluate()["loss"], rel=1e-2)


def test_no_speed_or_memory_option_changes_an_id_or_label(project, model):
    project.write_rows([chat("Hello " * count, "Hi " * count) for count in range(1, 9)])
    project.configure(model, datasets=CHAT_DATA)
    project.run("preprocess", "--dump", "plain.jsonl", "--threads", 1)
    options = "--threads 3 --sample-packing --micro-batch-size 4 --pad-to-sequence-len --gradient-checkpointing --bf16"
    project.run("preprocess", "--dump", "tuned.jsonl", "--memory-limit", "1GiB", *options.split())
    plain = (project.folder / "plain.jsonl").read_text()
    assert len(plain.splitlines()) == 8
    assert (project.folder / "tuned.jsonl").read_text() == plain


def test_a_step_that_is_not_finite_is_skipped_and_three_stop_the_run(project, model):
    change_weights(model, lambda tensors: tensors["model.embed_tokens.weight"][9].fill_(float("inf")))
    good, bad = ({"input_ids": ids, "labels": ids} for ids in ([4, 5, 6], [4, 9, 6]))
    project.write_rows([good, bad, bad, good, bad, good])
    assert "step 2 is skipped" in project.run("train", "--curriculum-sampling").stderr
    assert [entry["step"] for entry in project.state()["log_history"] if "loss" in entry] == [1, 4, 6]

    finished = project.adapter_bytes()
    project.write_rows([good, bad, bad, bad, good])
    assert "3 steps in a row" in project.run("train", "--curriculum-sampling", status=1).stderr
    assert project.adapter_bytes() == finished
    assert (project.output / "stopped-at-4" / "adapter_model.safetensors").exists()


def test_the_loss_watchdog_stops_a_run(project, model):
    assert "after step 3" in project.run("train", "--loss-watchdog-threshold", 0.1, status=1).stderr


@pytest.mark.parametrize("steps", [1, 2, 40])
def test_a_run_that_diverges_leaves_no_result(project, model, steps):
    options = ["--learning-rate", 5, "--lr-scheduler", "constant", "--max-steps", steps, "--adapter="]
    assert "lower `learning_rate`" in project.run("train", *options, status=1).stderr
    (stopped,) = project.output.glob("stopped-at-*")
    assert int(stopped.name.split("-")[-1]) <= min(steps, 6) and not (project.output / "config.json").exists()
    project.run("train", *options, "--loss-watchdog-threshold", 1e9, "--output-dir", "anyway")


def test_a_run_whose_last_step_is_not_finite_leaves_no_result(project, model):
    change_weights(model, lambda tensors: tensors["model.embed_tokens.weight"][9].fill_(float("inf")))
    project.write_rows({"input_ids": ids, "labels": ids} for ids in ([4, 5, 6], [4, 9, 6]))
    assert "the last step was not finite" in project.run("train", "--curriculum-sampling", status=1).stderr
    assert not (project.output / "adapter_config.json").exists()


def test_preprocess_needs_no_weights_and_marks_the_trained_text(project, model):
    (model / "model.safetensors").unlink()
    project.write_rows([chat("Hello \x1b[2J", "Hi")])
    project.configure(model, datasets=CHAT_DATA)
    shown = project.run("preprocess", "--debug", "--dump", "dump.jsonl").stdout
    assert "<turn>user\nHello \\x1b[2J<end><turn>assistant\n[[Hi<end>]]" in shown
    dumped = json.loads((project.folder / "dump.jsonl").read_text())
    assert tiny_models.tokenizer().decode([label for label in dumped["labels"] if label != -100]) == "Hi<end>"


def test_a_terminal_shows_trained_text_in_colour(project, model):
    project.write_rows([chat("Hello", "Hi")])
    project.configure(model, datasets=CHAT_DATA)
    reader, terminal = pty.openpty()
    subprocess.run(
        [PROGRAM, "preprocess", "run.yml", "--debug"], cwd=project.folder, stdout=terminal, env={}, check=True
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal says that its other side is closed.
        while piece := os.read(reader, 4096):
            shown += piece
    os.close(reader)
    assert b"\x1b[32mHi<end>\x1b[0m" in shown


def test_plan_needs_only_config_json_and_no_gpu(project):
    shapes = json.loads((ROOT / "bench" / "shapes.json").read_text())
    (project.folder / "config.json").write_text(json.dumps(shapes["gemma-3-4b"]))
    project.configure(project.folder, lora_r=32, device="cuda", bf16=True, sequence_len=2048)
    roomy, tight, hopeless = (
        json.loads(project.run("plan", "--json", "--memory-limit", f"{gib}GiB").stdout) for gib in (40, 12, 4)
    )
    assert roomy["trainable_parameters"] == 59_604_992
    assert sum(roomy["parts"].values()) == roomy["peak_bytes"]
    assert (roomy["fits"], tight["fits"], hopeless["fits"]) == (True, True, False)
    assert tight["peak_bytes"] <= 12 * 2**30 < roomy["peak_bytes"]

    quantized = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    (project.folder / "config.json").write_text(json.dumps(shapes["qwen3-8b"] | {"quantization_config": quantized}))
    assert json.loads(project.run("plan", "--json", "--fp8", "--memory-limit=12GiB").stdout)["fits"]


def test_a_run_whose_rate_stays_low_or_zero_says_so(project, model):
    def log(*options):
        return project.run("train", *options).stderr

    assert "trains nothing" in log("--max-steps=1", "--warmup-steps=1")
    assert "trains nothing" in log("--max-steps=1", "--learning-rate=0")
    assert "never reaches `learning_rate`; lower `warmup_ratio`" in log("--max-steps=3", "--warmup-ratio=1")
    assert "never reaches" not in log("--max-steps=3", "--warmup-steps=2")
    assert "trains nothing" not in log("--max-steps=1", "--warmup-steps=1", "--lr-scheduler=constant")


def test_a_leading_tilde_is_the_home_folder_in_every_path(project, model, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    (project.folder / "chat.jinja").write_text("{{ messages }}")
    (project.folder / "zero.json").write_text('{"zero_optimization": {"stage": 2}}')
    data = [{"path": "~/data.jsonl"}, {"path": "json", "data_files": "~/data.jsonl"}]
    paths = {"output_dir": "~/out", "chat_template_jinja": "~/chat.jinja", "deepspeed": "~/zero.json"}
    project.configure("~/model", datasets=data, max_steps=2, save_steps=1, **paths)
    assert "stage 2" in project.run("train").stderr
    project.run("train", "--resume-from-checkpoint=~/out/checkpoint-1")
    project.run("evaluate", "--lora-model-dir=~/out")
    project.run("preprocess", "--dump=~/dump.jsonl")
    assert (project.output / "chat_template.jinja").read_text() == "{{ messages }}"
    assert not (project.folder / "~").exists()


def test_a_data_set_whose_template_is_not_saved_is_named(project, model):
    project.write_rows([{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}])
    template = (model / "chat_template.jinja").read_text()
    for prefix in ("", "Chat:"):
        project.configure(model, datasets=[*CHAT_DATA, CHAT_DATA[0] | {"chat_template_jinja": prefix + template}])
        assert project.run("train").stderr.count("is prompted in 2 ways") == (1 if prefix else 0)


def test_fp8_needs_a_gpu_and_bf16_and_cannot_change_on_resuming(project, model):
    project.write_rows(tiny_models.token_rows(2, longest=12))
    project.configure(model, fp8=True, max_steps=2, save_steps=1)
    assert "run.yml:13: `fp8` needs a GPU" in project.run("train", status=2).stderr
    assert "`fp8` needs bf16" in project.run("train", "--reference-ops=all", status=2).stderr

    adapters = set()
    for first, second in (("true", "false"), ("false", "true")):
        options = ["--reference-ops=all", "--bf16", f"--output-dir=fp8-{first}"]
        project.run("train", *options, f"--fp8={first}")
        adapters.add((project.folder / f"fp8-{first}" / "adapter_model.safetensors").read_bytes())
        options.append(f"--resume-from-checkpoint=fp8-{first}/checkpoint-1")
        message = project.run("train", *options, f"--fp8={second}", status=2).stderr
        assert f"`fp8` was {first}, and is {second}" in message
        project.run("train", *options, f"--fp8={first}")
        adapters.add((project.folder / f"fp8-{first}" / "adapter_model.safetensors").read_bytes())
    assert len(adapters) == 2


def test_products_are_honoured_or_refused_and_cannot_change_on_resuming(project, model):
    project.write_rows(tiny_models.token_rows(2, longest=12))
    project.configure(model, products="int8", max_steps=2, save_steps=1)
    assert "run.yml:13: `products: int8` needs a GPU" in project.run("train", status=2).stderr
    assert "`products: fp16` needs a GPU" in project.run("plan", "--products=fp16", status=2).stderr
    assert "`products: bf16` needs bf16" in project.run("plan", "--products=bf16", "--no-bf16", status=2).stderr
    project.run("plan", "--products=bf16", "--bf16=auto")

    options = ["--reference-ops=all", "--bf16"]
    assert "with int8 products" in project.run("train", *options).stderr
    options.append(f"--resume-from-checkpoint={project.output / 'checkpoint-1'}")
    assert "`products` was " in project.run("train", *options, "--products=auto", status=2).stderr


def test_bench_prints_the_peers_line():
    options = ["--shape", "smollm2-135m", "--device", "cpu", "--seq", 16, "--batch", 1, "--accumulate", 1, "--steps", 1]
    result = burnish("bench", *options, "--checkpointing", "--profile")
    line = json.loads(result.stdout)
    assert (line["peer"], line["checkpointing"], line["fp8"], line["products"]) == ("burnish", True, False, "fp32")
    assert line["tokens_per_second"] > 0 and line["peak_gib"] > 0.5
    assert line["loss"] == pytest.approx(10.8, abs=0.6)  # A guess among 49,152 tokens.
    assert "attention" in result.stderr
    quantized = json.loads(burnish("bench", *options, "--warm-up", 0, "--nf4", "--optimizer", "adamw_8bit").stdout)
    assert quantized["nf4"] and quantized["peak_gib"] < line["peak_gib"] - 0.3
    assert "`fp8` needs a GPU" in burnish("bench", *options, "--fp8", status=2).stderr
    assert "--warm-up" in burnish("bench", *options, "--warm-up=-1", status=2).stderr
    assert "qwen3-8b" in burnish("bench", "--shape", "none", status=2).stderr


def test_bench_takes_a_models_own_config(tiny_model):
    options = ["--device", "cpu", "--seq", 16, "--batch", 1, "--accumulate", 1, "--steps", 1]
    assert json.loads(burnish("bench", "--shape", tiny_model("lfm2") / "config.json", *options).stdout)[
        "loss"
    ] == pytest.approx(6.24, abs=0.2)  # Of 512 tokens.


def test_bench_times_the_tower_too(vision_model):
    options = ["--shape", vision_model("qwen3_vl") / "config.json", "--device", "cpu", "--batch", 1, "--accumulate", 1]
    options += ["--steps", 1, "--warm-up", 0, "--seq", 16]
    line = json.loads(burnish("bench", *options, "--images", 1).stdout)
    assert line["tokens_per_second"] / line["samples_per_second"] > 17  # The picture's tokens count too.
    adapted = json.loads(burnish("bench", *options, "--images", 1, "--finetune-vision-layers").stdout)
    assert adapted["loss"] == pytest.approx(line["loss"], abs=0.2)
    assert "remove --generate" in burnish("bench", *options, "--images", 1, "--generate", 2, status=2).stderr


def test_the_configuration_page_lists_the_programs_keys():
    assert (ROOT / "docs" / "configuration.md").read_text().endswith(burnish("keys").stdout)
