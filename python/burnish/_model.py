import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._callbacks import Callback, Log, Observer
from ._config import Config, ConfigLike, Data, PathLike, with_data
from ._errors import Error, InputError
from ._native import Use
from ._predict import answer_options
from ._tokenizer import EncodedSample, Ids, Tokenizer, as_ids, as_text_ids, open_tokenizer

Floats = NDArray[np.float32]
Batch = Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]]
Chat = Sequence[Mapping[str, Any]]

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


class _OnceLoaded(Callback):
    """Acts before the other callbacks first hear of a step or an evaluation."""

    def __init__(self, act: Callable[[], None]) -> None:
        self._pending = [act]

    def on_step(self, report: _native.StepReport) -> None:
        self._act_once()

    def on_evaluation(self, step: int, evaluation: _native.Evaluation) -> None:
        self._act_once()

    def _act_once(self) -> None:
        if self._pending:
            self._pending.pop()()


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
        self._fitting_thread: int | None = None
        self._callback_lock = threading.Lock()
        self._tokenizer: Tokenizer | None = None
        self._is_fitted = False
        self._open(config, use)

    def _open(self, config: Config, use: Use) -> None:
        self._native = _native.Model(config.source(), use, self._observer)
        self._config = config
        self._use = use

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's own. Once `fit` has begun to train, its chat template writes the prompts of that run."""
        if self._tokenizer is None:
            self._tokenizer = open_tokenizer(self._config, self._use == Use.INFERENCE)
            self._share_prompts()
        return self._tokenizer

    def _share_prompts(self) -> None:
        if self._is_fitted and self._tokenizer is not None:
            self._native.share_prompts_with(self._tokenizer._native)

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        """`fit` holds the model, and lends it to one call of its callbacks at a time."""
        lock = self._callback_lock if self._fitting_thread == threading.get_ident() else self._lock
        if not lock.acquire(blocking=False):
            raise Error("this model is in use; it serves one call at a time")
        try:
            yield
        finally:
            lock.release()

    def add_adapter(self, **settings: Any) -> None:
        """Makes a frozen model trainable, with config keys such as `lora_r`."""
        with self._in_use():
            if self._use == Use.TRAINING or self._native.has_adapter():
                raise InputError("this model has an adapter already, or is trained whole")
            if self._native.is_whole_result():
                raise InputError(
                    "this model is a config's result; open its folder with `from_pretrained`, or add `base=True`"
                )
            self._open(self._config.changed(**{"adapter": "lora"} | settings), Use.TRAINING)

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
        """Runs `burnish.train` on this model, from its weights as they are. A callback may generate from it."""

        def share_prompts() -> None:
            self._is_fitted = True
            self._share_prompts()

        own = Config(None, {}, functions=self._config.functions).changed(**settings)
        with self._in_use(), with_data(own, data, eval_data, data_options) as run:
            observer = Observer([_OnceLoaded(share_prompts), Log(verbose), *callbacks], run.functions)
            outer, self._fitting_thread = self._fitting_thread, threading.get_ident()
            try:
                result = observer.train(lambda: self._native.fit(run.overrides(), observer))
                self._is_fitted = True
                return result
            finally:
                self._fitting_thread = outer
                self._share_prompts()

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
            return self._native.step(learning_rate)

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

    def _generate(
        self, prompts: list[list[int]], options: _native.AnswerOptions, on_text: Callable[[str], object] | None = None
    ) -> list[_native.Answer]:
        def listen(text: str) -> None:  # Ctrl-C gets through here too.
            if text and on_text:
                on_text(text)

        with self._in_use():
            return self._native.generate(prompts, options, listen)

    def generate(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        *,
        on_text: Callable[[str], object] | None = None,
        use_cache: bool = True,
        pad_token_id: int | None = None,
        **options: Any,
    ) -> Ids:
        """Each prompt with its answer, in as many dimensions as `input_ids`. Shorter answers are padded at their end.

        The `options` are transformers' `max_new_tokens`, `do_sample`, `temperature`, `top_k`, `top_p`, `min_p`,
        `repetition_penalty` and `stop_strings`; it is greedy without a temperature. `on_text` hears a single answer as
        it grows. As in transformers, `use_cache` does not change it.
        """
        chosen = answer_options(**options)
        ids = as_ids(input_ids, "input_ids")
        samples = _samples_of(
            {"input_ids": ids} | ({} if attention_mask is None else {"attention_mask": attention_mask})
        )
        if on_text and len(samples) != 1:
            raise InputError(f"`on_text` hears one prompt at a time, but there are {len(samples)}")
        answers = [answer.tokens for answer in self._generate([prompt for prompt, _ in samples], chosen, on_text)]
        longest = max(map(len, answers), default=0)
        if pad_token_id is None and any(len(tokens) < longest for tokens in answers):
            known = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
            pad_token_id = next(token for token in known if token is not None)
        padded = np.array([tokens + [pad_token_id or 0] * (longest - len(tokens)) for tokens in answers], np.int32)
        return np.concatenate([ids, padded.reshape(*ids.shape[:-1], longest)], axis=-1)

    def answer(self, prompts: Iterable[str | Chat], **options: Any) -> list[str]:
        """The text of the answer to each question or chat, which goes through the model's chat template.

        They are computed together. The `options` are those of `generate`.
        """
        chosen = answer_options(**options)
        given = [] if isinstance(prompts, str) else list(prompts)
        if isinstance(prompts, str) or any(isinstance(prompt, Mapping) for prompt in given):
            raise InputError("`answer` takes a list of questions or of chats; put a single one in a list")
        chats = [[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt for prompt in given]
        ids = [self.tokenizer.apply_chat_template(chat, add_generation_prompt=True) for chat in chats]
        return [answer.text for answer in self._generate([as_text_ids(one, "prompts") for one in ids], chosen)]

    def save_pretrained(self, save_directory: PathLike) -> None:
        """The adapter or the whole model, with the tokenizer."""
        with self._in_use():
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
