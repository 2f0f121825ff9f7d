"""Our Jinja engine against transformers, on small expressions and on the templates that TRL and Axolotl ship."""

import datetime
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from transformers.utils import chat_template_utils

ROOT = Path(__file__).resolve().parents[2]
PROBE = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")) / "bin" / "chat_probe"
WHEELS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "burnish" / "wheels"
PACKAGES = {"trl": "1.20.0", "axolotl": "0.19.0"}
NOW = datetime.datetime(2025, 3, 9, 23, 59, 58, tzinfo=datetime.UTC)
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(identifier, arguments):
    return {"id": identifier, "type": "function", "function": {"name": "forecast", "arguments": arguments}}


def result(identifier, content):
    return say("tool", content, tool_call_id=identifier, name="forecast")


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


PARAMETERS = {
    "city": {"type": "string", "description": 'A "city" <name> & it\'s Zürich'},
    "days": {"type": "integer", "description": "How many", "default": 3},
    "unit": {"type": "string", "description": "Scale", "enum": ["C", "F"], "nullable": True},
    "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
    "area": {"type": "object", "description": "Where", "properties": {"radius": {"type": "number", "maximum": 1e-5}}},
}
SCHEMA = {"type": "object", "properties": PARAMETERS, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "forecast", "description": "Weather.\nDaily.", "parameters": SCHEMA}},
    {
        "type": "function",
        "function": {"name": "now", "description": "Time", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"city": "Zürich", "days": 2, "hours": [1.5, 2.0, None, True], "area": {"note": 'it\'s "far"\n'}}
EXCHANGES = [say("user", "Q-one"), say("assistant", "A-one"), say("user", "Q-two"), say("assistant", "A-two")]
CHATS = {
    "plain": {"messages": EXCHANGES},
    "system": {"messages": [say("system", "S-one"), *EXCHANGES]},
    "prompt": {"messages": [say("system", "S-one"), *EXCHANGES[:3]], "add_generation_prompt": True},
    "no thinking": {"messages": EXCHANGES[:1], "add_generation_prompt": True, "variables": {"enable_thinking": False}},
    "thinking": {"messages": EXCHANGES[:3], "add_generation_prompt": True, "variables": {"enable_thinking": True}},
    "unicode": {"messages": [say("user", " \u00a0naïve 日本語 🙂\r\n"), say("assistant", "\n\u3000ß {{ x }}\\ \x1f")]},
    "empty": {"messages": [say("user", "Q-one"), say("assistant", "")]},
    "parts": {"messages": [say("user", parts("Q-one ", " more")), say("assistant", parts("A-one ", "more"))]},
    "two users": {"messages": [EXCHANGES[0], *EXCHANGES[2:]]},
    "reasoning": {
        "messages": [
            say("user", "Q-one"),
            say("assistant", "A-one", reasoning_content="R-one", thinking="R-one"),
            say("user", "Q-two"),
            say("assistant", "A-two", reasoning_content="R-two", thinking="R-two"),
        ]
    },
    "inline reasoning": {
        "messages": [
            say("user", "Q-one"),
            say("assistant", "<think>\nR-one\n</think>\n\nA-one"),
            say("user", "Q-two"),
            say("assistant", "<think>\nR-two\n</think>\n\nA-two"),
        ]
    },
    "tool call": {
        "tools": TOOLS,
        "messages": [
            say("system", "S-one"),
            say("user", "Q-one"),
            say("assistant", "", tool_calls=[call("abcdefgh1", ARGUMENTS)]),
            result("abcdefgh1", "T-one"),
            say("assistant", "A-one"),
        ],
    },
    "parallel calls": {
        "tools": TOOLS,
        "add_generation_prompt": True,
        "messages": [
            say("user", "Q-one"),
            say("assistant", "A-one", tool_calls=[call("abcdefgh1", ARGUMENTS), call("abcdefgh2", {})]),
            result("abcdefgh1", "T-one"),
            result("abcdefgh2", '{"T-two": 1}'),
        ],
    },
    "string arguments": {
        "tools": TOOLS,
        "messages": [say("user", "Q-one"), say("assistant", None, tool_calls=[call("abcdefgh1", '{"city": "Oslo"}')])],
    },
}

SNIPPETS = [line for line in (Path(__file__).parent / "jinja_snippets.txt").read_text("utf-8").splitlines() if line]


def variables_of(chat):
    return TOKENS | chat.get("variables", {})


def ours(folder, templates, chats, special_tokens=()):
    """The probe's result for each (template name, chat name). A source of None selects a built-in template."""
    job = {
        "templates": [{"name": name, "source": source} for name, source in templates.items()],
        "chats": [chat | {"variables": variables_of(chat)} for chat in chats.values()],
        "special_tokens": list(special_tokens),
        "time": int(NOW.timestamp()),
    }
    (folder / "job.json").write_text(json.dumps(job))
    lines = subprocess.run([PROBE, folder / "job.json"], check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return dict(zip([(name, chat) for name in templates for chat in chats], map(json.loads, lines), strict=True))


def theirs(source, chat):
    """What transformers renders, or None if it raises."""
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: NOW)):
        try:
            texts, _ = chat_template_utils.render_jinja_template(
                [chat["messages"]],
                tools=chat.get("tools"),
                chat_template=source,
                add_generation_prompt=chat.get("add_generation_prompt", False),
                **variables_of(chat),
            )
        except Exception:  # A template can raise anything that Python can.
            return None
    return texts[0]


