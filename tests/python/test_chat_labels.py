"""What is trained, and where generation stops, in the formats that differ most from ChatML."""

import json
import shutil

import pytest
import tiny_models
from test_chat_templates import TOOLS, call, result, say, shipped  # noqa: F401

GEMMA = ("<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", '<|"|>')
GLM = ("<|user|>", "<|assistant|>", "<|observation|>")
QUESTION = say("user", "Q")
CALLS = [call("1", {"city": "Oslo"})]


@pytest.fixture
def trained(project, llama, shipped):  # noqa: F811
    """Gives each chat's trained stretches, for a model with these special tokens and a shipped or named template."""

    def stretches_of(tokens, template, chats):
        tokenizer = tiny_models.tokenizer(*tokens)
        folder = shutil.copytree(llama, project.folder / "model")
        tokenizer.save_pretrained(folder)
        if template in shipped:
            (folder / "chat_template.jinja").write_text(shipped[template])
        project.write_rows([{"messages": chat, "tools": TOOLS[:1]} for chat in chats])
        datasets = [{"path": "data.jsonl", "type": "chat_template"}]
        named = None if template in shipped else template
        project.configure(folder, datasets=datasets, chat_template=named, sequence_len=2048)
        project.run("preprocess", "--dump", "dump.jsonl")
        texts = [
            "".join("\0" if label == -100 else tokenizer.decode([label]) for label in row["labels"])
            for row in project.dumped()
        ]
        return [[stretch for stretch in text.split("\0") if stretch] for text in texts]

    return stretches_of


@pytest.mark.parametrize("template", ["trl/gemma4_v10", "gemma4"])
def test_gemma_4_trains_thoughts_and_calls_up_to_their_results(trained, template):
    response = {"name": "forecast", "response": {"sky": "clear"}}
    chats = [
        [QUESTION, say("assistant", "A", reasoning_content="R")],
        [QUESTION, say("assistant", "<|channel>thought\nR\n<channel|>A")],
        [QUESTION, say("assistant", "Wait.", tool_calls=CALLS), result("1", "T"), say("assistant", "A")],
        [QUESTION, say("assistant", "A", tool_calls=CALLS, tool_responses=[response])],
    ]
    thought = "<|channel>thought\nR\n<channel|>A<turn|>"
    calling = '<|tool_call>call:forecast{city:<|"|>Oslo<|"|>}<tool_call|><|tool_response>'
    expected = [[thought], [thought], ["Wait." + calling, "A<turn|>"], [calling, "A<turn|>"]]
    assert trained(GEMMA, template, chats) == expected


def test_gemma_4s_own_results_keep_their_names(project, trained):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("one", "two")]
    responses = [{"name": name, "response": {"sky": name}} for name in ("one", "two")]
    trained(GEMMA, "trl/gemma4_v10", [[QUESTION, say("assistant", "A", tool_calls=calls, tool_responses=responses)]])
    text = tiny_models.tokenizer(*GEMMA).decode(project.dumped()[0]["input_ids"])
    assert all(f'response:{name}{{value:<|"|>{{"sky":' in text for name in ("one", "two"))


def test_glm_learns_to_stop_by_opening_the_next_message(project, trained):
    chats = [
        [QUESTION, say("assistant", "A"), QUESTION, say("assistant", "B", reasoning_content="R")],
        [QUESTION, say("assistant", "", tool_calls=CALLS)],
    ]
    calling = "<tool_call>forecast<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>"
    expected = [["</think>A<|user|>", "<think>R</think>B<|user|>"], [calling + "<|observation|>"]]
    assert trained(GLM, "trl/glm4_7", chats) == expected

    project.run("train", "--max-steps", 1)
    project.run("merge-lora")
    stops = json.loads((project.output / "merged/generation_config.json").read_text())["eos_token_id"]
    assert tiny_models.tokenizer(*GLM).convert_tokens_to_ids("<|user|>") in stops
