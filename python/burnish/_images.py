"""Images as scripts hold them, on their way to the library, which reads only files."""

import base64
import functools
import hashlib
import importlib
import io
import os
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._functions import Function

_COLUMNS = ("images", "image")
# A data URI, a URL, the start of a file in Base64, or its name.
_IMAGE_TEXT = r"^(data:image/|https?:|file:|iVBORw0KGg|/9j/|UklGR)|(?i:\.(jpe?g|png|webp|gif|bmp|tiff?|avif|heic))$"
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_STARTS = {"png": re.escape(_PNG_SIGNATURE), "jpeg": b"\xff\xd8\xff", "webp": b"RIFF....WEBP"}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class PixelValues(list[_native.PreparedImage]):
    """A batch's images, in order. They stay files until a model reads them, wherever they are sent."""

    def to(self, *_place: object, **_placement: object) -> "PixelValues":
        return self


def _kind_of(content: bytes) -> str | None:
    return next((kind for kind, start in _STARTS.items() if re.match(start, content, re.DOTALL)), None)


def _png_of_pillow(image: Any) -> bytes:
    upright = importlib.import_module("PIL.ImageOps").exif_transpose(image)
    if upright.mode not in _PNG_MODES:
        upright = upright.convert("RGBA" if upright.mode in ("PA", "RGBa") else "RGB")
    upright.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def _png_of_array(pixels: np.ndarray[Any, Any]) -> bytes:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise InputError(
            f"an image is an array of {pixels.dtype} with shape {pixels.shape}; "
            "give uint8, as [height, width] or [height, width, 3 or 4]"
        )

    def chunk(name: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    height, width = pixels.shape[:2]
    colour_type = {1: 0, 3: 2, 4: 6}[pixels[0, 0].size]
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each starts with its filter, which is none.
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
    return _PNG_SIGNATURE + header + chunk(b"IDAT", zlib.compress(lines.tobytes(), 1)) + chunk(b"IEND", b"")


def _content_of(value: object) -> bytes | None:
    """Of the file that a value is or could be saved as, if it is held in memory."""
    if isinstance(value, Mapping) and set(value) == {"bytes", "path"}:  # As `datasets` stores an image.
        value = value["bytes"]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    pillow = sys.modules.get("PIL.Image")
    if pillow is None or not isinstance(value, pillow.Image):
        return None
    try:
        return _png_of_pillow(value)
    except (OSError, ValueError) as error:
        raise InputError(f"Pillow cannot read an image: {error}") from None


def as_image_input(image: Any) -> tuple[bytes, bool]:
    """What `encode_with_images` takes."""
    if (content := _png_of_array(image) if isinstance(image, np.ndarray) else _content_of(image)) is not None:
        return content, True
    if isinstance(image, Mapping):
        image = image.get("url") or image.get("path")
    if not isinstance(image, str | os.PathLike):
        raise InputError(f"an image is a {type(image).__name__}; give Pillow's, an array, a file's bytes or its path")
    return os.fsencode(image), False


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """At any depth, wherever `replace` gives something."""
    if (other := replace(value)) is not None:
        return other
    if isinstance(value, Mapping):
        return {key: _replaced(member, replace) for key, member in value.items()}
    return [_replaced(item, replace) for item in value] if isinstance(value, list | tuple) else value


def as_data_uri(content: bytes) -> str:
    return f"data:image/{_kind_of(content)};base64,{base64.b64encode(content).decode()}"


def with_texts_for_images(row: Mapping[str, Any], text_of: Callable[[bytes], str]) -> Mapping[str, Any]:
    def replace(value: object) -> str | None:
        if (content := _content_of(value)) is not None and _kind_of(content) is None:
            raise InputError("a cell holds bytes that are no JPEG, PNG or WebP file; decode them, or remove the column")
        return None if content is None else text_of(content)

    return {name: _replaced(cell, replace) for name, cell in row.items()}


class ImageFiles:
    """Rows name these by their content, relative to `folder`, so equal rows are equal from one run to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, content: bytes) -> str:
        name = f"{hashlib.sha256(content).hexdigest()[:32]}.{_kind_of(content)}"
        if name not in self._names:
            (self._folder / name).write_bytes(content)
            self._names.add(name)
        return name

    def restored(self, value: Any) -> Any:
        """With an image for each name: Pillow's if the script uses that, and otherwise the file's bytes."""

        @functools.cache
        def image_named(name: str) -> object:
            content = (self._folder / name).read_bytes()
            return sys.modules["PIL.Image"].open(io.BytesIO(content)) if "PIL.Image" in sys.modules else content

        return _replaced(value, lambda one: image_named(one) if isinstance(one, str) and one in self._names else None)

    def restoring(self, function: Function) -> Function:
        """For a reward, which gets the rows' columns as keywords."""

        @functools.wraps(function)
        def with_images(*values: Any, **columns: Any) -> Any:
            return function(*values, **self.restored(columns))

        return with_images


def _is_readable(cell: Any) -> bool:
    if isinstance(cell, list):
        return all(map(_is_readable, cell))
    if cell is None or cell["bytes"] is not None:
        return cell is None or _kind_of(cell["bytes"]) is not None
    return str(cell["path"]).lower().endswith((".jpg", ".jpeg", ".png", ".webp")) and os.path.isfile(cell["path"])


def undecoded(rows: Any) -> Iterable[Any]:
    """The rows of a `datasets.Dataset` with their images' own files, which saves decoding and encoding them."""

    def holds_images(feature: Any) -> bool:
        feature = getattr(feature, "feature", feature)
        return type(feature).__name__ == "Image" and feature.mode is None

    def merged() -> Iterator[dict[str, Any]]:
        files = rows.select_columns(names).with_format("arrow")
        for index, row in enumerate(rows.remove_columns(names)):
            [cells] = files[index].to_pylist()
            yield row | {name: cell if _is_readable(cell) else rows[index][name] for name, cell in cells.items()}

    if not isinstance(getattr(rows, "format", None), dict) or rows.format["type"] is not None:
        return rows  # type: ignore[no-any-return]
    names = [name for name, feature in rows.features.items() if holds_images(feature)]
    return merged() if 0 < len(names) < len(rows.features) else rows


def is_image_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in ("image", "image_url")


def image_parts_of(chat: Any) -> list[Mapping[str, Any]]:
    messages = [one for one in chat if isinstance(one, Mapping)] if isinstance(chat, list | tuple) else []
    contents = [one["content"] for one in messages if isinstance(one.get("content"), list | tuple)]
    return [part for content in contents for part in content if is_image_part(part)]


def image_of_part(part: Mapping[str, Any]) -> object:
    for name in ("image", "image_url", "url", "path", "base64"):
        if part.get(name) is not None:
            return part[name]
    raise InputError(
        "a part of type `image` names none; give it an `image`, or add `tokenize=False` and pass the text with `images`"
    )


def _looks_like_image(cell: object) -> bool:
    """A column that is called `image` may also name something else, such as a container."""
    if isinstance(cell, list | tuple):
        return any(map(_looks_like_image, cell))
    if isinstance(cell, str | os.PathLike):
        return re.search(_IMAGE_TEXT, os.fsdecode(cell)) is not None
    return cell is not None and not isinstance(cell, int | float)


def has_images(row: Mapping[str, Any]) -> bool:
    if any(image_parts_of(row.get(name)) for name in ("messages", "conversations", "prompt")):
        return True
    return any(_looks_like_image(row.get(name)) for name in _COLUMNS)


def image_columns_of(row: Mapping[str, Any]) -> dict[str, Any]:
    cells = {name: row[name] for name in _COLUMNS if name in row}
    return cells if cells and has_images(row) else {}


def images_of_texts(texts: list[list[int]], images: Any) -> list[list[_native.PreparedImage]]:
    """Deals a batch's `pixel_values` out to its texts, by their placeholders."""
    if images is None:
        return [[] for _ in texts]
    if not isinstance(images, list | tuple) or not all(isinstance(one, _native.PreparedImage) for one in images):
        raise InputError("`pixel_values` must be those that Burnish's tokenizer or processor gave")
    waiting = list(reversed(images))
    dealt: list[list[_native.PreparedImage]] = []
    for ids in texts:
        dealt.append([])
        count = ids.count(images[0].placeholder) if images else 0
        while count > 0 and waiting:
            dealt[-1].append(waiting.pop())
            count -= dealt[-1][-1].tokens
        if count != 0:
            raise InputError("`input_ids` has other placeholders than `pixel_values` needs; cut no image's tokens")
    if waiting:
        raise InputError(f"`input_ids` has placeholders for {len(images) - len(waiting)} of {len(images)} images")
    return dealt
