import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._answering import Answering
from ._arrays import Batch, as_text_ids, samples_of
from ._callbacks import Callback, Observer
from ._config import Config, ConfigLike, Data, with_data
from ._errors import InputError
from ._hub import downloading_with
from ._images import PixelValues, images_of_texts
from ._log import log_of_run
from ._native import Use
from ._saving import Saving
from ._tokenizer import EncodedSample

Floats = NDArray[np.float32]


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


class Model(Answering, Saving):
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

    def __repr__(self) -> str:
        trained = self.num_parameters(only_trainable=True)
        return f"<Model of {self.num_parameters():,} parameters, of which {trained:,} are trained>"

    @property
    def device(self) -> str:
        """What the config asks for. Arrays that are sent `.to` it stay where they are."""
        return str(self._config.settings.get("device", "auto"))

    @property
    def max_seq_length(self) -> int:
        return self._native.sequence_len()

    def train(self, mode: bool = True) -> "Model":
        """Only sets `training`: dropout is on in `fit` and `loss_and_backward`, and off elsewhere."""
        self.training = mode
        return self

    def eval(self) -> "Model":
        return self.train(False)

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
        with log_of_run(verbose) as log:
            return self._fit(data, eval_data, data_options, [log, *callbacks], settings)

    def _fit(
        self,
        data: Data | None,
        eval_data: Data | None,
        data_options: Mapping[str, Any] | None,
        callbacks: Sequence[Callback],
        settings: Mapping[str, Any],
        template: str | None = None,
    ) -> _native.TrainResult:
        """The result gets the `template`, or else any that the tokenizer has been given."""

        def share_prompts() -> None:
            self._is_fitted = True
            self._share_prompts()

        own = Config(None, {}, functions=self._config.functions).changed(**settings)
        with self._in_use(), with_data(own, data, eval_data, data_options) as run:
            observer = Observer([_OnceLoaded(share_prompts), *callbacks], run.functions)
            outer, self._fitting_thread = self._fitting_thread, threading.get_ident()
            waiting = None if self._tokenizer is None else self._tokenizer._new_template
            if template is None or template == self.tokenizer.chat_template:
                template = waiting
            # Rewards and their children can read the environment, so the token is there only if the run needs it.
            uses_hub = (
                isinstance(data, str) or isinstance(eval_data, str) or {"datasets", "hub_model_id"} & set(settings)
            )
            self._saves.clear()
            try:
                with downloading_with(self._token if uses_hub else None):
                    result = observer.train(lambda: self._native.fit(run.overrides(), observer, template))
                self._is_fitted, waiting = True, None
                return result
            finally:
                self._fitting_thread = outer
                self._share_prompts()
                if waiting is not None:  # For the next try.
                    self.tokenizer.chat_template = waiting

    def loss(self, batch: Batch) -> float:
        """The mean next-token loss over the trained tokens of a batch. Without `labels`, all are trained."""
        with self._in_use():
            return self._native.loss(samples_of(batch))

    def loss_and_backward(self, batch: Batch, scale: float = 1.0) -> float:
        """The loss in training. It adds `scale` times its gradient to those that are there."""
        given = [batch] if isinstance(batch, Mapping) else list(batch)
        with self._in_use():
            loss = self._native.loss_and_backward(samples_of(given), scale)
            encoder = given[0].tokenizer if isinstance(given[0], EncodedSample) else self._tokenizer
            if encoder is not None:
                self._native.adopt_prompts_of(encoder._native)
                self._tokenizer = encoder if self._tokenizer is None else self._tokenizer
            return loss

    def step(self, learning_rate: float) -> float:
        """Clips the gradients, updates with AdamW and clears them. Returns their norm before clipping."""
        with self._in_use():
            self._saves.clear()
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

    def logits(self, input_ids: ArrayLike, pixel_values: PixelValues | None = None) -> Floats:
        """[tokens, vocabulary], for one text."""
        ids = as_text_ids(input_ids, "input_ids")
        with self._in_use():
            return self._native.logits(ids, images_of_texts([ids], pixel_values)[0])
