"""report.html in a browser, TensorBoard's events in its own reader, Weights & Biases offline, and the model card."""

import json
import re
import shutil
import signal
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import tiny_models
from huggingface_hub import ModelCard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is missing")

MARKUP = [
    "<script>document.title = 'ran'</script>",
    "</mark></pre><img src=x onerror=\"document.title = 'ran'\">",
    "<style>body { display: none }</style><!-- &lt;b&gt; <plaintext>",
]


class Page(HTMLParser):
    """The texts within each kind of element."""

    def __init__(self, html):
        super().__init__()
        self.within, self.open, self.tags = {}, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("title", "h1", "h3", "pre", "mark", "p"):
            self.open.append(tag)
            self.within.setdefault(tag, []).append("")

    def handle_endtag(self, tag):
        if tag in self.open:
            self.open.remove(tag)

    def handle_data(self, text):
        for tag in self.open:
            self.within[tag][-1] += text

    def curves(self):
        return [found["points"].split() for tag, found in self.tags if tag == "polyline"]

    def reloads(self):
        return any(found.get("http-equiv") == "refresh" for _, found in self.tags)


def page_of(project):
    return Page((project.output / "report.html").read_text())


def in_chromium(file):
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-proxy-server"]
    command = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={file.parent / 'profile'}", *offline]
    return Page(subprocess.run([*command, "--dump-dom", file], capture_output=True, text=True, timeout=120).stdout)


@pytest.fixture
def run(project, llama):
    """Six steps, with an evaluation before them and after each three."""
    project.write_rows(tiny_models.token_rows(8))
    project.configure(llama, val_set_size=2, eval_steps=3, save_steps=3)
    return project


def test_the_page_shows_the_run(run):
    run.run("train", "--report-samples", 5)
    page = page_of(run)
    assert [len(points) for points in page.curves()] == [6, 3, 6, 6, 6]
    heights = [float(point.split(",")[1]) for point in page.curves()[0]]
    assert sorted(range(6), key=heights.__getitem__) == sorted(range(6), key=run.logged("loss").__getitem__)[::-1]
    assert "Finished" in page.within["p"] and not page.reloads()
    assert any(text.startswith("Memory: ") for text in page.within["p"])
    assert any("8 kept" in text and "Stop token" in text for text in page.within["pre"])
    assert sum(title.startswith("data.jsonl:") for title in page.within["h3"]) == 5
    assert not [found for _, found in page.tags if "src" in found or "href" in found]

    run.run("train")
    assert "mark" not in page_of(run).within


def test_the_page_is_there_while_training_and_says_how_the_run_ended(run):
    run.configure(run.settings["base_model"], max_steps=5000)
    with run.start() as process:
        next(line for line in process.stderr if line.startswith("step "))
        assert page_of(run).reloads() and page_of(run).curves()
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert "Stopped on request" in page_of(run).within["p"] and not page_of(run).reloads()
    assert not (run.output / "README.md").exists()

    run.run("train", "--output-dir", "failed", "--loss-watchdog-threshold", 0.1, status=1)
    page = (run.folder / "failed/report.html").read_text()
    assert "Failed" in page and "stopped-at" not in page


@needs_chromium
def test_markup_in_rows_and_names_stays_text_in_a_browser(project, llama):
    name = "<img src=y>.jsonl"
    rows = [{"messages": [{"role": role, "content": text} for role in ("user", "assistant")]} for text in MARKUP]
    (project.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    project.configure(llama, datasets=[{"path": name}], sequence_len=256, output_dir="<b>out", report_samples=5)
    project.run("train")

    # The page's policy would stop a script too, so it is taken out: the text must be harmless by itself.
    html, removed = re.subn(
        r'<meta http-equiv="Content-Security-Policy".*', "", (project.folder / "<b>out/report.html").read_text()
    )
    assert removed == 1
    (file := project.folder / "page.html").write_text(html)
    page = in_chromium(file)
    assert page.within["title"][0] == page.within["h1"][0] == "<b>out"
    assert page.within["mark"][1:] == [text + "<end>" for text in MARKUP]
    assert f"{name}:1" in page.within["h3"]
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "img", "plaintext"} & set(tags) and tags.count("style") == 1

    file.write_text(html.replace("&#60;", "<").replace("&#62;", ">").replace("&#39;", "'"))
    assert in_chromium(file).within["title"][0] == "ran"  # So this test would see it.


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_tensorboard_reads_our_events_and_a_resumed_run_has_the_whole_curve(run):
    run.run("train", "--use-tensorboard")
    (folder,) = (run.output / "runs").iterdir()
    read = scalars(folder)
    for tag, field in [
        ("train/loss", "loss"),
        ("train/grad_norm", "grad_norm"),
        ("train/learning_rate", "learning_rate"),
    ]:
        assert read[tag] == [(step, pytest.approx(value)) for step, value in enumerate(run.logged(field), 1)]
    assert read["eval/loss"] == [(3 * i, pytest.approx(value)) for i, value in enumerate(run.logged("eval_loss"))]
    assert len(read["train/tokens_per_second"]) == 6

    shutil.rmtree(folder)
    run.run("train", "--use-tensorboard", "--resume-from-checkpoint", "out/checkpoint-3")
    assert scalars(next((run.output / "runs").iterdir()))["train/loss"] == read["train/loss"]
    assert len(page_of(run).curves()[0]) == 6


