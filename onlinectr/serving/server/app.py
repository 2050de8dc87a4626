"""The scorer's routes, as an ASGI application. Requests are scored on the event loop: a thread would cost more."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from onlinectr.errors import DataError
from onlinectr.logs.outputs.prometheus import exposition
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.serving.scoring.requests import MAX_BYTES, TooLarge, too_long
from onlinectr.serving.server.counters import Metrics
from onlinectr.serving.server.served import ServedModel
from onlinectr.support.wording import quoted

log = logging.getLogger(__name__)

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

BODY_SECONDS = 10
MAX_BUFFERED = 32 * MAX_BYTES  # of all the bodies that are still arriving
JSON, TEXT = [(b"content-type", b"application/json")], [(b"content-type", b"text/plain; version=0.0.4; charset=utf-8")]
Response = tuple[int, Headers, bytes]


class App:
    def __init__(self, watched: WatchedModel[ServedModel], metrics: Metrics) -> None:
        self.watched, self.metrics, self.buffered = watched, metrics, 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["path"] == "/predict":
            began = time.perf_counter()
            status, headers, body = await self.predict(scope, receive)
            self.metrics.add_request(status, time.perf_counter() - began)
        else:
            status, headers, body = self.report(scope["method"], scope["path"])
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def predict(self, scope: Message, receive: Receive) -> Response:
        if scope["method"] != "POST":
            return wrong_method("POST")
        try:
            for name, value in scope["headers"]:
                if name == b"content-length" and float(value) > MAX_BYTES:
                    raise too_long()
            message = await receive()
            body = await self.rest(message, receive) if message.get("more_body") else message.get("body", b"")
            return 200, JSON, self.watched.current.predict(body)
        except DataError as cause:
            return error(413 if isinstance(cause, TooLarge) else 400, str(cause))
        except TimeoutError:
            return error(408, f"the request's body took longer than the limit of {BODY_SECONDS} seconds")
        except MemoryError:
            return error(503, "the scorer has no memory to spare for this request")
        except Exception as cause:
            log.warning("a request met a fault in onlinectr itself (%r)", cause)
            return error(500, f"a fault in onlinectr itself ({type(cause).__name__})")

    async def rest(self, first: Message, receive: Receive) -> bytes:
        """A body that comes in pieces."""
        pieces, size, message = [], 0, first
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while True:
                    pieces.append(piece := message.get("body", b""))
                    size, self.buffered = size + len(piece), self.buffered + len(piece)
                    if size > MAX_BYTES:
                        raise too_long()
                    if self.buffered > MAX_BUFFERED:
                        raise MemoryError
                    if not message.get("more_body"):
                        return b"".join(pieces)
                    message = await receive()
        finally:
            self.buffered -= size

    def report(self, method: str, path: str) -> Response:
        model = self.watched.current
        if path not in ("/healthz", "/model", "/metrics"):
            return error(404, f"there is no {quoted(path)}: POST to /predict, or GET /healthz, /model or /metrics")
        if method not in ("GET", "HEAD"):
            return wrong_method("GET, HEAD")
        if path == "/metrics":
            return 200, TEXT, exposition([*self.metrics, *model], self.watched.path)
        return 200, JSON, orjson.dumps(model.describe() if path == "/model" else {"ready": True, "model": model.id})


def error(status: int, message: str) -> Response:
    return status, JSON, orjson.dumps({"error": message.encode(errors="backslashreplace").decode()})


def wrong_method(allowed: str) -> Response:
    status, headers, body = error(405, f"this path takes only {allowed}")
    return status, [*headers, (b"allow", allowed.encode())], body
