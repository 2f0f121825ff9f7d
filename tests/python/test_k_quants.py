"""A k-quant has the types that llama-quantize chooses, and values at least as close to the model's."""

import judge
import llama_cpp
import numpy
import pytest
import tiny_models
from safetensors.torch import load_file, save_file
from test_export import GPT_OSS, LFM2, PHI3, QWEN3_MOE, as_trained, error_of, make_model

pytestmark = llama_cpp.needed

ERRORS = {"q6_k": 0.12, "q5_k_m": 0.25, "q4_k_m": 0.45}  # Of the logits' norm, in a model of random weights.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "initializer_range": 0.04}
DEEP = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
FAMILIES = {
    "llama": {"model_type": "llama", "num_hidden_layers": 9},
    "narrow": {"model_type": "llama", "hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 3},
    "llama-70b": {"model_type": "llama", "num_hidden_layers": 80} | DEEP,
    "qwen2-72b": {"model_type": "qwen2", "num_hidden_layers": 80} | DEEP,
    "phi3": PHI3 | WIDE | {"num_attention_heads": 4, "head_dim": 64, "partial_rotary_factor": 1.0},
    "eight-experts": QWEN3_MOE | WIDE,
    "gpt_oss": GPT_OSS | WIDE | {"num_local_experts": 4, "intermediate_size": 64},
    "qwen3_5_moe": tiny_models.MODELS["qwen3_5_moe"].config | WIDE | {"num_experts": 4, "num_hidden_layers": 4},
    "gemma4": tiny_models.GEMMA4_SMALL | WIDE | {"hidden_size_per_layer_input": 256},
    "gemma4_moe": tiny_models.GEMMA4_MOE | WIDE | {"num_experts": 4},
    "lfm2": LFM2 | WIDE | {"head_dim": 64},
    "glm4_moe_lite": tiny_models.MODELS["glm4_moe_lite"].config
    | WIDE
    | {"n_routed_experts": 4, "kv_lora_rank": 256, "head_dim": 32},
}


def export_all(project, *options):
    project.run("export", "--quantization", "bf16,Q6_K, q5_k_m,q4_k_m", *options)
    return {name: project.output / f"gguf/model-{name}.gguf" for name in ["bf16", *ERRORS]}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_tensor_has_the_type_that_llama_quantize_gives_it(project, family):
    config = FAMILIES[family]
    as_trained(project, make_model(project.folder / "model", WIDE | config))
    files = export_all(project)
    for name in ERRORS:
        ours = {tensor: kind for tensor, (kind, _) in llama_cpp.tensors(files[name]).items()}
        assert ours == llama_cpp.planned_types(files["bf16"], name)
    if config.get("num_hidden_layers") != 80:
        assert error_of(files["q4_k_m"], judge.load(project.output)) < ERRORS["q4_k_m"]


def test_every_type_is_as_exact_as_llama_quantizes_whatever_the_threads(project):
    config = WIDE | {"model_type": "llama", "intermediate_size": 1056, "num_hidden_layers": 3}
    as_trained(project, make_model(project.folder / "model", config))
    weights = {name: one.bfloat16() for name, one in load_file(project.output / "model.safetensors").items()}
    for name in ("embed_tokens", "layers.0.mlp.up_proj", "layers.2.self_attn.v_proj"):
        rows = weights[f"model.{name}.weight"]
        rows[0], rows[1], rows[2], rows[3] = 0, 0.05, -0.05, rows[3].abs()
        rows[4] *= 1e-30
        rows[5, 40] = 3
        rows[6, :32] *= 1e-4
    save_file(weights, project.output / "model.safetensors")
    alone = {name: file.read_bytes() for name, file in export_all(project, "--threads", 1).items()}
    files = export_all(project, "--threads", 3)
    assert alone == {name: file.read_bytes() for name, file in files.items()}

    exact, seen = llama_cpp.tensors(files["bf16"]), set()
    for name, limit in ERRORS.items():
        llama_cpp.run("quantize", files["bf16"], project.folder / "theirs.gguf", name, 1)
        theirs = llama_cpp.tensors(project.folder / "theirs.gguf")
        for tensor, (kind, values) in llama_cpp.tensors(files[name]).items():
            seen.add(kind)
            if not kind.endswith("_K"):
                assert numpy.array_equal(values, theirs[tensor][1])
                continue
            ours, their = ((one - exact[tensor][1]).reshape(-1, 256) for one in (values, theirs[tensor][1]))
            assert numpy.linalg.norm(ours) <= numpy.linalg.norm(their)
            assert (numpy.linalg.norm(ours, axis=1) <= 1.25 * numpy.linalg.norm(their, axis=1) + 1e-3).all()
        assert error_of(files[name], judge.load(project.output)) < limit
    assert seen == {"f32", "q4_K", "q5_K", "q6_K", "q5_0", "q5_1", "q8_0"}
