import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._callbacks import Callback, Log, Observer
from ._commands import train_under
from ._config import Config, ConfigLike, Data, PathLike
from ._errors import Error, InputError
from ._native import Use
from ._snapshot import Snapshot
from ._tokenizer import EncodedSample, Ids, Tokenizer, as_ids, as_text_ids, open_tokenizer

Floats = NDArray[np.float32]
Batch = Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]]

_KEYS_OF_THE_MODEL = (
    "base_model",
    "revision_of_model",
    "model_config",
    "overrides_of_model_config",
    "adapter",
    "load_in_4bit",
    "load_in_8bit",
    "bnb_config_kwargs",
    "quantize_moe_experts",
    "resize_token_embeddings_to_32x",
    "tokens",
    "eot_tokens",
    "special_tokens",
    "chat_template",
    "chat_template_jinja",
    "chat_template_kwargs",
)
_GGUF_NAMES = {"not_quantized": "bf16", "fast_quantized": "q8_0"}


def _samples_of(batch: Batch) -> list[tuple[list[int], list[int]]]:
    """A mapping holds one sample, or a row for each. What `attention_mask` hides is left out."""
    samples = []
    for given in [batch] if isinstance(batch, Mapping) else batch:
        if unknown := set(given) - {"input_ids", "labels", "attention_mask"}:
            raise InputError(f"a sample has `{min(unknown)}`; to tokenise rows, use tokenizer.encode_rows")
        if "input_ids" not in given:
            raise InputError("a sample lacks `input_ids`")
        ids = np.atleast_2d(as_ids(given["input_ids"], "input_ids"))
        labels = np.atleast_2d(as_ids(given.get("labels", ids), "labels"))
        mask = np.atleast_2d(np.asarray(given.get("attention_mask", np.ones_like(ids)), bool))
        if ids.ndim != 2 or not ids.shape == labels.shape == mask.shape:
            raise InputError(
                f"`input_ids`, `labels` and `attention_mask` have shapes {ids.shape}, {labels.shape} and {mask.shape}, "
                "but must have the same one, of one or two dimensions"
            )
        samples += [(ids[row][kept].tolist(), labels[row][kept].tolist()) for row, kept in enumerate(mask)]
    return samples


def _refuse_keys_of_the_model(settings: Mapping[str, Any], data_options: Mapping[str, Any] | None) -> None:
    """The model would forget them after the run, and answer and save without them."""
    keys = [key for key in settings if key in _KEYS_OF_THE_MODEL or key.startswith(("lora_", "peft_"))]
    datasets = settings.get("datasets")
    for entry in [data_options, *(datasets if isinstance(datasets, list) else [])]:
        if isinstance(entry, Mapping):
            keys += [key for key in _KEYS_OF_THE_MODEL if entry.get(key) not in (None, "tokenizer_default")]
    if keys:
        raise InputError(f"`{keys[0]}` describes the model; give it where the model is made")


def _output_dir_of(config: Config) -> Path | None:
    """None if only the config's file names it."""
    folder = config.settings.get("output_dir")
    return Path(folder).resolve() if isinstance(folder, str | os.PathLike) else None


@dataclass(frozen=True)
class _Run:
    """A run that has left a checkpoint. To resume, it must start again from the same weights."""

    start: Config
    weights: Snapshot | None
    output_dir: Path | None
    checkpoint: Path

    def is_resumed_by(self, config: Config) -> bool:
        named = config.settings.get("resume_from_checkpoint")
        if named and isinstance(named, str | os.PathLike):
            return Path(named).resolve().parent == self.checkpoint.parent
        asks = bool(named or config.settings.get("auto_resume_from_checkpoints"))
        return asks and _output_dir_of(config) == self.output_dir and self.checkpoint.is_dir()


