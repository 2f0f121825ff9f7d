"""Burnish's tokenizer against the `tokenizers` library, on real files and on each family's pipeline."""

import itertools
import json
import os
import random
import subprocess
import sysconfig
import unicodedata
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).resolve().parents[2]
PROBE = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")) / "bin" / "tokenizer_probe"

SPECIALS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>"]
WORD_LIST = (
    "the The THE I'm we'LL don\u2019t it'\u017f HTMLParser camelCase 7 42 1234567 3.14 ٣٤٥ ½ Ⅷ ... ?! // -> ({[ \\ "
    "naïve nai\u0308ve A\u030a \u212b q\u0323\u0307 q\u0307\u0323 \u0344 Straße Ελληνικά привет مرحبا שלום नमस्ते "
    "\u0958 สวัสดี 你好，世界 こんにちは か\u3099 한국어 \u1112\u1161\u11ab 가\u11a7 😀 👩\u200d👩\u200d👧 🇳🇴 ▁ ▁▁x Ġ "
    "\x00 \x04 \x7f \xad \ufeff \ufffd <0x41> <left> <right> <both> word sword word_ café cafe\u0301 "
    "<|im_ <s <unused12>"
)
WORDS = WORD_LIST.split(" ") + SPECIALS
GAPS = [" "] * 8 + ["", "", "  ", "     ", "\n\n", " \n ", "\r\n", *"\n\t\xa0\u3000\u180e\x85\x1c"]

