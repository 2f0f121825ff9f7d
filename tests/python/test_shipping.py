"""What is saved, merged or exported prompts, stops and computes in other programs as it did in training."""

import json
import re
import shutil

import go_template
import judge
import llama_cpp
import pytest
import tiny_models
import torch
from safetensors.torch import load_file, save_file
from tokenizers import processors
from transformers import AutoModelForCausalLM, AutoTokenizer

ANSWERS = {"the first copy": "You may", "any other work": "not a License"}
INSTRUCTION = "Name the terms."
FULL = {"adapter": None, "lora_r": None, "lora_alpha": None, "lora_target_linear": None, "learning_rate": 3e-3}
METHODS = {"lora": {}, "qlora": {"adapter": "qlora"}, "full": FULL, "onward": {}}


def chat(question, system=None, answer=None):
    turns = {"system": system, "user": question, "assistant": answer}
    return [{"role": role, "content": content} for role, content in turns.items() if content]


# How a row is written, the settings that read it, and the system message that goes with its question.
DATA = {
    "chat": (lambda q, a: {"messages": chat(q, answer=a)}, {}, None),
    "alpaca": (lambda q, a: {"instruction": INSTRUCTION, "input": q, "output": a}, {}, INSTRUCTION),
    "mapping": (
        lambda q, a: {"q": q, "a": a},
        {
            "type": {
                "field_instruction": "q",
                "field_output": "a",
                "system_prompt": "Be brief.\n",
                "no_input_format": 'Say "{instruction}" {{now}}\nA: ',
            }
        },
        None,
    ),
    "completion": (lambda q, a: {"prompt": q, "completion": " " + a}, {}, None),
    "pairs": (lambda q, a: {"prompt": q, "chosen": " " + a, "rejected": " copy"}, {}, None),
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """As base models are: the token that ends a turn is not its EOS, and its tokenizer adds a BOS that its template
    does not write."""
    folder = tmp_path_factory.mktemp("shipping") / "base"
    tiny_models.write("qwen2", folder, eos_token_id=4, pad_token_id=None)
    tokenizer = tiny_models.tokenizer.__wrapped__("<eos>")
    tokenizer.eos_token = "<eos>"
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 1)])
    tokenizer.save_pretrained(folder)
    return folder


def configure(project, base, kind, **settings):
    row_of, entry, _ = DATA[kind]
    project.write_rows(row_of(question, answer) for question, answer in ANSWERS.items())
    usual = {"learning_rate": 1e-2, "max_steps": 50, "micro_batch_size": 2, "save_strategy": "no", "sequence_len": 256}
    preference = {"rl": "dpo", "rpo_alpha": 5} if kind == "pairs" else {}
    project.configure(base, **{"datasets": [{"path": "data.jsonl"} | entry]} | usual | preference | settings)


def trained_samples(project):
    """The prompt's and the answer's tokens of each."""
    project.run("preprocess", "--dump", "dump.jsonl")
    samples = [row.get("chosen", row) for row in project.dumped()]
    starts = [next(i for i, label in enumerate(row["labels"]) if label != -100) for row in samples]
    return [(row["input_ids"][:start], row["input_ids"][start:]) for row, start in zip(samples, starts, strict=True)]


