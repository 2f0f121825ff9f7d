"""`burnish init` writes a config that trains as it is."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from program import ROOT, Project, burnish

CHAT = {"messages": [{"role": "user", "content": "the License"}, {"role": "assistant", "content": "the Work"}]}


def init(project, model, *options, data="data.jsonl", status=0):
    result = burnish(
        "init", model, data, "--output", "run.yml", "--device", "cpu", *options, status=status, cwd=project.folder
    )
    assert not re.search(r"the config:\d", result.stderr)  # The user never sees the lines of a draft.
    assert (project.folder / "run.yml").exists() == (status == 0)
    return result.stderr if status else yaml.safe_load((project.folder / "run.yml").read_text())


def rows_of(*lengths):
    return [{"input_ids": [5] * length, "labels": [5] * length} for length in lengths]


def test_the_config_trains_and_is_never_overwritten(project, llama):
    name = "my data: #1.jsonl"
    project.write_rows([CHAT | {"system": str(number)} for number in range(45)])
    (project.folder / "data.jsonl").rename(project.folder / name)
    config = init(project, llama, data=name)
    assert config["datasets"] == [{"path": name}]
    expected = {"adapter": "lora", "sequence_len": 64, "val_set_size": 2, "micro_batch_size": 2, "num_epochs": 3}
    assert {key: config[key] for key in expected} == expected and config["learning_rate"] == "auto"
    text = (project.folder / "run.yml").read_text()
    assert "# The longest of 45 samples has" in text and len(text.splitlines()) < 25
    assert "The adapter is in outputs/run" in project.run("train", "--max-steps", 2).stdout

    again = burnish("init", llama, name, "--output", "run.yml", status=2, cwd=project.folder)
    assert "run.yml: is there already" in again.stderr
    assert (project.folder / "run.yml").read_text() == text


@pytest.mark.parametrize(("longest", "length", "comment"), [(180, 192, "The longest"), (400, 128, "Drops 1 of 201")])
def test_only_an_outlier_is_dropped(project, llama, longest, length, comment):
    project.write_rows(rows_of(*[100] * 200, longest))
    assert init(project, llama)["sequence_len"] == length
    assert f"# {comment}" in (project.folder / "run.yml").read_text()


@pytest.mark.parametrize(("file", "method"), [("pairs.jsonl", "dpo"), ("labelled.jsonl", "kto")])
def test_preference_data_gets_its_method(project, llama, file, method):
    assert init(project, llama, data=ROOT / "examples/preference" / file)["rl"] == method
    project.run("train", "--max-steps", 1)


ASKED = "<turn>user\nq<end><turn>assistant\n"
SHAREGPT = [{"from": "human", "value": "q"}]
MESSAGES = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
PAIR = [f"{ASKED}[[a<end>]]", f"{ASKED}[[b<end>]]"]


@pytest.mark.parametrize(
    ("row", "method", "samples"),
    [
        ({"Question": "q", "Answer": "a", "id": 7}, None, [f"{ASKED}[[a<end>]]"]),
        ({"context": "c", "question": "q", "answer": 4}, None, ["user\nc\n\nq<end><turn>assistant\n[[4<end>]]"]),
        ({"system": "s", "query": "q", "response": "a"}, None, [f"system\ns<end>{ASKED}[[a<end>]]"]),
        ({"instruction": "q", "output": "a", "history": [["q", "h"]]}, None, [f"[[h<end>]]{ASKED}[[a<end>]]"]),
        ({"instruction": "q", "context": "c", "response": "a"}, None, ["### Input:\nc\n\n### Response:\n[[a<end>]]"]),
        ({"conversation": [{"human": "q", "assistant": "a"}]}, None, [f"{ASKED}[[a<end>]]"]),
        ({"messages": MESSAGES, "label": False}, "kto", ["(rejected)", f"{ASKED}[[a<end>]]"]),
        ({"instruction": "q", "output": "a", "kto_tag": True}, "kto", ["(chosen)", f"{ASKED}[[a<end>]]"]),
        ({"messages": MESSAGES, "rejected_response": "b"}, "dpo", PAIR),
        ({"conversations": SHAREGPT, "chosen": {"from": "gpt", "value": "a"}, "rejected": "b"}, "dpo", PAIR),
        (
            {"input": {"messages": MESSAGES[:1]}, "preferred_output": MESSAGES[1:], "non_preferred_output": "b"},
            "dpo",
            PAIR,
        ),
        ({"prompt": "q", "completion": MESSAGES[1:]}, None, [f"{ASKED}[[a<end>]]"]),
        ({"instruction": "q", "input": "", "chosen": "a", "rejected": "b"}, "dpo", PAIR),
    ],
)
def test_other_trainers_shapes_get_their_method_and_tokens(
    project: Project, llama: Path, row: dict[str, object], method: str | None, samples: list[str]
) -> None:
    project.write_rows([row])
    assert init(project, llama).get("rl") == method
    shown = project.run("preprocess", "--debug").stdout
    assert all(sample in shown for sample in samples), shown


@pytest.mark.parametrize(("name", "separator", "encoding"), [("log.csv", ";", "utf-8"), ("log.txt", "\t", "utf-16")])
def test_a_tables_own_columns_are_named_as_the_refusal_says(
    project: Project, llama: Path, name: str, separator: str, encoding: str
) -> None:
    table = "Our log;;;\nNo.;Customer's words;What we said;Day\n1;q;a;2024-02-01\n"
    (project.folder / name).write_text(table.replace(";", separator), encoding)
    advice = init(project, llama, data=name, status=2).split("as in ")[-1]
    entry = init(project, llama, *shlex.split(advice), data=name)["datasets"][0]
    assert entry == {
        "path": name,
        "type": "columns",
        "user": "{Customer's words}",
        "assistant": "{What we said}",
    }
    assert f"{ASKED}[[a<end>]]" in project.run("preprocess", "--debug").stdout


def test_a_line_break_may_be_typed_as_in_the_config(project: Project, llama: Path) -> None:
    project.write_rows([{"Subject": "s", "Words": "q", "Reply": "a"}])
    init(project, llama, "--datasets.0.user", r"{Subject}\n{Words}", "--datasets.0.assistant", "{Reply}")
    assert "user\ns\nq<end>" in project.run("preprocess", "--debug").stdout


def test_the_config_names_the_columns_that_it_leaves_out(project: Project, llama: Path) -> None:
    project.write_rows([{"id": 1, "question": "q", "Details\nif any": "d", "answer": "a"}])
    init(project, llama)
    assert "# Not read: Details if any\n" in (project.folder / "run.yml").read_text()


@pytest.fixture
def large(project, llama):
    """The shape of an 8B model, without weights."""
    folder = shutil.copytree(llama, project.folder / "large", ignore=shutil.ignore_patterns("*.safetensors"))
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
    sizes |= {"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 32768}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | sizes))
    project.write_rows(rows_of(*[500] * 17, 8000, 8000, 8000))
    return folder


@pytest.mark.parametrize(
    ("limit", "adapter", "length"), [("80GiB", "lora", 8000), ("20GiB", "qlora", 8000), ("7GiB", "qlora", 512)]
)
def test_less_memory_costs_precision_and_then_the_longest_samples(project, large, limit, adapter, length):
    config = init(project, large, "--memory-limit", limit)
    assert (config["adapter"], config["sequence_len"]) == (adapter, length)
    assert json.loads(project.run("plan", "--json").stdout)["fits"]


def test_experts_are_quantised_too(project, large):
    config = json.loads((large / "config.json").read_text()) | {"model_type": "qwen3_moe", "num_hidden_layers": 4}
    (large / "config.json").write_text(json.dumps(config | {"num_experts": 128, "moe_intermediate_size": 768}))
    project.write_rows(rows_of(100))
    assert init(project, large, "--memory-limit", "8GiB")["quantize_moe_experts"]


def test_a_model_that_cannot_fit_is_refused(project, large):
    assert "but the limit is 2.00 GiB; choose a smaller model" in init(
        project, large, "--memory-limit", "2GiB", status=2
    )


def test_the_users_settings_win(project, llama):
    project.write_rows([{"question": "the License", "answer": "the Work"}] * 3)
    columns = "{field_instruction: question, field_output: answer}"
    config = init(
        project, llama, "--type", columns, "--adapter=", "--num-epochs", 7, "--special-tokens", "{pad_token: <end>}"
    )
    assert config["datasets"] == [{"path": "data.jsonl", "type": yaml.safe_load(columns)}]
    assert config["num_epochs"] == 7 and config["special_tokens"] == {"pad_token": "<end>"}
    assert not any(key.startswith(("adapter", "lora")) for key in config)
    assert "The model is in" in project.run("train", "--max-steps", 1).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--learning-rat", "1"], "learning_rate"),
        (["--lora-r", "<draft>:3"], "the config: `lora_r` must be a whole number from 1 to 4096, but is `<draft>:3`"),
        (["--special-tokens.pad-token", "x"], "give the whole key"),
        (["--base-model", "x"], "is set by the model and the data"),
        (["more.jsonl"], "takes a model and a data set"),
    ],
)
def test_a_wrong_option_writes_nothing(project, llama, options, message):
    project.write_rows([CHAT])
    assert message in init(project, llama, *options, status=2)
