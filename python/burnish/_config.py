"""Configs and rows, on their way to the C++ library."""

import contextlib
import datetime
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import _native
from ._errors import InputError
from ._functions import Function
from ._images import ImageFiles, as_data_uri, undecoded, with_texts_for_images

PathLike = str | os.PathLike[str]
ConfigLike = PathLike | Mapping[str, Any]
Row = Mapping[str, Any]
Data = PathLike | Iterable[Row]


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} has no form in JSON")


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False, allow_nan=False)


def row_to_json(row: Row) -> str:
    """A number that is not finite becomes null: pandas has NaN for an empty cell."""
    try:
        return to_json(row)
    except ValueError:
        return to_json(json.loads(json.dumps(row, default=_plain), parse_constant=lambda _: None))


def row_with_images_to_json(row: Row, text_of: Callable[[bytes], str] = as_data_uri) -> str:
    """A row of text alone is not searched."""
    try:
        return row_to_json(row)
    except TypeError:
        return row_to_json(with_texts_for_images(row, text_of))


def _with_names(value: Any, functions: dict[str, Function]) -> Any:
    """Puts a name in the place of each function, and adds it to `functions`. A run is resumed by those names."""
    if isinstance(value, Mapping):
        return {key: _with_names(member, functions) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_with_names(item, functions) for item in value]
    if not callable(value):
        return value
    plain = getattr(value, "func", value)  # Of a functools.partial.
    name = f"{getattr(plain, '__module__', 'python')}.{getattr(plain, '__name__', type(plain).__name__)}"
    while functions.setdefault(name, value) != value:
        name += "_"
    return name


# As keywords, these win over what a result says of itself, like options on the command line.
_DECISIVE_KEYS = frozenset(
    {
        "base_model",
        "lora_model_dir",
        "load_in_4bit",
        "load_in_8bit",
        "model_config",
        "chat_template",
        "chat_template_jinja",
    }
)
_KEYS_WITH_FUNCTIONS = ("trl", "datasets", "test_datasets")


@dataclass(frozen=True)
class Config:
    """A YAML file with settings laid over it, or those alone. `keywords` are the keys that were given as such."""

    file: Path | None
    settings: Mapping[str, Any]
    keywords: frozenset[str] = frozenset()
    functions: Mapping[str, Function] = field(default_factory=dict)

    @staticmethod
    def of(config: "ConfigLike | Config", settings: Mapping[str, Any]) -> "Config":
        if not isinstance(config, Config):
            config = Config(None, {})._with(config) if isinstance(config, Mapping) else Config(Path(config), {})
        return config.changed(**settings)

    def changed(self, **settings: Any) -> "Config":
        return self._with(settings, self.keywords.union(settings))

    def _with(self, settings: Mapping[str, Any], keywords: frozenset[str] = frozenset()) -> "Config":
        functions = dict(self.functions)
        named = {
            key: _with_names(value, functions) if str(key).partition(".")[0] in _KEYS_WITH_FUNCTIONS else value
            for key, value in settings.items()
        }
        return Config(self.file, {**self.settings, **named}, keywords, functions)

    def overrides(self) -> dict[str, str]:
        """The settings as a command line would give them."""
        texts = {}
        for key, value in self.settings.items():
            try:
                texts[key] = to_json(value)
            except (TypeError, ValueError) as error:
                raise InputError(f"`{key}`: {error}") from None
        return {key: json.loads(text) if text.startswith('"') else text for key, text in texts.items()}

    def source(self) -> _native.ConfigSource:
        unquoted = self.overrides()
        if self.file is not None:
            return _native.ConfigSource(self.file, None, unquoted)
        decisive = {key: unquoted[key] for key in self.keywords & _DECISIVE_KEYS}
        return _native.ConfigSource("config", to_json(self.settings), decisive)


def write_rows(rows: Iterable[Row], path: Path, images: ImageFiles) -> None:
    """Their images go to `images`, beside the file."""
    with path.open("wb") as file:
        for number, row in enumerate(undecoded(rows), 1):
            if not isinstance(row, Mapping):
                raise InputError(
                    f"row {number} of `{path.stem}` is a {type(row).__name__}, but must be a dict; of a DatasetDict, "
                    'give one split, such as data["train"], and of a DataFrame, frame.to_dict("records")'
                )
            try:
                file.write(row_with_images_to_json(row, images.add).encode() + b"\n")
            except (TypeError, ValueError) as error:
                raise InputError(f"row {number} of `{path.stem}`: {error}") from None


@contextlib.contextmanager
def with_data(
    config: Config, data: Data | None, eval_data: Data | None, options: Mapping[str, Any] | None
) -> Iterator[Config]:
    """Rows go through a file, one at a time. The library's cache knows them by their content."""
    if options and data is None and eval_data is None:
        raise InputError("`data_options` describes `data`, which is missing")
    with tempfile.TemporaryDirectory(prefix="burnish-") as folder:
        images = ImageFiles(Path(folder))
        for key, name, given in (("datasets", "data", data), ("test_datasets", "eval_data", eval_data)):
            if given is None:
                continue
            path: PathLike = Path(folder, f"{name}.jsonl")
            if isinstance(given, str | os.PathLike):
                path = given
            else:
                write_rows(given, Path(path), images)
            config = config.changed(**{key: [{"path": path, **(options or {})}]})
        if images:
            config = replace(config, functions={name: images.restoring(one) for name, one in config.functions.items()})
        yield config
