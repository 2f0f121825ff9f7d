"""Answers for many rows, and how good they are."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._callbacks import Log, Observer
from ._config import Config, ConfigLike, Data, PathLike, write_rows
from ._errors import InputError

MetricFunction = Callable[[list[str], list[str]], float]


def answer_options(
    *,
    max_new_tokens: int = 1024,
    do_sample: bool | None = None,
    temperature: float | None = None,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    repetition_penalty: float = 1.0,
    stop_strings: str | Sequence[str] = (),
) -> _native.AnswerOptions:
    """By transformers' names. Answers are greedy without a temperature."""
    if temperature is None:
        temperature = 1.0 if do_sample else 0.0
    elif do_sample is not None and do_sample != (temperature > 0):
        raise InputError(f"`do_sample={do_sample}` contradicts `temperature={temperature}`; remove one")
    stops = [stop_strings] if isinstance(stop_strings, str) else list(stop_strings)
    return _native.AnswerOptions(max_new_tokens, stops, temperature, top_k, top_p, min_p, repetition_penalty)


@dataclass(frozen=True)
class Predictions:
    """Each row with its `prediction` and any `base_prediction`, and the metrics by name."""

    rows: list[dict[str, Any]]
    metrics: dict[str, float]
    base_metrics: dict[str, float]


def _measure(
    own: _native.Predictions | None, references: list[str | None], functions: Mapping[str, MetricFunction]
) -> dict[str, float]:
    if own is None:
        return {}
    known = [reference for reference in references if reference is not None]
    pairs = zip(own.answers, references, strict=True)
    answers = [answer for answer, reference in pairs if reference is not None or not known]
    return own.metrics | {name: float(measure(answers[:], known[:])) for name, measure in functions.items()}


def predict(
    config: ConfigLike,
    data: Data | None = None,
    *,
    output: PathLike | None = None,
    base: bool = False,
    compare: bool = False,
    metrics: Mapping[str, MetricFunction] | None = None,
    batch_size: int = 0,
    context: int = 0,
    verbose: bool = True,
    **settings: Any,
) -> Predictions:
    """Answers `data`, which is rows or a file of them, or else the evaluation data, as `burnish predict` does.

    Each of `metrics` gets the answers and the references of the rows that have one. `settings` are the options of
    `Model.generate`, such as `max_new_tokens`, and config keys.
    """
    if base and compare:
        raise InputError("`compare` includes `base`; remove one")
    if wrong := [name for name, function in (metrics or {}).items() if not callable(function)]:
        raise InputError(f"the metric `{wrong[0]}` must be a function of the answers and the references")
    options = answer_options(
        **{key: settings.pop(key) for key in answer_options.__kwdefaults__ or () if key in settings}
    )
    with tempfile.TemporaryDirectory(prefix="burnish-") as folder:
        file: PathLike | None = None
        if isinstance(data, str | os.PathLike):
            file = data
        elif data is not None:
            write_rows(data, file := Path(folder, "data.jsonl"))
        whole = Config.of(config, settings)
        source, observer = whole.source(), Observer([Log(verbose)], whole.functions)
        result = _native.predict(source, file, output, base, compare, context, batch_size, options, observer)
    return Predictions(
        [json.loads(row) for row in result.rows],
        _measure(result.predictions, result.references, metrics or {}),
        _measure(result.base, result.references, metrics or {}),
    )
