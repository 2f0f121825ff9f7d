"""What `FastVisionModel` gives in place of a tokenizer."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._arrays import BatchEncoding
from ._errors import InputError
from ._tokenizer import Chat, Tokenizer


def _is_chat(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)


class Processor:
    """A tokenizer with the calls of transformers' processors: images come first, and a chat becomes a text.

    Every other attribute is that of its `tokenizer`.
    """

    tokenizer: Tokenizer

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__setattr__("tokenizer", tokenizer)

    def __getattr__(self, name: str) -> Any:
        if name == "image_processor":
            raise AttributeError("there is no `image_processor`; give `processor_kwargs` to `from_pretrained`")
        return getattr(self.tokenizer, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.tokenizer, name, value)

    def __reduce__(self) -> tuple[type, tuple[Tokenizer]]:
        return Processor, (self.tokenizer,)

    def __len__(self) -> int:
        return len(self.tokenizer)

    def __repr__(self) -> str:
        return f"<Processor of images, with a {repr(self.tokenizer)[1:]}"

    @property
    def image_token(self) -> str:
        """What the chat template writes for each image."""
        return self.tokenizer._native.image_marker()

    def __call__(
        self, images: Any = None, text: Any = None, videos: object = None, audio: object = None, **options: Any
    ) -> BatchEncoding:
        """The options are the tokenizer's. As in Unsloth, a text may come alone, and a chat is first made a prompt."""
        for name, given in (("videos", videos), ("audio", audio)):
            if given is not None:
                raise InputError(f"`{name}` is not supported: Burnish reads text and images")
        known = {"add_special_tokens", "return_tensors", "padding", "truncation", "max_length", "padding_side"}
        if unknown := set(options) - known:
            raise InputError(
                f"`{min(unknown)}` is not supported; to size images, give `from_pretrained` `processor_kwargs`"
            )
        if text is None:
            images, text = None, images
        if _is_chat(text) or (isinstance(text, list | tuple) and any(map(_is_chat, text))):
            text = self.apply_chat_template(text, add_generation_prompt=True)
        texts = [text] if isinstance(text, str) else text
        if not isinstance(texts, list | tuple) or not all(isinstance(one, str) for one in texts):
            raise InputError("`text` must be a text, a chat, or a list of those")
        return self.tokenizer(texts, images=images, **options)

    def apply_chat_template(
        self, conversation: Chat | Iterable[Chat], *, tokenize: bool = False, **options: Any
    ) -> Any:
        return self.tokenizer.apply_chat_template(conversation, tokenize=tokenize, **options)


def tokenizer_of(given: object) -> Tokenizer:
    tokenizer = given.tokenizer if isinstance(given, Processor) else given
    if not isinstance(tokenizer, Tokenizer):
        raise InputError("the `tokenizer` must be the one that Burnish's `from_pretrained` returned")
    return tokenizer
