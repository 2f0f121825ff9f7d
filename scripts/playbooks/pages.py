"""Reads the tagged code blocks of a Markdown page. docs/testing.md describes the tags."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]
DEVICES = ("cpu", "cuda", "hip")
LINKED = ("build", "examples")  # What a scratch folder has of the checkout.

FENCE = re.compile(r"(?P<margin>(?:[\s>]|[-*+] |\d+[.)] )*)(?P<fence>`{3,}(?!.*`)|~{3,})")
LIST_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) ")
TAG = re.compile(r"[\s>]*<!--\s*(?P<kind>test|file|output|not run):?(?P<rest>\s.*?)??\s*-->\s*")
SETTINGS = {
    "devices": rf"({'|'.join(DEVICES)})(,({'|'.join(DEVICES)}))*",
    "seconds": r"[1-9]\d{0,5}",
    "status": r"\d{1,3}",
    "interrupt": r".+",
    "in": r"checkout",
}


class PageError(Exception):
    pass


@dataclass(frozen=True)
class Block:
    line: int  # Of the tag.
    kind: str
    rest: str
    text: str


@dataclass
class Test:
    name: str
    line: int
    commands: str
    devices: list[str]
    seconds: int
    status: int
    interrupt: str | None
    in_checkout: bool
    files: dict[str, str]  # Those that the page has shown so far.
    shown_output: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    name: str
    tests: list[Test]


def all_pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs" / "playbooks").rglob("*.md"))]


def blocks_of(name: str, text: str) -> Iterator[Block]:
    lines = enumerate([*text.splitlines(), ""], 1)
    previous, in_list = "", False
    for number, line in lines:
        tag, opening = TAG.fullmatch(previous), FENCE.match(line)
        if opening:
            if not tag:
                raise PageError(f"{name}:{number}: this block has no tag on the line above it")
            margin, fence, body = len(opening["margin"]), opening["fence"], ""
            for _, line in lines:
                if re.fullmatch(rf"[\s>]*{fence}+\s*", line):
                    break
                body += re.sub(rf"^[\s>]{{0,{margin}}}", "", line) + "\n"
            else:
                raise PageError(f"{name}:{number}: this block is never closed")
            yield Block(number - 1, tag["kind"], (tag["rest"] or "").strip(), body)
        elif tag:
            raise PageError(f"{name}:{number - 1}: this tag has no block on the line below it")
        elif line.strip() and not previous.strip():
            in_list = bool(LIST_ITEM.match(line)) or (in_list and line[0].isspace())
            if line.startswith(("    ", "\t")) and not in_list:
                raise PageError(f"{name}:{number}: an indented block cannot be tagged; put it between fences")
        previous = line


def test_of(block: Block, files: dict[str, str]) -> Test:
    name, *words = shlex.split(block.rest) or [""]
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
        raise ValueError("a test starts with its name, in lower-case letters, digits and dashes")
    settings: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in words):
        if key not in SETTINGS:
            raise ValueError(f"`{key}` is not one of {', '.join(SETTINGS)}")
        if key in settings:
            raise ValueError(f"`{key}` is given twice")
        if not re.fullmatch(SETTINGS[key], value):
            raise ValueError(f"`{key}` cannot be `{value}`")
        settings[key] = value
    if not {"devices", "seconds"} <= settings.keys():
        raise ValueError(f"a test needs its devices and its time limit, as in `devices={','.join(DEVICES)} seconds=60`")
    return Test(
        name=name,
        line=block.line,
        commands=block.text,
        devices=settings["devices"].split(","),
        seconds=int(settings["seconds"]),
        status=int(settings.get("status", 0)),
        interrupt=settings.get("interrupt"),
        in_checkout="in" in settings,
        files=files,
    )


def read_page(path: Path) -> Page:
    path = path.resolve()
    name = str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)
    tests: list[Test] = []
    files: dict[str, str] = {}
    for block in blocks_of(name, path.read_text(encoding="utf-8")):
        try:
            if not block.text.strip():
                raise ValueError("the block is empty")
            if block.kind == "test":
                test = test_of(block, files)
                if any(test.name == other.name for other in tests):
                    raise ValueError(f"the page already has a test named `{test.name}`")
                tests.append(test)
            elif block.kind == "file":
                parts = PurePosixPath(block.rest).parts
                if not parts or parts[0] in ("/", *LINKED) or ".." in parts:
                    raise ValueError(f"a file needs a relative path, outside {' and '.join(LINKED)}")
                files = files | {block.rest: block.text}
            elif block.kind == "output":
                if not tests or block.rest:
                    raise ValueError("`output` comes after a test, and has no settings")
                tests[-1].shown_output += block.text.splitlines()
            elif not block.rest:
                raise ValueError("`not run` needs a reason")
        except ValueError as error:
            raise PageError(f"{name}:{block.line}: {error}") from None
    if not tests:
        raise PageError(f"{name}: the page has no test")
    return Page(name, tests)
