"""The Hub's token, and the options of an upload."""

import contextlib
import os
from collections.abc import Iterator

from . import _native
from ._errors import InputError

Token = str | bool | None  # As in huggingface_hub, None and True stand for HF_TOKEN or the login.


def _text_of(token: Token) -> str:
    if token is False:
        raise InputError("`token=False` is not supported; to send none, unset HF_TOKEN and log out")
    return token if isinstance(token, str) else ""


@contextlib.contextmanager
def downloading_with(token: Token) -> Iterator[None]:
    """The library reads the token from the environment, where it stays no longer than this."""
    if not (text := _text_of(token)):
        yield
        return
    earlier = os.environ.get("HF_TOKEN")
    os.environ["HF_TOKEN"] = text
    try:
        yield
    finally:
        if earlier is None:
            del os.environ["HF_TOKEN"]
        else:
            os.environ["HF_TOKEN"] = earlier


def push_options(
    repo_id: str | None,
    token: Token = None,
    private: bool | None = None,
    commit_message: str | None = None,
    revision: str | None = None,
    part: str = "",
    quantization: str = "",
) -> _native.PushOptions:
    options = _native.PushOptions()
    options.repository, options.revision, options.is_private = repo_id or "", revision or "", private
    options.token = _text_of(token)
    options.commit_message, options.part, options.quantization = commit_message or "", part, quantization
    return options
