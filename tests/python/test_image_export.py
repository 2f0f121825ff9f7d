"""A model that was trained on images still sees them in transformers and in llama.cpp."""

import json
import shutil

import judge
import llama_cpp
import numpy as np
import pytest
import tiny_models
import tiny_vision
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from test_merge import save_adapter
from tiny_vision import chat, picture

QUESTION = "What is it?"
PROJECTOR = "mmproj-model.gguf"
TOWER_LAYERS = r".*vis(ual|ion).*\.(qkv|(linear_)?fc\d|(q|down)_proj\.linear|patch_dense)"
EXACT = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def write_model(name, folder, text=None, tower=None):
    config = tiny_vision.MODELS[name].model.config
    changes = {"text_config": config["text_config"] | (text or {})}
    tiny_vision.write(name, folder, **changes, vision_config=config["vision_config"] | (tower or {}))
    if name == "gemma4":  # llama.cpp clamps in place, so modules with one input need the same bounds for it.
        tensors = load_file(folder / "model.safetensors")
        bounds = {key: 1.5 * one.sign() for key, one in tensors.items() if key.endswith((".input_min", ".input_max"))}
        save_file(tensors | bounds, folder / "model.safetensors", {"format": "pt"})
    return folder


def adapt_tower(project, base):
    """Gives the project a random adapter on the tower, as its result. Returns the adapted model."""
    project.configure(base)
    return save_adapter(judge.load(base), project.output, target_modules=TOWER_LAYERS).eval()


def coloured(colour, seed):
    """Noise around a colour, of any size."""
    generator = np.random.default_rng(seed)
    values = generator.normal(COLOURS[colour] + generator.normal(0, 12, 3), 25, (*generator.integers(16, 40, 2), 3))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def write_coloured_rows(project, count):
    rows = []
    for seed in range(count):
        colour = list(COLOURS)[seed % len(COLOURS)]
        coloured(colour, seed).save(project.folder / f"{seed}.jpg")
        rows.append({"messages": chat(QUESTION, colour), "images": [f"{seed}.jpg"]})
    project.write_rows(rows)


@pytest.fixture
def trained(project, vision_model):
    write_coloured_rows(project, 2)
    project.configure(vision_model("gemma3"), max_steps=1)
    project.run("train")
    return project


@llama_cpp.needed
def test_an_answer_that_only_the_picture_gives_is_learned_and_shipped(project, vision_model):
    base = vision_model("qwen3_5")
    write_coloured_rows(project, 60)
    project.configure(base, finetune_vision_layers=True, num_epochs=4, micro_batch_size=4, learning_rate=5e-3)
    project.run("train")
    project.run("merge-lora")
    exported = project.run("export")
    assert PROJECTOR in exported.stdout
    advice = next(line for line in exported.stderr.splitlines() if "--mmproj" in line).split(PROJECTOR)[1].split()
    assert advice == ["--image-min-tokens", "4", "--image-max-tokens", "24"]

    expected = [*COLOURS] * 3
    pictures = [coloured(colour, 1000 + seed) for seed, colour in enumerate(expected)]
    merged, folder = project.output / "merged", project.output / "gguf"
    tokenizer = tiny_vision.processor(merged).tokenizer
    prompts = [tiny_vision.inputs(merged, chat(QUESTION), [one], prompt=True) for one in pictures]
    for model in (judge.load(base, project.output), judge.load(merged)):
        answers = [tokenizer.decode(tiny_vision.greedy(model, prompt, 8)) for prompt in prompts]
        assert answers == [f"{colour}<end>" for colour in expected]
    with llama_cpp.serving(folder / "model-bf16.gguf", "--mmproj", folder / PROJECTOR, *advice) as post:
        replies = [llama_cpp.ask_about(post, one, QUESTION, max_tokens=8) for one in pictures]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == expected


def follow_llama_cpp_9222(model):
    """It normalises Gemma 4's vectors after the last product, where later builds do so before."""
    for name, module in model.named_modules():
        if name.endswith("embed_vision"):
            module.forward = lambda inputs_embeds, own=module: own.embedding_pre_projection_norm(
                own.embedding_projection(inputs_embeds)
            )


