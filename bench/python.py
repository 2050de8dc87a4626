"""The Python API on simulated Avazu-shaped rows: one dict beside Vowpal Wabbit's binding, and whole DataFrames.

python -m bench.python [one] [frames] [--rows 1000000]
"""

import argparse
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from subprocess import PIPE, Popen
from typing import Any

import pandas as pd
import polars as pl
import vowpalwabbit

import onlinectr
from bench.harness import log, table

LEARNED = 100_000
SINGLES = 20_000  # different rows, so that the tables' slots aren't all in the cache
REPEATS = 3


def read(rows: int) -> pd.DataFrame:
    return pd.read_csv(log(rows), dtype={"id": "uint64"})


def seconds(call: Callable[[], object]) -> float:
    """The median of a few runs."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def microseconds_each(call: Callable[[Any], object], items: Sequence[Any]) -> float:
    began = time.perf_counter()
    list(map(call, items))
    return (time.perf_counter() - began) / len(items) * 1e6


def one_by_one() -> None:
    """Every model has learned the rows that it scores. Each timing is taken in turn with Vowpal Wabbit's."""
    with log(LEARNED, form="vw").open() as file:
        lines = [line.rstrip() for line in file]
    wabbit = vowpalwabbit.Workspace("--ftrl --loss_function logistic --link logistic -b 22", quiet=True)
    for line in lines:
        wabbit.learn(line)
    frame, lines, results = read(LEARNED), lines[-SINGLES:], []
    labelled = frame[-SINGLES:].drop(columns="id").to_dict("records")
    dicts = frame[-SINGLES:].drop(columns=["id", "click"]).to_dict("records")
    for name, learner in ("default", None), ("ftrl", "ftrl"), ("all", "all"):
        model = onlinectr.fit(frame, learner=learner)
        predicting = beside(model.predict_one, dicts, wabbit.predict, [line[line.index("|") :] for line in lines])
        results.append([name, predicting, beside(model.learn_one, labelled, wabbit.learn, lines), on_a_pipe(model)])
    table(["microseconds", "predict_one", "learn_one", "predict on a pipe"], results)


def beside(ours: Callable[[Any], object], rows: Sequence[Any], theirs: Callable[[Any], object], lines: list) -> str:
    pairs = [(microseconds_each(ours, rows), microseconds_each(theirs, lines)) for _ in range(REPEATS)]
    own, other = map(statistics.median, zip(*pairs, strict=True))
    return f"{own:.1f} against {other:.1f}, {other / own:.1f}x"


def on_a_pipe(model: onlinectr.ClickModel) -> str:
    """The median time from writing a CSV row to reading its answer."""
    (header, first, *rows), times = log(LEARNED).read_bytes().splitlines(keepends=True)[:5000], []
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := f"{folder}/model")
        with Popen(["onlinectr", "predict", "--model", path], stdin=PIPE, stdout=PIPE) as process:
            os.write(process.stdin.fileno(), header + first)
            process.stdout.readline(), process.stdout.readline()
            for row in rows:
                began = time.perf_counter()
                os.write(process.stdin.fileno(), row)
                process.stdout.readline()
                times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1e6:.0f}"


def frames(rows: int) -> None:
    frame = read(rows)
    model, speeds = onlinectr.fit(frame), []
    for name, data in [
        ("pandas", frame),
        ("polars", pl.from_pandas(frame)),
        ("dicts", frame[:50_000].to_dict("records")),
    ]:
        calls = model.predict, model.learn, onlinectr.fit
        speeds.append([name, *(f"{len(data) / seconds(functools.partial(call, data)) / 1e6:.2f}" for call in calls)])
    table(["million rows a second", "predict", "learn", "fit"], speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("parts", nargs="*", default=["one", "frames"])
    given = parser.parse_args()
    if "one" in given.parts:
        one_by_one()
    if "frames" in given.parts:
        frames(given.rows)


if __name__ == "__main__":
    main()
