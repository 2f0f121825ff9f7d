"""Show an answer while `generate` writes it. The names and the methods are transformers'."""

import queue
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ._tokenizer import Tokenizer

_LONGEST_CHARACTER = 4  # In bytes, and so in tokens.


class Streamer(Protocol):
    def put(self, value: ArrayLike) -> None:
        """Gets the prompt, and then each new token."""

    def end(self) -> None: ...


class TextStreamer:
    """Prints the text. To send it elsewhere, override `on_finalized_text`."""

    def __init__(self, tokenizer: Tokenizer, skip_prompt: bool = False, skip_special_tokens: bool = False) -> None:
        self.tokenizer = tokenizer
        self.skip_prompt = skip_prompt
        self.skip_special_tokens = skip_special_tokens
        self._start()

    def _start(self) -> None:
        self._awaits_prompt = True
        self._shown: list[int] = []  # The last few, since a token's text may depend on the one before it.
        self._waiting: list[int] = []

    def _waiting_text(self) -> str:
        before = self.tokenizer.decode(self._shown, self.skip_special_tokens)
        return self.tokenizer.decode(self._shown + self._waiting, self.skip_special_tokens)[len(before) :]

    def put(self, value: ArrayLike) -> None:
        is_prompt, self._awaits_prompt = self._awaits_prompt, False
        if is_prompt and self.skip_prompt:
            return
        self._waiting += np.ravel(value).tolist()
        text = self._waiting_text()
        if text.endswith("\ufffd") and len(self._waiting) < _LONGEST_CHARACTER * 2:  # The character may go on.
            return
        if text:
            self._shown = self._waiting
            self.on_finalized_text(text)
        self._waiting = []

    def end(self) -> None:
        text = self._waiting_text()
        self._start()
        self.on_finalized_text(text, stream_end=True)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        print(text, end="\n" if stream_end else "", flush=True)


class TextIteratorStreamer(TextStreamer):
    """Yields the text while another thread runs `generate`. After `timeout` seconds without any, it raises Empty."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        skip_prompt: bool = False,
        timeout: float | None = None,
        skip_special_tokens: bool = False,
    ) -> None:
        super().__init__(tokenizer, skip_prompt, skip_special_tokens)
        self.timeout = timeout
        self._texts: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if text:
            self._texts.put(text)
        if stream_end:
            self._texts.put(None)

    def __iter__(self) -> "TextIteratorStreamer":
        return self

    def __next__(self) -> str:
        text = self._texts.get(timeout=self.timeout)
        if text is None:
            raise StopIteration
        return text
