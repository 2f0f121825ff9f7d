"""transformers' TrainingArguments, and the config keys that they become."""

import dataclasses
import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._config import PathLike
from .._errors import InputError
from .._log import note
from .._wording import Wording

Keys = dict[str, Any]

# These tune PyTorch's speed and memory, or say what is so anyway. The model's `dtype` sets the arithmetic.
_HARMLESS = """
    activation_offloading auto_find_batch_size average_tokens_across_devices bf16 bf16_full_eval
    dataloader_num_workers dataloader_persistent_workers dataloader_pin_memory dataloader_prefetch_factor
    dataset_num_proc ddp_find_unused_parameters do_eval do_train eval_accumulation_steps eval_on_start
    eval_packing fp16 fp16_full_eval gradient_checkpointing gradient_checkpointing_kwargs hub_strategy
    include_num_input_tokens_seen include_tokens_per_second log_level logging_dir logging_first_step
    logging_nan_inf_filter overwrite_output_dir pad_to_multiple_of padding_free per_device_eval_batch_size
    prediction_loss_only remove_unused_columns save_safetensors tf32 torch_compile torch_empty_cache_steps
    unsloth_num_chunks use_cache use_liger_kernel
"""
_TRACKERS = ("none", "tensorboard", "wandb")


@dataclass(init=False)
class TrainingArguments:
    """The fields are honoured, with transformers' meanings. An argument that is none is harmless, or is refused."""

    output_dir: PathLike = "outputs"
    per_device_train_batch_size: int = 8
    gradient_accumulation_steps: int = 1
    num_train_epochs: float = 3
    max_steps: int = -1
    group_by_length: bool = False
    seed: int | None = None  # By default, the model's.
    data_seed: int | None = None  # If given, it must be the same.

    learning_rate: float | str = 5e-5
    embedding_learning_rate: float | None = None
    lr_scheduler_type: str = "linear"
    warmup_steps: float = 0
    warmup_ratio: float | None = None
    optim: str = "adamw_torch_fused"
    weight_decay: float = 0.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-8
    max_grad_norm: float | None = 1.0
    neftune_noise_alpha: float | None = None

    logging_strategy: str = "steps"
    logging_steps: float = 10
    disable_tqdm: bool | None = None
    report_to: str | Sequence[str] | None = "none"
    run_name: str | None = None

    eval_strategy: str = "no"
    eval_steps: float | None = None
    load_best_model_at_end: bool = False
    metric_for_best_model: str | None = None
    greater_is_better: bool | None = None

    save_strategy: str = "steps"
    save_steps: float = 500
    save_total_limit: int | None = None
    save_only_model: bool = False
    resume_from_checkpoint: PathLike | bool | None = None

    push_to_hub: bool = False
    hub_model_id: str | None = None
    hub_token: str | None = dataclasses.field(default=None, repr=False)
    hub_private_repo: bool | None = None
    hub_revision: str | None = None

    _harmless: ClassVar[frozenset[str]] = frozenset(_HARMLESS.split())
    _older_names: ClassVar[Mapping[str, str]] = {"evaluation_strategy": "eval_strategy"}
    # Each is refused unless it is None, false, empty or this value.
    _unsupported: ClassVar[Mapping[str, object]] = dict.fromkeys(
        ["dataloader_drop_last", "deepspeed", "fsdp", "fsdp_config", "label_smoothing_factor", "lr_scheduler_kwargs"]
        + ["model_init_kwargs", "optim_args", "optim_target_modules", "use_cpu"]
    )
    # The fields that are config keys as they are, by the names of those.
    _keys: ClassVar[Mapping[str, str]] = {
        "micro_batch_size": "per_device_train_batch_size",
        "lr_scheduler": "lr_scheduler_type",
        "optimizer": "optim",
        **{name: name for name in ("output_dir", "gradient_accumulation_steps", "group_by_length", "learning_rate")},
        **{name: name for name in ("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "neftune_noise_alpha")},
        **{name: name for name in ("load_best_model_at_end", "metric_for_best_model", "save_only_model", "seed")},
        **{name: name for name in ("eval_strategy", "save_strategy")},
    }
    # The same for keys whose values are worked out.
    _other_keys: ClassVar[Mapping[str, str]] = {
        "num_epochs": "num_train_epochs",
        "embedding_lr_scale": "embedding_learning_rate",
        "test_datasets": "eval_dataset",
        "sequence_len": "max_seq_length",
    }

    def __init__(self, output_dir: PathLike | None = None, **arguments: Any) -> None:
        for name, value in arguments.items():
            setattr(self, name, value)
        if output_dir is not None:
            self.output_dir = output_dir

    def __setattr__(self, name: str, value: object) -> None:
        name = self._older_names.get(name, name)
        kind = type(self).__name__
        if name == "disable_dropout":
            if not value:
                raise InputError(
                    f"{kind}: `disable_dropout` must be true: preferences and rewards train without dropout"
                )
        elif name in self._unsupported:
            if value and value != self._unsupported[name]:
                raise InputError(f"{kind}: `{name}` is not supported; leave it out")
        elif name not in self.__dataclass_fields__ and name not in self._harmless:
            near = difflib.get_close_matches(name, [one.name for one in dataclasses.fields(self)], 1, 0.8)
            raise InputError(
                f"{kind}: `{name}` is not supported; " + (f"did you mean `{near[0]}`?" if near else "leave it out")
            )
        super().__setattr__(name, value)

    def _wording(self) -> Wording:
        return Wording(type(self).__name__, {**self._keys, **self._other_keys})

    def _config_keys(self) -> Keys:
        keys = {key: getattr(self, name) for key, name in self._keys.items() if getattr(self, name) is not None}
        keys |= {"max_steps": self.max_steps} if self.max_steps > 0 else {"num_epochs": self.num_train_epochs}
        keys |= {"warmup_steps": self.warmup_steps or self.warmup_ratio or 0, "max_grad_norm": self.max_grad_norm or 0}
        keys["save_total_limit"] = self.save_total_limit or 0
        if self.data_seed not in (None, self.seed):
            raise InputError("`data_seed` differs from `seed`, which also orders the data; leave it out")
        if self.embedding_learning_rate is not None:
            if not isinstance(self.learning_rate, int | float) or self.learning_rate <= 0:
                raise InputError("`embedding_learning_rate` needs a `learning_rate` that is a number above 0")
            keys["embedding_lr_scale"] = self.embedding_learning_rate / self.learning_rate
        if self.logging_strategy == "epoch":
            raise InputError('`logging_strategy` "epoch" is not supported; give "steps", and `logging_steps`')
        keys["logging_steps"] = self.logging_steps
        if self.eval_strategy == "steps" and self.eval_steps:
            keys["eval_steps"] = self.eval_steps
        if self.save_strategy == "steps":
            keys["save_steps"] = self.save_steps
        is_loss = (self.metric_for_best_model or "loss").endswith("loss")
        if self.greater_is_better == is_loss:
            raise InputError("`greater_is_better` must be false for a loss and true for any other metric; leave it out")
        return keys | self._tracker_keys()

    def _tracker_keys(self) -> Keys:
        names = [self.report_to] if isinstance(self.report_to, str) else list(self.report_to or ())
        if others := [name for name in names if name not in _TRACKERS]:
            note(f"`report_to`: nothing goes to {', '.join(others)}; the log can go to tensorboard or wandb")
        keys: Keys = {"use_tensorboard": True} if "tensorboard" in names else {}
        if "wandb" in names:
            keys |= {"wandb_project": os.environ.get("WANDB_PROJECT", "huggingface"), "wandb_name": self.run_name}
        return keys
