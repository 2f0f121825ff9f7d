"""NF4 is bitsandbytes' own, as it computes on a CPU, and its checkpoints load.

Everything is equal bit for bit but the mean of a matrix's scales. Burnish rounds the exact mean, while PyTorch sums in
fp32 in an order that depends on the machine. In a large matrix the last bit or two can differ, and a rare scale then
gets the neighbouring code. On a GPU, bitsandbytes skips a rounding before it picks a scale's code, so there a few
scales in a thousand get the neighbouring code.
"""

import copy
import json
import shutil
import subprocess

import judge
import pytest
import tiny_models
import torch
from program import PROGRAM
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

bnb = pytest.importorskip("bitsandbytes.functional")
torch.compiler.set_stance("force_eager")  # Or it spends half a minute compiling its decoder for odd shapes.


def quantize(weight, folder):
    """Our parts of the weight, as bytes."""
    save_file({"w": weight}, folder / "weight")
    subprocess.run([PROGRAM.with_name("model_probe"), folder / "weight", folder / "parts"], check=True)
    return {name.removeprefix("w."): part for name, part in load_file(folder / "parts").items()}


def decode(codes, state):
    """As one row: with AVX-512, bitsandbytes takes wrong scales where a block runs on into the next row."""
    flat = copy.copy(state)
    flat.shape = torch.Size([1, state.shape.numel()])
    return bnb.dequantize_4bit(codes, flat).reshape(state.shape)


def assert_same_parts(ours, weight):
    codes, state = bnb.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    state.dtype = torch.float32
    theirs = state.as_dict() | {"codes": codes, "offset": state.offset, "decoded": decode(codes, state)}
    for name, part in ours.items():
        assert torch.equal(part, theirs[name].flatten().view(torch.uint8)), name


@pytest.mark.parametrize("shape", [(512, 1024), (192, 128), (37, 75), (1, 10)])
def test_every_byte_and_decoded_value_is_the_same(shape, tmp_path):
    """Sums of so few bf16 scales are exact in any order."""
    torch.manual_seed(0)
    weight = (0.02 * torch.randn(shape)).bfloat16()
    weight.view(-1)[64:128] = 0
    assert_same_parts(quantize(weight, tmp_path), weight)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_large_matrix_differs_only_by_the_rounding_of_its_mean_scale(dtype, tmp_path, monkeypatch):
    torch.manual_seed(0)
    weight = (0.02 * torch.randn(2048, 4096) * torch.randn(2048, 1).exp()).to(dtype)
    ours = quantize(weight, tmp_path)
    _, state = bnb.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    assert ours["offset"].view(torch.float32).item() == pytest.approx(state.offset.item(), rel=2**-22)

    monkeypatch.setattr(torch.Tensor, "mean", lambda scales: (scales.double().sum() / scales.numel()).float())
    assert_same_parts(ours, weight)


def save_quantized(source, folder, block_size=64, **settings):
    """Has transformers and bitsandbytes write a checkpoint. Returns the same model with its weights decoded."""
    config = BitsAndBytesConfig(load_in_4bit=True, **settings)
    model = AutoModelForCausalLM.from_pretrained(source, quantization_config=config, dtype=torch.float32)
    decoded = judge.load(source)
    for name, weight in model.named_parameters():
        if state := getattr(weight, "quant_state", None):
            if block_size != 64:
                weight.data, weight.quant_state = bnb.quantize_4bit(
                    decoded.get_parameter(name).data, blocksize=block_size, quant_type=state.quant_type
                )
            decoded.get_parameter(name).data = decode(weight.data, weight.quant_state)
    model.save_pretrained(folder)
    tiny_models.tokenizer().save_pretrained(folder)
    return decoded


NF4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma3", NF4),
        ("qwen2", NF4 | {"bnb_4bit_quant_storage": "bfloat16"}),
        ("qwen3", NF4 | {"llm_int8_skip_modules": ["model.layers.1.mlp", "k_proj"]}),  # This quantises the head.
        ("llama", {"bnb_4bit_quant_type": "fp4", "block_size": 256}),
    ],
    ids=["multimodal", "labelled-bf16", "skipped-modules", "fp4-in-larger-blocks"],
)
def test_a_ready_made_checkpoint_evaluates_trains_and_merges(project, tiny_model, family, settings):
    base = project.folder / "base"
    decoded = save_quantized(tiny_model(family), base, **settings)
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(base, learning_rate=1e-2)
    with torch.no_grad():
        assert project.evaluate()["loss"] == pytest.approx(judge.mean_loss(decoded, rows).item(), rel=1e-5)

    project.run("train")
    project.run("merge-lora")
    decoded.save_pretrained(project.folder / "decoded")
    expected = judge.load(project.folder / "decoded", project.output).merge_and_unload()
    torch.testing.assert_close(judge.load(project.output / "merged").state_dict(), expected.state_dict())


def test_the_plan_for_a_ready_made_checkpoint_needs_only_its_config(project, tiny_model):
    def weight_bytes(quantization, **settings):
        config = json.loads((tiny_model("qwen2") / "config.json").read_text())
        (project.folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
        project.configure(project.folder, **settings)
        return json.loads(project.run("plan", "--json").stdout)["parts"]["weights"]

    config = BitsAndBytesConfig(load_in_4bit=True, **NF4).to_dict()
    assert weight_bytes(config) == weight_bytes(None, adapter="qlora")
    assert weight_bytes(config) < weight_bytes(config | {"llm_int8_skip_modules": ["1.mlp"]}) < weight_bytes(None)


def test_a_damaged_checkpoint_is_refused_by_name(project, tiny_model):
    base = project.folder / "base"
    save_quantized(tiny_model("qwen2"), base, **NF4)
    project.write_rows(tiny_models.token_rows(2))
    project.configure(base)
    whole = load_file(shutil.copy(base / "model.safetensors", project.folder))
    name = "model.layers.1.mlp.up_proj.weight"
    state_name = f"{name}.quant_state.bitsandbytes__nf4"
    state = json.loads(bytes(whole[state_name].tolist()))

    damages = [{part: tensor[:-1].clone()} for part, tensor in whole.items() if part.startswith(name)]
    damages += [{part: None} for part in whole if part.startswith(name)]
    for change in ({"shape": [128, 192]}, {"shape": [1]}, {"blocksize": 48}, {"blocksize": 128}, {"dtype": "int8"}):
        damages.append({state_name: torch.tensor(list(json.dumps(state | change).encode()), dtype=torch.uint8)})
    for damage in damages:
        save_file(
            {key: value for key, value in (whole | damage).items() if value is not None}, base / "model.safetensors"
        )
        assert name in project.run("evaluate", status=2).stderr
