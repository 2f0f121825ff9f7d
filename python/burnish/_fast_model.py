"""The way in for scripts that were written for Unsloth, under its names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ._config import Config, PathLike
from ._errors import InputError
from ._hub import Token
from ._log import note
from ._model import Model
from ._native import Use, origin_of_adapter
from ._processor import Processor
from ._tokenizer import Tokenizer
from ._wording import Wording

_PRECISIONS: dict[str, dict[str, bool]] = {
    "None": {},
    "auto": {},
    "bfloat16": {"bf16": True},
    "float16": {"fp16": True},
    "float32": {"bf16": False},
}
_WHOLE_MODULES = ("embed_tokens", "lm_head")
# Regular expressions for modules' names, in the text model and in the vision towers.
_ATTENTION = r"(self_attn\.\w+_proj|attn\.(qkv|proj))"
_MLP = r"mlp\.(\w+_proj|\w*fc\d)"
_IN_TOWER = r".*(vision|visual|multi_modal_projector).*"
_ONLY_OF_TOWERS = r"vision|visual|projector|merger|fc\d|(^|\.)(qkv|proj)$"

# These tune Unsloth, vLLM or transformers. Here the planner divides the memory, and no model brings code of its own.
_HARMLESS = frozenset(
    {"attn_implementation", "auto_model", "disable_log_stats", "fix_tokenizer", "float8_kv_cache"}
    | {"gpu_memory_utilization", "max_lora_rank", "offload_embedding", "temporary_location", "trust_remote_code"}
    | {"unsloth_force_compile", "unsloth_tiled_mlp", "unsloth_vllm_standby", "use_exact_model_name"}
)
_UNSUPPORTED = {
    "qat_scheme": "Burnish has no quantisation-aware training",
    "resize_model_vocab": "name the new tokens in `tokens`",
    "quantization_config": "give `load_in_4bit` or `load_in_8bit`",
    "finetune_audio_layers": "Burnish reads text and images, but no sound",
}
_WORDING = Wording(
    "FastLanguageModel",
    {"base_model": "model_name", "revision_of_model": "revision", "lora_r": "r"}
    | {f"lora_{name}": name for name in ("target_modules", "target_parameters", "modules_to_save")}
    | {f"peft_{name}": name for name in ("layers_to_transform", "use_rslora", "use_dora")},
)


def _config_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name, reason in _UNSUPPORTED.items():
        if settings.get(name):
            raise InputError(f"`{name}` is not supported: {reason}")
    keys = {name: value for name, value in settings.items() if name not in _HARMLESS and name not in _UNSUPPORTED}
    if keys.pop("task_type", None) not in (None, "CAUSAL_LM"):
        raise InputError('`task_type` must be "CAUSAL_LM": Burnish trains models that write text')
    place = keys.pop("device_map", None)
    place = str(place.get("", place) if isinstance(place, Mapping) else place)
    if place not in ("None", "auto", "balanced", "sequential", "cuda", "cuda:0", "0", "cpu"):
        raise InputError(f"`device_map` {place} is not supported; choose the GPU with CUDA_VISIBLE_DEVICES")
    return {"device": "cpu"} | keys if place == "cpu" else keys


def _targets(
    names: str | Sequence[str] | None, *, of_language: bool, of_attention: bool, of_mlp: bool
) -> str | Sequence[str] | None:
    """What `lora_target_modules` must be for Unsloth's switches. None for every projection."""
    if not (of_attention or of_mlp):
        raise InputError("neither attention nor the MLP is adapted")
    if names and not (of_attention and of_mlp):
        raise InputError("`target_modules` does not go with `finetune_attention_modules` or `finetune_mlp_modules`")
    start = ".*" if of_language else _IN_TOWER
    if of_attention != of_mlp:
        return rf"{start}\.{_ATTENTION if of_attention else _MLP}"
    if of_language:
        return names
    if isinstance(names, str):
        raise InputError("a regular expression in `target_modules` does not go with `finetune_language_layers=False`")
    return start if names is None else rf"{start}\.({'|'.join(map(re.escape, names))})"


def is_bfloat16_supported() -> bool:
    """Always: on a device without it, Burnish chooses another format that has its range."""
    return True


