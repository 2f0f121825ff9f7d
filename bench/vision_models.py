"""Folders of vision models with random weights, a processor and a tokenizer, for peer_images.py."""

import json
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peer_bench import SHAPES

TOWERS = json.loads((Path(__file__).parent / "towers.json").read_text())
WORDS = [f" {letter}" for letter in string.ascii_lowercase]  # Each is one token.
SPECIAL_TOKENS = ["<pad>", "<end>", "<bos>", "<turn>"]
SMALL_DECODER = {"num_hidden_layers": 6, "hidden_size": 64, "intermediate_size": 64, "vocab_size": 512}
SMALL_DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 256}


@dataclass
class Family:
    """What a vision model has beside its sizes in shapes.json and towers.json."""

    small_tower: dict[str, Any]
    small_decoder: dict[str, Any]
    tokens: dict[str, str]  # By their ids' keys in config.json.
    marker: str  # What the template writes for an image.
    processor: dict[str, Any]


FAMILIES = {
    "qwen3.5-4b": Family(
        small_tower={"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 1, "out_hidden_size": 64},
        small_decoder=SMALL_DECODER | {"linear_num_key_heads": 1, "linear_num_value_heads": 1},
        tokens={
            "vision_start_token_id": "<|vision_start|>",
            "vision_end_token_id": "<|vision_end|>",
            "image_token_id": "<|image_pad|>",
            "video_token_id": "<|video_pad|>",
        },
        marker="<|vision_start|><|image_pad|><|vision_end|>",
        processor={
            "processor_class": "Qwen3VLProcessor",
            "image_processor_type": "Qwen2VLImageProcessorFast",
            "size": {"shortest_edge": 65536, "longest_edge": 16777216},
            "patch_size": 16,
            "temporal_patch_size": 2,
            "merge_size": 2,
        },
    ),
    "gemma-3-4b": Family(
        small_tower={"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1},
        small_decoder=SMALL_DECODER,
        tokens={
            "boi_token_index": "<start_of_image>",
            "eoi_token_index": "<end_of_image>",
            "image_token_index": "<image_soft_token>",
        },
        marker="<start_of_image>",
        processor={
            "processor_class": "Gemma3Processor",
            "image_processor_type": "Gemma3ImageProcessor",
            "size": {"height": 896, "width": 896},
            "resample": 2,
            "image_seq_length": 256,
        },
    ),
}


def write_tokenizer(family: Family, folder: Path) -> dict[str, int]:
    """Returns the ids for config.json."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    pairs = Tokenizer(models.BPE())
    pairs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pairs.decoder = decoders.ByteLevel()
    special_tokens, alphabet = [*SPECIAL_TOKENS, *family.tokens.values()], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(  # type: ignore[no-untyped-call]
        special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    pairs.train_from_iterator(WORDS, trainer)
    template = (
        "{% for message in messages %}<turn>{{ message.role }}\n"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        "{% if part.type == 'image' %}" + family.marker + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<end>{% endfor %}"
        "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
    )
    PreTrainedTokenizerFast(
        tokenizer_object=pairs,
        pad_token="<pad>",
        eos_token="<end>",
        bos_token="<bos>",
        chat_template=template,
        extra_special_tokens={key.rpartition("_")[0]: token for key, token in family.tokens.items()},
    ).save_pretrained(folder)
    return {key: special_tokens.index(token) for key, token in family.tokens.items()}


def write_vision_model(shape: str, folder: Path, is_small: bool) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    family, tower = FAMILIES[shape], TOWERS[shape]
    unfinished = folder.with_name(folder.name + ".unfinished")
    ends = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    config = AutoConfig.for_model(
        tower["model_type"],
        text_config=SHAPES[shape] | ends | (family.small_decoder if is_small else {}),
        vision_config=tower["vision_config"] | (family.small_tower if is_small else {}),
        tie_word_embeddings=True,
        **ends | write_tokenizer(family, unfinished),
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith("mm_input_projection_weight"):  # It starts as zeros.
            torch.nn.init.normal_(parameter, std=0.02)
    model.save_pretrained(unfinished)
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (unfinished / "preprocessor_config.json").write_text(json.dumps(family.processor | halves))
    unfinished.rename(folder)
    del model, parameter
    torch.cuda.empty_cache()  # The trainer needs that memory.