def turn_texts(rendered):
    """The body and the terminator of each turn."""
    text = rendered["text"].encode()
    return [(text[a:b].decode(), text[c:d].decode()) for a, b, c, d in rendered["turns"]]


@pytest.fixture(scope="module")
def shipped():
    """Each template in the two packages, by a name such as trl/qwen3."""
    templates = {}
    for package, version in PACKAGES.items():
        wheel = WHEELS / f"{package}-{version}-py3-none-any.whl"
        if not wheel.exists():
            command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--retries=1"]
            done = subprocess.run([*command, "-d", WHEELS, f"{package}=={version}"], capture_output=True, text=True)
            if done.returncode != 0:
                pytest.skip(f"cannot download {package} {version}: {done.stderr.strip()[-200:]}")
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if member.endswith(".jinja"):
                    templates[f"{package}/{Path(member).stem}"] = archive.read(member).decode()
    return templates


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_snippets_render_as_in_transformers(tmp_path):
    # In the file, ¶ stands for a line break, and a leading ! marks a snippet that must fail.
    sources = {snippet: snippet.removeprefix("!").replace("¶", "\n") for snippet in SNIPPETS}
    rendered = ours(tmp_path, sources, {"chat": CHATS["tool call"]})
    expected = {snippet: theirs(source, CHATS["tool call"]) for snippet, source in sources.items()}
    assert [snippet for snippet, text in expected.items() if (text is None) != snippet.startswith("!")] == []
    wrong = {name: (got, expected[name]) for (name, _), got in rendered.items() if got.get("text") != expected[name]}
    assert wrong == {}


def test_shipped_templates_render_as_in_transformers(tmp_path, shipped):
    rendered = ours(tmp_path, shipped, CHATS)
    expected = {(name, chat): theirs(shipped[name], CHATS[chat]) for name, chat in rendered}
    wrong = {case: got.get("error", "differs") for case, got in rendered.items() if got.get("text") != expected[case]}
    accepted = [case for case, text in expected.items() if text is not None]
    print(f"{len(shipped)} templates; {len(rendered) - len(wrong)} of {len(rendered)} agree; {len(accepted)} are texts")
    assert wrong == {}
    assert {name for name, _ in accepted} == set(shipped)


def test_no_shipped_template_mixes_turns(tmp_path, shipped):
    tags = {tag for source in shipped.values() for tag in re.findall(r"<[|｜][^<>\s'\"]+[|｜]>", source)}
    rendered = ours(tmp_path, shipped, CHATS, tags | {"<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>"})
    wrong = []
    for (name, chat), got in rendered.items():
        if "error" in got:
            continue
        messages = CHATS[chat]["messages"]
        ranges = sorted(pair for a, b, c, d in got["turns"] for pair in [(a, b), (c, d)] if pair[0] != pair[1])
        assert all(left[1] <= right[0] for left, right in zip(ranges, ranges[1:], strict=False)), (name, chat)
        for message, (body, _) in zip(messages, turn_texts(got), strict=True):
            own = set(re.findall(r"[QASRT]-(?:one|two)", json.dumps(message)))
            found = set(re.findall(r"[QASRT]-(?:one|two)", body))
            missing = {word for word in own - found if word in got["text"]}
            if "<|tool_response>" in got["text"] and message.get("tool_calls"):
                missing = set()  # Gemma 4 puts tool results inside this turn, and the body stops before them.
            has_header = chat in ("plain", "system") and re.search("(?is)(assistant|model).*A-", body)
            if found - own or (message["role"] == "assistant" and (missing or has_header)):
                wrong.append((name, chat, body))
    assert wrong == []