class FastLanguageModel:
    """Any further keyword is a key of the config, such as `device` or `chat_template`."""

    @staticmethod
    def from_pretrained(
        model_name: PathLike,
        max_seq_length: int | None = None,
        dtype: object = None,
        load_in_4bit: bool | None = None,
        load_in_8bit: bool = False,
        full_finetuning: bool = False,
        revision: str | None = None,
        token: Token = None,
        load_in_16bit: bool = False,
        use_gradient_checkpointing: bool | str | None = None,
        fast_inference: bool = False,
        load_in_fp8: bool = False,
        torch_dtype: object = None,
        **settings: Any,
    ) -> tuple[Model, Tokenizer]:
        """Opens a model, by default in 4 bits unless it is trained whole, or an adapter's folder as it was trained."""
        dtype = torch_dtype if dtype is None else dtype
        precision = str(dtype).removeprefix("torch.")
        if precision not in _PRECISIONS:
            raise InputError(f"`dtype` is {dtype}; choose None, bfloat16, float16 or float32")
        if load_in_fp8:
            note("`load_in_fp8` keeps the weights in Burnish's 8 bits; to multiply in FP8, add `fp8=True`")
            load_in_8bit = True
        if full_finetuning and (load_in_4bit or load_in_8bit):
            raise InputError("`full_finetuning` trains weights that are not quantised; add `load_in_4bit=False`")
        if load_in_16bit and (load_in_4bit or load_in_8bit):
            raise InputError("`load_in_16bit` contradicts `load_in_4bit` or `load_in_8bit`; choose one")
        origin = origin_of_adapter(model_name)
        if origin and full_finetuning:
            raise InputError(f"{model_name} holds an adapter; for `full_finetuning`, merge it first")
        if load_in_4bit is None and not (load_in_8bit or load_in_16bit or full_finetuning):
            bits = 4 if origin is None or origin.bits is None else origin.bits
            load_in_4bit, load_in_8bit = bits == 4, bits == 8
        adapter: dict[str, Any] = {}
        if origin:
            adapter = {"base_model": origin.base_model, "revision_of_model": origin.revision or None}
            adapter |= {"adapter": "lora", "lora_model_dir": model_name}
        config = {
            "base_model": model_name,
            "revision_of_model": revision,
            "sequence_len": 2048 if max_seq_length is None else max_seq_length,
            "load_in_4bit": bool(load_in_4bit),
            "load_in_8bit": load_in_8bit,
            "learning_rate": 2e-5 if full_finetuning else 2e-4,
            "output_dir": "outputs",
            "seed": 3407,
            **_PRECISIONS[precision],
            **adapter,
            **_config_keys(settings),
        }
        use = Use.TRAINING if full_finetuning or origin else Use.FROZEN
        with _WORDING.of_errors():
            model = Model._opened(Config.of(config, {}), use, token, _WORDING)
        tokenizer = model.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.unk_token or tokenizer.eos_token  # Scripts count on one.
        return model, tokenizer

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
        random_state: int | None = None,
        max_seq_length: int | None = None,
        use_rslora: bool = False,
        use_dora: bool = False,
        modules_to_save: Sequence[str] | None = None,
        target_parameters: Sequence[str] | None = None,
        loftq_config: Mapping[str, Any] | None = None,
        finetune_vision_layers: bool | None = None,
        finetune_language_layers: bool = True,
        finetune_attention_modules: bool = True,
        finetune_mlp_modules: bool = True,
        init_lora_weights: bool | str = True,
        **settings: Any,
    ) -> Model:
        """Gives the model an adapter, by default on every projection of the text model, and returns it."""
        for is_asked, problem in (
            (bias != "none", '`bias` must be "none": biases are not trained'),
            (init_lora_weights is not True, "`init_lora_weights` must be True: no other start is supported"),
            (loftq_config, "`loftq_config` is not supported"),
            (
                not (finetune_vision_layers or finetune_language_layers),
                "`finetune_language_layers` is False, which leaves nothing to train without `finetune_vision_layers`",
            ),
        ):
            if is_asked:
                raise InputError(problem)
        target_modules = None if target_modules == "all-linear" else target_modules
        named = [target_modules] if isinstance(target_modules, str) else target_modules or []
        if not (finetune_vision_layers or any(re.search(_ONLY_OF_TOWERS, name) for name in named)):
            finetune_vision_layers = None  # No target reaches the tower anyway.
        if target_modules and not isinstance(target_modules, str):
            if whole := [name for name in target_modules if name in _WHOLE_MODULES]:
                modules_to_save = list(dict.fromkeys([*(modules_to_save or []), *whole]))
            target_modules = [name for name in target_modules if name not in _WHOLE_MODULES]
        target_modules = _targets(
            target_modules,
            of_language=finetune_language_layers,
            of_attention=finetune_attention_modules,
            of_mlp=finetune_mlp_modules,
        )
        keys = {
            "finetune_vision_layers": finetune_vision_layers,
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
            "sequence_len": max_seq_length,
            "seed": random_state,
        }
        with _WORDING.of_errors():
            model.add_adapter(
                **{key: value for key, value in keys.items() if value is not None} | _config_keys(settings)
            )
        return model

    @staticmethod
    def for_inference(model: Model) -> Model:
        """A model has no modes: it can generate and train at any time."""
        return model

    for_training = for_inference


FastModel = FastLanguageModel


class FastVisionModel(FastLanguageModel):
    @staticmethod
    def from_pretrained(*arguments: Any, **settings: Any) -> tuple[Model, Any]:
        """As `FastLanguageModel`'s, but a model with a vision tower comes with a Processor for its tokenizer."""
        model, tokenizer = FastLanguageModel.from_pretrained(*arguments, **settings)
        return model, Processor(tokenizer) if tokenizer._native.has_tower() else tokenizer
