"""The same simulated rows as one file, as Hive folders, and as a folder that is written while it is followed."""

import gzip
import io
import itertools
import random
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

from tests.simulators.service import SIGNALS, lines, start


def partition(hour: int) -> tuple[str, int]:
    return time.strftime("%Y-%m-%d", time.gmtime(1_709_251_200 + 3600 * hour)), hour % 24


def put(folder: Path, hour: int, name: str, content: bytes) -> Path:
    (path := folder / "dt={}/hour={}".format(*partition(hour)) / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content)
    return path


def encoded(text: bytes, name: str) -> bytes:
    if not name.endswith("parquet"):
        return gzip.compress(text, 1) if name.endswith("gz") else text
    strings = dict.fromkeys(text.partition(b"\n")[0].decode().split(","), pyarrow.string())
    rows = pyarrow.csv.read_csv(io.BytesIO(text), convert_options=pyarrow.csv.ConvertOptions(column_types=strings))
    pyarrow.parquet.write_table(rows, file := io.BytesIO())
    return file.getvalue()


class FolderTrial:
    """The same rows as one CSV, as Hive folders, and as a folder that is written while its follower is killed."""

    def __init__(self, folder: Path, hours: int, rows: int, kills: int, seed: int = 0) -> None:
        self.folder, self.kills, self.chance = folder, kills, random.Random(seed)
        header, *log = (
            b"%s,%s,%s" % (*cells[:2], cells[3]) for cells in (row.split(b",", 3) for row in lines(hours * rows))
        )
        self.texts = [header + b"".join(log[hour * rows : hour * rows + rows]) for hour in range(hours)]
        keys = (b"%s,%d," % (day.encode(), hour) for day, hour in map(partition, range(hours)) for _ in range(rows))
        (folder / "one.csv").write_bytes(b"dt,hour," + header + b"".join(map(bytes.__add__, keys, log)))
        for name, (hour, text) in itertools.product(("part.csv.gz", "part.parquet"), enumerate(self.texts)):
            put(folder / name, hour, name, encoded(text, name))
            put(folder / name, hour, "_SUCCESS", b"")

    def fit(self, name: str) -> list[object]:
        outputs = "--model", self.folder / f"{name}.model", "--predictions", self.folder / f"{name}.out"
        return ["fit", self.folder / name, "--bits", 16, "--no-guard", *outputs]

    def follow(self) -> None:
        """Files of each format are written in place, in pieces, a share of them during each run."""
        chance, pieces = self.chance, []
        for hour, text in enumerate(self.texts):
            content = encoded(text, name := chance.choice(("part.csv", "part.csv.gz", "part.parquet")))
            cuts = [0, *sorted(chance.randrange(len(content)) for _ in range(3)), len(content)]
            pieces += [(hour, name, content[start:stop]) for start, stop in itertools.pairwise(cuts)]
        (folder := self.folder / "followed").mkdir()
        command = [*self.fit("followed"), "--follow", "--checkpoint-every", 0.05, "--status-every", 0, "--json"]
        for first, last in itertools.pairwise(len(pieces) * kill // self.kills for kill in range(self.kills + 1)):
            with start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as follower:
                select.select([follower.stdout], [], [], 3 if first and chance.random() < 0.9 else 0)
                for hour, name, piece in pieces[first:last]:
                    put(folder, hour, name, piece)
                    time.sleep(chance.uniform(0, 0.06))
                follower.send_signal(chance.choice(SIGNALS))
                errors = follower.communicate()[1].decode()
            assert "error:" not in errors and "warning:" not in errors, errors

    def check(self, command: Callable[..., str]) -> None:
        """A folder's rows have the hour in their time. The one file's have only the date, which is all one to FTRL."""
        self.follow()
        self.compare(command, ("part.csv.gz", "part.parquet", "followed"))
        self.compare(command, ("one.csv", "part.csv.gz"), "--learner", "ftrl", "--overwrite")

    def compare(self, command: Callable[..., str], names: tuple[str, ...], *options: str) -> None:
        """Compare the predictions made while learning, and then those of each model for its own form of the rows."""
        results = set()
        for name in names:
            command(*self.fit(name), *options, *["--follow", "--idle-exit", 0] * (name == "followed"))
            frozen = command("predict", "--model", self.folder / f"{name}.model", self.folder / name)
            results.add(((self.folder / f"{name}.out").read_bytes(), frozen))
            assert len(results) == 1 and frozen, f"{name} gives other predictions"
