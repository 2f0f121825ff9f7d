"""Burnish makes its own batches, so a collator only carries settings to its trainer."""

from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar, dataclass

from .._config import Row
from .._errors import InputError


class DataCollatorForSeq2Seq:
    """It stands for padding, which Burnish never computes. So it does nothing, whatever its arguments."""

    def __init__(self, tokenizer: object = None, *_others: object, **_padding: object) -> None:
        self.tokenizer = tokenizer


@dataclass
class UnslothVisionDataCollator:
    """Says that the rows are chats, with images. Those get the size that the model's own processor gives them."""

    model: InitVar[object] = None
    processor: InitVar[object] = None
    max_seq_length: int | None = None
    formatting_func: Callable[[Row], Row] | None = None  # It makes a row with `messages` of one of the data's.
    resize: InitVar[object] = "min"
    _: KW_ONLY
    resize_dimension: InitVar[object] = 0
    snap_to_patch_size: InitVar[bool] = False
    ignore_index: InitVar[int] = -100
    train_on_responses_only: bool = False
    instruction_part: str | None = None
    response_part: str | None = None
    force_match: InitVar[bool] = True
    num_proc: InitVar[int | None] = None
    completion_only_loss: bool = True
    pad_to_multiple_of: InitVar[int | None] = None
    last_response_only: InitVar[bool] = False

    def __post_init__(self, _model: object, _processor: object, resize: object, *others: object) -> None:
        if resize not in ("min", "max", None):
            raise InputError(
                f"`resize` {resize!r} is not supported, since the model would then be asked about other sizes than it "
                "was trained on; give `from_pretrained` `image_size` or `processor_kwargs`"
            )
        if others[-1]:
            raise InputError("`last_response_only` is not supported; give rows of a `prompt` and a `completion`")
