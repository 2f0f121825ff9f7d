"""The way in for scripts that were written for Unsloth, under its names."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._config import PathLike
from ._model import Model
from ._native import InputError
from ._tokenizer import Tokenizer

_PRECISIONS: dict[str, dict[str, bool]] = {
    "None": {},
    "bfloat16": {"bf16": True},
    "float16": {"fp16": True},
    "float32": {"bf16": False},
}


def _saved_adapter(folder: Path) -> dict[str, Any]:
    """The keys that open the folder's adapter on its base; none if it holds no adapter."""
    file = folder / "adapter_config.json"
    if not file.is_file():
        return {}
    try:
        saved = json.loads(file.read_bytes())
        keys = {"base_model": saved["base_model_name_or_path"], "revision_of_model": saved.get("revision")}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file}: is not JSON with a `base_model_name_or_path`") from None
    if (template := folder / "chat_template.jinja").is_file():
        keys |= {"chat_template": "jinja", "chat_template_jinja": template}
    return keys | {"adapter": "lora", "lora_model_dir": folder}


class FastLanguageModel:
    """Any further keyword is a key of the config, such as `device` or `chat_template`."""

    @staticmethod
    def from_pretrained(
        model_name: PathLike,
        max_seq_length: int = 2048,
        dtype: object = None,
        load_in_4bit: bool | None = None,
        load_in_8bit: bool = False,
        full_finetuning: bool = False,
        revision: str | None = None,
        token: str | None = None,
        **settings: Any,
    ) -> tuple[Model, Tokenizer]:
        """Opens a model or an adapter's folder, in 4 bits unless it is to be in 8 or to be trained whole."""
        precision = str(dtype).removeprefix("torch.")
        if precision not in _PRECISIONS:
            raise InputError(f"`dtype` is {dtype}; choose None, bfloat16, float16 or float32")
        if token is not None:
            raise InputError("`token` is not supported; set HF_TOKEN, or log in with `hf auth login`")
        adapter = _saved_adapter(Path(model_name))
        if adapter and full_finetuning:
            raise InputError(f"{model_name} holds an adapter; for `full_finetuning`, merge it first")
        if "chat_template" in settings:
            adapter.pop("chat_template_jinja", None)
        config = {
            "base_model": model_name,
            "revision_of_model": revision,
            "sequence_len": max_seq_length,
            "load_in_4bit": not (load_in_8bit or full_finetuning) if load_in_4bit is None else load_in_4bit,
            "load_in_8bit": load_in_8bit,
            "learning_rate": 2e-5 if full_finetuning else 2e-4,
            "output_dir": "outputs",
            **_PRECISIONS[precision],
            **adapter,
            **settings,
        }
        return Model(config, trainable=full_finetuning or bool(adapter)), Tokenizer(config)

    @staticmethod
    def get_peft_model(
        model: Model,
        r: int = 16,
        target_modules: str | Sequence[str] | None = None,
        lora_alpha: float = 16,
        lora_dropout: float = 0.0,
        bias: str = "none",
        layers_to_transform: Sequence[int] | None = None,
        use_gradient_checkpointing: bool | str | None = None,
        random_state: int = 3407,
        max_seq_length: int | None = None,
        use_rslora: bool = False,
        use_dora: bool = False,
        modules_to_save: Sequence[str] | None = None,
        target_parameters: Sequence[str] | None = None,
        loftq_config: Mapping[str, Any] | None = None,
        finetune_vision_layers: bool = False,
        finetune_language_layers: bool = True,
        finetune_attention_modules: bool = True,
        finetune_mlp_modules: bool = True,
        **settings: Any,
    ) -> Model:
        """Gives the model an adapter, by default on every projection, and returns it."""
        for is_asked, problem in (
            (bias != "none", '`bias` must be "none": biases are not trained'),
            (loftq_config, "`loftq_config` is not supported"),
            (finetune_vision_layers or not finetune_language_layers, "only the language layers can be trained"),
            (not (finetune_attention_modules or finetune_mlp_modules), "neither attention nor the MLP is adapted"),
            (
                target_modules and not (finetune_attention_modules and finetune_mlp_modules),
                "`target_modules` does not go with `finetune_attention_modules` or `finetune_mlp_modules`",
            ),
        ):
            if is_asked:
                raise InputError(problem)
        if finetune_attention_modules != finetune_mlp_modules:
            target_modules = rf".*\.{'self_attn' if finetune_attention_modules else 'mlp'}\.\w+_proj"
        keys = {
            "lora_r": r,
            "lora_alpha": lora_alpha,
            "lora_dropout": lora_dropout,
            "lora_target_linear": target_modules is None,
            "lora_target_modules": target_modules,
            "lora_target_parameters": target_parameters,
            "lora_modules_to_save": modules_to_save,
            "peft_layers_to_transform": layers_to_transform,
            "peft_use_rslora": use_rslora,
            "peft_use_dora": use_dora,
            "gradient_checkpointing": None if use_gradient_checkpointing is None else bool(use_gradient_checkpointing),
            "sequence_len": max_seq_length,
            "seed": random_state,
        }
        model.add_adapter(**{key: value for key, value in keys.items() if value is not None} | settings)
        return model

    @staticmethod
    def for_inference(model: Model) -> Model:
        """A model has no modes: it can generate and train at any time."""
        return model

    for_training = for_inference


FastModel = FastLanguageModel
