"""Rows, settings and tokenizers on which Burnish is compared with Axolotl.

Run in an environment that has Axolotl, this file records Axolotl's ids and labels in axolotl_digests.json.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

DIGESTS = Path(__file__).with_name("axolotl_digests.json")

# Each becomes one token, with and without a space before it. Some can span the joint of a header and its content.
WORDS = ["It", "Up", "Hm", "the", "lamp", "is", "lit", "at", "dusk", "user", "assistant", "model", "###", "Response"]
WORDS += ["\n\n", ".\n", ":\n"]


def vocabulary(alphabet, spell):
    tokens, merges = list(alphabet), []
    for word in (spell(space + word) for word in WORDS for space in (" ", "")):
        for end in range(2, len(word) + 1):
            if word[:end] not in tokens:
                tokens.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    return {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges}


def byte_level():
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = vocabulary(sorted(splitter.alphabet()), lambda text: splitter.pre_tokenize_str(text)[0][0])
    tokenizer = Tokenizer(models.BPE(**pieces))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    return tokenizer


def sentence_piece(adds_space):
    alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "\n", *map(chr, range(33, 127))]
    tokenizer = Tokenizer(models.BPE(**vocabulary(alphabet, lambda text: text.replace(" ", "▁")), byte_fallback=True))
    if adds_space:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


# name: (tokenizer, BOS, EOS, other special tokens, the settings that its users have)
FAMILIES = {
    "llama": (
        byte_level,
        "<|begin_of_text|>",
        "<|eot_id|>",
        ["<|start_header_id|>", "<|end_header_id|>"],
        {"chat_template": "llama3"},
    ),
    "qwen": (byte_level, None, "<|im_end|>", ["<|im_start|>"], {"chat_template": "qwen_25"}),
    "gemma": (
        lambda: sentence_piece(adds_space=False),
        "<bos>",
        "<eos>",
        ["<start_of_turn>", "<end_of_turn>"],
        {"chat_template": "gemma3", "eot_tokens": ["<end_of_turn>"]},
    ),
    "mistral": (
        lambda: sentence_piece(adds_space=True),
        "<s>",
        "</s>",
        ["[INST]", "[/INST]"],
        {"chat_template": "mistral_v2v3"},
    ),
}


def write_model(family, folder):
    make, bos, eos, others, _ = FAMILIES[family]
    tokenizer = make()
    tokenizer.add_special_tokens([token for token in (bos, eos, *others) if token])
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos, "eos_token": eos}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def chats(*conversations, **columns):
    return [{"messages": list(messages), **columns} for messages in conversations]


def entry(**keys):
    return {"type": "chat_template", **keys}


INSTRUCTIONS = [
    {"instruction": "When is the lamp lit?", "input": "", "output": "It is lit at dusk."},
    {"instruction": "Translate {this}.", "input": "the lamp\n", "output": " la lampe, 灯 🙂\n\n"},
]
QUIZ = [
    {"q": "Who lights it?", "hint": "", "a": "the keeper", "persona": "Be brief."},
    {"q": "When?", "hint": "after the day", "a": "at dusk", "persona": ""},
]
MAPPING = {
    "field_instruction": "q",
    "field_input": "hint",
    "field_output": "a",
    "field_system": "persona",
    "system_format": "[{system}]\n",
    "format": "Q: {instruction} {{{input}}}\nA: ",
    "no_input_format": "Q: {instruction}\nA:",
}
ONE = [say("user", "When is the lamp lit?"), say("assistant", "It is lit at dusk.")]
TWO = [*ONE, say("user", "Où? 灯"), say("assistant", "Up there,\n\nin the tower 🙂")]
SYSTEM = say("system", "You keep the lamp.")
PLAIN = chats(ONE, TWO, [SYSTEM, *TWO])
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [{"conversations": [{"from": SPEAKERS[m["role"]], "value": m["content"]} for m in [SYSTEM, *TWO]]}]
RENAMED = chats([say({"user": "visitor", "assistant": "keeper"}[m["role"]], m["content"]) for m in TWO])
FLAGGED = chats([m | {"learn": learn} for m, learn in zip(TWO, (False, False, True, True), strict=True)])
PARTS = [{"type": "text", "text": "Hm, no.", "train": False}, {"type": "text", "text": " It is lit", "train": True}]
DETAIL = [{"begin_offset": 0, "end_offset": 4, "train": False}, {"begin_offset": 5, "end_offset": 17, "train": True}]
TOOL = {"name": "tide", "description": "The tide", "parameters": {"type": "object", "properties": {}}}
CALL = {"type": "function", "function": {"name": "tide", "arguments": '{"day": 3}'}}
CALLS = chats(
    [ONE[0], say("assistant", "Let me look.", tool_calls=[CALL]), say("tool", "low"), ONE[1]],
    tools=[{"type": "function", "function": TOOL}],
)
THOUGHTS = chats([*ONE, TWO[2], say("assistant", "Up there.", reasoning_content="They mean the place.")])
INLINE = chats([ONE[0], say("assistant", "<reasoning> They mean the time. </reasoning>\n\nAt dusk.")])
OWN_TEMPLATE = "{{ bos_token or '' }}{% for m in messages %}{{ m.role }}={{ m.content }}{{ eos_token }}{% endfor %}"

EVERY = list(FAMILIES)
# name: (families, rows, the data set's keys, top-level keys)
CASES = {
    "alpaca": (EVERY, INSTRUCTIONS, {"type": "alpaca"}, {}),
    "alpaca, inputs": (EVERY, INSTRUCTIONS, {"type": "alpaca"}, {"train_on_inputs": True}),
    "mapping": (EVERY, QUIZ, {"type": MAPPING}, {}),
    "mapping, inputs": (EVERY, QUIZ, {"type": MAPPING}, {"train_on_inputs": True}),
    "mapping, defaults": (EVERY, INSTRUCTIONS, {"type": {"system_prompt": "Answer.\n"}}, {}),
    "completion": (EVERY, [{"text": "the lamp is lit at dusk.\n"}], {"type": "completion"}, {}),
    "chat": (EVERY, PLAIN, entry(), {}),
    "chat, inputs": (EVERY, chats(ONE, TWO), entry(), {"train_on_inputs": True}),
    "chat, user": (EVERY, chats(ONE, TWO), entry(roles_to_train=["user"]), {}),
    **{f"chat, {end}": (EVERY, chats(ONE, TWO), entry(train_on_eos=end), {}) for end in ("all", "last", "none")},
    "chat, last, unanswered": (EVERY, chats(TWO[:3]), entry(train_on_eos="last"), {}),
    "chat, white space": (EVERY, chats([ONE[0], say("assistant", "\n\n It is lit.\n")]), entry(), {}),
    "chat, no eot": (["gemma"], PLAIN, entry(train_on_eot="none"), {}),
    "chat, system column": (EVERY, chats(TWO, system="You keep the lamp."), entry(), {}),
    "chat, no system": (EVERY, PLAIN, entry(drop_system_message=True), {}),
    "chat, roles": (EVERY, RENAMED, entry(roles={"user": ["visitor"], "assistant": ["keeper"]}), {}),
    "chat, flags": (EVERY, FLAGGED, entry(message_field_training="learn"), {}),
    "chat, parts": (EVERY, chats([say("user", [PARTS[0] | {"train": None}]), say("assistant", PARTS)]), entry(), {}),
    "chat, details": (EVERY, chats([ONE[0], ONE[1] | {"d": DETAIL}]), entry(message_field_training_detail="d"), {}),
    "chat, own template": (EVERY, PLAIN, entry(chat_template="jinja", chat_template_jinja=OWN_TEMPLATE), {}),
    "chat, chatml": (["qwen"], PLAIN, entry(chat_template="chatml"), {}),
    "chat, alpaca": (EVERY, PLAIN, entry(chat_template="alpaca"), {}),
    "chat, fallback": (["qwen"], PLAIN, entry(), {"chat_template": "tokenizer_default_fallback_chatml"}),
    "sharegpt": (
        EVERY,
        SHAREGPT,
        entry(field_messages="conversations", message_property_mappings={"role": "from", "content": "value"}),
        {},
    ),
    "tools": (["qwen"], CALLS, entry(), {}),
    "qwen3": (["qwen"], PLAIN, entry(chat_template="qwen3"), {}),
    "reasoning": (["qwen"], THOUGHTS, entry(chat_template="qwen3"), {}),
    "split reasoning": (["qwen"], INLINE, entry(chat_template="qwen3", split_thinking=True), {}),
}
# Burnish also trains the <think> tags, which the model must write.
SAME_IDS_ONLY = ["qwen3", "reasoning", "split reasoning"]
NAMES = [(family, case) for case, (families, *_) in CASES.items() for family in families]


def settings_of(family, case, model):
    _, _, keys, top_level = CASES[case]
    common = {"base_model": str(model), "sequence_len": 2048, "datasets": [{"path": "data.jsonl", **keys}]}
    return common | FAMILIES[family][4] | top_level


def digest(case, samples):
    """The first label is left out, since nothing predicts it."""
    pairs = [[sample["input_ids"], None if case in SAME_IDS_ONLY else sample["labels"][1:]] for sample in samples]
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:12]


def run_axolotl(settings, rows):
    """Axolotl's own validation, tokenizer loader and prompt strategy."""
    os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"
    from axolotl.loaders.tokenizer import load_tokenizer
    from axolotl.utils.config import validate_config
    from axolotl.utils.data.wrappers import get_dataset_wrapper
    from axolotl.utils.dict import DictDefault
    from datasets import Dataset

    required = {"learning_rate": 1e-4, "micro_batch_size": 1, "gradient_accumulation_steps": 1}
    config = validate_config(DictDefault(settings | required))
    config.tokenizer_config, config.dataset_num_proc = config.base_model, None
    given = config.datasets[0]
    name = given.type if isinstance(given.type, str) else None
    return list(get_dataset_wrapper(given, load_tokenizer(config), config, name, Dataset.from_list(rows))[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for family in FAMILIES:
            write_model(family, Path(scratch, family))
        digests = {
            f"{family}: {case}": digest(
                case, run_axolotl(settings_of(family, case, Path(scratch, family)), CASES[case][1])
            )
            for family, case in NAMES
        }
    DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")
