"""Supervised training."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._config import Row
from .._errors import InputError
from .._log import note
from .._model import Model
from .._processor import Processor
from .._tokenizer import Tokenizer
from ..chat_templates._inferred import infer_markup
from ..chat_templates._responses import AnswerFrame, ResponseMask, chat_of
from ._arguments import Keys, TrainingArguments
from ._collators import DataCollatorForSeq2Seq, UnslothVisionDataCollator
from ._samples import Formatter, Reading, Samples
from ._trainer import Rows, Trainer, as_rows

_DATA_OPTIONS = {
    "messages": {"type": "chat_template"},
    "conversations": {"type": "sharegpt"},
    "completion": {"type": "prompt_completion"},
}


@dataclass(init=False)
class SFTConfig(TrainingArguments):
    learning_rate: float | str = 2e-5
    dataset_text_field: str = "text"
    max_length: int | None = None  # By default, the model's `max_seq_length`. Longer samples are cut.
    packing: bool = False
    assistant_only_loss: bool = False
    completion_only_loss: bool | None = None  # By default, true for rows of a prompt and a completion.

    _harmless: ClassVar[frozenset[str]] = TrainingArguments._harmless | {"dataset_batch_size"}
    _older_names: ClassVar[Mapping[str, str]] = {**TrainingArguments._older_names, "max_seq_length": "max_length"}
    _unsupported: ClassVar[Mapping[str, object]] = {
        **TrainingArguments._unsupported,
        **dict.fromkeys(["chat_template_path", "eos_token", "pad_token"]),
        "dataset_kwargs": {"skip_prepare_dataset": True},  # Scripts with images have it, for their collator.
        "loss_type": "nll",
        "packing_strategy": "bfd",
    }
    _keys: ClassVar[Mapping[str, str]] = {**TrainingArguments._keys, "sample_packing": "packing"}


class SFTTrainer(Trainer[SFTConfig]):
    """Trains on a column of text, on `messages`, on a `prompt` and a `completion`, or on `input_ids`."""

    _config_class = SFTConfig

    def __init__(
        self,
        model: Model,
        args: TrainingArguments | None = None,
        data_collator: object = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        processing_class: Tokenizer | Processor | None = None,
        *,
        formatting_func: Formatter | None = None,
        callbacks: Iterable[object] | None = None,
        **arguments: Any,
    ) -> None:
        self._collator = collator = data_collator if isinstance(data_collator, UnslothVisionDataCollator) else None
        if not (collator or data_collator is None or type(data_collator).__name__ == DataCollatorForSeq2Seq.__name__):
            raise InputError(
                "this `data_collator` is not supported; to mask prompts, use `train_on_responses_only`, and for images "
                "Burnish's `UnslothVisionDataCollator` or none"
            )
        if collator and formatting_func:
            raise InputError("`formatting_func` makes texts, which have no images; give it to the collator")
        self._formatter = formatting_func
        self._mask: ResponseMask | None = None
        super().__init__(model, args, train_dataset, eval_dataset, processing_class, callbacks, arguments)
        if collator and collator.train_on_responses_only:
            self._mask = ResponseMask(self.processing_class, collator.instruction_part, collator.response_part)
        self._check_mask()

    def _length(self) -> int:
        return (self._collator and self._collator.max_seq_length) or self.args.max_length or self.model.max_seq_length

    def _prepared(self, rows: Sequence[Row]) -> Samples:
        """By the config as it is now, which a script may have changed."""
        args, tokenizer = self.args, self.processing_class
        mask = self._mask or (ResponseMask(tokenizer, None, None) if args.assistant_only_loss else None)
        collator = self._collator
        completion_only = False if collator and not collator.completion_only_loss else args.completion_only_loss
        reading = Reading(args.dataset_text_field, self._formatter, self._length(), completion_only, mask, collator)
        return Samples(rows.rows if isinstance(rows, Samples) else rows, tokenizer, reading)

    def _check_mask(self) -> None:
        samples = self._prepared(self._train_rows)
        if (mask := samples.mask) is None:
            return
        if samples.shape == "input_ids":
            raise InputError("these rows are tokenised already, so answers cannot be found in them; give them `labels`")
        if samples.are_texts and not any(map(mask.ranges, *samples.survey())):
            raise InputError(f"no answer is found in the texts of `train_dataset`; {mask.advice()}")

    def _mask_with(self, mask: ResponseMask) -> None:
        earlier, self._mask = self._mask, mask
        try:
            self._check_mask()
        except InputError:
            self._mask = earlier
            raise

    def _rows(self, dataset: Sequence[Row]) -> Rows:
        return self._prepared(dataset).for_library()

    def _method_keys(self) -> Keys:
        self._check_mask()
        samples = self._prepared(self.train_dataset)
        keys: Keys = {"sequence_len": self._length(), "excess_length_strategy": "truncate"}
        return keys | {
            "train_on_inputs": samples.trains_prompts and (samples.shape == "completion" or samples.has_images)
        }

    def _data_options(self) -> Keys | None:
        shapes = {self._prepared(rows).library_shape for rows in (self.train_dataset, self.eval_dataset) if rows}
        return _DATA_OPTIONS.get(shapes.pop()) if len(shapes) == 1 else None

    def _template(self) -> str | None:
        """One that writes the script's own format of prompts, if it has such a format and has chosen no template."""
        tokenizer, samples = self.processing_class, self._prepared(self.train_dataset)
        if samples.shape != "text" and not (samples.are_texts and isinstance(samples.rows[0][samples.shape], str)):
            return tokenizer.chat_template
        rows, texts = samples.survey()
        frame = AnswerFrame(tokenizer)
        opening = frame.opening.decode().strip()
        written = sum(
            opening in text if opening else bool(chat_of(row, text, tokenizer))
            for row, text in zip(rows, texts, strict=True)
        )
        if 2 * written >= len(texts):
            return tokenizer.chat_template
        marker = samples.mask.response_part if samples.mask else ""
        column = "" if self._formatter else samples.text_column
        if tokenizer._new_template is None and (found := infer_markup(rows, texts, column, marker)):
            note(f"the model gets a chat template that writes the prompts of your texts: {found[1]}")
            return found[0].template()
        if opening:
            note("the texts are not written in the model's chat template, which it keeps; prompt it as they do")
        return tokenizer.chat_template

    def evaluate(self, eval_dataset: Rows | None = None) -> dict[str, float]:
        """The loss of the model as it is now."""
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        samples = self._prepared(as_rows(given, "eval_dataset"))
        batch = [
            {name: one.get(name) for name in ("input_ids", "labels", "pixel_values")}
            for one in samples
            if one["input_ids"]
        ]
        with self.args._wording().of_errors():
            return {"eval_loss": self.model.loss(batch), "epoch": self.state.epoch}


# Unsloth's differ from these in `embedding_learning_rate`, which every config here has.
UnslothTrainer = SFTTrainer
UnslothTrainingArguments = SFTConfig
