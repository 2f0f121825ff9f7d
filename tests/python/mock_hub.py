"""A Hub on this machine that takes uploads, from Burnish and from huggingface_hub alike.

As on the real one, large files go to a store on another host, by signed URLs, and the largest go in parts.
"""

import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

USER = "keeper"
TOKEN = "hf_MayWriteAnythingOfTheKeeper"
READ_TOKEN = "hf_MayOnlyRead"
PART_BYTES = 100_000
NAME = r"([\w.-]+/[\w.-]+)"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def is_large(path, size):
    return path.endswith((".safetensors", ".gguf", ".bin")) or size > 10_000_000


def hash_in_git(path, content):
    if is_large(path, len(content)):
        return sha256(content)
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Repository:
    private: bool
    branches: dict = field(default_factory=lambda: {"main": {".gitattributes": b"*.safetensors filter=lfs\n"}})
    messages: list = field(default_factory=list)

    @property
    def files(self):
        return self.branches["main"]

    def commit_of(self, branch):
        return hashlib.sha1(f"{branch} {len(self.messages)}".encode()).hexdigest()


@dataclass
class Fault:
    """Meets the next requests whose "METHOD path" has the pattern, after `skip` of them."""

    pattern: str
    kind: int | str  # A status; "drop", before the body is read; or "lose", for the answer of a request that was done.
    times: int = 1
    skip: int = 0
    headers: dict = field(default_factory=dict)
    message: str = "a planned fault"


class Refusal(Exception):
    def __init__(self, status, message, code=""):
        self.answer = status, {"error": message}, {"X-Error-Message": message, "X-Error-Code": code}


