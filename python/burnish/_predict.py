"""Answers for many rows, and how good they are."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._callbacks import Observer
from ._config import Config, ConfigLike, Data, PathLike, write_rows
from ._errors import InputError
from ._images import ImageFiles
from ._log import Log
from ._pages import table
from ._sampling import answer_options

MetricFunction = Callable[[list[str], list[str]], float]


@dataclass(frozen=True)
class Predictions:
    """Each row with its `prediction` and any `base_prediction`, and the metrics by name."""

    rows: list[dict[str, Any]]
    metrics: dict[str, float]
    base_metrics: dict[str, float]

    def __repr__(self) -> str:
        base = f", base_metrics={self.base_metrics}" if self.base_metrics else ""
        return f"Predictions({len(self.rows):,} rows, metrics={self.metrics}{base})"

    def _repr_html_(self) -> str:
        """The metrics, and the first rows."""
        measured = {"Result": self.metrics} | ({"Base": self.base_metrics} if self.base_metrics else {})
        figures = [[name, *(metrics.get(name, "") for metrics in measured.values())] for name in self.metrics]
        shown = self.rows[:10]
        columns = list(dict.fromkeys(name for row in shown for name in row))
        rows = table(columns, ([row.get(name, "") for name in columns] for row in shown), "left")
        return f"{table(['Metric', *measured], figures)}{rows}<p>{len(shown)} of {len(self.rows):,} rows</p>"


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
        **{key: settings.pop(key) for key in inspect.signature(answer_options).parameters if key in settings}
    )
    with tempfile.TemporaryDirectory(prefix="burnish-") as folder:
        file: PathLike | None = None
        images = ImageFiles(Path(folder))
        if isinstance(data, str | os.PathLike):
            file = data
        elif data is not None:
            write_rows(data, file := Path(folder, "data.jsonl"), images)
        whole = Config.of(config, settings)
        source, observer = whole.source(), Observer([Log(verbose)], whole.functions)
        result = _native.predict(source, file, output, base, compare, context, batch_size, options, observer)
        rows = [json.loads(row) for row in result.rows]
        rows = images.restored(rows) if images else rows
    return Predictions(
        rows,
        _measure(result.predictions, result.references, metrics or {}),
        _measure(result.base, result.references, metrics or {}),
    )
