"""Which bytes of a written chat are the answers.

Where a row still has the chat that its text was written from, the template's provenance says so, and no message can
imitate a marker. Otherwise markers are searched for, which are first tried on a chat whose provenance is known.
"""

import os
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from .._config import Row
from .._errors import InputError
from .._native import MarkedChat
from .._tokenizer import Chat, Tokenizer

Range = tuple[int, int]  # Of bytes in UTF-8.
Trainer = TypeVar("Trainer")

_QUESTIONS = ("Qx1?", "Qx2?")
_ANSWER = "Ax9."
_RESULT = "Rx7"


def _trial_chat(last_answer: str = _ANSWER) -> Chat:
    texts = _QUESTIONS[0], _ANSWER, _QUESTIONS[1], last_answer
    return [{"role": role, "content": text} for role, text in zip(("user", "assistant") * 2, texts, strict=True)]


def _trial_with_tool(tokenizer: Tokenizer) -> MarkedChat:
    function = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
    call = {"id": "a12345678", "type": "function", "function": {"name": "look", "arguments": {"at": "sea"}}}
    question, answer = _trial_chat()[:2]
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "name": "look", "tool_call_id": call["id"], "content": _RESULT}
    return tokenizer._mark([question, calling, result, answer], [{"type": "function", "function": function}])


def _between(chat: MarkedChat, value: str) -> bytes:
    """From the end of a message's text to the body of the next answer."""
    text = chat.text.encode()
    start = text.find(value.encode()) + len(value)
    return text[start : next((begin for (begin, _), _ in chat.answers if begin >= start), start)]


class AnswerFrame:
    """What a template writes around answers. All is empty if there is no template, or it takes no plain chat."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.trial: MarkedChat | None = None
        self.opening = b""  # From a question's end to its answer's body.
        self.after_result = b""  # The same for a tool's result, where the answer goes on without that.
        self.terminators: set[bytes] = set()
        try:
            self.trial = trial = tokenizer._mark(_trial_chat())
            thinking = tokenizer._mark(_trial_chat(f"<think>\nSo.\n</think>\n\n{_ANSWER}"))
            joints = [_between(trial, _QUESTIONS[0]), _between(trial, _QUESTIONS[1]), _between(thinking, _QUESTIONS[1])]
            self.opening = os.path.commonprefix(joints) or b""
            if len(set(joints)) > 1:  # It must not end inside a tag.
                self.opening = re.sub(rb"<[^>]*$", b"", self.opening)
            self._add_terminators(trial)
            with_tool = _trial_with_tool(tokenizer)
        except InputError:
            return
        self._add_terminators(with_tool)
        if _RESULT in with_tool.text and self.opening not in (joint := _between(with_tool, _RESULT)):
            self.after_result = joint[max(joint.rfind(b"<"), joint.rfind(b"["), 0) :]

    def _add_terminators(self, chat: MarkedChat) -> None:
        self.terminators |= {chat.text.encode()[begin:end] for _, (begin, end) in chat.answers if begin < end}


def chat_of(row: Row, text: str, tokenizer: Tokenizer) -> tuple[MarkedChat, int] | None:
    """The row's chat, if the text was written from it, and by how many bytes the text is ahead: it may lack BOS."""
    bos = tokenizer.bos_token or ""
    for name in ("conversations", "messages", "Messages"):
        if not isinstance(row.get(name), list):
            continue
        try:
            tools = row["tools"] if isinstance(row.get("tools"), list) else None
            chat = tokenizer._mark(row[name], tools, **(row.get("chat_template_kwargs") or {}))
        except (InputError, TypeError):
            continue
        written = chat.text.removeprefix(bos)
        if text.removeprefix(bos) in (written, written + (tokenizer.eos_token or "")):
            return chat, len(bos.encode()) * (text.startswith(bos) - chat.text.startswith(bos))
    return None


def _any_of(markers: Iterable[bytes]) -> bytes:
    return b"|".join(map(re.escape, sorted(filter(None, markers), key=lambda one: (-len(one), one)))) or rb"(?!)"


