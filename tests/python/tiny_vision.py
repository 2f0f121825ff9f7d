"""Small random models that see images, pictures for them, and what transformers makes of both."""

import copy
import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import tiny_models
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import SIZES, Recipe
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size


@dataclass
class Style:
    """How a family writes an image into a text."""

    marker: str  # What the template writes.
    tokens: dict[str, str]  # By their ids' keys in config.json.
    named: dict[str, str]  # Those that tokenizer_config.json names.


QWEN = Style(
    "<|vision_start|><|image_pad|><|vision_end|>",
    {
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    },
    {},
)
GEMMA3 = Style(
    "<start_of_image>",
    {
        "boi_token_index": "<start_of_image>",
        "eoi_token_index": "<end_of_image>",
        "image_token_index": "<image_soft_token>",
    },
    {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"},
)
GEMMA4_TOKENS = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "video": "<|video|>"}
GEMMA4_TOKENS |= {"boa": "<|audio>", "eoa": "<audio|>", "audio": "<|audio|>"}
GEMMA4 = Style(
    "<|image|>",
    {f"{name}_token_{'index' if name == 'eoa' else 'id'}": token for name, token in GEMMA4_TOKENS.items()},
    {f"{name}_token": token for name, token in GEMMA4_TOKENS.items()},
)

# Heads of 24, which a GPU pads. An image takes 4 to 24 tokens of 8 x 8 pixels.
QWEN_TOWER = {
    "depth": 2,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": SIZES["hidden_size"],
    "num_position_embeddings": 25,
}
QWEN_FILES = {
    "preprocessor_config.json": {
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "size": {"shortest_edge": 256, "longest_edge": 1536},
        "patch_size": 4,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3, 0.5, 0.4],
    },
    "video_preprocessor_config.json": {"video_processor_type": "Qwen3VLVideoProcessor", "patch_size": 4},
}
QWEN3_VL_TOWER = QWEN_TOWER | {"depth": 3, "deepstack_visual_indexes": [0, 1]}
QWEN3_VL_TEXT = {
    "num_hidden_layers": 3,
    "rope_theta": 300.0,
    "rope_scaling": {"rope_type": "default", "mrope_section": [12, 10, 10], "mrope_interleaved": True},
}

# Every image takes 16 tokens, which is more than the window.
GEMMA3_TOWER = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 24,
    "patch_size": 2,
    "vision_use_head": False,
}
GEMMA3_FILES = {
    "preprocessor_config.json": {
        "processor_class": "Gemma3Processor",
        "image_processor_type": "Gemma3ImageProcessor",
        "size": {"height": 24, "width": 24},
        "resample": 2,
        "image_mean": [0.5, 0.5, 0.5],
        "image_std": [0.5, 0.5, 0.5],
        "image_seq_length": 16,
        "do_pan_and_scan": None,
    },
    "processor_config.json": {"processor_class": "Gemma3Processor", "image_seq_length": 16},
}

# An image takes up to 70 tokens of 8 x 8 pixels, the least budget that transformers allows.
GEMMA4_PATCHES = {"patch_size": 4, "pooling_kernel_size": 2}
GEMMA4_TOWER = GEMMA4_PATCHES | {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "position_embedding_size": 160,
}
TWO_WAY = {"use_bidirectional_attention": "vision"}


def gemma4_files(prefix: str) -> dict[str, dict]:
    budget = GEMMA4_PATCHES | {"max_soft_tokens": 70}
    return {
        "processor_config.json": {
            "processor_class": f"{prefix}Processor",
            "image_seq_length": 70,
            "image_processor": budget | {"image_processor_type": f"{prefix}ImageProcessor"},
            "video_processor": budget | {"video_processor_type": f"{prefix}VideoProcessor"},
            "feature_extractor": {"feature_extractor_type": f"{prefix}AudioFeatureExtractor"},
        }
    }


@dataclass
class VisionRecipe:
    model: Recipe
    style: Style
    files: dict[str, dict]


def whole(model_type: str, text: dict, tower: dict, **more: object) -> dict:
    scale = {"initializer_range": SIZES["initializer_range"]}
    return {"model_type": model_type, "text_config": text, "vision_config": tower | scale} | scale | more


