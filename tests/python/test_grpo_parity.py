"""GRPO's losses, metrics and updates, with TRL's trainer as the judge. It gets the completions that Burnish drew."""

import grpo_runs
import judge
import pytest
import torch
from grpo_runs import GROUP
from peft import PeftModel
from safetensors.torch import load_file
from test_full_fine_tuning import NO_ADAPTER
from test_preference import PLAIN_DESCENT, check_updates, write_trained_adapter
from transformers import AutoTokenizer

STEPS = 4
TWICE = {"num_iterations": 2, "epsilon": 0.02, "epsilon_high": 0.03}
TWO_REWARDS = {"reward_funcs": ["rewards.recorded", "rewards.sometimes"], "reward_weights": [0.5, 2]}
# TRL's count of tokens is at fault with masked completions, and with several steps in a batch. So those cases have
# losses that do not divide by it.
CASES = {
    "dapo": TWICE | TWO_REWARDS | {"beta": 0.3, "temperature": 0.7, "top_k": 40, "delta": 1.04},
    "grpo": TWICE | {"loss_type": "grpo", "mask_truncated_completions": True, "generation_batch_size": 4 * GROUP},
    "gspo": TWICE | {"loss_type": "bnpo", "importance_sampling_level": "sequence", "scale_rewards": "batch"}
    | {"beta": 0.3, "use_bias_correction_kl": True},
    "dr_grpo": TWICE | {"loss_type": "dr_grpo", "scale_rewards": "none", "off_policy_mask_threshold": 0.02},
    "cispo": TWICE | TWO_REWARDS | {"loss_type": "cispo", "epsilon_high": 1.03}
    | {"multi_objective_aggregation": "normalize_then_sum"},
    "sapo": TWICE | {"loss_type": "sapo"},
    "vespo": TWICE | {"loss_type": "vespo"},
    "luspo": TWICE | {"loss_type": "luspo", "importance_sampling_level": "sequence"},
}  # fmt: skip


@pytest.fixture(scope="module")
def ending_model(tmp_path_factory, tiny_model):
    folder = grpo_runs.with_likely_end(tiny_model("qwen2"), tmp_path_factory.mktemp("ending") / "model")
    judge.load(folder).save_pretrained(folder)  # TRL needs the class's name to open its reference model.
    return folder


def train_with_trl(project, folder, model, monkeypatch, advantage_of_tokens=None):
    trl = pytest.importorskip("trl")  # The other tests also run on a GPU machine that lacks it.
    monkeypatch.setattr("trl.trainer.grpo_trainer.shuffle_sequence_dict", lambda batch: batch)
    drawn = iter(call["ids"] for call in grpo_runs.calls(project))

    class Replaying(trl.GRPOTrainer):
        def _generate_single_turn(self, *_):
            return next(drawn), None

        def _compute_loss(self, model, inputs):
            return super()._compute_loss(model, advantage_of_tokens(self, inputs) if advantage_of_tokens else inputs)

    functions = {}
    exec(grpo_runs.REWARDS, functions)
    options = {key: value for key, value in project.settings["trl"].items() if not key.startswith("teacher")}
    rewards = [
        functions[name.removeprefix("rewards.").replace("recorded", "by_ids")] for name in options["reward_funcs"]
    ]
    del options["reward_funcs"]
    config = trl.GRPOConfig(
        output_dir=str(project.folder / "trl"),
        per_device_train_batch_size=2 * GROUP,
        max_steps=STEPS,
        learning_rate=project.settings["learning_rate"],
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        shuffle_dataset=False,
        disable_tqdm=True,
        **PLAIN_DESCENT | options,
    )
    rows = pytest.importorskip("datasets").Dataset.from_list(grpo_runs.rows(8))
    trainer = Replaying(model, rewards, config, rows, processing_class=AutoTokenizer.from_pretrained(folder))
    trainer.train()
    return trainer.state.log_history[:STEPS]


def train_with_burnish(project, folder, trl, **changes):
    settings = {"max_steps": STEPS, "curriculum_sampling": True, "learning_rate": 0.03} | PLAIN_DESCENT | changes
    grpo_runs.configure(project, folder, trl, prompts=8, **settings)
    project.run("train")
    return project.state()["log_history"][:STEPS]


def check_log(ours, expected):
    assert {"reward", "reward_std", "entropy", "completions/mean_length", "rewards/recorded/std"} < ours[0].keys()
    own_names = ("sampling/", "longest_text", "teacher_kl", "epoch", "frac_reward_zero_std")
    for entry, other in zip(ours, expected, strict=True):
        for name in entry:
            if not name.startswith(own_names):
                value = other[name.replace("recorded", "by_ids")]
                assert entry[name] == pytest.approx(value, rel=1e-3 if name == "grad_norm" else 1e-4, abs=2e-5), name


def check_adapter_run(project, folder, trl, monkeypatch, **options):
    write_trained_adapter(project, folder)
    ours = train_with_burnish(project, folder, trl, lora_model_dir="start")
    model = PeftModel.from_pretrained(judge.load(folder), project.folder / "start", is_trainable=True)
    check_log(ours, train_with_trl(project, folder, model, monkeypatch, **options))
    model.save_pretrained(project.folder / "expected", selected_adapters=["default"])
    check_updates(
        *(load_file(project.folder / name / "adapter_model.safetensors") for name in ("start", "expected", "out"))
    )
    assert max(entry["sampling/sampling_logp_difference/max"] for entry in ours) < 1e-4
    return ours


@pytest.mark.parametrize("case", CASES)
def test_four_steps_match_trl(project, ending_model, case, monkeypatch):
    ours = check_adapter_run(project, ending_model, CASES[case], monkeypatch)
    assert ours[0]["completions/min_length"] < ours[0]["completions/max_length"]
    assert 0 < ours[0]["completions/clipped_ratio"] < 1
    for name in ours[0].keys() & {"clip_ratio/region_mean", "cispo_clip_ratio"}:
        assert ours[0][name] == 0 < max(entry[name] for entry in ours)


def test_full_fine_tuning_with_a_reference_matches_trl(project, ending_model, monkeypatch):
    ours = train_with_burnish(project, ending_model, {"beta": 0.5}, learning_rate=0.01, **NO_ADAPTER)
    model = judge.load(ending_model)
    model.get_input_embeddings().padding_idx = None  # A completion has that token, whose row Burnish trains too.
    check_log(ours, train_with_trl(project, ending_model, model, monkeypatch))
    check_updates(*(one.state_dict() for one in (judge.load(ending_model), model, judge.load(project.output))))
    assert ours[0]["kl"] == 0 < ours[-1]["kl"]


def test_a_teacher_adds_its_advantage_to_each_token(project, ending_model, tiny_model, monkeypatch):
    teacher = judge.load(tiny_model("qwen3"))

    @torch.no_grad()
    def with_teacher(trainer, inputs):
        ids, mask = (torch.cat([inputs[f"prompt_{one}"], inputs[f"completion_{one}"]], 1) for one in ("ids", "mask"))
        theirs, own = (
            trainer._get_per_token_logps_and_entropies(model, ids, mask, inputs["completion_ids"].size(1))[0]
            for model in (teacher, trainer.model)
        )
        return inputs | {"advantages": inputs["advantages"][:, None] + 0.5 * (theirs - own)}

    trl = {"teacher_model": str(tiny_model("qwen3")), "teacher_weight": 0.5}
    ours = check_adapter_run(project, ending_model, trl, monkeypatch, advantage_of_tokens=with_teacher)
    assert ours[0]["teacher_kl"] > 0.1
