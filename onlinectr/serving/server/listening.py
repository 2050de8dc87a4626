"""Listening, workers and shutdown. All of HTTP is uvicorn's."""

import contextlib
import functools
import gc
import logging
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from onlinectr.errors import OnlinectrError
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.serving.server.app import BODY_SECONDS, App
from onlinectr.serving.server.counters import Metrics
from onlinectr.serving.server.served import ServedModel

log = logging.getLogger(__name__)

Stopped = Callable[[], bool]
MAX_HEADERS = 1 << 16  # bytes
IDLE_SECONDS = 900  # longer than clients' pools and load balancers wait, so that it is they who close a connection
BACKLOG = 2048
SWITCH_SECONDS = 0.00005  # the longest that a request waits for the GIL while a checkpoint is loaded


class Protocol(HttpToolsProtocol):
    """uvicorn would buffer headers without limit."""

    headers_size = 0

    def data_received(self, data: bytes) -> None:
        self.headers_size += len(data)
        super().data_received(data)
        if self.headers_size > MAX_HEADERS:
            self.send_400_response(f"The headers are longer than the limit of {MAX_HEADERS >> 10} KiB.")

    def on_body(self, body: bytes) -> None:
        self.headers_size = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.headers_size = 0
        super().on_message_complete()


class Server(uvicorn.Server):
    stopped: Stopped

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self.stopped()


@contextlib.contextmanager
def listening(path: str, host: str, port: int, workers: int) -> Iterator[Callable[[Stopped], None]]:
    """Yields what serves until it is told to stop. Connections are refused until the model is warm."""
    with bound_socket(host, port) as listener:
        metrics = Metrics(workers)
        watched = WatchedModel(path, functools.partial(ServedModel, metrics))
        watched.on_failure = functools.partial(metrics.add_load, good=False)
        app = App(watched, metrics)

        def serve(stopped: Stopped) -> None:
            listener.listen(BACKLOG)
            name = f"[{host}]" if ":" in host else host
            log.info("serving %s on http://%s:%d", path, name, listener.getsockname()[1])
            if workers == 1:
                work(app, listener, stopped)
            else:
                supervise(app, listener, workers, stopped)

        yield serve


def bound_socket(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise OnlinectrError(f"can't listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    return listener


def work(app: App, listener: socket.socket, stopped: Stopped) -> None:
    config = uvicorn.Config(
        app,
        http=Protocol,
        loop="uvloop",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=BODY_SECONDS,
    )
    server = Server(config)
    server.stopped = stopped
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # or a full collection, of all that numba has imported, would stall the requests
    app.watched.watch()
    server.run([listener])


def supervise(app: App, listener: socket.socket, workers: int, stopped: Stopped) -> None:
    """Keep so many processes running. Each starts from this one's warm model, and then loads checkpoints for itself."""
    parent = os.getpid()

    def worker(number: int) -> None:
        app.metrics.count_as(number)
        app.watched.newest()
        work(app, listener, lambda: stopped() or os.getppid() != parent)

    def start(number: int) -> BaseProcess:
        (process := multiprocessing.get_context("fork").Process(target=worker, args=[number])).start()
        return process

    processes = list(map(start, range(workers)))
    while not stopped():
        for number, process in enumerate(processes):
            if not process.is_alive() and not stopped():
                log.warning("a worker ended with status %s; starting another", process.exitcode)
                processes[number] = start(number)
        time.sleep(0.2)
    listener.close()
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()
