"""What is particular to the families with other mixers, shared keys or shared experts. The tests that go through every
tiny model cover their training, generation and export."""

import json
import random
import shutil

import broken_runs
import judge
import pytest
import tiny_models
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from test_dora_and_tokens import configure_new_tokens
from test_full_fine_tuning import NO_ADAPTER, tensors_in
from test_merge import fp32_copy, logits, save_adapter
from test_qlora import NF4, decoded_model
from transformers import AutoModelForCausalLM


def adapted_modules(project):
    names = load_file(project.output / "adapter_model.safetensors")
    return {name.removeprefix("base_model.model.").partition(".lora_")[0] for name in names}


def add_tensors(folder, tensors):
    """To a model in one file."""
    save_file(load_file(folder / "model.safetensors") | tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("family", ["qwen3_5", "lfm2", "gemma4"])
def test_packed_samples_of_any_length_train_as_each_would_alone(project, tiny_model, family, monkeypatch):
    generator = random.Random(0)
    samples = [generator.choices(range(4, tiny_models.VOCABULARY), k=length) for length in (300, 2, 65, 3, 64, 129)]
    rows = [{"input_ids": ids, "labels": ids} for ids in samples]
    monkeypatch.setattr(tiny_models, "token_rows", lambda count: (2 * rows)[:count])
    judge.check_three_steps(project, tiny_model(family), sequence_len=512)


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "glm4_moe_lite"])
def test_qlora_matches_peft_on_the_decoded_weights(project, tiny_model, family):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    judge.check_three_steps(project, decoded_model(project, base, NF4), base_model=str(base), **NF4)


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "gemma4_moe", "lfm2_moe", "glm4_moe_lite"])
def test_lora_target_linear_reaches_every_mixer_and_resumes_and_merges(project, tiny_model, family):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    broken_runs.configure(project, base, max_steps=4, save_steps=2, warmup_steps=0, learning_rate=1e-2)
    project.run("train")
    linear = {name for name, module in judge.load(base).named_modules() if isinstance(module, torch.nn.Linear)}
    left_out = ["lm_head", "router.proj", "vision"] + [".mlp."] * (family == "glm4_moe_lite")
    assert adapted_modules(project) == {name for name in linear if not any(part in name for part in left_out)}

    project.run("train", "--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again")
    assert broken_runs.result(project.folder / "again") == broken_runs.result(project.output)

    project.run("merge-lora")
    expected = logits(judge.load(base, project.output))
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), expected, rtol=0, atol=1e-4)
    assert not torch.allclose(logits(judge.load(base)), expected, atol=1e-2)


def test_the_usual_targets_mean_what_peft_can_load(project, tiny_model):
    project.write_rows(tiny_models.token_rows(2))

    def train(family, *targets):
        project.configure(tiny_model(family), lora_target_linear=None, lora_target_modules=targets, output_dir=family)
        project.output = project.folder / family
        log = project.run("train").stderr
        assert isinstance(judge.load(tiny_model(family), project.output), PeftModel)  # It misses no tensor.
        return log, {name.split(".", 3)[-1] for name in adapted_modules(project)}

    log, modules = train("qwen3_5_moe", "q_proj", "down_proj")
    assert modules == {"self_attn.q_proj", "mlp.shared_expert.down_proj"}
    assert "1 of the 2 layers have `linear_attn.in_proj_qkv` in place of attention, and no adapter reaches it" in log
    assert train("glm4_moe_lite", "down_proj")[1] == {"mlp.experts"}
    log, modules = train("glm4_moe_lite", "q_proj", "v_proj")
    assert modules == {f"self_attn.{name}" for name in ("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj")}
    assert all(name in log for name in modules)
    assert train("lfm2", "o_proj", "up_proj")[1] == {"self_attn.out_proj", "feed_forward.w3"}


def test_chosen_layers_may_lack_some_of_the_targets(project, tiny_model):
    project.write_rows(tiny_models.token_rows(2))
    base = tiny_model("gemma4")
    project.configure(base, lora_target_linear=None, lora_target_modules=["k_proj"], peft_layers_to_transform=[3])
    assert "leaves out all that the targets match" in project.run("plan", status=2).stderr
    project.run("train", "--lora-target-modules", "[q_proj, k_proj]")
    assert adapted_modules(project) == {"model.language_model.layers.3.self_attn.q_proj"}
    assert isinstance(judge.load(base, project.output), PeftModel)


