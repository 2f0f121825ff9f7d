"""`burnish predict` answers as transformers does, prompts as training does, and measures the answers."""

import json
import os
import subprocess

import burnish
import judge
import pytest
import tiny_models
from program import PROGRAM
from program import burnish as run_program

LABELS = {"the Work": "yes", "any copy": "no", "You may": "yes", "a License": "no"}
COLUMNS = {"type": "columns", "system": "Decide.", "user": "{Text}", "assistant": "{Label}"}


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def predict(project, *options, tokens=10):
    """The metrics, and the rows of the output."""
    result = project.run("predict", "--output", "p.jsonl", "--json", "--max-new-tokens", tokens, *options)
    return json.loads(result.stdout), lines_of(project.folder / "p.jsonl")


def alone(model, prompt, count=10):
    return tiny_models.tokenizer().decode(judge.greedy(model, prompt, count), skip_special_tokens=True)


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


@pytest.mark.parametrize("family", tiny_models.MODELS)
def test_each_row_of_a_batch_gets_the_answer_that_transformers_gives_it_alone(project, tiny_model, family):
    _, ours, theirs = judge.answer_batch(project, tiny_model(family))
    assert ours == theirs


@pytest.mark.parametrize(
    ("entry", "question", "answer"),
    [
        ({}, {"messages": chat("the Work", "any", "You may")}, {"messages": chat("the Work", "any", "You may", "no")}),
        ({"type": "chat_template", "roles_to_train": ["user", "assistant"]}, {"messages": chat("a")}, {"answer": "no"}),
        ({"type": "alpaca"}, {"instruction": "the Work", "input": "any"}, {"output": "no"}),
        ({"type": {"field_instruction": "q", "no_input_format": "Q: {instruction} A:"}}, {"q": "a"}, {"output": "no"}),
        (COLUMNS, {"text": "the Work"}, {"label": "no"}),
        ({}, {"prompt": "the Work is "}, {"completion": "no"}),
        ({}, {"prompt": "the Work is"}, {"completion": " no"}),
        ({}, {"prompt": chat("the Work")}, {"completion": "no"}),
    ],
)
def test_a_row_is_prompted_as_in_training_with_or_without_its_answer(project, llama, entry, question, answer):
    project.write_rows([question | answer])
    write_lines(project.folder / "new.jsonl", [question | {"id": 1.5}, question | answer])
    project.configure(llama, datasets=[{"path": "data.jsonl"} | entry], sequence_len=256)
    project.run("preprocess", "--dump", "dump.jsonl")
    (sample,) = project.dumped()
    prompt = sample["input_ids"][: len(sample["labels"]) - sample["labels"][::-1].index(-100)]
    result = burnish.predict(
        project.folder / "run.yml",
        project.folder / "new.jsonl",
        max_new_tokens=10,
        train_on_inputs=True,
        metrics={"known": lambda answers, references: [text.strip() for text in references] == ["no"]},
    )
    expected = {"prediction": alone(judge.load(llama), prompt)}
    assert result.rows == [question | {"id": 1.5} | expected, question | answer | expected]
    assert result.metrics == {"exact_match": 0, "known": 1}


def test_preference_rows_have_their_chosen_answer_as_the_reference(llama):
    rows = [{"prompt": chat("the Work"), "chosen": "yes", "rejected": "no"}, {"prompt": chat("the Work")}]
    config = {"base_model": llama, "device": "cpu", "rl": "dpo", "adapter": "lora", "datasets": [{"path": "x.jsonl"}]}
    result = burnish.predict(config, rows, max_new_tokens=10, metrics={"known": lambda _, known: known == ["yes"]})
    prompt = tiny_models.tokenizer().apply_chat_template(chat("the Work"), add_generation_prompt=True)["input_ids"]
    assert [row["prediction"] for row in result.rows] == [alone(judge.load(llama), prompt)] * 2
    assert result.metrics["known"] == 1


def test_a_thinking_template_prompts_the_evaluation_as_the_result_and_a_cut_thought_is_no_answer(project, llama):
    template = (
        "{% for m in messages %}<turn>{{ m.role }}\n{% if m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
        "{{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}<turn>assistant\n<think>\n"
        "{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
    ).replace("%}\n", "%}{{ '\\n' }}")
    log = train_classifier(project, llama, chat_template="jinja", chat_template_jinja=template, eval_answer_tokens=6)
    figures, rows = predict(project, tokens=6)
    assert project.logged("eval_exact_match")[-1] == figures["exact_match"] > 0, log.stderr
    assert not any("think>" in row["prediction"] for row in rows)
    figures, rows = predict(project, "--base", tokens=2)
    assert not any("think>" in row["prediction"] for row in rows)
    figures, rows = predict(project, "--base", "--chat-template-kwargs.enable-thinking", "true", tokens=2)
    assert all(row["prediction"].startswith("<think>") for row in rows)


