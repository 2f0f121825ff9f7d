"""Runs one block of commands, once, and judges it."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

from pages import Test

MOST_OUTPUT = 16 << 20
ROUGH_NUMBER = re.compile(r"~(\d+(?:\.\d+)?)")
# A background job inherits an ignored SIGINT, which a user's terminal does not.
BASH = ["env", "--default-signal=INT", "bash", "-euo", "pipefail", "-c"]


def signal_all(shell: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, number)


def watch(test: Test, shell: subprocess.Popen[bytes], output: bytearray) -> str | None:
    """Collects the output until the shell ends, and says what went wrong, if anything."""
    assert shell.stdout
    deadline = time.monotonic() + test.seconds
    awaited = test.interrupt
    while True:
        ended = shell.poll() is not None
        ready = select.select([shell.stdout], [], [], 0 if ended else 0.05)[0]
        chunk = os.read(shell.stdout.fileno(), 1 << 16) if ready else b""
        output += chunk
        if ended and not chunk:
            break
        if ready and not chunk:  # The pipe is closed, so select no longer waits.
            time.sleep(0.01)
        if awaited and awaited.encode() in output:
            signal_all(shell, signal.SIGINT)
            awaited = None
        if time.monotonic() > deadline:
            return f"ran past its limit of {test.seconds} s"
        if len(output) > MOST_OUTPUT:
            return f"printed more than {MOST_OUTPUT >> 20} MiB"

    status = shell.returncode if shell.returncode >= 0 else 128 - shell.returncode
    if awaited:
        return f"ended with status {status} before it printed `{awaited}`"
    return None if status == test.status else f"ended with status {status} instead of {test.status}"


def matches(shown: str, printed: str) -> bool:
    """`...` is any text, and `~2.5` a number within a tenth of that."""
    parts = ROUGH_NUMBER.split(shown)
    texts = (".*".join(map(re.escape, text.split("..."))) for text in parts[::2])
    found = re.fullmatch(r"(?<![\d.-])(\d+(?:\.\d+)?)(?!\.?\d)".join(texts), printed)
    return found is not None and all(
        abs(float(number) - float(wanted)) <= float(wanted) / 10
        for number, wanted in zip(found.groups(), parts[1::2], strict=True)
    )


def missing_line(shown: list[str], output: str) -> str | None:
    """The shown lines must be among the printed ones, in order. Spacing is free."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in (" ".join(line.split()) for line in shown):
        if line not in ("", "...") and not any(matches(line, candidate) for candidate in printed):
            return f"did not print `{line}`"
    return None


def run_block(test: Test, folder: Path, environment: dict[str, str]) -> tuple[str | None, str]:
    """Returns the fault, if any, and the output. Whatever the block leaves running is killed."""
    output = bytearray()
    with subprocess.Popen(
        [*BASH, test.commands],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        try:
            fault = watch(test, shell, output)
        finally:
            signal_all(shell, signal.SIGKILL)
    text = output.decode(errors="replace")
    return fault or missing_line(test.shown_output, text), text
