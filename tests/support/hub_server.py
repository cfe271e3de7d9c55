"""A stand-in for the Hugging Face Hub on 127.0.0.1, with a second origin for the large files."""

import functools
import hashlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" + "1" * 34
SLICE_BYTES = 1 << 18
ROUTE = re.compile(r"/(?:api/models/)?([^/]+/[^/]+)/(revision|tree|resolve|bytes)/([^/]+)/?(.*)")


@dataclass
class Exchange:
    """A request and the answer that it is about to get, which a test may change."""

    kind: str  # revision, tree, resolve, or bytes at the second origin
    name: str  # of the file
    target: str
    asked: dict[str, str]  # the request's headers, in lower case
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    file: Path | None = None  # whose `span` is the body
    span: range = range(0)
    cut_at: int | None = None  # the connection is closed after this many bytes
    stalls: bool = False  # it is left open and silent instead

    def refuse(self, status: int, **headers: str) -> None:
        self.status, self.body, self.file, self.span = status, b"", None, range(0)
        self.headers = {key.replace("_", "-"): value for key, value in headers.items()}


@functools.cache
def _digest(path: Path, _modified: int) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(SLICE_BYTES):
            state.update(block)
    return state.hexdigest()


def digest(path: Path) -> str:
    return _digest(path, path.stat().st_mtime_ns)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    hub: "Hub"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        hub = self.server.hub
        exchange = hub.answer(self.path, {k.lower(): v for k, v in self.headers.items()})
        size = len(exchange.span or exchange.body)
        self.send_response(exchange.status)
        for key, value in ({"Content-Length": str(size)} | exchange.headers).items():
            if value:
                self.send_header(key, value)
        self.end_headers()
        count = size if exchange.cut_at is None else min(size, exchange.cut_at)
        if exchange.file:
            self._send_file(exchange.file, exchange.span[:count], hub.bytes_per_second)
        else:
            self.wfile.write(exchange.body[:count])
        if exchange.stalls:
            hub.closing.wait()
        self.close_connection = exchange.cut_at is not None

    def _send_file(self, path: Path, span: range, rate: float) -> None:
        start = time.monotonic()
        with path.open("rb") as file:
            for done in range(0, len(span), SLICE_BYTES):
                part = span[done : done + SLICE_BYTES]
                if rate:
                    time.sleep(max(0, start + (done + len(part)) / rate - time.monotonic()))
                self.connection.sendfile(file, part.start, len(part))


class Hub:
    def __init__(self, repositories: dict[str, Path], bytes_per_second: float = 0) -> None:
        self.repositories = repositories
        self.bytes_per_second = bytes_per_second  # of each connection
        self.revisions = {"main": COMMIT}
        self.page_size, self.honours_ranges = 1000, True
        self.meddle: Callable[[Exchange], object] = lambda _: None
        self.log: list[Exchange] = []
        self.closing = threading.Event()
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.second_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self) -> None:
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def variables(self, home: Path) -> dict[str, str]:
        """With these, a client reaches nothing else, and has none of the user's settings."""
        own = re.compile("HF_|HUGGING|TRANSFORMERS_OFFLINE|.*_proxy", re.IGNORECASE)
        cleared = {key: "" for key in os.environ if own.match(key)}
        return cleared | {"HF_ENDPOINT": self.url, "HF_HOME": str(home)}

    def spans(self, name: str) -> list[range]:
        """The parts of a file that were sent, in the file's order."""
        sent = (e.span[: e.cut_at] for e in self.log if e.file and e.name == name)
        return sorted(filter(None, sent), key=lambda span: span.start)

    def answer(self, target: str, asked: dict[str, str]) -> Exchange:
        address = urlsplit(target)
        route = ROUTE.fullmatch(address.path)
        assert route, target
        repository, kind, revision, name = map(unquote, route.groups())
        exchange = Exchange(kind, name, target, asked)
        commit = self.revisions.get(revision, revision)
        if repository not in self.repositories:
            exchange.refuse(401, X_Error_Code="RepoNotFound")
        elif commit not in self.revisions.values():
            exchange.refuse(404, X_Error_Code="RevisionNotFound")
        elif kind == "revision":
            exchange.body = json.dumps({"sha": commit}).encode()
        elif kind == "tree":
            first = int(parse_qs(address.query).get("cursor", ["0"])[0])
            self._list(exchange, self.repositories[repository], first)
        elif kind == "resolve":
            self._redirect(exchange, repository, commit)
        else:
            self._serve(exchange, self.repositories[repository] / name)
        self.meddle(exchange)
        self.log.append(exchange)
        return exchange

    def _list(self, exchange: Exchange, folder: Path, first: int) -> None:
        def describe(path: Path) -> dict[str, object]:
            entry = {"type": "directory", "path": str(path.relative_to(folder)), "size": 0}
            if path.is_dir():
                return entry
            size = path.stat().st_size
            return entry | {
                "type": "file",
                "size": size,
                "lfs": {"oid": digest(path), "size": size},
            }

        paths, end = sorted(folder.rglob("*")), first + self.page_size
        exchange.body = json.dumps([describe(path) for path in paths[first:end]]).encode()
        if end < len(paths):
            page = f"{self.url}{urlsplit(exchange.target).path}?recursive=true&cursor={end}"
            exchange.headers["Link"] = f'<{page}>; rel="next"'

    def _redirect(self, exchange: Exchange, repository: str, commit: str) -> None:
        """As on the Hub, a small file's address is relative."""
        origin = "" if exchange.name.endswith(".json") else self.second_url
        exchange.refuse(
            302,
            Location=f"{origin}/{repository}/bytes/{commit}/{quote(exchange.name)}?signed=secret",
            X_Repo_Commit=commit,
            X_Linked_Etag=f'"{digest(self.repositories[repository] / exchange.name)}"',
        )

    def _serve(self, exchange: Exchange, path: Path) -> None:
        size = path.stat().st_size
        exchange.file, exchange.span = path, range(size)
        exchange.headers["ETag"] = '"the store\'s own"'
        if self.honours_ranges and "range" in exchange.asked:
            first, last = map(int, exchange.asked["range"].removeprefix("bytes=").split("-"))
            exchange.status, exchange.span = 206, exchange.span[first : last + 1]
            exchange.headers["Content-Range"] = f"bytes {first}-{exchange.span[-1]}/{size}"
