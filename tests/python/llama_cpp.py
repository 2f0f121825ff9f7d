"""Runs llama.cpp's programs, as scripts/llama-cpp installs them."""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import numpy
import pytest
import torch
from program import ROOT

FOLDER = Path(subprocess.check_output([ROOT / "scripts/llama-cpp", "--folder"], text=True).strip()) / "bin"
SMALL = ["--ctx-size", 512, "--threads", 1, "--no-warmup", "--no-escape"]


needed = pytest.mark.skipif(not FOLDER.exists(), reason="scripts/llama-cpp has not installed it")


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


@contextlib.contextmanager
def serving(file):
    """Gives a function that posts to the server, which listens on a socket in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/llama.sock"
        command = [FOLDER / "llama-server", "--model", file, "--host", path, *map(str, SMALL)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            client = httpx.Client(transport=httpx.HTTPTransport(uds=path), base_url="http://llama", timeout=300)

            def is_ready():
                with contextlib.suppress(httpx.TransportError):
                    return client.get("/health").is_success

            try:
                while not is_ready():
                    assert server.poll() is None, "llama-server has ended"
                    time.sleep(0.02)
                yield lambda route, **body: client.post(route, json=body).raise_for_status().json()
            finally:
                server.kill()


def chat(file, messages):
    """The tokens of a chat in the file's own template, and the greedy answer, which must end by itself."""
    with serving(file) as post:
        text = post("/apply-template", messages=messages)["prompt"]
        prompt = post("/tokenize", content=text, add_special=True)["tokens"]
        reply = post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=80)
    assert reply["usage"]["prompt_tokens"] == len(prompt) and reply["choices"][0]["finish_reason"] == "stop"
    return prompt, reply["choices"][0]["message"]["content"].strip()


def hashes(file):
    """Of each tensor's bytes, by its name."""
    lines = [line.split() for line in run("gguf-hash", "--xxh64", file).splitlines()]
    return {place.rpartition(":")[2]: digest for _, digest, place in lines if ".gguf:" in place}
