"""The example configs for supervised methods, each on a tiny model of its family."""

import os

import pytest
from program import ROOT, burnish

FAMILIES = {"gpt-oss": "gpt_oss", "qwen3-moe": "qwen3_moe"}
EXAMPLES = [path for folder in ("experts", "methods") for path in sorted((ROOT / "examples" / folder).glob("*.yml"))]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_lowers_the_held_out_loss(project, tiny_model, example):
    model = tiny_model(FAMILIES.get(example.stem, "llama"))
    device = os.environ.get("BURNISH_TEST_DEVICE", "cpu")
    result = burnish(
        "train", example, "--base-model", model, "--output-dir", project.output, "--device", device, cwd=ROOT
    )
    notices = [line for line in result.stderr.splitlines() if line.startswith("note:") and "vLLM" not in line]
    assert len(notices) == (example.stem == "new-tokens")
    assert ("vLLM" in result.stderr) == (example.stem in ("dora", "new-tokens"))
    before, after = project.logged("eval_loss")
    assert after < before
