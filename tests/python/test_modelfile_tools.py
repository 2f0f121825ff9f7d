"""Ollama writes the prompts of training from a Modelfile, tools and calls too, or the Modelfile takes no tools."""

import ollama_server
import pytest
import tiny_models
from test_chat_templates import shipped  # noqa: F401
from transformers import PreTrainedTokenizerFast

# As Ministral 3's: one list of tools, and a call's name outside its arguments.
LISTED = """
{{- '[TOOLS]' ~ tools | tojson if tools }}
{%- for m in messages %}{{ '<turn>' ~ m.role ~ '\\n' ~ (m.content or '') }}
  {%- for call in m.tool_calls or [] -%}
    [CALL]{{ call.function.name }}[ARGS]{{ call.function.arguments | tojson }}
  {%- endfor %}<end>
{%- endfor %}{{ '<turn>assistant\\n' if add_generation_prompt }}"""
# As Llama 3.1's calls.
UNTAGGED = (
    LISTED.replace("[CALL]", '{"name": "').replace("[ARGS]", '", "parameters": ').replace("tojson }}\n", "tojson }}}\n")
)


def tool(name, properties, **more):
    parameters = {"type": "object", "properties": properties, **more}
    return {
        "type": "function",
        "function": {"name": name, "description": 'For <b> & "é", {{ . }}: \\u003c', "parameters": parameters},
    }


def calling(*arguments, content=""):
    calls = [{"type": "function", "function": {"name": "get_tide", "arguments": one}} for one in arguments]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def said(role, content):
    return {"role": role, "content": content}


