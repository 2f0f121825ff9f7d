"""The reporter, against a mock on a loopback port. It gets no variable of this process, and so no real token."""

import json
import subprocess
import sys
import time
import uuid

import pytest
from mock_github import REPOSITORY, TOKEN, Fault, MockGitHub
from program import ROOT

TOOLS = ROOT / "scripts" / "playbooks"
AT_ONCE = {"Retry-After": 0}


@pytest.fixture
def github():
    with MockGitHub() as mock:
        yield mock


@pytest.fixture
def results(tmp_path):
    """Writes the result file of a new run, with a test for each set of changes."""

    def write(*changes, device="hip", platform="debian-12-x86_64"):
        failure = {
            "playbook": "docs/playbooks/lora.md",
            "test": "train",
            "line": 7,
            "outcome": "failed",
            "reason": "ended with status 1 instead of 0",
            "seconds": 1.5,
            "commands": "burnish train lora.yml\n",
            "output": "the loss is NaN\n",
            "reproduce": "scripts/playbooks/run.py --device hip docs/playbooks/lora.md",
        }
        run = {"id": uuid.uuid4().hex, "commit": "c0ffee", "device": device, "platform": platform}
        file = tmp_path / f"{run['id']}.json"
        file.write_text(json.dumps(run | {"results": [failure | change for change in changes or [{}]]}))
        return file

    return write


def report(github, *files, status=0, **changes):
    variables = {
        "GITHUB_API_URL": github.url,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_TOKEN": TOKEN,
        "GITHUB_REF": "refs/heads/main",
    } | changes
    command = [sys.executable, TOOLS / "report.py", *files]
    process = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=50)
    said = process.stdout + process.stderr
    assert process.returncode == status, said
    assert "Traceback" not in said
    assert TOKEN not in said + json.dumps([github.issues, github.comments])
    return said


def test_a_real_failure_becomes_an_issue_with_its_command_and_both_ends_of_its_output(github, tmp_path):
    page, file = tmp_path / "guide.md", tmp_path / "results.json"
    page.write_text("<!-- test: count devices=cpu seconds=60 -->\n```sh\nseq -f 'line %g.' 5000; exit 3\n```\n")
    assert subprocess.run([sys.executable, TOOLS / "run.py", page, "--results", file]).returncode == 1

    assert "Opened #1" in report(github, file, WORKFLOW_RUN_URL=f"{github.url}/runs/9")
    [issue] = github.issues
    assert issue["title"] == f"{page}: count fails on cpu, {json.loads(file.read_text())['platform']}"
    for text in [f"run.py --device cpu {page}", "status 3 instead of 0", "exit 3", "line 1.", "line 5000.", "/runs/9"]:
        assert text in issue["body"]
    assert "line 2500." not in issue["body"]


def test_each_playbook_test_device_and_platform_has_one_issue_and_a_repeat_is_a_comment(github, results):
    def runs():
        several = results({}, {"test": "merge"}, {"playbook": "README.md"})
        return several, results(device="cuda"), results(platform="ubuntu-24.04-x86_64")

    report(github, *runs())
    assert len({issue["title"] for issue in github.issues}) == 5
    assert not any(github.comments.values())

    github.issues[0]["title"] = "Renamed in triage"
    report(github, *runs())
    assert [len(comments) for comments in github.comments.values()] == [1] * 5

    report(github, results({"line": 99, "output": "out of memory"}))
    assert len(github.issues) == 5
    assert "out of memory" in github.comments[1][1]["body"]


def test_only_failures_on_main_are_reported(github, results):
    assert "No test failed" in report(github, results(*({"outcome": o} for o in ["passed", "skipped", "blocked"])))
    assert "is not main" in report(github, results(), GITHUB_REF="refs/pull/4/merge")
    assert github.requests == []


def test_a_pull_request_a_closed_issue_and_a_quotation_are_not_the_open_issue(github, results):
    report(github, results())
    [first] = github.issues
    first["state"] = "closed"
    github.add(first["title"], first["body"], pull_request={})
    github.add(first["title"], f"As in:\n{first['body']}")
    assert "Opened #4" in report(github, results())
    assert not any(github.comments.values())


