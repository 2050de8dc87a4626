"""uvicorn's HTTP/1.1, with what it lacks: limits on a request's headers and time, and a way to decline an upgrade."""

import asyncio
import time
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADERS = 1 << 16  # bytes
REQUEST_SECONDS = 10  # for a request to arrive whole, and for a new connection to begin its first
IDLE_SECONDS = 900  # longer than clients' pools and load balancers wait, so that it is they who close a connection


class LimitedProtocol(HttpToolsProtocol):
    """A connection always has a deadline, and is closed once that has passed."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.headers_size = 0
        self.receiving = False  # whether a request has begun, and not yet ended
        self.upgrading = False
        self.expires = time.monotonic() + REQUEST_SECONDS
        self.check_deadline()

    def connection_lost(self, error: Exception | None) -> None:
        self.timer.cancel()
        super().connection_lost(error)

    def check_deadline(self) -> None:
        """Moving a timer for each request would be slow. No new deadline comes sooner than the next check."""
        left = self.expires - time.monotonic()
        if left > 0:
            self.timer = self.loop.call_later(min(left, REQUEST_SECONDS), self.check_deadline)
            return
        answered = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if self.receiving and not answered:
            self.transport.write(timeout_response())
        self.transport.close()
        self.timer = self.loop.call_later(1, self.transport.abort)  # closing waits for the client to read

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self.headers_size += len(data)
        try:
            self.parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP/1.1.")
            return
        if self.headers_size > MAX_HEADERS:
            self.send_400_response(f"The headers are longer than the limit of {MAX_HEADERS >> 10} KiB.")

    def parse(self, data: bytes) -> None:
        """Java and `curl --http2` offer an upgrade to HTTP/2, and the parser then skips the request's body.

        So such a request is parsed again, without its Upgrade header.
        """
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                head = self.head_without_upgrade() if self.upgrading else b""
                data = head + data[upgrade.args[0] :]
                self.parser: Any = httptools.HttpRequestParser(self)

    def head_without_upgrade(self) -> bytes:
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())]
        lines += [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def on_message_begin(self) -> None:
        self.receiving = True
        self.expires = time.monotonic() + REQUEST_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.upgrading = self.parser.should_upgrade() and b"upgrade" in dict(self.headers)
        if not self.upgrading:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.headers_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.headers_size = 0
        self.receiving = False
        self.expires = time.monotonic() + IDLE_SECONDS
        if not self.upgrading:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """uvicorn would set a timer for the idle connection, which has its deadline already."""
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:
            self.flow.resume_reading()


def timeout_response() -> bytes:
    body = orjson.dumps({"error": f"the request took longer to arrive than the limit of {REQUEST_SECONDS} seconds"})
    head = b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/json\r\nconnection: close\r\n"
    return head + b"content-length: %d\r\n\r\n%s" % (len(body), body)
