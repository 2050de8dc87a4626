"""Following a live log: exactness under kills, speed, delay, idle cost, leaks, the guard and forgetting.

    python -m bench.live                 everything, in about ten minutes
    python -m bench.live delay idle      some parts

The logs are simulated. `idle` and `rotations` read /proc, so they need Linux.
"""

import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from bench.harness import log, log_loss, onlinectr, run, table
from tests.simulators.rotating import Trial
from tests.simulators.service import START, Ordeal, TwoLogs, Writer, lines, start, until, without_clicks


@contextlib.contextmanager
def following(folder: Path, header: bytes, rows: list[bytes], *options: object) -> Iterator[tuple[Writer, int]]:
    """A writer, and the process id of a follower that has caught up with `rows`."""
    writer = Writer(folder / "live.log", header, keep=4)
    writer.write(b"".join(rows))
    words = "fit", "--follow", writer.path, "--model", folder / "model", "--predictions", folder / "p.csv", *options
    with start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as follower:
        try:
            until(lambda: has_learned(folder, rows[-1]))
            yield writer, follower.pid
        finally:
            follower.terminate()


def has_learned(folder: Path, row: bytes) -> bool:
    with contextlib.suppress(OSError), (folder / "p.csv").open("rb") as file:
        file.seek(-64, os.SEEK_END)
        return row.split(b",")[0] in file.read()
    return False


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def kills(folder: Path, count: int, joined: bool = False, **_: int) -> None:
    ordeal = Ordeal(folder, rows=1000 * count, kills=count, joined=joined)
    ordeal.run()
    assert ordeal.agrees(), "the followed model differs from that of one fit"
    print(f"{count} kills, {ordeal.rotations} rotations, {len(ordeal.log) - 1:,} rows: byte for byte as one fit\n")


def joined_kills(folder: Path, count: int, **_: int) -> None:
    kills(folder, count, joined=True)


def schemes(folder: Path, **_: int) -> None:
    """Many ways of rotating with a follower in this process, and then some with real processes and signals."""
    results = []
    for name, seeds, runs in (("run", range(300), 6), ("run_processes", range(300, 312), 6)):
        totals = Counter()
        for seed in seeds:
            getattr(trial := Trial(folder / str(seed), seed), name)(runs)
            totals += {"rotations": trial.rotations, "rows": trial.log.rows, "lost": trial.check()}
            shutil.rmtree(folder / str(seed))
        results.append([len(seeds), len(seeds) * runs, *(f"{totals[key]:,}" for key in ("rotations", "rows", "lost"))])
    table(["logs", "stops and kills", "rotations", "rows", "reported as not learned"], results)


def rollback(folder: Path, **_: int) -> None:
    """Click spam triples the rate of 30,000 rows, and 10,000 more pass before anyone rolls the service back."""
    results = [[seed, *(f"{one:.3f}" for one in rolled_back(folder / str(seed), seed))] for seed in range(5)]
    table(["seed", "no spam", "the stretch left out", "spam", "rolled back"], results)


def rolled_back(folder: Path, seed: int) -> list[float]:
    """Calibrations on 60,000 later rows."""
    folder.mkdir()
    header, *rows = TwoLogs(lines(300_000, rate=0.05, seed=seed), wait=0).labelled
    chance, stretch = random.Random(0), slice(200_000, 230_000)
    spam = [row.replace(b",0,", b",1,", row.split(b",")[1] == b"0" and chance.random() < 0.1) for row in rows[stretch]]
    (folder / "later.csv").write_bytes(header + b"".join(rows[240_000:]))
    writer, model = Writer(folder / "live.log", header), folder / "model"
    follow = onlinectr("fit", "--follow", writer.path, "--model", model, "--keep-checkpoints", 9, "--idle-exit", 0)

    def calibration(path: Path) -> float:
        output = run(onlinectr("eval", "--model", path, folder / "later.csv", "--json")).stdout
        return json.loads(output)["holdout"]["calibration"]

    for part in (rows[:190_000], rows[190_000:200_000] + spam, rows[230_000:240_000]):
        writer.rotate()
        writer.write(b"".join(part))
        run(follow)
    results = []
    for clean in rows[:240_000], rows[: stretch.start] + rows[stretch.stop : 240_000]:
        (folder / "clean.csv").write_bytes(header + b"".join(clean))
        run(onlinectr("fit", folder / "clean.csv", "--model", folder / "clean", "--overwrite"))
        results.append(calibration(folder / "clean"))
    results.append(calibration(model))
    shutil.copyfile(min(Path(f"{model}.checkpoints").iterdir()), model)
    times = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START + row)) for row in (stretch.start, stretch.stop))
    run([*follow, "--skip", "..".join(times)])
    return [*results, calibration(model)]


