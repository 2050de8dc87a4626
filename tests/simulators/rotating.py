"""A log that is rotated in a way drawn at random, and a check that its follower learned each row exactly once."""

import bz2
import contextlib
import gzip
import logging
import lzma
import os
import random
import re
import shutil
import string
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

from onlinectr.options.config import Config
from onlinectr.training.live import follower, rotation, service
from tests.simulators.service import SIGNALS, start

HEADER = b"id,click,site,agent\n"
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lambda text: lzma.compress(text, preset=0)}
SHIFTED, RANDOM = "shifted", "random"  # as logrotate numbers its files, and names with nothing in common
NAMES = (
    *(SHIFTED, SHIFTED, RANDOM, RANDOM, "{stem}-{n}.log", "{stem}-%Y.%m.%d.log", "{stem}-%m-%d-%Y-1.log"),
    *("{stem}.log.%Y-%j", "{stem}-%Y-%m-%dT00-00-00.000-size.log", "{stem}_%d%b%y.log", "old_{stem}_{n}"),
    "archive/{stem}.log.%Y%m%d",
)
TARGETS = ("{stem}-%Y%m%d.log", "../{stem}/{n}.log", "%Y/%m/%d/{stem}.log", "../store/%Y-%m/{stem}.%d")


class RotatedLog:
    """A log's writer and whatever rotates it. Each row's id is the log's stem and a number."""

    def __init__(self, path: Path, scheme: int, seed: int) -> None:
        drawn, self.chance = random.Random(scheme), random.Random(seed)
        self.path, self.way = path, drawn.choice(("rename", "rename", "truncate", "link"))
        self.name = drawn.choice(TARGETS if self.way == "link" else NAMES)
        self.suffix = drawn.choice(("", *COMPRESSORS))
        self.delay, self.keeps_time, self.width = drawn.randrange(2), drawn.randrange(2), drawn.choice((0, 150))
        self.older: list[Path] = []
        self.rows, self.unwritten = 0, b""
        self.begin()

    def __str__(self) -> str:
        return f"{self.way} to {self.name}{self.suffix}"

    def next_name(self) -> Path:
        number, name = len(self.older) + 1, self.name
        if name == RANDOM:
            name = "".join(self.chance.choices(string.ascii_lowercase + "-_1", k=9))
        name = (datetime(2024, 12, 29) + timedelta(number)).strftime(name).format(stem=self.path.stem, n=number)
        (path := self.path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def begin(self) -> None:
        if self.way == "link":
            self.target, link = self.next_name(), self.path.with_name(".link")
            self.target.write_bytes(HEADER)
            link.symlink_to(self.target)
            link.replace(self.path)
        else:
            self.path.write_bytes(HEADER)

    def write(self, rows: int, whole: bool = False) -> None:
        """Unless `whole`, the last row may be left half written."""
        for self.rows in range(self.rows + 1, self.rows + rows + 1):  # noqa: B020
            click, site = self.chance.random() < 0.2, self.chance.randrange(9)
            self.unwritten += f"{self.path.stem}{self.rows},{click:d},s{site},{'x' * self.width}\n".encode()
        size = len(self.unwritten) - (0 if whole else self.chance.choice((0, 0, 1, 5)))
        with self.path.open("ab") as file:
            file.write(self.unwritten[:size])
        self.unwritten = self.unwritten[size:]

    def rotate(self) -> None:
        self.write(0, whole=True)
        if self.name == SHIFTED:
            for at, path in enumerate(self.older):
                name = re.sub(r"\.\d+", f".{len(self.older) - at + 1}", path.name)
                self.older[at] = path.rename(path.with_name(name))
        if self.way == "link":
            self.older.append(self.target)
        else:
            name = self.path.with_name(f"{self.path.name}.1") if self.name == SHIFTED else self.next_name()
            (shutil.copyfile if self.way == "truncate" else os.rename)(self.path, name)
            self.older.append(name)
        self.begin()
        if self.suffix and len(self.older) > self.delay:
            plain = self.older[-1 - self.delay]
            self.older[-1 - self.delay] = packed = plain.with_name(plain.name + self.suffix)
            packed.write_bytes(COMPRESSORS[self.suffix](plain.read_bytes()))
            if self.keeps_time:
                shutil.copystat(plain, packed)
            plain.unlink()


class Killed(BaseException):
    """Ends a run with no last checkpoint."""


class Trial:
    """The log `a.log`, beside another with the same header that is rotated too, and beside the follower's outputs."""

    def __init__(self, folder: Path, seed: int) -> None:
        (folder := folder / "logs").mkdir(parents=True)
        self.chance, self.log = random.Random(seed), RotatedLog(folder / "a.log", seed, seed)
        other = folder / self.chance.choice(("b.log", "a-eu.log", "a2.log", "aa.log"))
        self.other = RotatedLog(other, seed if self.log.name != RANDOM else 0, seed + 1)
        self.predictions, self.messages, self.rotations = folder / "a.csv", [], 0
        self.options = {"model": folder / "a.model", "predictions": self.predictions, "rejects": folder / "a.log.bad"}
        self.options |= {"learner": "ftrl", "bits": 8, "recent_rows": 10}
        self.log.write(30)
        self.other.write(30)

    def act(self) -> None:
        if self.chance.random() < 0.25:
            self.rotations += 1
            for log in self.chance.sample((self.log, self.other), 2):
                log.rotate()
            time.sleep(0.005)  # a file's time is that of the kernel's last tick
        for log in (self.log, self.other):
            log.write(self.chance.choice((0, 1, 3, 40, 1000)))

    def follow(self, steps: int | None = None, killed: bool = False) -> None:
        """A run in this process. The logs change between its steps; without `steps`, it runs until it has caught up."""
        left = iter(range(steps or 0))

        def stopped() -> bool:
            if steps is not None and next(left, None) is None:
                if killed:
                    raise Killed
                return True
            if steps and self.chance.random() < 0.5:
                self.act()
            return False

        options = {"checkpoint_every": self.chance.choice((0, 0.01, 60)), "idle_exit": None if steps else 0}
        with contextlib.suppress(Killed):
            config = Config.parse(self.options | options | {"follow": True, "guard": False})
            service.follow([str(self.log.path)], config, stopped, lambda _: None)

    @contextlib.contextmanager
    def without_waits(self) -> Iterator[None]:
        handler, logger = logging.Handler(logging.WARNING), logging.getLogger("onlinectr")
        handler.emit = lambda record: self.messages.append(record.getMessage())
        logger.addHandler(handler)
        with (
            mock.patch.object(rotation, "LONGEST_GRACE", 0),
            mock.patch.object(follower, "SCAN_SECONDS", 0),
            mock.patch.object(service, "POLL_SECONDS", 0),
        ):
            yield
        logger.removeHandler(handler)

    def run(self, runs: int) -> None:
        with self.without_waits():
            self.follow()
            for _ in range(runs):
                for _ in range(self.chance.choice((0, 3, 10))):
                    self.act()
                self.follow(self.chance.randrange(1, 10), killed=self.chance.random() < 0.5)
            self.finish()

    def run_processes(self, runs: int) -> None:
        """The same with real processes and signals, so that the logs also change in the middle of the steps."""
        with self.without_waits():
            self.follow()
        words = [word for name, value in self.options.items() for word in (f"--{name.replace('_', '-')}", value)]
        words += ["--follow", self.log.path, "--no-guard", "--checkpoint-every", 0.05]
        for _ in range(runs):
            with start("fit", *words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
                end = time.monotonic() + self.chance.uniform(0.5, 3)
                while time.monotonic() < end:
                    self.act()
                    time.sleep(self.chance.uniform(0, 0.15))
                process.send_signal(self.chance.choice(SIGNALS))
                self.messages += process.communicate()[1].splitlines()
        with self.without_waits():
            self.finish()

    def finish(self) -> None:
        self.log.write(0, whole=True)
        self.follow()

    def check(self) -> int:
        """Returns the number of rows that were lost. Each must be in a file that was reported, with its size."""
        learned = Counter(line.split(",")[0] for line in self.predictions.read_text().splitlines()[1:])
        written = {f"a{number}" for number in range(1, self.log.rows + 1)}
        assert not [message for message in self.messages if "error" in message], self.messages
        assert learned.keys() <= written, f"{self.log}: learned {sorted(learned.keys() - written)[:3]}"
        assert max(learned.values()) == 1, f"{self.log}: learned {learned.most_common(3)}"
        lost = written - learned.keys()
        assert not lost or self.log.name == RANDOM, f"{self.log}: lost {len(lost)} rows; {self.messages}"
        reported = set()
        for path in self.log.older if lost else ():
            text = {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(path.suffix, mock.Mock(open=open)).open(path, "rb")
            with text:
                lines = text.read().decode().splitlines()
            name, size = path.name.removesuffix(self.log.suffix), f"({len(lines):,} lines)"
            if any(name in message and size in message for message in self.messages):
                reported.update(line.split(",")[0] for line in lines)
        assert lost <= reported, f"{self.log}: {len(lost - reported)} rows were lost without a word"
        return len(lost)
