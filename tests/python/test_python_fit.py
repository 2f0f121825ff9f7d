"""`Model.fit` trains the model that is there, and its callbacks can use that model."""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import burnish
import judge
import launchers
import numpy
import pytest
import tiny_models
from burnish import InputError, Request
from program import PACKAGES
from safetensors.numpy import load_file

ADAPTER = "adapter_model.safetensors"
IDS = list(range(5, 25))
FULL = dict.fromkeys(["adapter", "lora_r", "lora_alpha", "lora_target_linear"])
PAIRS = [{"prompt": f"the Work {index}", "chosen": " any copy", "rejected": " of it"} for index in range(4)]


@pytest.fixture
def config(project, llama, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write_rows(tiny_models.token_rows(6))
    project.configure(llama, sequence_len=256, learning_rate=1e-2, lora_dropout=0.1)
    return "run.yml"


class AtStep(burnish.Callback):
    def __init__(self, act):
        self.act = act

    def on_step(self, report):
        return self.act(report.step)


def stepped(model):
    model.loss_and_backward(tiny_models.token_rows(1))
    model.step(1e-2)
    return model


def test_a_callback_generates_from_each_steps_weights_and_changes_no_bit(project, config, llama):
    burnish.train(config, output_dir="plain", save_steps=1, save_total_limit=0)
    model, answers = burnish.Model(config), {}

    def use(step):
        answers[step] = model.generate(IDS, max_new_tokens=100)[len(IDS) :].tolist()
        model.loss({"input_ids": IDS})
        model.save_pretrained(f"step-{step}")

    model.fit(callbacks=[AtStep(use)])
    assert project.adapter_bytes() == Path("plain", ADAPTER).read_bytes()
    assert answers[1] != answers[6]
    for step in (1, 6):
        assert answers[step][:8] == judge.greedy(judge.load(llama, f"plain/checkpoint-{step}"), IDS, 8)
        assert Path(f"step-{step}", ADAPTER).read_bytes() == Path(f"plain/checkpoint-{step}", ADAPTER).read_bytes()
    longest = max(len(row["input_ids"]) for row in tiny_models.token_rows(6))
    assert len(IDS) + max(map(len, answers.values())) > longest


@pytest.mark.parametrize("call", [stepped, burnish.Model.fit, burnish.Model.zero_grad, lambda model: model.step(1)])
def test_a_callback_cannot_train_the_model(project, config, call):
    model = burnish.Model(config)
    with pytest.raises(InputError, match="`fit` is training this model"):
        model.fit(callbacks=[AtStep(lambda _: call(model))])
    assert "checkpoint-1: whole" in project.verify()
    stepped(model)


@pytest.mark.parametrize("settings", [{}, {"peft_use_dora": True, "load_in_4bit": True, "tokens": ["<new>"]}, FULL])
def test_weights_go_from_a_loop_to_fit_and_back_without_any_file(project, config, monkeypatch, settings):
    monkeypatch.setattr(tempfile, "tempdir", str(project.folder / "temporary"))
    Path("temporary").mkdir()
    model = stepped(burnish.Model(config, **settings))
    before = model.parameters()
    seen = []
    watch = AtStep(lambda _: seen.extend(path for path in Path("temporary").rglob("*") if path.is_file()))
    model.fit(learning_rate=0, max_steps=1, callbacks=[watch])
    shutil.rmtree("out")
    model.zero_grad()
    assert not seen
    assert all(numpy.array_equal(values, before[name]) for name, values in model.parameters().items())


@pytest.mark.parametrize("settings", [{}, {"load_in_4bit": True, "peft_use_dora": True}])
def test_a_loaded_model_is_not_read_again_and_trains_to_the_same_bits(project, config, llama, settings):
    def go_on(model, output):
        model.fit(micro_batch_size=3, optimizer="adamw_8bit", neftune_noise_alpha=5, output_dir=output)
        stepped(model).fit(output_dir=output)
        return model.logits(IDS)

    base = shutil.copytree(llama, project.folder / "base")
    loaded = burnish.Model(config, base_model=base, **settings)
    loaded.generate(IDS, max_new_tokens=1)
    with (base / "model.safetensors").open("r+b") as file:
        size = int.from_bytes(file.read(8), "little")
        first, end = json.loads(file.read(size))["model.layers.0.mlp.up_proj.weight"]["data_offsets"]
        file.seek(8 + size + first)
        file.write(bytes(end - first))
    assert numpy.array_equal(go_on(loaded, "one"), go_on(burnish.Model(config, **settings), "other"))
    burnish.train(config, micro_batch_size=3, optimizer="adamw_8bit", neftune_noise_alpha=5, **settings)
    assert project.adapter_bytes() == Path("one/previous-run", ADAPTER).read_bytes()


def test_a_run_that_needs_the_weights_in_another_form_starts_from_the_same_values(config):
    model = stepped(burnish.Model(config, peft_use_dora=True))
    before = model.logits(IDS)
    model.fit([{"input_ids": IDS * 20}], sequence_len=400, learning_rate=0)
    model.fit(threads=3, learning_rate=0)
    assert numpy.allclose(model.logits(IDS), before, atol=1e-5)


def test_a_run_that_fails_leaves_the_model_as_it_was(config):
    model = stepped(burnish.Model(config))
    before = model.logits(IDS)
    with pytest.raises(burnish.Error, match="training stopped") as caught:
        model.fit(loss_watchdog_threshold=1e-3, logging_steps=1)
    assert caught.value.code == burnish.ErrorCode.DIVERGED
    assert numpy.array_equal(model.logits(IDS), before)


def test_a_run_that_cannot_be_saved_stays_in_the_model(project, config, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.folder))
    model, last = burnish.Model(config), []

    def take_the_folder_away(step):
        if step == 6:
            last.append(model.logits(IDS))
            shutil.rmtree("out")
            Path("out").touch()

    with pytest.raises(burnish.Error, match="could not be saved"):
        model.fit(callbacks=[AtStep(take_the_folder_away)])
    assert numpy.array_equal(model.logits(IDS), last[0])


