#!/usr/bin/env python3
"""Open an issue for each failed playbook, test, device and platform, or comment on the one that is open.

It reads GITHUB_REF, GITHUB_API_URL, GITHUB_REPOSITORY and GITHUB_TOKEN, and acts only on main. The status is 0 if every
failure is reported, 1 if the API stood in the way, and 2 if a file or a variable is wrong.

An issue has the commit, the command to reproduce it, the block, and both ends of its output. It is known by a hidden
first line, so its title may change. A closed issue gets a successor. A blocked test, and a run that is reported
already, get nothing. After a 5xx answer, a lost connection or a rate limit it waits as the server says, for up to five
minutes and four attempts. It reads before each write, so a write whose answer was lost is not made twice.

The token goes only to GITHUB_API_URL, which has no default. In results, issues and messages, *** replaces each value of
8 or more characters whose variable has TOKEN, SECRET, PASSWORD or _KEY in its name.
"""

import argparse
import hashlib
import itertools
import json
import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from github import ApiError, Issues, PassingError
from results import Result, Run, both_ends, read_run, without_secrets

ATTEMPTS = 4
LONGEST_WAIT = 300  # Seconds.


@dataclass(frozen=True)
class Report:
    """Its text starts with two hidden lines: `subject` is the same for every repeat, and `occasion` for this run."""

    title: str
    subject: str
    occasion: str
    text: str


def say(text: str) -> None:
    print(without_secrets(text), file=sys.stderr, flush=True)


def variable(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise ValueError(f"{name} is not set")
    return value


def fenced(text: str, language: str = "") -> str:
    """Secrets are hidden before the middle is cut out, which could leave half of one."""
    plain = both_ends(without_secrets(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]", "", text)))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", plain))])
    return f"{fence}{language}\n{plain.rstrip()}\n{fence}"


def report_of(run: Run, failure: Result) -> Report:
    identity = json.dumps([failure.playbook, failure.test, run.device, run.platform])
    subject = f"<!-- playbook failure {hashlib.sha256(identity.encode()).hexdigest()[:24]} -->"
    occasion = f"<!-- run {run.id} -->"
    title = f"{failure.playbook}: {failure.test} fails on {run.device}, {run.platform}"
    summary = f"At commit {run.commit}, `{failure.test}` in `{failure.playbook}:{failure.line}` {failure.reason}."
    if log := os.environ.get("WORKFLOW_RUN_URL"):
        summary += f" The [workflow run]({log}) has the whole output."
    paragraphs = [
        f"{subject}\n{occasion}\n{summary}",
        f"To reproduce it on {run.device}, {run.platform}:",
        fenced(f"git checkout {run.commit}\n{failure.reproduce}", "sh"),
        "The block:",
        fenced(failure.commands, "sh"),
        "Its output:",
        fenced(failure.output),
    ]
    return Report(without_secrets(title)[:256], subject, occasion, without_secrets("\n\n".join(paragraphs)))


def post(issues: Issues, report: Report) -> str:
    """Reads before it writes, so it is safe to call again after a write whose answer was lost."""
    issue = next((issue for issue in issues.open_issues() if (issue["body"] or "").startswith(report.subject)), None)
    if issue is None:
        return f"Opened #{issues.create(report.title, report.text)}"
    number = issue["number"]
    if any(report.occasion in (entry["body"] or "") for entry in itertools.chain([issue], issues.comments(number))):
        return f"Already in #{number}"
    issues.comment(number, report.text)
    return f"Commented on #{number}"


def post_patiently(issues: Issues, report: Report) -> str:
    for attempt in range(ATTEMPTS - 1):
        try:
            return post(issues, report)
        except PassingError as error:
            wait = 2**attempt if error.wait is None else error.wait
            if wait > LONGEST_WAIT:
                raise ApiError(f"{error}; run this again in {wait / 60:.0f} minutes") from None
            say(f"{error}; trying again in {wait:.0f} s")
            time.sleep(wait)
    return post(issues, report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="result files of run.py")
    runs = [read_run(path) for path in parser.parse_args().files]
    reports = [report_of(run, result) for run in runs for result in run.results if result.outcome == "failed"]
    if (ref := variable("GITHUB_REF")) != "refs/heads/main":
        say(f"Nothing is reported, since {ref} is not main")
        return 0
    token = variable("GITHUB_TOKEN")
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("GITHUB_TOKEN has a character that no token has")
    issues = Issues(variable("GITHUB_API_URL"), variable("GITHUB_REPOSITORY"), token)

    for done, report in enumerate(reports):
        try:
            say(f"{post_patiently(issues, report)}: {report.title}")
        except ApiError as error:
            say("\n".join([f"error: {error}", *(f"Not reported: {left.title}" for left in reports[done:])]))
            return 1
    if not reports:
        say("No test failed")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        say(f"error: {error}")
        sys.exit(2)
