"""Training on ranked or labelled answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from .._config import Row
from .._errors import InputError
from .._images import image_columns_of, undecoded
from .._log import note
from .._model import Model
from .._processor import Processor
from .._tokenizer import Tokenizer
from ._arguments import Keys, TrainingArguments
from ._collators import UnslothVisionDataCollator
from ._trainer import Rows, Trainer

# A prompt that was cut would ask something else, and an answer that was cut would not end. So none is.
_CUTS = ("max_prompt_length", "max_completion_length", "max_target_length", "truncation_mode")


@dataclass(init=False)
class PreferenceConfig(TrainingArguments):
    learning_rate: float | str = 1e-6
    beta: float = 0.1
    max_length: int | None = None  # By default, the model's `max_seq_length`. Longer samples are left out.

    _harmless: ClassVar[frozenset[str]] = TrainingArguments._harmless | {
        *_CUTS,
        "precompute_ref_batch_size",
        "use_logits_to_keep",
    }
    _unsupported: ClassVar[Mapping[str, object]] = {
        **TrainingArguments._unsupported,
        **dict.fromkeys(["generate_during_eval", "ld_alpha", "reference_free", "sync_ref_model", "use_weighting"]),
        "f_divergence_type": "reverse_kl",
    }
    _keys: ClassVar[Mapping[str, str]] = {**TrainingArguments._keys, "rl_beta": "beta"}
    _other_keys: ClassVar[Mapping[str, str]] = {**TrainingArguments._other_keys, "sequence_len": "max_length"}


@dataclass(init=False)
class DPOConfig(PreferenceConfig):
    loss_type: str | Sequence[str] | None = None
    loss_weights: Sequence[float] | None = None
    label_smoothing: float | None = None
    rpo_alpha: float | None = None
    precompute_ref_log_probs: bool = False

    _keys: ClassVar[Mapping[str, str]] = {
        **PreferenceConfig._keys,
        **{f"dpo_{name}": name for name in ("loss_type", "loss_weights", "label_smoothing")},
        **{name: name for name in ("rpo_alpha", "precompute_ref_log_probs")},
    }


@dataclass(init=False)
class ORPOConfig(PreferenceConfig):
    pass


@dataclass(init=False)
class KTOConfig(PreferenceConfig):
    desirable_weight: float = 1.0
    undesirable_weight: float = 1.0

    _keys: ClassVar[Mapping[str, str]] = {
        **PreferenceConfig._keys,
        **{f"kto_{name}": name for name in ("desirable_weight", "undesirable_weight")},
    }


Arguments = TypeVar("Arguments", bound=PreferenceConfig)


class PreferenceTrainer(Trainer[Arguments]):
    _method: ClassVar[str]
    _columns: ClassVar[Sequence[str]] = ("prompt", "chosen", "rejected", "tools", "chat_template_kwargs")

    def __init__(
        self,
        model: Model,
        ref_model: None = None,
        args: TrainingArguments | None = None,
        *,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        processing_class: Tokenizer | Processor | None = None,
        callbacks: Iterable[object] | None = None,
        **arguments: Any,
    ) -> None:
        arguments["ref_model"] = ref_model
        if (collator := arguments.pop("data_collator", None)) is not None and collator != UnslothVisionDataCollator():
            raise InputError("`data_collator` is not supported here; the rows' `images` are read without one")
        super().__init__(model, args, train_dataset, eval_dataset, processing_class, callbacks, arguments)

    def _rows(self, dataset: Sequence[Row]) -> Rows:
        for row in undecoded(dataset):
            yield {name: row[name] for name in self._columns if name in row} | image_columns_of(row)

    def _method_keys(self) -> Keys:
        if cuts := [f"`{name}`" for name in _CUTS if getattr(self.args, name, None)]:
            note(f"{', '.join(cuts)}: nothing is cut; a sample that is longer than `max_length` is left out")
        return {"rl": self._method, "sequence_len": self.args.max_length or self.model.max_seq_length}


class DPOTrainer(PreferenceTrainer[DPOConfig]):
    """Rows have a `prompt`, and a `chosen` and a `rejected` answer, as texts or as messages."""

    _config_class = DPOConfig
    _method = "dpo"


class ORPOTrainer(PreferenceTrainer[ORPOConfig]):
    """Rows are as for DPO."""

    _config_class = ORPOConfig
    _method = "orpo"

    def __init__(self, model: Model, args: TrainingArguments | None = None, **arguments: Any) -> None:
        super().__init__(model, arguments.pop("ref_model", None), args, **arguments)


class KTOTrainer(PreferenceTrainer[KTOConfig]):
    """Rows have a `prompt`, a `completion`, and a `label` that says whether it is desirable."""

    _config_class = KTOConfig
    _method = "kto"
    _columns = ("prompt", "completion", "label", "tools", "chat_template_kwargs")


def PatchDPOTrainer() -> None:
    """In Unsloth it adds the rewards to a notebook's table, where Burnish always shows them."""
