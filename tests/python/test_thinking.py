"""A model that may think is prompted as it was trained, whatever its template does by default."""

import json
import shutil

import llama_cpp
import pytest
import tiny_models
from test_chat_labels import GEMMA, GLM
from test_chat_templates import say, shipped  # noqa: F401
from transformers import AutoTokenizer

CHATML = ("<|im_start|>", "<|im_end|>", "<think>", "</think>")
QUESTION = say("user", "the Work")
PLAIN = say("assistant", "copy")
REASONED = say("assistant", "copy", reasoning_content="You may")
TAGGED = say("assistant", "<think>\nYou may\n</think>\n\ncopy")


@pytest.fixture
def use(project, llama, shipped):  # noqa: F811
    """Configures a model with a published template, and gives its tokenizer."""

    def configure(template, rows, **settings):
        tokens = GEMMA if "gemma" in template else (*GLM, *CHATML[2:]) if "glm" in template else CHATML
        folder = shutil.copytree(llama, project.folder / "model")
        tiny_models.tokenizer(*tokens).save_pretrained(folder)
        (folder / "chat_template.jinja").write_text(shipped[f"trl/{template}"])
        project.write_rows(rows)
        project.configure(folder, sequence_len=512, **settings)
        return AutoTokenizer.from_pretrained(folder)

    return configure


def samples_of(project):
    project.run("preprocess", "--dump", "dump.jsonl")
    return project.dumped()


@pytest.mark.parametrize(
    ("template", "answer", "rest"),
    [
        ("qwen3_5_think", PLAIN, "copy<|im_end|>\n"),
        ("qwen3_5_think", REASONED, "You may\n</think>\n\ncopy<|im_end|>\n"),
        ("qwen3_5_nothink", PLAIN, "copy<|im_end|>\n"),
        ("qwen3_5_nothink", TAGGED, "You may\n</think>\n\ncopy<|im_end|>\n"),
        ("qwen3_8", PLAIN, "copy<|im_end|>\n"),
        ("qwen3_8", TAGGED, "You may\n</think>\n\ncopy<|im_end|>\n"),
        ("qwen3", PLAIN, "<think>\n\n</think>\n\ncopy<|im_end|>\n"),
        ("glm4_7", PLAIN, "copy<|user|>"),
        ("glm4_7", REASONED, "You may</think>copy<|user|>"),
        ("gemma4_v5", PLAIN, "copy<turn|>\n"),
        ("gemma4_v5", REASONED, "<|channel>thought\nYou may\n<channel|>copy<turn|>\n"),
        ("gemma4_v10", PLAIN, "copy<turn|>\n"),
        ("gemma4_v10", TAGGED, "<|channel>thought\nYou may\n<channel|>copy<turn|>\n"),
        ("gemma4_v9", REASONED, "<|channel>thought\nYou may\n<channel|>copy<turn|>\n"),
        ("lfm2_2_5_v3", PLAIN, "</think>copy<|im_end|>\n"),
    ],
)
def test_the_saved_prompt_starts_the_sample_and_the_rest_is_trained(project, use, template, answer, rest):
    tokenizer = use(template, [{"messages": [QUESTION, answer]}], max_steps=1)
    (sample,) = samples_of(project)
    project.run("train")
    saved = AutoTokenizer.from_pretrained(project.output)
    prompt = saved.apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
    assert sample["input_ids"] == prompt + tokenizer.encode(rest)
    assert tokenizer.decode([label for label in sample["labels"][len(prompt) :] if label != -100]) == rest.strip()


def test_each_row_gets_its_own_mode_unless_one_is_set(project, use):
    rows = [{"messages": [QUESTION, PLAIN]}, {"messages": [QUESTION, REASONED]}]
    tokenizer = use("gemma4_v10", [*rows, rows[1] | {"chat_template_kwargs": {"enable_thinking": False}}])

    def modes():
        return ["<|think|>" in tokenizer.decode(sample["input_ids"]) for sample in samples_of(project)]

    assert modes() == [False, True, False]
    assert tokenizer.decode([label for label in project.dumped()[0]["labels"] if label != -100]) == "copy<turn|>"
    project.reconfigure(chat_template_kwargs={"enable_thinking": False})
    assert modes() == [False, False, False]


@pytest.mark.parametrize(("template", "sign"), [("gemma4_v5", "<|think|>"), ("qwen3_8", "Reasoning effort")])
def test_the_chosen_answer_sets_the_mode_of_its_pair(project, use, template, sign):
    pairs = [(REASONED, PLAIN), (PLAIN, REASONED)]
    rows = [{"prompt": [QUESTION], "chosen": [chosen], "rejected": [rejected]} for chosen, rejected in pairs]
    tokenizer = use(template, rows, rl="dpo")
    modes = [[sign in tokenizer.decode(side["input_ids"]) for side in pair.values()] for pair in samples_of(project)]
    assert modes == [[True, True], [False, False]]


@pytest.mark.parametrize(
    ("template", "answer", "text"),
    [
        ("qwen3_5_think", PLAIN, "copy"),
        ("gemma4_v10", PLAIN, "copy"),
        ("qwen3_8", REASONED, "You may\n\n\ncopy"),
    ],
)
def test_every_command_gives_the_trained_answer(project, use, template, answer, text):
    use(template, [{"messages": [QUESTION, answer]}], num_epochs=60, learning_rate=1e-2)
    project.run("train")
    assert project.run("inference", "--prompt", QUESTION["content"]).stdout.strip() == text
    project.write_rows([{"messages": [QUESTION]}, {"messages": [QUESTION, answer]}])
    figures = project.run("predict", "--input", "data.jsonl", "--output", "p.jsonl", "--json").stdout
    predictions = [json.loads(line)["prediction"] for line in (project.folder / "p.jsonl").read_text().splitlines()]
    assert predictions == ["copy" if answer is PLAIN else "<think>You may\n</think>\n\ncopy"] * 2
    assert json.loads(figures)["exact_match"] == 1
    if llama_cpp.FOLDER.exists() and answer is PLAIN:
        project.run("export")
        saved = AutoTokenizer.from_pretrained(project.output)
        prompt = saved.apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
        assert llama_cpp.chat(project.output / "gguf/model-bf16.gguf", [QUESTION]) == (prompt, text)
