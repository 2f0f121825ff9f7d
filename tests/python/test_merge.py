"""A merged model is what PEFT makes of the base and the adapter."""

import json
import math
import resource
import shutil
import struct
import subprocess

import judge
import pytest
import tiny_models
import torch
from peft import LoraConfig, get_peft_model
from program import PROGRAM
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

TOKENS = torch.tensor([[3, 14, 159, 26, 53, 58, 97, 93, 238, 46, 264, 33]])
ADAPTER = "adapter_model.safetensors"


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=TOKENS).logits


def fp32_copy(source, folder):
    judge.load(source).save_pretrained(folder, max_shard_size="400KB")
    tiny_models.tokenizer().save_pretrained(folder)
    return folder


def save_adapter(model, folder, **settings):
    """A random one. Returns the adapted model."""
    torch.manual_seed(2)
    config = LoraConfig(
        **{"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings
    )
    model = get_peft_model(model, config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.03 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def merge(project, base, status=0, **settings):
    project.configure(base, lora_model_dir="adapter", **settings)
    return project.run("merge-lora", status=status)


def change_adapter(project, change):
    path = project.folder / "adapter" / ADAPTER
    save_file({name: tensor.clone() for name, tensor in change(load_file(path)).items()}, path)


def weight_map(folder):
    return json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]


def test_our_adapter_merges_into_the_same_shards_with_its_own_tokenizer(project, tiny_model):
    base = fp32_copy(tiny_model("gemma3"), project.folder / "base")
    (base / "preprocessor_config.json").write_text('{"size": 8}')
    project.write_rows(tiny_models.token_rows(4))
    project.configure(base, learning_rate=1e-2, chat_template="chatml")
    project.run("train")
    project.run("merge-lora", "--device", "cuda")

    merged = project.output / "merged"
    expected = logits(judge.load(base, project.output))
    torch.testing.assert_close(logits(judge.load(merged)), expected, rtol=0, atol=1e-4)
    assert not torch.allclose(logits(judge.load(base)), expected, atol=1e-2)
    assert weight_map(merged) == weight_map(base)
    assert (merged / "preprocessor_config.json").read_text() == '{"size": 8}'
    assert "<|im_start|>" in (merged / "chat_template.jinja").read_text()


def test_a_merged_phi_names_no_python_files(project, tiny_model):
    base = fp32_copy(tiny_model("phi3"), project.folder / "base")
    adapted = save_adapter(judge.load(base), project.folder / "adapter")
    code = {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | code))
    merge(project, base)
    assert "auto_map" not in json.loads((project.output / "merged" / "config.json").read_text())
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)


def test_named_templates_come_with_the_bases_tokenizer_and_go_with_it(project, tiny_model):
    base = fp32_copy(tiny_model("qwen2"), project.folder / "base")
    (base / "additional_chat_templates").mkdir()
    (base / "additional_chat_templates" / "tool_use.jinja").write_text("{{ tools }}")
    save_adapter(judge.load(base), project.folder / "adapter")
    merge(project, base)
    expected = {"default": tiny_models.CHAT_TEMPLATE, "tool_use": "{{ tools }}"}
    assert AutoTokenizer.from_pretrained(project.output / "merged").chat_template == expected

    tiny_models.tokenizer().save_pretrained(project.folder / "adapter")
    merge(project, base)
    assert AutoTokenizer.from_pretrained(project.output / "merged").chat_template == tiny_models.CHAT_TEMPLATE


