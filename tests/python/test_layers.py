"""The code's includes follow the arrows in docs/architecture.md."""

import re

from program import ROOT

ROWS = re.findall(r"^src/(\w+)/ .*?(?:-> (.*))?$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
ARROWS = {folder: set(re.findall(r"\w+", targets)) for folder, targets in ROWS}


def below(folder):
    """It would recurse without end if the arrows had a cycle."""
    return ARROWS[folder].union(*map(below, ARROWS[folder]))


def includes_beyond(folder, allowed):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh")]
    assert sources
    return {
        f"{path.relative_to(ROOT)} includes {included}/"
        for path in sources
        for included in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if included not in {"burnish", *allowed}
    }


def test_each_folder_includes_only_what_its_arrows_reach():
    assert set(ARROWS) == {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
    for folder in ARROWS:
        assert not includes_beyond(f"src/{folder}", {folder, *below(folder)})


def test_the_public_api_and_its_front_ends_include_nothing_else():
    for folder in ("include", "cli", "python/native"):
        assert not includes_beyond(folder, set())
