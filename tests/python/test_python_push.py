"""Uploads from a model in hand and from a trainer, to a Hub on this machine."""

import os

import burnish
import pytest
from burnish import FastLanguageModel, InputError, SFTConfig, SFTTrainer
from mock_hub import READ_TOKEN, TOKEN

ROWS = [{"text": "the Work"}, {"text": "any copy of it"}]


@pytest.fixture
def model(llama, hub, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("HF_TOKEN")
    model, _ = FastLanguageModel.from_pretrained(llama, 128, load_in_4bit=False, device="cpu", bf16=False)
    return FastLanguageModel.get_peft_model(model, r=2)


def test_each_push_uploads_what_its_save_writes(model, hub, project):
    model.fit(ROWS, max_steps=2, learning_rate=1e-2, warmup_steps=0)
    with pytest.raises(InputError, match="call `model.push_to_hub"):
        model.tokenizer.push_to_hub("keeper/adapter", token=TOKEN)
    assert model.push_to_hub("keeper/adapter", token=TOKEN, commit_message="First") == f"{hub.url}/keeper/adapter"
    model.tokenizer.push_to_hub("keeper/adapter", token=TOKEN)
    model.push_to_hub_merged("keeper/merged", model.tokenizer, token=TOKEN, private=False)
    model.push_to_hub_gguf("keeper/gguf", model.tokenizer, ["Q4_K_M", "fast_quantized"], token=TOKEN)
    assert not list(project.folder.glob(".burnish*"))

    model.save_pretrained("adapter")
    model.save_pretrained_merged("merged")
    files = model.save_pretrained_gguf("gguf", quantization_method=["q4_k_m", "q8_0"])
    files += [project.folder / name for name in ("adapter/adapter_model.safetensors", "merged/model.safetensors")]
    assert len(files) == 4
    for file in files:
        assert hub.repositories[f"keeper/{file.parent.name}"].files[file.name] == file.read_bytes()
    assert [one.private for one in hub.repositories.values()] == [True, False, True]
    assert hub.repositories["keeper/adapter"].messages == ["First"]


def test_a_trainer_checks_its_access_before_step_1_and_keeps_the_token_to_itself(model, hub, project, capsys):
    config = SFTConfig("lamp", max_steps=2, push_to_hub=True, hub_token=READ_TOKEN)
    with pytest.raises(burnish.Error, match="403"):
        SFTTrainer(model, config, train_dataset=ROWS).train()
    assert not (project.folder / "lamp").exists()
    config.hub_token = TOKEN
    SFTTrainer(model, config, train_dataset=ROWS).train()
    uploaded = hub.repositories["keeper/lamp"].files
    assert uploaded["adapter_model.safetensors"] == (project.folder / "lamp/adapter_model.safetensors").read_bytes()
    texts = [*uploaded.values(), *(file.read_bytes() for file in project.folder.rglob("*") if file.is_file())]
    assert not any(TOKEN.encode() in text for text in texts)
    assert TOKEN not in repr(config) + "".join(capsys.readouterr())


def test_a_private_model_opens_with_a_token_that_does_not_stay(model, hub):
    model.push_to_hub_merged("keeper/base", token=TOKEN)
    with pytest.raises(burnish.Error):
        FastLanguageModel.from_pretrained("keeper/base", device="cpu")
    base, _ = FastLanguageModel.from_pretrained("keeper/base", load_in_4bit=False, device="cpu", token=TOKEN)
    assert base.generate([5, 6], max_new_tokens=3).tolist() == model.generate([5, 6], max_new_tokens=3).tolist()

    def sees_token(completions, **_):
        assert "HF_TOKEN" not in os.environ
        return [0.0] * len(completions)

    trl = {"reward_funcs": [sees_token], "num_generations": 2, "max_completion_length": 2}
    FastLanguageModel.get_peft_model(base).fit([{"prompt": "the Work"}], rl="grpo", trl=trl, micro_batch_size=2)


def test_a_configs_result_is_pushed(llama, hub, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write_rows(ROWS)
    project.configure(llama, max_steps=1)
    burnish.train("run.yml")
    assert burnish.push("run.yml", hub_model_id="keeper/lamp") == f"{hub.url}/keeper/lamp"
    assert hub.repositories["keeper/lamp"].files["adapter_model.safetensors"] == project.adapter_bytes()
