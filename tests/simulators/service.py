"""A live log's writer and a follower to kill, for the benchmarks and for the tests."""

import bisect
import gzip
import random
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.simulators.simulation import Simulation

COMMAND = [sys.executable, "-m", "onlinectr"]
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
START = 1_700_000_000


def lines(rows: int, rate: float = 0.17, seed: int = 0) -> list[bytes]:
    """A simulated log, its header first."""
    return b"".join(map(bytes, Simulation(rows, rate=rate, seed=seed).text())).splitlines(keepends=True)


def without_clicks(rows: Sequence[bytes]) -> list[bytes]:
    return [b"%s,0,%s" % tuple(row.split(b",", 2)[::2]) for row in rows]


class TwoLogs:
    """A labelled log, a row a second, taken apart into impressions and clicks that come within `wait` seconds."""

    def __init__(self, log: Sequence[bytes], wait: int, seed: int = 0) -> None:
        header, *rows = (row.split(b",", 3) for row in log)
        self.labelled = [b"id,click,time," + header[3]]
        self.impressions, clicks, chance = [b"id,time," + header[3]], [], random.Random(seed)
        for moment, (name, click, _, rest) in enumerate(rows, START):
            self.labelled.append(b"%s,%s,%d,%s" % (name, click, moment, rest))
            self.impressions.append(b"%s,%d,%s" % (name, moment, rest))
            if click == b"1":
                clicks.append((moment + chance.randint(0, wait), name))
        self.click_times = [moment for moment, _ in sorted(clicks)]
        self.clicks = [b"id,time\n", *(b"%s,%d\n" % (name, moment) for moment, name in sorted(clicks))]


class Writer:
    """Appends to a log, and rotates it by rename as logrotate does with `delaycompress`."""

    def __init__(self, path: Path, header: bytes, keep: int = 1000) -> None:
        self.path, self.header, self.keep, self.rotations = path, header, keep, 0
        self.write(header)

    def write(self, text: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(text)

    def older(self, number: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{number}{'.gz' * (number > 1)}")

    def rotate(self) -> None:
        self.older(self.keep).unlink(missing_ok=True)
        for number in range(min(self.rotations, self.keep - 1), 1, -1):
            self.older(number).rename(self.older(number + 1))
        if self.rotations:
            plain = self.older(1).rename(self.older(2).with_suffix(""))
            self.older(2).write_bytes(gzip.compress(plain.read_bytes(), 1))
            plain.unlink()
        self.path.rename(self.older(1))
        self.rotations += 1
        self.write(self.header)


def start(*words: object, **settings: object) -> subprocess.Popen:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # as does one under nohup
    return subprocess.Popen([*COMMAND, *map(str, words)], **settings)


def until(condition: Callable[[], object], seconds: float = 60, step: float = 0.01) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(step)


class Ordeal:
    """Writes logs in pieces that split rows, rotates them, and meanwhile kills their follower again and again."""

    def __init__(self, folder: Path, rows: int, kills: int, joined: bool, seed: int = 0) -> None:
        self.folder, self.kills, self.killed, self.seed = folder, kills, 0, seed
        self.log = lines(rows, seed=seed)
        dead = slice(rows // 2, rows * 6 // 10)
        self.log[dead] = without_clicks(self.log[dead])
        self.two = TwoLogs(self.log, wait=300, seed=seed) if joined else None
        self.rotations = 0

    def write(self) -> None:
        """The writer keeps pace with the kills, so that each falls somewhere in the middle of things."""
        chance, two = random.Random(self.seed), self.two
        header, *rows = two.impressions if two else self.log
        writer = Writer(self.folder / "live.log", header)
        clicks = two and Writer(self.folder / "clicks.log", two.clicks[0])
        done = clicks_done = 0
        while done < len(rows):
            until(lambda done=done: done <= len(rows) * (self.killed + 1) / self.kills, 600)
            stop = min(done + chance.randint(1, len(rows) // self.kills // 12), len(rows))
            pieces = [(writer, rows[done:stop])]
            if two:
                due = bisect.bisect_left(two.click_times, START + stop)
                pieces.insert(0, (clicks, two.clicks[1 + clicks_done : 1 + due]))
                clicks_done = due
            for one, piece in pieces:
                text = b"".join(piece)
                cut = chance.randint(0, len(text))
                one.write(text[:cut])
                time.sleep(chance.uniform(0, 0.08 / len(pieces)))
                one.write(text[cut:])
                if chance.random() < 0.015 + 0.3 / self.kills:
                    one.rotate()
                    self.rotations += 1
            done = stop

    def options(self, name: str, clicks: str) -> list[object]:
        join = ["--clicks", self.folder / clicks, "--join-on", "id", "--wait", "5m"] if self.two else []
        return ["--bits", 16, "--model", self.folder / name, "--predictions", self.folder / f"{name}.csv", *join]

    def run(self) -> None:
        chance, quiet = random.Random(self.seed + 1), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        whole = self.folder / "whole.csv"
        whole.write_bytes(b"".join(self.two.impressions if self.two else self.log))
        if self.two:
            (self.folder / "all_clicks.csv").write_bytes(b"".join(self.two.clicks))
        assert not start("fit", whole, "--guard", *self.options("once", "all_clicks.csv"), **quiet).wait()
        command = ["fit", "--follow", self.folder / "live.log", *self.options("followed", "clicks.log")]
        command += ["--checkpoint-every", 0.05, "--status-every", 0, "--json"]
        writer = threading.Thread(target=self.write, daemon=True)
        writer.start()
        for self.killed in range(self.kills):  # noqa: B020
            with start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
                if chance.random() < 0.85 and (self.folder / "followed").exists():
                    select.select([follower.stdout], [], [], 3)  # its first figures
                    time.sleep(chance.uniform(0, 0.4))
                else:
                    time.sleep(chance.uniform(0.2, 1.5))
                follower.send_signal(number := chance.choice(SIGNALS))
                errors = follower.communicate()[1].decode()
            assert "error:" not in errors and "lost" not in errors and "not learned" not in errors, (number, errors)
        self.killed = self.kills
        writer.join()
        last = start(*command, "--idle-exit", 0.3, **quiet)
        errors = last.communicate()[1]
        assert not last.returncode, errors

    def agrees(self) -> bool:
        """Whether the followed model predicts as the one of a single `fit` does, and predicted so as it learned."""
        answers = [
            subprocess.check_output([*COMMAND, "predict", "--model", self.folder / name, self.folder / "whole.csv"])
            for name in ("once", "followed")
        ]
        once, followed = ((self.folder / f"{name}.csv").read_bytes().splitlines() for name in ("once", "followed"))
        waiting = 301 if self.two else 0
        return answers[0] == answers[1] and followed == once[: len(once) - waiting]
