"""The HTTP scorer over loopback, beside Vowpal Wabbit's Python binding on the same simulated rows.

python -m bench.serving [latency] [named] [load] [soak] [--rows 10000000] [--learner all] [--seconds 20]
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import vowpalwabbit

import onlinectr
from bench.harness import log, run, table
from bench.harness import onlinectr as command

CANDIDATES, REQUESTS = 200, 500  # different requests, so that the tables' slots aren't all in the cache
AD = ["banner_pos", *(f"C{n}" for n in range(14, 22))]
RELOAD_SECONDS = 3
TURNS = 10
PACE = 1000  # requests a second


def requests(count: int = CANDIDATES, **more: object) -> list[dict]:
    frame = pd.read_csv(log(CANDIDATES * REQUESTS)).drop(columns=["id", "click"])
    contexts, ads = frame.drop(columns=AD)[::CANDIDATES].to_dict("records"), frame[AD].to_dict("records")
    return [{"context": one, "candidates": ads[n * CANDIDATES :][:count], **more} for n, one in enumerate(contexts)]


def posted(body: bytes) -> bytes:
    return b"POST /predict HTTP/1.1\r\nHost: scorer\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Client:
    """Keeps its connection, and does next to no work of its own."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))

    def ask(self, request: bytes) -> tuple[int, bytes]:
        self.socket.sendall(request)
        head, _, body = self.socket.recv(1 << 16).partition(b"\r\n\r\n")
        size = int(re.search(rb"content-length: (\d+)", head)[1])
        if len(body) < size:
            body += self.socket.recv(size - len(body), socket.MSG_WAITALL)
        return int(head[9:12]), body


@contextlib.contextmanager
def serving(model: Path | str, *words: object) -> Iterator[tuple[int, int]]:
    """Yields the port and the process's id."""
    words = command("serve", "--model", model, "--port", 0, *words)
    with tempfile.NamedTemporaryFile() as err, subprocess.Popen(list(map(str, words)), stderr=err) as process:
        said = Path(err.name)
        try:
            while not (found := re.search(r"http://\S+:(\d+)\n", said.read_text())):
                assert process.poll() is None, said.read_text()
                time.sleep(0.1)
            time.sleep(0.5)
            yield int(found[1]), process.pid
        finally:
            process.terminate()


def replace(live: Path, checkpoint: Path) -> None:
    """As a learner does, but without the cost of writing."""
    os.link(checkpoint, draft := live.with_suffix(".draft"))
    draft.replace(live)
    draft.unlink(missing_ok=True)


@contextlib.contextmanager
def reloading(live: Path, checkpoints: Sequence[Path], seconds: float = RELOAD_SECONDS) -> Iterator[None]:
    def work() -> None:
        for checkpoint in itertools.cycle(checkpoints):
            replace(live, checkpoint)
            if done.wait(seconds):
                return

    done, thread = threading.Event(), threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def request_seconds(port: int, bodies: list[dict], seconds: float, pace: int | None = None) -> list[float]:
    """At a fixed `pace`, a request is timed from when it was due, so a stall counts against many."""
    client, times = Client(port), []
    texts, began = itertools.cycle([posted(orjson.dumps(body)) for body in bodies]), time.perf_counter()
    while (start := time.perf_counter()) < began + seconds:
        if pace:
            due = began + len(times) / pace
            time.sleep(max(due - start, 0))
            start = due if due < start else time.perf_counter()
        assert client.ask(next(texts))[0] == 200
        times.append(time.perf_counter() - start)
    return times


def timed(port: int, bodies: list[dict], seconds: float, pace: int | None = None) -> list[str]:
    """Microseconds."""
    median, *tail = np.percentile(request_seconds(port, bodies, seconds, pace), [50, 99, 99.9, 100]) * 1e6
    return [f"{value:,.0f}" for value in (median, *tail)] + [f"{tail[0] / median:.1f}"]


def wabbit_microseconds() -> float:
    """It is given each row as a finished line, and has learned the rows."""
    workspace = vowpalwabbit.Workspace("--ftrl --loss_function logistic --link logistic -b 22", quiet=True)
    with log(CANDIDATES * REQUESTS, form="vw").open() as file:
        lines = [line.rstrip() for line in file]
    for line in lines:
        workspace.learn(line)
    lines, times = [line[line.index("|") :] for line in lines], []
    for first in range(0, len(lines), CANDIDATES):
        began = time.perf_counter()
        list(map(workspace.predict, lines[first : first + CANDIDATES]))
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def latency(live: Path, checkpoints: Sequence[Path], seconds: float) -> None:
    bodies = requests()
    rows = [["Vowpal Wabbit's binding, in process", f"{wabbit_microseconds():,.0f}", "", "", "", ""]]
    with serving(live) as (port, _):
        rows.append(["200 candidates", *timed(port, bodies, seconds / 4)])
        rows.append(["200 candidates, exploring", *timed(port, requests(explore=True), seconds / 8)])
        rows.append(["1 candidate", *timed(port, requests(1), seconds / 8)])
        rows.append([f"200 candidates, {PACE:,} requests a second", *timed(port, bodies, seconds / 4, PACE)])
        with reloading(live, checkpoints):
            rows.append(["200 candidates, reloading", *timed(port, bodies, seconds)])
            rows.append([f"the same, {PACE:,} requests a second", *timed(port, bodies, seconds, PACE)])
        loads = re.search(rb'"loaded"} (\d+)', Client(port).ask(b"GET /metrics HTTP/1.1\r\n\r\n")[1])[1].decode()
    table(["microseconds", "median", "99%", "99.9%", "most", "99% over median"], rows)
    print(f"{loads} checkpoints of {live.stat().st_size / 2**20:.0f} MiB were loaded\n")