def test_resuming_never_undoes_the_steps_of_a_loop(config):
    model = burnish.Model(config)
    model.fit()
    before = stepped(model).logits(IDS)
    with pytest.raises(InputError, match="would undo the steps"):
        model.fit(auto_resume_from_checkpoints=True)
    assert numpy.array_equal(model.logits(IDS), before)


def test_the_folder_of_the_starting_adapter_may_go(project, config):
    burnish.train(config)
    model = burnish.Model(config, lora_model_dir="out")
    model.fit()
    shutil.rmtree("out")
    model.fit(output_dir="more")
    model.save_pretrained("saved")
    assert "saved: whole\n" in project.verify("saved")


def test_a_reference_that_was_trained_in_memory_is_found_beside_the_result(config):
    model = burnish.Model(config, lora_dropout=0)
    model.fit(output_dir="sft")
    model.fit(PAIRS, rl="dpo", learning_rate=1e-3)
    assert burnish.evaluate(config, PAIRS, rl="dpo").metrics["rewards/margins"] > 0


def test_a_frozen_model_takes_an_adapter_unless_it_is_a_result(config):
    model = burnish.Model(config, trainable=False)
    model.add_adapter()
    stepped(model)
    burnish.train(config, **FULL)
    with pytest.raises(InputError, match="add `base=True`"):
        burnish.Model(config, trainable=False, **FULL).add_adapter(lora_r=2)


def test_a_preference_run_compares_with_the_weights_that_it_began_with_and_resumes_so(project, config):
    dpo = {"rl": "dpo", "logging_steps": 1, "learning_rate": 1e-3}
    unbroken, model = (burnish.Model(config, lora_dropout=0) for _ in range(2))
    unbroken.fit(output_dir="unbroken")
    unbroken.fit(PAIRS, output_dir="unbroken", **dpo)
    model.fit()
    model.fit(PAIRS, callbacks=[AtStep({2: Request.SAVE_AND_STOP}.get)], **dpo)
    with pytest.raises(InputError, match="`lora_model_dir` was"):
        stepped(burnish.Model(config, lora_dropout=0)).fit(PAIRS, auto_resume_from_checkpoints=True, **dpo)
    model.fit(PAIRS, auto_resume_from_checkpoints=True, **dpo)
    assert project.logged("loss")[0] == pytest.approx(numpy.log(2))
    assert project.adapter_bytes() == Path("unbroken", ADAPTER).read_bytes()
    assert burnish.evaluate(config, PAIRS, rl="dpo").metrics["rewards/margins"] > 0


def test_a_callback_and_a_copy_of_the_tokenizer_write_the_prompts_of_the_run(config):
    model, prompts = burnish.Model(config), []
    tokenizer = model.tokenizer

    def prompt_of(one):
        return one.apply_chat_template([{"role": "user", "content": "Do"}], tokenize=False, add_generation_prompt=True)

    rows = [{"instruction": "Do", "output": "it"}]
    model.fit(rows, sequence_len=512, callbacks=[AtStep(lambda _: prompts.append(prompt_of(tokenizer)))])
    assert "### Instruction:\nDo" in prompts[0]
    assert prompts[0] == prompt_of(pickle.loads(pickle.dumps(tokenizer)))


@pytest.mark.parametrize("settings", [{}, {"lora_modules_to_save": ["lm_head"]}, FULL])
def test_a_frozen_result_is_saved_as_it_was_opened(project, config, settings):
    burnish.train(config, **settings)
    result = burnish.Model(config, trainable=False, **settings)
    expected = result.logits(IDS)
    record = json.loads(Path("out/manifest.json").read_text())["result"]
    whole = Path("out") if settings == FULL else burnish.merge_lora(config, "whole", **settings)
    if settings != FULL:
        burnish.train(config, seed=1, **settings)
    result.save_pretrained("saved")
    result.save_pretrained_merged("merged")
    assert "saved: whole\n" in project.verify("saved")
    assert json.loads(Path("saved/manifest.json").read_text())["result"] == record
    assert numpy.array_equal(
        burnish.Model(config, trainable=False, output_dir="saved", **settings).logits(IDS), expected
    )
    assert Path("merged/model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


FIT_ON_RANKS = """
import os, burnish, numpy
model = burnish.Model("run.yml", deepspeed={"zero_optimization": {"stage": 3}})
unlike = [{"input_ids": list(range(first, first + 40))} for first in (300, 400)]
model.fit(eval_data=unlike, eval_steps=1, num_epochs=4, load_best_model_at_end=True)
numpy.savez("rank-" + os.environ["OMPI_COMM_WORLD_RANK"], **model.parameters())
"""


@launchers.needs_mpi
def test_each_rank_ends_with_the_result_even_if_that_is_an_earlier_step(project, config):
    command = [*launchers.mpirun(2), "-x", f"PYTHONPATH={PACKAGES}", sys.executable, "-c", FIT_ON_RANKS]
    log = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert "which had the best evaluation" in log
    for rank in range(2):
        held = numpy.load(f"rank-{rank}.npz")
        assert all(numpy.array_equal(held[name], saved) for name, saved in load_file(f"out/{ADAPTER}").items())