class ResponseMask:
    """An answer begins after `response_part`, and ends with its terminator or before `instruction_part`."""

    def __init__(self, tokenizer: Tokenizer, instruction_part: str | None, response_part: str | None) -> None:
        if (instruction_part is None) != (response_part is None) or "" in (instruction_part, response_part):
            raise InputError("give both `instruction_part` and `response_part`, or neither")
        self.response_part = response_part or ""
        self._tokenizer = tokenizer
        self._response = (response_part or "").encode()
        self._instruction = (instruction_part or "").encode()
        self._frame = frame = AnswerFrame(tokenizer)
        terminators = {(tokenizer.eos_token or "").encode(), *frame.terminators}
        self._starts = re.compile(_any_of([self._response or frame.opening, frame.after_result]))
        self._ends = re.compile(b"(?P<terminator>%b)|%b" % (_any_of(terminators), _any_of([self._instruction])))
        if frame.trial and self._response and self._response in frame.trial.text.encode():
            self._check_markers(frame.trial)

    def advice(self) -> str:
        if self._response and self._frame.opening:
            opening = self._frame.opening.decode()
            return f"leave both markers out, or mend them: the template writes {opening!r} before an answer"
        return "write the texts with the tokenizer's template, or name their `instruction_part` and `response_part`"

    def _check_markers(self, trial: MarkedChat) -> None:
        text = trial.text.encode()
        if self._instruction not in text:
            raise InputError(
                f"the chat template never writes `instruction_part` {self._instruction.decode()!r}; {self.advice()}"
            )
        found = self._by_markers(text)
        trained = b"".join(text[begin:end] for begin, end in found).decode()
        if any(question in trained for question in _QUESTIONS):
            raise InputError(f"`response_part` {self._response.decode()!r} would train on questions; {self.advice()}")
        if trained.count(_ANSWER) != trial.text.count(_ANSWER):
            raise InputError(f"`response_part` and `instruction_part` would mask answers; {self.advice()}")

    def _by_markers(self, text: bytes) -> list[Range]:
        ranges: list[Range] = []
        position = 0
        while start := self._starts.search(text, position):
            end = self._ends.search(text, start.end())
            if end is None:
                return [*ranges, (start.end(), len(text))]
            ranges.append((start.end(), end.end() if end["terminator"] else end.start()))
            position = end.start()  # The next opening may begin with this terminator.
        return ranges

    def _by_provenance(self, chat: MarkedChat, shift: int, size: int) -> list[Range]:
        own = bytearray(chat.text.encode())  # What the template wrote itself.
        for begin, end in chat.values:
            own[begin:end] = bytes(end - begin)
        ranges = []
        position = 0
        for body, terminator in chat.answers:
            begin = body[0] if body[0] < body[1] else terminator[0]
            end = max(body[1], terminator[1])
            marker = own.find(self._response, position, end)
            goes_on = bool(self._frame.after_result) and own.endswith(self._frame.after_result, position, begin)
            if marker >= 0 or goes_on:
                is_open = terminator[0] == terminator[1] and not own[end:].strip()  # The added EOS ends it.
                begin = max(begin, marker + len(self._response))
                ranges.append((begin + shift, size if is_open else end + shift))
            position = max(body[1], terminator[0])
        return ranges

    def ranges(self, row: Row, text: str) -> list[Range]:
        encoded = text.encode()
        source = chat_of(row, text, self._tokenizer)
        return self._by_provenance(*source, len(encoded)) if source else self._by_markers(encoded)


def train_on_responses_only(
    trainer: Trainer,
    instruction_part: str | None = None,
    response_part: str | None = None,
    force_match: bool = True,
    tokenizer: object = None,
    num_proc: int | None = None,
) -> Trainer:
    """Has an SFTTrainer train only the answers, and returns it. Without the two markers, the template gives them."""
    given: Any = trainer
    if not hasattr(given, "_mask_with"):
        raise InputError("`train_on_responses_only` takes Burnish's SFTTrainer; the others train only answers anyway")
    given._mask_with(ResponseMask(given.processing_class, instruction_part, response_part))
    return trainer
