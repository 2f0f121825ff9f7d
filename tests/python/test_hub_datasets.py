"""Data sets by name, from a server on this machine that answers as the Hub's API is documented to."""

import gzip
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import huggingface_hub
import pytest

NAME = "owner/chats"
PAGE = 2


def rows(*marks):
    return "".join(json.dumps({"input_ids": [1, mark], "labels": [1, mark]}) + "\n" for mark in marks).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        hub.requests.append((self.server, self.command, url.path, self.headers["Authorization"]))
        if self.server is hub.storage:
            return self.answer(200, hub.files[unquote(url.path[1:])])
        if hub.interruptions:
            return self.answer(*hub.interruptions.pop(0))
        _, owner, name, route, revision, *file = map(unquote, url.path.removeprefix("/api")[1:].split("/"))
        if f"{owner}/{name}" != NAME:
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", "refs/pr/1", hub.commit):
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if route == "revision":
            return self.answer(200, json.dumps({"id": NAME, "sha": hub.commit, "cardData": hub.card}).encode())
        return self.list_files(parse_qs(url.query)) if route == "tree" else self.resolve("/".join(file))

    do_HEAD = do_GET

    def list_files(self, query):
        hub = self.server.hub
        assert query["recursive"][0].lower() == "true"
        folders = {path.rpartition("/")[0] for path in hub.files} - {""}
        entries = [{"type": "directory", "path": path, "oid": "0"} for path in sorted(folders)]
        entries += [{"type": "file", "path": path, "oid": "0", "size": len(hub.files[path])} for path in hub.files]
        start = int(query.get("cursor", [0])[0])
        link = f'<{hub.url}{urlsplit(self.path).path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if start + PAGE < len(entries) else {}
        self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), headers)

    def resolve(self, file):
        hub = self.server.hub
        if hub.gated:
            return self.answer(403, headers={"X-Error-Code": "GatedRepo"})
        content = hub.files[file]
        headers = {
            "X-Repo-Commit": hub.commit,
            "X-Linked-ETag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
            "Location": f"http://127.0.0.1:{hub.storage.server_port}/{file.replace(' ', '%20')}",
        }
        self.answer(302, headers=headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub:
    """The API on one port, and the files' storage on another."""

    def __init__(self, cache):
        self.cache = cache
        self.commit = "c" * 40
        self.card = None
        self.gated = False
        self.interruptions = []
        self.requests = []
        self.files = {
            "README.md": b"",
            "data/test-00000-of-00001.jsonl": rows(30),
            "data/train-00001-of-00002.jsonl.gz": gzip.compress(rows(*range(15, 20))),
            "data/train-00000-of-00002.jsonl": rows(*range(10, 15)),
            "more/a b.jsonl": rows(40),
        }
        self.api, self.storage = self.serve(), self.serve()
        self.url = f"http://127.0.0.1:{self.api.server_port}"

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def downloads(self):
        return [path for server, method, path, _ in self.requests if server is self.storage and method == "GET"]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub(tmp_path / "hub")
    settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": hub.cache, "HF_TOKEN": "secret", "HF_HUB_OFFLINE": 0}
    for name, value in {"no_proxy": "127.0.0.1", **settings}.items():
        monkeypatch.setenv(name, str(value))
    yield hub
    for server in (hub.api, hub.storage):
        server.shutdown()
        server.server_close()


@pytest.fixture
def load(project, llama):
    """Gives the marks of the rows that are read, or the messages if `status` is not 0."""

    def run(status=0, **entry):
        project.configure(llama, datasets=[{"path": NAME} | entry])
        result = project.run("preprocess", "--dump", "dump.jsonl", status=status)
        return result.stderr if status else [sample["input_ids"][1] for sample in project.dumped()]

    return run


def test_reads_splits_slices_and_files_across_pages(hub, load):
    assert load() == list(range(10, 20))
    assert hub.downloads() == ["/data/train-00000-of-00002.jsonl", "/data/train-00001-of-00002.jsonl.gz"]
    assert sum("/tree/" in request[2] for request in hub.requests) == 4
    assert load(split="train[:20%]") == [10, 11]
    assert load(split="train[4:6]+test", revision="refs/pr/1") == [14, 15, 30]
    assert load(data_files=["more/*", "data/test-00000-of-00001.jsonl"]) == [40, 30]
    assert len(hub.downloads()) == 4
    assert "has no split `dev`; set `split` to one of test, train" in load(2, split="dev")
    assert "`data_files` names x.csv" in load(2, data_files="x.csv")


def test_the_card_names_the_subsets(hub, load):
    parts = [{"split": "train", "path": "data/test-*"}]
    hub.card = {"configs": [{"config_name": "a", "data_files": parts}, {"config_name": "b", "data_files": "more/*"}]}
    assert load(name="a") == [30]
    assert load(name=["b", "a"]) == [40, 30]
    assert "set `name` to one of a, b" in load(2)


def test_the_token_goes_to_the_hub_alone(hub, load):
    load()
    seen = {(server is hub.api, token) for server, _, _, token in hub.requests}
    assert seen == {(True, "Bearer secret"), (False, None)}


def test_a_next_page_on_another_host_gets_no_token(hub, load):
    hub.files["page"] = json.dumps([{"type": "file", "path": "more/a b.jsonl"}]).encode()
    link = {"Link": f'<{hub.url}/first>; rel="first", <http://127.0.0.1:{hub.storage.server_port}/page>; rel="next"'}
    hub.interruptions = [(200, json.dumps({"sha": hub.commit}).encode()), (200, b"[]", link)]
    assert load() == [40]
    assert (hub.storage, "GET", "/page", None) in hub.requests


@pytest.mark.parametrize("path", ["../../outside.jsonl", "data/../../outside.jsonl", "{root}/outside.jsonl"])
def test_a_listing_cannot_name_a_path_outside(hub, load, tmp_path, path):
    hub.files = {path.format(root=tmp_path): rows(1)}
    assert "is not inside the data set's folder" in load(2)
    assert not hub.downloads() and not list(tmp_path.rglob("outside*"))


def test_follows_a_new_commit_and_works_without_the_hub(hub, load, monkeypatch):
    assert load(split="test") == [30]
    hub.commit, hub.files["data/test-00000-of-00001.jsonl"] = "d" * 40, rows(31)
    assert load(split="test") == [31]
    hub.interruptions = [(503,)]
    assert load(split="test") == [31]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.requests.clear()
    assert load(split="test") == [31]
    assert "is not in the cache; unset HF_HUB_OFFLINE" in load(2)
    assert not hub.requests


def test_waits_when_asked_to(hub, load):
    hub.interruptions = [(429, b"", {"Retry-After": 1})]
    assert load(split="test") == [30]


def test_explains_each_refusal(hub, load):
    assert "run.yml:3: owner/other: is no folder here" in load(2, path="owner/other")
    assert "has no revision `v9`" in load(2, revision="v9")
    hub.interruptions = [(200, b"<html>Log in to this network")]
    assert "does not answer with JSON" in load(1)
    hub.gated = True
    assert f"is a gated data set; ask for access at {hub.url}/datasets/{NAME}" in load(2)
    hub.commit, hub.files = "e" * 40, {"chats.py": b""}
    assert "revision: refs/convert/parquet" in load(2)


def test_the_hubs_own_client_agrees_with_the_server_and_the_cache(hub, load, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    api = huggingface_hub.HfApi(endpoint=hub.url, token=False)
    assert api.dataset_info(NAME, revision="main").sha == hub.commit
    assert api.list_repo_files(NAME, repo_type="dataset") == list(hub.files)

    load(split="test")
    file = "data/test-00000-of-00001.jsonl"
    path = api.hf_hub_download(NAME, file, repo_type="dataset", cache_dir=hub.cache, local_files_only=True)
    assert path == str(hub.cache / "datasets--owner--chats" / "snapshots" / hub.commit / file)
    assert not huggingface_hub.scan_cache_dir(hub.cache).warnings
