#!/usr/bin/env python3
"""Run the command blocks of README.md and docs/playbooks as tests, on one device.

The status is 0 if all passed, 1 if any failed, and 2 if a page or an option is wrong. See docs/testing.md.

Each test is a new `bash -euo pipefail`, where `burnish` adds --device to a command that has none, so that a broken GPU
cannot pass on the CPU. The result file is rewritten after each test. It has the commit, device and platform, and each
test's outcome (passed, failed, blocked or skipped), reason, seconds, output and a command to reproduce it.
"""

import argparse
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pages import DEVICES, ROOT, Page, PageError, Test, all_pages, read_page
from results import Result, Run, both_ends, without_secrets
from shell import run_block

BUILD = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")).resolve()

# With `device: auto`, a broken GPU would pass its tests on the CPU.
WRAPPER = """#!/bin/sh
case " $* " in
  " verify "* | " keys "* | " -"* | "  " | *" --device"[\\ =]*) exec {program} "$@" ;;
  *) exec {program} "$@" --device {device} ;;
esac
"""


def this_platform() -> str:
    system = platform.freedesktop_os_release()
    return "-".join(filter(None, [system["ID"], system.get("VERSION_ID"), platform.machine()]))


def this_commit() -> str:
    if not shutil.which("git"):
        return "unknown"
    git = subprocess.run(["git", "-C", ROOT, "rev-parse", "--verify", "HEAD"], capture_output=True, text=True)
    return git.stdout.strip() or "unknown"


def furnish(scratch: Path, device: str) -> dict[str, str]:
    """Makes the folder look like a built checkout, and returns the environment for its commands."""
    shutil.copytree(ROOT / "examples", scratch / "examples")
    wrapper = scratch / "build" / "bin" / "burnish"
    wrapper.parent.mkdir(parents=True)
    wrapper.write_text(WRAPPER.format(program=shlex.quote(str(BUILD / "bin" / "burnish")), device=device))
    wrapper.chmod(0o755)
    return os.environ | {"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}


def reason_to_skip(test: Test, device: str, checkout: bool) -> str | None:
    if device not in test.devices:
        return f"is for {' and '.join(test.devices)}"
    if test.in_checkout and not checkout:
        return "works in the checkout, and so runs only with --checkout"
    return None


def run_page(page: Page, device: str, checkout: bool) -> Iterator[Result]:
    """The tests of a page share a scratch folder, so one that fails there blocks the rest."""
    with tempfile.TemporaryDirectory(prefix="burnish-playbook-") as folder:
        scratch = Path(folder)
        environment = furnish(scratch, device)
        written: dict[str, str] = {}
        blocker = None
        for test in page.tests:
            start, output = time.monotonic(), ""
            if reason := reason_to_skip(test, device, checkout):
                outcome = "skipped"
            elif test.in_checkout:
                reason, output = run_block(test, ROOT, dict(os.environ))
                outcome = "failed" if reason else "passed"
            elif blocker:
                outcome, reason = "blocked", f"comes after `{blocker}`, which failed"
            else:
                for name, text in test.files.items() - written.items():
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / name).write_text(text, encoding="utf-8")
                written = test.files
                reason, output = run_block(test, scratch, environment)
                outcome, blocker = ("failed", test.name) if reason else ("passed", None)

            command = shlex.join(["scripts/playbooks/run.py", "--device", device, page.name])
            yield Result(
                playbook=page.name,
                test=test.name,
                line=test.line,
                outcome=outcome,
                reason=reason or "",
                seconds=round(time.monotonic() - start, 1),
                commands=test.commands,
                output=without_secrets(output),
                reproduce=f"{command} --checkout" if test.in_checkout else f"scripts/build && {command}",
            )


def show(result: Result) -> None:
    print(f"{result.outcome:8}{result.seconds:6.1f} s  {result.playbook}: {result.test} {result.reason}".rstrip())
    if result.outcome == "failed":
        print(f"{both_ends(result.output)}\nTo reproduce: {result.reproduce}")
    sys.stdout.flush()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=all_pages())
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument("--checkout", action="store_true", help="also run the blocks that build and test the checkout")
    parser.add_argument("--list", action="store_true", help="check the tags and list the tests, but run none")
    parser.add_argument("--results", type=Path, help="the result file (default: build/playbooks/DEVICE.json)")
    args = parser.parse_args()

    pages = [read_page(path) for path in args.pages]
    if args.list:
        for page in pages:
            for test in page.tests:
                print(f"{page.name}:{test.line}: {test.name} on {','.join(test.devices)} within {test.seconds} s")
        return 0
    if all(reason_to_skip(test, args.device, args.checkout) for page in pages for test in page.tests):
        parser.error(f"these pages have no test that would run on {args.device}")
    if not args.checkout and not (BUILD / "bin" / "burnish").exists():
        parser.error(f"{BUILD} has no bin/burnish; run scripts/build first")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Unwinding ends the block and removes its folder.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    file = args.results or BUILD / "playbooks" / f"{args.device}.json"
    run = Run(id=uuid.uuid4().hex, commit=this_commit(), device=args.device, platform=this_platform(), results=[])
    run.write(file)
    for page in pages:
        for result in run_page(page, args.device, args.checkout):
            run.results.append(result)
            run.write(file)
            show(result)
    counts = Counter(result.outcome for result in run.results)
    print(f"{', '.join(f'{count} {outcome}' for outcome, count in counts.items())}. The results are in {file}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (PageError, OSError) as error:
        print(f"error: {error} (see docs/testing.md)", file=sys.stderr)
        sys.exit(2)