@pytest.mark.parametrize(
    ("family", "settings", "tied"),
    [
        ("qwen2", {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 3}}, False),
        ("qwen2", {"modules_to_save": ["lm_head", "norm", "0.self_attn.q_proj"]}, False),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}, False),
        ("llama", {"modules_to_save": ["embed_tokens"]}, False),
        ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, True),
        ("llama", {"target_modules": ["q_proj", "lm_head"]}, False),
        ("gemma3", {"modules_to_save": ["embed_tokens", "lm_head"], "rank_pattern": {"fc1": 2}}, False),
    ],
    ids=["uneven", "saved-modules", "untied", "embedding-alone", "kept-tied", "adapted-head", "multimodal"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pefts_adapters_merge_to_pefts_logits(project, tiny_model, family, settings, tied):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    adapted = save_adapter(judge.load(base), project.folder / "adapter", **settings)
    merge(project, base)
    merged = judge.load(project.output / "merged")
    torch.testing.assert_close(logits(merged), logits(adapted), rtol=0, atol=1e-4)
    assert merged.config.tie_word_embeddings == tied


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lfm2s_own_name_for_a_tied_head_does_not_tie_it_again(project, tiny_model):
    base = fp32_copy(tiny_model("lfm2"), project.folder / "base")
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"tie_embedding": True}))
    save_adapter(judge.load(base), project.folder / "adapter", target_modules=["w1"], modules_to_save=["lm_head"])
    merge(project, base)
    assert not judge.load(project.output / "merged").config.tie_word_embeddings


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_grown_vocabulary_is_kept(project, tiny_model):
    base = fp32_copy(tiny_model("llama"), project.folder / "base")
    model = judge.load(base)
    model.resize_token_embeddings(tiny_models.VOCABULARY + 3, mean_resizing=False)
    adapted = save_adapter(model, project.folder / "adapter", modules_to_save=["embed_tokens", "lm_head"])
    merge(project, base)
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "vision"),
    [
        ("model.language_model.", "model.vision_tower."),
        ("model.language_model.", "model.vision_tower.vision_model."),
        ("language_model.model.", "vision_tower.vision_model."),
        ("model.", "vision_tower.vision_model."),
    ],
)
def test_gemma_3_merges_under_every_prefix_with_its_vision_tower(project, tiny_model, text, vision):
    base = fp32_copy(tiny_model("gemma3"), project.folder / "base")
    adapted = save_adapter(judge.load(base), project.folder / "adapter", target_modules=["q_proj", "up_proj", "fc2"])
    assert any("vision_tower" in name for name in load_file(project.folder / "adapter" / ADAPTER))

    def renamed(name):
        return name.replace("model.language_model.", text).replace("model.vision_tower.", vision)

    change_adapter(project, lambda tensors: {renamed(name): tensor for name, tensor in tensors.items()})
    merge(project, base)
    expected = adapted.merge_and_unload().state_dict()
    torch.testing.assert_close(judge.load(project.output / "merged").state_dict(), expected)


def test_training_on_never_loses_a_change_to_the_vision_tower(project, tiny_model):
    base = fp32_copy(tiny_model("gemma3"), project.folder / "base")
    save_adapter(judge.load(base), project.folder / "adapter", target_modules=["q_proj", "fc2"])
    project.write_rows(tiny_models.token_rows(2))
    project.configure(base, lora_model_dir="adapter")
    assert "run `burnish merge-lora`" in project.run("train", status=2).stderr
    project.run("merge-lora")
    project.run("train", "--base-model", "out/merged", "--lora-model-dir=", "--output-dir", "from-merged")

    def as_after_text(name, tensor):
        return torch.zeros_like(tensor) if "vision_tower" in name and "lora_B" in name else tensor

    change_adapter(project, lambda tensors: {name: as_after_text(name, tensor) for name, tensor in tensors.items()})
    project.run("train")


def test_a_16_bit_base_keeps_its_type_and_replaces_an_earlier_merge(project, tiny_model):
    for family, dtype in (("llama", torch.bfloat16), ("mistral", torch.float16)):  # One file, then shards.
        adapted = save_adapter(judge.load(tiny_model(family)), project.folder / "adapter")
        merge(project, tiny_model(family))
        (project.output / "merged" / f"{family}.txt").write_text("mine")
        ours = judge.load(project.output / "merged", dtype="auto").state_dict()
        for name, weight in adapted.merge_and_unload().state_dict().items():
            assert ours[name].dtype == dtype
            assert (ours[name] != weight.to(dtype)).float().mean() < 1e-3, name  # Only where fp32's own sums differ.
    assert (project.output / "merged" / "llama.txt").exists()


