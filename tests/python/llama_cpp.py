"""Runs llama.cpp's programs, as scripts/llama-cpp installs them."""

import base64
import contextlib
import ctypes
import io
import json
import re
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
def serving(file, *options):
    """Gives a function that posts to the server, which listens on a socket in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/llama.sock"
        command = [FOLDER / "llama-server", "--model", file, "--host", path, *map(str, [*SMALL, *options])]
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


def ask_about(post, picture, question, **options):
    """The server's reply to a question that follows a Pillow image."""
    picture.save(file := io.BytesIO(), "PNG")
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()},
    }
    messages = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
    return post("/v1/chat/completions", messages=messages, temperature=0, cache_prompt=False, **options)


def hashes(file):
    """Of each tensor's bytes, by its name."""
    lines = [line.split() for line in run("gguf-hash", "--xxh64", file).splitlines()]
    return {place.rpartition(":")[2]: digest for _, digest, place in lines if ".gguf:" in place}


def planned_types(file, quantization):
    """The type that llama-quantize would give each tensor."""
    command = [FOLDER / "llama-quantize", "--dry-run", file, quantization]
    log = subprocess.run(command, capture_output=True, check=True).stderr.decode(errors="replace")
    rows = re.findall(r"\] (\S+) +- \[.*?type = +(\w+),.*?(?:\((\w+)\))?$", log, re.M)
    return {name: planned or given for name, given, planned in rows}


class TypeTraits(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("block_values", "interleave", "block_bytes")),
        ("is_quantized", ctypes.c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64)),
    ]


class OpenOptions(ctypes.Structure):
    _fields_ = [("no_alloc", ctypes.c_bool), ("context", ctypes.c_void_p)]


def tensors(file):
    """Each one's type and flat values by its name, as ggml reads and decodes them."""
    ggml = ctypes.CDLL(FOLDER.parent / "lib/libggml-base.so")

    def call(name, result, *arguments):
        function = getattr(ggml, name)
        function.restype = result
        return function(*arguments)

    header = ctypes.c_void_p(call("gguf_init_from_file", ctypes.c_void_p, bytes(file), OpenOptions(True, None)))
    data = file.read_bytes()[call("gguf_get_data_offset", ctypes.c_size_t, header) :]
    found = {}
    for index in map(ctypes.c_int64, range(call("gguf_get_n_tensors", ctypes.c_int64, header))):
        first, size = (call(f"gguf_get_tensor_{what}", ctypes.c_size_t, header, index) for what in ("offset", "size"))
        kind = call("gguf_get_tensor_type", ctypes.c_int, header, index)
        traits = call("ggml_get_type_traits", ctypes.POINTER(TypeTraits), kind).contents
        values = numpy.empty(size // traits.block_bytes * traits.block_values, numpy.float32)
        if traits.to_float:
            traits.to_float(data[first : first + size], values.ctypes.data, len(values))
        else:
            values = numpy.frombuffer(data[first : first + size], numpy.float32)
        found[call("gguf_get_tensor_name", ctypes.c_char_p, header, index).decode()] = traits.name.decode(), values
    call("gguf_free", None, header)
    return found
