"""A followed log in a scratch folder, and what has been learned from it."""

import contextlib
import threading
from pathlib import Path

from onlinectr.options.config import Config
from onlinectr.training.live import service
from tests.simulators.service import lines, until

HEADER, *ROWS = lines(8000)


def rows(start, stop):
    return b"".join(ROWS[start:stop])


def ids(*spans):
    return [row.split(b",")[0] for start, stop in spans for row in ROWS[start:stop]]


def append(path, text):
    with open(path, "ab") as file:
        file.write(text)


def learned():
    path = Path("p.csv")
    return [line.split(b",")[0] for line in path.read_bytes().splitlines()[1:]] if path.exists() else []


def catch_up(cli, *more, log="live.log"):
    """One run, which ends once it has read what is there."""
    usual = "--model", "m", "--bits", 12, "--predictions", "p.csv", "--idle-exit", 0, "--json"
    result = cli("fit", "--follow", log, *usual, *more)
    assert result.status == 0, result.err
    return result._replace(out=result.out.splitlines()[-1])


@contextlib.contextmanager
def running(log="live.log", **more):
    """A follower on another thread. Gives the list of the figures that it shows."""
    stop, shown, ended = threading.Event(), [], []
    given = {"follow": True, "model": "m", "bits": 12, "predictions": "p.csv", "status_every": 0} | more
    thread = threading.Thread(
        target=lambda: ended.append(service.follow([log], Config.parse(given), stop.is_set, shown.append)),
        daemon=True,
    )
    thread.start()
    try:
        yield shown
    finally:
        stop.set()
        thread.join(60)
    assert ended, "the follower failed"


def wait_for(count):
    until(lambda: len(learned()) >= count)
