"""The part of `Model` that saves, merges, exports and uploads."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _native
from ._config import PathLike
from ._errors import InputError
from ._held import Held, manifest_of
from ._hub import Token, downloading_with, push_options

_GGUF_NAMES = {
    "not_quantized": "bf16",
    "fast_quantized": "q8_0",
    "quantized": "q4_k_m",
    "q4_k": "q4_k_m",
    "q5_k": "q5_k_m",
}


def _gguf_types(methods: str | Sequence[str]) -> str:
    names = [methods] if isinstance(methods, str) else methods
    if not names:
        raise InputError("`quantization_method` is empty; name a type, such as q4_k_m")
    return ",".join(_GGUF_NAMES.get(name, name) for name in map(str.lower, names))


def _is_merged(save_method: str) -> bool:
    if save_method not in ("merged_16bit", "lora"):
        raise InputError(f"`save_method` is `{save_method}`; choose merged_16bit or lora, or for 4 bits save a GGUF")
    return save_method == "merged_16bit"


class Saving(Held):
    def save_pretrained(self, save_directory: PathLike, safe_serialization: bool = True) -> None:
        """The adapter or the whole model, with the tokenizer. It is always written as safetensors."""
        with self._in_use():
            self._native.save(save_directory)
            if self._fitting_thread is None:  # A run goes on changing the weights.
                self._saves.add(manifest_of(Path(save_directory)))

    save_lora = save_pretrained

    def _source_in(self, saved: PathLike) -> _native.ConfigSource:
        """For a command on this model as it was saved in that folder."""
        whole = {"output_dir": saved, "base_model": saved}
        return self._config.changed(**{"lora_model_dir": saved} if self._native.has_adapter() else whole).source()

    @contextlib.contextmanager
    def _saved_for_export(self, folder: PathLike) -> Iterator[Path]:
        """A temporary folder, with the model in its `saved`. It lies in the given one, since /tmp may be small."""
        os.makedirs(folder, exist_ok=True)
        with self._in_use(), tempfile.TemporaryDirectory(prefix=".burnish-", dir=folder) as temporary:
            self._native.save(Path(temporary, "saved"))
            with downloading_with(self._token):
                yield Path(temporary)

    def save_pretrained_merged(
        self,
        save_directory: PathLike,
        tokenizer: object = None,
        save_method: str = "merged_16bit",
        maximum_memory_usage: float | None = None,
    ) -> None:
        """The base model plus its adapter. Its own tokenizer is always saved, and merging takes little memory."""
        if not _is_merged(save_method) or not self._native.has_adapter():
            self.save_pretrained(save_directory)
            return
        with self._saved_for_export(save_directory) as temporary:
            _native.merge_lora(self._source_in(temporary / "saved"), Path(save_directory), self._observer)

    def save_pretrained_gguf(
        self,
        save_directory: PathLike,
        tokenizer: object = None,
        quantization_method: str | Sequence[str] = "q8_0",
        maximum_memory_usage: float | None = None,
    ) -> list[Path]:
        """A file for each type that is named, such as q4_k_m, and a Modelfile for the last."""
        with self._saved_for_export(save_directory) as temporary:
            source, types = self._source_in(temporary / "saved"), _gguf_types(quantization_method)
            files = _native.export_gguf(source, Path(save_directory), types, "model", self._observer)
        self.tokenizer._ollama_modelfile = Path(save_directory, "Modelfile").read_text(encoding="utf-8")
        return files

    def _push(self, options: _native.PushOptions) -> str:
        _native.check_push_access(self._config.source(), options, self._observer)
        with self._saved_for_export(".") as temporary:
            options.folder = temporary / "exported"
            url = _native.push(self._source_in(temporary / "saved"), options, self._observer)
        self.tokenizer._pushed_to.add(options.repository)
        return url

    def push_to_hub(
        self,
        repo_id: str,
        *,
        token: Token = None,
        private: bool | None = None,
        commit_message: str | None = None,
        revision: str | None = None,
    ) -> str:
        """Uploads what `save_pretrained` writes, and returns the address. A new repository is private by default."""
        return self._push(push_options(repo_id, token, private, commit_message, revision))

    def push_to_hub_merged(
        self,
        repo_id: str,
        tokenizer: object = None,
        save_method: str = "merged_16bit",
        *,
        token: Token = None,
        private: bool | None = None,
        commit_message: str | None = None,
        revision: str | None = None,
    ) -> str:
        """The same for what `save_pretrained_merged` writes."""
        part = "merged" if _is_merged(save_method) else ""
        return self._push(push_options(repo_id, token, private, commit_message, revision, part))

    def push_to_hub_gguf(
        self,
        repo_id: str,
        tokenizer: object = None,
        quantization_method: str | Sequence[str] = "q8_0",
        *,
        token: Token = None,
        private: bool | None = None,
        commit_message: str | None = None,
        revision: str | None = None,
    ) -> str:
        """The same for what `save_pretrained_gguf` writes."""
        types = _gguf_types(quantization_method)
        return self._push(push_options(repo_id, token, private, commit_message, revision, "gguf", types))
