"""The part of `Model` that generates, with the calls of transformers and of vLLM."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Ids, Tensor, as_ids, as_text_ids, padded, samples_of
from ._config import PathLike
from ._errors import InputError
from ._held import Held, manifest_of
from ._images import PixelValues
from ._native import PreparedImage, Use
from ._sampling import RequestOutput, SamplingParams, answer_options, completion_of
from ._streamers import Streamer
from ._tokenizer import Chat

Request = str | Mapping[str, Any]  # As vLLM takes it.


def _prompts_of(
    input_ids: ArrayLike, mask: ArrayLike | None, pixel_values: PixelValues | None, repeats: int
) -> tuple[Ids, list[list[int]], list[list[PreparedImage]]]:
    """The ids with their padding, the prompts without it, and their images. Each stands so many times in a row."""
    if isinstance(input_ids, Mapping):
        raise InputError("`input_ids` is a mapping; unpack it, as in `generate(**inputs)`")
    if not 1 <= repeats <= 1024:
        raise InputError(f"`num_return_sequences` must be from 1 to 1024, but is {repeats}")
    ids = as_ids(input_ids, "input_ids")
    batch = {"input_ids": ids, "pixel_values": pixel_values} | ({} if mask is None else {"attention_mask": mask})
    samples = [sample for sample in samples_of(batch) for _ in range(repeats)]
    ids = ids if repeats == 1 else np.repeat(np.atleast_2d(ids), repeats, axis=0)
    return ids, [prompt for prompt, _, _ in samples], [images for _, _, images in samples]


def _room_within(max_length: int | None, prompt_length: int) -> int:
    if max_length is not None and max_length <= prompt_length:
        raise InputError(f"`max_length` is {max_length}, but the prompt has {prompt_length} tokens; raise it")
    return 1024 if max_length is None else max_length - prompt_length


class _IdleEngine:
    """Scripts put vLLM to sleep to free its memory. Here generation holds none between two calls."""

    def sleep(self, level: int = 1) -> None:
        return None

    def wake_up(self) -> None:
        return None


class LoRARequest:
    """An adapter's folder. If it holds the model's weights as they are, the model answers; if not, a second one."""

    def __init__(self, model: "Answering", folder: Path) -> None:
        self._model = model
        self._folder = folder
        self._other: Answering | None = None

    def model(self) -> "Answering":
        if manifest_of(self._folder) in self._model._saves:
            return self._model
        if self._other is None:
            config = self._model._config.changed(lora_model_dir=self._folder)
            self._other = self._model._opened(config, Use.FROZEN, self._model._token)
        return self._other


class Answering(Held):
    vllm_engine = _IdleEngine()

    def _generate(
        self,
        prompts: list[list[int]],
        options: _native.AnswerOptions,
        listen: Callable[[int, str], None] = lambda token, text: None,  # Ctrl-C gets through here too.
        stop_tokens: Sequence[int] = (),
        seed: int | None = None,
        adapter_off: bool = False,
        images: Sequence[Sequence[PreparedImage]] = (),
    ) -> list[_native.Answer]:
        with self._in_use():
            return self._native.generate(prompts, options, listen, stop_tokens, seed, adapter_off, images)

    def generate(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        *,
        pixel_values: PixelValues | None = None,
        max_new_tokens: int | None = None,
        max_length: int | None = None,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop_strings: str | Sequence[str] | None = None,
        eos_token_id: int | Sequence[int] | None = None,
        num_return_sequences: int = 1,
        streamer: Streamer | None = None,
        on_text: Callable[[str], object] | None = None,
        pad_token_id: int | None = None,
        use_cache: bool = True,
        tokenizer: object = None,
    ) -> Tensor:
        """Each prompt with its answer, in as many dimensions as `input_ids`. Shorter answers are padded at their end.

        The arguments are transformers'. It is greedy without a temperature, and `eos_token_id` adds to the tokens that
        end an answer. `streamer` and `on_text` follow a single answer. `use_cache` and `tokenizer` change nothing.
        """

        def listen(token: int, text: str) -> None:
            if streamer is not None:
                streamer.put(np.array([token]))
            if on_text and text:
                on_text(text)

        with contextlib.ExitStack() as stack:
            if streamer is not None:
                stack.callback(streamer.end)  # Also after an error, since another thread may be waiting for it.
            ids, prompts, images = _prompts_of(input_ids, attention_mask, pixel_values, num_return_sequences)
            placeholder = None if self._tokenizer is None else self._tokenizer._placeholder
            if not pixel_values and any(placeholder in prompt for prompt in prompts):
                raise InputError(
                    "the prompt has an image's tokens, but `pixel_values` is missing; tokenise with "
                    "`return_dict=True`, and call `generate(**inputs)`"
                )
            if len(prompts) != 1 and (on_text or streamer is not None):
                name = "on_text" if on_text else "streamer"
                raise InputError(f"`{name}` hears one prompt at a time, but there are {len(prompts)}")
            if max_new_tokens is None:
                max_new_tokens = _room_within(max_length, ids.shape[-1])
            sampling = do_sample, temperature, top_k, top_p, min_p, repetition_penalty
            options = answer_options(max_new_tokens, *sampling, stop_strings)
            stops = [] if eos_token_id is None else as_text_ids(np.atleast_1d(eos_token_id), "eos_token_id")
            if streamer is not None:
                streamer.put(np.array(prompts))
            answers = [answer.tokens for answer in self._generate(prompts, options, listen, stops, images=images)]
        longest = max(map(len, answers), default=0)
        if pad_token_id is None and any(len(tokens) < longest for tokens in answers):
            pad_token_id = self.tokenizer._filler()
        new = padded(answers, longest, pad_token_id or 0, "right").reshape(*ids.shape[:-1], longest)
        return np.concatenate([ids, new], axis=-1).view(Tensor)

    def answer(
        self,
        prompts: Iterable[str | Chat],
        *,
        max_new_tokens: int = 1024,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop_strings: str | Sequence[str] | None = None,
    ) -> list[str]:
        """The text of the answer to each question or chat, which goes through the model's chat template.

        They are computed together. The options are those of `generate`.
        """
        sampling = do_sample, temperature, top_k, top_p, min_p, repetition_penalty
        options = answer_options(max_new_tokens, *sampling, stop_strings)
        given = [] if isinstance(prompts, str) else list(prompts)
        if isinstance(prompts, str) or any(isinstance(prompt, Mapping) for prompt in given):
            raise InputError("`answer` takes a list of questions or of chats; put a single one in a list")
        chats = [[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt for prompt in given]
        inputs = [
            self.tokenizer.apply_chat_template(one, add_generation_prompt=True, return_dict=True) for one in chats
        ]
        ids, images = [one["input_ids"] for one in inputs], [one.get("pixel_values", []) for one in inputs]
        return [answer.text for answer in self._generate(ids, options, images=images)]

    def _encode_request(self, request: Request) -> tuple[list[int], PixelValues]:
        fields: Mapping[str, Any] = request if isinstance(request, Mapping) else {"prompt": request}
        media = fields.get("multi_modal_data") or {}
        if "prompt" not in fields or set(fields) - {"prompt", "multi_modal_data"} or set(media) - {"image"}:
            raise InputError('a request must be a text, or have a `prompt` and `multi_modal_data` of {"image": ...}')
        if media.get("image") is None:
            return self.tokenizer._native.label(fields["prompt"], [])[0], PixelValues()
        [ids], images = self.tokenizer._encode_prompts([fields["prompt"]], media["image"], add_special_tokens=True)
        return ids, images

    def fast_generate(
        self,
        prompts: Request | Iterable[Request],
        sampling_params: SamplingParams | None = None,
        lora_request: LoRARequest | None = None,
        use_tqdm: bool = False,
    ) -> list[RequestOutput]:
        """Continues texts as vLLM does in Unsloth: without the adapter, unless `load_lora` gives the `lora_request`."""
        params = sampling_params or SamplingParams()
        if not isinstance(params, SamplingParams):
            raise InputError("`sampling_params` must be a SamplingParams; import that from burnish")
        given = [prompts] if isinstance(prompts, str | Mapping) else list(prompts)
        texts = [one.get("prompt", "") if isinstance(one, Mapping) else one for one in given]
        encoded = list(map(self._encode_request, given))
        ids = [prompt for prompt, _ in encoded]
        stop_texts, stop_tokens = params.stops(self.tokenizer)
        model = self if lora_request is None else lora_request.model()
        answers = model._generate(
            [prompt for prompt in ids for _ in range(params.n)],
            params.options(stop_texts),
            stop_tokens=stop_tokens,
            seed=params.seed,
            adapter_off=lora_request is None,
            images=[images for _, images in encoded for _ in range(params.n)],
        )
        kept = stop_texts if params.include_stop_str_in_output else ()
        outputs = [completion_of(answer, self.tokenizer, kept) for answer in answers]
        return [RequestOutput(text, ids[i], outputs[i * params.n :][: params.n]) for i, text in enumerate(texts)]

    def load_lora(self, save_directory: PathLike) -> LoRARequest:
        """A saved adapter of this model's base, for `fast_generate`."""
        if _native.origin_of_adapter(Path(save_directory)) is None:
            raise InputError(f"{save_directory}: holds no adapter; name a folder that `save_lora` has written")
        return LoRARequest(self, Path(save_directory))
