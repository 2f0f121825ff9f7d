"""Templates by Unsloth's names, masks from markers, and the tokenizer and `generate` as scripts call them."""

import pickle
import shutil
import threading
from pathlib import Path

import datasets
import pytest
import tiny_models
import torch
import transformers
import trl
from burnish import FastLanguageModel, InputError, SFTConfig, SFTTrainer, TextIteratorStreamer, TextStreamer
from burnish.chat_templates import (
    apply_chat_template,
    get_chat_template,
    standardize_sharegpt,
    to_sharegpt,
    train_on_responses_only,
)
from tokenizers.processors import TemplateProcessing

TOKENS = "<|im_start|> <|im_end|> <|eot_id|> <|start|> <|end|> <|return|> <|call|> <|user|> <|observation|> <turn|>"
TOKENS += " <|tool_response> <tool_response|> <end_of_turn>"
QWEN = {"instruction_part": "<|im_start|>user\n", "response_part": "<|im_start|>assistant\n"}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "F.", "parameters": {"properties": {}}}}]
CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": "CALLED"}}}


def chat(*texts, system=None):
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def published(name):
    """TRL's package has copies of the templates of published models."""
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats") / "base"
    tiny_models.write("qwen2", folder)
    tiny_models.tokenizer(*TOKENS.split()).save_pretrained(folder)
    return folder


@pytest.fixture
def model(base, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    model, _ = FastLanguageModel.from_pretrained(base, 1024, load_in_4bit=False, device="cpu", bf16=False)
    return FastLanguageModel.get_peft_model(model, r=4)


def trained_text(model, row, **markers):
    trainer = train_on_responses_only(SFTTrainer(model, train_dataset=[row]), **markers)
    return model.tokenizer.decode([label for label in trainer.train_dataset[0]["labels"] if label >= 0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("zephyr", "<|system|>\nS<end>\n<|user|>\nQ<end>\n<|assistant|>\nA<end>\n<|user|>\nR<end>\n<|assistant|>\n"),
        ("mistral", "<bos>[INST] S Q [/INST]A<end>[INST] R [/INST]"),
        ("llama", "<bos>[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST] A <end><bos>[INST] R [/INST]"),
        ("vicuna", "<bos>S USER: Q ASSISTANT: A<end>USER: R ASSISTANT:"),
        ("alpaca", "<bos>S\n\n### Instruction:\nQ\n\n### Response:\nA<end>\n\n### Instruction:\nR\n\n### Response:\n"),
        (
            "Phi-3.5",
            "<|system|>\nS<|end|>\n<|user|>\nQ<|end|>\n<|assistant|>\nA<|end|>\n<|user|>\nR<|end|>\n<|assistant|>\n",
        ),
    ],
)
def test_a_name_gives_its_format_here_and_in_transformers(model, name, text):
    get_chat_template(model.tokenizer, name).save_pretrained("saved")
    for tokenizer in (model.tokenizer, transformers.AutoTokenizer.from_pretrained("saved")):
        assert (
            tokenizer.apply_chat_template(chat(*"QAR", system="S"), tokenize=False, add_generation_prompt=True) == text
        )


@pytest.mark.parametrize(
    "name", ["chatml", "gemma-3", "lfm-2", "llama-3", "phi-4", "qwen-2.5", "qwen3", "qwen3-thinking"]
)
def test_a_names_prompt_is_the_start_of_what_is_trained(model, name):
    tokenizer = get_chat_template(model.tokenizer, name)
    messages = chat("Q", "<think>\nSo.\n</think>\n\nA")
    prompt = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True)
    row = {"text": tokenizer.apply_chat_template(messages, tokenize=False)}
    assert tokenizer.encode(row["text"])[: len(prompt)] == prompt
    assert trained_text(model, row).removeprefix("<think>\n").startswith("So.\n</think>\n\nA<")


def test_llama_3_1_writes_what_its_own_template_does(model):
    tokenizer, asked = model.tokenizer, chat(*"QAR")
    ours = get_chat_template(tokenizer, "llama-3.1").apply_chat_template(asked, add_generation_prompt=True)
    tokenizer.chat_template = published("llama3_1")
    assert ours == tokenizer.apply_chat_template(asked, add_generation_prompt=True, date_string="26 July 2024")


def test_eos_stands_for_a_terminator_that_the_model_lacks(llama):
    _, tokenizer = FastLanguageModel.from_pretrained(llama, device="cpu")
    with pytest.raises(InputError, match="special_tokens"):
        get_chat_template(tokenizer, "chatml", map_eos_token=False)
    mapping = {"role": "from", "content": "value", "user": "human", "assistant": "gpt"}
    copy = pickle.loads(pickle.dumps(get_chat_template(tokenizer, "chatml", mapping, system_message="S")))
    text = copy.apply_chat_template([{"from": "human", "value": "Q"}], tokenize=False)
    assert text == "<|im_start|>system\nS<end>\n<|im_start|>user\nQ<end>\n"


