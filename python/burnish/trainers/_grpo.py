"""Training on rewards."""

import asyncio
import functools
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._config import Row
from .._errors import InputError
from .._functions import Function, Message, Play
from .._images import undecoded
from .._log import note
from .._model import Model
from .._processor import Processor
from .._sampling import SamplingParams
from .._tokenizer import Tokenizer
from ._arguments import Keys, TrainingArguments
from ._trainer import Rows, Trainer

# The fields that are keys inside `trl`.
_TRL_KEYS = """
    beta delta epsilon epsilon_high generation_batch_size importance_sampling_level log_completions loss_type
    mask_truncated_completions max_completion_length max_tool_calling_iterations min_p multi_objective_aggregation
    num_completions_to_print num_generations num_generations_eval num_iterations off_policy_mask_threshold
    repetition_penalty reward_timeout reward_weights scale_rewards temperature top_k top_p use_bias_correction_kl
"""
# Burnish samples with the weights that it trains, and cuts no prompt.
_HARMLESS = """
    cache_implementation ds3_gather_for_generation max_prompt_length use_transformers_paged use_vllm vllm_device
    vllm_enable_sleep_mode vllm_gpu_memory_utilization vllm_importance_sampling_correction vllm_max_model_length
    vllm_mode vllm_tensor_parallel_size unsloth_grpo_mini_batch unsloth_logit_chunk_multiplier
"""


@dataclass(init=False)
class GRPOConfig(TrainingArguments):
    """None stands for the default that docs/configuration.md gives."""

    learning_rate: float | str = 1e-6
    num_generations: int = 8
    num_generations_eval: int | None = None
    generation_batch_size: int | None = None
    steps_per_generation: int | None = None
    num_iterations: int = 1
    max_completion_length: int = 256
    mask_truncated_completions: bool = False
    max_tool_calling_iterations: int | None = None
    shuffle_dataset: bool = True
    chat_template_kwargs: Mapping[str, Any] | None = None

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    vllm_sampling_params: SamplingParams | None = None  # What it changes from its defaults wins, but for its seed.

    loss_type: str = "dapo"
    beta: float = 0.0
    epsilon: float | None = None
    epsilon_high: float | None = None
    delta: float | None = None
    importance_sampling_level: str | None = None
    off_policy_mask_threshold: float | None = None
    use_bias_correction_kl: bool | None = None

    reward_weights: Sequence[float] | None = None
    reward_timeout: float | None = None
    scale_rewards: str | bool | None = None
    multi_objective_aggregation: str | None = None
    log_completions: bool = False
    num_completions_to_print: int | None = None

    _harmless: ClassVar[frozenset[str]] = TrainingArguments._harmless | set(_HARMLESS.split())
    _unsupported: ClassVar[Mapping[str, object]] = {
        **TrainingArguments._unsupported,
        **dict.fromkeys(["generation_kwargs", "sync_ref_model", "vllm_guided_decoding_regex"]),
        "top_entropy_quantile": 1.0,
    }
    _other_keys: ClassVar[Mapping[str, str]] = {
        **TrainingArguments._other_keys,
        **{f"trl.{name}": name for name in [*_TRL_KEYS.split(), "reward_funcs", "rollout_func", "tools"]},
    }


