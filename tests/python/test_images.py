"""Training on images, with transformers and PEFT as the judges of the towers, their adapters and what is saved."""

import json
import re
import shutil

import judge
import pytest
import tiny_vision
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from test_bitsandbytes import decode
from test_full_fine_tuning import NO_ADAPTER, tensors_in
from test_preference import PLAIN_DESCENT

ADAPTER = "adapter_model.safetensors"
TOWER = re.compile("visual|vision|projector")
STEPS = 2
RATE = 0.05
# A question, its answer, and the sizes of its pictures. Two rows have the same one.
ROWS = [
    ("the Work", "You may copy the Work", [(40, 24)]),
    ("any copy", "of the License", [(17, 50), (40, 24)]),
    ("and no picture", "in Source form", []),
]


def pictures_of(sizes):
    return [tiny_vision.picture(width, width, height) for width, height in sizes]


def files_of(project, sizes):
    return [tiny_vision.save_picture(project.folder / f"{size[0]}.png", size[0], *size).name for size in sizes]


def configure(project, folder, rows=ROWS, **changes):
    """Each step takes all the rows, and moves each value by about the rate times its gradient."""
    project.write_rows(
        {"messages": tiny_vision.chat(question, answer, len(sizes)), "images": files_of(project, sizes)}
        for question, answer, sizes in rows
    )
    settings = {
        "datasets": [{"path": "data.jsonl", "type": "chat_template"}],
        "sequence_len": 256,
        "micro_batch_size": len(rows),
        "max_steps": STEPS,
        "learning_rate": RATE,
        "lr_scheduler": "constant",
    }
    project.configure(folder, **PLAIN_DESCENT | settings | changes)


def answer_log_probs(model, folder, question, answer, sizes):
    """Of each token of the answer, and of its end."""
    given = tiny_vision.inputs(folder, tiny_vision.chat(question, answer, len(sizes)), pictures_of(sizes))
    count = len(tiny_vision.processor(folder).tokenizer.encode(answer)) + 1
    log_probs = tiny_vision.logits(model, given)[-count - 1 : -1].log_softmax(-1)
    return log_probs[range(count), given["input_ids"][0, -count:]]


def mean_loss(model, folder):
    return -torch.cat([answer_log_probs(model, folder, *row) for row in ROWS]).mean()


def check_log(project, model, loss_of):
    """Takes the same steps with `model`."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, RATE, betas=(0.0, 0.0), eps=1, weight_decay=0)
    for logged, logged_norm in zip(project.logged("loss"), project.logged("grad_norm"), strict=True):
        loss = loss_of(model)
        loss.backward()
        assert logged == pytest.approx(loss.item(), rel=1e-4)
        assert logged_norm == pytest.approx(torch.nn.utils.clip_grad_norm_(parameters, 1e30).item(), rel=1e-3)
        optimizer.step()
        optimizer.zero_grad()
    assert len(project.logged("loss")) == STEPS


def check_updates(start, expected, ours):
    """The second term is fp32's rounding of the values, for a bias on the keys, whose gradient is zero."""
    assert ours.keys() == expected.keys()
    for name, values in expected.items():
        assert (ours[name] - values).norm() <= 1e-3 * (values - start[name]).norm() + 2e-7 * values.norm(), name


def linear_modules(model, in_tower):
    names = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    names = [name for name in names if not name.endswith(("lm_head", "router.proj"))]
    return {name for name in names if bool(TOWER.search(name)) == in_tower}


def adapted_modules(folder):
    return {re.fullmatch(r"base_model\.model\.(.*)\.lora_.\.weight", name)[1] for name in load_file(folder / ADAPTER)}


def start_adapter(project, folder, with_tower=True, **options):
    """PEFT's, with a B that is not zero, so that A has a gradient in the first step."""
    torch.manual_seed(1)
    base = judge.load(folder)
    targets = linear_modules(base, False) | (linear_modules(base, True) if with_tower else set())
    settings = {"r": 4, "lora_alpha": 6, "task_type": "CAUSAL_LM", "target_modules": sorted(targets)}
    model = get_peft_model(base, LoraConfig(**settings | options))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    model.save_pretrained(project.folder / "start")
    return model


