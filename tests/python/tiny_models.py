"""Small random models of each family, saved by transformers in the ways that real checkpoints come."""

import functools
import json
import random
from dataclasses import dataclass, replace

import torch
from program import ROOT
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

VOCABULARY = 512
CHAT_TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)

# Multiples of 64, so that a GPU runs its fast kernels. Large weights, so that positions and windows matter to the loss.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
GEMMA = SIZES | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "sliding_window": 9,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 48,
    "rope_theta": 5000.0,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
GPT_OSS = SIZES | {
    "model_type": "gpt_oss",
    "intermediate_size": 64,
    "num_attention_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 3,
    "sliding_window": 9,
    "rope_theta": 1500.0,
    "rope_scaling": {"rope_type": "yarn", "factor": 16.0, "truncate": False, "original_max_position_embeddings": 32},
}
QWEN3_MOE = SIZES | {"model_type": "qwen3_moe", "moe_intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2}
# Heads of 96, of which 64 turn, and other frequencies for the samples of more than 48 tokens.
PHI3 = {key: value for key, value in SIZES.items() if key != "head_dim"} | {
    "model_type": "phi3",
    "hidden_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "sliding_window": 30,
    "partial_rotary_factor": 0.67,
    "original_max_position_embeddings": 48,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + i / 32 for i in range(32)],
        "long_factor": [2.0 + i for i in range(32)],
    },
}
# Two value heads to a key head. A quarter of each attention head turns.
QWEN3_5 = SIZES | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 3,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "rope_parameters": {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [3, 3, 2]},
}
GEMMA4 = SIZES | {
    "model_type": "gemma4_text",
    "sliding_window": 9,
    "global_head_dim": 128,
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.25},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
# As E2B: per-layer embeddings, and later layers that read the keys of the first two.
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 3,
    "intermediate_size": 64,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 64,
    "vocab_size_per_layer_input": VOCABULARY,
}
# As 26B-A4B: experts beside each MLP, and values from keys.
GEMMA4_MOE = GEMMA4 | {
    "layer_types": ["sliding_attention", "full_attention"],
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 8,
    "top_k_experts": 2,
    "moe_intermediate_size": 64,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
    "vision_use_head": False,
}


@dataclass
class Recipe:
    config: dict  # As transformers 4 spells it.
    dtype: torch.dtype = torch.float32
    sharded: bool = False
    old_spelling: bool = False


MODELS = {
    "llama": Recipe(
        SIZES | {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE, "tie_word_embeddings": True},
        torch.bfloat16,
        old_spelling=True,
    ),
    "mistral": Recipe(SIZES | {"model_type": "mistral", "sliding_window": 11}, torch.float16, sharded=True),
    "qwen2": Recipe(SIZES | {"model_type": "qwen2", "num_attention_heads": 2, "num_key_value_heads": 1}),
    "qwen3": Recipe(SIZES | {"model_type": "qwen3", "rope_theta": 2000.0}, torch.bfloat16, sharded=True),
    "qwen3_moe": Recipe(QWEN3_MOE, torch.bfloat16, sharded=True, old_spelling=True),
    "gpt_oss": Recipe(GPT_OSS, old_spelling=True),
    "phi3": Recipe(PHI3, old_spelling=True),
    "gemma3_text": Recipe(GEMMA, old_spelling=True),
    "gemma3": Recipe(
        {
            "model_type": "gemma3",
            "text_config": GEMMA,
            "vision_config": VISION,
            "mm_tokens_per_image": 4,
            "initializer_range": SIZES["initializer_range"],
        },
        torch.bfloat16,
        sharded=True,
    ),
    "smollm3": Recipe(
        SIZES | {"model_type": "smollm3", "num_hidden_layers": 4, "rope_theta": 700.0}, old_spelling=True
    ),
    "mixtral": Recipe(
        SIZES | {"model_type": "mixtral", "intermediate_size": 64, "num_local_experts": 4}, torch.bfloat16, sharded=True
    ),
    "olmo3": Recipe(
        SIZES
        | {
            "model_type": "olmo3",
            "num_hidden_layers": 4,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "sliding_window": 9,
            "rope_scaling": {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64},
        },
        old_spelling=True,
    ),
    "ministral3": Recipe(
        SIZES
        | {
            "model_type": "ministral3",
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 900.0,
                "factor": 32.0,
                "original_max_position_embeddings": 16,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.3,
            },
        }
    ),
    "mistral3": Recipe(
        {
            "model_type": "mistral3",
            "text_config": SIZES | {"model_type": "mistral", "sliding_window": None},
            "vision_config": VISION | {"head_dim": 8},
            "tie_word_embeddings": False,
        },
        torch.bfloat16,
        sharded=True,
    ),
    "granite": Recipe(
        SIZES
        | {
            "model_type": "granite",
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.2,
            "residual_multiplier": 0.6,
            "logits_scaling": 1.7,
            "tie_word_embeddings": True,
        },
        torch.bfloat16,
    ),
    "qwen3_5": Recipe(
        {
            "model_type": "qwen3_5",
            "text_config": QWEN3_5,
            "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 2}
            | {"out_hidden_size": SIZES["hidden_size"], "num_position_embeddings": 4},
        },
        torch.bfloat16,
        sharded=True,
    ),
    "qwen3_5_moe": Recipe(
        QWEN3_5
        | QWEN3_MOE
        | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64, "tie_word_embeddings": True},
        old_spelling=True,
    ),
    "gemma4": Recipe(
        {
            "model_type": "gemma4",
            "text_config": GEMMA4_SMALL,
            "vision_config": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "patch_size": 2}
            | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
            "initializer_range": SIZES["initializer_range"],
        },
        torch.bfloat16,
        sharded=True,
    ),
    "gemma4_moe": Recipe(GEMMA4_MOE, old_spelling=True),
    "lfm2": Recipe(
        SIZES
        | {
            "model_type": "lfm2",
            "num_hidden_layers": 3,
            "full_attn_idxs": [1],
            "block_ff_dim": 256,
            "block_multiple_of": 64,
            "rope_theta": 400.0,
        },
        old_spelling=True,
    ),
    "lfm2_moe": Recipe(
        SIZES
        | {
            "model_type": "lfm2_moe",
            "layer_types": ["conv", "full_attention"],
            "num_dense_layers": 1,
            "head_dim": 32,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 64,
        },
    ),
    "glm4_moe_lite": Recipe(
        {key: value for key, value in SIZES.items() if key != "head_dim"}
        | {
            "model_type": "glm4_moe_lite",
            "num_attention_heads": 2,
            "q_lora_rank": 64,
            "kv_lora_rank": 64,
            "qk_nope_head_dim": 32,
            "qk_rope_head_dim": 32,
            "v_head_dim": 64,
            "n_routed_experts": 8,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 64,
            "rope_theta": 600.0,
        },
        torch.bfloat16,
    ),
}


