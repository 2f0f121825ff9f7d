"""TRL's trainers on Burnish: each argument does what it says, or is refused by its own name."""

import functools
import json
import os
import re
import signal

import burnish
import datasets
import httpx
import numpy
import pytest
import torch
import transformers
from burnish import (
    DPOConfig,
    DPOTrainer,
    FastLanguageModel,
    GRPOConfig,
    GRPOTrainer,
    InputError,
    SamplingParams,
    SFTConfig,
    SFTTrainer,
)
from peft import PeftModel
from safetensors.numpy import load_file

SUMS = [(f"What is {a} plus 3?", f"It is {a + 3}.") for a in range(10, 18)]
CHATS = [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in SUMS]
TEXTS = [{"text": f"{question} {answer}"} for question, answer in SUMS]
PAIRS = [{"prompt": question, "chosen": answer, "rejected": "No idea.", "context": "x"} for question, answer in SUMS]
PROMPTS = [{"prompt": row["messages"][:1], "answer": 1} for row in CHATS]
BRIEF = {"max_steps": 2, "per_device_train_batch_size": 4, "learning_rate": 1e-2, "logging_steps": 1}


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


@pytest.fixture
def adapted(llama):
    def make(base=llama, **adapter):
        model, _ = FastLanguageModel.from_pretrained(base, 128, load_in_4bit=False, device="cpu", bf16=False)
        return FastLanguageModel.get_peft_model(model, r=4, **adapter)

    return make


def same_weights(one, other):
    theirs = other.parameters()
    return all(numpy.array_equal(values, theirs[name]) for name, values in one.parameters().items())


def is_long(completions, **_):
    return [float(len(completion[0]["content"])) for completion in completions]


def test_sft_has_the_losses_of_trl(adapted, llama):
    import trl

    model = adapted()
    model.save_pretrained("start")
    arguments = BRIEF | {"max_steps": 4, "per_device_train_batch_size": 8, "warmup_steps": 0.5, "weight_decay": 0.1}
    ours = SFTTrainer(model, SFTConfig("ours", **arguments), train_dataset=TEXTS)
    output = ours.train()
    base = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    theirs = trl.SFTTrainer(
        PeftModel.from_pretrained(base, "start", is_trainable=True),
        trl.SFTConfig("theirs", **arguments, use_cpu=True, bf16=False, gradient_checkpointing=False),
        train_dataset=datasets.Dataset.from_list(TEXTS),
    )
    expected = theirs.train()
    for name in ("loss", "learning_rate", "grad_norm"):
        got, wanted = ([one[name] for one in both.state.log_history if name in one] for both in (ours, theirs))
        assert got == pytest.approx(wanted, rel=1e-3) and len(got) == 4
    assert output.global_step == 4 and output.training_loss == pytest.approx(expected.training_loss, rel=1e-3)
    assert ours.train_dataset[3]["input_ids"] == theirs.train_dataset[3]["input_ids"]


@pytest.mark.parametrize(
    ("rows", "arguments", "trained"),
    [
        (TEXTS, {}, "What is 10 plus 3? It is 13.<end>"),
        (TEXTS, {"max_seq_length": 2}, "Wh"),
        (CHATS, {}, "<turn>user\nWhat is 10 plus 3?<end><turn>assistant\nIt is 13.<end>"),
        (CHATS, {"assistant_only_loss": True}, "It is 13.<end>"),
        ([{"prompt": q, "completion": a} for q, a in SUMS], {}, "It is 13.<end>"),
        (
            [{"prompt": q, "completion": a, "text": q} for q, a in SUMS],
            {"completion_only_loss": True},
            "It is 13.<end>",
        ),
        ([{"prompt": "Q", "completion": a} for _, a in SUMS], {"completion_only_loss": False}, "QIt is 13.<end>"),
        ([{"input_ids": [1, 2, 3], "completion_mask": [0, 0, 1]}], {"completion_only_loss": False}, "<bos><end><turn>"),
        (PAIRS, {"formatting_func": lambda row: row["context"] + row["chosen"]}, "xIt is 13.<end>"),
        (PAIRS, {"formatting_func": lambda rows: [text + "<end>" for text in rows["chosen"]]}, "It is 13.<end>"),
    ],
)
def test_sft_trains_the_labels_that_it_shows(adapted, rows, arguments, trained):
    model = adapted()
    config = SFTConfig(**BRIEF | {"per_device_train_batch_size": 8})
    trainer = SFTTrainer(model, config, train_dataset=rows, eval_dataset=rows, **arguments)
    assert model.tokenizer.decode([label for label in trainer.train_dataset[0]["labels"] if label >= 0]) == trained
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(before, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments", "keys"),
    [
        ("DPO", {"beta": 0.3, "loss_type": "hinge"}, {"rl": "dpo", "rl_beta": 0.3, "dpo_loss_type": "hinge"}),
        ("ORPO", {"beta": 0.3, "max_prompt_length": 2}, {"rl": "orpo", "rl_beta": 0.3}),
        ("KTO", {"desirable_weight": 2}, {"rl": "kto", "kto_desirable_weight": 2}),
    ],
)
def test_a_preference_trainer_is_fit_under_other_names(adapted, kind, arguments, keys):
    rows = [{name: row[name] for name in ("prompt", "chosen", "rejected")} for row in PAIRS]
    if kind == "KTO":
        rows = [{"prompt": q, "completion": a, "label": number % 2 == 0} for number, (q, a) in enumerate(SUMS)]
    ours, fitted = adapted(), adapted()
    config = getattr(burnish, f"{kind}Config")(**BRIEF, **arguments)
    getattr(burnish, f"{kind}Trainer")(
        ours, args=config, train_dataset=[row | {"context": "x"} for row in rows]
    ).train()
    fitted.fit(rows, max_steps=2, micro_batch_size=4, learning_rate=1e-2, lr_scheduler="linear", warmup_steps=0, **keys)
    assert same_weights(ours, fitted) and not same_weights(ours, adapted())


