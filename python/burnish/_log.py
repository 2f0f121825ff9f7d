"""What the user is shown of a command: lines in a terminal, and a page that grows in a notebook."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

from ._callbacks import Callback
from ._native import Evaluation, StepReport, describe_evaluation
from ._pages import Entry, Progress

_SECONDS_BETWEEN_DRAWINGS = 0.5


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


def log(line: str) -> None:
    with contextlib.suppress(OSError):  # A closed log is no reason to lose a run.
        print(line, file=sys.stdout if in_notebook() else sys.stderr, flush=True)  # A notebook paints errors red.


def note(text: str) -> None:
    log(f"note: {text}")


def step_entry(report: StepReport) -> Entry:
    """As in trainer_state.json, like the next."""
    own = {"loss": report.loss, "grad_norm": report.gradient_norm, "learning_rate": report.learning_rate}
    return {"step": report.step, "epoch": report.epoch} | own | report.metrics


def evaluation_entry(step: int, evaluation: Evaluation) -> Entry:
    metrics = {"loss": evaluation.loss} | evaluation.metrics
    return {"step": step} | {f"eval_{name}": value for name, value in metrics.items()}


class Log(Callback):
    """The program's log, with each notice once. `reword` puts a message into the caller's terms."""

    def __init__(self, verbose: bool, reword: Callable[[str], str] = str) -> None:
        self._verbose = verbose
        self._reword = reword
        self._notices: set[str] = set()

    def on_step(self, report: StepReport) -> None:
        if report.logged:
            self.on_status(str(report))

    def on_evaluation(self, step: int, evaluation: Evaluation) -> None:
        self.on_status(describe_evaluation(step, evaluation))

    def on_notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            note(self._reword(text))

    def on_status(self, text: str) -> None:
        if self._verbose:
            log(self._reword(text))

    def close(self) -> None:
        """The run has ended, in whatever way."""


class NotebookLog(Log):
    """Steps and evaluations go to one output that is drawn anew. It needs no widgets, so a saved notebook keeps it."""

    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__(verbose=True, reword=reword)
        self._progress = Progress()
        self._output: Any = None
        self._drawn_at = 0.0

    def on_step(self, report: StepReport) -> None:
        self._progress.report = report
        if report.logged:
            self._progress.history.append(step_entry(report))
        if self._output is None or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self._draw()

    def on_evaluation(self, step: int, evaluation: Evaluation) -> None:
        self._progress.history.append(evaluation_entry(step, evaluation))
        self._draw()

    def close(self) -> None:
        self._progress.has_ended = True
        if self._output is not None:
            self._draw()

    def _draw(self) -> None:
        if self._output is None:
            self._output = sys.modules["IPython"].display.display(self._progress, display_id=True)
        else:
            self._output.update(self._progress)
        self._drawn_at = time.monotonic()


def log_of_run(verbose: bool, reword: Callable[[str], str] = str) -> contextlib.closing[Log]:
    return contextlib.closing(NotebookLog(reword) if verbose and in_notebook() else Log(verbose, reword))