def named(live: Path, checkpoints: Sequence[Path], seconds: float) -> None:
    """One unnamed model, and two in each request. They take turns, so that a slow spell of the machine hits both."""
    bodies, medians = requests(), {"one": [], "two": []}
    with serving(live) as (one, _), serving(f"a={live}", "--model", f"b={checkpoints[0]}") as (two, _):
        for _ in range(TURNS):
            for port, own in zip((one, two), medians.values(), strict=True):
                own.append(statistics.median(request_seconds(port, bodies, seconds / 4 / TURNS)))
    one, two = (statistics.median(own) * 1e6 for own in medians.values())
    table(
        ["200 candidates: one model, µs", "two models, µs", "ratio"], [[f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}"]]
    )


def load(live: Path, checkpoints: Sequence[Path], seconds: float) -> None:
    script, rows = live.with_name("wrk.lua"), []
    bodies = ",".join(f'wrk.format("POST", nil, nil, [[{orjson.dumps(body).decode()}]])' for body in requests()[:100])
    script.write_text(
        f"function init() all, n = {{{bodies}}}, 0 end function request() n = n % #all + 1 return all[n] end"
    )
    for workers in 1, 2:
        with serving(live, "--workers", workers) as (port, _):
            out = run(
                ["wrk", "-t1", "-c16", f"-d{seconds / 2:.0f}", "-s", script, f"http://127.0.0.1:{port}/predict"]
            ).stdout
        assert "Non-2xx" not in out and "Socket errors" not in out, out
        rate = float(re.search(r"Requests/sec: *(\S+)", out)[1])
        rows.append([workers, f"{rate:,.0f}", f"{rate * CANDIDATES:,.0f}"])
    table(["workers", "requests a second", "candidates a second"], rows)


def spoiled(draw: random.Random, body: bytes) -> bytes:
    at = draw.randrange(len(body))
    if draw.random() < 0.002:
        return draw.choice([body * 400, b'{"candidates":[%s{}]}' % (b"{}," * 20_000)])
    return draw.choice([body[:at], body[:at] + draw.randbytes(3) + body[at + 1 :], b'{"context":{"a":' + b"[" * at])


def soak(live: Path, checkpoints: Sequence[Path], seconds: float) -> None:
    """Each good answer must be exactly that of the checkpoint that it names. Some checkpoints are damaged."""
    bodies, expected, draw = requests()[:100], {}, random.Random(0)
    onlinectr.fit(log(CANDIDATES * REQUESTS), learner="ftrl", ignore="C14").save(other := live.with_name("other"))
    (damaged := live.with_name("damaged")).write_bytes(live.read_bytes()[:-1000] + b"x" * 1000)
    for path in (*checkpoints, other):
        model = onlinectr.load(path)
        answers = [model.predict([body["context"] | ad for ad in body["candidates"]]) for body in bodies]
        expected[onlinectr.model.store.load_checkpoint(path).id] = answers
    texts, counts, memory = list(map(orjson.dumps, bodies)), collections.Counter[str](), []
    with serving(live) as (port, pid), reloading(live, [*checkpoints, damaged, other], 2):
        client, began = Client(port), time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            time.sleep(1 / PACE)
            n = draw.randrange(len(texts))
            status, body = client.ask(posted(texts[n]))
            answer = orjson.loads(body)
            right = status == 200 and np.array_equal(np.float32(answer["probabilities"]), expected[answer["model"]][n])
            counts[f"good, right, from {answer['model']}" if right else "good, FAILED"] += 1
            if draw.random() < 0.2:
                counts[f"spoiled, status {client.ask(posted(spoiled(draw, texts[n])))[0]}"] += 1
            if draw.random() < 0.002:
                with Client(port).socket as rude:
                    rude.sendall(posted(texts[n])[: draw.randrange(5000)])
                counts["abandoned"] += 1
            if elapsed > len(memory) / 4:
                memory.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256)
    table(["requests", "count"], sorted(counts.items()))
    parts = np.array_split(memory, 10)
    table(
        ["resident MiB, by tenth", *map(str, range(1, 11))],
        [[f.__name__, *(round(f(part)) for part in parts)] for f in (min, max)],
    )


def main() -> None:
    parts = {part.__name__: part for part in (latency, named, load, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["latency", "load"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--learner")
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        live, *checkpoints = (Path(folder, name) for name in ("live", "first", "second"))
        model = onlinectr.fit(log(given.rows), learner=given.learner)
        for path in checkpoints:
            model.learn(pd.read_csv(log(1000)))
            model.save(path)
        del model
        for name in given.parts:
            replace(live, checkpoints[1])
            parts[name](live, checkpoints, given.seconds)


if __name__ == "__main__":
    main()