def test_draws_follow_the_seed_and_the_row_but_not_the_batch(project, llama):
    project.write_rows([{"messages": chat("the Work and any copy of the License")}] * 6)
    project.configure(llama)

    def drawn(*options):
        predict(project, "--input", "data.jsonl", "--temperature", 1.5, "--top-p", 0.9, *options)
        return (project.folder / "p.jsonl").read_bytes()

    first = drawn()
    assert len(set(first.splitlines())) == 6
    assert first == drawn() == drawn("--batch-size", 2) != drawn("--seed", 1)


@pytest.mark.parametrize("layout", ["lines", "one line"])
def test_without_an_input_the_held_out_rows_are_answered(project, llama, layout):
    rows = [{"id": i, "Text": f"copy {i}", "Label": "yes"} for i in range(12)]
    project.write_rows(rows if layout == "lines" else [rows])
    project.configure(llama, datasets=[{"path": "data.jsonl"} | COLUMNS], val_set_size=4)
    figures, answered = predict(project, tokens=1)
    write_lines(project.folder / "held.jsonl", [rows[row["id"]] for row in answered])
    held = ["--val-set-size", 0, "--datasets.0.path", "held.jsonl"]
    assert figures["rows"] == 4 and project.evaluate(*held) == pytest.approx(project.evaluate())


def train_classifier(project, llama, **settings):
    project.write_rows([{"Text": text, "Label": label} for text, label in LABELS.items()])
    write_lines(project.folder / "test.jsonl", [{"Text": text + ".", "Label": label} for text, label in LABELS.items()])
    data = {"datasets": [{"path": "data.jsonl"} | COLUMNS], "test_datasets": [{"path": "test.jsonl"} | COLUMNS]}
    project.configure(llama, **data | {"learning_rate": 5e-3, "micro_batch_size": 4, "max_steps": 30} | settings)
    return project.run("train")


@pytest.mark.parametrize("settings", [{}, {"adapter": None, "learning_rate": 1e-3}], ids=["lora", "full"])
def test_the_result_is_measured_beside_its_base(project, llama, settings):
    train_classifier(project, llama, **settings)
    figures, rows = predict(project, "--compare", "--input", "data.jsonl")
    assert [row["prediction"] for row in rows] == list(LABELS.values())
    _, base_rows = predict(project, "--base", "--input", "data.jsonl")
    assert [row["base_prediction"] for row in rows] == [row["prediction"] for row in base_rows]
    names = ["exact_match", "macro_f1", "f1/no", "f1/yes"]
    assert [figures[prefix + name] for prefix in ("", "base_") for name in names] == [1] * 4 + [0] * 4
    table = project.run("predict", "--compare", "--input", "data.jsonl", "--max-new-tokens", 4).stdout.splitlines()
    assert [line.split() for line in table[:2]] == [["base", "tuned"], ["exact_match", "0.0%", "100.0%"]]


