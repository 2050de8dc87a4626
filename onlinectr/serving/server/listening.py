"""Listening, workers and shutdown. All of HTTP is uvicorn's."""

import gc
import logging
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.process import BaseProcess

import uvicorn

from onlinectr.errors import OnlinectrError
from onlinectr.model.store import lock_of
from onlinectr.serving.scoring.reloading import POLL_SECONDS
from onlinectr.serving.server.app import App
from onlinectr.serving.server.counters import RequestCounts
from onlinectr.serving.server.protocol import IDLE_SECONDS, REQUEST_SECONDS, LimitedProtocol
from onlinectr.serving.server.scorers import load_scorer

log = logging.getLogger(__name__)

Stopped = Callable[[], bool]
BACKLOG = 2048
SWITCH_SECONDS = 0.00005  # the longest that a request waits for the GIL while a checkpoint is loaded


class Server(uvicorn.Server):
    stopped: Stopped

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self.stopped()


def serve(paths: Mapping[str, str], host: str, port: int, workers: int, stopped: Stopped) -> None:
    """Serve the models, given by name, until told to stop. Connections are refused until all of them are warm."""
    with bound_socket(host, port) as listener:
        for path in paths.values():
            await_first_checkpoint(path, stopped)
        if stopped():
            return
        app = App(load_scorer(paths, workers), RequestCounts(workers))
        listener.listen(BACKLOG)
        models = ", ".join(f"{name}={path}" if name else path for name, path in paths.items())
        address = f"[{host}]" if ":" in host else host
        log.info("serving %s on http://%s:%d", models, address, listener.getsockname()[1])
        if workers == 1:
            work(app, listener, stopped)
        else:
            supervise(app, listener, workers, stopped)


def await_first_checkpoint(path: str, stopped: Stopped) -> None:
    """A learner makes the model's lock file as it starts. Without one, a missing model is taken for a wrong path."""
    if os.path.exists(path) or not os.path.exists(lock_of(path)):
        return
    log.info("waiting for the first checkpoint of %s", path)
    while not os.path.exists(path) and not stopped():
        time.sleep(POLL_SECONDS)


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
        http=LimitedProtocol,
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
        timeout_graceful_shutdown=2 * REQUEST_SECONDS,  # after any unfinished request has timed out
    )
    server = Server(config)
    server.stopped = stopped
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # or a full collection, of all that numba has imported, would stall the requests
    for model in app.scorer.watched:
        model.watch()
    server.run([listener])


def supervise(app: App, listener: socket.socket, workers: int, stopped: Stopped) -> None:
    """Keep so many processes running. Each starts from this one's warm models, and then loads checkpoints for itself.

    This process loads them too, so that a worker that starts while a file is damaged has the newest good model.
    """
    parent = os.getpid()

    def count_as(worker: int | None) -> None:
        app.counts.count_as(worker)
        for model in app.scorer.watched:
            model.counts.count_as(worker)

    def worker(number: int) -> None:
        count_as(number)
        work(app, listener, lambda: stopped() or os.getppid() != parent)

    def start(number: int) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=worker, args=[number])
        process.start()
        return process

    count_as(None)
    processes = list(map(start, range(workers)))
    while not stopped():
        for model in app.scorer.watched:
            model.newest()
        for number, process in enumerate(processes):
            if not process.is_alive() and not stopped():
                log.warning("a worker ended with status %s; starting another", process.exitcode)
                processes[number] = start(number)
        time.sleep(POLL_SECONDS)
    listener.close()
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()
