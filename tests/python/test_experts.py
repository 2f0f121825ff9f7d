"""gpt-oss and Qwen3-MoE, beyond the parity that every family is tested for."""

import json
import shutil

import judge
import pytest
import tiny_models
import torch
from safetensors.torch import load_file, save_file
from test_full_fine_tuning import NO_ADAPTER, check_three_steps, tensors_in
from test_merge import fp32_copy, logits, save_adapter
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

BOTH = ["experts.gate_up_proj", "experts.down_proj"]


def write_mxfp4(source, root, exponents=(119, 123)):
    """Writes gpt-oss with random MXFP4 experts, and the dense model that transformers decodes from them."""
    generator = torch.Generator().manual_seed(0)
    coded, dense = load_file(source / "model.safetensors"), load_file(source / "model.safetensors")
    for name in [name for name in coded if coded[name].dim() == 3]:
        experts, inputs, outputs = coded.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        blocks = coded[name + "_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8, generator=generator)
        scales = coded[name + "_scales"] = torch.randint(*exponents, shape, dtype=torch.uint8, generator=generator)
        dense[name] = convert_moe_packed_tensors(blocks, scales)
    for name, tensors in (("coded", coded), ("dense", dense)):
        shutil.copytree(source, root / name)
        save_file(tensors, root / name / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (root / "coded" / "config.json").write_text(json.dumps(config))
    return root / "coded", root / "dense"


@pytest.fixture
def mxfp4(project, tiny_model):
    return write_mxfp4(tiny_model("gpt_oss"), project.folder)


def loss_of(model, rows):
    with torch.no_grad():
        return judge.mean_loss(model, rows).item()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mxfp4_decodes_to_transformers_bits_at_every_exponent(project, tiny_model):
    coded, dense = write_mxfp4(tiny_model("gpt_oss"), project.folder, exponents=(0, 253))
    # Layer 1's experts are left alone, but an adapter on any makes the merged model hold all of them decoded.
    save_adapter(
        judge.load(dense), project.folder / "adapter", target_modules=[], target_parameters=["0.mlp.experts.down_proj"]
    )
    project.configure(coded, lora_model_dir="adapter")
    project.run("merge-lora")
    ours, theirs = tensors_in(project.output / "merged"), tensors_in(dense)
    assert ours.keys() == theirs.keys()
    for name in BOTH:
        name = "model.layers.1.mlp." + name
        assert torch.equal(ours[name].view(torch.int16), theirs[name].view(torch.int16))
    assert "quantization_config" not in json.loads((project.output / "merged" / "config.json").read_text())


def test_mxfp4_experts_train_as_their_dense_form_does_in_less_memory(project, mxfp4):
    coded, dense = mxfp4
    log = judge.train_both(project, dense, steps=3)
    project.run("train", "--base-model", coded)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=1e-4)
    assert project.logged("grad_norm") == pytest.approx(log["grad_norm"], rel=1e-3)
    weights = [
        json.loads(project.run("plan", "--json", "--base-model", one).stdout)["parts"]["weights"] for one in mxfp4
    ]
    values = 2 * 8 * 3 * 64 * 128
    assert weights[1] - weights[0] == values * (4 - 17 / 32)


def test_mxfp4_experts_stay_so_in_a_model_whose_other_weights_changed(project, mxfp4):
    coded, dense = mxfp4
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(coded, learning_rate=1e-2, warmup_steps=0)
    project.run("train")
    project.run("merge-lora")
    expected = loss_of(judge.load(dense, project.output), rows)
    assert project.evaluate("--base-model", "out/merged")["loss"] == pytest.approx(expected, rel=1e-4)

    project.configure(coded, **NO_ADAPTER, unfrozen_parameters=["model.layers.1.mlp.router"], output_dir="partly")
    project.run("train")
    base = tensors_in(coded)
    for folder in (project.output / "merged", project.folder / "partly"):
        assert json.loads((folder / "config.json").read_text())["quantization_config"] == {"quant_method": "mxfp4"}
        saved = tensors_in(folder)
        assert all(torch.equal(saved[name], base[name]) for name in base if ".experts." in name)


def test_full_fine_tuning_decodes_mxfp4_experts_and_resumes(project, mxfp4):
    coded, dense = mxfp4
    check_three_steps(project, dense, save_steps=2)
    expected = tensors_in(project.output)
    project.run("train", "--base-model", coded, "--output-dir", "first")
    project.run(
        "train", "--base-model", coded, "--output-dir", "again", "--resume-from-checkpoint", "first/checkpoint-2"
    )
    for name in ("first", "again"):
        torch.testing.assert_close(tensors_in(project.folder / name), expected, rtol=0, atol=0)
    assert "quantization_config" not in json.loads((project.folder / "first" / "config.json").read_text())


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_moe"])
@pytest.mark.parametrize("targets", [BOTH, ["gate_up_proj"], ["1.mlp.experts.down_proj"]], ids=["both", "one", "layer"])
def test_our_adapters_on_experts_load_in_peft_and_merge_to_its_logits(project, tiny_model, family, targets):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(
        base, lora_r=3, lora_target_parameters=targets, lora_target_linear=targets == BOTH, learning_rate=1e-2
    )
    project.run("train")
    project.run("merge-lora")
    adapted = judge.load(base, project.output)
    assert project.evaluate("--lora-model-dir", "out")["loss"] == pytest.approx(loss_of(adapted, rows), rel=1e-5)
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)
    assert not torch.allclose(logits(judge.load(base)), logits(adapted), atol=1e-2)