def wandb_records(file):
    """A .wandb file is a LevelDB log after a header of 7 bytes: blocks of 32 KiB, with pieces of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at < len(data):
        if (left := -at % 32768) in range(1, 7):
            at += left
            continue
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def test_wandb_records_a_run_offline(run, monkeypatch):
    monkeypatch.setenv("BURNISH_PYTHON", sys.executable)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(run.folder / "state"))
    keys = ["--wandb-project", "keeper", "--wandb-name", "first", "--wandb-mode", "offline", "--comet-api-key", "hush"]
    result = run.run("train", *keys)
    assert "has stopped" not in result.stderr and result.stdout.startswith("Trained 6 steps")

    (file,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(file))
    started = next(record.run for record in records if record.HasField("run"))
    assert (started.project, started.display_name) == ("keeper", "first")
    config = {item.key: json.loads(item.value_json) for item in started.config.update}
    assert config["lora_r"] == 8 and "comet_api_key" not in config
    history = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    losses = [(row["train/global_step"], row["train/loss"]) for row in history if "train/loss" in row]
    assert losses == list(enumerate(run.logged("loss"), 1))
    assert [row["eval/loss"] for row in history if "eval/loss" in row] == run.logged("eval_loss")
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]


@pytest.mark.parametrize("has_python", [True, False])
def test_without_wandb_there_is_a_notice_and_the_run_goes_on(run, monkeypatch, has_python):
    if has_python:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", run.folder / "bare"], check=True)
    (run.folder / "wandb").mkdir()  # As an earlier run leaves it.
    monkeypatch.setenv("BURNISH_PYTHON", str(run.folder / "bare/bin/python"))
    errors = run.run("train", "--wandb-project", "keeper").stderr
    assert errors.count("note: logging to Weights & Biases has stopped") == 1
    assert ("lacks the package wandb" if has_python else "set BURNISH_PYTHON") in errors
    run.verify()


def test_the_model_card_describes_the_run_and_the_users_own_files_stay(run):
    run.run("train")
    file = run.output / "README.md"
    card = ModelCard.load(file)
    assert (card.data.library_name, card.data.base_model) == ("peft", None)
    assert "LoRA of rank 8 and alpha 16" in card.text and f"{run.logged('eval_loss')[-1]:.4f} at step 6" in card.text
    assert str(run.folder.parent) not in card.content
    assert "config=" not in card.text

    (run.folder / "private").mkdir()
    shutil.copy(run.folder / "data.jsonl", run.folder / "private")
    changes = ["--load-in-4bit", "--model-config", "{rope_theta: 5000}", "--datasets", "[{path: 'private/*.jsonl'}]"]
    run.run("train", "--lora-r", 4, *changes)
    text = file.read_text()
    assert (
        "LoRA of rank 4" in text
        and "load_in_4bit=True" in text
        and "base_config.json" in text
        and "private" not in text
    )

    edited = "My notes\n" + file.read_text()
    file.write_text(edited)
    (run.output / "report.html").write_text("Mine")
    errors = run.run("train").stderr
    assert errors.count("README.md is not written") == errors.count("report.html is not written") == 1
    assert (file.read_text(), (run.output / "report.html").read_text()) == (edited, "Mine")
    run.verify()


def test_the_card_gives_the_losses_of_the_step_that_was_saved(project, llama):
    noise = [{"input_ids": [(37 * row + 11 * i * i) % 400 + 4 for i in range(20)]} for row in range(6)]
    project.write_rows(noise)
    project.configure(
        llama, val_set_size=2, eval_steps=2, max_steps=30, learning_rate=0.01, load_best_model_at_end=True
    )
    project.run("train")
    state = project.state()
    assert state["best_global_step"] < 30
    card = (project.output / "README.md").read_text()
    assert f"{state['best_metric']:.4f} at step {state['best_global_step']} |" in card and "step 30" not in card