MODELS = {
    "qwen3_5": VisionRecipe(
        Recipe(whole("qwen3_5", tiny_models.QWEN3_5, QWEN_TOWER), torch.bfloat16, sharded=True), QWEN, QWEN_FILES
    ),
    "qwen3_5_moe": VisionRecipe(
        Recipe(whole("qwen3_5_moe", tiny_models.MODELS["qwen3_5_moe"].config, QWEN_TOWER)), QWEN, QWEN_FILES
    ),
    "qwen3_vl": VisionRecipe(
        Recipe(
            whole(
                "qwen3_vl",
                SIZES | QWEN3_VL_TEXT | {"model_type": "qwen3_vl_text"},
                QWEN3_VL_TOWER,
                tie_word_embeddings=True,
            ),
            old_spelling=True,
        ),
        QWEN,
        QWEN_FILES,
    ),
    "qwen3_vl_moe": VisionRecipe(
        Recipe(
            whole(
                "qwen3_vl_moe",
                tiny_models.QWEN3_MOE
                | QWEN3_VL_TEXT
                | {"model_type": "qwen3_vl_moe_text", "moe_intermediate_size": 192},
                QWEN3_VL_TOWER,
            )
        ),
        QWEN,
        QWEN_FILES,
    ),
    "gemma3": VisionRecipe(
        Recipe(whole("gemma3", tiny_models.GEMMA, GEMMA3_TOWER, mm_tokens_per_image=16), torch.bfloat16, sharded=True),
        GEMMA3,
        GEMMA3_FILES,
    ),
    # As E2B: clipped linears, per-layer embeddings and a causal mask.
    "gemma4": VisionRecipe(
        Recipe(whole("gemma4", tiny_models.GEMMA4_SMALL, GEMMA4_TOWER | {"use_clipped_linears": True})),
        GEMMA4,
        gemma4_files("Gemma4"),
    ),
    # As 26B-A4B: standardised results, and a two-way mask in the sliding layers.
    "gemma4_moe": VisionRecipe(
        Recipe(
            whole(
                "gemma4",
                tiny_models.GEMMA4_MOE | TWO_WAY,
                GEMMA4_TOWER | {"standardize": True, "head_dim": 24, "num_attention_heads": 4},
            )
        ),
        GEMMA4,
        gemma4_files("Gemma4"),
    ),
    # As the 12B: no layers in the tower.
    "gemma4_unified": VisionRecipe(
        Recipe(
            whole(
                "gemma4_unified",
                tiny_models.GEMMA4
                | TWO_WAY
                | {"model_type": "gemma4_unified_text", "layer_types": ["sliding_attention", "full_attention"]},
                GEMMA4_PATCHES | {"mm_embed_dim": 48, "output_proj_dims": 48, "mm_posemb_size": 80},
            )
        ),
        GEMMA4,
        gemma4_files("Gemma4Unified"),
    ),
}


def chat_template(style: Style) -> str:
    return (
        "{% for m in messages %}<turn>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{% if part.type == 'image' %}" + style.marker + "{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}<end>{% endfor %}"
        "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
    )