def test_grpo_makes_groups_whole_and_takes_vllms_sampling(adapted, capsys):
    ours, fitted = adapted(), adapted()
    sampling = SamplingParams(min_p=0.1, top_k=-1, stop=["<end>"], include_stop_str_in_output=True)
    arguments = {"num_generations": 4, "max_completion_length": 8, "loss_type": "bnpo"}
    batch = BRIEF | {"per_device_train_batch_size": 1}
    config = GRPOConfig(**batch, **arguments, vllm_sampling_params=sampling, use_vllm=True, max_prompt_length=2)
    GRPOTrainer(ours, is_long, config, PROMPTS).train()
    assert "`per_device_train_batch_size` becomes 4" in capsys.readouterr().err
    trl = arguments | {"reward_funcs": [is_long], "min_p": 0.1}
    schedule = {"learning_rate": 1e-2, "lr_scheduler": "linear", "warmup_steps": 0}
    fitted.fit(PROMPTS, rl="grpo", trl=trl, max_steps=2, micro_batch_size=4, **schedule)
    assert same_weights(ours, fitted) and not same_weights(ours, adapted())


def test_the_embedding_learns_at_its_own_rate(adapted, tiny_model):
    """AdamW's first step moves a value by the rate."""
    model = adapted(tiny_model("qwen2"), target_modules=["q_proj", "embed_tokens", "lm_head"])
    before = model.parameters()
    config = burnish.UnslothTrainingArguments(**BRIEF | {"max_steps": 1}, embedding_learning_rate=1e-3)
    burnish.UnslothTrainer(model, config, train_dataset=TEXTS).train()
    moved = {name: abs(values - before[name]).max() for name, values in model.parameters().items()}
    for part, rate in (("embed_tokens", 1e-3), ("lm_head", 1e-3), ("lora_B", 1e-2)):
        assert max(size for name, size in moved.items() if part in name) == pytest.approx(rate, rel=1e-2)


def test_a_callback_hears_the_run_and_stops_it_and_the_run_resumes(adapted):
    heard = []

    class Stop(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, model, **_):
            heard.append((state.global_step, "eval_loss" in logs, model.generate([5], max_new_tokens=1).shape))

        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 2

    config = SFTConfig(**BRIEF | {"max_steps": 4}, eval_strategy="steps", eval_steps=4)
    stopped, whole = adapted(), adapted()
    trainer = SFTTrainer(stopped, config, train_dataset=TEXTS, eval_dataset=CHATS, callbacks=[Stop()])
    assert trainer.train().global_step == 2
    assert heard == [(0, True, (2,)), (1, False, (2,)), (2, False, (2,))]
    trainer = SFTTrainer(stopped, config, train_dataset=TEXTS, eval_dataset=CHATS)
    assert trainer.train(resume_from_checkpoint=True).global_step == 4
    assert [entry["step"] for entry in trainer.state.log_history if "loss" in entry] == [1, 2, 3, 4]
    SFTTrainer(whole, config, train_dataset=TEXTS, eval_dataset=CHATS, output_dir="whole").train()
    assert same_weights(stopped, whole)