def check_adapter(project, model, loss_of):
    project.run("train")
    check_log(project, model, loss_of)
    model.save_pretrained(project.folder / "expected")
    check_updates(*(load_file(project.folder / name / ADAPTER) for name in ("start", "expected", "out")))


def fp32_copy(folder, copy, rename=lambda name: name):
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("model*.safetensors*"))
    tensors = {rename(name): tensor.float() for name, tensor in tensors_in(folder).items()}
    save_file(tensors, copy / "model.safetensors", {"format": "pt"})
    return copy


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_vl", "gemma3", "gemma4"])
def test_an_adapter_under_a_frozen_tower_matches_peft(project, vision_model, family):
    folder = vision_model(family)
    configure(project, folder, lora_model_dir="start")
    check_adapter(project, start_adapter(project, folder, with_tower=False), lambda model: mean_loss(model, folder))


@pytest.mark.parametrize("family", tiny_vision.MODELS)
def test_an_adapted_tower_matches_peft(project, vision_model, family):
    folder = vision_model(family)
    options = {"use_dora": True} if family == "gemma4" else {"rank_pattern": {"qkv": 2}}
    if family == "qwen3_vl_moe":
        options |= {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"], "rank_pattern": {}}
    configure(project, folder, lora_model_dir="start")
    check_adapter(project, start_adapter(project, folder, **options), lambda model: mean_loss(model, folder))


@pytest.mark.parametrize(
    ("family", "settings", "trained"),
    [
        *(
            (family, {"finetune_vision_layers": True}, ".")
            for family in ("qwen3_vl_moe", "gemma3", "gemma4", "gemma4_moe", "gemma4_unified")
        ),
        ("qwen3_vl", {}, judge.TEXT_MODEL),
        ("qwen3_5", {"unfrozen_parameters": ["^visual.merger.*"]}, r"model\.visual\.merger"),
    ],
)
def test_full_fine_tuning_matches_transformers(project, vision_model, family, settings, trained):
    folder = vision_model(family)
    configure(project, folder, **NO_ADAPTER, **settings)
    project.run("train")
    model = judge.load(folder)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        parameter.requires_grad = bool(re.match(trained, name))
    check_log(project, model, lambda model: mean_loss(model, folder))
    check_updates(start, model.state_dict(), judge.load(project.output).state_dict())
    shapes = [{name: one.shape for name, one in tensors_in(path).items()} for path in (project.output, folder)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_dpo_matches_peft(project, vision_model, family):
    folder = vision_model(family)
    worse = "without any warranty"
    configure(project, folder, lora_model_dir="start", rl="dpo", dpo_beta=0.2, datasets=[{"path": "data.jsonl"}])
    project.write_rows(
        {
            "prompt": tiny_vision.chat(question, images=len(sizes)),
            "chosen": tiny_vision.chat(question, answer)[1:],
            "rejected": tiny_vision.chat(question, worse)[1:],
            "images": files_of(project, sizes),
        }
        for question, answer, sizes in ROWS
    )

    def margins(model):
        def score(question, answer, sizes):
            return answer_log_probs(model, folder, question, answer, sizes).sum()

        return torch.stack([score(*row) - score(row[0], worse, row[2]) for row in ROWS])

    model = start_adapter(project, folder)
    reference = margins(model).detach()
    check_adapter(project, model, lambda one: -torch.nn.functional.logsigmoid(0.2 * (margins(one) - reference)).mean())


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4_moe"])
def test_packing_changes_no_result(project, vision_model, family):
    configure(project, vision_model(family), finetune_vision_layers=True, sample_packing=False)
    project.run("train")
    losses, unpacked = project.logged("loss"), load_file(project.output / ADAPTER)
    project.reconfigure(sample_packing=True, sequence_len=512, micro_batch_size=1)
    project.run("train")
    assert project.logged("loss") == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(load_file(project.output / ADAPTER), unpacked, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_5", {}),
        ("gemma4", {"finetune_vision_layers": True, "lora_dropout": 0.1}),
        ("gemma3", NO_ADAPTER | {"finetune_vision_layers": True, "bf16": True, "reference_ops": "all"}),
    ],
    ids=["frozen", "adapted", "full"],
)
def test_a_run_resumes_to_the_same_bytes(project, vision_model, family, settings):
    steps = {"micro_batch_size": 1, "max_steps": 4, "save_steps": 2, "adam_beta1": 0.9, "adam_beta2": 0.99}
    configure(project, vision_model(family), **steps | settings)
    project.run("train")
    resume = ["--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again"]
    project.run("train", *resume)
    unbroken, resumed = (
        {path.name: path.read_bytes() for path in (project.folder / name).glob("*.safetensors")}
        for name in ("out", "again")
    )
    assert unbroken and resumed == unbroken

    flipped = "false" if "finetune_vision_layers" in settings else "true"
    assert " was " in project.run("train", *resume, "--finetune-vision-layers", flipped, status=2).stderr
    tiny_vision.save_picture(project.folder / "40.png", seed=0)  # Its tokens stay the same.
    assert "data" in project.run("train", *resume, status=2).stderr


@pytest.mark.parametrize("family", ["qwen3_vl_moe", "gemma3", "gemma4", "gemma4_unified"])
def test_a_new_adapter_loads_in_peft_and_merges_with_its_processor(project, vision_model, family):
    base = fp32_copy(vision_model(family), project.folder / "base")
    experts = ["experts.gate_up_proj", "experts.down_proj"] if family == "qwen3_vl_moe" else None
    configure(project, base, finetune_vision_layers=True, lora_target_parameters=experts)
    project.run("train")
    original = judge.load(base)
    adapted = {name for name in adapted_modules(project.output) if ".experts" not in name}
    assert adapted == linear_modules(original, False) | linear_modules(original, True)
    project.run("merge-lora")
    merged = project.output / "merged"
    loss = mean_loss(judge.load(base, project.output), project.output).item()
    assert loss < mean_loss(original, base).item() - 0.01
    assert mean_loss(judge.load(merged), merged).item() == pytest.approx(loss, rel=1e-5)
    assert project.evaluate()["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_result_keeps_the_sizes_that_its_images_had(project, vision_model):
    configure(project, vision_model("qwen3_vl"), processor_kwargs={"max_pixels": 512})
    project.run("train")
    loss = project.evaluate()["loss"]
    project.reconfigure(processor_kwargs=None)
    assert project.evaluate()["loss"] == loss
    project.run("merge-lora")
    for folder in (project.output, project.output / "merged"):
        assert mean_loss(judge.load(project.output / "merged"), folder).item() == pytest.approx(loss, rel=1e-4)
    card = (project.output / "README.md").read_text()
    assert "pipeline_tag: image-text-to-text" in card and "| Vision tower | Frozen |" in card
    names = {}
    exec(re.search("```python\n(.*?)```", card, re.S)[1].replace("path/to/this/folder", str(project.output)), names)
    assert isinstance(names["processor"], transformers.Qwen3VLProcessor)


@pytest.mark.parametrize(
    ("family", "settings", "adapted"),
    [
        ("gemma3", {"lora_target_modules": ["q_proj"]}, None),
        ("gemma3", {"lora_target_modules": ["q_proj"], "finetune_vision_layers": True}, "q_proj"),
        ("gemma3", {"lora_target_modules": ["q_proj", "fc1"]}, "fc1"),
        ("gemma3", {"lora_target_modules": r"vision_tower\.vision_model.*v_proj"}, "v_proj"),
        ("gemma3", {"lora_target_modules": r"(?!model\.vision_tower).*q_proj"}, None),
        ("gemma3", {"lora_target_modules": ".*(vision|language).*q_proj", "freeze_mm_modules": True}, None),
        ("gemma4", {"lora_target_modules": ["q_proj"], "finetune_vision_layers": True}, "q_proj.linear"),
        ("qwen3_vl", {"lora_target_modules": ["q_proj"], "finetune_vision_layers": True}, "."),
        ("qwen3_vl", {"lora_target_modules": ["q_proj", "qkv"], "peft_layers_to_transform": [1]}, r"\.1\.attn.qkv"),
    ],
)
def test_targets_reach_the_tower_only_on_request(project, vision_model, family, settings, adapted):
    configure(project, vision_model(family), ROWS[:1], lora_target_linear=None, max_steps=1, **settings)
    project.run("train")
    in_tower = linear_modules(judge.load(vision_model(family)), True)
    assert adapted_modules(project.output) & in_tower == {
        one for one in in_tower if adapted and re.search(adapted, one)
    }


def test_an_adapter_on_the_tower_alone_is_used_and_merged_under_old_names(project, vision_model):
    def as_before(name):
        return re.sub(r"(model\.)?vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name, count=1)

    folder = vision_model("gemma3")
    base = fp32_copy(folder, project.folder / "base", as_before)
    model = start_adapter(project, folder, target_modules=["fc1", "fc2"])
    tensors = load_file(project.folder / "start" / ADAPTER)
    save_file({as_before(name): tensor for name, tensor in tensors.items()}, project.folder / "start" / ADAPTER)
    configure(project, base, lora_model_dir="start")
    loss = mean_loss(model, folder).item()
    assert loss != pytest.approx(mean_loss(judge.load(folder), folder).item(), rel=1e-3)
    assert project.evaluate()["loss"] == pytest.approx(loss, rel=1e-5)
    project.run("merge-lora")
    assert mean_loss(judge.load(project.output / "merged"), folder).item() == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(("with_tower", "key"), [(True, "freeze_mm_modules"), (False, "finetune_vision_layers")])
def test_a_saved_adapter_cannot_overrule_what_the_config_says_of_the_tower(project, vision_model, with_tower, key):
    start_adapter(project, vision_model("qwen3_vl"), with_tower)
    configure(project, vision_model("qwen3_vl"), lora_model_dir="start", **{key: True})
    assert "the vision tower, but the config" in project.run("train", status=2).stderr


def test_a_tower_from_bitsandbytes_is_decoded(project, vision_model):
    folder, packed = vision_model("qwen3_vl"), project.folder / "packed"
    quantization = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    shutil.copytree(folder, packed, ignore=shutil.ignore_patterns("model*.safetensors*"))
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, quantization_config=quantization)
    model.save_pretrained(packed)
    assert "model.visual.merger.linear_fc1.weight.absmax" in tensors_in(packed)
    configure(project, packed, finetune_vision_layers=True)
    project.run("train")
    decoded = judge.load(folder)
    for name, weight in model.named_parameters():
        if hasattr(weight, "quant_state"):
            decoded.get_parameter(name).data = decode(weight.data, weight.quant_state).float()
    loss = mean_loss(decoded, folder).item()
    assert project.logged("loss")[0] == pytest.approx(loss, rel=1e-4)
    project.run("merge-lora")
    loss = mean_loss(judge.load(project.output / "merged"), folder).item()
    assert project.evaluate()["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_placeholder_that_was_never_learned_needs_no_row(project, vision_model):
    base = shutil.copytree(vision_model("gemma4"), project.folder / "base")
    weights = load_file(base / "model.safetensors")
    embedding = next(tensor for name, tensor in weights.items() if name.endswith("embed_tokens.weight"))
    embedding[json.loads((base / "config.json").read_text())["image_token_id"]] = 0
    save_file(weights, base / "model.safetensors")
    configure(project, base)
    assert "never learned" not in project.run("train").stderr
    assert not json.loads((project.output / "adapter_config.json").read_text()).get("trainable_token_indices")


def test_only_images_need_the_tower(project, vision_model):
    base = fp32_copy(vision_model("qwen3_vl"), project.folder / "base", lambda name: name.replace("pos_embed", "other"))
    configure(project, base)
    assert "lacks tensor `model.visual.pos_embed.weight`" in project.run("train", status=2).stderr
    configure(project, base, ROWS[2:])
    for option in (["--finetune-vision-layers"], ["--lora-target-modules", ".*qkv"]):
        assert "the training data has no images" in project.run("train", *option, status=2).stderr
    (base / "preprocessor_config.json").unlink()
    project.run("train")
    assert "images" not in json.loads((project.output / "manifest.json").read_text())["result"]


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"num_heads": 5}, "must divide the tower's width"),
        ({"deepstack_visual_indexes": [1, 0]}, "in rising order"),
        ({"hidden_act": "relu"}, "no kind of GELU"),
        ({"patch_size": 8}, "one of the processor is 8"),
        ({"depth": 10**6}, "`vision_config.depth`"),
    ],
)
def test_a_tower_that_would_compute_something_else_is_refused(project, vision_model, changes, says):
    base = shutil.copytree(vision_model("qwen3_vl"), project.folder / "base")
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"vision_config": config["vision_config"] | changes}))
    configure(project, base)
    assert says in project.run("train", status=2).stderr
