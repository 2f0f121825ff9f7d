"""A stand-in for the issues of GitHub's REST API, on a loopback port."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "example/burnish"
TOKEN = "mock-token-0123456789abcdef"


@dataclass
class Fault:
    """The answer to the next request with this method. A status of None hangs up instead."""

    method: str
    status: int | None
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    takes_effect: bool = False


class MockGitHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.links_to = self.url
        self.issues, self.comments, self.faults, self.requests = [], {}, [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, title="Another matter", body=None, **fields):
        issue = {"number": len(self.issues) + 1, "state": "open", "title": title, "body": body} | fields
        self.issues.append(issue)
        self.comments[issue["number"]] = []
        return issue

    def answer(self, method, path, query, fields):
        """Returns the status, the content and the headers."""
        # As on GitHub, links name the repository by its number.
        route = re.fullmatch(rf"/(?:repos/{REPOSITORY}|repositories/1)(/issues(?:/(\d+)/comments)?)", path)
        if not route or (route[2] and int(route[2]) not in self.comments):
            return 404, {"message": "Not Found"}, {}
        comments = self.comments[int(route[2])] if route[2] else None
        if method == "POST":
            if len(fields["body"]) > 65536 or len(fields.get("title", "")) > 256:
                return 422, {"message": "Validation Failed"}, {}
            if comments is None:
                return 201, self.add(**fields), {}
            comments.append(fields)
            return 201, fields, {}

        items = comments
        if comments is None:
            items = [issue for issue in self.issues if query.get("state", "open") in ("all", issue["state"])]
            items = items if query.get("direction") == "asc" else items[::-1]
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        last = -(-len(items) // size)
        links = ({"prev": page - 1} if page > 1 else {}) | ({"next": page + 1, "last": last} if page < last else {})
        header = ", ".join(
            f'<{self.links_to}/repositories/1{route[1]}?{urlencode(query | {"page": number})}>; rel="{relation}"'
            for relation, number in links.items()
        )
        return 200, items[(page - 1) * size : page * size], {"Link": header} if links else {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mock, url = self.server, urlsplit(self.path)
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        mock.requests.append(self.command)
        fault = mock.faults.pop(0) if mock.faults and mock.faults[0].method == self.command else None
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            fault = Fault(self.command, 401, "Bad credentials")
        if not fault or fault.takes_effect:
            status, content, headers = mock.answer(self.command, url.path, dict(parse_qsl(url.query)), fields)
        if fault:
            status, content, headers = fault.status, {"message": fault.message}, fault.headers
        if status is None:
            return
        body = b"<html>Bad Gateway</html>" if status == 502 else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
