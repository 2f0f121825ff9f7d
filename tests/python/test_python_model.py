"""A model in a loop of the user's own, and under Unsloth's names, against transformers and PEFT.

BURNISH_TEST_DEVICE=cuda runs most of these on a GPU.
"""

import os
import pickle
import runpy
import shutil
import signal

import burnish
import judge
import llama_cpp
import numpy
import pytest
import tiny_models
import torch
from burnish import FastLanguageModel, FastModel, InputError
from program import ROOT
from safetensors.numpy import load_file
from transformers import AutoTokenizer

CHAT = [{"role": "user", "content": "the Work"}, {"role": "assistant", "content": "any copy of it"}]
DEVICE = {"device": os.environ.get("BURNISH_TEST_DEVICE", "cpu"), "bf16": False}
IDS = list(range(5, 45))


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def open_model(folder, **settings):
    return FastLanguageModel.from_pretrained(
        folder, **{"max_seq_length": 128, "load_in_4bit": False} | DEVICE | settings
    )


def adapted(folder, **settings):
    return FastLanguageModel.get_peft_model(open_model(folder)[0], **{"r": 4} | settings)


def logits_of(model):
    with torch.no_grad():
        return model(input_ids=torch.tensor([IDS])).logits[0].numpy()


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    assert numpy.linalg.norm(ours - theirs) <= 1e-4 * numpy.linalg.norm(theirs)


def take_steps(model, count=2):
    for _ in range(count):
        model.loss_and_backward(tiny_models.token_rows(2))
        model.step(1e-2)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3", {}),
        ("gemma3", {"use_dora": True}),
        ("phi3", {"finetune_mlp_modules": False}),
        ("gpt_oss", {"target_parameters": ["gate_up_proj", "down_proj"]}),
    ],
)
def test_losses_and_summed_gradients_are_pefts(tiny_model, family, settings):
    model = adapted(tiny_model(family), **settings)
    take_steps(model)
    model.save_pretrained("saved")
    assert model.parameters().keys() == load_file("saved/adapter_model.safetensors").keys()
    for name, saved in load_file("saved/adapter_model.safetensors").items():
        assert numpy.array_equal(model.parameters()[name], saved)

    theirs = judge.load(tiny_model(family), "saved")
    trained = {name.replace(".default", ""): one for name, one in theirs.named_parameters() if "lora_" in name}
    for parameter in trained.values():
        parameter.requires_grad_()
    rows = tiny_models.token_rows(5)
    for batch, scale in ((rows[:2], 0.25), (rows[2:], 0.75)):
        loss = judge.mean_loss(theirs, batch)
        (scale * loss).backward()
        assert model.loss(batch) == pytest.approx(loss.item(), rel=1e-4)
        assert model.loss_and_backward(batch, scale) == pytest.approx(loss.item(), rel=1e-4)
    gradients = model.gradients()
    assert len(gradients) == len(trained)
    for name, parameter in trained.items():
        ours = gradients[name.replace("magnitude_vector.weight", "magnitude_vector")]
        assert numpy.linalg.norm(ours - parameter.grad.numpy()) < 1e-3 * parameter.grad.norm(), name
    model.zero_grad()
    assert not any(gradient.any() for gradient in model.gradients().values())


def test_a_loop_of_ones_own_takes_the_steps_that_train_takes(project, llama):
    rows = tiny_models.token_rows(6)
    project.write_rows(rows)
    project.configure(
        llama, lr_scheduler="constant", curriculum_sampling=True, micro_batch_size=2, weight_decay=0.1, **DEVICE
    )
    project.run("train")
    model = burnish.Model("run.yml")
    for step in range(3):
        assert model.loss_and_backward(rows[2 * step :][:2]) == pytest.approx(project.logged("loss")[step])
        assert model.step(1e-3) == pytest.approx(project.logged("grad_norm")[step])
    for name, expected in load_file("out/adapter_model.safetensors").items():
        assert_close(model.parameters()[name], expected)