def as_the_card_says(folder):
    (lines,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    made = {}
    exec(lines.replace("path/to/this/folder", str(folder)), made)
    return made["model"].eval(), made["tokenizer"]


def converse(model, tokenizer, messages):
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    return prompt, model.generate(**inputs, max_new_tokens=30, do_sample=False)[0, len(prompt) :].tolist()


@llama_cpp.needed
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", DATA)
def test_every_program_sees_trainings_prompt_gives_our_answer_and_stops(project, base, kind, method):
    if method == "onward":
        configure(project, base, "chat", output_dir="first", max_steps=3)
        project.run("train")
    configure(project, base, kind, **METHODS[method], lora_model_dir="first" if method == "onward" else None)
    project.run("train")
    if method != "full":
        project.run("merge-lora")
    project.run("export", "--quantization", "f16")
    whole = project.output if method == "full" else project.output / "merged"
    tokenizer = AutoTokenizer.from_pretrained(whole)
    template = (project.output / "gguf/Modelfile").read_text().split('"""')[1]

    system = DATA[kind][2]
    question, answer = list(ANSWERS.items())[1]
    prompt, reply = trained_samples(project)[1]
    asked = ["--prompt", question, *(["--system", system] if system else [])]
    assert project.run("inference", *asked).stdout.strip() == answer
    assert converse(AutoModelForCausalLM.from_pretrained(whole), tokenizer, chat(question, system)) == (prompt, reply)
    assert converse(*as_the_card_says(project.output), chat(question, system)) == (prompt, reply)
    assert llama_cpp.chat(project.output / "gguf/model-f16.gguf", chat(question, system)) == (prompt, answer)
    assert tokenizer.encode(go_template.render(template, chat(question, system))) == prompt


def saved_prompt(folder, messages, **variables):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **variables)["input_ids"]


MAPPING = {"system_format": "[{system}] ", "format": "{instruction}: {input}>", "no_input_format": "{instruction}>"}
OTHER = tiny_models.CHAT_TEMPLATE.replace("<turn>", "Now ")
WRITTEN = "<turn>user\nthe Work<end><turn>assistant\n"


@pytest.mark.parametrize(
    ("row", "settings", "messages"),
    [
        ({"instruction": "the Work", "output": "copy"}, {"type": "alpaca"}, chat("the Work")),
        ({"instruction": "Do", "input": "it", "output": "copy"}, {"type": MAPPING}, chat("it", "Do")),
        (
            {"system": "Be", "instruction": "Do", "input": "it", "output": "copy"},
            {"type": MAPPING},
            chat("Do: it", "Be"),
        ),
        ({"prompt": "the Work: ", "completion": "the"}, {}, chat("the Work: ")),
        ({"prompt": "the Work: ", "completion": "~"}, {}, chat("the Work: ")),
        ({"prompt": "<bos>the Work:", "completion": " the"}, {}, chat("<bos>the Work:")),
        ({"prompt": "<bos>the Work:", "completion": " the"}, {}, chat("the Work:")),
        ({"instruction": "<bos>Do", "output": "copy"}, {"type": MAPPING}, chat("<bos>Do")),
        ({"prompt": WRITTEN, "completion": "copy"}, {}, chat("the Work")),
        (
            {"system": "Be", "prompt": "Do", "chosen": "A", "rejected": "B"},
            {"type": "chatml.prompt_pairs"},
            chat("Do", "Be"),
        ),
        (
            {"messages": chat("Do", answer="copy")},
            {"type": "chat_template", "chat_template": "jinja", "chat_template_jinja": OTHER},
            chat("Do"),
        ),
    ],
    ids=str.split("bare input three-texts lost-space kept-space bos no-bos bos-in-mapping written chatml own-template"),
)
def test_the_saved_template_writes_the_prompt_of_each_format(project, base, row, settings, messages):
    project.write_rows([row])
    project.configure(base, datasets=[{"path": "data.jsonl"} | settings], rl="dpo" if "chosen" in row else None)
    project.run("train")
    assert saved_prompt(project.output, messages) == trained_samples(project)[0][0]


@llama_cpp.needed
def test_rows_of_three_texts_are_asked_in_a_plain_chat_or_refused_before_step_1(project, base):
    rows = [{"system": "Be", "instruction": "Do", "input": q, "output": a} for q, a in ANSWERS.items()]
    configure(
        project,
        base,
        "chat",
        datasets=[{"path": "data.jsonl", "type": MAPPING | {"no_input_format": "{instruction}?"}}],
    )
    project.write_rows([*rows, {"instruction": "Do", "output": "copy"}])
    assert "the same text before and after their fields" in project.run("train", status=2).stderr
    project.reconfigure(datasets=[{"path": "data.jsonl", "type": MAPPING}])
    project.run("train")
    project.run("export", "--quantization", "f16")
    (prompt, _), _, (without_input, _) = trained_samples(project)
    question, answer = f"Do: {rows[0]['input']}", rows[0]["output"]
    assert project.run("inference", "--system", "Be", "--prompt", question).stdout.strip() == answer
    assert llama_cpp.chat(project.output / "gguf/model-f16.gguf", chat(question, "Be")) == (prompt, answer)
    template = (project.output / "gguf/Modelfile").read_text().split('"""')[1]
    assert AutoTokenizer.from_pretrained(base).encode(go_template.render(template, chat(question, "Be"))) == prompt
    assert saved_prompt(project.output, chat("Do")) == without_input