def test_settings_that_pass_the_experts_by_are_noted(project, tiny_model):
    project.configure(tiny_model("qwen3_moe"), lora_target_modules="all-linear")
    assert "leaves out the experts" in project.run("plan").stderr
    project.configure(tiny_model("qwen3_moe"), lora_target_parameters=BOTH, peft_layers_to_transform=[0])
    assert "does not apply to the experts" in project.run("plan").stderr


def test_qwens_experts_load_as_one_tensor_too_and_with_normalised_weights(project, tiny_model):
    model = judge.load(tiny_model("qwen3_moe"))
    model.config.norm_topk_prob = True
    model.save_pretrained(project.folder / "base", save_original_format=False)
    tiny_models.tokenizer().save_pretrained(project.folder / "base")
    assert "model.layers.0.mlp.experts.gate_up_proj" in tensors_in(project.folder / "base")
    judge.check_three_steps(project, project.folder / "base")


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_moe", "mixtral"])
def test_quantised_experts_are_those_of_bitsandbytes(project, tiny_model, family):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(tiny_model(family), adapter="qlora", bnb_config_kwargs={"bnb_4bit_use_double_quant": False})
    assert "stay unquantised without `quantize_moe_experts: true`" in project.run("plan").stderr
    model = judge.load(tiny_model(family))
    for name, parameter in model.named_parameters():
        if name.endswith(("_proj", "_proj.weight")):
            parameter.data = dequantize_4bit(*quantize_4bit(parameter.data, blocksize=64, quant_type="nf4")).view_as(
                parameter
            )
    assert project.evaluate("--quantize-moe-experts")["loss"] == pytest.approx(loss_of(model, rows), rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"lora_target_modules": ["q_proj", "w1"]}, "For the experts, set `lora_target_parameters"),
        ({"lora_target_parameters": ["router.weight"]}, "names no matrix of this model's experts"),
        ({"lora_target_parameters": BOTH, "lora_dropout": 0.1}, "`lora_dropout`"),
        ({"lora_target_parameters": BOTH, "peft_use_dora": True}, "`peft_use_dora`"),
        ({"quantize_moe_experts": True}, "needs `load_in_4bit`"),
        ({"model_quantization_config": "FineGrainedFP8Config"}, "Mxfp4Config"),
    ],
)
def test_what_it_cannot_do_is_refused(project, tiny_model, settings, says):
    project.configure(tiny_model("gpt_oss"), **settings)
    assert says in project.run("plan", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda tensors, name: tensors.pop(name + "_scales"), "lacks tensor"),
        (lambda tensors, name: tensors.update({name + "_blocks": tensors[name + "_blocks"][:4]}), "calls for U8 [8,"),
        (lambda tensors, name: tensors.update({name + "_scales": tensors[name + "_scales"].float()}), "is F32"),
    ],
    ids=["missing", "short", "float"],
)
def test_damaged_mxfp4_is_refused(project, mxfp4, damage, says):
    tensors = load_file(mxfp4[0] / "model.safetensors")
    damage(tensors, "model.layers.1.mlp.experts.down_proj")
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, mxfp4[0] / "model.safetensors")
    project.write_rows(tiny_models.token_rows(4))
    project.configure(mxfp4[0])
    assert says in project.run("evaluate", status=2).stderr