def backlog(folder: Path, rows: int, **_: int) -> None:
    """A backlog ends before its first checkpoint is due, so one more run makes one every second."""
    path, results = log(rows), []
    for learner in (("--learner", "ftrl"), ()):
        plain = onlinectr("fit", path, "--model", folder / "model", "--overwrite", "--json", *learner)
        follow = [*plain, "--follow", "--idle-exit", 0]
        pairs = [(run(plain), run(follow)) for _ in range(3)]
        fitted, followed = (min(runs) for runs in zip(*pairs, strict=True))
        figures = f"{fitted.seconds:.2f}", f"{followed.seconds:.2f}", f"{fitted.seconds / followed.seconds:.0%}"
        saving = run([*follow, "--checkpoint-every", 1])
        *statuses, _last = map(json.loads, saving.stdout.splitlines())  # no row waits for the last checkpoint
        pause = max(status["timing"]["checkpoint_seconds"] or 0 for status in statuses)
        checkpoints = f"{1000 * pause:.0f}", f"{saving.mib:.0f}"
        results.append([learner[-1] if learner else "default", *figures, f"{followed.mib:.0f}", *checkpoints])
    titles = "fit, s", "--follow, s", "speed", "MiB", "longest checkpoint, ms", "MiB with checkpoints"
    table([f"{rows:,} rows", *titles], results)


def delay(folder: Path, **_: int) -> None:
    header, *rows = lines(2300)
    delays, chance = [], random.Random(0)
    with following(folder, header, rows[:2000], "--checkpoint-every", 3600) as (writer, _):
        for row in rows[2000:]:
            time.sleep(chance.uniform(0, 0.05))
            written = time.perf_counter()
            writer.write(row)
            until(lambda row=row: has_learned(folder, row), step=0.001)
            delays.append(time.perf_counter() - written)
    figures = (f"{1000 * seconds:.0f}" for seconds in np.percentile(delays, [50, 99, 100]))
    table(["from written to learned", "median, ms", "99th percentile", "worst"], [[f"{len(delays)} rows", *figures]])


def idle(folder: Path, **_: int) -> None:
    header, *rows = lines(7000)
    with following(folder, header, rows[:2000]) as (writer, pid):
        time.sleep(1)
        before = cpu_seconds(pid)
        time.sleep(15)
        quiet = cpu_seconds(pid)
        for first in range(2000, 7000, 10):
            writer.write(b"".join(rows[first : first + 10]))
            time.sleep(0.01)
        shares = (quiet - before) / 15, (cpu_seconds(pid) - quiet) / 5
    table(["share of a core", "idle", "at 1,000 rows a second"], [["", *(f"{share:.2%}" for share in shares)]])


def rotations(folder: Path, **_: int) -> None:
    header, *rows = lines(202_000)
    results = []
    options = "--bits", 16, "--checkpoint-every", 1, "--recent-rows", 10_000
    with following(folder, header, rows[:2000], *options) as (writer, pid):
        for number in range(1, 101):
            writer.rotate()
            writer.write(b"".join(rows[2000 * number : 2000 * number + 2000]))
            until(lambda number=number: has_learned(folder, rows[2000 * number + 1999]))
            if number in (10, 25, 50, 75, 100):
                time.sleep(0.2)
                mib = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
                results.append([number, f"{mib:.1f}", len(os.listdir(f"/proc/{pid}/fd"))])
    assert len((folder / "p.csv").read_bytes().splitlines()) == 1 + len(rows)
    table(["rotations", "MiB", "open files"], results)


