"""Folders of hourly files: the same predictions in every form, the speed of reading one, and the cost of following one.

    python -m bench.folders              everything, in about five minutes
    python -m bench.folders speed        some parts

The logs are simulated. `looks` reads /proc, so it needs Linux.
"""

import gzip
import io
import itertools
import random
import select
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import pyarrow.csv
import pyarrow.parquet

from bench.harness import log, onlinectr, run, table
from bench.live import cpu_seconds, has_learned
from bench.service import SIGNALS, lines, start, until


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
        """Compare the predictions made while learning, and then those of each model for its own form of the rows."""
        self.follow()
        results = set()
        for name in ("one.csv", "part.csv.gz", "part.parquet", "followed"):
            command(*self.fit(name), *["--follow", "--idle-exit", 0] * (name == "followed"))
            frozen = command("predict", "--model", self.folder / f"{name}.model", self.folder / name)
            results.add(((self.folder / f"{name}.out").read_bytes(), frozen))
            assert len(results) == 1 and frozen, f"{name} gives other predictions"


def forms(folder: Path) -> None:
    FolderTrial(folder, hours=120, rows=2000, kills=50).check(lambda *words: run(onlinectr(*words)).stdout)
    print("240,000 rows in 120 files, 50 kills: the same predictions, byte for byte, in all four forms\n")


def speed(folder: Path) -> None:
    """Ten million rows in one gzip file, in 1,000 of them, and in 1,000 Hive partitions."""
    with log(10_000_000).open("rb") as file, gzip.open(folder / "one.gz", "wb", 1) as whole:
        whole.write(header := next(file))
        (folder / "flat").mkdir()
        for number in range(1000):
            whole.write(text := b"".join(itertools.islice(file, 10_000)))
            (folder / "flat" / f"{number}.gz").write_bytes(packed := gzip.compress(header + text, 1))
            put(folder / "hive", number, "part.gz", packed)
    commands = {name: onlinectr("fit", folder / name, "--learner", "ftrl") for name in ("one.gz", "flat", "hive")}
    commands["flat, followed"] = [*commands["flat"], "--follow", "--idle-exit", 0]
    rounds = [[run(command).seconds for command in commands.values()] for _ in range(3)]
    seconds = list(map(min, *rounds))
    results = [[name, f"{time:.2f}", f"{seconds[0] / time:.0%}"] for name, time in zip(commands, seconds, strict=True)]
    table(["10,000,000 rows", "seconds", "speed"], results)


def looks(folder: Path) -> None:
    """Following 10,000 files that have been learned, in one folder and in a folder each."""
    header, *rows = lines(101_000)
    results = []
    for name in ("flat", "hive"):
        (logs := folder / name).mkdir()

        def write(number: int, logs: Path = logs) -> None:
            text = header + b"".join(rows[10 * number : 10 * number + 10])
            put(logs, number, "part.csv", text) if logs.name == "hive" else (logs / f"{number}.csv").write_bytes(text)

        for number in range(10_000):
            write(number)
        words = "fit", logs, "--model", folder / f"{name}.model", "--bits", 12
        run(onlinectr(*words))
        restart = run(onlinectr(*words, "--follow", "--idle-exit", 0)).seconds
        with start(*words, "--follow", "--predictions", folder / "p.csv", stdout=subprocess.DEVNULL) as follower:
            time.sleep(restart + 2)
            before, delays = cpu_seconds(follower.pid), []
            time.sleep(20)
            share = (cpu_seconds(follower.pid) - before) / 20
            for number in range(10_000, 10_050):
                write(number)
                written = time.perf_counter()
                until(lambda number=number: has_learned(folder, rows[10 * number + 9]), step=0.001)
                delays.append(time.perf_counter() - written)
            follower.terminate()
        size = (folder / f"{name}.model").stat().st_size / 1e6
        results.append([name, f"{restart:.1f}", f"{share:.1%}", f"{1000 * sorted(delays)[25]:.0f}", f"{size:.1f}"])
    table(["10,000 files", "restart, s", "idle, share of a core", "median delay, ms", "model, MB"], results)


PARTS = {part.__name__: part for part in (forms, speed, looks)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        print(f"## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