def test_a_padded_batch_is_its_samples(llama):
    model, _ = open_model(llama)
    ids = numpy.array([[5, 6, 7, 8], [0, 0, 9, 10]])
    assert model.loss({"input_ids": ids, "attention_mask": ids > 0}) == model.loss(
        [{"input_ids": [5, 6, 7, 8]}, {"input_ids": [9, 10]}]
    )


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_cached_generation_follows_the_logits_of_a_whole_pass(tiny_model, family):
    model, _ = open_model(tiny_model(family))
    assert_close(model.logits(IDS), logits_of(judge.load(tiny_model(family))))
    tokens = model.generate(IDS, max_new_tokens=16)
    assert tokens[: len(IDS)].tolist() == IDS and len(tokens) > len(IDS)
    assert [model.logits(tokens[:end])[-1].argmax() for end in range(len(IDS), len(tokens))] == tokens[
        len(IDS) :
    ].tolist()


def test_generate_streams_penalises_as_transformers_does_and_sees_each_update(llama):
    model, tokenizer = open_model(llama)
    pieces = []
    ours = model.generate([IDS], max_new_tokens=24, repetition_penalty=1.8, on_text=pieces.append)
    theirs = judge.load(llama).generate(torch.tensor([IDS]), max_new_tokens=24, repetition_penalty=1.8, do_sample=False)
    assert ours.tolist() == theirs.tolist()
    assert len(pieces) > 5 and "".join(pieces) == tokenizer.decode(ours[0, len(IDS) :], skip_special_tokens=True)

    FastLanguageModel.get_peft_model(model, r=4)
    before = model.generate(IDS, max_new_tokens=8).tolist()
    take_steps(model, 4)
    model.save_pretrained("saved")
    assert (
        before
        != model.generate(IDS, max_new_tokens=8).tolist()
        == IDS + judge.greedy(judge.load(llama, "saved"), IDS, 8)
    )
    with pytest.raises(burnish.Error, match="in use"):
        model.generate(IDS, on_text=lambda _: model.logits(IDS))
    assert (
        model.generate(IDS, max_new_tokens=8, do_sample=True).tolist()
        != model.generate(IDS, max_new_tokens=8, do_sample=True).tolist()
    )


def test_the_tokenizer_is_transformers(project, llama):
    _, ours = open_model(llama)
    theirs = AutoTokenizer.from_pretrained(llama)
    text = "the Work, née 日本<end>"
    assert ours(text)["input_ids"].tolist() == ours.encode(text) == theirs.encode(text)
    assert ours.batch_decode([ours.encode(text)], skip_special_tokens=True) == [text.removesuffix("<end>")]
    assert (len(ours), ours.eos_token, ours.eos_token_id) == (len(theirs), theirs.eos_token, theirs.eos_token_id)
    assert ours.apply_chat_template(CHAT, tokenize=False) == theirs.apply_chat_template(CHAT, tokenize=False)
    asking = {"add_generation_prompt": True}
    assert ours.apply_chat_template(CHAT[:1], **asking) == theirs.apply_chat_template(CHAT[:1], **asking)["input_ids"]

    project.write_rows([{"messages": CHAT}])
    project.configure(llama)
    project.run("preprocess", "--dump", "dump.jsonl")
    (sample,) = ours.encode_rows([{"messages": CHAT}])
    assert [{name: values.tolist() for name, values in sample.items()}] == project.dumped()
    ours.save_pretrained("tokenizer")
    assert AutoTokenizer.from_pretrained("tokenizer").encode(text) == theirs.encode(text)


@pytest.mark.parametrize("is_full", [False, True])
def test_fit_goes_on_from_the_model_as_it_is_and_each_way_of_saving_keeps_it(project, tiny_model, is_full):
    folder = tiny_model("qwen2")
    model = open_model(folder, full_finetuning=True)[0] if is_full else adapted(folder)
    assert (model.num_parameters(only_trainable=True) == model.num_parameters()) == is_full
    assert model.num_parameters() - (not is_full) * model.num_parameters(True) == judge.load(folder).num_parameters()
    take_steps(model)
    rows = tiny_models.token_rows(4)
    start = model.loss(rows)
    model.fit(rows, micro_batch_size=4, num_epochs=3, learning_rate=1e-3, logging_steps=1, output_dir="out")
    assert project.logged("loss")[0] == pytest.approx(start, rel=1e-5) and model.loss(rows) < start

    model.save_pretrained("out")
    assert project.state()["global_step"] == 3
    model.save_pretrained("saved")
    model.save_pretrained_merged("merged", None, save_method="merged_16bit")
    ours = model.logits(IDS)
    assert_close(ours, logits_of(judge.load("saved") if is_full else judge.load(folder, "saved")))
    assert_close(ours, logits_of(judge.load("merged")))
    assert_close(ours, open_model("saved")[0].logits(IDS))
    assert "saved: whole\n" in project.verify("saved")

    files = model.save_pretrained_gguf("gguf", quantization_method=["f16", "q8_0"])
    assert sorted(os.listdir("gguf")) == ["Modelfile", "model-f16.gguf", "model-q8_0.gguf"]
    if llama_cpp.FOLDER.exists():
        expected = model.logits(tiny_models.tokenizer().encode("the Work"))[-1]
        assert numpy.abs(llama_cpp.last_logits(files[0], "the Work").numpy() - expected).max() < 0.02