def paragraphs():
    """Real prose: that of the licence."""
    return [" ".join(part.split()) for part in (ROOT / "LICENSE").read_text().split("\n\n") if part.strip()]


@functools.cache
def tokenizer(*more_special_tokens, more_text=""):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<pad>", "<bos>", "<end>", "<turn>", *more_special_tokens],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([*paragraphs(), more_text], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, pad_token="<pad>", bos_token="<bos>", eos_token="<end>", chat_template=CHAT_TEMPLATE
    )


def auto_class(config):
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def write(name, folder, **changes):
    write_weights(replace(MODELS[name], config=MODELS[name].config | changes), folder)
    tokenizer().save_pretrained(folder)


def write_weights(recipe, folder, finish=None):
    """`finish` may change the model before it is saved."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(recipe.config))
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(folder)
    model = auto_class(config).from_config(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("proj_bias"):  # The experts'. Large ones reach the limits of their GLU.
                parameter += (4 if "gate_up" in name else 0.2) * torch.randn_like(parameter)
            if parameter.ndim == 1:  # Norms and biases start neutral, which would hide a missing one.
                parameter += 0.2 * torch.randn_like(parameter)
            if name.endswith("A_log"):  # From heads that remember a hundred tokens to ones that forget at once.
                parameter.copy_(torch.logspace(-2, 0.5, len(parameter)).log())
            if name.endswith(("conv1d.weight", "conv.conv.weight")):
                parameter.normal_(std=0.5)
            if name.endswith("q_norm.weight") and "gemma4" in config.model_type:  # Its scores have no scale.
                parameter *= 0.15
        for name, buffer in model.named_buffers():
            if name.endswith(("layer_scalar", "e_score_correction_bias", "expert_bias")):
                buffer += 0.2 * torch.randn_like(buffer)
        if finish:
            finish(model)
    model.to(recipe.dtype).save_pretrained(folder, max_shard_size="200KB" if recipe.sharded else "1GB")
    assert (folder / "model.safetensors.index.json").exists() == recipe.sharded
    if recipe.old_spelling:
        dtype = str(recipe.dtype).removeprefix("torch.")
        (folder / "config.json").write_text(json.dumps(recipe.config | {"torch_dtype": dtype}))


def token_rows(count, longest=100):
    """Tokenised samples of uneven lengths, each with a masked prompt, from a text short enough to learn."""
    generator = random.Random(0)
    text = tokenizer().encode(" ".join(paragraphs()))[:150]
    rows = []
    for _ in range(count):
        length = generator.randint(5, longest)
        first = generator.randrange(len(text) - length)
        prompt = generator.randrange(length - 1)
        ids = text[first : first + length]
        rows.append({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]})
    return rows
