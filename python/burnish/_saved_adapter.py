"""The config keys that open an adapter's folder as it was trained."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._native import InputError
from ._tokenizer import Tokenizer


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[Any]:
    try:
        yield json.loads(file.read_bytes()) if file.is_file() else {}
    except KeyError as error:
        raise InputError(f"{file}: lacks {error}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: is not JSON of the usual shape: {error}") from None


def _token_keys(folder: Path, base: Tokenizer) -> dict[str, Any]:
    """How the folder's tokenizer differs from that of its base. New tokens get their ids in the order of the keys."""
    with _reading(folder / "tokenizer.json") as saved:
        added = sorted(saved.get("added_tokens") or [], key=lambda token: token["id"])
        new = {one["content"]: one["special"] for one in added if base.convert_tokens_to_ids(one["content"]) is None}
    with _reading(folder / "tokenizer_config.json") as saved:
        named = {name: saved.get(name) for name in ("bos_token", "eos_token", "pad_token")}
        named = {name: token["content"] if isinstance(token, dict) else token for name, token in named.items()}
    special: dict[str, Any] = {
        name: token
        for token in [*new, *named.values()]
        for name in named
        if named[name] == token and token not in (None, getattr(base, name))
    }
    if unnamed := [token for token, is_special in new.items() if is_special and token not in special.values()]:
        special["additional_special_tokens"] = unnamed
    keys = {"special_tokens": special, "tokens": [token for token, is_special in new.items() if not is_special]}
    return {key: value for key, value in keys.items() if value}


def keys_of_adapter(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Empty if the folder holds no adapter. The keys that are `given` win."""
    file = folder / "adapter_config.json"
    if not file.is_file():
        return {}
    with _reading(file) as saved:
        keys = {"base_model": saved["base_model_name_or_path"], "revision_of_model": saved.get("revision")}
    keys = {key: given.get(key, value) for key, value in keys.items()}
    keys |= _token_keys(folder, Tokenizer(keys))
    if (template := folder / "chat_template.jinja").is_file() and "chat_template" not in given:
        keys |= {"chat_template": "jinja", "chat_template_jinja": template}
    return keys | {"adapter": "lora", "lora_model_dir": folder}
