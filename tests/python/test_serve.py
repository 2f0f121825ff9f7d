"""OpenAI's own client works against `burnish serve`, which each test starts on loopback."""

import contextlib
import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import judge
import openai
import pytest
import tiny_models
from program import PROGRAM, Project
from safetensors.torch import load_file, save_file

QUESTION = [{"role": "user", "content": "the Work"}]
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}]
TEMPLATE_WITH_TOOLS = (
    "{% for tool in tools or [] %}<turn>{{ tool.function.name }}<end>{% endfor %}"
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


class Served:
    def __init__(self, process, log, key):
        self.pid, self.log = process.pid, log
        line = process.stdout.readline()
        assert line.startswith("Listening on http://127.0.0.1:"), log.read_text()
        self.url = line.split()[-1]
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, timeout=60, http_client=direct)

    def chat(self, messages=QUESTION, **options):
        options = {"temperature": 0, "max_tokens": 10} | options
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def processor_ticks(self):
        return sum(map(int, Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


@contextlib.contextmanager
def serving(project, *options, key="none"):
    log = project.folder / "log"
    command = [PROGRAM, "serve", "run.yml", "--port", "0", "--threads", "1", *map(str, options)]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield Served(process, log, key)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    project = Project(tmp_path_factory.mktemp("served"))
    project.configure(tiny_model("llama"))
    with serving(project, "--context", 256) as served:
        yield served


def expected(folder, messages, count=10):
    tokenizer = tiny_models.tokenizer()
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return tokenizer.decode(judge.greedy(judge.load(folder), prompt, count), skip_special_tokens=True), len(prompt)


def test_a_chat_is_answered_whole_and_as_a_stream(server, llama):
    text, prompt_tokens = expected(llama, [{"role": "system", "content": "a"}, *QUESTION])
    messages = [
        {"role": "developer", "content": "a"},
        {"role": "user", "content": [{"type": "text", "text": "the Work"}]},
    ]
    whole = server.chat(messages)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (prompt_tokens, 10)

    *chunks, last = server.chat(messages, stream=True, stream_options={"include_usage": True})
    assert len(chunks) > 3 and "".join(chunk.choices[0].delta.content for chunk in chunks) == text
    assert chunks[0].choices[0].delta.role == "assistant" and chunks[-1].choices[0].finish_reason == "length"
    assert last.usage == whole.usage and last.choices == []

    stop = re.findall("[a-z]{2}", text)[-1]
    (stopped,) = server.chat(messages, stop=[stop]).choices
    assert (stopped.message.content, stopped.finish_reason) == (text[: text.index(stop)], "stop")
    assert [model.id for model in server.client.models.list()] == [str(llama)] == [whole.model]


def test_texts_are_continued_and_a_seed_repeats_its_draws(server, llama):
    tokenizer, model = tiny_models.tokenizer(), judge.load(llama)
    texts = ["the Work", "any copy"]
    answers = [tokenizer.decode(judge.greedy(model, tokenizer.encode(text), 16), True) for text in texts]
    for prompt in (texts, [tokenizer.encode(text) for text in texts]):
        completion = server.client.completions.create(model="any", prompt=prompt, temperature=0, top_p=0.5)
        assert [choice.text for choice in completion.choices] == answers

    def drawn(**options):
        return [choice.message.content for choice in server.chat(temperature=1.5, n=3, **options).choices]

    assert drawn(seed=1) == drawn(seed=1) != drawn(seed=2)
    assert len({*drawn(), *drawn()}) == 6


def test_64_requests_at_once_get_their_own_answers_within_the_planned_memory(server):
    chats = [[{"role": "user", "content": f"copy {i} of the Work"}] for i in range(64)]
    one_by_one = [server.chat(chat, max_tokens=24).choices[0].message.content for chat in chats]
    with ThreadPoolExecutor(64) as pool:
        assert (
            list(pool.map(lambda chat: server.chat(chat, max_tokens=24).choices[0].message.content, chats))
            == one_by_one
        )
    planned = int(re.search(r"Memory: (\d+) MiB", server.log.read_text())[1])
    assert int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) <= planned * 1024


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"messages": []}, "`messages` is empty"),
        ({"messages": [{"role": "user", "content": "the Work " * 300}]}, "fill the context of 256"),
        ({"messages": [{"content": "a"}]}, "role"),
        ({"messages": [{"role": "user", "content": "a" * 30000}]}, "too long for the context of 256"),
        ({"ignore_eos": True}, "`ignore_eos` is not supported"),
        ({"temperature": -1}, "`temperature` must be from 0"),
        ({"max_tokens": "many"}, "`max_tokens` must be"),
        ({"n": 33}, "`n` must be"),
        ({"stop": ["a"] * 17}, "may have 16 texts"),
        ({"frequency_penalty": 0.5}, "`frequency_penalty` is not supported"),
        ({"tools": TOOLS}, "leaves out `tools`"),
        ({"tool_choice": "required"}, "cannot be forced"),
    ],
)
def test_a_bad_request_is_told_why(server, changes, message):
    reply = server.http.post("/chat/completions", json={"messages": QUESTION} | changes)
    assert reply.status_code == 400 and message in reply.json()["error"]["message"]