@llama_cpp.needed
def test_llama_cpp_gives_one_bos_to_a_prompt_that_has_its_own(project, base):
    configure(project, base, "completion")
    project.write_rows({"prompt": "<bos>" + q, "completion": " " + a} for q, a in ANSWERS.items())
    project.run("train")
    project.run("export", "--quantization", "f16")
    question, answer = next(iter(ANSWERS.items()))
    expected = (trained_samples(project)[0][0], answer)
    assert llama_cpp.chat(project.output / "gguf/model-f16.gguf", chat("<bos>" + question)) == expected


def test_mixed_data_ships_the_way_of_most_rows_and_is_scored_as_it_was_trained(project, base):
    alpaca, chats = DATA["alpaca"][0]("Do", "copy"), DATA["chat"][0]("Do", "copy")
    project.write_rows([alpaca, alpaca, chats])
    project.configure(base, learning_rate=0, sequence_len=256)
    project.run("train")
    assert saved_prompt(project.output, chat("Do", INSTRUCTION)) == trained_samples(project)[0][0]
    assert project.evaluate() == project.evaluate("--base")


def test_weights_without_a_record_get_the_template_of_the_configs_data(project, base):
    configure(project, base, "alpaca", max_steps=1)
    project.run("train")
    for name in ("manifest.json", "generation_config.json"):
        (project.output / name).unlink()
    shutil.copy(base / "chat_template.jinja", project.output)
    project.run("merge-lora")
    messages = chat(next(iter(ANSWERS)), INSTRUCTION)
    assert saved_prompt(project.output / "merged", messages) == trained_samples(project)[0][0]


THINKING = tiny_models.CHAT_TEMPLATE.replace(
    "{% for", "{{ 'think' if enable_thinking | default(true) else 'do' }}{% for"
)


@llama_cpp.needed
def test_a_template_and_its_variables_from_the_command_line_stay_with_the_adapter(project, base):
    configure(project, base, "chat", chat_template_kwargs={"enable_thinking": True})
    options = [
        "--chat-template=jinja",
        "--chat-template-jinja",
        THINKING,
        "--chat-template-kwargs.enable_thinking=false",
    ]
    project.run("train", *options)
    project.run("preprocess", "--dump", "dump.jsonl", *options)
    sample = project.dumped()[0]
    prompt = sample["input_ids"][: sample["labels"].count(-100)]
    question, answer = next(iter(ANSWERS.items()))
    assert (
        saved_prompt(project.output, chat(question))
        == prompt
        != saved_prompt(project.output, chat(question), enable_thinking=True)
    )
    assert project.run("inference", "--prompt", question).stdout.strip() == answer
    assert project.evaluate()["loss"] < 0.1
    project.run("export")
    assert llama_cpp.chat(project.output / "gguf/model-bf16.gguf", chat(question)) == (prompt, answer)

    onward = ["train", "--lora-model-dir", "out", "--learning-rate", 0, "--max-steps", 1, "--chat-template-kwargs="]
    project.run(*onward, "--output-dir", "more")
    assert saved_prompt(project.folder / "more", chat(question)) == prompt
    project.run(*onward, "--output-dir", "other", "--chat-template=jinja", "--chat-template-jinja", OTHER)
    assert (project.folder / "other/chat_template.jinja").read_text().endswith(OTHER)


