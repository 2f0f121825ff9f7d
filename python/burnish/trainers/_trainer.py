"""What all trainers share."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from .. import _native
from .._callbacks import Callback
from .._config import PathLike, Row
from .._errors import InputError
from .._hub import push_options
from .._log import log_of_run
from .._model import Model
from .._pages import Plot, read_history
from .._processor import Processor, tokenizer_of
from .._tokenizer import Tokenizer
from ._arguments import Keys, TrainingArguments
from ._callbacks import EarlyStoppingCallback, Events, TrainerState, check_events

Arguments = TypeVar("Arguments", bound=TrainingArguments)
Rows = Iterable[Row]

_UNSUPPORTED = {
    "peft_config": "give the model its adapter with `get_peft_model`",
    "ref_model": "the reference is the model that the run starts with",
    "compute_metrics": "measure answers with `burnish.predict`",
    "preprocess_logits_for_metrics": "measure answers with `burnish.predict`",
    "compute_loss_func": "write a loop of your own",
    "optimizers": "choose with `optim` and `lr_scheduler_type`",
    "reward_processing_classes": "rewards are functions",
    "environment_factory": "for turns with an environment, give `tools` or `rollout_func`",
}


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, float]

    def __repr__(self) -> str:
        metrics = {name: round(value, 4) for name, value in self.metrics.items()}
        return f"TrainOutput(global_step={self.global_step}, training_loss={self.training_loss:.4f}, metrics={metrics})"


def as_rows(dataset: object, name: str) -> Sequence[Row]:
    """Rows that can be read again, and by their number."""
    if (
        isinstance(dataset, Mapping | str | os.PathLike)
        or not isinstance(dataset, Iterable)
        or hasattr(dataset, "iloc")
    ):
        raise InputError(
            f"`{name}` must be a Dataset or a list of dicts, but is a {type(dataset).__name__}; of a DatasetDict, give "
            'one split, such as data["train"], and of a DataFrame, frame.to_dict("records")'
        )
    rows: Any = dataset if hasattr(dataset, "__len__") else list(dataset)
    if len(rows) == 0 or not isinstance(rows[0], Mapping):
        raise InputError(f"`{name}` must have rows, and they must be dicts")
    return rows  # type: ignore[no-any-return]


class Trainer(Generic[Arguments]):
    """Turns its arguments into config keys, and runs `Model.fit`."""

    _config_class: ClassVar[type[TrainingArguments]]

    def __init__(
        self,
        model: Model,
        args: TrainingArguments | None,
        train_dataset: Rows | None,
        eval_dataset: Rows | None,
        processing_class: Tokenizer | Processor | None,
        callbacks: Iterable[object] | None,
        arguments: Mapping[str, Any],
    ) -> None:
        """`arguments` are the further keywords. Older scripts give the tokenizer, and the config's own, that way."""
        others = dict(arguments)
        for name, remedy in _UNSUPPORTED.items():
            if others.pop(name, None) not in (None, (None, None)):
                raise InputError(f"`{name}` is not supported; {remedy}")
        if not isinstance(model, Model):
            raise InputError("`model` must be one that Burnish's `FastLanguageModel.from_pretrained` returned")
        tokenizer = tokenizer_of(others.pop("tokenizer", None) or processing_class or model.tokenizer)
        if args is not None and not isinstance(args, TrainingArguments):
            raise InputError(f"`args` is another library's; import {self._config_class.__name__} from burnish")
        self.model = model
        self.processing_class = self.tokenizer = tokenizer
        if others or not isinstance(args, self._config_class):
            args = self._config_class(**(dataclasses.asdict(args) | vars(args) if args else {}) | others)
        self.args = cast(Arguments, args)
        self.state = TrainerState()
        self._callbacks: list[object] = []
        for callback in callbacks or ():
            self.add_callback(callback)
        self._train_rows = as_rows(train_dataset, "train_dataset")
        self.eval_dataset = eval_dataset

    @property
    def train_dataset(self) -> Sequence[Row]:
        return self._prepared(self._train_rows)

    @train_dataset.setter
    def train_dataset(self, rows: Rows) -> None:
        self._train_rows = as_rows(rows, "train_dataset")

    @property
    def eval_dataset(self) -> Sequence[Row] | None:
        return None if self._eval_rows is None else self._prepared(self._eval_rows)

    @eval_dataset.setter
    def eval_dataset(self, rows: Rows | None) -> None:
        self._eval_rows = None if rows is None else as_rows(rows, "eval_dataset")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {len(self.train_dataset):,} rows, after {self.state.global_step:,} steps>"

    def _prepared(self, rows: Sequence[Row]) -> Sequence[Row]:
        """What `train_dataset` and `eval_dataset` show."""
        return rows

    def _rows(self, dataset: Sequence[Row]) -> Rows:
        """What the library reads of one of those."""
        raise NotImplementedError

    def _method_keys(self) -> Keys:
        raise NotImplementedError

    def _data_options(self) -> Keys | None:
        """Without them, the library tells the rows' shape by their columns."""
        return None

    def _template(self) -> str | None:
        """The one that the run's result is to have."""
        return self.processing_class.chat_template

    def add_callback(self, callback: object) -> None:
        """One of transformers' or of Burnish's, or a class of those."""
        callback = callback() if isinstance(callback, type) else callback
        if not isinstance(callback, Callback):
            check_events(callback)
        self._callbacks.append(callback)

    def _keys(self, resume_from_checkpoint: PathLike | bool | None) -> Keys:
        keys = self.args._config_keys() | self._method_keys()
        if self.args.eval_strategy != "no" and self.eval_dataset is None:
            raise InputError(f'`eval_strategy` is "{self.args.eval_strategy}", but there is no `eval_dataset`; add one')
        if checkpoint := resume_from_checkpoint or self.args.resume_from_checkpoint:
            keys["resume_from_checkpoint"] = checkpoint
        for callback in self._callbacks:
            if isinstance(callback, EarlyStoppingCallback):
                keys["early_stopping_patience"] = callback.early_stopping_patience
        return keys

    def train(self, resume_from_checkpoint: PathLike | bool | None = None) -> TrainOutput:
        """Trains the model, and saves the result in `output_dir`. True resumes from the newest checkpoint there."""
        args, model = self.args, self.model
        keys = self._keys(resume_from_checkpoint)
        if args.push_to_hub:
            _native.check_push_access(model._config.source(), self._push_options(), model._observer)
        template = self._template()
        self.state = TrainerState()
        own = [one for one in self._callbacks if isinstance(one, Callback)]
        context = {"model": model, "processing_class": self.processing_class, "tokenizer": self.processing_class}
        events = Events([one for one in self._callbacks if not isinstance(one, Callback)], args, self.state, context)
        evaluates = self.eval_dataset is not None and args.eval_strategy != "no"
        rows = self._rows(self.train_dataset)
        eval_rows = self._rows(self.eval_dataset) if evaluates and self.eval_dataset else None
        events.tell("on_train_begin")
        is_verbose = not args.disable_tqdm and args.logging_strategy != "no"
        with args._wording().of_errors(), log_of_run(is_verbose, args._wording()) as log:
            result = model._fit(rows, eval_rows, self._data_options(), [log, events, *own], keys, template)
        output = self._output_of(result)
        events.tell("on_train_end")
        if args.push_to_hub and result.rank == 0:
            self.push_to_hub()
        return output

    def _output_of(self, result: _native.TrainResult) -> TrainOutput:
        saved = result.checkpoint if result.interrupted else result.output_dir
        if saved is not None and result.rank == 0:  # It has the steps before a resume too.
            self.state.log_history = read_history(saved)
        history = self.state.log_history
        losses = [one["train_loss"] for one in history if "train_loss" in one]
        losses = losses or [one["loss"] for one in history if "loss" in one]
        loss = sum(losses) / len(losses) if losses else float("nan")
        metrics = {"train_runtime": round(result.seconds, 4), "train_loss": loss, "epoch": self.state.epoch}
        return TrainOutput(result.steps, loss, metrics)

    def evaluate(self) -> dict[str, float]:
        """The figures of the run's last evaluation."""
        for entry in reversed(self.state.log_history):
            if "eval_loss" in entry:
                return dict(entry)
        raise InputError("this trainer evaluates only while it trains; give `eval_dataset` and `eval_strategy`")

    def plot(self, *names: str) -> Plot:
        """Figures of the last run by step: the usual ones, or those with these names in `state.log_history`."""
        return Plot(self.state.log_history, names)

    def save_model(self, output_dir: PathLike | None = None) -> None:
        self.model.save_pretrained(output_dir or self.args.output_dir)

    def _push_options(self, commit_message: str | None = None, token: str | None = None) -> _native.PushOptions:
        args = self.args
        name = args.hub_model_id or Path(args.output_dir).resolve().name
        return push_options(name, token or args.hub_token, args.hub_private_repo, commit_message, args.hub_revision)

    def push_to_hub(self, commit_message: str | None = None, *, token: str | None = None) -> str:
        """Uploads the model to `hub_model_id`, or else under the name of `output_dir`, and returns the address."""
        return self.model._push(self._push_options(commit_message, token))