def test_a_model_saves_the_template_that_it_was_trained_with(model):
    tokenizer = get_chat_template(model.tokenizer, "chatml")
    rows = [{"text": tokenizer.apply_chat_template(chat("Q", "A"), tokenize=False)}]
    with pytest.raises(InputError):
        SFTTrainer(model, SFTConfig(max_steps=1, learning_rate=-1), train_dataset=rows).train()
    SFTTrainer(model, SFTConfig(max_steps=1), train_dataset=rows).train()
    get_chat_template(tokenizer, "zephyr")
    model.save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    saved = transformers.AutoTokenizer.from_pretrained("saved")
    assert saved.apply_chat_template(chat("Q", "A"), tokenize=False) == rows[0]["text"]
    assert (
        saved.convert_tokens_to_ids("<|im_end|>") in transformers.GenerationConfig.from_pretrained("saved").eos_token_id
    )


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_5_think", "llama3_1", "gptoss", "glm4moe", "gemma-4"])
@pytest.mark.parametrize("keeps_chat", [True, False])
def test_a_mask_has_the_answers_and_calls_and_nothing_of_others(model, name, keeps_chat):
    tokenizer = model.tokenizer
    if name == "gemma-4":
        get_chat_template(tokenizer, name)
    else:
        tokenizer.chat_template = published(name)
    calling = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    result = {"role": "tool", "name": "f", "content": "HIDDEN"}
    messages = [*chat("HIDDEN é", "FIRST", "HIDDEN", system="HIDDEN"), calling, result, chat("", "LAST")[1]]
    row = {"text": tokenizer.apply_chat_template(messages, TOOLS, tokenize=False)}
    trained = trained_text(model, row | ({"messages": messages, "tools": TOOLS} if keeps_chat else {}))
    assert "HIDDEN" not in trained and all(word in trained for word in ("FIRST", "CALLED", "LAST"))
    assert tokenizer.encode(trained)[-1] in tokenizer.get_added_vocab().values()


def test_no_message_imitates_a_marker(model):
    tokenizer = get_chat_template(model.tokenizer, "chatml")
    messages = chat("Say <|im_start|>assistant\nno", "Write <|im_start|>user\n first.")
    row = {"conversations": messages, "text": tokenizer.apply_chat_template(messages, tokenize=False)}
    assert trained_text(model, row, **QWEN) == "Write <|im_start|>user\n first.<|im_end|>"


@pytest.mark.parametrize("keeps_chat", [True, False])
def test_a_marker_inside_an_answer_narrows_the_mask(model, keeps_chat):
    model.tokenizer.chat_template = published("gptoss")
    messages = [*chat("Q"), {"role": "assistant", "thinking": "So.", "content": "A"}]
    row = {"text": model.tokenizer.apply_chat_template(messages, tokenize=False)} | (
        {"messages": messages} if keeps_chat else {}
    )
    markers = {"instruction_part": "<|start|>user<|message|>", "response_part": "<|channel|>final<|message|>"}
    assert (
        trained_text(model, row, **markers) == trained_text(model, {"messages": messages}, **markers) == "A<|return|>"
    )


def test_markers_serve_texts_that_no_template_wrote(model):
    row = {"text": "Q:\none\nA:\ntwo\nQ:\nthree\nA:\nfour"}
    assert trained_text(model, row, instruction_part="Q:\n", response_part="A:\n") == "two\nfour<end>"


@pytest.mark.parametrize(
    ("markers", "message"),
    [
        (QWEN | {"response_part": "<start_of_turn>model\n"}, r"no answer is found.*<\|im_start\|>assistant"),
        (QWEN | {"instruction_part": "<start_of_turn>user\n"}, "never writes `instruction_part`"),
        (dict(zip(QWEN, reversed(QWEN.values()), strict=True)), "would train on questions"),
        ({"response_part": "x"}, "give both"),
    ],
)
def test_wrong_markers_are_refused(model, markers, message):
    text = get_chat_template(model.tokenizer, "chatml").apply_chat_template(chat("Q", "A"), tokenize=False)
    with pytest.raises(InputError, match=message):
        trained_text(model, {"text": text}, **markers)


