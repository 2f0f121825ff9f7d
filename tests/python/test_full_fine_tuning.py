"""Training a model's own parameters."""

import json
import re

import judge
import pytest
import tiny_models
import torch
from program import ROOT
from safetensors.torch import load_file

NO_ADAPTER = {"adapter": None, "lora_r": None, "lora_alpha": None, "lora_target_linear": None}


def tensors_in(folder):
    return {name: tensor for path in folder.glob("model*.safetensors") for name, tensor in load_file(path).items()}


def check_three_steps(project, folder, trained=judge.TEXT_MODEL, **settings):
    rows = tiny_models.token_rows(3 * judge.ROWS_PER_STEP)
    project.write_rows(rows)
    settings |= {"lr_scheduler": "linear", "warmup_steps": 0, "weight_decay": 0.5, "max_grad_norm": 1.0}
    settings |= {"curriculum_sampling": True, "adam_epsilon": judge.ADAM_EPSILON, "micro_batch_size": 4}
    project.configure(folder, **NO_ADAPTER, **settings)
    result = project.run("train")
    assert "The model is in out" in result.stdout

    expected = judge.load(folder)
    for name, parameter in expected.named_parameters():
        parameter.requires_grad = bool(re.match(trained, name))
    log = judge.train(expected, rows, project.settings)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=1e-4)
    assert project.logged("grad_norm") == pytest.approx(log["grad_norm"], rel=1e-3)

    start, ours = (dict(judge.load(path).named_parameters()) for path in (folder, project.output))
    assert ours.keys() == start.keys()
    for name, parameter in expected.named_parameters():
        if parameter.requires_grad:
            assert (ours[name] - parameter).norm() < 1e-2 * (parameter - start[name]).norm(), name
        else:
            assert torch.equal(ours[name], start[name]), name
    assert tensors_in(project.output).keys() == tensors_in(folder).keys()
    index = "model.safetensors.index.json"
    assert (project.output / index).exists() == (folder / index).exists()
    project.verify()
    return result.stderr


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_three_steps_match_transformers(project, tiny_model, family):
    check_three_steps(project, tiny_model(family))


def test_mixtrals_parameters_also_go_by_their_published_names(project, tiny_model):
    patterns = ["model.layers.1.block_sparse_moe.experts", "model.layers.0.block_sparse_moe.gate"]
    trained = r"model\.layers\.(1\.mlp\.experts|0\.mlp\.gate)"
    check_three_steps(project, tiny_model("mixtral"), trained, unfrozen_parameters=patterns)


def test_only_unfrozen_parameters_change(project, tiny_model):
    patterns = ["model.layers.1.self_attn.[qv]_proj", "^model.norm.weight$", "model.layers.0.mlp.*", "layers.0"]
    trained = r"model\.(layers\.1\.self_attn\.[qv]_proj|norm|layers\.0\.mlp)"
    log = check_three_steps(project, tiny_model("qwen2"), trained, unfrozen_parameters=patterns)
    assert "`layers.0` matches no parameter" in log


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--unfrozen-parameters", "lm_hed"], "leaves nothing to train"),
        (["--unfrozen-parameters", "^model.embed_tokens.weight$[:100]"], "range of rows"),
        (["--unfrozen-parameters", "model.(layers"], "`unfrozen_parameters`"),
        (["--lora-model-dir", "."], "needs a frozen base"),
    ],
)
def test_what_it_cannot_do_is_refused(project, tiny_model, options, says):
    project.configure(tiny_model("llama"), **NO_ADAPTER)
    assert says in project.run("plan", *options, status=2).stderr


def test_adapter_keys_without_an_adapter_get_a_notice(project, tiny_model):
    project.configure(tiny_model("llama"), adapter=None)
    result = project.run("plan", "--json")
    assert "`lora_r` and the other adapter keys have no effect" in result.stderr
    assert json.loads(result.stdout)["trainable_parameters"] == judge.load(tiny_model("llama")).num_parameters()


