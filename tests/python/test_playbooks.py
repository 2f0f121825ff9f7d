"""Runs the README's and the guides' commands on the CPU, and tests the runner on pages that are wrong on purpose."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from program import ROOT

RUNNER = [sys.executable, ROOT / "scripts" / "playbooks" / "run.py"]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs" / "playbooks").rglob("*.md"))]


def runner(*words, status=0, **variables):
    process = subprocess.run([*RUNNER, *words], capture_output=True, text=True, env=os.environ | variables)
    assert process.returncode == status, process.stdout + process.stderr
    assert "Traceback" not in process.stderr
    return process.stdout + process.stderr


def block(tag, text):
    return f"<!-- {tag} -->\n```sh\n{text}\n```\n\n"


def commands(name, text, more="", devices="cpu", seconds=60):
    return block(f"test: {name} devices={devices} seconds={seconds} {more}", text)


@pytest.fixture
def run(tmp_path):
    """Runs a page made of these blocks, and returns each test's result by its name."""

    def run_page(*blocks, options=(), **more):
        (tmp_path / "page.md").write_text("".join(blocks))
        runner(tmp_path / "page.md", "--results", tmp_path / "results.json", *options, **more)
        return {result["test"]: result for result in json.loads((tmp_path / "results.json").read_text())["results"]}

    return run_page


def outcomes(results):
    return [result["outcome"] for result in results.values()]


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{int(pid)}/stat").read_text()
    except OSError:
        return True


def test_every_block_of_the_readme_and_the_guides_is_tagged():
    assert {line.split(":")[0] for line in runner("--list").splitlines()} == set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_work_as_written(page, tmp_path, request):
    request.getfixturevalue("pretrained_base" if page.endswith("base-to-chat.md") else "pretrained")
    assert "passed" in runner(ROOT / page, "--results", tmp_path / "results.json")


GOOD = commands("good", "true")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```sh\ntrue\n```\n", ":6: this block has no tag"),
        ("~~~\ntrue\n~~~\n", ":6: this block has no tag"),
        ("1. Do\n\n   ```sh\n   true\n   ```\n", ":8: this block has no tag"),
        ("- ```sh\n  true\n  ```\n", ":6: this block has no tag"),
        ("> ```sh\n> true\n> ```\n", ":6: this block has no tag"),
        ("    burnish doctor\n", ":6: an indented block"),
        (block("tset: a devices=cpu seconds=1", "true"), ":7: this block has no tag"),
        ("<!-- output -->\n\n", ":6: this tag has no block"),
        ("<!-- output -->", ":6: this tag has no block"),
        ("<!-- output -->\n````\ntext\n```\n", ":7: this block is never closed"),
        (block("test: a seconds=1", "true"), ":6: a test needs its devices and its time limit"),
        (block("test: a devices=cpu", "true"), ":6: a test needs its devices and its time limit"),
        (block("test: devices=cpu seconds=1", "true"), ":6: a test starts with its name"),
        (commands("a", "true", devices="cpu,rocm"), ":6: `devices` cannot be `cpu,rocm`"),
        (commands("a", "true", seconds=0), ":6: `seconds` cannot be `0`"),
        (commands("a", "true", "seconds=2"), ":6: `seconds` is given twice"),
        (commands("a", "true", "retries=2"), ":6: `retries` is not one of"),
        (commands("a", "true", 'interrupt="step'), ":6: No closing quotation"),
        (commands("a", ""), ":6: the block is empty"),
        (GOOD, ":6: the page already has a test named `good`"),
        (block("file: ../a.yml", "a: 1"), ":6: a file needs a relative path"),
        (block("file: build/bin/burnish", "a: 1"), ":6: a file needs a relative path"),
        (block("not run", "true"), ":6: `not run` needs a reason"),
    ],
)
def test_a_wrong_page_is_refused_with_its_line(tmp_path, text, error):
    (tmp_path / "page.md").write_text(GOOD + text)
    assert f"page.md{error}" in runner(tmp_path / "page.md", "--list", status=2)


