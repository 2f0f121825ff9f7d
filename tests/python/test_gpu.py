"""Whole runs on an NVIDIA GPU. They need no network. BURNISH_TEST_DEVICE=cpu runs them on the CPU instead."""

import operator
import os
import statistics
from pathlib import Path

import broken_runs
import judge
import pytest
import tiny_models

DEVICE = os.environ.get("BURNISH_TEST_DEVICE", "cuda")

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not Path("/dev/nvidiactl").exists(), reason="no NVIDIA GPU")


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_three_fp32_steps_match_peft(project, tiny_model, family):
    judge.check_three_steps(project, tiny_model(family), device=DEVICE)


@pytest.mark.parametrize(
    "family",
    [
        "llama",
        "qwen3",
        "gemma3",
        "phi3",
        "gpt_oss",
        "qwen3_moe",
        "qwen3_5",
        "qwen3_5_moe",
        "gemma4",
        "gemma4_moe",
        "lfm2",
        "glm4_moe_lite",
    ],
)
def test_a_bf16_run_follows_pefts_loss_curve(project, tiny_model, family):
    settings = {"device": DEVICE, "bf16": True, "lr_scheduler": "cosine", "warmup_steps": 3, "learning_rate": 3e-3}
    log = judge.train_both(project, tiny_model(family), steps=32, **settings)
    assert project.logged("loss") == pytest.approx(log["loss"], rel=2e-2)
    # The curve moves by much more than the tolerance, so an adapter that learned nothing could not follow it.
    assert statistics.mean(log["loss"][-4:]) < 0.92 * statistics.mean(log["loss"][:4])


def test_packed_text_with_dropout_is_learned_and_gives_the_same_bytes_twice(project, tiny_model):
    project.write_rows({"text": paragraph} for paragraph in tiny_models.paragraphs()[:12])
    project.configure(
        tiny_model("qwen3"),
        datasets=[{"path": "data.jsonl", "type": "completion"}],
        device=DEVICE,
        bf16="auto",
        sample_packing=True,
        sequence_len=160,
        micro_batch_size=2,
        num_epochs=8,
        learning_rate=5e-3,
        lora_dropout=0.1,
        val_set_size=2,
    )
    project.run("train")
    losses, adapter = project.logged("loss"), project.adapter_bytes()
    assert statistics.mean(losses[-4:]) < 0.85 * statistics.mean(losses[:4])
    assert project.logged("eval_loss")[-1] < project.logged("eval_loss")[0]

    project.run("train")
    assert project.logged("loss") == losses
    assert project.adapter_bytes() == adapter


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_an_fp32_conversation_matches_transformers(project, tiny_model, family):
    judge.check_conversation(project, tiny_model(family), device=DEVICE)


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_each_row_of_an_fp32_batch_matches_transformers(project, tiny_model, family):
    _, ours, theirs = judge.answer_batch(project, tiny_model(family), device=DEVICE)
    assert ours == theirs


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_a_bf16_batch_needs_no_plainer_kernel_and_gives_the_same_answers_twice(project, tiny_model, family):
    """Rounding changes some of a random model's choices, but a fault would change nearly all."""
    result, ours, theirs = judge.answer_batch(project, tiny_model(family), device=DEVICE, bf16=True)
    assert "so it runs on" not in result.stderr
    assert any(map(operator.eq, ours, theirs))
    assert project.run("predict", *result.args[3:]).stdout == result.stdout


@pytest.mark.skipif(DEVICE != "cuda", reason="needs NCCL")
def test_two_ranks_over_nccl_match_one(project, llama):
    project.write_rows(tiny_models.token_rows(12))
    project.configure(llama, device=DEVICE, micro_batch_size=2, gradient_accumulation_steps=2, devices=1)
    project.run("train")
    expected = project.logged("loss")
    project.configure(llama, device=DEVICE, micro_batch_size=2, output_dir="two")
    project.output = project.folder / "two"
    assert "on each of 2 ranks" in project.run("train", "--devices", 2).stderr
    assert project.logged("loss") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5"])
def test_dora_matches_peft(project, tiny_model, family):
    judge.check_three_steps(project, tiny_model(family), lora={"use_dora": True}, device=DEVICE)


def test_a_run_on_experts_killed_at_random_moments_ends_with_the_bytes_of_an_unbroken_one(project, tiny_model):
    settings = {
        "device": DEVICE,
        "bf16": True,
        "lora_dropout": 0,
        "lora_target_parameters": ["gate_up_proj", "down_proj"],
    }
    broken_runs.check_kills(project, tiny_model("gpt_oss"), kills=3, **settings)


def test_a_bf16_run_killed_at_random_moments_ends_with_the_bytes_of_an_unbroken_one(project, tiny_model):
    settings = {"device": DEVICE, "bf16": True, "adapter": "qlora", "optimizer": "adamw_8bit"}
    broken_runs.check_kills(project, tiny_model("qwen3"), kills=5, **settings)


@pytest.mark.parametrize("products", ["fp8", "int8"])
def test_a_run_in_bytes_follows_the_bf16_curve_and_gives_the_same_bytes_twice(
    project, tiny_model, products, monkeypatch
):
    monkeypatch.setenv("BURNISH_PORTABLE_KERNELS", "1")  # sm_90's own keep matrices as narrow as these in bf16.
    project.write_rows(tiny_models.token_rows(16))
    settings = {"micro_batch_size": 4, "num_epochs": 8, "learning_rate": 3e-3}
    project.configure(tiny_model("qwen3"), device=DEVICE, bf16=True, products=products, **settings)
    plan = project.run("plan", status=None)
    if "from sm_89" in plan.stderr or "needs a GPU" in plan.stderr:
        pytest.skip(plan.stderr.strip())

    project.run("train", "--products=auto")
    expected = project.logged("loss")
    assert statistics.mean(expected[-4:]) < 0.85 * statistics.mean(expected[:4])
    project.run("train")
    losses, adapter = project.logged("loss"), project.adapter_bytes()
    assert losses != expected
    assert losses == pytest.approx(expected, rel=3e-2)

    project.run("train")
    assert project.logged("loss") == losses
    assert project.adapter_bytes() == adapter