def test_issues_and_comments_are_read_past_their_first_pages(github, results):
    for number in range(230):
        github.add(**({"pull_request": {}} if number % 2 else {}))
    first, second = results(), results()
    assert "Opened #231" in report(github, first)
    for _ in range(120):
        github.add()
        github.comments[231].append({"body": "Here too"})
    assert "Commented on #231" in report(github, second)
    assert report(github, first, second).count("Already in #231") == 2
    assert (len(github.issues), len(github.comments[231])) == (351, 121)


@pytest.mark.parametrize("status", [500, 502, None])
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_write_that_fails_or_loses_its_answer_lands_exactly_once(github, results, status, takes_effect):
    for comments in (0, 1):
        github.faults = [Fault("POST", status, headers=AT_ONCE, takes_effect=takes_effect)]
        assert "trying again" in report(github, results())
        assert (len(github.issues), len(github.comments[1])) == (1, comments)


def test_a_listing_that_keeps_failing_opens_nothing_and_names_what_is_left(github, results):
    github.faults = [Fault("GET", 503, headers=AT_ONCE)] * 9
    said = report(github, results({}, {"test": "merge"}), status=1)
    assert "503" in said and said.count("Not reported") == 2
    assert github.requests == ["GET"] * 4


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("kind", ["primary", "secondary"])
def test_a_short_rate_limit_is_waited_out(github, results, status, kind):
    reset = int(time.time()) + 2
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset} if kind == "primary" else {"Retry-After": 2}
    github.faults = [Fault("GET", status, "API rate limit exceeded", headers)]
    assert "Opened #1" in report(github, results())
    assert time.time() >= reset


def test_a_long_rate_limit_stops_the_reporter_and_says_when_to_come_back(github, results):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3020}
    github.faults = [Fault("GET", 403, "API rate limit exceeded", headers)]
    assert "again in 50 minutes" in report(github, results(), status=1)
    assert github.requests == ["GET"]


def test_a_refusal_is_explained_and_not_tried_again(github, results):
    said = report(github, results(), status=1, GITHUB_TOKEN="an-expired-token")
    assert "401 Bad credentials" in said and "an-expired-token" not in said
    assert "404 Not Found" in report(github, results(), status=1, GITHUB_REPOSITORY="example/other")
    github.faults = [Fault("POST", 403, f"Resource not accessible with {TOKEN}", {"X-RateLimit-Remaining": 999})]
    assert "issues: write" in report(github, results(), status=1)
    assert github.requests == ["GET", "GET", "GET", "POST"]


def test_the_token_follows_no_link_or_redirect_to_another_server(github, results):
    with MockGitHub() as other:
        github.faults = [Fault("GET", 301, "Moved Permanently", {"Location": f"{other.url}/repositories/1/issues"})]
        assert "301" in report(github, results(), status=1)
        github.links_to = other.url
        for _ in range(101):
            github.add()
        assert "is outside" in report(github, results(), status=1)
        assert other.requests == []


def test_any_output_fits_stays_in_its_fence_and_holds_no_part_of_the_token(github, results):
    output = f"\x1b[31mred\x1b[0m\x00\n````\n{TOKEN * 20000}\nlast words"
    report(github, results({"output": output, "reason": f"printed {TOKEN}", "test": "long" * 99}))
    body = github.issues[0]["body"]
    assert "\n`````\nred\n````\n***" in body
    assert body.endswith("***\nlast words\n`````")
    assert TOKEN[:4] not in body and TOKEN[-4:] not in body


@pytest.mark.parametrize("name", ["GITHUB_REF", "GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"])
def test_no_variable_has_a_default(github, results, name):
    assert f"{name} is not set" in report(github, results(), status=2, **{name: ""})
    assert github.requests == []


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"results": [{"test": "train"}]}'])
def test_a_damaged_result_file_is_named(github, tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    assert "bad.json is not a result file" in report(github, tmp_path / "bad.json", status=2)
