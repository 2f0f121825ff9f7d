from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._callbacks import Log, Observer
from ._config import Config, ConfigLike, PathLike, Row, to_json

Ids = NDArray[np.int32]


def as_ids(values: ArrayLike, name: str) -> Ids:
    """Refuses what a cast would change."""
    given = np.asarray(values)
    if given.size and (given.dtype.kind not in "iu" or not np.array_equal(given, given.astype(np.int32))):
        raise _native.InputError(f"`{name}` must hold token ids, which are whole numbers of 32 bits")
    return given.astype(np.int32)


def as_text_ids(values: ArrayLike, name: str) -> list[int]:
    ids = as_ids(values, name)
    if ids.ndim != 1:
        raise _native.InputError(f"`{name}` must be one text's tokens, but has shape {ids.shape}")
    return [int(token) for token in ids]


class Tokenizer:
    """The tokenizer of a config's model, with the config's tokens and chat template. The names are transformers'."""

    def __init__(self, config: ConfigLike | Config, **settings: Any) -> None:
        self._native = _native.Tokenizer(Config.of(config, settings).source(), Observer([Log(verbose=True)]))
        self.bos_token, self.bos_token_id = self._special("bos_token")
        self.eos_token, self.eos_token_id = self._special("eos_token")
        self.pad_token, self.pad_token_id = self._special("pad_token")

    def _special(self, name: str) -> tuple[str | None, int | None]:
        token = self._native.special_token(name)
        return token, None if token is None else self._native.id_of(token)

    @property
    def chat_template(self) -> str | None:
        return self._native.chat_template()

    def __len__(self) -> int:
        return self._native.size()

    def __call__(self, text: str, add_special_tokens: bool = True) -> dict[str, Ids]:
        ids = np.array(self.encode(text, add_special_tokens), np.int32)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._native.encode(text, add_special_tokens)

    def decode(self, token_ids: ArrayLike, skip_special_tokens: bool = False) -> str:
        return self._native.decode(as_text_ids(np.atleast_1d(token_ids), "token_ids"), skip_special_tokens)

    def batch_decode(self, sequences: Iterable[ArrayLike], skip_special_tokens: bool = False) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        **variables: Any,
    ) -> Any:
        """A list of ids, or with `tokenize=False` the text. `variables` go to the template."""
        for name in ("return_tensors", "return_dict", "padding", "truncation", "max_length", "continue_final_message"):
            if name in variables:
                raise _native.InputError(f"`{name}` is not supported: the result is a plain list of ids, or the text")
        request = {"messages": conversation, "tools": tools, "add_generation_prompt": add_generation_prompt}
        text = self._native.render_chat(to_json(variables | request))
        return self.encode(text, add_special_tokens=False) if tokenize else text

    def encode_rows(self, rows: Iterable[Row]) -> list[dict[str, Ids]]:
        """Rows as `train` reads them, as samples with `input_ids` and `labels` for a loop of your own."""
        return [
            {"input_ids": np.array(ids, np.int32), "labels": np.array(labels, np.int32)}
            for row in rows
            for ids, labels in self._native.encode_row(to_json(row))
        ]

    def save_pretrained(self, save_directory: PathLike) -> None:
        self._native.save(save_directory)
