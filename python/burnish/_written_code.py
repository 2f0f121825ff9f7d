"""For rewards that run code which the model wrote. These catch mistakes and cheating. They are no sandbox."""

import ast
import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ._errors import InputError
from ._functions import Function, within

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BARRED_BUILTINS = {"breakpoint", "compile", "eval", "exec", "exit", "help", "input", "open", "quit"}
_COMPUTING_MODULES = frozenset(
    {"__future__", "array", "bisect", "cmath", "collections", "copy", "decimal", "enum", "fractions", "functools"}
    | {"heapq", "itertools", "json", "math", "numbers", "operator", "random", "re", "statistics", "string", "typing"}
)


def execute_with_time_limit(seconds: float) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A decorator: the function raises TimeoutError if it takes longer."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def limited(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            def work() -> list[Result] | Exception:
                try:
                    return [function(*values, **keywords)]
                except Exception as error:
                    return error

            outcome = within(seconds, work)
            if outcome is None:
                raise TimeoutError(f"it took more than {seconds} s")
            if isinstance(outcome, Exception):
                raise outcome
            return outcome[0]

        return limited

    return decorate


def check_python_modules(code: str) -> tuple[bool, dict[str, Any]]:
    """Whether the code parses and imports only the standard library; and its imports, with any `error`."""
    report: dict[str, Any] = {"stdlib": [], "non_stdlib": [], "relative_imports": 0}
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return False, report | {"error": f"{type(error).__name__}: {error}"}
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    origins = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [node.module for node in origins if node.module and not node.level]
    for name in sorted({name.partition(".")[0] for name in names}):
        report["stdlib" if name in sys.stdlib_module_names else "non_stdlib"].append(name)
    report["relative_imports"] = sum(node.level > 0 for node in origins)
    return not report["non_stdlib"], report


def _import_for_computing(name: str, *place: Any, **keywords: Any) -> Any:
    if name.partition(".")[0] not in _COMPUTING_MODULES:
        raise ImportError(f"this function may not import `{name}`")
    return __import__(name, *place, **keywords)


def create_locked_down_function(function: str) -> Function:
    """The first function that this code defines, without your variables, `open`, or modules that reach outside."""
    tree = ast.parse(function)
    name = next((node.name for node in tree.body if isinstance(node, ast.FunctionDef)), None)
    if name is None:
        raise InputError("the code defines no function")
    allowed = {key: value for key, value in vars(builtins).items() if key not in _BARRED_BUILTINS}
    space: dict[str, Any] = {"__builtins__": allowed | {"__import__": _import_for_computing}, "__name__": "written"}
    exec(compile(tree, "<written code>", "exec"), space)
    made: Function = space[name]
    return made
