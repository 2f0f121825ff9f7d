"""Preference training through the whole program, with TRL's trainers as the judge. BURNISH_TEST_DEVICE picks the
device."""

import json
import math
import os
import random
import shutil

import broken_runs
import judge
import pytest
import tiny_models
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from program import ROOT, burnish
from safetensors.torch import load_file
from transformers import AutoTokenizer

os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

DEVICE = os.environ.get("BURNISH_TEST_DEVICE", "cpu")
EXAMPLES = ROOT / "examples" / "preference"
METHODS = ["dpo", "ipo", "simpo", "orpo", "kto"]
TRAINERS = {
    "dpo": ("trl", "DPO"),
    "ipo": ("trl", "DPO"),
    "simpo": ("trl.experimental.cpo", "CPO"),
    "orpo": ("trl.experimental.orpo", "ORPO"),
    "kto": ("trl", "KTO"),
}
BATCH = 6
STEPS = 3
# With both betas 0 and epsilon 1, AdamW moves each value by rate * g / (|g| + 1). So the weights show every value of
# the gradients, and not just their signs.
PLAIN_DESCENT = {"adam_beta1": 0.0, "adam_beta2": 0.0, "adam_epsilon": 1, "max_grad_norm": 0, "weight_decay": 0}


def text_rows(count, method):
    generator = random.Random(0)
    words = " ".join(tiny_models.paragraphs()).split()

    def text(most):
        first = generator.randrange(len(words) - most)
        return " " + " ".join(words[first : first + generator.randint(1, most)])

    if method == "kto":
        return [{"prompt": "<bos>" + text(8), "completion": text(8), "label": index % 3 > 0} for index in range(count)]
    return [{"prompt": "<bos>" + text(8), "chosen": text(8), "rejected": text(8)} for _ in range(count)]


def configure(project, folder, method, **changes):
    """Each step takes all the rows."""
    project.write_rows(text_rows(BATCH, method))
    settings = {"rl": method, "device": DEVICE, "learning_rate": 0.01, "lr_scheduler": "constant", "max_steps": STEPS}
    project.configure(folder, micro_batch_size=2, gradient_accumulation_steps=3, **settings | PLAIN_DESCENT | changes)


def write_trained_adapter(project, folder, **options):
    torch.manual_seed(1)
    lora = LoraConfig(r=8, lora_alpha=12, target_modules=judge.TEXT_LAYERS, task_type="CAUSAL_LM", **options)
    model = get_peft_model(judge.load(folder), lora)
    for name, parameter in model.named_parameters():
        if "lora_B" in name or "modules_to_save" in name:
            parameter.data += 0.02 * torch.randn_like(parameter)
    model.save_pretrained(project.folder / "start")


def trl_trainer(project, folder, model, options, **arguments):
    module_name, name = TRAINERS[project.settings["rl"]]
    module = pytest.importorskip(module_name)  # The other tests also run on a GPU machine that lacks TRL.
    config = getattr(module, f"{name}Config")(
        output_dir=str(project.folder / "trl"),
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        max_steps=STEPS,
        learning_rate=project.settings["learning_rate"],
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        remove_unused_columns=False,
        disable_tqdm=True,
        max_length=128,
        **PLAIN_DESCENT | options,
    )
    rows = pytest.importorskip("datasets").Dataset.from_list(text_rows(BATCH, project.settings["rl"]))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return getattr(module, f"{name}Trainer")(
        model=model, args=config, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer, **arguments
    )


