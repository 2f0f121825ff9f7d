"""Burnish and huggingface_hub each use what the other put in the cache."""

import hashlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest

ROOT = Path(__file__).resolve().parents[2]
HUB_FETCH = Path(os.environ.get("BURNISH_BUILD_DIR", ROOT / "build")) / "bin" / "hub_fetch"
MODEL = "owner/model"
COMMIT = "c" * 40
FILES = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": bytes(range(256)) * 4096}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(Path(self.path).name)
        self.send_response(404 if content is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()

    def do_GET(self):
        self.server.downloads.append(Path(self.path).name)
        self.do_HEAD()
        self.wfile.write(FILES.get(Path(self.path).name, b""))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def fetch(hub, home, **variables):
    environment = {"no_proxy": "127.0.0.1", "HF_HOME": str(home), "HF_ENDPOINT": hub.url, **variables}
    result = subprocess.run([HUB_FETCH, MODEL], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def download(hub, home, name, **options):
    path = huggingface_hub.hf_hub_download(
        MODEL, name, cache_dir=home / "hub", endpoint=hub.url, token=False, **options
    )
    return Path(path)


def test_python_uses_what_burnish_fetched(hub, tmp_path):
    folder = fetch(hub, tmp_path)
    for name, content in FILES.items():
        assert download(hub, tmp_path, name, local_files_only=True) == folder / name
        assert download(hub, tmp_path, name).read_bytes() == content
    assert [name for name in sorted(hub.downloads) if name in FILES] == sorted(FILES)

    scan = huggingface_hub.scan_cache_dir(tmp_path / "hub")
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in scan.repos] == [(MODEL, len(FILES), {"main"})]
    absent = huggingface_hub.try_to_load_from_cache(MODEL, "chat_template.jinja", cache_dir=tmp_path / "hub")
    assert absent is huggingface_hub._CACHED_NO_EXIST


def test_burnish_uses_what_python_fetched(hub, tmp_path):
    folders = {download(hub, tmp_path, name).parent for name in FILES}
    hub.downloads.clear()
    assert folders == {fetch(hub, tmp_path, HF_HUB_OFFLINE="1")} == {fetch(hub, tmp_path)}
    assert not hub.downloads