@pytest.mark.parametrize(
    ("values", "shipped"),
    [([False] * 4, False), ([False] * 9 + [None], False), ([False, False, True], True), ([False, None], True)],
)
def test_a_variable_that_nearly_all_rows_set_is_shipped(project, base, values, shipped):
    settings = {"chat_template": "jinja", "chat_template_jinja": THINKING, "max_steps": 1}
    configure(project, base, "chat", **settings, chat_template_kwargs={"enable_thinking": True})
    row = DATA["chat"][0]("Do", "copy")
    project.write_rows(row | {"chat_template_kwargs": {"enable_thinking": value}} for value in values)
    samples = trained_samples(project)  # So that training finds them in the cache.
    prompts = {value is not False: prompt for value, (prompt, _) in zip(values, samples, strict=True)}
    project.run("train")
    project.run("merge-lora")
    for folder in (project.output, project.output / "merged"):
        assert saved_prompt(folder, chat("Do")) == prompts[shipped]
        assert saved_prompt(folder, chat("Do"), enable_thinking=False) == prompts[False]


def test_tools_among_the_variables_are_shipped_and_give_way_to_a_requests(project, base):
    template = "{{ tools | tojson }}" + tiny_models.CHAT_TEMPLATE
    settings = {"chat_template": "jinja", "chat_template_jinja": template, "max_steps": 1}
    configure(project, base, "chat", **settings, chat_template_kwargs={"tools": [{"name": "tide"}]})
    project.run("train")
    messages, trained = chat(next(iter(ANSWERS))), trained_samples(project)[0][0]
    assert saved_prompt(project.output, messages) == trained
    assert saved_prompt(project.output, messages, tools=[{"name": "wind"}]) != trained


def with_rows(base, folder, rows, value):
    shutil.copytree(base, folder)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name][rows] = value(tensors[name])
    save_file(tensors, folder / "model.safetensors")
    return folder


def trained_rows(folder):
    return json.loads((folder / "adapter_config.json").read_text()).get("trainable_token_indices")


@pytest.mark.parametrize("value", [lambda matrix: matrix[2].clone(), lambda matrix: 0], ids=["twins", "zeros"])
def test_a_terminator_that_the_base_never_learned_is_trained(project, base, value):
    unused = [
        token for token in range(5, 60) if not re.search(r"[a-zA-Z ]", tiny_models.tokenizer("<eos>").decode([token]))
    ]
    configure(project, with_rows(base, project.folder / "base", [2, *unused], value), "chat")
    log = project.run("train").stderr
    assert "never learned `<end>`" in log and "merge it" in log
    assert trained_rows(project.output) == {"embed_tokens": [2], "lm_head": [2]}
    prompt, reply = trained_samples(project)[0]
    logits = as_the_card_says(project.output)[0](input_ids=torch.tensor([prompt + reply[:-1]])).logits[0, -1]
    assert reply[-1] == 2 and logits.softmax(0)[2] > 0.9


def test_unlearned_rows_join_an_adapter_that_goes_on_or_stop_a_run_that_cannot_train_them(project, base):
    twins = with_rows(base, project.folder / "base", [2, 3, 9], lambda matrix: matrix[9].clone())
    configure(project, twins, "chat", max_steps=2, peft_trainable_token_indices=False)
    project.run("train")
    assert trained_rows(project.output) is None
    before = project.evaluate()
    configure(project, twins, "chat", max_steps=2, learning_rate=0, lora_model_dir="out", output_dir="more")
    project.run("train")
    assert trained_rows(project.folder / "more") == {"embed_tokens": [2, 3], "lm_head": [2]}
    assert project.evaluate() == pytest.approx(before)
    configure(project, twins, "chat", **FULL, unfrozen_parameters=["model.layers.1."], output_dir="whole")
    assert "data.jsonl:1: the base model never learned the token `<end>`" in project.run("train", status=2).stderr