def check_log(project, trainer):
    ours = project.state()["log_history"][:STEPS]
    assert {"rewards/chosen", "rewards/rejected", "rewards/margins", "logps/chosen"} < ours[0].keys()
    for entry, expected in zip(ours, trainer.state.log_history[:STEPS], strict=True):
        assert entry["loss"] == pytest.approx(expected["loss"], rel=1e-4)
        assert entry["grad_norm"] == pytest.approx(expected["grad_norm"], rel=1e-3)
        unknown_to_trl = {"nll_loss"} if project.settings["rl"] == "dpo" else set()
        for name in entry.keys() - {"loss", "grad_norm"} - unknown_to_trl:
            assert entry[name] == pytest.approx(expected[name], rel=1e-4, abs=1e-4), name
    assert abs(ours[-1]["rewards/margins"] - ours[0]["rewards/margins"]) > 1e-2


def check_updates(start, expected, ours):
    assert ours.keys() == expected.keys()
    for name in expected:
        assert (ours[name] - expected[name]).norm() < 1e-3 * (expected[name] - start[name]).norm(), name


def check_adapter_run(project, folder, options):
    """TRL starts from the adapter in `start`, and makes a copy of it the reference model."""
    project.run("train")
    model = PeftModel.from_pretrained(judge.load(folder), project.folder / "start", is_trainable=True)
    trainer = trl_trainer(project, folder, model, options)
    trainer.train()
    model.save_pretrained(project.folder / "expected", selected_adapters=["default"])
    check_log(project, trainer)
    check_updates(
        *(load_file(project.folder / name / "adapter_model.safetensors") for name in ("start", "expected", "out"))
    )


