"""A model that is published in FP8 is the one that transformers gets by dequantising it."""

import json
import shutil

import judge
import llama_cpp
import pytest
import tiny_models
import torch
from safetensors.torch import load_file, save_file
from test_export import ERRORS, error_of, export

BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [32, 64]}
MATRICES = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
FULL = {"adapter": None, "lora_r": None, "lora_alpha": None, "lora_target_linear": None}


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "symmetric": True} | weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, "ignore": ["re:.*lm_head"]}


def encode(weight, block):
    """The codes, scales and values. The scales differ widely, and the last blocks may be partial."""
    grid = [-(-extent // size) for extent, size in zip(weight.shape[-2:], block, strict=True)]
    scales = (weight.abs().max() / 448 * (1 + 3 * torch.rand(*weight.shape[:-2], *grid))).bfloat16()
    spread = scales.float().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    spread = spread[..., : weight.shape[-2], : weight.shape[-1]]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def write(source, folder, quantization, block=None, **saving):
    """Writes the folders `fp8` and `decoded`. The keys' projection is left whole."""
    torch.manual_seed(0)
    coded, decoded = folder / "fp8", folder / "decoded"
    judge.load(source).save_pretrained(decoded, **saving)
    tiny_models.tokenizer().save_pretrained(decoded)
    shutil.copytree(decoded, coded)
    values = load_file(decoded / "model.safetensors")
    stored = dict(values)
    for name, weight in values.items():
        if not name.endswith(("proj.weight", "proj")) or "k_proj" in name or "vision" in name:
            continue
        sizes = block or quantization["weight_block_size"] or weight.shape[-2:]
        stored[name], scales, values[name] = encode(weight, sizes)
        ending = "_scale_inv" if quantization["quant_method"] == "fp8" else "_scale"
        stored[name + ending] = scales.float().squeeze() if quantization is MATRICES else scales
        if quantization is MATRICES:
            stored[name.replace(".weight", ".activation_scale")] = torch.tensor(0.5)
    save_file(values, decoded / "model.safetensors", {"format": "pt"})
    save_file(stored, coded / "model.safetensors", {"format": "pt"})
    config = json.loads((coded / "config.json").read_text())
    (coded / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    return coded, decoded


def weight_bytes(project):
    return json.loads(project.run("plan", "--json").stdout)["parts"]["weights"]


@pytest.mark.parametrize(
    ("family", "quantization", "options"),
    [
        ("qwen3_moe", BLOCKS, {}),
        ("qwen3_moe", BLOCKS, {"save_original_format": False}),
        ("mistral3", MATRICES, {}),
        ("qwen3", compressed(strategy="channel"), {"block": (1, 192 * 4)}),
        ("qwen3", compressed(strategy="block", block_structure=[128, 128]), {"block": (128, 128)}),
    ],
    ids=["each-expert", "fused-experts", "by-matrix", "by-row", "partial-blocks"],
)
def test_it_trains_and_merges_as_its_decoded_values_do(project, tiny_model, family, quantization, options):
    coded, decoded = write(tiny_model(family), project.folder, quantization, **options)
    if quantization["quant_method"] == "fp8" and "save_original_format" not in options:
        torch.testing.assert_close(judge.load(coded).state_dict(), judge.load(decoded).state_dict(), rtol=0, atol=0)
    project.write_rows(tiny_models.token_rows(4))
    project.configure(decoded, learning_rate=1e-2, output_dir="dense")
    project.run("train")
    dense_bytes = weight_bytes(project)
    project.configure(coded, learning_rate=1e-2)
    project.run("train")
    assert weight_bytes(project) < 0.6 * dense_bytes
    adapters = (load_file(project.folder / name / "adapter_model.safetensors") for name in ("out", "dense"))
    torch.testing.assert_close(*adapters)

    project.run("merge-lora")
    merged = project.output / "merged"
    assert "quantization_config" not in json.loads((merged / "config.json").read_text())
    stored = load_file(merged / "model.safetensors")
    assert stored.keys() == load_file(decoded / "model.safetensors").keys()
    assert {one.dtype for name, one in stored.items() if "model.layers" in name and "down_proj" in name} == {
        torch.bfloat16
    }
    expected = judge.load(decoded, project.output).merge_and_unload()
    torch.testing.assert_close(judge.load(merged).state_dict(), expected.state_dict(), rtol=2**-8, atol=1e-6)


@pytest.fixture(scope="module")
def published(tmp_path_factory, tiny_model):
    return write(tiny_model("qwen3"), tmp_path_factory.mktemp("fp8"), BLOCKS)


@pytest.mark.parametrize("settings", [FULL, {"adapter": "qlora"}], ids=["full", "4-bit"])
def test_other_ways_to_hold_it_start_from_the_decoded_values(project, published, settings):
    project.write_rows(tiny_models.token_rows(4))
    results = []
    for folder in published:
        project.configure(folder, output_dir=folder.name, **settings)
        project.run("train")
        if settings is not FULL:
            project.run("merge-lora")
        results.append(judge.load(project.folder / folder.name / ("" if settings is FULL else "merged")).state_dict())
    torch.testing.assert_close(*results, rtol=0 if settings is FULL else 2**-8, atol=0)


def test_the_head_may_be_in_fp8_too(project, published):
    coded, decoded = (shutil.copytree(folder, project.folder / folder.name) for folder in published)
    codes, scales, values = encode(load_file(coded / "model.safetensors")["lm_head.weight"], (32, 64))
    heads = {coded: {"lm_head.weight": codes, "lm_head.weight_scale_inv": scales}, decoded: {"lm_head.weight": values}}
    project.write_rows(tiny_models.token_rows(4))
    losses = []
    for folder, head in heads.items():
        save_file(load_file(folder / "model.safetensors") | head, folder / "model.safetensors")
        project.configure(folder)
        project.run("train")
        losses.append(project.logged("loss"))
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_eight_bits_are_the_codes_that_it_has(project, published):
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(published[0], load_in_8bit=True, lora_target_linear=None, lora_target_modules=["q_proj"])
    project.run("train")
    project.run("merge-lora")
    name = "model.layers.1.mlp.up_proj.weight"
    merged, decoded = (load_file(folder / "model.safetensors") for folder in (project.output / "merged", published[1]))
    assert torch.equal(merged[name], decoded[name].bfloat16())
    with torch.no_grad():
        expected = judge.mean_loss(judge.load(project.output / "merged"), rows).item()
    assert project.evaluate()["loss"] == pytest.approx(expected, rel=1e-3)


@llama_cpp.needed
def test_it_is_exported_with_its_adapter(project, published):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(published[0], learning_rate=1e-2)
    project.run("train")
    model = judge.load(published[0], project.output)
    assert error_of(export(project, part="base"), model, "--lora", export(project, part="adapter")) < ERRORS["f16"]


def test_the_plan_needs_only_the_config_or_the_index(project, published):
    project.configure(published[0])
    exact = weight_bytes(project)
    folder = project.folder / "small-files"
    folder.mkdir()
    project.configure(folder)
    config = json.loads((published[0] / "config.json").read_text())

    def planned(quantization):
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
        return weight_bytes(project)

    assert planned(BLOCKS) < exact == planned(BLOCKS | {"modules_to_not_convert": ["k_proj"]})
    assert exact == planned(compressed(block_structure=[32, 64]) | {"ignore": ["re:.*k_proj$"]})
    places = dict.fromkeys(load_file(published[0] / "model.safetensors"), "model-1.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert planned(BLOCKS) == exact


def test_what_is_damaged_or_of_another_kind_is_refused_by_name(project, published):
    folder = shutil.copytree(published[0], project.folder / "model")
    project.write_rows(tiny_models.token_rows(2))
    project.configure(folder)
    whole = load_file(published[0] / "model.safetensors")
    name = "model.layers.1.mlp.up_proj.weight"
    scales = name + "_scale_inv"
    for damage in (
        {scales: None},
        {scales: whole[scales][:-1].clone()},
        {scales: whole[scales].flatten()},
        {scales: whole[scales].to(torch.uint8)},
        {name: whole[name].bfloat16()},
        {name: whole[name].to(torch.float8_e5m2)},
    ):
        save_file({key: one for key, one in (whole | damage).items() if one is not None}, folder / "model.safetensors")
        assert name in project.run("evaluate", status=2).stderr

    config = json.loads((folder / "config.json").read_text())
    for quantization, message in [
        (BLOCKS | {"fmt": "e5m2"}, "`quantization_config.fmt` is not e4m3"),
        (compressed(type="int"), "is not FP8 by block, row or matrix"),
        (compressed(num_bits=4), "is not FP8 by block, row or matrix"),
        (compressed() | {"transform_config": {"config_groups": {}}}, "rotates the weights"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
        assert message in project.run("plan", status=2).stderr


@pytest.mark.parametrize("settings", [{}, FULL], ids=["merged", "full"])
def test_gemma_4s_experts_come_one_by_one_and_are_saved_as_transformers_loads_them(project, tiny_model, settings):
    coded, decoded = write(tiny_model("gemma4_moe"), project.folder, compressed(strategy="channel"), block=(1, 1024))
    stored = load_file(coded / "model.safetensors")
    for name in [name for name in stored if ".experts." in name]:
        parent, _, last = name.rpartition(".")
        projections = ("gate", "up") if last.startswith("gate_up") else ("down",)
        ending = "weight_scale" if last.endswith("_scale") else "weight"
        for expert, matrix in enumerate(stored.pop(name)):
            for projection, piece in zip(projections, matrix.chunk(len(projections)), strict=True):
                stored[f"{parent}.{expert}.{projection}_proj.{ending}"] = piece.clone()
    save_file(stored, coded / "model.safetensors")
    project.write_rows(tiny_models.token_rows(4))
    results = []
    for folder in (coded, decoded):
        project.configure(folder, output_dir=f"from-{folder.name}", **settings)
        project.run("train")
        if settings is not FULL:
            project.run("merge-lora")
        result = project.folder / f"from-{folder.name}" / ("" if settings is FULL else "merged")
        results.append(load_file(result / "model.safetensors"))
    torch.testing.assert_close(*results, rtol=2**-8, atol=1e-5, check_dtype=False)