def test_a_trainer_keeps_its_config_and_the_defaults_of_a_plainer_one(adapted):
    model, config = adapted(), SFTConfig()
    assert SFTTrainer(model, config, train_dataset=TEXTS).args is config
    assert SFTTrainer(model, burnish.TrainingArguments(), train_dataset=TEXTS).args.learning_rate == 5e-5
    assert SFTTrainer(model, config, train_dataset=TEXTS, packing=True).args.packing and not config.packing
    assert burnish.ORPOTrainer(model, burnish.ORPOConfig(beta=0.3), train_dataset=PAIRS).args.beta == 0.3
    trainer = SFTTrainer(model, config, train_dataset=CHATS)
    config.assistant_only_loss = True
    assert model.tokenizer.decode([one for one in trainer.train_dataset[0]["labels"] if one >= 0]) == "It is 13.<end>"
    config.max_length = 3
    assert len(trainer.train_dataset[0]["labels"]) == 3


def test_every_checkpoint_is_kept_by_default(adapted, project):
    sft(adapted(), **BRIEF | {"max_steps": 6}, save_steps=1)
    assert len(list(project.folder.glob("outputs/checkpoint-*"))) == 6


class Unheard(burnish.TrainerCallback):
    def on_substep_end(self, *_, **__):
        raise AssertionError


def sft(model, rows=TEXTS, **arguments):
    return SFTTrainer(model, train_dataset=rows, **arguments).train()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: SFTConfig(learnig_rate=1), "SFTConfig: `learnig_rate` is not supported; did you mean `learning"),
        (lambda model: SFTConfig(label_smoothing_factor=0.1), "`label_smoothing_factor` is not supported"),
        (lambda model: setattr(DPOConfig(), "packing", True), "DPOConfig: `packing` is not supported"),
        (lambda model: sft(model, per_device_train_batch_size=0), "SFTConfig: `per_device_train_batch_size`"),
        (lambda model: sft(model, lr_scheduler_type="polynomial"), "`lr_scheduler_type`.*cosine"),
        (lambda model: sft(model, optim="lion_8bit"), "`optim`"),
        (lambda model: sft(model, eval_strategy="steps"), "there is no `eval_dataset`"),
        (lambda model: sft(model, peft_config=object()), "`peft_config` is not supported.*get_peft_model"),
        (lambda model: sft(model, data_collator=print), "`data_collator` is not supported"),
        (lambda model: sft(model, callbacks=[Unheard]), "Unheard has `on_substep_end`"),
        (lambda model: sft(model, CHATS, completion_only_loss=True), "`completion_only_loss` needs rows with"),
        (lambda model: sft(model, CHATS, dataset_text_field="txet"), "`dataset_text_field` is `txet`"),
        (lambda model: sft(model, seed=1, data_seed=2), "`data_seed` differs"),
        (lambda model: DPOConfig(disable_dropout=False), "`disable_dropout` must be true"),
        (
            lambda model: GRPOTrainer(model, is_long, None, PROMPTS, vllm_sampling_params=SamplingParams(n=3)).train(),
            "`n` of",
        ),
        (lambda model: FastLanguageModel.from_pretrained("./x", device_map={"": 1}), "`device_map` 1"),
        (lambda model: FastLanguageModel.from_pretrained("./x", token=False), "`token=False`"),
        (lambda model: FastLanguageModel.get_peft_model(model, task_type="SEQ_CLS"), "`task_type`"),
        (lambda model: setattr(model.tokenizer, "add_eos_token", True), "`add_eos_token` cannot be changed"),
        (lambda model: setattr(model.tokenizer, "padding_side", "Left"), "`padding_side` is 'Left'"),
        (lambda model: sft(model, args=object()), "import SFTConfig from burnish"),
        (lambda model: sft(model, {"train": TEXTS}), "give one split"),
        (lambda model: sft(model, PAIRS), "name the column of their text in `dataset_text_field`"),
        (lambda model: sft(model, [*TEXTS, {"text": None}]), "row 9: `text` is None"),
        (lambda model: sft(model, [*CHATS, {"messages": 5}]), "^row 9: its `messages` cannot be written"),
        (lambda model: sft(model, [*CHATS, {"messages": 5}], assistant_only_loss=True), "^train_dataset, row 9: "),
        (lambda model: DPOTrainer(model, model, train_dataset=PAIRS), "`ref_model` is not supported"),
        (lambda model: DPOTrainer(model, train_dataset=PAIRS, beta=-1).train(), "DPOConfig: `beta`"),
        (lambda model: GRPOTrainer(model, is_long, None, PROMPTS, loss_type="x").train(), "GRPOConfig: `loss_type`"),
        (lambda model: GRPOTrainer(model, is_long, None, PROMPTS, environment_factory=dict), "or `rollout_func`"),
        (lambda model: FastLanguageModel.from_pretrained("./missing"), "^FastLanguageModel: `model_name`"),
        (lambda model: FastLanguageModel.from_pretrained("x", qat_scheme="int4"), "`qat_scheme` is not supported"),
    ],
)
def test_a_bad_argument_is_refused_in_the_callers_words(adapted, call, message):
    with pytest.raises(InputError, match=message):
        call(adapted())


