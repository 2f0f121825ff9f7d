#!/usr/bin/env python3
"""Run clang-tidy on the project's C++ files, or on those below the given paths.

A file is skipped if it passed before with the same text, project headers, flags and checks.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "burnish" / "tidy"
CLANG_TIDY = "clang-tidy-19"


def fingerprint(entry: dict[str, str]) -> str:
    """A hash of all that the verdict on one file depends on, wherever the checkout lies."""
    words = shlex.split(entry["command"])
    compiler = words[: words.index("-o")]
    rule = subprocess.check_output([*compiler, "-MM", entry["file"]], cwd=entry["directory"], text=True)
    digest = hashlib.sha256(f"{CLANG_TIDY} {compiler}".replace(str(ROOT), "").encode())
    for name in [str(ROOT / ".clang-tidy"), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def check(entry: dict[str, str], build: Path) -> bool:
    stamp = PASSED / fingerprint(entry)
    if stamp.exists():
        return True
    command = [CLANG_TIDY, "--quiet", "-p", str(build), "--extra-arg=-Wno-unknown-warning-option", entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", "-j", type=int, default=os.cpu_count())
    args = parser.parse_args()

    entries = [
        entry
        for entry in json.loads((args.build / "compile_commands.json").read_text())
        if "nvcc" not in entry["command"] and any(Path(entry["file"]).is_relative_to(p.resolve()) for p in args.paths)
    ]
    if not entries:
        sys.exit("clang-tidy: the build compiles no C++ file below these paths")
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = list(pool.map(lambda entry: check(entry, args.build), entries))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} files are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
