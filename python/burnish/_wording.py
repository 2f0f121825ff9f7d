"""The library speaks of config keys. A script that gave other names is answered in those."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ._errors import Error


def _place_of_row(found: re.Match[str]) -> str:
    """Rows reach the library through a temporary file."""
    return ("eval_dataset" if found[1] else "train_dataset") + (f", row {found[2]}" if found[2] else "")


@dataclass(frozen=True)
class Wording:
    place: str  # What the settings were given to, such as SFTConfig.
    names: Mapping[str, str]  # The caller's, by config key.

    def __call__(self, text: str) -> str:
        for key, name in self.names.items():
            text = re.sub(rf"(?<=`){re.escape(key)}(?=[`:])|(?<=\n  ){re.escape(key)}(?=:)", name, text)
        text = re.sub(r"[^\s(]*/burnish-\w+/(eval_)?data\.jsonl(?::(\d+))?", _place_of_row, text)
        text = re.sub(
            r"(?<=the adapter) in \S*\.burnish-\w+/saved,", "", text
        )  # The same for a model that is exported.
        return re.sub(r"^ *(keyword|config)(:\d+)?(?=: | has settings)", self.place, text, flags=re.MULTILINE)

    @contextlib.contextmanager
    def of_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.args = (self(str(error)),)
            error.place = self(error.place + ": ").removesuffix(": ")
            error.problem, error.remedy = self(error.problem), self(error.remedy)
            raise