def test_a_change_of_rope_and_new_tokens_go_with_the_adapter(project, base):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 3.0}}
    configure(project, base, "chat", max_steps=3)
    project.run("train", "--model-config", json.dumps(rope), "--tokens", '["first copy"]')
    project.run("preprocess", "--dump", "dump.jsonl", "--lora-model-dir", "out")
    rows = project.dumped()
    assert tiny_models.VOCABULARY in rows[0]["input_ids"]
    project.run("merge-lora")
    loss = project.evaluate()["loss"]
    for model in (as_the_card_says(project.output)[0], judge.load(project.output / "merged")):
        assert model.config.rope_parameters["rope_theta"] == 3
        assert judge.mean_loss(model, rows).item() == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("name", ["LlamaTokenizerFast", "GPT2Tokenizer"])
def test_the_saved_tokenizer_gives_the_ids_of_training_whatever_class_the_base_names(project, tiny_model, name):
    base = shutil.copytree(tiny_model("phi3"), project.folder / "base")
    config = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": name}))
    (base / "tokenizer.model").write_bytes(b"pieces")
    project.write_rows([{"messages": chat("the  first copy 12", answer="You may")}])
    project.configure(base)
    project.run("train")
    project.run("merge-lora")
    for folder in (project.output, project.output / "merged"):
        assert saved_prompt(folder, chat("the  first copy 12")) == trained_samples(project)[0][0]
    merged = json.loads((project.output / "merged/tokenizer_config.json").read_text())
    assert (merged["tokenizer_class"] == "GPT2Tokenizer") == (name == "GPT2Tokenizer")
    assert (project.output / "merged/tokenizer.model").read_bytes() == b"pieces"


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("name", ["gemma3", "mistral3"])
def test_the_card_loads_a_model_that_has_a_vision_tower(project, tiny_model, name, method):
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(tiny_model(name), **METHODS[method])
    project.run("train")
    loss = judge.mean_loss(as_the_card_says(project.output)[0].float(), rows).item()
    assert project.evaluate()["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("name", ["qwen2", "gemma3"])
def test_an_adapter_is_written_as_servers_read_it(project, tiny_model, name):
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(tiny_model(name), peft_use_rslora=True, learning_rate=1e-2)
    assert "merge it" not in project.run("train").stderr
    config = json.loads((project.output / "adapter_config.json").read_text())
    assert isinstance(config["target_modules"], list) and not config["use_rslora"]
    assert config["lora_alpha"] / config["r"] == pytest.approx(16 / 8**0.5)
    loss = judge.mean_loss(judge.load(tiny_model(name), project.output), rows).item()
    assert project.evaluate()["loss"] == pytest.approx(loss, rel=1e-4)
    assert "win over" not in project.run("train", "--lora-model-dir", "out", "--output-dir", "more").stderr
    assert ("Ollama cannot" in project.run("export", "--part", "adapter").stderr) == (name == "gemma3")


@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe", "gpt_oss"])
def test_a_merge_keeps_the_quantisation_of_training(project, tiny_model, name):
    base = project.folder / "base"
    judge.load(tiny_model(name)).save_pretrained(base)  # In fp32, so that merging rounds nothing.
    tiny_models.tokenizer().save_pretrained(base)
    rows = tiny_models.token_rows(4)
    project.write_rows(rows)
    project.configure(base)
    project.run("train", "--adapter", "qlora", *([] if name == "qwen2" else ["--quantize-moe-experts"]))
    project.run("merge-lora")
    as_trained = project.evaluate()["loss"]
    assert judge.mean_loss(judge.load(project.output / "merged"), rows).item() == pytest.approx(as_trained, rel=1e-4)
    assert project.evaluate("--adapter", "lora")["loss"] != pytest.approx(as_trained, rel=1e-3)


@llama_cpp.needed
def test_the_base_under_an_exported_adapter_is_quantised_as_in_training(project, base):
    configure(project, base, "chat", adapter="qlora", max_steps=2)
    project.run("train")
    for part in ("model", "base", "adapter"):
        project.run("export", "--part", part, "--quantization", "f16")
    folder = project.output / "gguf"
    merged = llama_cpp.last_logits(folder / "model-f16.gguf", "the Work")
    apart = llama_cpp.last_logits(folder / "base-f16.gguf", "the Work", "--lora", folder / "adapter-f16.gguf")
    assert (apart - merged).norm() < 0.004 * merged.norm()
