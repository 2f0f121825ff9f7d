"""Chat templates, the shapes of chat data, and masks, under Unsloth's names. docs/notebooks.md is the manual."""

from ._datasets import apply_chat_template, standardize_data_formats, standardize_sharegpt, to_sharegpt
from ._named import get_chat_template
from ._responses import train_on_responses_only

__all__ = [
    "apply_chat_template",
    "get_chat_template",
    "standardize_data_formats",
    "standardize_sharegpt",
    "to_sharegpt",
    "train_on_responses_only",
]
