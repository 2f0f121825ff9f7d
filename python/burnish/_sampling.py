"""How answers are drawn, by transformers' names and by vLLM's."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _native
from ._errors import InputError
from ._tokenizer import Tokenizer


def _as_list(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def answer_options(
    max_new_tokens: int = 1024,
    do_sample: bool | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float = 1.0,
    stop_strings: str | Sequence[str] | None = None,
) -> _native.AnswerOptions:
    """Answers are greedy without a temperature."""
    if do_sample is False:  # As in transformers, it wins over the settings for sampling.
        temperature, top_k, top_p, min_p = 0.0, None, None, None
    if temperature is None:
        temperature = 1.0 if do_sample else 0.0
    elif do_sample and temperature <= 0:
        raise InputError(f"`do_sample={do_sample}` contradicts `temperature={temperature}`; remove one")
    filters = top_k or 0, 1.0 if top_p is None else top_p, min_p or 0.0
    return _native.AnswerOptions(max_new_tokens, _as_list(stop_strings), temperature, *filters, repetition_penalty)


@dataclass(kw_only=True)
class SamplingParams:
    """vLLM's, for `Model.fast_generate` and `GRPOConfig`."""

    n: int = 1
    max_tokens: int = 16
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False

    def stops(self, tokenizer: Tokenizer) -> tuple[list[str], list[int]]:
        """Texts and tokens. An answer's text has no special tokens, so those count as tokens."""
        texts, tokens = [], list(self.stop_token_ids or ())
        for text in _as_list(self.stop):
            token = tokenizer.convert_tokens_to_ids(text)
            if token is not None and tokenizer._native.is_special(token):
                tokens.append(token)
            else:
                texts.append(text)
        return texts, tokens

    def options(self, stop_texts: Sequence[str]) -> _native.AnswerOptions:
        filters = (max(self.top_k, 0), self.top_p, self.min_p) if self.temperature > 0 else (0, 1.0, 0.0)
        return answer_options(self.max_tokens, None, self.temperature, *filters, self.repetition_penalty, stop_texts)


@dataclass(frozen=True)
class CompletionOutput:
    text: str
    token_ids: list[int]
    finish_reason: str  # "stop" or "length".


@dataclass(frozen=True)
class RequestOutput:
    prompt: str
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]


def completion_of(answer: _native.Answer, tokenizer: Tokenizer, kept_stops: Sequence[str]) -> CompletionOutput:
    """If the answer ended at one of `kept_stops`, that is added to its text."""
    rest = tokenizer.decode(answer.tokens, skip_special_tokens=True)[len(answer.text) :] if kept_stops else ""
    stop = next((text for text in kept_stops if rest.startswith(text)), "")
    return CompletionOutput(answer.text + stop, answer.tokens, "length" if answer.is_cut else "stop")