# llama.cpp 9222 stretches Qwen's table of positions in its own way, so this one fits the picture as it is.
QWEN = {"tower": {"num_position_embeddings": 36}}
TAKING_TURNS = {"rope_scaling": {"rope_type": "default", "mrope_section": [11, 11, 10], "mrope_interleaved": True}}
# Each with a picture's size that needs no resizing.
CASES = {
    "qwen3_5": (QWEN, (24, 24)),
    "qwen3_vl": (QWEN | {"text": TAKING_TURNS}, (24, 24)),
    "qwen3_vl_moe": (QWEN | {"text": TAKING_TURNS}, (24, 24)),
    "gemma3": ({}, (24, 24)),
    "gemma4": ({"text": tiny_vision.TWO_WAY}, (80, 56)),  # As llama.cpp masks it at this width.
    "gemma4_moe": ({"tower": {"head_dim": 16, "num_attention_heads": 2}}, (80, 56)),
}


def error_with_a_picture(post, model, base, size):
    """Of the first answer's logits. It is a share of what another picture would change, which is stricter than one of
    the logits' norm."""

    def centred_logits(seed):
        given = tiny_vision.inputs(base, chat(QUESTION), [picture(seed, *size)], prompt=True)
        if model.config.model_type == "gemma3":  # llama.cpp writes no newlines around an image.
            tokenizer = tiny_vision.processor(base).tokenizer
            ids = torch.tensor([tokenizer.encode(tokenizer.decode(given["input_ids"][0]).replace("\n\n", ""))])
            kinds = (ids == model.config.image_token_id).long()
            given = {"input_ids": ids, "token_type_ids": kinds, "pixel_values": given["pixel_values"]}
        with torch.no_grad():
            logits = tiny_vision.logits(model, given)[-1]
        return logits - logits.mean(), given["input_ids"].numel()

    (expected, tokens), (other, _) = centred_logits(0), centred_logits(1)
    reply = llama_cpp.ask_about(post, picture(0, *size), QUESTION, max_tokens=1, n_probs=tiny_models.VOCABULARY)
    assert reply["usage"]["prompt_tokens"] == tokens
    entries = sorted(reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"], key=lambda entry: entry["id"])
    theirs = torch.tensor([entry["logprob"] for entry in entries])
    return ((theirs - theirs.mean() - expected).norm() / (other - expected).norm()).item()


@llama_cpp.needed
@pytest.mark.parametrize("name", CASES)
def test_llama_cpp_gives_pefts_logits_with_an_adapted_tower(project, name):
    changes, size = CASES[name]
    base = write_model(name, project.folder / name, **changes)
    model = adapt_tower(project, base)
    follow_llama_cpp_9222(model)
    project.run("export", "--quantization", "f16")
    folder = project.output / "gguf"
    limits = ["--image-min-tokens", 4, "--image-max-tokens", 70]
    with llama_cpp.serving(folder / "model-f16.gguf", "--mmproj", folder / PROJECTOR, *limits, *EXACT) as post:
        error = error_with_a_picture(post, model, base, size)
        with model.disable_adapter():
            assert error < 0.03 < error_with_a_picture(post, model, base, size)


@llama_cpp.needed
def test_a_tower_without_layers_has_the_layout_that_later_builds_read(project, vision_model):
    """llama.cpp 9222 cannot load gemma4uv, so this computes from the file as they do."""
    base = vision_model("gemma4_unified")
    model = adapt_tower(project, base)
    assert "9222 cannot load this projector" in project.run("export").stderr
    file = llama_cpp.tensors(project.output / "gguf" / PROJECTOR)
    file = {name: torch.tensor(values) for name, (_, values) in file.items()}

    def norm(rows, index):
        weight, bias = (file[f"v.patch_norm.{index}.{part}"] for part in ("weight", "bias"))
        return torch.nn.functional.layer_norm(rows, weight.shape, weight, bias)

    image = picture(0, 80, 56)
    rows = torch.nn.functional.unfold(torch.tensor(np.array(image)).permute(2, 0, 1) / 255, 8, stride=8).T
    rows = norm(norm(rows, 1) @ file["v.patch_embd.weight"].view(48, -1).T + file["v.patch_embd.bias"], 2)
    by_column, by_row = file["v.position_embd.weight"].view(2, -1, 48)
    rows = norm(rows + (by_row[:7, None] + by_column[:10]).flatten(0, 1), 3)
    ours = torch.nn.functional.rms_norm(rows, [48]) @ file["mm.input_projection.weight"].view(-1, 48).T

    seen = []
    model.base_model.model.model.embed_vision.register_forward_hook(lambda _, given, result: seen.append(result))
    tiny_vision.logits(model, tiny_vision.inputs(base, chat(QUESTION), [image], prompt=True))
    expected = seen[0].pooler_output[0].view_as(ours)
    assert (ours - expected).norm() < 0.005 * expected.norm()


@pytest.mark.parametrize(
    ("name", "cause"), [("qwen3_vl", "`mrope_section` is too uneven"), ("gemma4_moe", "fewer heads of keys")]
)
def test_a_tower_that_llama_cpp_lacks_is_left_out_only_if_it_was_not_trained(project, vision_model, name, cause):
    adapt_tower(project, vision_model(name))
    refusal = project.run("export", status=2).stderr
    assert cause in refusal and "would not be the model that was trained" in refusal
    assert not (project.output / "gguf").exists()

    shutil.rmtree(project.output)
    save_adapter(judge.load(vision_model(name)), project.output, target_modules=rf"{judge.TEXT_MODEL}.*\.q_proj")
    notice = project.run("export").stderr
    assert cause in notice and "only the text model is exported" in notice
    assert {path.name for path in (project.output / "gguf").iterdir()} == {"model-bf16.gguf", "Modelfile"}


def test_a_towers_adapter_is_only_merged_and_earlier_models_keep_their_own_tower(project, vision_model):
    adapt_tower(project, vision_model("gemma3"))
    assert "merge it, with --part model" in project.run("export", "--part", "adapter", status=2).stderr
    folder = project.output / "gguf"
    project.run("export")
    project.run("export", "--quantization", "q8_0")
    first = {path.name: path.read_bytes() for path in folder.glob("*.gguf")}
    assert first.keys() == {"model-bf16.gguf", "model-q8_0.gguf", PROJECTOR}

    path = project.output / "adapter_model.safetensors"
    save_file({name: 2 * tensor for name, tensor in load_file(path).items()}, path)
    assert "has another vision tower" in project.run("export").stderr
    assert {path.name for path in folder.glob("*.gguf")} == {"model-bf16.gguf", PROJECTOR}
    del first["model-bf16.gguf"]
    assert {path.name: path.read_bytes() for path in (folder / "replaced").iterdir()} == first


def test_the_modelfile_and_verify_know_the_projector(trained):
    folder = trained.output / "gguf"
    assert "give them one that is stretched" in trained.run("export").stderr
    assert (folder / "Modelfile").read_text().startswith(f"FROM ./model-bf16.gguf\nFROM ./{PROJECTOR}\nTEMPLATE")
    trained.verify()
    projector = (folder / PROJECTOR).read_bytes()
    (folder / PROJECTOR).unlink()
    assert f"{PROJECTOR}: is missing" in trained.verify(status=1)

    trained.run("export", "--part", "adapter")
    assert "\nFROM ./mmproj-base.gguf\nADAPTER" in (folder / "Modelfile").read_text()
    trained.verify()
    trained.run("export", "--part", "base")
    assert (folder / "mmproj-base.gguf").read_bytes() == projector


def test_a_modelfile_that_must_not_work_does_not_start_from_the_projector(project, vision_model):
    adapt_tower(project, vision_model("gemma4"))
    project.run("export")
    lines = (project.output / "gguf/Modelfile").read_text().splitlines()
    assert [line for line in lines if "FROM" in line] == ["# FROM ./model-bf16.gguf", f"# FROM ./{PROJECTOR}"]
    assert "moves to" not in project.run("export", "--quantization", "q8_0").stderr


def test_push_uploads_the_projector(trained, hub):
    push = ["push", "--part", "gguf", "--hub-model-id", "keeper/eye"]
    trained.run(*push)
    files = hub.repositories["keeper/eye"].files
    assert files[PROJECTOR] == (trained.output / "gguf" / PROJECTOR).read_bytes()
    assert f"--mmproj {PROJECTOR}" in files["README.md"].decode()
    assert json.loads(files["gguf_sources.json"]).keys() == {"model-q4_k_m.gguf", PROJECTOR}

    modelfile = trained.output / "gguf/Modelfile"
    modelfile.write_text(modelfile.read_text().replace(PROJECTOR, "mmproj-other.gguf") + "PARAMETER top_k 5\n")
    assert "names mmproj-other.gguf, which is not uploaded" in trained.run(*push, status=2).stderr