@pytest.mark.parametrize(
    "precision", [{"optimizer": "adamw_8bit"}, {"master_weights": False}], ids=["masters", "rounded"]
)
def test_a_bf16_run_resumes_to_the_same_bytes_and_is_saved_as_it_was_evaluated(project, tiny_model, precision):
    project.write_rows(tiny_models.token_rows(6))
    rows = [{"path": "data.jsonl", "split": "train[:1]"}]  # One row, so that every plan sums its loss in one order.
    settings = {"bf16": True, "reference_ops": "all", "test_datasets": rows} | precision
    project.configure(tiny_model("llama"), **NO_ADAPTER, **settings, max_steps=3, save_steps=1, warmup_steps=0)
    project.run("train")
    unbroken = tensors_in(project.output)
    assert {tensor.dtype for tensor in unbroken.values() if tensor.dim() > 1} == {torch.bfloat16}
    assert project.evaluate("--base-model", "out")["loss"] == project.logged("eval_loss")[-1]

    resume = ["--resume-from-checkpoint", "out/checkpoint-1", "--output-dir", "again"]
    project.run("train", *resume, "--master-weights", "auto")  # The checkpoint's choice holds.
    assert all(torch.equal(unbroken[name], one) for name, one in tensors_in(project.folder / "again").items())
    flipped = project.run("train", *resume, "--master-weights", "master_weights" in precision, status=2)
    assert "`master_weights` was" in flipped.stderr
    changed = project.run("train", *resume, "--unfrozen-parameters", "model.norm", status=2)
    assert "`unfrozen_parameters` was null" in changed.stderr
    adapted = ["--adapter", "lora", "--lora-r", 4, "--lora-alpha", 4, "--lora-target-linear"]
    assert "`adapter` was unset" in project.run("train", *resume, *adapted, status=2).stderr


@pytest.mark.parametrize(
    ("shape", "optimizer", "says"),
    [
        ("llama-3.2-1b", "adamw_torch", []),
        ("gemma-3-4b", "adamw_8bit", []),
        ("gemma-3-4b", "adamw_torch", ["stochastic rounding"]),
        ("qwen3-8b", "adamw_8bit", ["stochastic rounding"]),
    ],
)
def test_masters_are_kept_where_they_leave_room(project, shape, optimizer, says):
    (project.folder / "config.json").write_text(json.dumps(json.loads((ROOT / "bench/shapes.json").read_text())[shape]))
    settings = {"device": "cuda", "bf16": True, "memory_limit": "73GiB", "sequence_len": 2048, "optimizer": optimizer}
    project.configure(project.folder, **NO_ADAPTER, **settings, datasets=None, rl="orpo" if "1b" in shape else None)
    plan = project.run("plan").stdout
    assert [words for words in ("stochastic rounding", "state in") if words in plan] == says


@pytest.mark.parametrize(
    ("family", "saved"),
    [("llama", ["embed_tokens", "lm_head"]), ("gemma3", ["embed_tokens"]), ("qwen2", ["lm_head"])],
)
def test_modules_to_save_train_as_in_peft(project, tiny_model, family, saved):
    judge.check_three_steps(project, tiny_model(family), lora={"modules_to_save": saved})


def test_new_modules_to_save_are_evaluated_and_merged_as_peft_loads_them(project, tiny_model):
    rows = tiny_models.token_rows(8)
    project.write_rows(rows)
    project.configure(tiny_model("llama"), lora_modules_to_save=["lm_head", "embed_tokens"], warmup_steps=0)
    project.run("train")
    project.run("merge-lora")
    expected = judge.mean_loss(judge.load(tiny_model("llama"), project.output), rows).item()
    assert project.evaluate("--lora-model-dir", "out")["loss"] == pytest.approx(expected, rel=1e-5)
    assert not json.loads((project.output / "merged" / "config.json").read_text())["tie_word_embeddings"]
    resume = ["--auto-resume-from-checkpoints", "--lora-modules-to-save", "lm_head"]
    assert "`lora_modules_to_save`" in project.run("train", *resume, status=2).stderr
    assert "names `norm`" in project.run("plan", "--lora-modules-to-save", "norm", status=2).stderr


def test_checkpoints_that_would_be_lost_or_misread_are_refused(project, tiny_model):
    project.write_rows(tiny_models.token_rows(8))
    project.configure(tiny_model("llama"), **NO_ADAPTER, max_steps=3, save_steps=2, warmup_steps=0)
    project.run("train")
    assert "nothing to merge" in project.run("merge-lora", status=2).stderr
    assert "may move or remove it" in project.run("train", "--base-model", "out/checkpoint-2", status=2).stderr

    for name in ("manifest.json", "optimizer.safetensors"):  # Now it is as another trainer's.
        (project.output / "checkpoint-2" / name).unlink()
    resume = ["--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again"]
    partly = project.run("train", *resume, "--unfrozen-parameters", "model.layers.1", status=2)
    assert "`model.embed_tokens.weight` differs from the base model's" in partly.stderr
    assert "another trainer wrote" in project.run("train", *resume).stderr