def predicted(folder: Path, log: list[bytes], *options: object) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and the predictions from before each row was learned: NaN for a skipped one."""
    (folder / "log.csv").write_bytes(b"".join(log))
    run(onlinectr("fit", folder / "log.csv", "--predictions", folder / "p.csv", *options))
    written = (folder / "p.csv").read_bytes().splitlines()[1:]
    labels = np.array([row.split(b",", 2)[1] == b"1" for row in log[1:]])
    return labels, np.array([float(line.split(b",")[1] or "nan") for line in written])


def dead_feed(folder: Path, **_: int) -> None:
    """Chance alone moves calibration by about 2% over 2,500 clicks, and by 4% over 500, as the healthy feed shows."""
    results = []
    for rate, size, after in ((0.17, 20_000, 5000), (0.17, 200_000, 15_000), (0.005, 2_000_000, 500_000)):
        header, *rows = lines(size, rate)
        dead = slice(size * 6 // 10, size * 7 // 10)
        broken = [header, *rows[: dead.start], *without_clicks(rows[dead]), *rows[dead.stop :]]
        for name, whole, options in (
            ("healthy", [header, *rows], ["--guard"]),
            ("dead, no guard", broken, []),
            ("dead, guard", broken, ["--guard"]),
        ):
            labels, probabilities = predicted(folder, whole, *options)
            scored = dead.stop + np.flatnonzero(~np.isnan(probabilities[dead.stop :]))
            spans = scored[: after // 5], scored[:after]
            calibrations = (f"{probabilities[span].sum() / labels[span].sum():.3f}" for span in spans)
            loss = log_loss(labels[spans[1]], probabilities[spans[1]])
            results.append([f"{rate:.1%}", name, f"{np.isnan(probabilities).sum():,}", *calibrations, f"{loss:.5f}"])
    table(["clicks", "feed", "skipped", "calibration, first fifth", "on the next rows", "log loss"], results)


def step_change(folder: Path, **_: int) -> None:
    """After a million rows, what each value says about clicks changes at once."""
    header, *rows = lines(1_400_000)
    before, changed = rows[:1_000_000], traded(rows[1_000_000:])
    edges, results = [0, 25_000, 50_000, 100_000, 200_000, 400_000], []
    for learner in ("ftrl", "adpredictor", None):
        for half_life in (None, 100_000):
            options = ["--learner", learner] * bool(learner) + ["--half-life", half_life] * bool(half_life)
            labels, probabilities = predicted(folder, [header, *before, *changed], *options)
            spans = [slice(len(before) + a, len(before) + b) for a, b in [(-100_000, 0), *itertools.pairwise(edges)]]
            losses = (f"{log_loss(labels[span], probabilities[span]):.4f}" for span in spans)
            results.append([learner or "default", half_life or "none", *losses])
    table(["log loss", "half-life", "before", *(f"to {edge:,}" for edge in edges[1:])], results)


def traded(rows: list[bytes]) -> list[bytes]:
    """The rows after each column's values have traded names, two by two from the commonest down."""
    columns = list(zip(*(row.rstrip().split(b",") for row in rows), strict=True))
    for at in range(3, len(columns)):
        values = [value for value, _ in Counter(columns[at]).most_common()]
        names = dict(zip(values[::2], values[1::2], strict=False)) | dict(zip(values[1::2], values[::2], strict=False))
        columns[at] = tuple(map(names.get, columns[at], columns[at]))
    return [b",".join(cells) + b"\n" for cells in zip(*columns, strict=True)]


PARTS = {
    part.__name__: part
    for part in (kills, joined_kills, schemes, rollback, backlog, delay, idle, rotations, dead_feed, step_change)
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--kills", "count", default=200, help="How often the follower is killed.")
@click.option("--rows", default=40_000_000, help="The rows of the backlog.")
def main(parts: tuple[str, ...], count: int, rows: int) -> None:
    for name in parts or PARTS:
        print(f"## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), count=count, rows=rows)


if __name__ == "__main__":
    main()
