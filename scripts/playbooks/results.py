"""The result file, which run.py writes and report.py reads."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    playbook: str
    test: str
    line: int
    outcome: str  # passed, failed, blocked (by an earlier failure on its page) or skipped
    reason: str
    seconds: float
    commands: str
    output: str
    reproduce: str


@dataclass(frozen=True)
class Run:
    id: str
    commit: str
    device: str
    platform: str
    results: list[Result]

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".draft")
        draft.write_text(json.dumps(asdict(self), indent=2) + "\n")
        draft.replace(path)


def read_run(path: Path) -> Run:
    try:
        fields = json.loads(path.read_text())
        return Run(**fields | {"results": [Result(**result) for result in fields["results"]]})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a result file of run.py: {error}") from None


def without_secrets(text: str) -> str:
    """Hides the value of each variable that is named like a secret. A short one, such as `1`, is a switch."""
    values = [value.strip() for name, value in os.environ.items() if re.search("TOKEN|SECRET|PASSWORD|_KEY", name)]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= 8:
            text = text.replace(value, "***")
    return text


def both_ends(text: str, lines: int = 40, characters: int = 6000) -> str:
    """The start says what ran, and the end why it stopped."""
    whole = text.splitlines(keepends=True)
    start, end = "".join(whole[:lines])[:characters], "".join(whole[-lines:])[-characters:]
    left_out = len(text) - len(start) - len(end)
    return text if left_out <= 0 else f"{start.rstrip()}\n[{left_out:,} characters are left out]\n{end}"
