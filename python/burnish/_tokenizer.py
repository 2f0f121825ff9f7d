from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._callbacks import Log, Observer
from ._config import Config, ConfigLike, PathLike, Row, row_to_json, to_json
from ._errors import InputError

Ids = NDArray[np.int32]


def as_ids(values: ArrayLike, name: str) -> Ids:
    """Refuses what a cast would change."""
    given = np.asarray(values)
    if given.size and (given.dtype.kind not in "iu" or not np.array_equal(given, given.astype(np.int32))):
        raise InputError(f"`{name}` must hold token ids, which are whole numbers of 32 bits")
    return given.astype(np.int32)


def as_text_ids(values: ArrayLike, name: str) -> list[int]:
    ids = as_ids(values, name)
    if ids.ndim != 1:
        raise InputError(f"`{name}` must be one text's tokens, but has shape {ids.shape}")
    return [int(token) for token in ids]


class EncodedSample(dict[str, Ids]):
    """It knows its tokenizer, so that a model that trains on it learns how it was prompted."""

    def __init__(self, tokenizer: "Tokenizer", ids: list[int], labels: list[int]) -> None:
        super().__init__(input_ids=np.array(ids, np.int32), labels=np.array(labels, np.int32))
        self.tokenizer = tokenizer

    def __reduce__(self) -> tuple[type, tuple[dict[str, Ids]]]:
        return dict, (dict(self),)


class Tokenizer:
    """The tokenizer of a config's result, or else of its base. The names are transformers'."""

    def __init__(self, config: ConfigLike | Config, **settings: Any) -> None:
        self._open(Config.of(config, settings), takes_result=True)

    def _open(self, config: Config, takes_result: bool) -> None:
        self._native = _native.Tokenizer(config.source(), takes_result, Observer([Log(verbose=True)]))
        self._origin = config, takes_result
        self._first_template = self.chat_template
        self.bos_token, self.bos_token_id = self._special("bos_token")
        self.eos_token, self.eos_token_id = self._special("eos_token")
        self.pad_token, self.pad_token_id = self._special("pad_token")

    def __setattr__(self, name: str, value: object) -> None:
        if name.endswith(("_token", "_token_id")) and getattr(self, name, value) != value:
            raise InputError(f"`{name}` cannot be changed; give `special_tokens` where the model is made")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Callable[[Config, bool], "Tokenizer"], tuple[Config, bool]]:
        config, takes_result = self._origin
        if self.chat_template != self._first_template:  # Training has changed it.
            config = config.changed(chat_template="jinja", chat_template_jinja=self.chat_template)
        return open_tokenizer, (config, takes_result)

    def _special(self, name: str) -> tuple[str | None, int | None]:
        token = self._native.special_token(name)
        return token, None if token is None else self._native.id_of(token)

    def convert_tokens_to_ids(self, token: str) -> int | None:
        """None if the vocabulary lacks it."""
        return self._native.id_of(token)

    @property
    def chat_template(self) -> str | None:
        return self._native.chat_template()

    def __len__(self) -> int:
        return self._native.size()

    def __call__(
        self, text: str | Sequence[str], add_special_tokens: bool = True, return_tensors: str | None = None
    ) -> dict[str, Ids]:
        """One text. The arrays have a row for it if it is in a list, or with `return_tensors`."""
        if return_tensors not in (None, "np"):
            raise InputError(f'`return_tensors` is "{return_tensors}", but the arrays are NumPy\'s; give "np"')
        texts = [text] if isinstance(text, str) else text
        if len(texts) != 1:
            raise InputError(f"the tokenizer takes one text at a time, but has {len(texts)}")
        dimensions = 1 if isinstance(text, str) and not return_tensors else 2
        ids = np.array(self.encode(texts[0], add_special_tokens), np.int32, ndmin=dimensions)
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
                raise InputError(f"`{name}` is not supported: the result is a plain list of ids, or the text")
        request = {"messages": conversation, "tools": tools, "add_generation_prompt": add_generation_prompt}
        text = self._native.render_chat(to_json(variables | request))
        return self.encode(text, add_special_tokens=False) if tokenize else text

    def encode_rows(self, rows: Iterable[Row]) -> list[dict[str, Ids]]:
        """Rows as `train` reads them, as samples with `input_ids` and `labels` for a loop of your own."""
        return [EncodedSample(self, *sample) for row in rows for sample in self._native.encode_row(row_to_json(row))]

    def save_pretrained(self, save_directory: PathLike) -> None:
        self._native.save(save_directory)


def open_tokenizer(config: Config, takes_result: bool) -> Tokenizer:
    tokenizer = Tokenizer.__new__(Tokenizer)
    tokenizer._open(config, takes_result)
    return tokenizer
