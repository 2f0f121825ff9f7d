"""Finds the format of texts that a script made from its rows' cells, so that a template can write their prompts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._config import Row
from ._markup import Around, Markup

Cells = dict[str, str]  # A row's texts, by their paths.
Example = tuple[Cells, str]
Found = tuple[Markup, str]  # With a sentence on what the messages stand for.

_MOST_CELLS = 64
_MOST_TRIES = 16


def _leaves(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | int | float):
        yield path, str(value)
    elif isinstance(value, Mapping | list):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(member, f"{path}.{key}" if path else str(key))


@dataclass(frozen=True)
class TextFormat:
    """The fixed texts stand before, between and after the cells. The last cell is the answer."""

    texts: tuple[str, ...]
    cells: tuple[str, ...]

    def writes(self, example: Example) -> bool:
        row, text = example
        return text == self.texts[0] + "".join(
            row.get(a, "") + b for a, b in zip(self.cells, self.texts[1:], strict=True)
        )


def _format_of(example: Example, names: Sequence[str]) -> TextFormat:
    """Longer cells are placed first, since they may quote shorter ones."""
    row, text = example
    rest = text
    places = []
    for name in sorted((name for name in names if row.get(name)), key=lambda name: -len(row[name])):
        if rest.count(row[name]) == 1:
            places.append((rest.index(row[name]), name))
            rest = rest.replace(row[name], "\0" * len(row[name]))
    places.sort()
    ends = [0, *(at + len(row[name]) for at, name in places)]
    starts = [*(at for at, _ in places), len(text)]
    return TextFormat(tuple(text[a:b] for a, b in zip(ends, starts, strict=True)), tuple(name for _, name in places))


def _best_format(examples: Sequence[Example], names: Sequence[str]) -> TextFormat | None:
    """That with the most cells, and of those the one that writes the most examples."""
    fullest = sorted(examples, key=lambda example: -sum(bool(example[0].get(name)) for name in names))
    formats = [format for example in fullest[:_MOST_TRIES] if len((format := _format_of(example, names)).cells) > 1]
    return max(formats, key=lambda format: (len(format.cells), sum(map(format.writes, examples))), default=None)


def _turn(format: TextFormat) -> tuple[Around, Around]:
    """Around a question and around an answer. A last space goes with the answer, whose first token has taken it."""
    prompt = format.texts[-2].rstrip(" ")
    return (format.texts[0], prompt), (format.texts[-2].removeprefix(prompt), format.texts[-1])


def _alpaca_markup(whole: TextFormat, examples: Sequence[Example]) -> Found | None:
    """An instruction, an input and an answer. A row may lack its input, and then may be written otherwise."""
    first, middle, answer = whole.cells
    plain = [example for example in examples if not example[0].get(middle)]
    if middle not in ("input", "context") or not (plain or first == "instruction"):
        return None
    usual = TextFormat((whole.texts[0], whole.texts[1] + whole.texts[2], whole.texts[3]), (first, answer))
    short = usual if all(map(usual.writes, plain)) else _best_format(plain, [first, answer])
    if short is None or not all(whole.writes(example) or short.writes(example) for example in examples):
        return None
    (user, assistant), ((start, prompt), usual_assistant) = _turn(short), _turn(whole)
    if assistant != usual_assistant:
        return None
    meaning = f"the system message is `{first}` and the user's is `{middle}`; "
    meaning += f"without a system message, the user's is `{first}`"
    return Markup(user, assistant, (start, ""), prompt="", first_user=(whole.texts[1], prompt)), meaning


def _ending_at(format: TextFormat, joint: int, marker: str) -> TextFormat:
    """The prompt ends with the marker in that fixed text. All that follows is one answer, which the model writes."""
    head = format.texts[joint]
    head = head[: head.rindex(marker) + len(marker)] if marker else head
    return TextFormat((*format.texts[:joint], head, format.texts[-1]), format.cells[: joint + 1])


def infer_markup(rows: Sequence[Row], texts: Sequence[str], text_column: str, marker: str) -> Found | None:
    """None unless it writes every one of these texts, and it is plain where their answers begin.

    They begin after `marker`, if there is one. Without, a cell between two others might as well be reasoning.
    """
    cells = [dict(_leaves({name: row[name] for name in row if name != text_column}, "")) for row in rows]
    examples = list(zip(cells, texts, strict=True))
    names = [
        name
        for name in list(dict.fromkeys(name for row in cells for name in row))[:_MOST_CELLS]
        if len({row.get(name) for row in cells}) > 1 and all(row.get(name, "") in text for row, text in examples)
    ]
    if (whole := _best_format(examples, names)) is None:
        return None
    joint = max((index for index in range(1, len(whole.cells)) if marker in whole.texts[index]), default=0)
    if joint == 0 or not any(map(str.isalpha, whole.texts[joint])):  # A title above a document asks nothing.
        return None
    if len(whole.cells) == 3 and joint == 2 and (found := _alpaca_markup(whole, examples)):
        return found
    if not all(map(whole.writes, examples)) or (len(whole.cells) > 2 and not marker):
        return None
    asked = " to ".join(f"`{name}`" for name in dict.fromkeys([whole.cells[0], whole.cells[joint - 1]]))
    markup = Markup(*_turn(_ending_at(whole, joint, marker)), system=("", "\n\n"), prompt="")
    return markup, f"the user's message is the text {'of' if joint == 1 else 'from'} {asked}"
