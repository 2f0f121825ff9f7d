"""The keys that change training, through the whole program, and the JSON schema of all keys."""

import json
import shutil

import broken_runs
import jsonschema
import judge
import pytest
import tiny_models
import torch
import yaml
from program import ROOT, burnish


def test_three_steps_of_lora_plus_match_peft(project, tiny_model):
    judge.check_three_steps(project, tiny_model("qwen3"), loraplus_lr_ratio=16)


@pytest.mark.parametrize(
    ("key", "value", "others"),
    [
        ("loraplus_lr_ratio", 16, {"optimizer": "adamw_8bit"}),
        ("neftune_noise_alpha", 5, {}),
        ("cosine_min_lr_ratio", 0.1, {}),
        ("cosine_constant_lr_ratio", 0.8, {"cosine_min_lr_ratio": 0.1}),
        ("lr_quadratic_warmup", True, {}),
        ("sample_packing_sequentially", True, {}),
        ("group_by_length", True, {"sample_packing": False}),
        ("model_config", {"rope_scaling": None}, {}),
    ],
)
def test_a_key_changes_the_result_resumes_exactly_and_belongs_to_the_run(project, tiny_model, key, value, others):
    broken_runs.configure(project, tiny_model("llama"), max_steps=12, save_steps=5, **others, **{key: value})
    project.run("train")
    project.run("train", "--resume-from-checkpoint=out/checkpoint-5", "--output-dir=resumed")
    assert broken_runs.result(project.folder / "resumed") == broken_runs.result(project.output)

    project.run("train", f"--{key}=", "--output-dir=plain")
    assert broken_runs.result(project.folder / "plain")[0] != project.adapter_bytes()
    for options in (
        [f"--{key}=", "--resume-from-checkpoint=out/checkpoint-5"],
        ["--resume-from-checkpoint=plain/checkpoint-5"],
    ):
        assert f"`{key}` was" in project.run("train", *options, "--output-dir=other", status=2).stderr


@pytest.mark.parametrize(
    ("family", "changes"),
    [("llama", {"rope_theta": 50.0, "rope_scaling": None}), ("gemma3", {"max_position_embeddings": 64})],
)
def test_model_config_is_as_if_the_file_said_so_and_reaches_the_merged_model(project, tiny_model, family, changes):
    edited = shutil.copytree(tiny_model(family), project.folder / "edited")
    config = json.loads((edited / "config.json").read_text())
    config.get("text_config", config).update(changes)
    (edited / "config.json").write_text(json.dumps(config))
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(tiny_model(family), model_config=changes, max_steps=1)
    with torch.no_grad():
        assert project.evaluate()["loss"] == pytest.approx(judge.mean_loss(judge.load(edited), rows).item(), rel=1e-5)
    project.run("train")
    project.run("merge-lora")
    assert json.loads((project.output / "merged" / "config.json").read_text()) == config


def test_preprocess_gives_a_new_token_the_next_id(project, tiny_model):
    project.write_rows([{"text": "<turn><new>"}])
    project.configure(tiny_model("qwen2"), tokens=["<turn>", "<new>"], resize_token_embeddings_to_32x=True)
    project.run("preprocess", "--dump", "dump.jsonl")
    assert project.dumped()[0]["input_ids"] == [3, 512, 2]


@pytest.fixture(scope="module")
def schema():
    document = json.loads(burnish("keys", "--json-schema").stdout)
    jsonschema.Draft7Validator.check_schema(document)
    return jsonschema.Draft7Validator(document)


def test_the_schema_takes_the_examples(schema):
    examples = list(ROOT.glob("examples/*/*.yml"))
    assert examples
    for path in examples:
        schema.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("line", "is_valid"),
    [
        ("learning_rate: 2e-5", True),
        ("learning_rate: fast", False),
        ("lora_r: 0", False),
        ("lora_alfa: 16", False),
        ("bf16: auto", True),
        ("save_strategy: no", True),
        ("optimizer: muon", False),
        ("memory_limit: 10 GiB", True),
        ("mlflow_run_name: any", True),
        ("hub_model_id: any", True),
        ("hub_token: any", False),
        ("rl:", True),
        ("rl: dpo", True),
        ("rl: ppo", False),
        ("{rl: grpo, batch_size: 8, trl: {reward_funcs: [a.b]}, datasets: [{path: a, type: a.b}]}", True),
        ("{rl: grpo, batch_size: 8, trl: {reward_funcs: [a.b], sync_ref_model: true}}", False),
        ("tensor_parallel_size: 1", True),
        ("special_tokens: {pad_tokn: a}", False),
        ("datasets: [{path: a, type: chat_template, train_on_eos: last}]", True),
        ("datasets: [{path: a, type: chat_template, train_on_eos: first}]", False),
        ("datasets: [{path: a, type: {format: b}}]", True),
        ("datasets: [{path: a, type: {formats: b}}]", False),
    ],
)
def test_the_schema_and_the_program_agree(project, tiny_model, schema, line, is_valid):
    config = {"base_model": str(tiny_model("qwen2")), "device": "cpu", "adapter": "lora", "lora_target_linear": True}
    config |= {"lora_r": 8, "lora_alpha": 8} | yaml.safe_load(line)
    (project.folder / "run.yml").write_text(json.dumps(config))
    project.run("plan", status=0 if is_valid else 2)
    assert schema.is_valid(config) == is_valid


def test_help_lists_the_keys():
    assert "--neftune-noise-alpha             NEFTune: the size" in burnish("train", "--help").stdout
