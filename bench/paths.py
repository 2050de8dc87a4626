"""Every command, learner and way in, on three shapes of simulated log, beside the fastest peer for the job.

Times are of the whole process. Ways in and commands run `--learner ftrl`, and learners read a plain file. Vowpal Wabbit
gets its own format, written beforehand; datatable's Ftrl stands in where it reads the same input sooner.
"""

import shlex
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import polars
from xopen import xopen

from bench.harness import DATA, Command, log, measure, onlinectr, run, table, wabbit
from tests.simulators.shapes import SHAPES

SCRATCH = DATA / "scratch"
FTRL = "--learner", "ftrl"
LEARN = wabbit("--ftrl", "--quiet")
SLOWER = {"": 1, "adpredictor": 1, "sgd": 1, "constant": 1, "fm": 1, "ffm": 5, "deepfm": 5, "all": 1, "knn": 100}
FRAME = "import sys, onlinectr, polars; onlinectr.fit(polars.read_parquet(sys.argv[1]), learner='ftrl')"
DATATABLE = """
import sys, datatable, datatable.models
rows = datatable.fread(sys.argv[1])
label = "click" if "click" in rows.names else 0
labels = rows[:, label]
del rows[:, label]
datatable.models.Ftrl(nbins=2**22).fit(rows, labels)
"""


class Job(NamedTuple):
    name: str
    ours: Command
    peers: dict[str, Command]
    rows: int