def test_after_ctrl_c_the_model_is_that_of_the_checkpoint_and_fit_resumes(llama):
    class Press(burnish.Callback):
        def on_step(self, report):
            if report.step == 2:
                signal.raise_signal(signal.SIGINT)

    rows = tiny_models.token_rows(4)
    unbroken, model = adapted(llama), adapted(llama)
    unbroken.fit(rows, output_dir="unbroken")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(burnish.Interrupted, match="checkpoint-2"):
        model.fit(rows, callbacks=[Press()])
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert_close(model.logits(IDS), logits_of(judge.load(llama, "outputs/checkpoint-2")))
    with pytest.raises(InputError, match="add `auto_resume_from_checkpoints"):
        model.fit(rows)
    model.fit(rows, auto_resume_from_checkpoints=True)
    assert numpy.array_equal(model.logits(IDS), unbroken.logits(IDS))


def test_after_a_callback_raises_the_model_is_that_of_the_checkpoint(llama):
    class Break(burnish.Callback):
        def on_step(self, report):
            return None if report.step < 2 else 1 / 0

    model = adapted(llama)
    with pytest.raises(ZeroDivisionError):
        model.fit(tiny_models.token_rows(4), callbacks=[Break()], learning_rate=1e-2)
    assert_close(model.logits(IDS), logits_of(judge.load(llama, "outputs/checkpoint-2")))


@pytest.mark.parametrize(("second", "saving"), [("other", {}), ("outputs", {"save_strategy": "no"})])
def test_a_second_run_with_nothing_to_resume_starts_from_the_first(project, llama, second, saving):
    model, rows = adapted(llama), tiny_models.token_rows(4)
    settings = {"micro_batch_size": 4, "logging_steps": 1, "auto_resume_from_checkpoints": True} | saving
    model.fit(rows, num_epochs=3, learning_rate=1e-2, **settings)
    reached = model.loss(rows)
    model.fit(rows, output_dir=second, **settings)
    project.output = project.folder / second
    assert project.logged("loss")[0] == pytest.approx(reached, rel=1e-5)


@pytest.mark.parametrize("is_full", [False, True])
def test_a_model_keeps_its_weights_whatever_becomes_of_its_output_folder(llama, is_full):
    shutil.copytree(llama, "base")
    one, other = (open_model("base", full_finetuning=True)[0] if is_full else adapted("base") for _ in range(2))
    rows = tiny_models.token_rows(4)
    one.fit(rows, learning_rate=1e-2)
    shutil.copytree("outputs", "expected")
    other.fit(rows, learning_rate=1e-4)
    one.save_pretrained("outputs")
    for folder in ("expected", "outputs"):
        assert_close(one.logits(IDS), logits_of(judge.load(folder) if is_full else judge.load("base", folder)))
    shutil.rmtree("outputs")
    for _ in range(2):
        one.fit(rows)
    for call in (lambda: one.save_pretrained("base"), lambda: one.fit(rows, output_dir="base")):
        with pytest.raises(InputError, match="base model's own folder"):
            call()


def test_an_adapter_reopens_with_the_tokens_that_it_was_trained_with(llama):
    special = {"pad_token": "<gap>", "eos_token": "<stop>", "bos_token": "<turn>", "additional_special_tokens": ["<a>"]}
    model, tokenizer = open_model(llama, special_tokens=special, tokens=["<new>", "<newer>"])
    take_steps(FastModel.get_peft_model(model, r=4))
    model.save_pretrained("saved")
    reopened, same = open_model("saved")
    ids = tokenizer.encode("the<newer><a><gap><new><stop>")
    assert same.encode("the<newer><a><gap><new><stop>") == ids
    assert (same.bos_token, same.eos_token, same.pad_token) == ("<turn>", "<stop>", "<gap>")
    assert_close(reopened.logits(ids), model.logits(ids))


