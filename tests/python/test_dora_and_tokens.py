"""What an adapter can train beside its two matrices: DoRA's magnitudes, and the rows of single tokens."""

import json

import judge
import pytest
import tiny_models
import torch
from peft import PeftModel
from safetensors.torch import load_file
from test_full_fine_tuning import NO_ADAPTER, tensors_in
from test_merge import fp32_copy, logits, save_adapter
from transformers import AutoTokenizer

NEW = {"tokens": ["<tool>", "the Work"], "special_tokens": {"pad_token": "<filler>"}}
TEXT = "Use <tool> on the Work, then <tool> again.<filler>"


@pytest.mark.parametrize(("family", "settings"), [("qwen2", {}), ("gemma3", {}), ("phi3", {"loraplus_lr_ratio": 4})])
def test_dora_trains_as_in_peft(project, tiny_model, family, settings):
    judge.check_three_steps(project, tiny_model(family), lora={"use_dora": True}, **settings)


def test_a_new_dora_adapter_starts_as_the_base_resumes_exactly_and_merges_as_peft_loads_it(project, tiny_model):
    base = fp32_copy(tiny_model("qwen2"), project.folder / "base")
    project.write_rows(tiny_models.token_rows(4))
    settings = {"lora_target_linear": None, "lora_target_modules": ["v_proj", "down_proj"], "micro_batch_size": 4}
    project.configure(base, peft_use_dora=True, learning_rate=1e-2, max_steps=3, save_steps=1, **settings)
    assert "acts on the low-rank term alone" in project.run("train", "--adapter", "qlora", "--lora-dropout", 0.1).stderr
    assert project.logged("loss")[0] == pytest.approx(
        project.evaluate("--base", "--adapter", "qlora")["loss"], rel=1e-6
    )

    project.run("train")
    resume = ["--resume-from-checkpoint", "out/checkpoint-1", "--output-dir", "again"]
    project.run("train", *resume)
    assert (project.folder / "again" / "adapter_model.safetensors").read_bytes() == project.adapter_bytes()
    assert "`peft_use_dora`" in project.run("train", *resume, "--no-peft-use-dora", status=2).stderr

    project.run("merge-lora")
    expected = logits(judge.load(base, project.output))
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), expected, rtol=0, atol=1e-4)
    assert not torch.allclose(logits(judge.load(base)), expected, atol=1e-2)


@pytest.mark.parametrize("family", ["gemma3_text", "qwen2"], ids=["tied", "untied"])
def test_single_tokens_rows_train_as_in_peft(project, tiny_model, family):
    used = sorted({token for row in tiny_models.token_rows(4) for token in row["input_ids"]})
    ids = [used[9], *used[:5]]
    indices = ids if family == "gemma3_text" else {"embed_tokens": ids, "lm_head": ids[1:]}
    judge.check_three_steps(project, tiny_model(family), lora={"trainable_token_indices": indices})


def configure_new_tokens(project, base, **settings):
    project.write_rows([{"text": TEXT}] * 4)
    datasets = [{"path": "data.jsonl", "type": "completion"}]
    project.configure(base, **NEW | {"datasets": datasets, "learning_rate": 1e-2, "warmup_steps": 0} | settings)
    project.run("preprocess", "--dump", "dump.jsonl")
    return project.dumped()


@pytest.mark.parametrize("family", ["llama", "mistral"], ids=["tied", "untied"])
def test_new_tokens_are_trained_saved_and_merged(project, tiny_model, family):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    rows = configure_new_tokens(project, base, save_steps=2)
    assert "lacks `<filler>` and 2 more, so they are added and trained" in project.run("train").stderr

    theirs = AutoTokenizer.from_pretrained(base)
    theirs.add_special_tokens(NEW["special_tokens"])
    theirs.add_tokens(NEW["tokens"])
    assert (
        theirs.encode(TEXT) == AutoTokenizer.from_pretrained(project.output).encode(TEXT) == rows[0]["input_ids"][:-1]
    )
    assert {512, 513, 514} < set(rows[0]["input_ids"])

    model = judge.load(base)
    model.resize_token_embeddings(515)
    for matrix in (model.get_input_embeddings(), model.get_output_embeddings()):
        matrix.weight.data[512:] = matrix.weight[:512].mean(0)
    assert project.logged("loss")[0] == pytest.approx(judge.mean_loss(model, rows).item(), rel=1e-5)
    expected = judge.mean_loss(PeftModel.from_pretrained(model, project.output), rows).item()
    assert project.evaluate("--lora-model-dir", "out")["loss"] == pytest.approx(expected, rel=1e-4)
    trained = [one for name, one in load_file(project.output / "adapter_model.safetensors").items() if "token_" in name]
    assert [len(one.unique(dim=0)) for one in trained] == [3] * (1 if family == "llama" else 2)

    project.run("train", "--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again")
    assert (project.folder / "again" / "adapter_model.safetensors").read_bytes() == project.adapter_bytes()

    project.configure(base, lora_model_dir="out")  # Without the tokens.
    assert project.evaluate()["loss"] == pytest.approx(expected, rel=1e-4)
    project.run("merge-lora")
    merged = judge.load(project.output / "merged")
    assert judge.mean_loss(merged, rows).item() == pytest.approx(expected, rel=1e-4)
    assert merged.config.tie_word_embeddings == (family == "llama")
    assert len(AutoTokenizer.from_pretrained(project.output / "merged")) == merged.config.vocab_size == 515


