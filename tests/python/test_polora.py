"""`optimizer: polora`. tests/backends checks its arithmetic, and test_longer_runs.py that it resumes."""

import json

import pytest
import tiny_models
from test_full_fine_tuning import NO_ADAPTER


def configure(project, model, **changes):
    project.write_rows(tiny_models.token_rows(40, longest=30))
    project.configure(model, **{"optimizer": "polora", "learning_rate": 0.1, "micro_batch_size": 4} | changes)


@pytest.mark.parametrize(("model", "rank"), [("llama", 8), ("qwen3_5", 24)])
def test_it_learns_in_less_memory_than_adamw(project, tiny_model, model, rank):
    configure(project, tiny_model(model), lora_r=rank, lora_alpha=2 * rank, val_set_size=4)
    assert "note:" not in project.run("train").stderr
    losses = project.logged("eval_loss")
    assert losses[-1] < losses[0] - 0.1
    plans = [json.loads(project.run("plan", "--json", "--optimizer", name).stdout) for name in ("polora", "adamw_hf")]
    assert plans[0]["parts"] != plans[1]["parts"] and plans[0]["peak_bytes"] < plans[1]["peak_bytes"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (NO_ADAPTER, "trains only adapters"),
        ({"peft_trainable_token_indices": [5]}, "also trains `embed_tokens`"),
        ({"peft_use_dora": True}, "does not go with DoRA"),
        ({"lora_r": 129}, "takes ranks up to 128"),
        ({"weight_decay": 0.1}, "`weight_decay` does not go with"),
        ({"devices": 2}, "trains on one device"),
    ],
)
def test_what_it_cannot_train_is_refused(project, llama, changes, message):
    configure(project, llama, **changes)
    assert message in project.run("plan", status=2).stderr
