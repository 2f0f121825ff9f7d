"""transformers' callbacks, on the library's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._callbacks import Callback
from .._errors import InputError
from .._log import evaluation_entry, step_entry
from .._native import Evaluation, Request, StepReport
from .._pages import Entry

_EVENTS = ("on_train_begin", "on_step_end", "on_log", "on_evaluate", "on_epoch_end", "on_train_end")


@dataclass
class TrainerState:
    global_step: int = 0
    max_steps: int = 0
    epoch: float = 0.0
    log_history: list[Entry] = field(default_factory=list)
    is_world_process_zero: bool = True  # Only that rank's callbacks hear a run.
    is_local_process_zero: bool = True


@dataclass(slots=True)
class TrainerControl:
    should_training_stop: bool = False
    should_save: bool = False


class TrainerCallback:
    """Define any of on_train_begin, on_step_end, on_log, on_evaluate, on_epoch_end and on_train_end.

    Each gets `args`, `state` and `control`, and as keywords `model`, `processing_class`, and `logs` or `metrics`.
    """


@dataclass(frozen=True)
class EarlyStoppingCallback(TrainerCallback):
    """Ends the run with its best weights after so many evaluations without a new best."""

    early_stopping_patience: int = 1
    early_stopping_threshold: float = 0.0

    def __post_init__(self) -> None:
        if self.early_stopping_threshold:
            raise InputError("`early_stopping_threshold` is not supported: any improvement counts; leave it out")


def check_events(callback: object) -> None:
    """transformers' own base class defines them all, and does nothing in any."""
    for kind in type(callback).__mro__:
        unknown = [name for name in vars(kind) if name.startswith("on_") and name not in _EVENTS]
        if unknown and kind.__name__ != "TrainerCallback":
            raise InputError(f"{kind.__name__} has `{unknown[0]}`, which is never called; use {', '.join(_EVENTS)}")


class Events(Callback):
    """Keeps a trainer's state, and tells its callbacks."""

    def __init__(
        self, callbacks: Iterable[object], args: object, state: TrainerState, context: Mapping[str, Any]
    ) -> None:
        self._callbacks = list(callbacks)
        self._args = args
        self._state = state
        self._context = context
        self._control = TrainerControl()

    def tell(self, event: str, **facts: object) -> None:
        for callback in self._callbacks:
            if method := getattr(callback, event, None):
                method(self._args, self._state, self._control, **self._context, **facts)

    def on_step(self, report: StepReport) -> Request | None:
        state = self._state
        ends_epoch = int(report.epoch) > int(state.epoch) or report.step == report.total_steps
        state.global_step, state.max_steps, state.epoch = report.step, report.total_steps, report.epoch
        self.tell("on_step_end")
        if report.logged:
            state.log_history.append(step_entry(report))
            self.tell("on_log", logs=state.log_history[-1])
        if ends_epoch:
            self.tell("on_epoch_end")
        return self._request()

    def on_evaluation(self, step: int, evaluation: Evaluation) -> Request | None:
        entry = evaluation_entry(step, evaluation) | {"epoch": self._state.epoch}
        self._state.log_history.append(entry)
        self.tell("on_log", logs=entry)
        self.tell("on_evaluate", metrics=entry)
        return self._request()

    def _request(self) -> Request | None:
        saves, self._control.should_save = self._control.should_save, False
        if self._control.should_training_stop:
            return Request.SAVE_AND_STOP
        return Request.SAVE if saves else None