def test_a_named_tokenizer_class_and_the_models_configs_get_the_new_tokens(project, llama):
    base = fp32_copy(llama, project.folder / "base")
    config = json.loads((base / "tokenizer_config.json").read_text())
    listed = {token.pop("id"): token for token in json.loads((base / "tokenizer.json").read_text())["added_tokens"]}
    config |= {"tokenizer_class": "GPT2Tokenizer", "unk_token": "<pad>", "added_tokens_decoder": listed}
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    configure_new_tokens(project, base, special_tokens={"eos_token": "<stop>"})
    project.run("train")
    project.run("merge-lora", "--tokens", "[]")
    project.configure(
        base, **NO_ADAPTER, **{key: project.settings[key] for key in ("datasets", "tokens", "special_tokens")}
    )
    project.run("train", "--output-dir", "full")
    for folder in (project.output / "merged", project.folder / "full"):
        assert AutoTokenizer.from_pretrained(folder).encode("<stop><tool>") == [512, 513]
        model = judge.load(folder)
        assert (model.config.eos_token_id, model.generation_config.eos_token_id) == (512, [512, 2])


def test_an_adapter_keeps_its_tokens_ids_and_a_checkpoint_its_rows(project, llama):
    configure_new_tokens(project, llama, save_steps=2)
    project.run("train")
    swapped = ["--tokens", json.dumps(NEW["tokens"][::-1])]
    assert project.evaluate(*swapped) == project.evaluate()
    resume = ["--resume-from-checkpoint", "out/checkpoint-2", "--resize-token-embeddings-to-32x"]
    assert "`resize_token_embeddings_to_32x` was false" in project.run("train", *resume, status=2).stderr


@pytest.mark.parametrize("family", ["llama", "mistral"], ids=["tied", "untied"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pefts_adapter_for_a_grown_embedding_merges(project, tiny_model, family):
    base = fp32_copy(tiny_model(family), project.folder / "base")
    model = judge.load(base)
    model.resize_token_embeddings(514, mean_resizing=False)
    adapted = save_adapter(model, project.folder / "adapter", trainable_token_indices=[512, 513])
    project.configure(base, lora_model_dir="adapter")
    project.run("merge-lora")
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(adapted), rtol=0, atol=1e-4)
    assert "run `burnish merge-lora`" in project.run("plan", "--tokens", '["<a>", "<b>"]', status=2).stderr


@pytest.mark.parametrize(
    "settings", [NO_ADAPTER, {"lora_modules_to_save": ["embed_tokens", "lm_head"]}], ids=["full", "saved"]
)
def test_new_tokens_grow_matrices_that_are_trained_whole(project, tiny_model, settings):
    base = fp32_copy(tiny_model("llama"), project.folder / "base")
    rows = configure_new_tokens(project, base, resize_token_embeddings_to_32x=True, save_steps=2, **settings)
    project.run("train")
    project.run("train", "--resume-from-checkpoint", "out/checkpoint-2", "--output-dir", "again")
    result = project.output
    if settings is NO_ADAPTER:
        torch.testing.assert_close(tensors_in(project.folder / "again"), tensors_in(result), rtol=0, atol=0)
    else:
        project.run("merge-lora")
        result /= "merged"
    assert json.loads((result / "config.json").read_text())["vocab_size"] == 544
    loss = judge.mean_loss(judge.load(result), rows).item()
    assert project.evaluate("--base-model", result)["loss"] == pytest.approx(loss, rel=1e-4)
    assert loss < 0.5 * project.logged("loss")[0]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"peft_trainable_token_indices": [3, 512]}, "different ids from 0 to 511"),
        ({"peft_trainable_token_indices": {"lm_head": [3]}}, "tied to the embedding"),
        ({"peft_trainable_token_indices": {"norm": [3]}}, "neither `embed_tokens` nor `lm_head`"),
        (NEW | {"lora_modules_to_save": ["lm_head"]}, "save both"),
        ({"lora_target_parameters": ["down_proj"]}, "has no experts"),
        ({"tokens": [""]}, "empty"),
    ],
)
def test_what_it_cannot_do_is_refused(project, llama, settings, says):
    project.configure(llama, **settings)
    assert says in project.run("plan", status=2).stderr