ALPACA = "Do this.\n\n### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n"
BARE = "Do just this.\n\n### Instruction:\n{instruction}\n\n### Response:\n"


@pytest.mark.parametrize(("full", "bare"), [(ALPACA, ALPACA), (ALPACA, BARE), ("Q: {instruction} A: ",) * 2])
def test_what_is_saved_writes_the_prompts_of_a_scripts_own_format(adapted, full, bare):
    has_input = "{input}" in full
    rows = [
        {"instruction": question, "input": f"Base {number + 20}." * (number % 2), "output": answer, "id": number}
        for number, (question, answer) in enumerate(SUMS)
    ]
    rows = [row | {"text": (full if row["input"] else bare).format(**row) + row["output"]} for row in rows]
    model = adapted()
    trainer = SFTTrainer(model, SFTConfig(**BRIEF), train_dataset=rows)
    trainer.train()
    model.save_pretrained_merged("merged")
    for folder in ("outputs", "merged"):
        saved = transformers.AutoTokenizer.from_pretrained(folder)
        for row in trainer.train_dataset[:2]:
            texts = [row["instruction"], row["input"]] if has_input and row["input"] else [row["instruction"]]
            roles = ["system", "user"][-len(texts) :]
            chat = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
            prompt = saved.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            assert prompt == row["input_ids"][: len(prompt)]
            assert saved.decode(row["input_ids"][len(prompt) :]).strip() == row["output"] + "<end>"


def written(format):
    rows = [{"q": q, "a": a, "middle": f"See page {number + 40}."} for number, (q, a) in enumerate(SUMS)]
    return [row | {"text": format.format(**row)} for row in rows]


REASONING = "Q: {q}\nResponse:\n<think>\n{middle}\n</think>\n{a}"


@pytest.mark.parametrize(
    ("format", "prompt"),
    [(REASONING, "Q: X\nResponse:\n"), ("Q: {middle}\nAnd: {q}\nResponse:\n{a}", "Q: X\nResponse:\n")],
)
def test_a_prompt_ends_at_the_scripts_marker(adapted, format, prompt):
    model = adapted()
    trainer = SFTTrainer(model, SFTConfig(**BRIEF), train_dataset=written(format))
    burnish.train_on_responses_only(trainer, "Q: ", "Response:\n").train()
    asked = [{"role": "user", "content": "X"}]
    saved = transformers.AutoTokenizer.from_pretrained("outputs")
    assert saved.apply_chat_template(asked, tokenize=False, add_generation_prompt=True) == prompt


@pytest.mark.parametrize(
    "format", [REASONING, "Context: {middle}\nQuestion: {q}\nAnswer: {a}", "Title: {q}\n\n{a}", "{q}"]
)
def test_texts_whose_answers_are_not_plain_leave_the_template_and_say_so(adapted, capsys, format):
    model = adapted()
    template = model.tokenizer.chat_template
    sft(model, written(format), **BRIEF)
    assert model.tokenizer.chat_template == template
    assert "not written in the model's chat template" in capsys.readouterr().err


def test_no_format_replaces_a_chosen_template_or_outlasts_a_refused_run(adapted):
    model, rows = adapted(), written("Q: {q}\nA: {a}")
    template = model.tokenizer.chat_template
    with pytest.raises(InputError):
        sft(model, rows, optim="lion_8bit")
    assert model.tokenizer.chat_template == template
    model.tokenizer.chat_template = template
    sft(model, rows, **BRIEF)
    assert transformers.AutoTokenizer.from_pretrained("outputs").chat_template == template


