"""Runs the Python functions that a config names: rewards, transforms of data sets, tools, and rollouts.

The library asks in JSON, as include/burnish/observer.h describes. The package answers in its own process. The program
carries a copy of this file and runs it as a child process, so it imports only the standard library.
"""

import asyncio
import contextlib
import importlib
import inspect
import json
import math
import operator
import os
import queue
import re
import signal
import socket
import sys
import threading
import time
import traceback
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Function = Callable[..., Any]
Message = dict[str, Any]
Result = typing.TypeVar("Result")

_LONGEST_PROBLEM = 1000
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_SAMPLING = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_OF_EPISODE = ("prompt_ids", "completion_ids", "env_mask", "logprobs")


class _Refusal(Exception):
    """Its text goes to the user as it is, after the function's name."""


class _Timeout(BaseException):
    """Not an Exception, so that the function does not catch it by mistake."""


class _Settings(dict[str, Any]):
    """As Axolotl's config: keys are attributes too, and missing ones are None."""

    def __missing__(self, key: str) -> None:
        return None

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return self[key]


class _LazyTokenizer:
    """Most transforms declare a tokenizer and never use it, and those need no transformers."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._loaded: Any = None

    def __getattr__(self, name: str) -> Any:
        if self._loaded is None:
            self._loaded = importlib.import_module("transformers").AutoTokenizer.from_pretrained(self._folder)
        return getattr(self._loaded, name)

    def __call__(self, *texts: Any, **options: Any) -> Any:
        return self.__getattr__("__call__")(*texts, **options)


def _problem_of(error: BaseException) -> str:
    if isinstance(error, _Refusal):
        return str(error)
    own_file = _problem_of.__code__.co_filename
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename != own_file]
    frames = [one for one in frames if not one.filename.startswith("<") and "importlib" not in one.filename]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"raised {type(error).__name__}{place} ({str(error)[:_LONGEST_PROBLEM]})"


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or abs(number) > 1e30:
        raise _Refusal(f"gave {repr(value)[:_LONGEST_PROBLEM]}, where a finite number or None belongs")
    return number


def _call_with(function: Function, /, *values: Any, **offered: Any) -> Any:
    """With those keywords that it takes."""
    parameters = inspect.signature(function).parameters
    if not any(one.kind == one.VAR_KEYWORD for one in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    return function(*values, **offered)


def _schema_of_type(hint: Any) -> Message:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return _schema_of_type(type(arguments[0])) | {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        others = [one for one in arguments if one is not type(None)]
        names = [_schema_of_type(one)["type"] for one in others]
        schema = _schema_of_type(others[0]) if len(others) == 1 else {"type": sorted(names)}
        return schema | ({"nullable": True} if len(others) < len(arguments) else {})
    schema = {"type": _JSON_TYPES.get(origin or hint, "object")}
    return schema | ({"items": _schema_of_type(arguments[0])} if origin is list and arguments else {})


def schema_of(function: Function) -> Message:
    """OpenAI's, from the type hints and a docstring in Google's style."""
    summary, *sections = re.split(r"^(Args|Returns|Raises):\s*$", inspect.getdoc(function) or "", flags=re.M)
    arguments = dict(zip(sections[::2], sections[1::2], strict=True)).get("Args", "")
    pieces = re.split(r"^\s*(\w+)(?: \(.*?\))?:", arguments, flags=re.M)[1:]
    texts = {name: " ".join(text.split()) for name, text in zip(pieces[::2], pieces[1::2], strict=True)}
    hints = typing.get_type_hints(function)
    properties, required = {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in hints:
            raise _Refusal(f"has no type hint for `{name}`, and the model must be told its type")
        properties[name] = _schema_of_type(hints[name]) | ({"description": texts[name]} if name in texts else {})
        required += [name] if parameter.default is parameter.empty else []
    parameters = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    described = {"name": function.__name__, "description": summary.strip(), "parameters": parameters}
    return {"type": "function", "function": described}


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _prompt_of(prompt: Any, as_chat: bool | None) -> Message:
    if not isinstance(prompt, str) and not _is_list(prompt):
        raise ValueError(f"a prompt must be a text, messages or token ids, but is a {type(prompt).__name__}")
    is_chat = len(prompt) > 0 and isinstance(prompt[0], Mapping)
    if as_chat not in (None, is_chat):
        raise ValueError(f"`as_chat` is {as_chat}, but the prompt is {'a' if is_chat else 'no'} chat; leave it out")
    contents = [one.get("content") for one in prompt] if is_chat else []
    if any(part.get("type") != "text" for parts in contents if _is_list(parts) for part in parts):
        raise ValueError("a message has a part that is no text, but episodes have only text; remove it")
    return {"messages" if is_chat else "text" if isinstance(prompt, str) else "ids": prompt}


def _episode_of(cells: Message, vocabulary: int) -> Message:
    """With log-probabilities for the trained tokens alone, or with none if one of those is unknown."""
    episode = {}
    for name in ("prompt_ids", "completion_ids"):
        try:
            episode[name] = ids = list(map(operator.index, cells[name]))
        except TypeError:
            raise _Refusal(f"gave `{name}` that are not a list of token ids for each prompt") from None
        if wrong := [token for token in ids if not 0 <= token < vocabulary]:
            raise _Refusal(f"gave {wrong[0]} in `{name}`, which is no token of this model")
    if not episode["prompt_ids"]:
        raise _Refusal("gave empty `prompt_ids`, but a completion needs a token to follow")
    count = len(episode["completion_ids"])
    for name in ("env_mask", "logprobs"):
        if name in cells and not (_is_list(cells[name]) and len(cells[name]) == count):
            raise _Refusal(f"gave `{name}` without one value for each of an episode's {count} `completion_ids`")
    mask = list(cells.get("env_mask", [1] * count))
    if any(flag not in (0, 1) for flag in mask):
        raise _Refusal("gave an `env_mask` with other values than 1, for the model's tokens, and 0")
    values = [value for value, is_own in zip(cells.get("logprobs", [None] * count), mask, strict=True) if is_own]
    try:
        known = list(map(_finite, values))
    except _Refusal:  # They serve only the log.
        known = []
    return episode | {"env_mask": list(map(bool, mask)), "logprobs": known}


class Play:
    """One call of a rollout function, which gets this as its trainer.

    It runs on a thread of its own, so that it can wait for the model while the library's request is answered.
    """

    def __init__(self, function: Function, request: Message) -> None:
        self.processing_class = _LazyTokenizer(request["tokenizer"])
        self.num_generations = request["num_generations"]
        self.state = types.SimpleNamespace(**request["state"])
        self.extras: dict[str, list[Any]] = {}  # What else the function returned, with a cell for each episode.
        self._replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._samples: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._turn = threading.Lock()  # The function may have threads too.
        self._start = threading.Thread(target=self._run, args=(function, request), daemon=True).start

    def generate_rollout_completions(
        self, prompts: Sequence[Any], generation_overrides: Mapping[str, Any] | None = None, as_chat: bool | None = None
    ) -> list[Message]:
        """For each text, chat or list of ids: its `prompt_ids`, `completion_ids`, `logprobs` and `text`."""
        changes = {name: value for name, value in (generation_overrides or {}).items() if name != "logprobs"}
        if changes.pop("n", 1) != 1:
            raise ValueError("`n` of `generation_overrides` must be 1; repeat the prompt")
        if unknown := set(changes) - set(_SAMPLING):
            raise ValueError(f"`generation_overrides` has `{min(unknown)}`, but takes only {', '.join(_SAMPLING)}")
        if isinstance(prompts, str):
            raise ValueError("`prompts` must be a list; put a single one in a list")
        wanted = {"prompts": [_prompt_of(prompt, as_chat) for prompt in prompts], "changes": changes}
        with self._turn:
            self._replies.put({"wanted": wanted})
            if (sampled := self._samples.get()) is None:
                self.end()  # For whoever asks next.
                raise RuntimeError("the model writes for a rollout function only until that returns, or the run ends")
        if "refusal" in sampled:
            raise ValueError(sampled["refusal"])
        results: list[Message] = sampled["results"]
        return results

    def reply_after(self, sampled: Message | None) -> Message:
        """Lets the function begin or go on, until it wants the model again or has returned."""
        try:
            self._start() if sampled is None else self._samples.put(sampled)
            return self._replies.get()
        except BaseException:  # Its time is up.
            self.end()
            raise

    def end(self) -> None:
        self._samples.put(None)

    def _run(self, function: Function, request: Message) -> None:
        try:
            count = len(request["prompts"])
            result = function(request["prompts"], self)
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            reply: Message = {"episodes": self._episodes_of(result, count, request["vocabulary"])}
        except BaseException as error:
            reply = {"problem": _problem_of(error)}
        self.end()
        self._replies.put(reply)

    def _episodes_of(self, result: Any, count: int, vocabulary: int) -> list[Message]:
        if not isinstance(result, Mapping) or any(result.get(name) is None for name in _OF_EPISODE[:2]):
            raise _Refusal("must return a dict with `prompt_ids` and `completion_ids`")
        columns = {name: value if _is_list(value) else [value] * count for name, value in result.items()}
        for name, cells in columns.items():
            if len(cells) != count:
                raise _Refusal(f"gave {len(cells)} `{name}` for {count} prompts, where one for each belongs")
        self.extras = {name: list(cells) for name, cells in columns.items() if name not in _OF_EPISODE}
        given = [name for name in _OF_EPISODE if result.get(name) is not None]
        return [_episode_of({name: columns[name][i] for name in given}, vocabulary) for i in range(count)]


class Functions:
    """`given` ones are known by their names, and the others are imported."""

    def __init__(self, given: Mapping[str, Function] | None = None) -> None:
        self._known = dict(given or {})
        self._transforms: dict[str, tuple[Function, list[str], _LazyTokenizer]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._play: Play | None = None

    def answer(self, text: str, *, keeps_time: bool = True) -> str:
        request = json.loads(text)

        def work() -> str:
            try:
                reply = getattr(self, "_" + request["kind"])(request)
                return json.dumps(reply, default=_plain, ensure_ascii=False, allow_nan=False)
            except (Exception, SystemExit) as error:
                return json.dumps({"problem": _problem_of(error)}, ensure_ascii=False)

        reply = within(request["seconds"], work) if keeps_time else work()
        return json.dumps({"timed_out": True}) if reply is None else reply.encode(errors="replace").decode()

    def _load(self, request: Message) -> Message:
        name = request["names"][0]
        if name not in self._known:
            module, _, attribute = name.rpartition(".")
            if "" not in sys.path and os.getcwd() not in sys.path:
                sys.path.insert(0, os.getcwd())
            importlib.invalidate_caches()
            try:
                function = getattr(importlib.import_module(module), attribute, None)
            except ModuleNotFoundError as error:
                raise _Refusal(f"needs the module `{error.name}`, which {sys.executable} does not find") from None
            if not callable(function):
                raise _Refusal(f"is not a function of the module `{module}`")
            self._known[name] = function
        return {}

    def _settled(self, values: list[Any]) -> list[Any]:
        """Awaits the coroutines among them together. What one raises takes its place."""

        async def settle(value: Any) -> Any:
            return await value if inspect.isawaitable(value) else value

        async def settle_all() -> list[Any]:
            return await asyncio.gather(*map(settle, values), return_exceptions=True)

        if not any(map(inspect.isawaitable, values)):
            return values
        if self._loop is None:  # On a thread of its own, since a notebook's already runs a loop.
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return asyncio.run_coroutine_threadsafe(settle_all(), self._loop).result()

    def _reward(self, request: Message) -> Message:
        metrics: dict[str, list[float]] = {}
        extras: dict[str, list[str]] = {}

        def log_metric(name: str, value: Any) -> None:
            with contextlib.suppress(_Refusal):  # Such as the mean of nothing, which must not end a run.
                number = _finite(value)
                metrics.setdefault(str(name), []).append(number)

        count = len(request["arguments"]["completions"])
        played = {}
        if (first := request.get("first_episode")) is not None:
            if self._play is None:  # This process has replaced the one that played them.
                return {"cut_short": True, "problem": "was cut short"}
            played = {name: cells[first : first + count] for name, cells in self._play.extras.items()}
        own = {name: request["arguments"][name] for name in ("prompts", "completions")}
        keywords = (
            request["arguments"]
            | played
            | own
            | {
                "trainer_state": types.SimpleNamespace(**request["state"]),
                "log_metric": log_metric,
                "log_extra": lambda name, values: extras.setdefault(str(name), []).extend(map(str, values)),
            }
        )
        [rewards] = self._settled([_call_with(self._known[request["names"][0]], **keywords)])
        if isinstance(rewards, BaseException):
            raise rewards
        if not hasattr(rewards, "__len__") or len(rewards) != count:
            raise _Refusal(f"gave {repr(rewards)[:_LONGEST_PROBLEM]}, where a list of {count} rewards belongs")
        means = {name: sum(values) / len(values) for name, values in metrics.items()}
        return {"rewards": [one if one is None else _finite(one) for one in rewards], "means": means, "extras": extras}

    def _roll_out(self, request: Message) -> Message:
        self._play = Play(self._known[request["names"][0]], request)
        return self._play.reply_after(None)

    def _go_on(self, request: Message) -> Message:
        assert self._play is not None
        return self._play.reply_after(request)

    def _abandon(self, request: Message) -> Message:
        if self._play is not None:
            self._play.end()
        return {}

    def _transform(self, request: Message) -> Message:
        key = f"{request['names'][0]} {request['index']}"
        if key not in self._transforms:
            settings = json.loads(json.dumps(request["config"]), object_hook=_Settings)
            made = _call_with(self._known[request["names"][0]], settings, dataset_idx=request["index"])
            function, options = made if isinstance(made, tuple) else (made, {})
            if not callable(function):
                raise _Refusal("must take the config, and return a function of a row")
            if unknown := set(options) - {"remove_columns", "num_proc", "desc", "load_from_cache_file"}:
                raise _Refusal(f"returned the option `{min(unknown)}`, but only `remove_columns` is supported")
            removed = options.get("remove_columns") or []
            removed = [removed] if isinstance(removed, str) else removed
            self._transforms[key] = function, removed, _LazyTokenizer(request["tokenizer"])
        function, removed, tokenizer = self._transforms[key]
        extra = {"tokenizer": tokenizer} if "tokenizer" in inspect.signature(function).parameters else {}
        rows: list[Message] = []
        for row in request["rows"]:
            try:
                changes = function(row, **extra)
                if not isinstance(changes, Mapping):
                    raise _Refusal(f"gave a {type(changes).__name__}, where a dict of columns belongs")
            except Exception as error:
                return {"problem": _problem_of(error), "row": len(rows)}
            rows.append({name: cell for name, cell in row.items() if name not in removed} | dict(changes))
        return {"rows": rows}

    def _describe(self, request: Message) -> Message:
        return schema_of(self._known[request["names"][0]])

    def _call(self, request: Message) -> Message:
        def attempt(name: str, arguments: Message) -> Any:
            try:
                return self._known[name](**arguments)
            except Exception as error:
                return error

        results = self._settled(list(map(attempt, request["names"], request["arguments"])))
        failed = [isinstance(one, BaseException) for one in results]
        texts = [str({"error": str(one)} if bad else one) for one, bad in zip(results, failed, strict=True)]
        return {"texts": texts, "failed": failed}


def within(seconds: float, work: Callable[[], Result]) -> Result | None:
    """None if it takes longer. On the main thread a signal interrupts it, and SIGALRM stays the function's own."""
    if threading.current_thread() is not threading.main_thread():
        results: list[Result] = []
        worker = threading.Thread(target=lambda: results.append(work()), daemon=True)
        worker.start()
        worker.join(seconds)
        return results[0] if results else None

    is_working = True
    is_late = False
    has_ended = threading.Event()

    def interrupt(_number: int, _frame: object) -> None:
        nonlocal is_late
        if is_working:
            is_late = True
            raise _Timeout

    def keep_time(thread: int) -> None:
        has_ended.wait(seconds)
        while not has_ended.is_set():  # A bare `except:` may swallow the first.
            signal.pthread_kill(thread, signal.SIGRTMAX)
            has_ended.wait(0.1)

    timer = threading.Thread(target=keep_time, args=(threading.get_ident(),))
    earlier = signal.signal(signal.SIGRTMAX, interrupt)
    timer.start()
    try:
        reply = work()
        is_working = False
        return None if is_late else reply
    except _Timeout:
        return None
    finally:
        is_working = False
        has_ended.set()
        timer.join()
        signal.signal(signal.SIGRTMAX, earlier or signal.SIG_DFL)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def _serve(address: str) -> None:
    """Answers a line with a line. The program keeps the time, and kills this process when it is up."""
    os.setsid()  # Ctrl-C is for Burnish, which then finishes its step.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # A command's output is its own.
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    functions = Functions()
    with socket.socket(socket.AF_UNIX) as program, contextlib.suppress(ConnectionError):
        program.connect("\0" + address)
        for line in program.makefile("rb"):
            reply = functions.answer(line.decode(), keeps_time=False)
            sys.stdout.flush()
            program.sendall(reply.encode() + b"\n")


if __name__ == "__main__":
    _serve(sys.argv[1])