CALL = json.dumps({"name": "forecast", "arguments": ARGUMENTS}, ensure_ascii=False)
QWEN_CALL = [f"<tool_call>\n{CALL}\n</tool_call>", "A-one"]
LLAMA_CALL = [CALL.replace('"arguments"', '"parameters"'), "A-one"]
MISTRAL_CALL = [f'[TOOL_CALLS] [{CALL[:-1]}, "id": "abcdefgh1"}}]', " A-one"]
FAMILY_TOKENS = ["<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "[INST]"]
FAMILY_TOKENS += ["<|turn>", "<turn|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", '<|"|>']
FAMILY_TOKENS += ["<|user|>", "<|assistant|>", "<|observation|>"]
FAMILY_TOKENS += ["[/INST]", "[TOOL_CALLS]", "<start_of_turn>", "<end_of_turn>", "<tool_call>", "</tool_call>"]


@pytest.mark.parametrize(
    ("name", "chat", "bodies", "terminator"),
    [
        ("trl/llama3", "system", ["A-one", "A-two"], "<|eot_id|>"),
        ("trl/llama3_1", "tool call", LLAMA_CALL, "<|eot_id|>"),
        ("trl/llama3_2", "tool call", LLAMA_CALL, "<|eot_id|>"),
        ("trl/llama3_2", "empty", [""], "<|eot_id|>"),
        ("trl/mistral", "system", [" A-one", " A-two"], "</s>"),
        ("axolotl/mistral_v2v3", "tool call", MISTRAL_CALL, "</s>"),
        ("axolotl/mistral_v7_tekken", "system", ["A-one", "A-two"], "</s>"),
        ("trl/qwen2_5", "tool call", QWEN_CALL, "<|im_end|>"),
        ("trl/qwen3", "reasoning", ["A-one", "<think>\nR-two\n</think>\n\nA-two"], "<|im_end|>"),
        ("trl/qwen3", "inline reasoning", ["A-one", "<think>\nR-two\n</think>\n\nA-two"], "<|im_end|>"),
        ("axolotl/qwen3", "empty", ["<think>\n\n</think>\n\n"], "<|im_end|>"),
        ("trl/gemma3", "system", ["A-one", "A-two"], "<end_of_turn>"),
        ("trl/gemma3", "empty", [""], "<end_of_turn>"),
        ("trl/qwen3_5_think", "reasoning", ["A-one", "<think>\nR-two\n</think>\n\nA-two"], "<|im_end|>"),
        ("trl/gemma4_v10", "reasoning", ["A-one", "<|channel>thought\nR-two\n<channel|>A-two"], "<turn|>"),
        ("trl/lfm2_2_5", "reasoning", ["A-one", "<think>R-two</think>A-two"], "<|im_end|>"),
        ("trl/glm4_7", "prompt", ["</think>A-one"], "<|user|>"),
        ("trl/smollm2", "plain", ["A-one", "A-two"], "<|im_end|>"),
    ],
)
def test_answers_in_the_supported_families(tmp_path, shipped, name, chat, bodies, terminator):
    turns = turn_texts(ours(tmp_path, {name: shipped[name]}, {chat: CHATS[chat]}, FAMILY_TOKENS)[name, chat])
    roles = [message["role"] for message in CHATS[chat]["messages"]]
    answers = [turn for role, turn in zip(roles, turns, strict=True) if role == "assistant"]
    assert answers == [(body, terminator) for body in bodies]


@pytest.mark.parametrize(
    ("name", "ending", "terminator"),
    [
        ("trl/gemma4_v9", "}<tool_call|>", "<|tool_response>"),
        ("gemma4", "}<tool_call|>", "<|tool_response>"),
        ("trl/glm4_7", "</arg_value></tool_call>", "<|observation|>"),
    ],
)
def test_a_call_may_end_with_the_token_that_opens_its_result(tmp_path, shipped, name, ending, terminator):
    rendered = ours(tmp_path, {name: shipped.get(name)}, {"chat": CHATS["tool call"]}, FAMILY_TOKENS)
    body, found = turn_texts(rendered[name, "chat"])[2]
    assert (body[-len(ending) :], found) == (ending, terminator)


def test_gpt_oss_terminators(tmp_path, shipped):
    tokens = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"]
    rendered = ours(tmp_path, {"gptoss": shipped["trl/gptoss"]}, CHATS, tokens)
    assert turn_texts(rendered["gptoss", "plain"])[1::2] == [
        ("<|channel|>final<|message|>A-one", "<|end|>"),
        ("<|channel|>final<|message|>A-two", "<|return|>"),
    ]
    body, terminator = turn_texts(rendered["gptoss", "tool call"])[2]
    assert body.startswith(" to=functions.forecast<|channel|>commentary")
    assert terminator == "<|call|>"


# Axolotl's templates for these formats drop tool calls in silence. Ours refuse them.
WITHOUT_CALLS = ["alpaca", "chatml", "gemma", "gemma3", "llama3", "mistral_v1", "phi_3", "phi_35", "qwen2_vl"]
WITH_CALLS = ["gemma4", "gemma4_unified", "mistral_v2v3", "mistral_v3_tekken", "qwen3", "qwen3_5", "qwen_25"]


@pytest.mark.parametrize("name", WITHOUT_CALLS + WITH_CALLS)
def test_named_templates_write_what_axolotls_do(tmp_path, shipped, name):
    compared = 0
    for (_, chat), got in ours(tmp_path, {name: None}, CHATS).items():
        expected = theirs(shipped[f"axolotl/{name}"], CHATS[chat])
        if name in WITHOUT_CALLS and "tools" in CHATS[chat]:
            assert "error" in got, chat
        elif name.startswith("gemma4") and chat == "parallel calls":  # Axolotl's puts the text after the results.
            assert got["text"] == expected.removesuffix("A-one<turn|>\n").replace("model\n", "model\nA-one")
        elif expected is not None:
            assert got.get("text") == expected, (chat, got)
            compared += 1
    assert compared >= 8
