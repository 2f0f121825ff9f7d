"""The formats that Unsloth means by its names. The fixed wordings are those that models have learnt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from .._errors import InputError
from .._log import note
from .._native import built_in_chat_template
from .._processor import Processor, tokenizer_of
from .._tokenizer import Tokenizer
from ._markup import Around, Markup, with_default_system, with_prompt

Given = TypeVar("Given", Tokenizer, Processor)

_LLAMA_DATE = "26 July 2024"
_ALPACA = (
    "Below are some instructions that describe some tasks. Write responses that appropriately complete each request."
)
_QWEN_PROMPT = r"'<|im_start|>assistant\n' ~ ('<think>\n\n</think>\n\n' if enable_thinking is false else '')"
_VICUNA = (
    "A chat between a curious {0} and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the {0}'s questions."
)


def _headed(turn: Callable[[str], Around], start: str = "") -> Markup:
    """Each message has a header with its role."""
    return Markup(turn("user"), turn("assistant"), turn("system"), start)


def _llama_3_1(bos: str) -> Markup:
    def turn(role: str) -> Around:
        return f"<|start_header_id|>{role}<|end_header_id|>\n\n", "<|eot_id|>"

    dates = f"Cutting Knowledge Date: December 2023\nToday Date: {_LLAMA_DATE}\n\n"
    return Markup(turn("user"), turn("assistant"), (turn("system")[0] + dates, "<|eot_id|>"), bos, default_system="")


def _markups(bos: str, eos: str) -> dict[str, Markup]:
    gemma_user = "<start_of_turn>user\n", "<end_of_turn>\n"
    return {
        "alpaca": Markup(
            ("\n\n### Instruction:\n", "\n\n"), ("### Response:\n", eos), ("", ""), bos, default_system=_ALPACA
        ),
        "gemma": Markup(
            gemma_user,
            ("<start_of_turn>model\n", "<end_of_turn>\n"),
            (gemma_user[0], " "),
            bos,
            first_user=("", gemma_user[1]),
        ),
        "lfm2": _headed(lambda role: (f"<|im_start|>{role}\n", "<|im_end|>\n"), bos),
        "llama": Markup(
            (f"{bos}[INST] ", " [/INST]"),
            (" ", f" {eos}"),
            (f"{bos}[INST] <<SYS>>\n", "\n<</SYS>>\n\n"),
            prompt="",
            first_user=("", " [/INST]"),
        ),
        "llama31": _llama_3_1(bos),
        "mistral": Markup(("[INST] ", " [/INST]"), ("", eos), ("[INST] ", " "), bos, first_user=("", " [/INST]")),
        "phi4": _headed(lambda role: (f"<|im_start|>{role}<|im_sep|>", "<|im_end|>")),
        "unsloth": Markup(
            (">>> User: ", "\n"),
            (">>> Assistant: ", f"{eos}\n"),
            ("", "\n"),
            bos,
            default_system="You are a helpful assistant to the user",
        ),
        "vicuna": Markup(("USER: ", " "), ("ASSISTANT: ", eos), ("", " "), bos, "ASSISTANT:", _VICUNA.format("user")),
        "vicunaold": Markup(
            ("### Human: ", "\n"),
            ("### Assistant: ", f"{eos}\n"),
            ("", "\n"),
            bos,
            "### Assistant:",
            _VICUNA.format("human"),
        ),
        "zephyr": _headed(lambda role: (f"<|{role}|>\n", f"{eos}\n")),
    }


@dataclass(frozen=True)
class _Format:
    source: str | None  # One of the markups, or a built-in template. None if only the model's own will do.
    terminator: str | None = None  # None for EOS.
    # The name stands for a family's own format, which has tools or reasoning. A template with this text writes it.
    sign_of_own: str | None = None
    prompt: str | None = None  # In Jinja, where that of the built-in template, which is Axolotl's, differs.


_FORMATS = {
    "alpaca": _Format("alpaca"),
    "chatml": _Format("chatml", "<|im_end|>"),
    "gemma gemma2": _Format("gemma", "<end_of_turn>"),
    "gemma-3 gemma-3n": _Format("gemma3", "<end_of_turn>"),
    "gemma-4 gemma-4-thinking": _Format("gemma4", "<turn|>", "<|turn>"),
    "gpt-oss": _Format(None, "<|return|>", "<|channel|>"),
    "lfm-2 lfm-2.5": _Format("lfm2", "<|im_end|>", "<|im_start|>"),
    "llama": _Format("llama"),
    "llama-3": _Format("llama3", "<|eot_id|>"),
    "llama-3.1 llama-3.2 llama-3.3": _Format("llama31", "<|eot_id|>", "date_string"),
    "mistral": _Format("mistral"),
    "phi-3 phi-3.5": _Format("phi_35", "<|end|>"),
    "phi-4": _Format("phi4", "<|im_end|>"),
    "qwen-2.5": _Format("qwen_25", "<|im_end|>"),
    "qwen-3": _Format("qwen3", "<|im_end|>", "</think>", _QWEN_PROMPT),
    "qwen3-thinking": _Format("qwen3", "<|im_end|>", "</think>", r"'<|im_start|>assistant\n<think>\n'"),
    "qwen3-instruct": _Format("chatml", "<|im_end|>", "<tool_response>"),
    "unsloth": _Format("unsloth"),
    "vicuna": _Format("vicuna"),
    "vicuna_old": _Format("vicunaold"),
    "zephyr": _Format("zephyr"),
}


def _format_named(name: str) -> _Format:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    for names, format in _FORMATS.items():
        if letters(name) in map(letters, names.split()):
            return format
    known = ", ".join(" ".join(_FORMATS).split())
    raise InputError(
        f"`chat_template` {name[:80]!r} is unknown; give a pair of a template and its last token, or {known}"
    )


def _template_of(name: str, format: _Format, tokenizer: Tokenizer) -> str:
    own = tokenizer._first_template or ""
    if format.sign_of_own and format.sign_of_own in own and (format.terminator or "") in own:
        dated = f"{{% set date_string = '{_LLAMA_DATE}' %}}\n"  # Or else the prompt would change each day.
        return dated + own if format.source == "llama31" and dated not in own else own
    markup = _markups(tokenizer.bos_token or "", tokenizer.eos_token or "").get(format.source or "")
    template = markup.template() if markup else built_in_chat_template(format.source or "")
    if template is None:
        raise InputError(f"`chat_template` {name!r} is only for models that have that template; choose another")
    return with_prompt(template, format.prompt) if format.prompt else template


def _spelling_of(mapping: Mapping[str, str]) -> dict[str, str]:
    if unknown := set(mapping) - {"role", "content", "system", "user", "assistant"}:
        raise InputError(f"`mapping` has `{min(unknown)}`; its keys are role, content, system, user and assistant")
    return {theirs: ours for ours, theirs in mapping.items()}


def get_chat_template(
    tokenizer: Given,
    chat_template: str | tuple[str, str] = "chatml",
    mapping: Mapping[str, str] | None = None,
    map_eos_token: bool = True,
    system_message: str | None = None,
) -> Given:
    """Gives the tokenizer a template, by name or with the token that ends its answers, and returns it.

    `mapping` has the data's names for role, content, user and assistant. With `map_eos_token`, EOS takes the place of
    a last token that the vocabulary lacks. `system_message` is for chats that have none.
    """
    own = tokenizer_of(tokenizer)
    spelling = _spelling_of(mapping or {})
    if isinstance(chat_template, str):
        format = _format_named(chat_template)
        template, terminator = _template_of(chat_template, format, own), format.terminator
    else:
        template, terminator = chat_template
    if terminator not in (None, "eos_token") and terminator and own.convert_tokens_to_ids(terminator) is None:
        if not map_eos_token or own.eos_token is None:
            raise InputError(
                f"this template ends answers with {terminator}, which the model lacks; add `map_eos_token=True`, or "
                f"give `from_pretrained` `special_tokens={{'eos_token': {terminator!r}}}`"
            )
        note(f"the model lacks the token {terminator}, so the template writes {own.eos_token} in its place")
        template = template.replace(terminator, own.eos_token)
    if system_message is not None:
        template = with_default_system(template, system_message)
    own.chat_template = template
    own._spelling = spelling
    return tokenizer
