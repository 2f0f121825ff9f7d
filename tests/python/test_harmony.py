"""gpt-oss's chat format through the whole program: with a small template of our own, and with the one that TRL
ships."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest
import tiny_models
import torch
from burnish import Model
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

TOKENS = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"]
# A result's header repeats the name of the call before it, and only the last answer keeps its reasoning.
OWN_TEMPLATE = """
{%- if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}
{%- set called = namespace(name=none) %}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {{- '<|start|>functions.' + called.name + ' to=assistant<|channel|>commentary<|message|>' + m.content + '<|end|>' }}
  {%- elif m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>
  {%- else %}
    {%- if loop.last and m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}
    {%- if m.tool_calls %}
      {%- set call = m.tool_calls[0].function %}
      {%- set called.name = call.name %}
      {{- '<|start|>assistant to=functions.' + call.name + '<|channel|>commentary json<|message|>' }}
      {{- call.arguments | tojson }}<|call|>
    {%- else %}
      {{- '<|start|>assistant<|channel|>final<|message|>' + m.content + ('<|return|>' if loop.last else '<|end|>') }}
    {%- endif %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "Weather", "parameters": PARAMETERS}}]
CALLS = [{"type": "function", "function": {"name": "forecast", "arguments": {"city": "Oslo"}}}]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi", "thinking": "Greet."},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": CALLS, "thinking": "Look it up."},
    {"role": "tool", "content": "wet"},
    {"role": "assistant", "content": "Yes", "thinking": "It is wet."},
]
GREETING = "<|channel|>final<|message|>Hi<|end|>"
CALL = ' to=functions.forecast<|channel|>commentary json<|message|>{"city": "Oslo"}<|call|>'
ANSWER = "<|channel|>analysis<|message|>It is wet.<|end|><|start|>assistant<|channel|>final<|message|>Yes<|return|>"
REASONED_CALL = "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant" + CALL


@pytest.fixture(params=["own", "published"])
def model(request, project, tiny_model):
    folder = shutil.copytree(tiny_model("qwen2"), project.folder / "model")
    tiny_models.tokenizer(*TOKENS).save_pretrained(folder)
    published = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / "gptoss.jinja"
    (folder / "chat_template.jinja").write_text(OWN_TEMPLATE if request.param == "own" else published.read_text())
    return folder


def configure(project, model, **dataset):
    """As Axolotl's examples for gpt-oss."""
    keys = {"type": "chat_template", "field_thinking": "thinking", "template_thinking_key": "thinking"}
    settings = {"eot_tokens": ["<|end|>"], "special_tokens": {"eos_token": "<|return|>"}, "sequence_len": 512}
    project.configure(model, datasets=[{"path": "data.jsonl"} | keys | dataset], **settings)


def trained_stretches(tokenizer, sample):
    marked = tokenizer.decode([tokenizer.pad_token_id if label < 0 else label for label in sample["labels"]])
    return [stretch for stretch in marked.split(tokenizer.pad_token) if stretch]


@pytest.mark.parametrize("name", ["thinking", "reasoning"])
def test_reasoning_calls_and_answers_are_trained_with_their_terminators_and_results_are_not(project, model, name):
    chats = [MESSAGES, MESSAGES[:5]]
    rows = [{"messages": chat, "tools": TOOLS} for chat in chats]
    project.write_rows(json.loads(json.dumps(rows).replace('"thinking"', f'"{name}"').replace('""', "null")))
    configure(project, model, field_thinking=name)
    assert "note:" not in project.run("preprocess", "--dump=dump.jsonl").stderr
    tokenizer = AutoTokenizer.from_pretrained(model)
    samples = project.dumped()
    for chat, sample in zip(chats, samples, strict=True):
        text = tokenizer.apply_chat_template(chat, tools=TOOLS, tokenize=False)
        assert tokenizer.decode(sample["input_ids"]) == text
    assert trained_stretches(tokenizer, samples[0]) == [GREETING, CALL, ANSWER]
    assert trained_stretches(tokenizer, samples[1]) == [GREETING, REASONED_CALL]


def test_a_preferred_answer_has_its_reasoning(project, model):
    project.write_rows([{"messages": MESSAGES[:4], "chosen": MESSAGES[6], "rejected": MESSAGES[4]}])
    configure(project, model)
    project.run("preprocess", "--rl=dpo", "--dump=dump.jsonl")
    tokenizer = AutoTokenizer.from_pretrained(model)
    assert [trained_stretches(tokenizer, side) for side in project.dumped()[0].values()] == [[ANSWER], [REASONED_CALL]]


def test_inference_goes_on_after_the_reasoning(project, model):
    """The model's layers add nothing, and its head maps each token of a chain to the next."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    last = tokenizer.encode("<|start|>assistant")[-1]
    answer = ["<|channel|>", "a", "<|message|>", "7", "<|end|>", "8", "<|return|>", "9"]
    chain = [last, *tokenizer.convert_tokens_to_ids(answer)]
    weights = {name: torch.zeros_like(value) for name, value in load_file(model / "model.safetensors").items()}
    weights["model.norm.weight"] += 1
    for index, token in enumerate(chain[:-1]):
        weights["model.embed_tokens.weight"][token, index] = weights["lm_head.weight"][chain[index + 1], index] = 1
    save_file(weights, model / "model.safetensors")
    configure(project, model)
    assert project.run("inference", "--prompt=Hello").stdout == "[a] 7\n"
    model = Model(project.folder / "run.yml", trainable=False)
    assert model.generate([last]).tolist() == chain[:-1]
