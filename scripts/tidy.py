#!/usr/bin/env python3
"""Run clang-tidy on the project's C++ files, or on those below the given paths.

Nearly all of clang-tidy's time goes on system headers, so the files of a folder are checked together, as one unit.
A file is skipped if it passed before with the same text, project headers, flags and checks.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "burnish" / "tidy"
PROGRAM = subprocess.check_output([ROOT / "scripts" / "clang-tidy"], text=True).strip()
CLANG_TIDY = [PROGRAM, "--quiet", f"--config-file={CONFIG}"]
# conda-forge's clang looks for headers of its own, unless it is told of the system's.
SYSTEM = ["--no-default-config", "--sysroot=/", "--target=" + subprocess.getoutput("c++ -dumpmachine")]
PARSE_ONLY = "--checks=-*,bugprone-macro-parentheses"  # It needs some check, and this one never walks the syntax tree.


@dataclass(frozen=True)
class Source:
    file: Path
    compiler: tuple[str, ...]  # With its flags.

    def stamp(self) -> Path:
        """Named by a hash of all that the verdict depends on, wherever the checkout lies."""
        rule = subprocess.check_output([*self.compiler, "-MM", self.file], text=True)
        digest = hashlib.sha256(f"{CLANG_TIDY} {self.compiler}".replace(str(ROOT), "").encode())
        for name in [str(CONFIG), *shlex.split(rule.replace("\\\n", " "))[1:]]:
            digest.update(Path(name).read_bytes())
        return PASSED / digest.hexdigest()


def without_precompiled_header(words: list[str]) -> tuple[str, ...]:
    """clang cannot read GCC's, and a file must compile with its own includes alone."""
    if "-Winvalid-pch" not in words:
        return tuple(words)
    first = words.index("-Winvalid-pch")
    last = max(index for index, word in enumerate(words) if word.endswith("cmake_pch.hxx"))
    return (*words[:first], *words[last + 1 :])


def run_as_one(sources: list[Source], *options: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source.file}"  // NOLINT(bugprone-suspicious-include)\n' for source in sources)
        unit.flush()
        flags = [*sources[0].compiler[1:], *SYSTEM, "-Wno-unknown-warning-option", "-Wno-shadow"]
        return subprocess.run([*CLANG_TIDY, *options, unit.name, "--", *flags], capture_output=True, text=True)


def check(sources: list[Source]) -> list[Source]:
    """Returns those that are clean. Files whose private names clash are checked apart."""
    if len(sources) > 1:
        errors = [line for line in run_as_one(sources, PARSE_ONLY).stdout.splitlines() if "[clang-diagnostic-" in line]
        if errors:
            apart = [source for source in sources[1:] if any(str(source.file) in line for line in errors)]
            apart = apart or sources[len(sources) // 2 :]
            return check([source for source in sources if source not in apart]) + check(apart)
    result = run_as_one(sources)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return sources if result.returncode == 0 else []


def count_clean(sources: list[Source]) -> int:
    stamps = {source: source.stamp() for source in sources}
    if unknown := [source for source in sources if not stamps[source].exists()]:
        for source in check(unknown):
            stamps[source].touch()
    return sum(stamp.exists() for stamp in stamps.values())


def files_of(compiled: Path) -> list[Path]:
    """The build compiles the files of a library as one unit."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', compiled.read_text())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", "-j", type=int, default=os.cpu_count())
    args = parser.parse_args()

    # The portable kernels are checked as the emulator compiles them.
    folders: dict[tuple[Path, tuple[str, ...]], list[Source]] = defaultdict(list)
    for entry in json.loads((args.build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        for file in files_of(Path(entry["file"]).resolve()):
            if file.name == "common_headers.cpp":  # It is empty.
                continue
            if file.suffix == ".cpp" and any(file.is_relative_to(path.resolve()) for path in args.paths):
                source = Source(file, without_precompiled_header(words[: words.index("-o")]))
                if source not in (folder := folders[file.parent, source.compiler]):  # Two programs may share a file.
                    folder.append(source)
    total = sum(map(len, folders.values()))
    if total == 0:
        sys.exit("clang-tidy: the build compiles no C++ file below these paths")
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        clean = sum(pool.map(count_clean, folders.values()))
    print(f"clang-tidy: {clean} of {total} files are clean")
    return 0 if clean == total else 1


if __name__ == "__main__":
    sys.exit(main())