def test_running_nothing_is_an_error(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(block("not run: it needs Docker", "docker ps"))
    assert "the page has no test" in runner(page, status=2)
    page.write_text(GOOD)
    assert "no test that would run on hip" in runner(page, "--device", "hip", status=2)
    assert "run scripts/build first" in runner(page, status=2, BURNISH_BUILD_DIR=str(tmp_path))


def test_a_page_has_a_scratch_folder_with_its_files_and_the_examples(run):
    results = run(
        block("file: conf/a.yml", "a:\n  b: 1"),
        commands("first", "cat conf/a.yml; echo edited > conf/a.yml; test -f examples/quickstart/config.yml"),
        commands("second", "cat conf/a.yml"),
        "1. In a list:\n\n   <!-- file: conf/a.yml -->\n   ```yaml\n   a:\n     b: 2\n   ```\n\n",
        block("not run: it would fail", "false"),
        commands("third", "cat conf/a.yml"),
        commands("where", "pwd"),
    )
    *printed, folder = (result["output"] for result in results.values())
    assert printed == ["a:\n  b: 1\n", "edited\n", "a:\n  b: 2\n"]
    assert not Path(folder.strip()).exists()


@pytest.mark.parametrize("failing", ["false; true", "false | cat", "echo $NOT_SET", "kill -SEGV $$"])
def test_a_failure_is_never_retried_and_blocks_the_rest_of_its_page(run, tmp_path, failing):
    count = tmp_path / "count"
    results = run(GOOD, commands("bad", f"echo ran >> {count}\n{failing}"), commands("next", "true"), status=1)
    assert outcomes(results) == ["passed", "failed", "blocked"]
    assert count.read_text() == "ran\n"


def test_a_block_ends_at_its_time_limit_and_leaves_no_process(run):
    results = run(
        commands("quick", "sleep 99 & echo $!"), commands("slow", "sleep 99 & echo $!; wait", seconds=2), status=1
    )
    assert outcomes(results) == ["passed", "failed"]
    assert results["slow"]["reason"] == "ran past its limit of 2 s"
    assert soon(lambda: all(has_ended(result["output"]) for result in results.values()))


def test_endless_output_is_stopped(run):
    assert run(commands("loud", "yes $(seq 999)"), status=1)["loud"]["reason"] == "printed more than 16 MiB"


def test_a_stopped_runner_ends_its_block_and_keeps_the_results_so_far(tmp_path):
    page, file, pid = tmp_path / "page.md", tmp_path / "results.json", tmp_path / "pid"
    page.write_text(GOOD + commands("slow", f"echo $$ > pid; mv pid {pid}; sleep 99"))
    with subprocess.Popen([*RUNNER, page, "--results", file]) as process:
        assert soon(pid.exists)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert has_ended(pid.read_text())
    assert [result["test"] for result in json.loads(file.read_text())["results"]] == ["good"]


def test_an_interrupt_is_a_ctrl_c_once_the_text_is_printed(run):
    results = run(
        commands("stopped", "sh -c 'echo step 1; exec sleep 99'", 'interrupt="step 1" status=130'),
        commands("silent", "exit 130", 'interrupt="step 1" status=130'),
        status=1,
    )
    assert outcomes(results) == ["passed", "failed"]
    assert "before it printed `step 1`" in results["silent"]["reason"]


@pytest.mark.parametrize(
    ("shown", "holds"),
    [
        ("Loss ~1.7 on ... tokens\n...\nDone (all)", True),
        ("Done (all)\nLoss ...", False),
        ("Loss", False),
        ("Loss ~1.6 on 116 tokens", False),
        ("... ~16 tokens", False),
        ("...~16 tokens", False),
        ("Loss ~1...", False),
        ("Norm ~1.8", False),
    ],
)
def test_the_shown_output_must_be_printed(run, shown, holds):
    printing = commands("print", "echo 'Loss   1.8315 on 116 tokens'; echo Norm nan; echo 'Done (all)' >&2")
    result = run(printing, block("output", shown), status=0 if holds else 1)["print"]
    assert result["reason"].startswith("did not print") != holds


def test_a_device_selects_its_blocks_and_is_given_to_the_program(run, tmp_path):
    program = tmp_path / "build" / "bin" / "burnish"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    calls = "burnish train a.yml; build/bin/burnish doctor; burnish verify out; burnish plan a.yml --device=cpu"
    blocks = commands("other", "false", devices="cpu,cuda"), commands("ours", calls, devices="hip")
    results = run(*blocks, options=["--device", "hip"], BURNISH_BUILD_DIR=str(tmp_path / "build"))
    assert outcomes(results) == ["skipped", "passed"]
    expected = ["train a.yml --device hip", "doctor --device hip", "verify out", "plan a.yml --device=cpu"]
    assert results["ours"]["output"].splitlines() == expected


def test_a_block_for_the_checkout_runs_only_when_asked(run):
    blocks = commands("scripts", "pwd -P", "in=checkout"), GOOD
    assert outcomes(run(*blocks)) == ["skipped", "passed"]
    assert run(*blocks, options=["--checkout"])["scripts"]["output"] == f"{ROOT}\n"


def test_secrets_stay_out_of_the_result_file(run):
    results = run(commands("tell", "echo $MOCK_TOKEN, 1"), MOCK_TOKEN="mock-0123456789", SHOW_TOKENS="1")
    assert results["tell"]["output"] == "***, 1\n"
