"""Runs llama.cpp's programs, as scripts/llama-cpp installs them."""

import json
import subprocess
from pathlib import Path

import numpy
import torch
from program import ROOT

FOLDER = Path(subprocess.check_output([ROOT / "scripts/llama-cpp", "--folder"], text=True).strip()) / "bin"
SMALL = ["--ctx-size", 512, "--threads", 1, "--no-warmup", "--no-escape"]


def run(program, *words, text=""):
    command = [FOLDER / f"llama-{program}", *map(str, words)]
    result = subprocess.run(command, input=text.encode(), capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
    return result.stdout.decode(errors="replace")


def tokenize(file, text):
    return json.loads(run("tokenize", "--model", file, "--stdin", "--ids", "--no-escape", "--log-disable", text=text))


def last_logits(file, text, *options):
    """Its keys and values stay in fp32."""
    folder = file.parent / "logits"
    exact = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    saving = ["--save-logits", "--logits-output-dir", folder]
    run("debug", "--model", file, "--prompt", text, *SMALL, *exact, *saving, *options)
    return torch.from_numpy(numpy.fromfile(folder / f"llamacpp-{file.stem}.bin", dtype=numpy.float32))


def answer(file, question, *options):
    """The greedy answer to a user's turn in the file's own template, with the special tokens that it holds."""
    chat = ["--jinja", "--conversation", "--single-turn", "--no-display-prompt", "--special", "--simple-io"]
    return run("completion", "--model", file, "--prompt", question, "--temp", 0, "-n", 80, *SMALL, *chat, *options)


def hashes(file):
    """Of each tensor's bytes, by its name."""
    lines = [line.split() for line in run("gguf-hash", "--xxh64", file).splitlines()]
    return {place.rpartition(":")[2]: digest for _, digest, place in lines if ".gguf:" in place}
