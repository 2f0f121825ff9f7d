"""Tables and plots for notebooks, in HTML without scripts. They take the colour of the page's text, light or dark."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from ._config import PathLike
from ._errors import InputError
from ._native import StepReport, format_duration

Entry = dict[str, float]  # One of trainer_state.json's `log_history`.
Points = list[tuple[float, float]]

_COLOURS = ("#d9772b", "#3b8fc4")  # Of training and of evaluation.
_MOST_POINTS = 400
_TABLE_ROWS = 10
_LONGEST_CELL = 300
_PLOTTED = ("loss", "reward", "rewards/margins", "rewards/accuracies", "completions/mean_length")
_TITLES = {
    "loss": "Training loss",
    "eval_loss": "Validation loss",
    "reward": "Reward",
    "eval_reward": "Validation reward",
    "reward_std": "Its deviation",
    "completions/mean_length": "Completion length",
    "kl": "KL",
    "rewards/margins": "Reward margin",
    "rewards/accuracies": "Accuracy",
    "eval_rewards/accuracies": "Validation accuracy",
}


def table(titles: Iterable[str], rows: Iterable[Iterable[object]], align: str = "right") -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        style = f"text-align:{align};padding:2px 10px;white-space:pre-wrap;vertical-align:top"
        texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
        texts = [text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL) for text in texts]
        return "<tr>" + "".join(f'<{tag} style="{style}">{escape(text)}</{tag}>' for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (  # The classes keep MathJax away from dollar signs.
        '<table class="tex2jax_ignore mathjax_ignore" style="margin:8px 0;table-layout:auto">'
        f"<thead>{line('th', titles)}</thead><tbody>{body}</tbody></table>"
    )


def _points(history: Sequence[Entry], name: str) -> Points:
    """Of a long run, the means of neighbours."""
    points = [(one["step"], one[name]) for one in history if one.get(name) is not None and math.isfinite(one[name])]
    size = math.ceil(len(points) / _MOST_POINTS) or 1
    groups = (points[first : first + size] for first in range(0, len(points), size))
    return [(group[-1][0], sum(value for _, value in group) / len(group)) for group in groups]


def _ticks(low: float, high: float, least_gap: float = 0.0) -> list[float]:
    """A few round numbers, from at or below `low` to at or above `high`."""
    wanted = max((high - low) / 4 or abs(high) / 10 or 1, abs(high) * 1e-4, least_gap)
    power = 10 ** math.floor(math.log10(wanted))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= wanted)
    first = math.floor(low / gap)
    return [gap * index for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _chart(history: Sequence[Entry], name: str) -> str:
    """A figure by step, with that of the evaluations. Empty if the log has neither."""
    curves = {"training": _points(history, name), "validation": _points(history, f"eval_{name}")}
    points = [point for curve in curves.values() for point in curve]
    if not points:
        return ""
    steps = _ticks(0, max(step for step, _ in points), least_gap=1)
    values = _ticks(min(value for _, value in points), max(value for _, value in points))
    left, right, top, bottom = 52, 364, 30, 172

    def x(step: float) -> float:
        return round(left + (right - left) * step / steps[-1], 1)

    def y(value: float) -> float:
        return round(bottom - (bottom - top) * (value - values[0]) / (values[-1] - values[0]), 1)

    title = escape("Loss" if name == "loss" else _TITLES.get(name, name))
    parts = [f'<text x="{left}" y="16" font-weight="bold">{title}</text>']
    for value in values:
        parts.append(f'<path d="M{left} {y(value)}H{right}" stroke="currentColor" opacity=".15"/>')
        parts.append(f'<text x="{left - 6}" y="{y(value) + 4}" text-anchor="end" opacity=".7">{value:.5g}</text>')
    parts += [f'<text x="{x(step)}" y="188" text-anchor="middle" opacity=".7">{step:.0f}</text>' for step in steps]
    for (label, curve), colour, end in zip(curves.items(), _COLOURS, (right - 68, right), strict=True):
        line = " ".join(f"{x(step)},{y(value)}" for step, value in curve)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.6"/>')
        if len(curve) <= 20:
            parts += [f'<circle cx="{x(step)}" cy="{y(value)}" r="2.2" fill="{colour}"/>' for step, value in curve]
        if all(curves.values()):
            parts.append(f'<text x="{end}" y="16" text-anchor="end" fill="{colour}">{label}</text>')
    return (
        f'<svg viewBox="0 0 380 196" role="img" aria-label="{title} by step" fill="currentColor" '
        f'style="width:380px;max-width:100%;font:11px sans-serif">{"".join(parts)}</svg>'
    )


def _charts(history: Sequence[Entry], names: Sequence[str] = ()) -> str:
    if not names:  # The loss of GRPO says nothing.
        has_rewards = any("reward" in entry for entry in history)
        names = [name for name in _PLOTTED if name != "loss" or not has_rewards]
    return f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(_chart(history, one) for one in names)}</div>'


def _last_steps(history: Sequence[Entry]) -> str:
    by_step: dict[float, Entry] = {}
    for entry in history[-2 * _TABLE_ROWS :]:
        by_step.setdefault(entry["step"], {}).update(entry)
    rows = list(by_step.values())[-_TABLE_ROWS:]
    logged = dict.fromkeys(name for row in rows for name in row)
    titles = {name: title for name, title in _TITLES.items() if name in logged}
    titles |= {name: name.split("/")[1] for name in logged if name.startswith("rewards/") and name.endswith("/mean")}
    cells = [[int(row["step"]), *(f"{row[name]:.4f}" if name in row else "" for name in titles)] for row in rows]
    return table(["Step", *titles.values()], cells) if rows else ""


@dataclass
class Progress:
    """A run so far: a bar, plots, and a table of the last steps."""

    history: list[Entry] = field(default_factory=list)
    report: StepReport | None = None
    has_ended: bool = False
    began_at: float = field(default_factory=time.monotonic)

    def __repr__(self) -> str:
        if (report := self.report) is None:
            return "Before step 1"
        parts = [f"Step {report.step:,} of {report.total_steps:,}", f"epoch {report.epoch:.2f}"]
        parts += [f"{report.tokens_per_second:,.0f} tokens/s", format_duration(time.monotonic() - self.began_at)]
        if not self.has_ended:
            parts[-1] += f" gone, {format_duration(report.seconds_left)} left"
        elif report.step < report.total_steps:
            parts.append("stopped")
        return " · ".join(parts)

    def _repr_html_(self) -> str:
        done, whole = (self.report.step, self.report.total_steps) if self.report else (0, 1)
        bar = f'<progress value="{done}" max="{whole}" style="width:260px;margin-right:10px;vertical-align:middle">'
        return f'<div style="margin:6px 0">{bar}</progress>{self!r}</div>{_charts(self.history)}' + _last_steps(
            self.history
        )


@dataclass(frozen=True)
class Plot:
    """A notebook draws it. Elsewhere, `save` it and open the file."""

    history: Sequence[Entry]
    names: Sequence[str]

    def __post_init__(self) -> None:
        logged = {name.removeprefix("eval_") for entry in self.history for name in entry} - {"step"}
        if unknown := [name for name in self.names if name not in logged]:
            raise InputError(f"the log has no `{unknown[0]}`; choose among {', '.join(sorted(logged)) or 'nothing'}")

    def __repr__(self) -> str:
        return f"<Plot of {len(self.history):,} log entries; show it in a notebook, or `save` it>"

    def _repr_html_(self) -> str:
        return _charts(self.history, self.names)

    def save(self, file: PathLike) -> None:
        Path(file).write_text(f'<!doctype html><meta charset="utf-8">{self._repr_html_()}\n', encoding="utf-8")


def read_history(folder: PathLike) -> list[Entry]:
    file = Path(folder, "trainer_state.json")
    try:
        history = json.loads(file.read_bytes())["log_history"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file}: holds no log ({error}); name a run's output folder or a checkpoint") from None
    if not isinstance(history, list) or not all(isinstance(one, Mapping) and "step" in one for one in history):
        raise InputError(f"{file}: `log_history` must be a list of entries, each with its `step`")
    return [{name: value for name, value in one.items() if isinstance(value, int | float)} for one in history]


def plot(folder: PathLike, *names: str) -> Plot:
    """Figures of the run in an output folder, by step: the usual ones, or those with these names in its log."""
    return Plot(read_history(folder), names)
