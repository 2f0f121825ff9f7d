"""The exceptions that the C++ library's errors become."""

from ._native import ErrorCode, raise_errors_as


class Error(RuntimeError):
    """Anything that stops a call. `place` and `remedy` may be empty."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.place = ""
        self.problem = message
        self.remedy = ""
        self.code = ErrorCode.OTHER


class InputError(Error, ValueError):
    """The config, the data or the model is wrong."""


raise_errors_as(Error, InputError)
