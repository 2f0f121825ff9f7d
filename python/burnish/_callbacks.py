"""What the C++ library tells while it runs, and what it can be asked."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping

from ._functions import Function, Functions
from ._native import Evaluation, Request, StepReport, TrainResult


class Callback:
    """Override any of these. To ask for a checkpoint or a stop, return a Request."""

    def on_step(self, report: StepReport) -> Request | None:
        return None

    def on_evaluation(self, step: int, evaluation: Evaluation) -> Request | None:
        return None

    def on_notice(self, text: str) -> None:
        """Something that you may not expect."""

    def on_status(self, text: str) -> None:
        """What was found or decided."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C has stopped a run, which has saved."""

    def __init__(self, result: TrainResult) -> None:
        saved = result.checkpoint if result.interrupted else result.output_dir
        super().__init__(f"stopped after step {result.steps}; " + (f"saved {saved}" if saved else "nothing to save"))
        self.result = result


class Observer:
    """Called by the library. Once training has begun, an exception or a signal waits until the run has saved."""

    def __init__(self, callbacks: Iterable[Callback], functions: Mapping[str, Function] | None = None) -> None:
        self.call_function = Functions(functions).answer
        self._callbacks = list(callbacks)
        for callback in self._callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"{callback!r} is not an instance of burnish.Callback")
        self._is_training = False
        self._request = Request.NONE
        self._error: BaseException | None = None
        self._signal: int | None = None

    def tell(self, event: str, *facts: object) -> None:
        for callback in self._callbacks:
            try:
                self._ask(getattr(callback, event)(*facts))
            except BaseException as error:
                if not self._is_training:
                    raise
                self._error = self._error or error
                self._ask(Request.SAVE_AND_STOP)

    def take_request(self) -> Request:
        self._is_training = True
        request, self._request = self._request, Request.NONE
        return Request.SAVE_AND_STOP if self._signal else request

    def train(self, run: Callable[[], TrainResult]) -> TrainResult:
        with self._catching_signals():
            result = run()
        if self._error:
            raise self._error
        if self._signal == signal.SIGINT:
            raise Interrupted(result)
        if self._signal:
            sys.exit(128 + self._signal)
        return result

    def _ask(self, request: object) -> None:
        if request is None:
            return
        if not isinstance(request, Request):
            raise TypeError(f"a callback returned {request!r}, but may return only a burnish.Request or None")
        self._request = max(self._request, request, key=lambda one: one.value)

    def _on_signal(self, number: int, _frame: object) -> None:
        if not self._is_training:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        self._signal = self._signal or number

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """A handler of the program's own stays."""
        with contextlib.ExitStack() as stack:
            for number, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, signal.SIG_DFL)):
                if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == usual:
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            yield
