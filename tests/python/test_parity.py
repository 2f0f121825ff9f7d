"""Training on the CPU gives what transformers and PEFT give."""

import json
import shutil

import judge
import pytest
import tiny_models
import torch
from transformers import AutoTokenizer, TrainerState


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_three_steps_match_peft(project, tiny_model, family):
    judge.check_three_steps(project, tiny_model(family))


def test_three_steps_match_peft_on_the_reference_back_end_with_rslora(project, tiny_model):
    judge.check_three_steps(project, tiny_model("qwen3"), lora={"use_rslora": True}, reference_ops="all")


def test_a_mistral_3_that_is_called_tied_keeps_a_head_of_its_own(project, tiny_model):
    folder = shutil.copytree(tiny_model("mistral3"), project.folder / "base")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    judge.check_three_steps(project, folder)


def test_a_cosine_run_with_warm_up_follows_peft(project, tiny_model):
    log = judge.train_both(project, tiny_model("llama"), steps=8, lr_scheduler="cosine", warmup_steps=3)
    assert project.logged("learning_rate") == pytest.approx(log["learning_rate"], rel=1e-9)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=1e-4)
    assert TrainerState.load_from_json(project.output / "trainer_state.json").global_step == 8


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_peft_loads_our_adapter_and_reproduces_our_log_probabilities(project, tiny_model, family):
    rows = tiny_models.token_rows(6)
    project.write_rows(rows)
    project.configure(tiny_model(family), learning_rate=1e-2, micro_batch_size=2, lr_scheduler="constant")
    project.run("train")

    # Evaluating a row with a single label gives that token's log-probability, whichever token the label names.
    ids = max((row["input_ids"] for row in rows), key=len)
    probe = {"input_ids": ids, "labels": ids[::-1]}
    positions = range(1, len(ids), len(ids) // 6)
    ours = []
    for position in positions:
        labels = [label if i == position else -100 for i, label in enumerate(probe["labels"])]
        project.write_rows([{"input_ids": ids, "labels": labels}])
        ours.append(project.evaluate("--lora-model-dir", "out")["loss"])

    model = judge.load(tiny_model(family), project.output)
    with torch.no_grad():
        adapted = [judge.token_losses(model, probe)[position - 1].item() for position in positions]
        with model.disable_adapter():
            base = [judge.token_losses(model, probe)[position - 1].item() for position in positions]
    assert ours == pytest.approx(adapted, rel=1e-4)
    assert ours != pytest.approx(base, rel=1e-2)


def test_the_pretrained_models_loss_matches_transformers(project, pretrained):
    exchanges = [
        ("What is a licence?", tiny_models.paragraphs()[3]),
        ("Count to five.", "One, two, three, four, five."),
    ]
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in exchanges]
    project.write_rows({"messages": chat} for chat in chats)
    project.configure(pretrained, datasets=[{"path": "data.jsonl", "type": "chat_template"}])

    tokenizer = AutoTokenizer.from_pretrained(pretrained)
    rows = []
    for chat in chats:
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        prompt = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"])
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:-1] + [-100]})  # A newline ends it.
    project.run("preprocess", "--dump", "dump.jsonl")
    assert [json.loads(line) for line in (project.folder / "dump.jsonl").read_text().splitlines()] == rows

    with torch.no_grad():
        expected = judge.mean_loss(judge.load(pretrained), rows).item()
    assert project.evaluate()["loss"] == pytest.approx(expected, abs=1e-3)
