"""The samples of supervised training, made from rows as they are asked for."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, overload

from .._config import Row, row_with_images_to_json
from .._errors import InputError
from .._images import PixelValues, has_images, image_columns_of, undecoded
from .._native import PreparedImage
from .._tokenizer import Tokenizer
from ..chat_templates._datasets import ends_in_special_token
from ..chat_templates._responses import ResponseMask
from ._collators import UnslothVisionDataCollator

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


def _cut(ids: list[int], images: list[PreparedImage], length: int) -> tuple[int, list[PreparedImage]]:
    """The greatest length up to this one that cuts no image, and the images within it."""
    end = 0
    for count, image in enumerate(images):
        first = ids.index(image.placeholder, end)
        if (end := first + image.tokens) > length:
            return min(first, length), images[:count]
    return length, images


@dataclass(frozen=True)
class Reading:
    """How rows are to be read."""

    text_column: str
    formatter: Formatter | None
    length: int
    completion_only: bool | None
    mask: ResponseMask | None
    collator: UnslothVisionDataCollator | None = None

    def reshaped(self, row: Row) -> Row:
        if self.collator is None or self.collator.formatting_func is None:
            return row
        if not isinstance(result := self.collator.formatting_func(row), Mapping):
            raise InputError(f"the collator's `formatting_func` gave a {type(result).__name__}, but a dict is needed")
        return result

    def shape_of(self, row: Row) -> str:
        """A key of _SHAPES, or "text"."""
        column = self.text_column or "text"
        if self.collator and not self.completion_only:
            if chats := [name for name in ("messages", "conversations", "completion") if name in row]:
                return chats[0]
            raise InputError(
                "with `UnslothVisionDataCollator`, rows need `messages`, or a `prompt` and a `completion`, but have "
                + ", ".join(row)
            )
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
        first = reading.reshaped(rows[0])
        self.rows = rows
        self.text_column = reading.text_column or "text"
        self.mask = mask = reading.mask
        self.shape = shape = reading.shape_of(first)
        self.trains_prompts = mask is None and (shape != "completion" or reading.completion_only is False)
        self._tokenizer = tokenizer
        self._length = reading.length
        self._reshaped = reading.reshaped
        self._is_reshaped = reading.collator is not None and reading.collator.formatting_func is not None
        self._formatter = reading.formatter and _for_one_row(reading.formatter, first)
        unread = "completion_mask" if reading.completion_only is False else None
        self._columns = [name for name in _SHAPES.get(shape, ()) if name != unread]
        # A chat is only a text if every token of it is trained, its headers too, or if markers say which.
        are_chats = shape not in ("text", "input_ids") and isinstance(first[shape], list)
        has_markers = mask is not None and bool(mask.response_part) and shape != "input_ids"
        # The library reads every chat of data with images.
        self.has_images = are_chats and (
            reading.collator is not None or any(has_images(rows[n]) for n in self._spread())
        )
        self.are_texts = not self.has_images and (shape == "text" or has_markers or (self.trains_prompts and are_chats))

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
        ids, labels, images = sample.get("input_ids", []), sample.get("labels", []), list[PreparedImage]()
        if not self.are_texts:
            trains_inputs = self.trains_prompts and self.shape != "input_ids"
            ids, labels, images = self._tokenizer._native.encode_row(row_with_images_to_json(sample), trains_inputs)[0]
        length, images = _cut(ids, images, self._length)
        ids, pixels = ids[:length], {"pixel_values": PixelValues(images)} if images else {}
        return {**row, "input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels[:length], **pixels}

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
        if has_images(row) and (self.shape != "text" or self._tokenizer._native.has_tower()):
            raise InputError(
                f"row {number + 1}: it has an image, but the rows are read as texts; give them as `messages`, with "
                "`data_collator=UnslothVisionDataCollator(model, tokenizer)`, or remove the images"
            )
        is_ended = not text.strip() or ends_in_special_token(text, self._tokenizer)
        return text if is_ended else text + (self._tokenizer.eos_token or "")

    def _spread(self) -> list[int]:
        count = min(len(self), _SURVEYED_ROWS)
        return [index * len(self) // count for index in range(count)]

    def survey(self) -> tuple[list[Row], list[str]]:
        """Rows from all over the data, and their texts."""
        numbers = self._spread()
        rows = [self.rows[number] for number in numbers]
        return rows, list(map(self.text_of, rows, numbers))

    def _tokenised(self, row: Row, text: str) -> Row:
        ranges = self.mask.ranges(row, text) if self.mask else [(0, len(text.encode()))]
        ids, labels = self._tokenizer._native.label(text, ranges)
        return {"input_ids": ids, "labels": labels}

    def _for_library(self, row: Row, number: int) -> Row:
        if self.are_texts:
            return self._tokenised(row, self.text_of(row, number))
        row = self._reshaped(row)
        return {name: row[name] for name in self._columns if name in row} | image_columns_of(row)

    def for_library(self) -> Iterator[Row]:
        """Texts are tokenised on threads. The script's own function runs on this one."""
        if not self.are_texts:
            rows = self.rows if self._is_reshaped else undecoded(self.rows)
            yield from (self._for_library(row, number) for number, row in enumerate(rows))
            return
        numbered = enumerate(self.rows)
        with ThreadPoolExecutor() as threads:
            while some := list(itertools.islice(numbered, _ROWS_AT_ONCE)):
                texts = [self.text_of(row, number) for number, row in some]
                yield from threads.map(self._tokenised, (row for _, row in some), texts)