def test_a_faulty_adapter_is_refused_and_the_earlier_merge_stays(project, tiny_model):
    base = tiny_model("qwen2")
    save_adapter(judge.load(base), project.folder / "adapter")
    whole = load_file(shutil.copy(project.folder / "adapter" / ADAPTER, project.folder))
    merge(project, base)
    before = {path: path.read_bytes() for path in (project.output / "merged").iterdir()}

    a, b = (f"base_model.model.model.layers.1.mlp.up_proj.lora_{half}.weight" for half in "AB")
    for damage, message in [
        ({b: None}, "lacks half"),
        ({a: None, b: None}, "lacks the adapter"),
        ({a: whole[a][:2]}, "rank 4"),
        ({b: whole[b][:100]}, "as if it had shape"),
        ({b: whole[b] * math.nan}, "NaN"),
        ({b: whole[b].int()}, "I32"),
        ({"base_model.model.score.weight": whole[a]}, "no place"),
        ({"base_model.model.lm_head.weight": torch.zeros(600, 128)}, "save both"),
    ]:
        tensors = {name: tensor.clone() for name, tensor in (whole | damage).items() if tensor is not None}
        save_file(tensors, project.folder / "adapter" / ADAPTER)
        assert message in merge(project, base, status=2).stderr
    save_file(whole, project.folder / "adapter" / ADAPTER)
    config = json.loads((project.folder / "adapter" / "adapter_config.json").read_text())
    (project.folder / "adapter" / "adapter_config.json").write_text(json.dumps(config | {"modules_to_save": ["norm"]}))
    assert "holds nothing of it" in merge(project, base).stderr
    assert "trained on an unquantised base" in merge(project, base, status=2, merge_base="quantized").stderr
    assert "own folder" in merge(project, project.output / "merged", status=2).stderr
    assert {path: path.read_bytes() for path in (project.output / "merged").iterdir()} == before


def write_zeros(path, shapes):
    """A sparse file of bf16 tensors."""
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    return end


def test_a_model_of_1_gb_merges_in_256_mb_of_heap(project):
    base = project.folder / "base"
    sizes = {"vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 65536, "num_hidden_layers": 1}
    config = tiny_models.AutoConfig.for_model("llama", tie_word_embeddings=True, **sizes)
    config.save_pretrained(base)
    with torch.device("meta"):
        model = tiny_models.AutoModelForCausalLM.from_config(config)
    assert write_zeros(base / "model.safetensors", {n: list(p.shape) for n, p in model.named_parameters()}) > 2**30

    name = "model.layers.0.mlp.up_proj"  # It alone takes 256 MiB.
    a, b = torch.randint(-3, 4, (8, 2048)).float(), torch.randint(-3, 4, (65536, 8)).float()
    LoraConfig(r=8, lora_alpha=8, target_modules=["up_proj"]).save_pretrained(project.output)
    halves = {f"base_model.model.{name}.lora_{half}.weight": value for half, value in (("A", a), ("B", b))}
    save_file(halves, project.output / ADAPTER)
    project.configure(base, adapter="qlora", merge_base="quantized", threads=4)

    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (256_000_000, 256_000_000))

    subprocess.run([PROGRAM, "merge-lora", "run.yml"], cwd=project.folder, preexec_fn=limit_heap, check=True)
    with safe_open(project.output / "merged" / "model.safetensors", "pt") as merged:
        assert torch.equal(merged.get_slice(f"{name}.weight")[::997].float(), b[::997] @ a)
    shutil.rmtree(project.output)