class Model:
    """The model of a config, on one device. If `trainable`, it is what `train` starts with.

    If not, it is the config's result, or with `base` the base model.
    """

    def __init__(
        self, config: ConfigLike | Config, *, trainable: bool = True, base: bool = False, **settings: Any
    ) -> None:
        if base and trainable:
            raise InputError("`base` is for a model that is not trained; add `trainable=False`")
        if base:
            self._start(Config.of(config, settings | {"lora_model_dir": None}), Use.FROZEN)
        else:
            self._start(Config.of(config, settings), Use.TRAINING if trainable else Use.INFERENCE)

    def _start(self, config: Config, use: Use) -> None:
        self._observer = Observer([Log(verbose=True)])
        self._lock = threading.Lock()
        self._weights: Snapshot | None = None
        self._last_run: _Run | None = None
        self._tokenizer: Tokenizer | None = None
        self._open(config, use)
        self._base_folder = self._native.base_folder().absolute()
        self._base_name = Path(self._config.settings.get("base_model", self._base_folder)).resolve().name

    def _open(self, config: Config, use: Use = Use.TRAINING) -> None:
        self._native = _native.Model(config.source(), use, self._observer)
        self._config = config
        self._use = use
        self._trainable = use == Use.TRAINING
        self._has_stepped = False

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's own. After `fit`, its chat template writes the prompts of that run."""
        if self._tokenizer is None:
            self._tokenizer = open_tokenizer(self._config, self._use == Use.INFERENCE)
        return self._tokenizer

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise Error("this model is in use; it serves one call at a time")
        try:
            yield
        finally:
            self._lock.release()

    def _reopen(self, folder: Path, weights: Snapshot | None) -> None:
        if self._native.has_adapter():
            config = self._config.changed(lora_model_dir=folder)
        else:
            config = self._config.changed(base_model=folder, revision_of_model=None)
        self._open(config)
        self._weights = weights
        if self._tokenizer is not None:
            open_tokenizer(config, takes_result=False, reused=self._tokenizer)

    def _refuse_base_folder(self, folder: PathLike | None) -> None:
        """After `fit`, the library takes a whole model's own copy for its base."""
        if folder and self._base_folder.resolve() == Path(folder).resolve():
            raise InputError(f"{folder}: is the base model's own folder; choose another")

    def add_adapter(self, **settings: Any) -> None:
        """Makes a frozen model trainable, with config keys such as `lora_r`."""
        with self._in_use():
            if self._trainable or self._native.has_adapter():
                raise InputError("this model has an adapter already, or is trained whole")
            if self._use != Use.FROZEN:
                raise InputError("this model is a config's result; open it with `from_pretrained` instead")
            self._open(self._config.changed(**{"adapter": "lora"} | settings))

    def num_parameters(self, only_trainable: bool = False) -> int:
        trained = self._native.trainable_parameters()
        return trained if only_trainable else self._native.base_parameters() + trained * self._native.has_adapter()

    def print_trainable_parameters(self) -> None:
        trained, whole = self.num_parameters(only_trainable=True), self.num_parameters()
        print(f"{trained:,} of {whole:,} parameters are trained ({trained / whole:.2%})")

    def fit(
        self,
        data: Data | None = None,
        *,
        eval_data: Data | None = None,
        data_options: Mapping[str, Any] | None = None,
        callbacks: Iterable[Callback] = (),
        verbose: bool = True,
        **settings: Any,
    ) -> _native.TrainResult:
        """Runs `burnish.train` from the weights as they are, and takes on what it saves, also if it is stopped."""
        if not self._trainable:
            raise InputError("nothing in this model is trained; call get_peft_model first")
        _refuse_keys_of_the_model(settings, data_options)
        output_dir = _output_dir_of(self._config.changed(**settings))
        self._refuse_base_folder(output_dir)
        observer = Observer([Log(verbose), *callbacks])
        with self._in_use():
            self._free_device()
            start, weights = self._config, self._weights
            if self._last_run and self._last_run.is_resumed_by(start.changed(**settings)):
                start, weights = self._last_run.start, self._last_run.weights
            try:
                return train_under(observer, start.changed(**settings), data, eval_data, data_options)
            finally:
                if result := observer.result:
                    checkpoint = result.checkpoint
                    self._last_run = _Run(start, weights, output_dir, checkpoint.resolve()) if checkpoint else None
                    self._take_on(checkpoint if result.interrupted else result.output_dir)

    def _free_device(self) -> None:
        if not self._has_stepped:
            self._open(self._config)
            return
        weights = Snapshot(self._base_name)
        self._native.save(weights.folder)
        self._reopen(weights.folder, weights)

    def _take_on(self, saved: Path | None) -> None:
        if saved is None:
            return
        try:
            weights = Snapshot(self._base_name)
            weights.copy(saved)
        except OSError as error:
            self._observer.tell("on_notice", f"the model needs {saved} as it is, since it cannot keep a copy: {error}")
            self._reopen(saved.absolute(), None)
        else:
            self._reopen(weights.folder, weights)

    def loss(self, batch: Batch) -> float:
        """The mean next-token loss over the trained tokens of a batch. Without `labels`, all are trained."""
        with self._in_use():
            return self._native.loss(_samples_of(batch))

    def loss_and_backward(self, batch: Batch, scale: float = 1.0) -> float:
        """The loss in training. It adds `scale` times its gradient to those that are there."""
        given = [batch] if isinstance(batch, Mapping) else list(batch)
        with self._in_use():
            loss = self._native.loss_and_backward(_samples_of(given), scale)
            encoder = given[0].tokenizer if isinstance(given[0], EncodedSample) else self._tokenizer
            if encoder is not None:
                self._native.adopt_prompts_of(encoder._native)
                self._tokenizer = encoder if self._tokenizer is None else self._tokenizer
            return loss

    def step(self, learning_rate: float) -> float:
        """Clips the gradients, updates with AdamW and clears them. Returns their norm before clipping."""
        with self._in_use():
            norm = self._native.step(learning_rate)
            self._has_stepped = True
            return norm

    def zero_grad(self) -> None:
        with self._in_use():
            self._native.zero_gradients()

    def parameters(self) -> dict[str, Floats]:
        """Copies of what is trained, by the names in the saved file."""
        with self._in_use():
            return {name: self._native.parameter(name) for name in self._native.parameter_names()}

    def gradients(self) -> dict[str, Floats]:
        with self._in_use():
            return {name: self._native.gradient(name) for name in self._native.parameter_names()}

    def logits(self, input_ids: ArrayLike) -> Floats:
        """[tokens, vocabulary], for one text."""
        with self._in_use():
            return self._native.logits(as_text_ids(input_ids, "input_ids"))

    def generate(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        *,
        max_new_tokens: int = 1024,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        stop_strings: str | Sequence[str] = (),
        on_text: Callable[[str], object] | None = None,
        use_cache: bool = True,
        pad_token_id: int | None = None,
    ) -> Ids:
        """One prompt and its answer, in as many dimensions as `input_ids`. It is greedy without a temperature.

        `on_text` hears the answer as it grows. As in transformers, `use_cache` and `pad_token_id` do not change it.
        """
        if temperature is None:
            temperature = 1.0 if do_sample else 0.0
        elif do_sample is not None and do_sample != (temperature > 0):
            raise InputError(f"`do_sample={do_sample}` contradicts `temperature={temperature}`; remove one")
        ids = as_ids(input_ids, "input_ids")
        prompts = _samples_of(
            {"input_ids": ids} | ({} if attention_mask is None else {"attention_mask": attention_mask})
        )
        if len(prompts) != 1:
            raise InputError(f"`generate` takes one prompt at a time, but has {len(prompts)}")

        def listen(text: str) -> None:  # Ctrl-C gets through here too.
            if text and on_text:
                on_text(text)

        stops = [stop_strings] if isinstance(stop_strings, str) else stop_strings
        with self._in_use():
            answer = self._native.generate(
                prompts[0][0], max_new_tokens, stops, temperature, top_k, top_p, min_p, repetition_penalty, listen
            )
        return np.concatenate([ids, np.array(answer, np.int32, ndmin=ids.ndim)], axis=-1)

    def save_pretrained(self, save_directory: PathLike) -> None:
        """The adapter or the whole model, with the tokenizer."""
        self._refuse_base_folder(save_directory)
        with self._in_use():
            if self._has_stepped or not (self._weights and self._weights.is_copy_of(save_directory)):
                self._native.save(save_directory)

    @contextlib.contextmanager
    def _saved_for_export(self, folder: PathLike) -> Iterator[_native.ConfigSource]:
        os.makedirs(folder, exist_ok=True)
        with self._in_use(), tempfile.TemporaryDirectory(prefix=".burnish-", dir=folder) as saved:
            self._native.save(saved)
            yield self._config.changed(
                **{"lora_model_dir": saved}
                if self._native.has_adapter()
                else {"output_dir": saved, "base_model": saved}
            ).source()

    def save_pretrained_merged(
        self, save_directory: PathLike, tokenizer: object = None, save_method: str = "merged_16bit"
    ) -> None:
        """The base model plus its adapter. The model's own tokenizer is always saved."""
        if save_method not in ("merged_16bit", "lora"):
            raise InputError(f"`save_method` is `{save_method}`; choose merged_16bit or lora")
        if save_method == "lora" or not self._native.has_adapter():
            self.save_pretrained(save_directory)
            return
        with self._saved_for_export(save_directory) as source:
            _native.merge_lora(source, save_directory, self._observer)

    def save_pretrained_gguf(
        self, save_directory: PathLike, tokenizer: object = None, quantization_method: str | Sequence[str] = "q8_0"
    ) -> list[Path]:
        """A file for each of bf16, f16, q8_0 and q4_0 that is named, and a Modelfile for the last."""
        methods = [quantization_method] if isinstance(quantization_method, str) else quantization_method
        with self._saved_for_export(save_directory) as source:
            return [
                _native.export_gguf(source, save_directory, _GGUF_NAMES.get(name, name), "model", self._observer)
                for name in map(str.lower, methods)
            ]


def open_model(config: Config, use: Use) -> Model:
    model = Model.__new__(Model)
    model._start(config, use)
    return model
