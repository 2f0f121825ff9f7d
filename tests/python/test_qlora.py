"""Training on a quantised base. These need neither bitsandbytes nor a network; BURNISH_TEST_DEVICE picks the device."""

import json
import os
import shutil
import statistics

import judge
import pytest
import tiny_models
import torch
from program import ROOT, burnish

DEVICE = os.environ.get("BURNISH_TEST_DEVICE", "cpu")
EXAMPLE = ROOT / "examples" / "gemma3-27b-qlora"
NF4 = {"adapter": "qlora"}
PLAIN_SCALES = NF4 | {"bnb_config_kwargs": {"bnb_4bit_use_double_quant": False}}
EIGHT_BITS = {"load_in_8bit": True}


def decoded_model(project, folder, quantization):
    """Merges an adapter that has learned nothing into the quantised weights."""
    project.write_rows(tiny_models.token_rows(1))
    project.configure(folder, learning_rate=0, output_dir="zero", **quantization)
    project.run("train")
    project.run("merge-lora")
    return project.folder / "zero" / "merged"


@pytest.mark.parametrize(
    ("family", "quantization", "error"),
    [("gemma3_text", NF4, 0.092), ("qwen2", PLAIN_SCALES, 0.092), ("qwen2", EIGHT_BITS, 0.0059)],
    ids=["nf4", "plain-scales", "8-bit"],
)
def test_three_steps_match_peft_on_the_decoded_weights(project, tiny_model, family, quantization, error):
    folder = tiny_model(family)
    decoded = decoded_model(project, folder, quantization)
    original = judge.load(folder).state_dict()
    for name, weight in judge.load(decoded).state_dict().items():
        expected = error if name.endswith("_proj.weight") else 0  # The format's relative error on normal values.
        assert ((weight - original[name]).norm() / weight.norm()).item() == pytest.approx(expected, rel=0.05), name

    judge.check_three_steps(project, decoded, base_model=str(folder), device=DEVICE, **quantization)


def test_a_bf16_run_with_8_bit_state_follows_pefts_loss_curve(project, tiny_model):
    folder = tiny_model("gemma3_text")
    settings = {"device": DEVICE, "bf16": True, "optimizer": "adamw_bnb_8bit", "learning_rate": 3e-3} | NF4
    log = judge.train_both(project, decoded_model(project, folder, NF4), steps=24, base_model=str(folder), **settings)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=2e-2)
    assert statistics.mean(log["loss"][-4:]) < 0.92 * statistics.mean(log["loss"][:4])


def test_the_example_trains_saves_and_merges_with_only_its_paths_changed(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model("gemma3"), tmp_path / "model")
    tiny_models.tokenizer("<eos>", "<unk>", "<start_of_turn>", "<end_of_turn>").save_pretrained(model)
    words = " ".join(tiny_models.paragraphs()).split()
    rows = [{"instruction": " ".join(words[i : i + 8]), "output": " ".join(words[i + 8 : i + 30])} for i in range(150)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    folder = shutil.copytree(EXAMPLE, tmp_path / "run")

    paths = ["--base-model", model, "--datasets.0.path", tmp_path / "rows.jsonl"]
    burnish("train", "config.yml", *paths, cwd=folder)
    burnish("merge-lora", "config.yml", *paths, "--merge-base", "original", cwd=folder)

    ours = judge.load(folder / "lora-out" / "merged", dtype=torch.bfloat16).state_dict()
    expected = judge.load(model, folder / "lora-out").merge_and_unload().bfloat16().state_dict()
    torch.testing.assert_close(ours, expected, rtol=2**-7, atol=1e-9)
    assert any(
        not torch.equal(ours[name], weight.bfloat16()) for name, weight in judge.load(model).state_dict().items()
    )


def test_the_example_fits_in_24_gib(tmp_path):
    text_config = json.loads((ROOT / "bench" / "shapes.json").read_text())["gemma-3-27b"]
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text_config}))
    options = ["--base-model", tmp_path, "--device", "cuda", "--memory-limit", "24GiB"]
    plan = json.loads(burnish("plan", "config.yml", *options, "--json", cwd=EXAMPLE).stdout)
    assert plan["trainable_parameters"] == 454_066_176
    assert plan["fits"] and sum(plan["parts"].values()) == plan["peak_bytes"] <= 24 * 2**30

    options[-1] = "21GiB"
    tight = burnish("plan", "config.yml", *options, cwd=EXAMPLE).stdout
    assert all(part in tight for part in ("It fits", "offloaded to the host", "MLPs in tiles"))
    unquantized = burnish("plan", "config.yml", *options, "--adapter=lora", "--no-load-in-4bit", cwd=EXAMPLE)
    assert "does not fit" in unquantized.stdout and "`load_in_4bit: true`" in unquantized.stderr
