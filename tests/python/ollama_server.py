"""Runs Ollama, as scripts/ollama installs it, on this machine's loopback address and without its cloud."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from program import ROOT

PROGRAM = Path(subprocess.check_output([ROOT / "scripts/ollama", "--folder"], text=True).strip()) / "bin/ollama"

needed = pytest.mark.skipif(not PROGRAM.exists(), reason="scripts/ollama has not installed it")


class Ollama:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        settings = {"HOST": address, "NO_CLOUD": "1", "MAX_LOADED_MODELS": "1"}
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        self.environment |= {f"OLLAMA_{name}": value for name, value in settings.items()}
        self.client = httpx.Client(base_url=f"http://{address}", timeout=120, trust_env=False)

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/api/version").is_success

    def create(self, modelfile):
        command = [PROGRAM, "create", "model", "--file", modelfile]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr

    def chat(self, messages, tools=None, **more):
        options = {"temperature": 0, "repeat_penalty": 1, "num_thread": 1, "num_predict": 100}
        request = {"model": "model", "messages": messages, "tools": tools, "stream": False, "options": options}
        return self.client.post("/api/chat", json=request | more).json()

    def prompt(self, messages, tools=None):
        """Or the error."""
        reply = self.chat(messages, tools, _debug_render_only=True, truncate=False)
        return reply.get("error") or reply["_debug_info"]["rendered_template"]


@contextlib.contextmanager
def serving(home):
    ollama = Ollama(home)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([PROGRAM, "serve"], env=ollama.environment, **quiet) as server:
        try:
            while not ollama.is_ready():
                assert server.poll() is None, "Ollama has ended"
                time.sleep(0.02)
            yield ollama
        finally:
            server.terminate()  # It then ends the process that holds the model.
