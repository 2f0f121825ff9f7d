"""Brings rows into the shape of chats. Each takes a datasets.Dataset or a list of dicts, and returns the same kind."""

import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._config import Row
from .._errors import InputError
from .._tokenizer import Tokenizer
from ._markup import Markup

Rows = Any


def _with_column(dataset: Rows, name: str, cell_of: Callable[[Row], object]) -> Rows:
    if not hasattr(dataset, "map"):
        return [{**row, name: cell_of(row)} for row in dataset]
    replaced = [name] if name in next(iter(dataset)) else []  # Or its old type would be kept.
    return dataset.map(lambda row: {name: cell_of(row)}, remove_columns=replaced)


def _first_row(dataset: Rows) -> Row:
    row = next(iter(dataset), None)
    if not isinstance(row, Mapping):
        raise InputError('`dataset` must have rows that are dicts; of a DatasetDict, give one split, such as ["train"]')
    return row


def standardize_sharegpt(
    dataset: Rows,
    tokenizer: Tokenizer | None = None,
    aliases_for_system: Sequence[str] = ("system",),
    aliases_for_user: Sequence[str] = ("user", "human", "input"),
    aliases_for_assistant: Sequence[str] = ("gpt", "assistant", "output"),
    batch_size: int | None = None,
    num_proc: int | None = None,
) -> Rows:
    """Gives the messages of `conversations` a `role` and a `content`. Rows without that column stay as they are."""
    aliases = {"system": aliases_for_system, "user": aliases_for_user, "assistant": aliases_for_assistant}
    roles = {"tool": "tool", "developer": "developer"} | {name: role for role in aliases for name in aliases[role]}

    def standard(message: Row) -> Row:
        given = message.get("role") or message.get("from")
        if given not in roles:
            raise InputError(f"a message has the role {given!r}; add it to `aliases_for_user` or one of its like")
        content = message.get("value") if message.get("content") is None else message["content"]
        others = {key: cell for key, cell in message.items() if key not in ("role", "from", "content", "value")}
        return {"role": roles[given], "content": content} | others

    if "conversations" not in _first_row(dataset):
        return dataset
    return _with_column(dataset, "conversations", lambda row: [standard(one) for one in row["conversations"]])


standardize_data_formats = standardize_sharegpt


def _filled(prompt: str, row: Row) -> str:
    def cell(name: str) -> str:
        if name not in row:
            raise InputError(f"`merged_prompt` names `{name}`, but the columns are {', '.join(row)}")
        return "" if row[name] is None else str(row[name])

    # Every other piece was in double brackets, and every other piece of those in braces.
    text = ""
    for index, piece in enumerate(re.split(r"\[\[(.*?)\]\]", prompt, flags=re.DOTALL)):
        parts = re.split(r"\{([^{}]+)\}", piece)
        parts[1::2] = map(cell, parts[1::2])
        text += "".join(parts) if index % 2 == 0 or all(parts[1::2]) else ""
    return text


def to_sharegpt(
    dataset: Rows,
    merged_prompt: str = "",
    merged_column_name: str = "instruction",
    output_column_name: str = "output",
    remove_unused_columns: bool = True,
    conversation_extension: int = 1,
    random_state: int = 3407,
) -> Rows:
    """Makes each row a chat in `conversations`. In `merged_prompt`, {name} is a cell, and [[...]] needs its cells.

    With a `conversation_extension` above 1, a chat goes on with other rows, chosen at random, up to so many questions.
    """
    if output_column_name not in (columns := _first_row(dataset)):
        raise InputError(f"`output_column_name` is `{output_column_name}`, but the columns are {', '.join(columns)}")
    rows: list[Row] = list(dataset)
    turns = [
        [
            {"from": "human", "value": _filled(merged_prompt or f"{{{merged_column_name}}}", row)},
            {"from": "gpt", "value": "" if row[output_column_name] is None else str(row[output_column_name])},
        ]
        for row in rows
    ]
    chats = [list(turn) for turn in turns]
    generator = random.Random(random_state)
    for _ in range(conversation_extension - 1):
        for chat, turn in zip(chats, generator.sample(turns, len(turns)), strict=True):
            chat += turn
    kept: Iterable[Row] = [{}] * len(rows) if remove_unused_columns else rows
    made = [{**row, "conversations": chat} for row, chat in zip(kept, chats, strict=True)]
    return dataset.from_list(made) if hasattr(dataset, "from_list") else made


def _markup_of(example: str, tokenizer: Tokenizer, default_system: str) -> Markup:
    texts = re.split(r"\{(SYSTEM|INPUT|OUTPUT)\}", example)
    has_system = texts[1:2] == ["SYSTEM"]
    start, texts = (texts[0], texts[2:]) if has_system else ("", texts)
    if texts[1::2] not in (["INPUT", "OUTPUT"], ["INPUT", "OUTPUT"] * 2):
        raise InputError("`chat_template` must have {INPUT} and then {OUTPUT}, once or twice, after any {SYSTEM}")
    opening, joint, ending = texts[0], texts[2], texts[-1]
    if len(texts) == 5:  # A turn begins at the last paragraph before its question.
        before_user = opening[max(opening.rstrip().rfind("\n\n"), 0) :]
    elif texts[6] == joint and texts[4].startswith(ending):
        before_user = texts[4].removeprefix(ending)
    else:
        raise InputError("`chat_template` must write its two turns alike")
    if not ends_in_special_token(ending, tokenizer):
        ending += tokenizer.eos_token or ""
    if has_system:
        system, first_user = (start, ""), (opening, joint)
        return Markup((before_user, joint), ("", ending), system, default_system=default_system, first_user=first_user)
    # The text before the first question is fixed, so a system message can only go before it.
    return Markup((before_user, joint), ("", ending), ("", ""), default_system="", first_user=(opening, joint))


def ends_in_special_token(text: str, tokenizer: Tokenizer) -> bool:
    last = tokenizer.encode(text.rstrip()[-200:], add_special_tokens=False)[-1:]
    return any(token == tokenizer.eos_token_id or tokenizer._native.is_special(token) for token in last)


def apply_chat_template(
    dataset: Rows,
    tokenizer: Tokenizer,
    chat_template: str,
    default_system_message: str = "You are a helpful assistant.",
) -> Rows:
    """Makes the tokenizer's template from an example with {SYSTEM}, {INPUT} and {OUTPUT}, and writes each `text`."""
    if "conversations" not in _first_row(dataset):
        raise InputError(
            "`dataset` has no column `conversations`; make it with `to_sharegpt` and `standardize_sharegpt`"
        )
    tokenizer.chat_template = _markup_of(chat_template, tokenizer, default_system_message).template()
    return _with_column(
        dataset, "text", lambda row: tokenizer.apply_chat_template(row["conversations"], tokenize=False)
    )