class GRPOTrainer(Trainer[GRPOConfig]):
    """Rows have a `prompt`, as a text or as messages. The rewards get their other columns."""

    _config_class = GRPOConfig

    def __init__(
        self,
        model: Model,
        reward_funcs: Function | str | Sequence[Function | str],
        args: TrainingArguments | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | None = None,
        processing_class: Tokenizer | Processor | None = None,
        *,
        tools: Sequence[Function] | None = None,
        rollout_func: Function | None = None,
        callbacks: Iterable[object] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(model, args, train_dataset, eval_dataset, processing_class, callbacks, arguments)
        self.reward_funcs = list(reward_funcs) if isinstance(reward_funcs, list | tuple) else [reward_funcs]
        self.tools = tools
        self.rollout_func = rollout_func
        self._play: Play | None = None
        self._make_groups_whole()

    @property
    def num_generations(self) -> int:
        return self.args.num_generations

    @property
    def max_completion_length(self) -> int:
        return self.args.max_completion_length

    def generate_rollout_completions(
        self, prompts: Sequence[Any], generation_overrides: Mapping[str, Any] | None = None, as_chat: bool | None = None
    ) -> list[Message]:
        if self._play is None:
            raise InputError("`generate_rollout_completions` is for `rollout_func`; elsewhere, call `model.generate`")
        return self._play.generate_rollout_completions(prompts, generation_overrides, as_chat)

    def _with_this_trainer(self, function: Function) -> Function:
        """In place of the small one that a config's rollout function gets."""
        if not callable(function):
            raise InputError(f"`rollout_func` must be a function of the prompts and the trainer, but is {function!r}")

        @functools.wraps(getattr(function, "func", function))  # A run is resumed by the name.
        def roll_out(prompts: list[Any], play: Play) -> Any:
            self._play = play
            try:
                result = function(prompts, self)
                return asyncio.run(result) if inspect.iscoroutine(result) else result
            finally:
                self._play = None

        return roll_out

    def _make_groups_whole(self) -> None:
        """As in Unsloth, whose scripts count on it."""
        args = self.args
        steps = args.steps_per_generation or args.gradient_accumulation_steps
        size, group = args.per_device_train_batch_size, args.num_generations
        if args.generation_batch_size is None and group > 0 and size * steps % group != 0:
            args.per_device_train_batch_size = group * math.ceil(size / group)
            note(
                f"`per_device_train_batch_size` becomes {args.per_device_train_batch_size}, "
                f"so that a step has whole groups of {group} completions"
            )

    def _rows(self, dataset: Sequence[Row]) -> Rows:
        """Unsloth gives a row's `reasoning_effort` to the template."""
        for row in undecoded(dataset):
            effort = {"reasoning_effort": row["reasoning_effort"]} if row.get("reasoning_effort") else {}
            variables = {**(self.args.chat_template_kwargs or {}), **effort, **(row.get("chat_template_kwargs") or {})}
            yield {**row, "chat_template_kwargs": variables} if variables else row

    def _sampling_keys(self, params: SamplingParams) -> Keys:
        if not isinstance(params, SamplingParams):
            raise InputError("`vllm_sampling_params` must be a SamplingParams; import that from burnish")
        texts, tokens = params.stops(self.processing_class)
        if texts or set(tokens) - {self.processing_class.eos_token_id}:
            raise InputError("`vllm_sampling_params` may `stop` only at EOS: a completion ends where an answer does")
        for name, own in (("max_tokens", "max_completion_length"), ("n", "num_generations")):
            if getattr(params, name) not in (getattr(SamplingParams, name), getattr(self.args, own)):
                raise InputError(f"`{name}` of `vllm_sampling_params` contradicts `{own}`; leave it out")
        names = "temperature", "top_k", "top_p", "min_p", "repetition_penalty"
        return {name: getattr(params, name) for name in names if getattr(params, name) != getattr(SamplingParams, name)}

    def _method_keys(self) -> Keys:
        args = self.args
        trl = {name: getattr(args, name) for name in _TRL_KEYS.split()}
        trl |= self._sampling_keys(args.vllm_sampling_params) if args.vllm_sampling_params else {}
        trl |= {"reward_funcs": self.reward_funcs, "tools": self.tools, "top_k": max(trl["top_k"] or 0, 0)}
        if self.rollout_func is not None:
            trl["rollout_func"] = self._with_this_trainer(self.rollout_func)
        if isinstance(args.scale_rewards, bool):
            trl["scale_rewards"] = "group" if args.scale_rewards else "none"
        if args.steps_per_generation is not None:
            if args.generation_batch_size is not None:
                raise InputError("`steps_per_generation` says the same as `generation_batch_size`; remove one")
            trl["generation_batch_size"] = args.per_device_train_batch_size * args.steps_per_generation
        given = {name: value for name, value in trl.items() if value is not None}
        return {"rl": "grpo", "trl": given, "curriculum_sampling": not args.shuffle_dataset}


def generate_rollout_completions(
    trainer: GRPOTrainer | Play,
    prompts: Sequence[Any],
    *,
    generation_overrides: Mapping[str, Any] | None = None,
    as_chat: bool | None = None,
) -> list[Message]:
    """Within `rollout_func`, samples from the model as it is, with the run's settings unless they are overridden.

    For each text, chat or list of ids, it gives the `prompt_ids`, `completion_ids`, `logprobs` and `text`.
    """
    return trainer.generate_rollout_completions(prompts, generation_overrides, as_chat)