def test_a_request_that_is_not_for_this_server_harms_no_other(server):
    as_json = {"Content-Type": "application/json"}
    replies = [
        server.http.post("/chat/completions", content=b"{\xff", headers=as_json),
        server.http.post("/chat/completions", content=b" " * (5 << 20), headers=as_json),
        server.http.post("/chat/completions", content=iter([b" " * (1 << 20)] * 5), headers=as_json),
        server.http.post("/chat/completions", data={"messages": "a"}),
        server.http.post("/embeddings", json={}),
        server.http.delete("/models"),
        server.http.get("/models", headers={"Host": "example.com"}),
    ]
    assert [reply.status_code for reply in replies] == [400, 413, 413, 415, 404, 405, 403]
    assert all(reply.json()["error"]["message"] for reply in replies)
    assert server.chat(presence_penalty=0.0).usage.completion_tokens == 10


@pytest.mark.parametrize("streams", [False, True])
def test_an_abandoned_request_gives_up_its_place(project, llama, streams):
    project.configure(llama)
    with serving(project, "--context", 30000, "--batch-size", 1) as served:
        endless = {"messages": QUESTION, "temperature": 0, "n": 32, "stream": streams}
        if streams:
            with served.http.stream("POST", "/chat/completions", json=endless) as reply:
                assert next(reply.iter_lines()).startswith("data: {")
        else:
            with pytest.raises(httpx.ReadTimeout):
                served.http.post("/chat/completions", json=endless, timeout=0.3)
        assert served.chat().usage.completion_tokens == 10
        ticks = served.processor_ticks()
        time.sleep(0.3)
        assert served.processor_ticks() - ticks <= 3


def test_a_request_that_fails_gets_status_500_or_an_error_in_its_stream(project, llama):
    weights = shutil.copytree(llama, project.folder / "model") / "model.safetensors"
    tensors = load_file(weights)
    tensors["model.norm.weight"].fill_(float("nan"))
    save_file(tensors, weights)
    project.configure("model")
    with serving(project, "--context", 64) as served:
        with pytest.raises(openai.InternalServerError, match="the logits are not finite"):
            served.chat()
        with pytest.raises(openai.APIError, match="the logits are not finite"):
            list(served.chat(stream=True))


def test_a_request_with_many_long_choices_leaves_room_for_others(project, llama):
    project.configure(llama)
    with serving(project, "--context", 30000, "--batch-size", 4) as served:
        endless = {"messages": QUESTION, "temperature": 0, "n": 32, "stream": True}
        with served.http.stream("POST", "/chat/completions", json=endless) as reply:
            lines = reply.iter_lines()
            assert next(lines).startswith("data: {")
            assert served.chat(n=3, timeout=20).usage.completion_tokens == 30


def test_another_address_needs_a_key_and_a_port_is_not_shared(project, llama):
    project.configure(llama)
    refused = project.run("serve", "--host", "0.0.0.0", "--base-model", "missing", status=2)
    assert "give an `api_key`" in refused.stderr
    with serving(project, "--api-key", "a long secret", "--context", 64, key="a long secret") as served:
        assert served.chat().usage.completion_tokens == 10
        for headers in ({}, {"Authorization": "Bearer a long secre"}):
            assert served.http.get("/models", headers=headers).status_code == 401
        assert "already in use" in project.run("serve", "--port", httpx.URL(served.url).port, status=2).stderr


def test_a_model_that_learned_a_tool_calls_it_and_reads_its_result(project, llama):
    call = {"type": "function", "function": {"name": "tide", "arguments": {"port": "a"}}}
    messages = [*QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages += [{"role": "tool", "content": "7"}, {"role": "assistant", "content": "at 7"}]
    project.write_rows([{"messages": messages, "tools": TOOLS}])
    template = {"chat_template": "jinja", "chat_template_jinja": TEMPLATE_WITH_TOOLS}
    project.configure(llama, adapter=None, learning_rate=3e-3, max_steps=60, save_strategy="no", **template)
    project.run("train")
    with serving(project, "--context", 256) as served:
        (choice,) = served.chat(tools=TOOLS, max_tokens=100).choices
        (made,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content, made.function.name) == ("tool_calls", None, "tide")
        assert json.loads(made.function.arguments) == {"port": "a"}
        (chunk,) = served.chat(tools=TOOLS, max_tokens=100, stream=True)
        assert chunk.choices[0].delta.tool_calls[0].function.arguments == made.function.arguments
        result = {"role": "tool", "tool_call_id": made.id, "content": "7"}
        (choice,) = served.chat([*QUESTION, choice.message, result], tools=TOOLS).choices
        assert (choice.message.content, choice.finish_reason) == ("at 7", "stop")

    (project.folder / "tools.json").write_text(json.dumps(TOOLS))
    talk = project.run("inference", "--tools", "tools.json", typed="the Work\n/tool 7\n/tool 8\n", status=2)
    assert talk.stdout.endswith("</tool_call>\nat 7\n") and 'calls tide with {"port":"a"}' in talk.stderr
    assert "the last answer made 0 tool calls" in talk.stderr
    options = ["--tools", "tools.json", "--compare", "--max-new-tokens", 100]
    assert "at 7" in project.run("inference", *options, typed="the Work\n/tool 7\n").stdout
