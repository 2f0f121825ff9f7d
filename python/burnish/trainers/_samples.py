"""The samples of supervised training, made from rows as they are asked for."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, overload

from .._config import Row, row_to_json
from .._errors import InputError
from .._tokenizer import Tokenizer
from ..chat_templates._datasets import ends_in_special_token
from ..chat_templates._responses import ResponseMask

Formatter = Callable[[Any], Any]

_SURVEYED_ROWS = 200
_ROWS_AT_ONCE = 256
# The columns that TRL reads of each shape, by the one that tells it.
_SHAPES = {
    "input_ids": ("input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks", "position_ids"),
    "completion": ("prompt", "completion", "tools", "chat_template_kwargs"),
    "messages": ("messages", "tools", "chat_template_kwargs"),
    "conversations": ("conversations", "tools", "chat_template_kwargs"),
}


def _for_one_row(function: Formatter, first: Row) -> Formatter:
    """A script's function takes a row and gives a text, or takes columns and gives a list."""

    def through_columns(row: Row) -> object:
        texts = function({name: [cell] for name, cell in row.items()})
        return texts[0] if isinstance(texts, list) and len(texts) == 1 else texts

    try:
        texts = function({name: [cell] for name, cell in first.items()})
    except Exception:  # If the fault is its own, it shows again with a row.
        return function
    return through_columns if isinstance(texts, list) and len(texts) == 1 else function


@dataclass(frozen=True)
class Reading:
    """How rows are to be read."""

    text_column: str
    formatter: Formatter | None
    length: int
    completion_only: bool | None
    mask: ResponseMask | None

    def shape_of(self, row: Row) -> str:
        """A key of _SHAPES, or "text"."""
        column = self.text_column
        if not self.formatter and column != "text" and column not in row:
            raise InputError(f"`dataset_text_field` is `{column}`, but the columns are {', '.join(row)}")
        if self.completion_only:
            shapes = [shape for shape, sign in (("input_ids", "completion_mask"), ("completion",) * 2) if sign in row]
            if self.formatter or not shapes:
                raise InputError(
                    "`completion_only_loss` needs rows with a `prompt` and a `completion`, and no `formatting_func`; "
                    "for others, use `assistant_only_loss` or `train_on_responses_only`"
                )
            return shapes[0]
        if self.formatter or ("input_ids" not in row and isinstance(row.get(column), str)):
            return "text"
        if (shape := next((name for name in (column, *_SHAPES) if name in row and name in _SHAPES), None)) is None:
            raise InputError(
                f"the rows have no text in `{column}`, no `messages`, and no `prompt` and `completion`, but "
                f"{', '.join(row)}; name the column of their text in `dataset_text_field`, or give a `formatting_func`"
            )
        return shape


class Samples(Sequence[Row]):
    """Each row with its `input_ids` and `labels`. Texts are tokenised here; the library reads the other shapes."""

    def __init__(self, rows: Sequence[Row], tokenizer: Tokenizer, reading: Reading) -> None:
        first = rows[0]
        self.rows = rows
        self.text_column = reading.text_column
        self.mask = mask = reading.mask
        self.shape = shape = reading.shape_of(first)
        self.trains_prompts = mask is None and (shape != "completion" or reading.completion_only is False)
        self._tokenizer = tokenizer
        self._length = reading.length
        self._formatter = reading.formatter and _for_one_row(reading.formatter, first)
        unread = "completion_mask" if reading.completion_only is False else None
        self._columns = [name for name in _SHAPES.get(shape, ()) if name != unread]
        # A chat is only a text if every token of it is trained, its headers too, or if markers say which.
        are_chats = shape not in ("text", "input_ids") and isinstance(first[shape], list)
        has_markers = mask is not None and bool(mask.response_part) and shape != "input_ids"
        self.are_texts = shape == "text" or has_markers or (self.trains_prompts and are_chats)

    @property
    def library_shape(self) -> str:
        return "input_ids" if self.are_texts else self.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} samples, with {', '.join(self[0])}>"

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if isinstance(index, str):
            raise InputError(f"a trainer's rows go by number; write [row[{index!r}] for row in trainer.train_dataset]")
        row = self.rows[index]
        sample = self._for_library(row, index % len(self))
        if not self.are_texts:
            ids, labels = self._tokenizer._native.encode_row(row_to_json(sample))[0]
            sample = {"input_ids": ids, "labels": ids if self.trains_prompts and self.shape != "input_ids" else labels}
        ids, labels = sample["input_ids"][: self._length], sample["labels"][: self._length]
        return {**row, "input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}

    def _written_chat(self, row: Row, number: int) -> object:
        try:
            chat = row["prompt"] + row["completion"] if self.shape == "completion" else row[self.shape]
            if self.shape == "completion" and isinstance(chat, str):
                return chat
            variables = row.get("chat_template_kwargs") or {}
            return self._tokenizer.apply_chat_template(chat, row.get("tools"), tokenize=False, **variables)
        except (InputError, KeyError, TypeError) as error:
            raise InputError(f"row {number + 1}: its `{self.shape}` cannot be written as a chat: {error}") from None

    def text_of(self, row: Row, number: int) -> str:
        """EOS is added unless a special token ends it, so that the model learns to stop."""
        if self.shape == "text":
            text = self._formatter(row) if self._formatter else row.get(self.text_column)
        else:
            text = self._written_chat(row, number)
        if not isinstance(text, str):
            source = "`formatting_func` gave" if self._formatter else f"`{self.text_column}` is"
            raise InputError(
                f"row {number + 1}: {source} {repr(text)[:100]}, but one text is needed; mend it or drop it"
            )
        is_ended = not text.strip() or ends_in_special_token(text, self._tokenizer)
        return text if is_ended else text + (self._tokenizer.eos_token or "")

    def survey(self) -> tuple[list[Row], list[str]]:
        """Rows from all over the data, and their texts."""
        count = min(len(self), _SURVEYED_ROWS)
        numbers = [index * len(self) // count for index in range(count)]
        rows = [self.rows[number] for number in numbers]
        return rows, list(map(self.text_of, rows, numbers))

    def _tokenised(self, row: Row, text: str) -> Row:
        ranges = self.mask.ranges(row, text) if self.mask else [(0, len(text.encode()))]
        ids, labels = self._tokenizer._native.label(text, ranges)
        return {"input_ids": ids, "labels": labels}

    def _for_library(self, row: Row, number: int) -> Row:
        if self.are_texts:
            return self._tokenised(row, self.text_of(row, number))
        return {name: row[name] for name in self._columns if name in row}

    def for_library(self) -> Iterator[Row]:
        """Texts are tokenised on threads. The script's own function runs on this one."""
        numbered = enumerate(self.rows)
        if not self.are_texts:
            yield from (self._for_library(row, number) for number, row in numbered)
            return
        with ThreadPoolExecutor() as threads:
            while some := list(itertools.islice(numbered, _ROWS_AT_ONCE)):
                texts = [self.text_of(row, number) for number, row in some]
                yield from threads.map(self._tokenised, (row for _, row in some), texts)