def stir_tower(model: torch.nn.Module) -> None:
    """What starts neutral or empty would hide a missing step."""
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name.endswith(("position_embedding_table", "pos_embedding", "std_bias", "pos_embed.weight")):
            tensor.normal_(std=0.5)
        elif name.endswith("std_scale"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("mm_input_projection_weight"):
            tensor.normal_(std=0.1)
        elif name.endswith(("put_min", "put_max")):  # They clip a few values in each hundred.
            size = torch.empty(()).uniform_(0.7, 1.1) * (2 if "input_m" in name else 1)
            tensor.copy_(size if name.endswith("max") else -size)


def turn_experts(folder: Path) -> None:
    """Qwen publishes them with their inputs first, and transformers 5 saves them the other way."""
    tensors = load_file(folder / "model.safetensors")
    turned = {name: one.mT.contiguous() for name, one in tensors.items() if ".experts." in name}
    save_file(tensors | turned, folder / "model.safetensors", {"format": "pt"})


def write(name: str, folder: Path, **changes: object) -> None:
    recipe = MODELS[name]
    # Runs of newlines are tokens, so that it shows if Gemma 3's are tokenised apart from their neighbours.
    tokenizer = tiny_models.tokenizer(*recipe.style.tokens.values(), more_text="a\n\n\n\nb\n\n\n" * 200)
    ids = {key: tokenizer.convert_tokens_to_ids(token) for key, token in recipe.style.tokens.items()}
    tiny_models.write_weights(replace(recipe.model, config=recipe.model.config | ids | changes), folder, stir_tower)
    if name == "qwen3_vl_moe":
        turn_experts(folder)
    tokenizer.save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    if recipe.style.named:
        settings |= recipe.style.named | {"extra_special_tokens": recipe.style.named}
    for file, content in (recipe.files | {"tokenizer_config.json": settings}).items():
        (folder / file).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(chat_template(recipe.style))


def picture(seed: int, width: int = 40, height: int = 24) -> Image.Image:
    """Coloured waves with some noise, so that no two patches are alike."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    channels = [np.sin(a * x / width + b * y / height + c) for a, b, c in generator.uniform(-9, 9, (3, 3))]
    values = 128 + 90 * np.stack(channels, -1) + generator.uniform(-35, 35, (height, width, 3))
    return Image.fromarray(values.astype(np.uint8))


def save_picture(path: Path, seed: int, width: int = 40, height: int = 24) -> Path:
    picture(seed, width, height).save(path)
    return path


def chat(question: str, answer: str | None = None, images: int = 1) -> list[dict]:
    """As TRL has it: the parts take a row's `images` in order."""
    messages = [{"role": "user", "content": [{"type": "image"}] * images + [{"type": "text", "text": question}]}]
    return messages + ([] if answer is None else [{"role": "assistant", "content": [{"type": "text", "text": answer}]}])


def resize_width_first(
    image: Image.Image, size: tuple[int, int], resample: int, *, resize=Image.Image.resize, **options: object
) -> Image.Image:
    """As torchvision, and Pillow before release 13, which begins with the height of some images."""
    return resize(resize(image, (size[0], image.height), resample, **options), size, resample, **options)


@functools.cache
def processor(folder: Path) -> transformers.ProcessorMixin:
    """It resizes with Pillow, as Burnish does. The 12B's cannot, so `inputs` does that for it."""
    loaded = transformers.AutoProcessor.from_pretrained(folder)
    if not isinstance(loaded, transformers.Gemma4UnifiedProcessor):
        loaded.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return loaded


@mock.patch.object(Image.Image, "resize", resize_width_first)
def inputs(folder: Path, messages: list[dict], images: list[Image.Image], prompt: bool = False) -> dict:
    """What the model's processor makes of one chat. With `prompt`, it ends where an answer begins."""
    loaded = processor(folder)
    if isinstance(loaded, transformers.Gemma4UnifiedProcessor):
        settings = loaded.image_processor
        side, merged = settings.patch_size, settings.pooling_kernel_size
        patches = settings.max_soft_tokens * merged**2
        sizes = [get_aspect_ratio_preserving_size(one.height, one.width, side, patches, merged) for one in images]
        images = [one.resize(size[::-1], Image.BICUBIC) for one, size in zip(images, sizes, strict=True)]
    text = loaded.apply_chat_template(copy.deepcopy(messages), add_generation_prompt=prompt)
    more = {"do_resize": False} if isinstance(loaded, transformers.Gemma4UnifiedProcessor) else {}
    return dict(loaded(text=[text], images=[images] if images else None, return_tensors="pt", **more))


def logits(model: torch.nn.Module, given: dict) -> torch.Tensor:
    """[tokens, vocabulary], for a model with eager attention."""
    if model.config.model_type == "gemma4_unified":  # Its forward would make the full layers two-way too.
        kinds = given["mm_token_type_ids"]
        masks = model.create_masks_for_generate(model.config, torch.zeros(*kinds.shape, 1), None, None, None, kinds)
        given = given | {"attention_mask": masks}
    return model(**given, use_cache=False).logits[0]


def greedy(model: torch.nn.Module, given: dict, count: int) -> list[int]:
    """The tokens that follow, each from a whole forward pass, up to and with the end token."""
    tokens: list[int] = []
    with torch.no_grad():
        while len(tokens) < count and tokens[-1:] != [SIZES["eos_token_id"]]:
            tokens.append(logits(model, given)[-1].argmax().item())
            ends = {"input_ids": tokens[-1], "attention_mask": 1, "token_type_ids": 0, "mm_token_type_ids": 0}
            given = given | {
                key: torch.nn.functional.pad(given[key], (0, 1), value=end) for key, end in ends.items() if key in given
            }
    return tokens
