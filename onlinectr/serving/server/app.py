"""The scorer's routes, as an ASGI application. Requests are scored on the event loop: a thread would cost more."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from onlinectr.errors import DataError
from onlinectr.serving.scoring.request_form import MAX_BYTES, TooLarge, too_long
from onlinectr.serving.server.counters import RequestCounts
from onlinectr.serving.server.scorers import HttpScorer
from onlinectr.support.wording import quoted

log = logging.getLogger(__name__)

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]
Response = tuple[int, Headers, bytes]

MAX_BUFFERED = 32 * MAX_BYTES  # of all the bodies that are still arriving
COMPRESSIONS = b"gzip", b"x-gzip", b"deflate", b"br", b"zstd"  # some clients give a charset as the encoding
JSON = [(b"content-type", b"application/json")]
PROMETHEUS = [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")]


class App:
    def __init__(self, scorer: HttpScorer, counts: RequestCounts) -> None:
        self.scorer = scorer
        self.counts = counts
        self.buffered = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"] == "/predict":
            began = time.perf_counter()
            status, headers, body = await self.predict(scope, receive)
            self.counts.add(status, time.perf_counter() - began)
        else:
            status, headers, body = self.report(scope["method"], scope["path"])
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def predict(self, scope: Message, receive: Receive) -> Response:
        if scope["method"] != "POST":
            return wrong_method("POST")
        for name, value in scope["headers"]:
            if name == b"content-length" and float(value) > MAX_BYTES:
                return error(413, str(too_long()))
            if name == b"content-encoding" and value.lower() in COMPRESSIONS:
                message = f"the body has the Content-Encoding {quoted(value)}; send it uncompressed"
                return error(415, message, (b"accept-encoding", b"identity"))
        try:
            answer = self.scorer.predict(await self.read_body(receive))
            return 200, JSON, orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
        except DataError as cause:
            return error(413 if isinstance(cause, TooLarge) else 400, str(cause))
        except ConnectionError:
            return error(408, "")  # it is only counted: the client has gone, or `protocol.py` has answered
        except MemoryError:
            return error(503, "the scorer has no memory to spare for this request")
        except Exception as cause:
            log.warning("a request met a fault in onlinectr itself (%r)", cause)
            return error(500, f"a fault in onlinectr itself ({type(cause).__name__})")

    async def read_body(self, receive: Receive) -> bytes:
        pieces = []
        size = 0
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ConnectionError
                piece = message["body"]
                pieces.append(piece)
                size += len(piece)
                self.buffered += len(piece)
                if size > MAX_BYTES:
                    raise too_long()
                if not message["more_body"]:
                    return b"".join(pieces)
                if self.buffered > MAX_BUFFERED:
                    raise MemoryError
        finally:
            self.buffered -= size

    def report(self, method: str, path: str) -> Response:
        if path not in ("/healthz", "/model", "/metrics"):
            return error(404, f"there is no {quoted(path)}: POST to /predict, or GET /healthz, /model or /metrics")
        if method not in ("GET", "HEAD"):
            return wrong_method("GET, HEAD")
        if path == "/metrics":
            return 200, PROMETHEUS, self.scorer.metrics(self.counts)
        return 200, JSON, orjson.dumps(self.scorer.describe() if path == "/model" else self.scorer.health())


def error(status: int, message: str, *headers: tuple[bytes, bytes]) -> Response:
    return status, [*JSON, *headers], orjson.dumps({"error": message.encode(errors="backslashreplace").decode()})


def wrong_method(allowed: str) -> Response:
    return error(405, f"this path takes only {allowed}", (b"allow", allowed.encode()))