def test_merging_needs_a_row_in_both_of_gemma_4s_tables_and_skips_unused_keys(project, tiny_model):
    base = fp32_copy(tiny_model("gemma4"), project.folder / "base")
    (base / "video_preprocessor_config.json").write_text("{}")
    adapted = save_adapter(judge.load(base), project.folder / "adapter", target_modules=r".*language.*\.[qk]_proj")
    path = project.folder / "adapter/adapter_model.safetensors"
    tensors = load_file(path)
    prefix = "base_model.model.model.language_model"
    for name in ("lora_A", "lora_B"):
        tensors[f"{prefix}.layers.3.self_attn.k_proj.{name}.weight"] = torch.ones(4, 4)
    save_file(tensors, path)
    project.configure(base, lora_model_dir="adapter")
    project.run("merge-lora")
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)
    assert (project.output / "merged/video_preprocessor_config.json").exists()

    grown = torch.ones(520, adapted.get_input_embeddings().weight.shape[1])
    save_file(tensors | {f"{prefix}.embed_tokens.weight": grown, "base_model.model.lm_head.weight": 1 * grown}, path)
    assert "512 in `embed_tokens_per_layer`" in project.run("merge-lora", status=2).stderr


def test_an_adapter_of_qwens_text_class_applies_to_the_whole_model(project, tiny_model):
    base = fp32_copy(tiny_model("qwen3_5"), project.folder / "base")
    adapted = save_adapter(AutoModelForCausalLM.from_pretrained(base), project.folder / "adapter")
    rows = tiny_models.token_rows(2)
    project.write_rows(rows)
    project.configure(base, lora_model_dir="adapter")
    assert project.evaluate()["loss"] == pytest.approx(judge.mean_loss(adapted, rows).item(), rel=1e-5)
    project.run("merge-lora")
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_5_moe", "mtp.layers.0.self_attn.q_proj.weight"),
        ("glm4_moe_lite", "model.layers.2.eh_proj.weight"),
        ("gemma4", "model.language_model.layers.3.self_attn.k_proj.weight"),
    ],
)
def test_tensors_that_nothing_reads_are_kept_in_saved_models(project, tiny_model, family, name):
    base = project.folder / "base"
    judge.load(tiny_model(family)).save_pretrained(base)
    tiny_models.tokenizer().save_pretrained(base)
    unused = torch.randn(3, 5)
    add_tensors(base, {name: unused})
    project.write_rows(tiny_models.token_rows(1))
    project.configure(base)
    project.run("train")
    project.run("merge-lora")
    project.configure(base, **NO_ADAPTER, output_dir="full")
    project.run("train")
    for folder in (project.output / "merged", project.folder / "full"):
        assert torch.equal(tensors_in(folder)[name], unused)

    add_tensors(base, {"model.layers.7.self_attn.k_proj.weight": unused})
    assert "has no place" in project.run("train", "--output-dir", "other", status=2).stderr


def test_new_tokens_get_rows_in_both_of_gemma_4s_tables(project, tiny_model):
    base = fp32_copy(tiny_model("gemma4"), project.folder / "base")
    rows = configure_new_tokens(project, base)
    project.run("train")
    project.run("merge-lora")
    merged = judge.load(project.output / "merged")
    table = merged.model.language_model.embed_tokens_per_layer.weight
    torch.testing.assert_close(table[512:], table[:512].mean(0).expand(3, -1))
    assert project.evaluate()["loss"] == pytest.approx(judge.mean_loss(merged, rows).item(), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "changes", "says"),
    [
        ("qwen3_5_moe", {"linear_num_key_heads": 3}, "must divide the 4 value heads"),
        ("qwen3_5_moe", {"linear_conv_kernel_dim": 5}, "`linear_conv_kernel_dim`"),
        ("gemma4_moe", {"use_bidirectional_attention": "all"}, "applies to text too"),
        ("gemma4_moe", {"num_kv_shared_layers": 1}, "none that makes its keys"),
        ("gemma4_moe", {"per_layer_config": {"1": {"sliding_window": 3}}}, "cannot differ between the layers"),
        ("gemma4_moe", {"per_layer_config": {"2": {"head_dim": 8}}}, "names no layer"),
        ("gemma4_moe", {"top_k_experts": None}, "`enable_moe_block` needs it"),
        ("lfm2", {"conv_bias": True}, "`conv_bias`"),
        ("lfm2", {"layer_types": ["conv", "mamba2", "conv"]}, "supports full_attention and conv"),
        ("glm4_moe_lite", {"n_group": 2}, "chooses among all its experts"),
        ("glm4_moe_lite", {"v_head_dim": 32}, "keys and values are alike"),
    ],
)
def test_settings_that_it_would_compute_otherwise_are_refused(project, tiny_model, family, changes, says):
    base = shutil.copytree(tiny_model(family), project.folder / "base")
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | changes))
    project.configure(base)
    assert says in project.run("plan", status=2).stderr
