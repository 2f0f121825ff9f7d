"""The little of GitHub's REST API that the reporter needs."""

import http.client
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any


class ApiError(Exception):
    pass


class PassingError(ApiError):
    """The request may work later. If it was a write, it may also have worked already."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # Seconds, if the server says how many.


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would send the token to the new address, and turn a POST into a GET."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def error_of(request: str, response: urllib.error.HTTPError) -> ApiError:
    try:
        explanation = str(json.load(response)["message"])
    except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
        explanation = response.reason
    message = f"{request}: {response.code} {explanation}"
    after, reset = response.headers.get("Retry-After", ""), response.headers.get("X-RateLimit-Reset", "")
    wait = float(after) if after.isdecimal() else None
    if response.code >= 500:
        return PassingError(message, wait)
    if response.code in (403, 429):
        if wait is not None:
            return PassingError(message, wait)
        if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return PassingError(message, max(0, int(reset) - time.time()))
        if response.code == 429 or "rate limit" in explanation.lower():
            return PassingError(message, 60)  # What GitHub asks for when it names no time.
    if response.code in (401, 403, 404):
        message += "; GITHUB_TOKEN must be valid, and have `issues: write` in this repository"
    return ApiError(message)


class Issues:
    def __init__(self, api: str, repository: str, token: str) -> None:
        self.api = api.rstrip("/") + "/"
        self.url = f"{self.api}repos/{repository}/issues"
        self.headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "User-Agent": "burnish-playbooks",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    def open_issues(self) -> Iterator[dict[str, Any]]:
        """Oldest first. GitHub lists pull requests among them."""
        items = self._pages(f"{self.url}?state=open&sort=created&direction=asc&per_page=100")
        return (item for item in items if "pull_request" not in item)

    def comments(self, number: int) -> Iterator[dict[str, Any]]:
        return self._pages(f"{self.url}/{number}/comments?per_page=100")

    def create(self, title: str, body: str) -> int:
        return int(self._send(self.url, {"title": title, "body": body})[0]["number"])

    def comment(self, number: int, body: str) -> None:
        self._send(f"{self.url}/{number}/comments", {"body": body})

    def _pages(self, url: str) -> Iterator[dict[str, Any]]:
        while True:
            items, links = self._send(url)
            yield from items
            if not (link := re.search(r'<([^>]*)>;\s*rel="next"', links)):
                return
            url = link[1]
            if not url.startswith(self.api):
                raise ApiError(f"the next page, {url}, is outside {self.api}, so the token is not sent there")

    def _send(self, url: str, fields: dict[str, str] | None = None) -> tuple[Any, str]:
        """Returns the answer and its Link header."""
        request = urllib.request.Request(url, json.dumps(fields).encode() if fields else None, self.headers)
        name = f"{request.get_method()} {url}"
        try:
            with urllib.request.build_opener(NoRedirects).open(request, timeout=30) as response:
                return json.load(response), response.headers.get("Link", "")
        except urllib.error.HTTPError as response:
            raise error_of(name, response) from None
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise PassingError(f"{name}: {error}") from None
