"""Token ids as NumPy arrays, which also answer the calls that scripts make on torch's tensors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError
from ._images import images_of_texts
from ._native import PreparedImage

Ids = NDArray[np.int32]
Batch = Mapping[str, Any] | Iterable[Mapping[str, Any]]


class Tensor(np.ndarray[Any, np.dtype[np.int32]]):
    """It stays in the host's memory wherever it is sent: a model takes its input from there."""

    def to(self, device: object = None, **_placement: object) -> "Tensor":
        return self

    def cuda(self, device: object = None) -> "Tensor":
        return self

    def cpu(self) -> "Tensor":
        return self

    def numpy(self) -> Ids:
        return np.asarray(self)

    def __repr__(self) -> str:
        return repr(self.numpy())


class BatchEncoding(dict[str, Any]):
    """`input_ids`, `attention_mask` and any `pixel_values`, as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def to(self, device: object = None, dtype: object = None, **_placement: object) -> "BatchEncoding":
        return self


def on_host(values: Any) -> ArrayLike:
    """A torch tensor may lie on a GPU."""
    return values.cpu() if hasattr(values, "cpu") else values  # type: ignore[no-any-return]


def as_ids(values: ArrayLike, name: str) -> Ids:
    """Refuses what a cast would change."""
    try:
        given = np.asarray(on_host(values))
    except ValueError:
        raise InputError(f"`{name}` has rows of different lengths; tokenise them with `padding=True`") from None
    if given.size and (given.dtype.kind not in "iu" or not np.array_equal(given, given.astype(np.int32))):
        raise InputError(f"`{name}` must hold token ids, which are whole numbers of 32 bits")
    return given.astype(np.int32)


def as_text_ids(values: ArrayLike, name: str) -> list[int]:
    ids = as_ids(values, name)
    if ids.ndim != 1:
        raise InputError(f"`{name}` must be one text's tokens, but has shape {ids.shape}")
    return [int(token) for token in ids]


def padded(rows: Sequence[Sequence[int]], width: int, filler: int, side: str) -> Tensor:
    """[rows, width]."""
    table = np.full((len(rows), width), filler, np.int32)
    for line, row in zip(table, rows, strict=True):
        first = width - len(row) if side == "left" else 0
        line[first : first + len(row)] = row
    return table.view(Tensor)


def samples_of(batch: Batch) -> list[tuple[list[int], list[int], list[PreparedImage]]]:
    """A mapping holds one sample, or a row for each. What `attention_mask` hides is left out."""
    samples = []
    for given in [batch] if isinstance(batch, Mapping) else batch:
        if unknown := set(given) - {"input_ids", "labels", "attention_mask", "pixel_values"}:
            raise InputError(f"a sample has `{min(unknown)}`; to tokenise rows, use tokenizer.encode_rows")
        if "input_ids" not in given:
            raise InputError("a sample lacks `input_ids`")
        ids = np.atleast_2d(as_ids(given["input_ids"], "input_ids"))
        labels = np.atleast_2d(as_ids(given.get("labels", ids), "labels"))
        mask = np.atleast_2d(np.asarray(on_host(given.get("attention_mask", np.ones_like(ids))), bool))
        if ids.ndim != 2 or not ids.shape == labels.shape == mask.shape:
            raise InputError(
                f"`input_ids`, `labels` and `attention_mask` have shapes {ids.shape}, {labels.shape} and {mask.shape}, "
                "but must have the same one, of one or two dimensions"
            )
        texts = [ids[row][kept].tolist() for row, kept in enumerate(mask)]
        images = images_of_texts(texts, given.get("pixel_values"))
        samples += [(texts[row], labels[row][kept].tolist(), images[row]) for row, kept in enumerate(mask)]
    return samples