def test_the_usual_arguments_of_unsloths_scripts(llama):
    model, tokenizer = open_model(
        llama, max_seq_length=None, load_in_16bit=True, fast_inference=False, use_gradient_checkpointing="unsloth"
    )
    FastModel.get_peft_model(model, target_modules=["q_proj", "lm_head"], init_lora_weights=True)
    assert "base_model.model.lm_head.weight" in model.parameters()
    assert model.logits([5] * 600).shape[0] == 600
    asked = pickle.loads(pickle.dumps(tokenizer))(["the Work"], return_tensors="np")
    answer = model.generate(**asked, max_new_tokens=2, use_cache=True, pad_token_id=tokenizer.eos_token_id)
    (text,) = tokenizer.batch_decode(answer, skip_special_tokens=True)
    assert text.startswith("the Work")
    with pytest.raises(InputError, match="give `special_tokens`"):
        tokenizer.eos_token = "<turn>"


def test_the_seed_of_a_model_decides_its_adapter(llama):
    first = [
        next(iter(FastModel.get_peft_model(open_model(llama, **seed)[0], **state).parameters().values()))
        for seed, state in (({"seed": 7}, {}), ({}, {"random_state": 7}), ({}, {}))
    ]
    assert numpy.array_equal(first[0], first[1]) and not numpy.array_equal(first[0], first[2])


def test_the_base_is_in_4_bits_unless_told_otherwise(project, llama):
    model, _ = FastModel.from_pretrained(llama, dtype=torch.float32, device="cpu")
    rows = tiny_models.token_rows(2)
    project.write_rows(rows)
    project.configure(llama, adapter="qlora")
    assert model.loss(rows) == pytest.approx(project.evaluate()["loss"]) != open_model(llama)[0].loss(rows)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.step(1e-3), "call `loss_and_backward` first"),
        (lambda model: model.loss([{"input_ids": [1, 512]}]), "512 is no token"),
        (lambda model: model.loss([{"input_ids": [1, 2], "labels": [1, -1]}]), "-1 is no token"),
        (lambda model: model.loss([{"input_ids": [1, 2], "labels": [1]}]), "must have the same"),
        (lambda model: model.loss([{"input_ids": [1.5, 2]}]), "whole numbers"),
        (lambda model: model.loss([{"input_ids": [1, 2**32 + 2]}]), "whole numbers"),
        (lambda model: model.loss([{"input_ids": [1] * 129}]), "`sequence_len` is 128"),
        (lambda model: model.loss([{"messages": CHAT}]), "use tokenizer.encode_rows"),
        (lambda model: model.loss([]), "no trained token"),
        (lambda model: model.generate([]), "no tokens"),
        (lambda model: model.generate([[1], [2]], on_text=print), "one prompt at a time"),
        (lambda model: model.generate([1], do_sample=True, temperature=0), "contradicts"),
        (lambda model: model.fit([], lora_r=2), "describes the model"),
        (lambda model: model.fit([], model_config={"rope_theta": 5}), "describes the model"),
        (lambda model: model.fit([], data_options={"chat_template": "chatml"}), "describes the model"),
        (lambda model: model.save_pretrained_merged("x", save_method="merged_4bit"), "choose merged_16bit"),
        (lambda model: model.save_pretrained_gguf("x", quantization_method="q2_k"), "llama-quantize"),
        (lambda model: FastModel.get_peft_model(model), "has an adapter already"),
        (lambda model: FastModel.get_peft_model(model, bias="all"), "biases are not trained"),
    ],
)
def test_a_bad_call_is_refused_and_leaves_the_model_usable(llama, call, message):
    model = adapted(llama)
    with pytest.raises(InputError, match=message):
        call(model)
    take_steps(model, 1)


def test_a_frozen_model_refuses_to_learn_and_no_model_replaces_its_base(llama):
    model, _ = open_model(llama)
    for call in (lambda: take_steps(model), lambda: model.fit([]), lambda: model.save_pretrained("x")):
        with pytest.raises(InputError, match="nothing in this model is trained"):
            call()
    with pytest.raises(InputError, match="base model's own folder"):
        adapted(llama).save_pretrained(llama)


@pytest.mark.parametrize("name", ["fit", "own_loop"])
def test_the_examples_teach_the_real_model(pretrained, capsys, name):
    runpy.run_path(ROOT / f"examples/python/{name}.py")
    *_, before, after = (
        float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if line.startswith("Loss")
    )
    assert after < 0.9 * before
