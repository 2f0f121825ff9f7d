"""A model's own copy of its weights, which no later run or save can replace."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from . import _native
from ._config import PathLike

_MANIFEST = "manifest.json"


class Snapshot:
    """A temporary folder that lasts as long as this object. Reports call the weights in it by `name`."""

    def __init__(self, name: str) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="burnish-")
        self._manifest: bytes | None = None
        self.folder = Path(self._root.name, name)
        self.folder.mkdir()

    def copy(self, saved: Path) -> None:
        """A save replaces a file and never writes into it, so a hard link is as good as a copy."""
        self._manifest = (saved / _MANIFEST).read_bytes()
        for name in {_MANIFEST, *json.loads(self._manifest)["files"]} - {"optimizer.safetensors"}:
            try:
                os.link(saved / name, self.folder / name)
            except OSError:
                shutil.copyfile(saved / name, self.folder / name)

    def is_copy_of(self, folder: PathLike) -> bool:
        manifest = Path(folder, _MANIFEST)
        return manifest.is_file() and manifest.read_bytes() == self._manifest and _native.is_whole(folder)