class Hub:
    def __init__(self):
        self.repositories, self.store, self.parts = {}, {}, {}
        self.faults = []
        self.requests = []  # "METHOD path".
        self.tokens_at_store = []
        self.ignored = ()  # The endings that every .gitignore has.
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.store_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def __enter__(self):
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in self.requests)

    def fault_for(self, request):
        for fault in self.faults:
            if fault.times > 0 and re.search(fault.pattern, request):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.times -= 1
                    return fault
        return Fault("", "none")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.hub = self.server.hub
        request = f"{self.command.replace('HEAD', 'GET')} {urlsplit(self.path).path}"
        self.hub.requests.append(request)
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        at_store = self.server is self.hub.servers[1]
        if at_store and self.token:
            self.hub.tokens_at_store.append(request)
        fault = self.hub.fault_for(request)
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size // 2 if fault.kind == "drop" else size)
        if isinstance(fault.kind, int):
            return self.answer(fault.kind, {"error": fault.message}, fault.headers)
        answer = None if fault.kind == "drop" else self.route(request, STORE_ROUTES if at_store else ROUTES)
        if fault.kind == "none":
            return self.answer(*answer)
        self.close_connection = True
        return self.connection.shutdown(socket.SHUT_RDWR)

    do_HEAD = do_POST = do_PUT = do_GET

    def route(self, request, routes):
        try:
            for pattern, action in routes.items():
                if match := re.fullmatch(pattern, request):
                    return action(self, *map(unquote, match.groups()))
            raise Refusal(404, f"no route for {request}")
        except Refusal as refusal:
            return refusal.answer

    def answer(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def json(self, content_type="application/json"):
        if self.headers["Content-Type"] != content_type:
            raise Refusal(415, f"the body is not {content_type}")
        return json.loads(self.body)

    def require_token(self, to_write=None):
        if self.token not in (TOKEN, READ_TOKEN):
            raise Refusal(401, f"Invalid credentials: {self.token}")  # A careless server, which quotes the token.
        if to_write and (self.token != TOKEN or not to_write.startswith(f"{USER}/")):
            raise Refusal(403, f"You have no right to write to {to_write}")

    def open(self, name, branch="main", writes=False):
        """The repository, and the branch's name."""
        repository = self.hub.repositories.get(name)
        if writes or not repository or repository.private:
            self.require_token(writes and name)
        if not repository:
            raise Refusal(404, "Repository not found", "RepoNotFound")
        for known in repository.branches:
            if branch in (known, repository.commit_of(known)):
                return repository, known
        raise Refusal(404, f"Invalid rev id: {branch}", "RevisionNotFound")

    def whoami(self):
        self.require_token()
        return 200, {"type": "user", "name": USER, "orgs": []}

    def create(self):
        wish = self.json()
        name = f"{wish.get('organization') or USER}/{wish['name']}"
        self.require_token(name)
        exists = name in self.hub.repositories
        self.hub.repositories.setdefault(name, Repository(wish.get("visibility") == "private"))
        return 409 if exists else 200, {"url": f"{self.hub.url}/{name}"}

    def describe(self, name, branch="main"):
        repository, branch = self.open(name, branch)
        siblings = [{"rfilename": path} for path in repository.branches[branch]]
        return 200, {
            "id": name,
            "private": repository.private,
            "sha": repository.commit_of(branch),
            "siblings": siblings,
        }

    def tree(self, name, branch):
        repository, branch = self.open(name, branch)
        files = repository.branches[branch].items()
        return 200, [
            {"type": "file", "path": path, "size": len(data), "oid": hash_in_git(path, data)} for path, data in files
        ]

    def branch(self, name, branch):
        repository, _ = self.open(name, writes=True)
        repository.branches.setdefault(branch, dict(repository.files))
        return 200, {}

    def preupload(self, name, branch):
        repository, branch = self.open(name, branch, writes=True)
        present, files = repository.branches[branch], self.json()["files"]
        for file in files:
            path = file["path"]
            if len(base64.b64decode(file.pop("sample"), validate=True)) != min(file["size"], 512):
                raise Refusal(400, "the sample is not the file's start")
            file["uploadMode"] = "lfs" if is_large(path, file.pop("size")) else "regular"
            file["shouldIgnore"] = path.endswith(self.hub.ignored)
            file |= {"oid": hash_in_git(path, present[path])} if path in present else {}
        return 200, {"files": files}

    def batch(self, name):
        wish = self.json("application/vnd.git-lfs+json")
        self.open(name, wish.get("ref", {}).get("name", "main"), writes=True)
        for one in wish["objects"]:
            oid, size = one["oid"], one["size"]
            if oid in self.hub.store:
                continue
            upload = {"href": f"{self.hub.store_url}/whole/{oid}?signature=a%2Fb"}
            if size > PART_BYTES and "multipart" in wish["transfers"]:
                numbers = range(-(-size // PART_BYTES), 0, -1)
                urls = {str(number): f"{self.hub.store_url}/part/{oid}/{number}?signature=c" for number in numbers}
                upload = {"href": f"{self.hub.url}/complete/{oid}", "header": urls | {"chunk_size": str(PART_BYTES)}}
            one["actions"] = {
                "upload": upload,
                "verify": {"href": f"{self.hub.url}/{name}.git/info/lfs/objects/verify"},
            }
        return 200, {"objects": wish["objects"]}

    def keep(self, oid, content):
        if sha256(content) != oid:
            raise Refusal(400, "the content has another hash")
        self.hub.store[oid] = content
        return 200, {}

    def put_whole(self, oid):
        if "Content-Type" in self.headers or not self.path.endswith("?signature=a%2Fb"):
            raise Refusal(403, "the signature does not match")
        return self.keep(oid, self.body)

    def put_part(self, oid, number):
        etag = f'"{sha256(self.body)[:32]}"'
        self.hub.parts[oid, int(number), etag] = self.body
        return 200, b"", {"ETag": etag}

    def complete(self, oid):
        parts = self.json("application/vnd.git-lfs+json")["parts"]
        return self.keep(oid, b"".join(self.hub.parts[oid, part["partNumber"], part["etag"]] for part in parts))

    def verify(self, name):
        self.open(name, writes=True)
        if len(self.hub.store.get(self.json()["oid"], b"")) != self.json()["size"]:
            raise Refusal(404, "the store lacks it")
        return 200, {}

    def commit(self, name, branch):
        repository, branch = self.open(name, branch, writes=True)
        if self.headers["Content-Type"] != "application/x-ndjson":
            raise Refusal(415, "the body is not JSON Lines")
        header, *changes = map(json.loads, self.body.splitlines())
        files = dict(repository.branches[branch])
        for change in changes:
            value = change["value"]
            if change["key"] == "deletedFile":
                del files[value["path"]]
                continue
            is_stored = change["key"] == "lfsFile"
            content = self.hub.store[value["oid"]] if is_stored else base64.b64decode(value["content"], validate=True)
            if is_large(value["path"], len(content)) != is_stored:
                raise Refusal(400, f"{value['path']} came in the wrong way")
            files[value["path"]] = content
        repository.branches[branch] = files
        repository.messages.append(header["value"]["summary"])
        commit = repository.commit_of(branch)
        return 200, {"commitOid": commit, "commitUrl": f"{self.hub.url}/{name}/commit/{commit}"}

    def resolve(self, name, branch, path):
        repository, branch = self.open(name, branch)
        content = repository.branches[branch].get(path)
        headers = {"X-Repo-Commit": repository.commit_of(branch)}
        if content is None:
            return 404, {}, headers | {"X-Error-Code": "EntryNotFound"}
        return 200, content, headers | {"ETag": f'"{hash_in_git(path, content)}"'}


ROUTES = {
    "GET /api/whoami-v2": Handler.whoami,
    "POST /api/repos/create": Handler.create,
    "POST /api/validate-yaml": lambda _: (200, {}),
    f"GET /api/models/{NAME}": Handler.describe,
    f"GET /api/models/{NAME}/revision/([^/]+)": Handler.describe,
    f"GET /api/models/{NAME}/tree/([^/]+)": Handler.tree,
    f"POST /api/models/{NAME}/branch/([^/]+)": Handler.branch,
    f"POST /api/models/{NAME}/preupload/([^/]+)": Handler.preupload,
    f"POST /api/models/{NAME}/commit/([^/]+)": Handler.commit,
    rf"POST /{NAME}\.git/info/lfs/objects/batch": Handler.batch,
    rf"POST /{NAME}\.git/info/lfs/objects/verify": Handler.verify,
    r"POST /complete/(\w+)": Handler.complete,
    f"GET /{NAME}/resolve/([^/]+)/(.+)": Handler.resolve,
}
STORE_ROUTES = {r"PUT /whole/(\w+)": Handler.put_whole, r"PUT /part/(\w+)/(\d+)": Handler.put_part}