def test_fast_generate_answers_with_the_adapter_that_is_asked_for(adapted):
    model, base = adapted(), adapted()
    greedy = SamplingParams(temperature=0, max_tokens=12, top_p=0.9)

    def answer(model, **request):
        return model.fast_generate("the Work", greedy, **request)[0].outputs[0].token_ids

    sft(model, **BRIEF | {"learning_rate": 0.1})
    model.save_lora("first")
    first = model.generate(model.tokenizer.encode("the Work"), max_new_tokens=12).tolist()[-12:]
    assert answer(model, lora_request=model.load_lora("first")) == first != answer(base) == answer(model)
    sft(model, **BRIEF | {"learning_rate": 0.1})
    model.save_lora("second")
    assert answer(model, lora_request=model.load_lora("first")) == first
    assert answer(model, lora_request=model.load_lora("second")) != first
    seeded = SamplingParams(seed=1, n=2)
    (one,), (again,) = (model.fast_generate(["the Work"], seeded) for _ in range(2))
    assert one == again and one.outputs[0] != one.outputs[1]
    assert model.fast_generate("the Work", greedy)[0].outputs[0].finish_reason == "length"


def test_a_refused_fit_leaves_the_gradients_and_moments_of_a_loop(adapted):
    disturbed, calm = adapted(), adapted()
    batch = calm.tokenizer.encode_rows(CHATS)
    for model in (disturbed, calm):
        model.loss_and_backward(batch)
        model.step(1e-2)
        model.loss_and_backward(batch)
    with pytest.raises(InputError):
        disturbed.fit([{"unknown": 1}])
    assert disturbed.step(1e-2) == calm.step(1e-2) and same_weights(disturbed, calm)
    disturbed.loss_and_backward(batch)
    disturbed.fit(CHATS, max_steps=1)
    with pytest.raises(InputError, match="no gradients"):
        disturbed.step(1e-2)


def test_a_plot_shows_the_log_and_keeps_names_as_text(project):
    name = "rewards/<b>/mean"
    history = [{"step": step, "loss": 1 / step, name: 1.0} for step in range(1, 2001)]
    (project.folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    page = burnish.plot(".", "loss", name)._repr_html_()
    heights = [float(y) for y in re.findall(r",([\d.]+)", re.search(r'points="([^"]+)"', page)[1])]
    assert len(heights) == 400 and heights == sorted(heights) and heights[0] < heights[-1]
    assert "&lt;b&gt;" in page and "<b>" not in page
    with pytest.raises(InputError, match="the log has no `los`; choose among loss"):
        burnish.plot(".", "los")
    with pytest.raises(InputError, match="holds no log"):
        burnish.plot("missing")


def test_written_code_is_checked_fenced_and_timed():
    assert burnish.check_python_modules("import math\nfrom numpy.linalg import inv") == (
        False,
        {"stdlib": ["math"], "non_stdlib": ["numpy"], "relative_imports": 0},
    )
    assert "SyntaxError" in burnish.check_python_modules("def a")[1]["error"]
    assert burnish.create_locked_down_function("def f(x):\n  import math\n  return math.sqrt(x)")(4) == 2
    for body, error in (("numpy", NameError), ("open", NameError), ("import os", ImportError)):
        with pytest.raises(error):
            burnish.create_locked_down_function(f"def f():\n  {body}")()
    endless = burnish.create_locked_down_function("def f(n):\n  while n: pass\n  return 1 / n")
    with pytest.raises(TimeoutError):
        burnish.execute_with_time_limit(0.05)(endless)(1)
    with pytest.raises(ZeroDivisionError):
        burnish.execute_with_time_limit(5)(endless)(0)


def test_a_saved_adapter_is_what_the_trainer_trained(adapted):
    model = adapted()
    trainer = SFTTrainer(model, SFTConfig(**BRIEF), train_dataset=iter(TEXTS))
    trainer.train()
    trainer.save_model("saved")
    saved = load_file("saved/adapter_model.safetensors")
    assert all(numpy.array_equal(values, saved[name]) for name, values in model.parameters().items())


def test_an_environment_is_started_once_and_again_if_it_has_ended(project):
    (project.folder / "game.py").write_text(
        "import os\n"
        "async def app(scope, receive, send):\n"
        "    await send({'type': 'http.response.start', 'status': 200})\n"
        "    await send({'type': 'http.response.body', 'body': str(os.getpid()).encode()})\n"
    )
    launch = functools.partial(burnish.launch_openenv, server="game:app", openenv_class=httpx.Client)
    port, client = launch(None, None)
    assert launch(port, client) == (port, client)
    server = int(client.get("/").text)
    os.kill(server, signal.SIGKILL)
    os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
    assert int(launch(port, client)[1].get("/").text) != server
    with pytest.raises(burnish.Error, match="did not start"):
        launch(server="missing:app")


def test_names_that_lists_share_between_families_are_found(adapted, tiny_model):
    names = adapted(tiny_model("qwen3_moe"), target_modules=["gate_up_proj", "out_proj"]).parameters()
    assert {re.search(r"experts|\w+_proj", name)[0] for name in names} == {"experts", "o_proj"}
