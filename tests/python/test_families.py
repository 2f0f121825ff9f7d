"""Configs mean to Burnish what they mean to transformers, and PEFT's adapters survive being read and saved."""

import json
import os
import subprocess
from pathlib import Path

import peft
import pytest
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
MODEL_PROBE = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")) / "bin" / "model_probe"
TINY = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
YARN = {"factor": 4.0, "original_max_position_embeddings": 32768}
FINE_YARN = {**YARN, "truncate": False, "beta_fast": 16, "beta_slow": 2, "mscale": 1.0, "mscale_all_dim": 0.5}


def probe(*arguments):
    result = subprocess.run([MODEL_PROBE, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "llama", "head_dim": 128, "rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
        {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"model_type": "mistral"},
        {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 2},
        {"model_type": "qwen3", "rope_theta": 1e6, "rope_scaling": {"rope_type": "yarn", **YARN}},
        {"model_type": "qwen3", "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e5, **FINE_YARN}},
        {"model_type": "qwen3_moe", "num_experts": 8, "use_sliding_window": True, "sliding_window": 5},
        {"model_type": "gpt_oss", "num_local_experts": 4},
        {"model_type": "phi3", "pad_token_id": 0, "partial_rotary_factor": 0.75},
        {"model_type": "smollm3", "pad_token_id": 0},
        {
            "model_type": "smollm3",
            "pad_token_id": 0,
            "no_rope_layers": [1, 0, 1, 1, 1, 0],
            "use_sliding_window": True,
            "sliding_window": 5,
        },
        {"model_type": "granite"},
        {"model_type": "mixtral"},
        {"model_type": "ministral3"},
        {
            "model_type": "olmo3",
            "rope_theta": 5e5,
            "rope_scaling": {"rope_type": "yarn", "attention_factor": 1.2, **YARN},
        },
        {"model_type": "gemma3_text"},
        {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_local_base_freq": 500.0},
        {
            "model_type": "gemma3_text",
            "query_pre_attn_scalar": 168,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ],
)
def test_attention_settings_equal_transformers(settings, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY | settings))
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    config.save_pretrained(tmp_path / "respelled")
    model = transformers.AutoModel.from_config(config)

    for folder in (tmp_path, tmp_path / "respelled"):
        for index, (ours, layer) in enumerate(zip(json.loads(probe(folder)), model.layers, strict=True)):
            attention = layer.self_attn
            kind = "" if hasattr(model.rotary_emb, "inv_freq") else f"{config.layer_types[index]}_"
            assert ours["window"] == getattr(attention, "sliding_window", getattr(config, "sliding_window", None))
            assert ours["scale"] == pytest.approx(attention.scaling)
            assert ours["rope_scale"] == pytest.approx(getattr(model.rotary_emb, f"{kind}attention_scaling"))
            frequencies = getattr(model.rotary_emb, f"{kind}inv_freq") * getattr(attention, "use_rope", 1)
            torch.testing.assert_close(torch.tensor(ours["frequencies"]), frequencies, rtol=1e-6, atol=0)


def tiny_config(model_type):
    if model_type != "gemma3":
        return transformers.AutoConfig.for_model(model_type, **TINY)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.Gemma3Config(
        text_config=TINY | {"head_dim": 8},
        vision_config=vision | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )


UNEVEN = {
    "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "up_proj", "down_proj"],
    "exclude_modules": ["1.self_attn.k_proj"],
    "layers_to_transform": [0, 1, 3, 4],
    "rank_pattern": {"v_proj": 2},
    "alpha_pattern": {r"3\.mlp\..*": 3},
    "use_rslora": True,
}


@pytest.mark.parametrize("model_type", ["qwen2", "gemma3"])
@pytest.mark.parametrize(
    ("settings", "dtype"),
    [({"target_modules": "all-linear"}, torch.float16), (UNEVEN, torch.bfloat16)],
    ids=["all-linear", "uneven"],
)
def test_a_copied_adapter_gives_the_same_logits(model_type, settings, dtype, tmp_path):
    def base():
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype=torch.float32)

    def logits(model):
        return model.eval()(input_ids=torch.tensor([[3, 14, 15, 9, 26]])).logits

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(tiny_config(model_type))
    model.to(dtype).save_pretrained(tmp_path / "base", max_shard_size="10KB")
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=6, init_lora_weights=False, **settings)
    peft.get_peft_model(base(), config).to(dtype).save_pretrained(tmp_path / "theirs")

    probe(tmp_path / "base", tmp_path / "theirs", tmp_path / "ours")

    theirs, ours = (logits(peft.PeftModel.from_pretrained(base(), tmp_path / name)) for name in ("theirs", "ours"))
    assert torch.equal(ours, theirs)
    assert not torch.allclose(ours, logits(base()), atol=1e-3)