def scanned(plain: Path) -> polars.LazyFrame:
    if plain.suffix != ".tsv":
        return polars.scan_csv(plain, infer_schema_length=10_000, schema_overrides={"id": polars.String})
    names = ["click", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    types = dict.fromkeys(names[:14], polars.Int64) | dict.fromkeys(names[14:], polars.String)
    return polars.scan_csv(plain, separator="\t", has_header=False, schema=types)


def converted(plain: Path, form: str) -> Path:
    """The log as gz, jsonl or parquet, written on first use."""
    path = plain.with_name(f"{plain.name}.as.{form}")
    if path.exists():
        return path
    draft = path.with_name(f"draft.{path.name}")
    if form == "gz":
        with xopen(draft, "wb") as out, plain.open("rb") as source:
            out.writelines(iter(lambda: source.read(1 << 20), b""))
    else:
        frame = scanned(plain)
        frame.sink_ndjson(draft) if form == "jsonl" else frame.sink_parquet(draft)
    return draft.replace(path)


def piped(path: Path, command: Command) -> Command:
    return ["sh", "-c", f'cat "$0" | {shlex.join(map(str, command))}', path]


def quietly(command: Command) -> Command:
    return ["sh", "-c", '"$@" > "$0"', SCRATCH / "out", *command]


def trained(shape: str, rows: int, model: Path) -> Command:
    """Save a model of ours and one of Vowpal Wabbit's, and give the command that tests with the latter."""
    rows, theirs = min(rows, 1_000_000), SCRATCH / "wabbit"
    SCRATCH.mkdir(parents=True, exist_ok=True)
    run(onlinectr("fit", log(rows, shape), *FTRL, "--model", model, "--overwrite"))
    run([*LEARN, "-d", log(rows, shape, "vw"), "-f", theirs])
    return [sys.executable, "-m", "vowpalwabbit", "--quiet", "-t", "-i", theirs]


def jobs(shape: str, rows: int) -> Iterator[Job]:
    plain, text, model = log(rows, shape), log(rows, shape, "vw"), SCRATCH / "model"
    usual = {"Vowpal Wabbit": [*LEARN, "-d", text]}
    either = usual | {"datatable": [sys.executable, "-c", DATATABLE, plain]}
    yield Job("fit, file", onlinectr("fit", plain, *FTRL), either, rows)
    piping = {"Vowpal Wabbit": piped(text, [*LEARN, "-d", "/dev/stdin"])}  # its module ignores a bare stdin
    yield Job("fit, pipe", piped(plain, onlinectr("fit", *FTRL)), piping, rows)
    unzipping = {"Vowpal Wabbit": [*LEARN, "--compressed", "-d", converted(text, "gz")]}
    yield Job("fit, gzip", onlinectr("fit", converted(plain, "gz"), *FTRL), unzipping, rows)
    yield Job("fit, JSON Lines", onlinectr("fit", converted(plain, "jsonl"), *FTRL), usual, rows)
    yield Job("fit, Parquet", onlinectr("fit", converted(plain, "parquet"), *FTRL), usual, rows)
    yield Job("fit, Python (polars)", [sys.executable, "-c", FRAME, converted(plain, "parquet")], either, rows)
    following = onlinectr("fit", plain, *FTRL, "--follow", "--idle-exit", 0.05, "--model", model)
    yield Job("fit --follow", ["sh", "-c", 'rm -f "$0"; "$@"', model, *following], usual, rows)
    yield Job("fit --denoise", onlinectr("fit", plain, *FTRL, "--denoise"), usual, rows)
    testing = [*trained(shape, rows, model), "-d", text]
    predicting = {"Vowpal Wabbit -t -p": [*testing, "-p", SCRATCH / "out"]}
    yield Job("predict", quietly(onlinectr("predict", "--model", model, plain)), predicting, rows)
    yield Job("eval", onlinectr("eval", "--model", model, plain), {"Vowpal Wabbit -t": testing}, rows)
    yield Job("inspect", onlinectr("inspect", "--model", model, plain), {"Vowpal Wabbit -t": testing}, rows)
    yield Job("export", quietly(onlinectr("export", "--model", model)), {}, 0)
    yield Job("tune, 16 settings", onlinectr("tune", plain, *FTRL, "--crosses", 0), usual, rows)
    for learner, slower in SLOWER.items():
        fewer = max(rows // slower, 1000)
        words = ("--learner", learner) if learner else ()
        peer = usual if fewer == rows else {"Vowpal Wabbit": [*LEARN, "-d", log(fewer, shape, "vw")]}
        yield Job(f"fit {' '.join(words) or '(default)'}", onlinectr("fit", log(fewer, shape), *words), peer, fewer)


@cache
def peer_seconds(command: tuple[object, ...]) -> float:
    return measure(command, warm_up=["true"]).seconds


def cell(job: Job, small: bool) -> str:
    seconds = measure(job.ours, 3 if small else 1, None if small else ["true"]).seconds
    if not job.peers:
        return f"{seconds:.2f} s"
    best, name = min((peer_seconds(tuple(command)), name) for name, command in job.peers.items())
    speed = f"{seconds:.2f} s" if small else f"{job.rows / seconds / 1e6:.2f}M/s"
    return f"{speed}, {best / seconds:.1f}x" + "*" * (name == "datatable")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", default=10_000_000, help="The wide log, at eight times the bytes a row, gets a fifth of this.")
@click.option("--shape", "shapes", type=click.Choice(list(SHAPES)), multiple=True, default=list(SHAPES))
@click.option("--only", default="", help="Just the jobs with this in their name.")
def main(rows: int, shapes: tuple[str, ...], only: str) -> None:
    sizes = [(shape, size) for shape in shapes for size in (1000, rows // 5 if shape == "wide" else rows)]
    SCRATCH.mkdir(parents=True, exist_ok=True)
    lines: dict[str, list[str]] = {}
    for shape, size in sizes:  # the small log goes first, and compiles for the large one
        for job in jobs(shape, size):
            if only in job.name:
                lines.setdefault(job.name, []).append(cell(job, size == 1000))
                print(shape, size, job.name, lines[job.name][-1], file=sys.stderr)
    table(["", *(f"{shape}, {size:,}" for shape, size in sizes)], ([name, *cells] for name, cells in lines.items()))
    print("Rows a second or seconds, then our speed over the peer's. * marks datatable as the faster peer.")


if __name__ == "__main__":
    main()
