"""Folders of hourly files: the same predictions in every form, the speed of reading one, and the cost of following one.

    python -m bench.folders              everything, in about five minutes
    python -m bench.folders speed        some parts

The logs are simulated. `looks` reads /proc, so it needs Linux.
"""

import gzip
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import click

from bench.harness import log, onlinectr, run, table
from bench.live import cpu_seconds, has_learned
from tests.simulators.folders import FolderTrial, put
from tests.simulators.service import lines, start, until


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
