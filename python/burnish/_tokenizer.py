from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import BatchEncoding, as_ids, as_text_ids, padded
from ._callbacks import Observer
from ._config import Config, ConfigLike, PathLike, Row, row_to_json, row_with_images_to_json, to_json
from ._errors import InputError
from ._functions import Function, schema_of
from ._images import PixelValues, as_image_input, image_of_part, image_parts_of, is_image_part, undecoded
from ._log import Log

Chat = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any] | Function]

_UNREAD_MEDIA = frozenset({"audio", "audio_url", "input_audio", "video", "video_url"})


class EncodedSample(dict[str, Any]):
    """It knows its tokenizer, so that a model that trains on it learns how it was prompted."""

    def __init__(
        self, tokenizer: "Tokenizer", ids: list[int], labels: list[int], images: list[_native.PreparedImage]
    ) -> None:
        super().__init__(input_ids=np.array(ids, np.int32), labels=np.array(labels, np.int32))
        self.update({"pixel_values": PixelValues(images)} if images else {})
        self.tokenizer = tokenizer

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)


def _check_side(name: str, side: object) -> None:
    if side not in ("left", "right"):
        raise InputError(f'`{name}` is {side!r}; choose "left" or "right"')


class Tokenizer:
    """The tokenizer of a config's result, or else of its base. The names are transformers'."""

    def __init__(self, config: ConfigLike | Config, **settings: Any) -> None:
        self._open(Config.of(config, settings), takes_result=True)

    def _open(self, config: Config, takes_result: bool) -> None:
        self._native = _native.Tokenizer(config.source(), takes_result, Observer([Log(verbose=True)]))
        self._origin = config, takes_result
        self._first_template = self.chat_template
        self._new_template: str | None = None  # The user has set it, and no run has been trained with it yet.
        self._spelling: dict[str, str] = {}  # Ours for the data's names of a message's keys and roles.
        self._placeholder: int | None = None  # Of images, once one has come.
        self._pushed_to: set[str] = set()
        self._ollama_modelfile: str | None = None  # Of the model's last GGUF, under Unsloth's name.
        self._pad_token = self._special("pad_token")[0]
        self.bos_token, self.bos_token_id = self._special("bos_token")
        self.eos_token, self.eos_token_id = self._special("eos_token")
        self.unk_token, self.unk_token_id = self._special("unk_token")
        self.padding_side = "left"  # As generation needs it.
        self.truncation_side = "right"

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith(("bos_token", "eos_token", "unk_token")) and getattr(self, name, value) != value:
            raise InputError(f"`{name}` cannot be changed; give `special_tokens` where the model is made")
        if name in ("padding_side", "truncation_side"):
            _check_side(name, value)
        if name in ("add_bos_token", "add_eos_token"):
            token = self.bos_token_id if name == "add_bos_token" else self.eos_token_id
            if bool(value) != (token in self.encode("")):
                raise InputError(
                    f"`{name}` cannot be changed, as tokenizer.json decides it; write the token in the text"
                )
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Callable[[Config, bool], "Tokenizer"], tuple[Config, bool], dict[str, Any]]:
        names = "_spelling", "_pad_token", "padding_side", "truncation_side"
        state: dict[str, Any] = {name: getattr(self, name) for name in names}
        if self.chat_template != self._first_template:
            state["chat_template"] = self._new_template or self.chat_template
        return open_tokenizer, self._origin, state

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        template = "with" if self.chat_template else "without"
        return f"<Tokenizer of {len(self):,} tokens, {template} a chat template, EOS {self.eos_token!r}>"

    def _special(self, name: str) -> tuple[str | None, int | None]:
        token = self._native.special_token(name)
        return token, None if token is None else self._native.id_of(token)

    @property
    def tokenizer(self) -> "Tokenizer":
        """Itself, for scripts that expect a processor."""
        return self

    @property
    def pad_token(self) -> str | None:
        """It fills the batches that this tokenizer makes. Nothing is computed on it, so any token will do."""
        return self._pad_token

    @pad_token.setter
    def pad_token(self, token: str | None) -> None:
        if token is not None and self._native.id_of(token) is None:
            raise InputError(f"`pad_token` {token!r} is no token; give `special_tokens` where the model is made")
        self._pad_token = token

    @property
    def pad_token_id(self) -> int | None:
        return None if self._pad_token is None else self._native.id_of(self._pad_token)

    @pad_token_id.setter
    def pad_token_id(self, token: int | None) -> None:
        self.pad_token = None if token is None else self.decode([token])

    @property
    def chat_template(self) -> str | None:
        """A new one becomes the model's when that is next trained."""
        return self._native.chat_template()

    @chat_template.setter
    def chat_template(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"`chat_template` must be the text of a Jinja template, but is {text!r}")
        self._native.set_chat_template(text)
        self._new_template = text

    def convert_tokens_to_ids(self, token: str | Sequence[str]) -> Any:
        """None if the vocabulary lacks it."""
        return self._native.id_of(token) if isinstance(token, str) else [self._native.id_of(one) for one in token]

    def get_added_vocab(self) -> dict[str, int]:
        return dict(self._native.added_tokens())

    def __len__(self) -> int:
        return self._native.size()

    def __call__(
        self,
        text: str | Sequence[str],
        add_special_tokens: bool = True,
        return_tensors: str | None = None,
        *,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        padding_side: str | None = None,
        images: Any = None,
    ) -> BatchEncoding:
        """The arrays have a row for each text of a list, and for a single text with `return_tensors`.

        Texts of different lengths need `padding`, or else come as lists. `images` go to the texts' markers in order.
        """
        if return_tensors not in (None, "np", "pt"):
            raise InputError(f'`return_tensors` is "{return_tensors}"; give "pt" or "np", for NumPy\'s arrays')
        if padding not in (False, True, "do_not_pad", "longest", "max_length"):
            raise InputError(f'`padding` is {padding!r}; choose True, False, "longest" or "max_length"')
        if truncation not in (None, False, True, "do_not_truncate", "longest_first", "only_first"):
            raise InputError(f"`truncation` is {truncation!r}; choose True or False")
        pads = padding not in (False, "do_not_pad")
        cuts = (
            max_length is not None and not pads if truncation is None else truncation not in (False, "do_not_truncate")
        )
        if not max_length and (cuts or padding == "max_length"):
            raise InputError(f"`{'truncation' if cuts else 'padding'}` needs a `max_length`; add one")
        rows, prepared = self._encode_prompts([text] if isinstance(text, str) else text, images, add_special_tokens)
        pixels = {"pixel_values": prepared} if prepared else {}
        if cuts and max_length:
            rows = [self._cut(row, max_length, add_special_tokens) for row in rows]
            if prepared and sum(row.count(prepared[0].placeholder) for row in rows) < sum(i.tokens for i in prepared):
                raise InputError(f"`max_length` {max_length} would cut an image's tokens; raise it")
        masks = [[1] * len(row) for row in rows]
        width = max([*map(len, rows), max_length or 0 if padding == "max_length" else 0])
        if not pads and any(len(row) != width for row in rows):
            if return_tensors:
                raise InputError("the texts have different lengths, so `return_tensors` needs `padding=True`")
            return BatchEncoding(input_ids=rows, attention_mask=masks, **pixels)
        _check_side("padding_side", side := padding_side or self.padding_side)
        ids, mask = padded(rows, width, self._filler(), side), padded(masks, width, 0, side)
        if isinstance(text, str) and not return_tensors:
            ids, mask = ids[0], mask[0]
        return BatchEncoding(input_ids=ids, attention_mask=mask, **pixels)

    def _encode_prompts(
        self, texts: Sequence[str], images: Any, add_special_tokens: bool
    ) -> tuple[list[list[int]], PixelValues]:
        prepared = PixelValues()
        rows = []
        for text, own in zip(texts, self._images_of(texts, images), strict=True):
            if not own:
                rows.append(self._encode_prompt(text, add_special_tokens))
                continue
            ids, opened = self._native.encode_with_images(text, list(map(as_image_input, own)))
            has_added_bos = ids[0] == self.bos_token_id and not text.startswith(self.bos_token or "")
            rows.append(ids[1:] if has_added_bos and not add_special_tokens else ids)
            prepared += opened
            self._placeholder = opened[0].placeholder
        return rows, prepared

    def _images_of(self, texts: Sequence[str], images: Any) -> list[list[Any]]:
        """They come as one, as a list of all, or as a list for each text."""
        given = [] if images is None else list(images) if isinstance(images, list | tuple) else [images]
        groups = [list(one) if isinstance(one, list | tuple) else [one] for one in given]
        if not any(groups):
            return [[] for _ in texts]
        marker = self._native.image_marker()
        if not all(isinstance(text, str) for text in texts):
            raise InputError("`text` must be a text or a list of texts; write a chat with `apply_chat_template`")
        counts = [text.count(marker) for text in texts]
        is_by_text = len(groups) == len(texts) and all(isinstance(one, list | tuple) for one in given)
        sizes = list(map(len, groups))
        if sizes != counts if is_by_text else sum(sizes) != sum(counts):
            raise InputError(
                f"`images` has {', '.join(map(str, sizes)) if is_by_text else sum(sizes)}, but the text has {marker} "
                f"{', '.join(map(str, counts))} times; write it with `apply_chat_template`, from a chat with a part "
                'of {"type": "image"} for each'
            )
        waiting = (image for group in groups for image in group)
        return [[next(waiting) for _ in range(count)] for count in counts]

    def _encode_prompt(self, text: str, add_special_tokens: bool) -> list[int]:
        """A text that has its BOS gets no second one, which no training sample has."""
        ids = self.encode(text, add_special_tokens)
        is_doubled = add_special_tokens and ids[:2] == [self.bos_token_id] * 2 and ids != self.encode(text, False)
        return ids[1:] if is_doubled else ids

    def _cut(self, ids: list[int], length: int, has_added_tokens: bool) -> list[int]:
        if self.truncation_side == "right" or len(ids) <= length:
            return ids[:length]
        start = ids[:1] if has_added_tokens and ids[0] == self.bos_token_id else []  # It stays, as in transformers.
        return start + ids[len(ids) - length + len(start) :]

    def _filler(self) -> int:
        return next(token for token in (self.pad_token_id, self.eos_token_id, 0) if token is not None)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise InputError(f"only a text can be tokenised, but this is a {type(text).__name__}")
        return self._native.encode(text, add_special_tokens)

    def decode(self, token_ids: ArrayLike, skip_special_tokens: bool = False) -> str:
        ids = as_text_ids(np.atleast_1d(as_ids(token_ids, "token_ids")), "token_ids")
        return self._native.decode(ids, skip_special_tokens)

    def batch_decode(self, sequences: Iterable[ArrayLike], skip_special_tokens: bool = False) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def _messages(self, chat: Chat) -> list[Mapping[str, Any]]:
        """Under the names that templates read."""
        messages: list[Mapping[str, Any]] = []
        for given in chat:
            if not isinstance(given, Mapping):
                raise InputError(f"a message must be a dict with `role` and `content`, but is a {type(given).__name__}")
            message = {self._spelling.get(key, key): value for key, value in given.items()}
            if isinstance(role := message.get("role"), str):
                message["role"] = self._spelling.get(role, role)
            elif "from" in message:
                raise InputError("a message has `from` and no `role`; pass the data through `standardize_sharegpt`")
            if isinstance(message.get("content"), list | tuple):
                message["content"] = list(map(self._part, message["content"]))
            messages.append(message)
        return messages

    def _part(self, part: object) -> object:
        """An image leaves only its place. A Dataset gives each part the keys of all, which misleads templates."""
        if not isinstance(part, Mapping):
            return part
        if part.get("type") in _UNREAD_MEDIA or (is_image_part(part) and not self._native.has_tower()):
            raise InputError(f"a message has a part of type `{part['type']}`, which cannot be read; remove it")
        return {"type": "image"} if is_image_part(part) else {key: one for key, one in part.items() if one is not None}

    def _mark(self, chat: Chat, tools: Tools | None = None, **variables: Any) -> _native.MarkedChat:
        schemas = tools and [schema_of(tool) if callable(tool) else tool for tool in tools]
        return self._native.mark_chat(row_to_json(variables | {"messages": self._messages(chat), "tools": schemas}))

    def _render(self, chat: Chat, tools: Tools | None, is_continued: bool, variables: Mapping[str, Any]) -> str:
        marked = self._mark(chat, tools, **variables)
        if not is_continued:
            return marked.text
        if variables["add_generation_prompt"] or not marked.values:
            raise InputError("`continue_final_message` needs a message with text, and no `add_generation_prompt`")
        return marked.text.encode()[: marked.values[-1][1]].decode()

    def apply_chat_template(
        self,
        conversation: Chat | Iterable[Chat],
        tools: Tools | None = None,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        *,
        continue_final_message: bool = False,
        return_tensors: str | None = None,
        return_dict: bool = False,
        padding: bool | str = False,
        truncation: bool | str = False,
        max_length: int | None = None,
        **variables: Any,
    ) -> Any:
        """A list of ids, or with `tokenize=False` the text; for a list of chats, a list of those.

        With `return_tensors` the ids are an array, and with `return_dict` they come with their `attention_mask` and
        the `pixel_values` of any images that the messages name. `variables` go to the template.
        """
        for name in ("chat_template", "return_assistant_tokens_mask", "tokenizer_kwargs"):
            if variables.pop(name, None):
                raise InputError(f"`{name}` is not supported as an argument of `apply_chat_template`")
        try:
            to_json(variables)
        except (TypeError, ValueError) as error:
            raise InputError(f"a variable for the chat template: {error}") from None
        given: list[Any] = list(conversation)
        is_batch = bool(given) and not isinstance(given[0], Mapping | str)
        variables["add_generation_prompt"] = add_generation_prompt
        chats = given if is_batch else [given]
        texts = [self._render(one, tools, continue_final_message, variables) for one in chats]
        parts = list(map(image_parts_of, chats))
        for text, own in zip(texts, parts, strict=True):
            if own and text.count(self._native.image_marker()) < len(own):
                raise InputError("the chat template leaves out images; use the model's own")
        if not tokenize:
            if self._native.has_added_start():  # Scripts cut and join these texts, and count on transformers'.
                texts = [text.removeprefix(self.bos_token or "") for text in texts]
            return texts if is_batch else texts[0]
        images = [list(map(image_of_part, own)) for own in parts]
        lengths: dict[str, Any] = {"padding": padding, "truncation": truncation, "max_length": max_length}
        encoding = self(texts if is_batch else texts[0], False, return_tensors, images=images, **lengths)
        if not return_tensors:
            encoding.update({key: rows if isinstance(rows, list) else rows.tolist() for key, rows in encoding.items()})
        return encoding if return_dict else encoding["input_ids"]

    def encode_rows(self, rows: Iterable[Row]) -> list[dict[str, Any]]:
        """Rows as `train` reads them, for a loop of your own: `input_ids`, `labels` and any `pixel_values`."""
        encoded = (self._native.encode_row(row_with_images_to_json(row), False) for row in undecoded(rows))
        return [EncodedSample(self, *sample) for samples in encoded for sample in samples]

    def save_pretrained(self, save_directory: PathLike) -> None:
        self._native.save(save_directory)

    def push_to_hub(self, repo_id: str, token: str | bool | None = None, private: bool | None = None) -> None:
        """Its files go with the model's, so this only checks that the model has been pushed there."""
        if repo_id not in self._pushed_to:
            raise InputError(f"a tokenizer is uploaded with its model; call `model.push_to_hub({repo_id!r})` first")


def open_tokenizer(config: Config, takes_result: bool) -> Tokenizer:
    tokenizer = Tokenizer.__new__(Tokenizer)
    tokenizer._open(config, takes_result)
    return tokenizer
