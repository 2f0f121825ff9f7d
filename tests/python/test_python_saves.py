"""What a Python model saves after a loop of its own, and what becomes of the weights that are in the way."""

import shutil
from pathlib import Path

import burnish
import pytest
import tiny_models
from safetensors.torch import load_file, save_file

ADAPTER = "adapter_model.safetensors"
INSTRUCTION = {"instruction": "Do", "output": "it"}
CHAT = [{"role": "user", "content": "Do"}]


@pytest.fixture
def config(project, tiny_model, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), sequence_len=256)
    return "run.yml"


def stepped(model, samples=None):
    model.loss_and_backward(samples or tiny_models.token_rows(1))
    model.step(1e-2)
    return model


@pytest.mark.parametrize("is_its_own", [True, False])
def test_a_loop_ships_the_prompts_of_the_rows_that_it_trained_on(config, is_its_own):
    model = burnish.Model(config)
    samples = (model.tokenizer if is_its_own else burnish.Tokenizer(config)).encode_rows([INSTRUCTION])
    stepped(model, [dict(samples[0])] if is_its_own else samples).save_pretrained("saved")
    prompt = samples[0]["input_ids"][samples[0]["labels"] == -100].tolist()
    for tokenizer in (model.tokenizer, burnish.Tokenizer(config, lora_model_dir="saved")):
        assert tokenizer.apply_chat_template(CHAT, add_generation_prompt=True) == prompt

    again = burnish.Model(config, lora_model_dir="saved")
    (sample,) = again.tokenizer.encode_rows([{"messages": [*CHAT, {"role": "assistant", "content": "it"}]}])
    assert sample["input_ids"][: len(prompt)].tolist() == prompt


def test_a_loop_stops_at_a_target_that_it_could_never_learn(project, config):
    base = shutil.copytree(project.settings["base_model"], project.folder / "base")
    tensors = load_file(base / "model.safetensors")
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(tensors):
        tensors[name][7] = 0
    save_file(tensors, base / "model.safetensors")
    sample = {"input_ids": [5, 6, 7]}
    with pytest.raises(burnish.InputError, match=r"`peft_trainable_token_indices` set to \{\w+: \[7\]\}") as error:
        burnish.Model(config, base_model=base).loss_and_backward(sample)
    matrix = str(error.value).rpartition("{")[2].partition(":")[0]
    stepped(burnish.Model(config, base_model=base, peft_trainable_token_indices={matrix: [7]}), sample)


def test_a_save_replaces_only_the_same_models_last_one(config):
    model = stepped(burnish.Model(config))
    model.save_pretrained("saved")
    stepped(model).save_pretrained("saved")
    assert not Path("saved/previous-run").exists()
    first = Path("saved", ADAPTER).read_bytes()
    other = stepped(burnish.Model(config))
    other.save_pretrained("saved")
    assert Path("saved/previous-run", ADAPTER).read_bytes() == first

    other.save_pretrained_merged("saved/merged")
    stepped(other).save_pretrained_merged("saved/merged")
    assert not Path("saved/merged/previous-run").exists()
    other.save_pretrained("saved")
    assert Path("saved/previous-run-2/merged").exists() and not Path("saved/merged").exists()


def test_a_save_into_a_finished_runs_folder_moves_that_run_whole_and_is_the_result(project, config):
    model = burnish.Model(config)
    model.fit(verbose=False)
    stepped(model).save_pretrained("out")
    assert all((project.output / "previous-run" / name).exists() for name in (ADAPTER, "checkpoint-4", "report.html"))
    assert "the adapter in out," in project.run("merge-lora").stderr