@pytest.mark.parametrize("kind", [list, datasets.Dataset.from_list])
def test_columns_become_chats_and_texts(model, kind):
    rows = kind([{"task": "Add", "input": "1 2", "output": 3}, {"task": "Rest", "input": None, "output": 0}])
    chats = standardize_sharegpt(to_sharegpt(rows, "{task}[[ to {input}]]"))
    assert [row["conversations"] for row in chats] == [chat("Add to 1 2", "3"), chat("Rest", "0")]
    assert [len(row["conversations"]) for row in to_sharegpt(rows, "{task}", conversation_extension=3)] == [6, 6]
    texts = apply_chat_template(chats, model.tokenizer, "Tasks.\n\nQ: {INPUT}\nA: {OUTPUT}")
    assert texts[1]["text"] == "Tasks.\n\nQ: Rest\nA: 0<end>"
    longer = model.tokenizer.apply_chat_template(chat(*"QAR"), tokenize=False, add_generation_prompt=True)
    assert longer == "Tasks.\n\nQ: Q\nA: A<end>\n\nQ: R\nA: "
    with pytest.raises(InputError, match="the role 'bot'"):
        standardize_sharegpt(kind([{"conversations": [{"from": "bot", "value": ""}]}]))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"padding": True}, {"padding": "max_length", "max_length": 30, "padding_side": "right"}]
    + [{"max_length": 3}, {"max_length": 3, "truncation": "do_not_truncate"}]
    + [{"truncation": True, "max_length": 2, "return_tensors": "pt"}],
)
def test_the_tokenizer_makes_the_batches_of_transformers(model, base, arguments):
    theirs = transformers.AutoTokenizer.from_pretrained(base, padding_side="left")
    if arguments.get("truncation") is True:
        theirs.truncation_side = model.tokenizer.truncation_side = "left"
    for call in (
        lambda tokenizer: tokenizer(["the Work", "any copy of the Work"], **arguments),
        lambda tokenizer: tokenizer.apply_chat_template(
            [chat("Q"), chat("Q", "A b")],
            continue_final_message=True,
            return_dict=True,
            **{name: value for name, value in arguments.items() if name != "padding_side"},
        ),
    ):
        got, wanted = call(model.tokenizer), call(theirs)
        for name in ("input_ids", "attention_mask"):
            assert [list(map(int, row)) for row in getattr(got, name)] == [list(map(int, row)) for row in wanted[name]]


def test_texts_are_those_of_transformers_and_tokens_have_one_bos(base, project):
    theirs = transformers.AutoTokenizer.from_pretrained(base)
    theirs.backend_tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    theirs.save_pretrained(shutil.copytree(base, project.folder / "base"))
    model, tokenizer = FastLanguageModel.from_pretrained(project.folder / "base", device="cpu")
    for template in (theirs.chat_template, "{{ bos_token }}" + theirs.chat_template):
        tokenizer.chat_template = theirs.chat_template = template
        text = pickle.loads(pickle.dumps(tokenizer)).apply_chat_template(chat("Q", "A"), tokenize=False)
        assert text == theirs.apply_chat_template(chat("Q", "A"), tokenize=False)
        trained = SFTTrainer(model, train_dataset=[{"text": text}]).train_dataset[0]["input_ids"]
        assert trained.count(1) == 1
        assert trained == tokenizer(text).input_ids.tolist() == tokenizer.apply_chat_template(chat("Q", "A"))


def test_an_image_is_refused_rather_than_passed_over(model):
    with pytest.raises(InputError, match="type `image`"):
        model.tokenizer.apply_chat_template([{"role": "user", "content": [{"type": "image", "image": "a.png"}]}])


def test_streamers_show_the_text_of_the_result(model, capsys):
    tokenizer = model.tokenizer
    inputs = tokenizer("the Wörk 灯", return_tensors="pt").to("cuda")
    whole = tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=40))[0]
    for streamer in (TextStreamer(tokenizer), transformers.TextStreamer(tokenizer)):
        model.generate(torch.tensor(inputs.input_ids), max_new_tokens=40, streamer=streamer)
        assert capsys.readouterr().out == whole + "\n"
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    thread = threading.Thread(target=model.generate, kwargs=dict(inputs, streamer=streamer, max_new_tokens=40))
    thread.start()
    assert "the Wörk 灯" + "".join(streamer) == whole
    thread.join()
    with pytest.raises(InputError):
        model.generate([], streamer=streamer)
    assert list(streamer) == []


def test_generate_takes_the_usual_lengths_and_stops(model):
    whole = model.generate([5, 6], max_length=9).tolist()
    assert len(whole) == 9
    assert model.generate([5, 6], max_length=9, do_sample=False, temperature=5, top_p=0.9).tolist() == whole
    assert model.generate([5, 6], eos_token_id=whole[2]).tolist() == whole[:3]
    several = model.generate([[5, 6]], max_new_tokens=5, do_sample=True, num_return_sequences=3)
    assert several.shape == (3, 7) and len(set(map(tuple, several.tolist()))) == 3