TIDE = {
    "port": {"type": "string", "description": "A name,\nor\u00a0a\u2028code"},
    "unit": {"type": ["string", "null"], "enum": ["m", "ft"], "description": "Of heights"},
    "days": {"type": "array", "items": {"type": "integer"}},
    "at": {"type": "object", "properties": {"y": {"type": "number"}, "x": {"type": "number"}}, "required": ["y"]},
}
TOOLS = [tool("get_tide", TIDE, required=["port"]), tool("get_time", {}, required=[])]
TOOLS += [tool("get_moon", dict.fromkeys(["city", "unit"], {"type": "string"}))]  # The next has names as long.
TOOLS += [tool("get_boat", dict.fromkeys(["from", "date"], {"type": "string"}))]
TOOLS.append({"type": "function", "function": {"name": "ring"}})
ARGUMENTS = {"port": "Brest <&>", "days": [1, 2.5], "at": {"x": None, "y": True}}
QUESTION, RESULT, ANSWER = said("user", "Tide?"), said("tool", '{"at": "14:20"}'), said("assistant", "At 14:20.")
ONE_CALL = [QUESTION, calling(ARGUMENTS), RESULT]
TWO_CALLS = [QUESTION, calling({}, ARGUMENTS), RESULT, RESULT]
CHATS = [
    [QUESTION],
    ONE_CALL,
    [*ONE_CALL, ANSWER, QUESTION],
    [*ONE_CALL, calling({"port": "Dover"}, content="Once more."), RESULT],
    [QUESTION, RESULT, ANSWER, RESULT],
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server.serving(tmp_path_factory.mktemp("ollama")) as running:
        yield running


def train_and_export(project, model, template, rows, **settings):
    """The notices of the export."""
    project.write_rows(rows)
    is_named = "{" not in template
    chosen = {"chat_template": template} if is_named else {"chat_template": "jinja", "chat_template_jinja": template}
    dataset = {"path": "data.jsonl"}
    if "<end>" not in template and "messages" in rows[0]:
        dataset |= {"type": "chat_template", "train_on_eos": "none"}  # The tiny tokenizer lacks their terminators.
    project.configure(model, datasets=[dataset], sequence_len=4096, **{"max_steps": 1} | chosen | settings)
    project.run("train")
    (project.folder / "data.jsonl").unlink()  # The result knows enough.
    return project.run("export").stderr


@ollama_server.needed
@pytest.mark.parametrize("name", ["qwen_25", "qwen3", "listed", "trl/qwen3", "trl/llama3_1"])
def test_ollama_writes_the_prompts_of_training(project, llama, ollama, request, name):
    template = request.getfixturevalue("shipped")[name] if "/" in name else {"listed": LISTED}.get(name, name)
    is_flat, takes_one_call = name == "qwen3", "llama" in name
    as_trained = [one["function"] for one in TOOLS] if is_flat else TOOLS
    train_and_export(project, llama, template, [{"messages": [*ONE_CALL, ANSWER], "tools": as_trained}])
    modelfile = project.output / "gguf/Modelfile"
    assert "get_tide" not in modelfile.read_text() + (project.output / "manifest.json").read_text()
    ollama.create(modelfile)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(project.output)
    for chat in CHATS + ([] if takes_one_call else [TWO_CALLS]):
        for messages in (chat, [said("system", "Be brief."), *chat]):
            for count in (5, 1, 0):
                tools = as_trained[:count] or None
                expected = tokenizer.apply_chat_template(messages, tools, tokenize=False, add_generation_prompt=True)
                assert ollama.prompt(messages, TOOLS[:count]) == expected
    if takes_one_call:
        assert "has no place for this message or call" in ollama.prompt(TWO_CALLS, TOOLS)
    for repeated in ([QUESTION], [QUESTION, ANSWER]):  # Ollama moves a system message to the start.
        prompt = ollama.prompt([*repeated, said("system", "Be brief."), repeated[-1], QUESTION])
        assert "Be brief." in prompt and prompt.count(repeated[-1]["content"]) >= 2
    for first in (1, 2):  # As when Ollama cuts a long chat.
        assert "14:20" in ollama.prompt(ONE_CALL[first:], TOOLS)


@ollama_server.needed
@pytest.mark.parametrize("template", [LISTED, UNTAGGED], ids=["listed", "untagged"])
def test_ollama_finds_the_call_that_the_model_learned(project, llama, ollama, template):
    tools = [{"type": "function", "function": {"name": "get_tide"}}]
    rows = [{"messages": [QUESTION, calling({"port": "Brest"})], "tools": tools}]
    train_and_export(project, llama, template, rows, max_steps=80, learning_rate=1e-2, save_strategy="no")
    ollama.create(project.output / "gguf/Modelfile")
    message = ollama.chat([QUESTION], tools)["message"]
    [call] = message["tool_calls"]
    assert (message["content"], call["function"]["name"], call["function"]["arguments"]) == (
        "",
        "get_tide",
        {"port": "Brest"},
    )


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("template", "tools", "arguments", "cause"),
    [
        ("mistral_v2v3", [], {}, "the chat template writes more than fixed texts"),
        (LISTED.replace("tools | tojson", "tools | string"), [], {}, "does not write tools as JSON"),
        (LISTED.replace("arguments | tojson", "arguments"), [], {}, "does not write a call's arguments as JSON"),
        (LISTED.replace("[ARGS]", "{{ call.id }}"), [], {}, "writes more than fixed texts"),
        (LISTED.replace("[CALL]", ""), [], {}, "writes calls that Ollama would not find"),
        (
            LISTED,
            [tool("a", {"b": TEXT | {"default": "c"}})],
            {},
            "those of training use `default`, which Ollama drops",
        ),
        (LISTED, [tool("a", {"b": TEXT | {"our secret": 1}})], {}, "use a key that Ollama drops"),
        (LISTED, [tool("a", {"b": {"enum": ["c"]} | TEXT, "d": TEXT | {"enum": ["e"]}})], {}, "in several orders"),
        (LISTED, [tool("a", {"b": TEXT, "c": TEXT}), tool("d", {"c": TEXT, "b": TEXT})], {}, "in several orders"),
        (LISTED, [tool("a" * size, {"c": TEXT, "b": TEXT}) for size in range(1, 501)], {}, "are too many"),
        (LISTED, [tool("a", {})], {"b": 5.0}, "as it writes 5 for 5.0"),
        (LISTED, [tool("a", {})], {"b": {"d": 1, "c": 2}}, "a nested object whose keys Ollama sorts"),
    ],
    ids=range(12),
)
def test_tools_that_ollama_would_write_otherwise_are_refused(project, llama, template, tools, arguments, cause):
    chat = [QUESTION, calling(arguments), RESULT, ANSWER]
    rows = [{"messages": chat, "tools": [one]} for one in tools] or tiny_models.token_rows(2)
    notices = train_and_export(project, llama, template, rows)
    assert "the Modelfile takes no tools" in notices and cause in notices
    modelfile = (project.output / "gguf/Modelfile").read_text()
    assert modelfile.startswith("FROM") and ".Tools" not in modelfile


def test_later_stages_and_merged_models_remember_the_tools(project, llama):
    rows = [{"messages": [QUESTION, calling({})], "tools": [tool("get_tide", {"b": TEXT | {"title": "B"}})]}]
    train_and_export(project, llama, LISTED, rows)
    project.output.rename(project.folder / "first")
    rows = [{"messages": [QUESTION, ANSWER]}]
    assert "use `title`" in train_and_export(project, llama, LISTED, rows, lora_model_dir="first")
    project.run("merge-lora")
    assert "use `title`" in project.run("export", "--base-model", "out/merged").stderr