OTHER_LOSSES = ["sigmoid_norm", "hinge", "robust", "exo_pair", "nca_pair", "bco_pair", "sppo_hard", "apo_zero"]
OTHER_LOSSES += ["apo_down", "discopop", "sft"]
OTHER_WEIGHTS = [3, 0.5, 0.7, 0.9, 1.1, 0.6, 0.02, 1.3, 1.2, 0.8, 0.4]
CASES = {
    "dpo": ("dpo", {"dpo_beta": 0.2, "lora_dropout": 0.5}, {"beta": 0.2}),
    "rpo": ("dpo", {"rpo_alpha": 0.3}, {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.3]}),
    # TRL's `sigmoid` is not smoothed, but this sum of its losses is the same.
    "smoothed": (
        "dpo",
        {"dpo_label_smoothing": 0.2},
        {"label_smoothing": 0.2, "loss_type": ["sigmoid", "robust"], "loss_weights": [1.6, -0.6]},
    ),
    "other losses": (
        "dpo",
        {"dpo_loss_type": OTHER_LOSSES, "dpo_loss_weights": OTHER_WEIGHTS, "dpo_label_smoothing": 0.1},
        {"loss_type": OTHER_LOSSES, "loss_weights": OTHER_WEIGHTS, "label_smoothing": 0.1},
    ),
    "ipo": ("ipo", {"rl_beta": 0.3}, {"beta": 0.3, "loss_type": ["ipo"]}),
    "simpo": (
        "simpo",
        {"rl_beta": 2, "simpo_gamma": 0.8, "cpo_alpha": 0.25},
        {"beta": 2, "simpo_gamma": 0.8, "cpo_alpha": 0.25, "loss_type": "simpo"},
    ),
    "orpo": ("orpo", {"orpo_alpha": 0.7}, {"beta": 0.7}),
    "kto": (
        "kto",
        {"learning_rate": 0.1, "rl_beta": 0.3, "kto_desirable_weight": 1.5, "kto_undesirable_weight": 0.5},
        {"beta": 0.3, "desirable_weight": 1.5, "undesirable_weight": 0.5},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_three_steps_of_a_new_adapter_match_trl(project, tiny_model, case):
    method, settings, options = CASES[case]
    folder = tiny_model("qwen3")
    configure(project, folder, method, **settings)
    project.run("train", "--learning-rate=0", "--max-steps=1", "--output-dir=start")
    check_adapter_run(project, folder, options)
    if method == "kto":
        assert max(project.logged("kl")) > 0.05


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4_moe"])
def test_dpo_matches_trl_with_a_recurrent_state_or_capped_logits(project, tiny_model, family):
    configure(project, tiny_model(family), "dpo")
    project.run("train", "--learning-rate=0", "--max-steps=1", "--output-dir=start")
    check_adapter_run(project, tiny_model(family), {"router_aux_loss_coef": 0})


def test_the_reference_of_qlora_is_the_quantised_base(project, tiny_model):
    configure(project, tiny_model("qwen2"), "dpo", adapter="qlora", merge_base="quantized")
    for verb in ("train", "merge-lora"):
        project.run(verb, "--learning-rate=0", "--max-steps=1", "--output-dir=start")
    check_adapter_run(project, project.folder / "start" / "merged", {})


@pytest.mark.parametrize("method", ["dpo", "kto"])
def test_a_run_that_goes_on_from_an_adapter_has_it_as_reference(project, tiny_model, method):
    folder = tiny_model("qwen2")
    write_trained_adapter(project, folder, modules_to_save=["lm_head"] if method == "dpo" else None)
    configure(project, folder, method, lora_model_dir="start")
    check_adapter_run(project, folder, {})


@pytest.mark.parametrize("method", ["dpo", "orpo"])
def test_three_steps_of_full_fine_tuning_match_trl(project, tiny_model, method):
    folder = tiny_model("gemma3_text")
    configure(project, folder, method, adapter=None, lora_r=None, lora_alpha=None, lora_target_linear=None)
    project.run("train")
    model = judge.load(folder)
    trainer = trl_trainer(project, folder, model, {}, **{"ref_model": judge.load(folder)} if method == "dpo" else {})
    trainer.train()
    check_log(project, trainer)
    check_updates(judge.load(folder).state_dict(), model.state_dict(), judge.load(project.output).state_dict())


@pytest.mark.parametrize("modules_to_save", [None, ["lm_head"]])
def test_evaluate_compares_an_adapter_with_its_base_and_merging_keeps_the_result(project, tiny_model, modules_to_save):
    folder = tiny_model("qwen2")
    write_trained_adapter(project, folder, modules_to_save=modules_to_save)
    configure(project, folder, "dpo")
    assert project.evaluate()["loss"] == pytest.approx(math.log(2))
    ours = project.evaluate("--lora-model-dir=start")
    model = judge.load(folder, project.folder / "start").merge_and_unload()
    expected = trl_trainer(project, folder, model, {}, ref_model=judge.load(folder)).evaluate()
    for name in ours.keys() - {"tokens"}:
        assert ours[name] == pytest.approx(expected["eval_" + name], rel=1e-4, abs=1e-4), name
    project.run("merge-lora", "--lora-model-dir=start")
    assert project.evaluate("--base-model=out/merged")["logps/chosen"] == pytest.approx(ours["logps/chosen"], rel=1e-4)


@pytest.mark.parametrize(
    ("method", "changes"), [("dpo", {}), ("kto", {"adapter": "qlora"}), ("orpo", {"adapter": None})]
)
def test_a_bf16_run_follows_the_fp32_run_on_the_cpu(project, llama, method, changes):
    configure(project, llama, method, max_steps=2, **changes)
    project.run("train", "--device=cpu")
    expected = {name: project.logged(name) for name in ("loss", "grad_norm", "logps/chosen", "logps/rejected")}
    project.run("train", "--bf16", *["--reference-ops=all"] if DEVICE == "cpu" else [])  # Only those have bf16 there.
    assert project.logged("loss") != expected["loss"]
    for name, values in expected.items():
        assert project.logged(name) == pytest.approx(values, rel=2e-2), name


def configure_broken_run(project, folder, method, **changes):
    """Several epochs, and a log entry half made at step 5."""
    project.write_rows(text_rows(15, method))
    settings = {"val_set_size": 3, "eval_steps": 4, "logging_steps": 3, "max_steps": 10, "save_steps": 5}
    project.configure(folder, rl=method, device=DEVICE, micro_batch_size=3, **settings | changes)


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("dpo", {}),
        ("orpo", {}),
        ("kto", {"micro_batch_size": 1}),
        ("kto", {"adapter": None}),
        ("ipo", {"lora_modules_to_save": ["embed_tokens"]}),
        ("dpo", {"precompute_ref_log_probs": True}),
    ],
)
def test_a_run_resumes_exactly(project, llama, method, changes):
    configure_broken_run(project, llama, method)
    project.configure(llama, **project.settings | changes)
    project.run("train")
    project.run("train", "--resume-from-checkpoint=out/checkpoint-5", "--output-dir=resumed")
    files = [*project.output.glob("*.safetensors"), project.output / "trainer_state.json"]
    assert len(files) == 2
    for file in files:
        assert (project.folder / "resumed" / file.name).read_bytes() == file.read_bytes()
    assert len(project.logged("eval_logps/chosen")) == len(project.logged("eval_loss")) == 4