LLAMA_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARKED_WORDS = (
    LLAMA_WORDS.replace("{1,3}", "").replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def mixed_texts(count, seed):
    rng = random.Random(seed)
    return [
        "".join(rng.choice(GAPS) + rng.choice(WORDS + GAPS) for _ in range(rng.randrange(40))) for _ in range(count)
    ]


def source_texts(count):
    """Prose and code that every machine with Python has."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:count]
    return [file.read_text(encoding="utf-8")[:12_000] for file in files]


@pytest.fixture(scope="module")
def corpus():
    rng = random.Random(0)
    codes = [*range(0xD800), *range(0xE000, 0x20000)]
    noise = ["".join(chr(rng.choice(codes)) + rng.choice(["", "a", " ", "1"]) for _ in range(50)) for _ in range(100)]
    return [*source_texts(25), *mixed_texts(1500, seed=1), *noise, "", " ", "a" * 20_000, " " * 5_000 + "x"]


@pytest.fixture(scope="module")
def vocabularies():
    """Vocabulary and merges, trained once for each alphabet. Tokens may cross words, so that a wrong cut shows."""
    lines = [line for text in source_texts(10) for line in text.splitlines(keepends=True)] + mixed_texts(300, seed=2)
    pieces = [line[i : i + 24] for line in lines for i in range(0, len(line), 24)]

    def train(splitter, **options):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = splitter
        tokenizer.train_from_iterator(pieces, trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options))
        model = json.loads(tokenizer.to_str())["model"]
        return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}

    return {
        "bytes": train(pre.ByteLevel(False, use_regex=False), initial_alphabet=pre.ByteLevel.alphabet()),
        "characters": train(
            pre.Metaspace(prepend_scheme="never", split=False),
            special_tokens=["<unk>"] + [f"<0x{byte:02X}>" for byte in range(256)],
            limit_alphabet=130,
        ),
    }


def byte_level(words):
    return pre.Sequence([pre.Split(Regex(words), "isolated"), pre.ByteLevel(False, use_regex=False)])


def fallback_decoder(*more):
    return decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *more])


FALLBACK = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
PIPELINES = {
    "gpt2": {"pre_tokenizer": pre.ByteLevel(False)},
    "prefix_space": {"pre_tokenizer": pre.Sequence([pre.Digits(False), pre.ByteLevel(True)])},
    "smollm2": {"pre_tokenizer": pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])},
    "llama3": {"pre_tokenizer": byte_level(LLAMA_WORDS), "model": {"ignore_merges": True}, "bos": True},
    "qwen": {"normalizer": normalizers.NFC(), "pre_tokenizer": byte_level(LLAMA_WORDS.replace("{1,3}", ""))},
    "qwen3_5": {"normalizer": normalizers.NFC(), "pre_tokenizer": byte_level(MARKED_WORDS)},
    "tekken": {"pre_tokenizer": byte_level(TEKKEN_WORDS), "model": {"ignore_merges": True}, "bos": True},
    "mistral": {
        "pre_tokenizer": pre.Metaspace(prepend_scheme="first", split=False),
        "decoder": fallback_decoder(decoders.Strip(" ", 1, 0)),
        "model": FALLBACK,
        "bos": True,
    },
    "mistral_legacy": {
        "normalizer": normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        "decoder": fallback_decoder(decoders.Strip(" ", 1, 0)),
        "model": FALLBACK,
        "bos": True,
    },
    "gemma3": {
        "normalizer": normalizers.Replace(" ", "▁"),
        "pre_tokenizer": pre.Split(" ", "merged_with_previous"),
        "decoder": fallback_decoder(),
        "model": FALLBACK,
        "bos": True,
        "added": [*(f"<unused{i}>" for i in range(6000)), "\n", "\n\n", "▁▁", "▁▁▁"],
    },
    "fused_unknown": {
        "pre_tokenizer": pre.Metaspace(),
        "decoder": decoders.Metaspace(),
        "model": {"unk_token": "<unk>", "fuse_unk": True},
    },
    "unknown": {
        "pre_tokenizer": pre.Metaspace(prepend_scheme="never"),
        "decoder": None,
        "model": {"unk_token": "<unk>"},
    },
}


def build(vocabularies, pipeline):
    alphabet = "characters" if "decoder" in pipeline else "bytes"
    tokenizer = Tokenizer(models.BPE(**vocabularies[alphabet], **pipeline.get("model", {})))
    for stage, default in [("normalizer", None), ("pre_tokenizer", None), ("decoder", decoders.ByteLevel())]:
        setattr(tokenizer, stage, pipeline.get(stage, default))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in pipeline.get("added", [])])
    if pipeline.get("bos"):
        template = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    return tokenizer


def probe(folder, texts, scratch):
    (scratch / "texts.json").write_text(json.dumps(texts))
    done = subprocess.run([PROBE, folder, scratch / "texts.json"], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def compare(tokenizer, texts, scratch, folder=None, checks=("decoded",)):
    if folder is None:
        tokenizer.save(str(scratch / "tokenizer.json"), pretty=False)
    report = probe(folder or scratch, texts, scratch)
    assert report["before"] + report["after"] == tokenizer.encode("").ids
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    for text, ours, theirs in zip(texts, report["results"], encodings, strict=True):
        assert ours["ids"] == theirs.ids, ascii(text[:500])
        if "decoded" in checks:
            assert ours["decoded"] == tokenizer.decode(theirs.ids, skip_special_tokens=False), ascii(text[:500])
        if "spans" in checks:
            starts = [0, *itertools.accumulate(len(character.encode()) for character in text)]
            assert ours["spans"] == [[starts[begin], starts[end]] for begin, end in theirs.offsets], ascii(text[:500])
    return report


@pytest.mark.parametrize("family", PIPELINES)
def test_family_pipeline(family, vocabularies, corpus, tmp_path):
    # NFC is left out because the library gives a composed character only its first part's bytes.
    checks = ("decoded",) if family in ("qwen", "qwen3_5") else ("decoded", "spans")
    compare(build(vocabularies, PIPELINES[family]), corpus, tmp_path, checks=checks)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizer(name, corpus, tmp_path):
    from huggingface_hub import hf_hub_download

    try:
        file = Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:
        pytest.skip(f"cannot download {name}: {error}")
    compare(Tokenizer.from_file(str(file)), corpus + source_texts(150)[25:], tmp_path, folder=file.parent)


@pytest.mark.parametrize("family", ["llama3", "qwen", "mistral", "mistral_legacy"])
def test_added_token_options(family, vocabularies, tmp_path):
    tokenizer = build(vocabularies, PIPELINES[family])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("café", normalized=True),
            AddedToken("\n\n", normalized=False),
        ]
    )
    compare(tokenizer, mixed_texts(1000, seed=3), tmp_path)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behavior(behavior, invert, vocabularies, tmp_path):
    steps = [pre.Split(Regex(r"\s|e|(?=\p{Lu})"), behavior, invert), pre.ByteLevel(False, use_regex=False)]
    compare(build(vocabularies, {"pre_tokenizer": pre.Sequence(steps)}), mixed_texts(200, seed=4), tmp_path)


def all_characters():
    codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200)]
    return ["".join(map(chr, codes[i : i + 1000])) for i in range(0, len(codes), 1000)]


@pytest.mark.parametrize("character_class", [UPPER, LOWER, r"\p{L}", r"\p{N}", r"\s"])
def test_every_character_has_the_same_class(character_class, vocabularies, tmp_path):
    steps = [pre.Split(Regex(character_class + "+"), "removed", invert=True), pre.ByteLevel(False, use_regex=False)]
    compare(build(vocabularies, {"pre_tokenizer": pre.Sequence(steps)}), all_characters(), tmp_path, checks=())


def test_nfc_of_every_mark_and_decomposition(vocabularies, tmp_path):
    characters = "".join(all_characters())
    marks = [c for c in characters if unicodedata.category(c) in ("Mn", "Mc", "Cn") and ord(c) < 0x1F000]
    composed = [c for c in characters if unicodedata.normalize("NFD", c) != c]
    texts = [f"a\u0345{c}\u0323" for c in marks] + [c + unicodedata.normalize("NFD", c) for c in composed]
    compare(build(vocabularies, PIPELINES["qwen"]), [" ".join(texts[i::100]) for i in range(100)], tmp_path, checks=())


def test_transformers_reads_the_folder_and_our_copy_alike(vocabularies, tmp_path):
    from transformers import PreTrainedTokenizerFast

    base, copy = tmp_path / "base", tmp_path / "copy"
    base.mkdir()
    copy.mkdir()
    tokenizer = build(vocabularies, PIPELINES["llama3"])
    tokenizer.save(str(base / "tokenizer.json"))
    config = {"add_bos_token": False, "add_eos_token": True, "eos_token": "<unk>", "chat_template": "{{ messages }}"}
    legacy = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "additional_special_tokens": ["<left>"]}
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    (base / "special_tokens_map.json").write_text(json.dumps(legacy))

    text = "one<left> two</s>"
    report = probe(base, [text], tmp_path)
    for name, content in report["output_files"].items():
        (copy / name).write_text(content, encoding="utf-8")
    for folder in (base, copy):
        theirs = PreTrainedTokenizerFast.from_pretrained(folder)
        assert report["before"] + report["results"][0]["ids"] + report["after"] == theirs(text).input_ids
        assert report["special_tokens"] == theirs.special_tokens_map == {"bos_token": "<s>", "eos_token": "</s>"}
        assert theirs.chat_template == "{{ messages }}"