def test_training_measures_answers_without_changing_a_bit_and_can_end_with_the_best(project, llama):
    train_classifier(project, llama, eval_steps=5)
    plain = project.adapter_bytes()
    log = train_classifier(project, llama, eval_steps=5, eval_answer_tokens=6).stderr
    assert project.adapter_bytes() == plain and "exact_match 0.0%" in log
    matches = project.logged("eval_exact_match")
    assert matches[0] == 0 < matches[-1] == predict(project, tokens=6)[0]["exact_match"]

    best = {"metric_for_best_model": "eval_exact_match", "load_best_model_at_end": True, "output_dir": "best"}
    train_classifier(project, llama, eval_steps=5, eval_answer_tokens=6, weight_decay=1e-9, **best)
    state = json.loads((project.folder / "best/trainer_state.json").read_text())
    assert (state["best_metric"], state["best_global_step"]) == (max(matches), 5 * matches.index(max(matches)))
    assert predict(project, tokens=6)[0]["exact_match"] == max(matches)

    (project.folder / "best").rename(project.folder / "<b>")
    compared = run_program("compare", "out", "<b>", cwd=project.folder).stdout
    table = {line.split()[0]: line.split()[1:] for line in compared.splitlines()}
    assert table["weight_decay"] == ["0.0", "1e-09"] and "learning_rate" not in table and "data" not in table
    assert table["eval_exact_match"] == [f"{matches[-1]:.4f}", f"{max(matches):.4f}"]
    page = (project.folder / "comparison.html").read_text()
    assert "<b>" not in page and "&#60;b&#62;" in page and page.count("<polyline") == 2 * page.count("<svg") > 0
    for words, message in [
        (["out"], "from 2 to 64 runs"),
        (["out", "."], "has no trainer_state.json"),
        (["out", "<b>", "--output", "run.yml"], "not replaced"),
    ]:
        assert message in run_program("compare", *words, cwd=project.folder, status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["predict"], "there is no evaluation data"),
        (["predict", "--input", "data.jsonl", "--output", "data.jsonl"], "is one of the data's files"),
        (["predict", "--input", "data.jsonl", "--output", "run.yml"], "does not hold earlier predictions"),
        (["predict", "--input", "data.jsonl", "--output", "d.jsonl", "--datasets.0.path", "d*.jsonl"], "would be one"),
        (["predict", "--input", "data.jsonl", "--output", "link", "--memory-limit", "1MB"], "this run needs"),
        (["predict", "--input", "data.jsonl", "--output", "..", "--memory-limit", "1MB"], "..: is a folder"),
        (["predict", "--input", "old.jsonl"], "old.jsonl:1: the row has a column `prediction` already"),
        (["predict", "--input", "data.jsonl", "--context", 20], "data.jsonl:2: the prompt has"),
        (["predict", "--input", "data.jsonl", "--batch-size", 5000], "`batch_size` must be from 1 to 1024"),
        (["predict", "--input", "data.jsonl", "--compare"], "train first"),
        (["predict", "--input", "odd.jsonl"], "odd.jsonl:1: the row's columns (`a`) hold no question"),
        (["train", "--eval-answer-tokens", 4], "needs evaluation data"),
        (["train", "--metric-for-best-model", "macro_f1"], "set `eval_answer_tokens`"),
        (["train", "--metric-for-best-model=json_valid", "--eval-answer-tokens=4", "--val-set-size=.5"], "not apply"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(project, llama, words, message):
    rows = [{"messages": chat("a", "b")}, {"messages": chat("the Work " * 20, "b")}]
    project.write_rows(rows)
    write_lines(project.folder / "odd.jsonl", [{"a": 1}])
    old = [{"text": "a", "prediction": "b"}]
    write_lines(project.folder / "old.jsonl", old)
    (project.folder / "link").symlink_to("old.jsonl")
    project.configure(llama)
    assert message in project.run(*words, status=2).stderr
    assert lines_of(project.folder / "old.jsonl") == old and not (project.folder / "d.jsonl").exists()
    assert lines_of(project.folder / "data.jsonl") == rows


@pytest.mark.parametrize(
    ("path", "output"),
    [
        ("data", "data/new/p.jsonl"),
        ("data", "linked/p.jsonl"),
        ("data/**/*.jsonl", "data/a/b/p.jsonl"),
        ("new/*.jsonl", "new/p.jsonl"),
    ],
)
def test_an_output_among_the_data_is_refused_without_being_made(project, llama, path, output):
    project.write_rows([{"text": "a"}])
    folders = [project.folder / "data", project.folder / "linked", project.folder]
    for folder in folders[:2]:
        folder.mkdir()
    (folders[0] / "link").symlink_to(folders[1])
    project.configure(llama, datasets=[{"path": path}])
    for folder in folders:
        os.utime(folder, (0, 0))
    assert "would be one" in project.run("predict", "--input", "data.jsonl", "--output", output, status=2).stderr
    assert [folder.stat().st_mtime for folder in folders] == [0, 0, 0]
    project.run("predict", "--input", "data.jsonl", "--output", "data/.hidden/p.jsonl", "--max-new-tokens", 1)


def test_an_interrupted_prediction_leaves_no_file(project, llama):
    project.write_rows([{"text": "the Work"}] * 2000)
    project.configure(llama)
    command = [PROGRAM, "predict", "run.yml", "--input", "data.jsonl", "--output", "p.jsonl", "--batch-size", "1"]
    before = set(project.folder.iterdir())
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True) as process:
        assert any("Answering 2000 rows" in line for line in process.stderr)
        process.terminate()
    assert process.returncode == 143 and set(project.folder.iterdir()) == before


@pytest.mark.parametrize("trainable", [False, True])
def test_a_model_in_python_answers_many_prompts_at_once(llama, trainable):
    config = {"base_model": llama, "device": "cpu", "sequence_len": 64}
    config |= {"adapter": "lora", "lora_r": 8, "lora_alpha": 16, "lora_target_linear": True}
    model, theirs = burnish.Model(config, trainable=trainable), judge.load(llama)
    chats = [chat("the Work"), chat("a", "b", "any copy")]
    prompts = [model.tokenizer.apply_chat_template(one, add_generation_prompt=True) for one in chats]
    assert model.answer(["the Work", chats[1]], max_new_tokens=10) == [alone(theirs, one) for one in prompts]
    with pytest.raises(burnish.InputError, match="put a single one in a list"):
        model.answer(chats[0])

    ids = [[0] * 57 + [5, 6], list(range(5, 64))]  # The second has room for only five more.
    both = model.generate(ids, [[0] * 57 + [1, 1], [1] * 59], max_new_tokens=7, pad_token_id=3).tolist()
    assert both == [ids[0] + judge.greedy(theirs, [5, 6], 7), ids[1] + judge.greedy(theirs, ids[1], 5) + [3, 3]]


def test_the_benchmark_times_generation(llama):
    options = ["--generate", 4, "--seq", 20, "--batch", 3, "--rank", 0, "--device", "cpu", "--profile"]
    result = run_program("bench", "--shape", llama / "config.json", *options)
    figures = json.loads(result.stdout)
    assert (
        figures["bound_tokens_per_second"] > figures["tokens_per_second"] > 0
        and figures["prompt_tokens_per_second"] > 0
    )
    assert "paged_attention" in result.stderr