def test_the_method_its_settings_and_its_reference_belong_to_the_run(project, llama):
    write_trained_adapter(project, llama)
    configure_broken_run(project, llama, "dpo", lora_model_dir="start")
    project.run("train")
    resume = ["--resume-from-checkpoint=out/checkpoint-5", "--output-dir=resumed"]
    for option, key in [("--rl=orpo", "rl"), ("--rl=ipo", "dpo_loss_type"), ("--dpo-beta=0.5", "rl_beta")]:
        assert f"`{key}`" in project.run("train", *resume, option, status=2).stderr
    assert "`lora_model_dir` was" in project.run("train", *resume, "--lora-model-dir=out", status=2).stderr
    shutil.move(project.folder / "start", project.folder / "moved")
    project.run("train", *resume, "--lora-model-dir=moved")
    assert broken_runs.result(project.folder / "resumed") == broken_runs.result(project.output)


def test_a_changed_label_is_changed_data(project, llama):
    configure_broken_run(project, llama, "kto")
    project.run("train")
    rows = text_rows(15, "kto")
    project.write_rows([rows[0] | {"label": True}, *rows[1:]])
    assert "the data has changed" in project.run("train", "--auto-resume-from-checkpoints", status=2).stderr


def test_preprocess_shows_both_sides(project, llama):
    project.write_rows([{"messages": "Q", "chosen": "the Work", "rejected": "No"}])
    project.configure(llama, rl="dpo", datasets=[{"path": "data.jsonl", "type": "chat_template.default"}])
    output = project.run("preprocess", "--debug", "--dump=dump.jsonl").stdout
    assert "data.jsonl:1 (rejected)\n<turn>user\nQ<end><turn>assistant\n[[No<end>]]" in output
    assert "Pairs: 1, of which" in output
    (pair,) = project.dumped()
    tokenizer = tiny_models.tokenizer()
    assert [tokenizer.decode([id for id in pair[side]["labels"] if id >= 0]) for side in ("chosen", "rejected")] == [
        "the Work<end>",
        "No<end>",
    ]


def turns(*texts):
    return [{"role": role, "content": text} for role, text in zip(("user", "assistant"), texts, strict=True)]


