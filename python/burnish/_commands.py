"""The program's commands as functions. Each takes a YAML file or a dict, and settings that replace its keys."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._callbacks import Callback, Observer
from ._config import Config, ConfigLike, Data, PathLike, with_data
from ._hub import Token, push_options
from ._log import Log, log_of_run


def train(
    config: ConfigLike | Config,
    data: Data | None = None,
    *,
    eval_data: Data | None = None,
    data_options: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback] = (),
    verbose: bool = True,
    **settings: Any,
) -> _native.TrainResult:
    """Trains as `burnish train` does, on one device or as one rank of a launcher.

    `data` and `eval_data` replace `datasets` and `test_datasets`. Each is an iterable of dicts, a path or a name on the
    Hub, and `data_options` has the other keys of its entry, such as `type`. Ctrl-C saves, and raises Interrupted.
    """
    with with_data(Config.of(config, settings), data, eval_data, data_options) as whole, log_of_run(verbose) as log:
        observer = Observer([log, *callbacks], whole.functions)
        return observer.train(lambda: _native.train(whole.source(), observer))


def evaluate(
    config: ConfigLike,
    data: Data | None = None,
    *,
    data_options: Mapping[str, Any] | None = None,
    base: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> _native.Evaluation:
    """The loss of the config's result or of its `base`: on `data`, or else as `burnish evaluate` measures it."""
    if data is not None:
        settings = {"test_datasets": None, "val_set_size": None, "eval_steps": None} | settings
    with with_data(Config.of(config, settings), data, None, data_options) as whole:
        return _native.evaluate(whole.source(), base, Observer([Log(verbose)], whole.functions))


def plan(config: ConfigLike, **settings: Any) -> _native.Plan:
    """The memory that a run needs."""
    return _native.plan(Config.of(config, settings).source(), Observer([Log(verbose=True)]))


def merge_lora(config: ConfigLike, folder: PathLike | None = None, *, verbose: bool = True, **settings: Any) -> Path:
    """Writes the base model plus its adapter to `folder`, or else to `output_dir`/merged, and returns that."""
    return _native.merge_lora(Config.of(config, settings).source(), folder, Observer([Log(verbose)]))


def export(
    config: ConfigLike,
    folder: PathLike | None = None,
    *,
    quantization: str = "bf16",
    part: str = "model",
    verbose: bool = True,
    **settings: Any,
) -> Path:
    """Writes a GGUF file and a Modelfile to `folder`, or else to `output_dir`/gguf, and returns the file."""
    source = Config.of(config, settings).source()
    return _native.export_gguf(source, folder, quantization, part, Observer([Log(verbose)]))[-1]


def push(
    config: ConfigLike,
    *,
    part: str = "",
    quantization: str = "",
    token: Token = None,
    verbose: bool = True,
    **settings: Any,
) -> str:
    """Uploads the config's result to `hub_model_id`, as `burnish push` does, and returns the repository's address."""
    options = push_options(None, token, part=part, quantization=quantization)
    return _native.push(Config.of(config, settings).source(), options, Observer([Log(verbose)]))
