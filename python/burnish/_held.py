"""What the parts of `Model` share: the library's model, its tokenizer, and who may use it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from . import _native
from ._callbacks import Observer
from ._config import Config
from ._errors import Error
from ._hub import Token, downloading_with
from ._log import Log
from ._native import Use
from ._tokenizer import Tokenizer, open_tokenizer

Kind = TypeVar("Kind", bound="Held")


def manifest_of(folder: Path) -> bytes:
    """It has the hashes of the folder's files. Empty if there is none."""
    file = folder / "manifest.json"
    return file.read_bytes() if file.is_file() else b""


class Held:
    @classmethod
    def _opened(
        cls: type[Kind], config: Config, use: Use, token: Token = None, reword: Callable[[str], str] = str
    ) -> Kind:
        model = cls.__new__(cls)
        model._start(config, use, token, reword)
        return model

    def _start(self, config: Config, use: Use, token: Token = None, reword: Callable[[str], str] = str) -> None:
        self.training = use == Use.TRAINING
        self._token = token
        self._saves: set[bytes] = set()  # The manifests of those that hold the weights as they are.
        self._observer = Observer([Log(True, reword)])
        self._lock = threading.Lock()
        self._fitting_thread: int | None = None
        self._callback_lock = threading.Lock()
        self._tokenizer: Tokenizer | None = None
        self._is_fitted = False
        self._open(config, use)

    def _open(self, config: Config, use: Use) -> None:
        with downloading_with(self._token):
            self._native = _native.Model(config.source(), use, self._observer)
        self._config = config
        self._use = use

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's own. Once `fit` has begun to train, its chat template writes the prompts of that run."""
        if self._tokenizer is None:
            with downloading_with(self._token):
                self._tokenizer = open_tokenizer(self._config, self._use == Use.INFERENCE)
            self._share_prompts()
        return self._tokenizer

    def _share_prompts(self) -> None:
        if self._is_fitted and self._tokenizer is not None:
            self._native.share_prompts_with(self._tokenizer._native)
            self._tokenizer._new_template = None

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """`fit` holds the model, and lends it to one call of its callbacks at a time."""
        lock = self._callback_lock if self._fitting_thread == threading.get_ident() else self._lock
        if not lock.acquire(blocking=False):
            raise Error("this model is in use; it serves one call at a time")
        try:
            yield
        finally:
            lock.release()