@pytest.mark.parametrize(
    ("family", "prompt", "closing"),
    [
        (
            "chatml",
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
            "<|im_end|>",
        ),
        (
            "llama3",
            "<|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nQ"
            "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
            "<|eot_id|>",
        ),
    ],
)
def test_the_named_types_read_their_columns(project, llama, family, prompt, closing):
    plain = {"chosen": "A", "rejected": "B"}
    chats = {"chosen": turns("Q", "A"), "rejected": turns("Q", "B")}
    rows = {
        "default": {"question": "Q"} | plain,
        "argilla": {"instruction": "Q", "chosen_response": "A", "rejected_response": "B"},
        "argilla_chat": chats,
        "icr": {"input": "Q"} | plain,
        "intel": {"question": "Q"} | plain,
        "prompt_pairs": {"prompt": "Q"} | plain,
        "ultra": {"prompt": "Q"} | chats,
    }
    for name, row in rows.items():
        completion = {"completion": row.get("rejected", "B"), "label": False}
        (project.folder / f"{name}.jsonl").write_text(json.dumps({"system": "S"} | row | completion))
    for method, answers, unread in [("dpo", plain, None), ("kto", {"rejected": "B"}, ["chosen"])]:
        datasets = [{"path": f"{name}.jsonl", "type": f"{family}.{name}", "may_drop": unread} for name in rows]
        project.configure(llama, rl=method, datasets=datasets, sequence_len=256)
        project.run("preprocess", "--dump=dump.jsonl")
        decode = tiny_models.tokenizer().decode
        texts = [{side: decode(one["input_ids"]) for side, one in pair.items()} for pair in project.dumped()]
        assert texts == [{side: f"{prompt}{text}{closing}<end>" for side, text in answers.items()}] * len(rows)


def test_a_type_mapping_names_columns_and_formats(project, llama):
    project.write_rows([{"s": "S", "q": "Q", "a": "A", "b": "B", "ok": True}])
    shared = {"field_system": "s", "field_prompt": "q", "prompt_format": "{system}/{prompt}\n"}
    pair = {"field_chosen": "a", "field_rejected": "b", "chosen_format": "{chosen}!", "rejected_format": "{rejected}?"}
    single = {"field_completion": "b", "field_label": "ok", "completion_format": "{completion}."}
    for method, keys, shown in [("simpo", pair, ["A!", "B?"]), ("kto", single, ["B."])]:
        project.configure(llama, rl=method, datasets=[{"path": "data.jsonl", "type": shared | keys}])
        output = project.run("preprocess", "--debug").stdout
        for side, answer in zip(("chosen", "rejected"), shown, strict=False):
            assert f"({side})\nS/Q\n[[{answer}<end>]]" in output


def test_the_plan_has_room_for_a_pair(project, llama):
    project.configure(llama, rl="dpo")
    assert json.loads(project.run("plan", "--json").stdout)["pass_tokens"] == 2 * project.settings["sequence_len"]


def test_bench_times_dpo():
    options = ["--shape", "smollm2-135m", "--device", DEVICE, "--seq", 8, "--batch", 1, "--accumulate", 1, "--steps", 1]
    line = json.loads(burnish("bench", *options, "--warm-up", 0, "--rl", "dpo", "--prompt", 4).stdout)
    assert line["loss"] == pytest.approx(math.log(2), abs=0.01)
    assert "--rl must be" in burnish("bench", *options, "--rl", "ppo", status=2).stderr


def run_example(verb, method, folder, output, *options):
    return burnish(verb, EXAMPLES / f"{method}.yml", "--base-model", folder, "--output-dir", output, *options, cwd=ROOT)


@pytest.mark.parametrize("method", METHODS)
def test_each_example_widens_the_held_out_margin(project, llama, method):
    result = run_example("train", method, llama, project.output, "--device", DEVICE)
    assert "note:" not in result.stderr
    before, after = project.logged("eval_rewards/margins")
    assert after > before


def test_dpo_raises_the_held_out_accuracy_of_a_pretrained_model(project, pretrained):
    """DPO's own accuracy starts at 0, since all rewards are equal. SimPO's says which answer is likelier."""

    def likelier(*options):
        result = run_example("evaluate", "dpo", pretrained, project.output, "--rl=simpo", "--json", *options)
        return json.loads(result.stdout)["rewards/accuracies"]

    run_example("train", "dpo", pretrained, project.output)
    accuracy = project.logged("eval_rewards/accuracies")[-1]
    before, after = likelier("--base"), likelier()
    print(f"reward accuracy {accuracy:.0%}; the chosen answer is likelier in {before:.0%} before, {after:.0%} after")
    assert accuracy >= 0.85
    assert after >= before + 0.2
