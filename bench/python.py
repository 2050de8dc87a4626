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

import numpy as np
import pandas as pd
import polars as pl
import vowpalwabbit

import onlinectr
from bench.harness import log, table

SINGLES = 20_000  # different rows, so that the tables' slots aren't all in the cache
FITTED = 11_000  # rows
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


def new_wabbit() -> vowpalwabbit.Workspace:
    return vowpalwabbit.Workspace("--ftrl --loss_function logistic --link logistic -b 22", quiet=True)


def after_a_fit(learners: Sequence[str | None]) -> list[float]:
    """The microseconds to learn each of the rows that follow: for Vowpal Wabbit, and then for each learner."""
    rows = FITTED + 5 * SINGLES
    frame, lines, wabbit = read(rows), log(rows, form="vw").read_text().splitlines(), new_wabbit()
    dicts = frame[FITTED:].to_dict("records")
    microseconds_each(wabbit.learn, lines[:FITTED])
    models = (onlinectr.fit(frame[:FITTED], learner=learner) for learner in learners)
    own = [microseconds_each(model.learn_one, dicts) for model in models]
    return [microseconds_each(wabbit.learn, lines[FITTED:]), *own]


def one_by_one(rows: int) -> None:
    """Each model learns the whole log row by row, from nothing, and then scores its last rows.

    The models take turns with Vowpal Wabbit, which is given finished lines, so that all meet the same machine.
    """
    wabbit = new_wabbit()
    learners = {"default": None, "ftrl": "ftrl", "all": "all"}
    warm_up = read(1000)
    for learner in learners.values():  # loads the kernels
        model = onlinectr.fit(warm_up[:-9], learner=learner)
        for row in warm_up[-9:].to_dict("records"):
            model.learn_one(row)
    models = {name: onlinectr.ClickModel(learner=learner) for name, learner in learners.items()}
    learning, predicting = [], []
    with log(rows, form="vw").open() as file:
        for frame in pd.read_csv(log(rows), chunksize=SINGLES, dtype={"id": "uint64"}):
            lines, dicts = [next(file).rstrip() for _ in frame.index], frame.to_dict("records")
            own = [microseconds_each(model.learn_one, dicts) for model in models.values()]
            learning.append([microseconds_each(wabbit.learn, lines), *own])
    lines, dicts = [line[line.index("|") :] for line in lines], frame.drop(columns=["id", "click"]).to_dict("records")
    for _ in range(5):
        own = [microseconds_each(model.predict_one, dicts) for model in models.values()]
        predicting.append([microseconds_each(wabbit.predict, lines), *own])
    figures = {
        "predict_one": np.median(predicting, 0),
        "learn_one, median stretch": np.median(learning, 0),
        f"learn_one, all {rows:,} rows": np.mean(learning, 0),
        f"learn_one, first {5 * SINGLES:,}": np.mean(learning[:5], 0),
    }
    figures[f"learn_one, {5 * SINGLES:,} after a fit of {FITTED:,}"] = after_a_fit(list(learners.values()))
    results = [
        [name, f"{theirs:.1f}", *(f"{one:.1f}, {theirs / one:.1f}x" for one in own)]
        for name, (theirs, *own) in figures.items()
    ]
    results.append(["predict on a pipe", "", *map(on_a_pipe, models.values())])
    table(["microseconds", "Vowpal Wabbit", *models], results)


def on_a_pipe(model: onlinectr.ClickModel) -> str:
    """The median time from writing a CSV row to reading its answer."""
    (header, first, *rows), times = log(SINGLES).read_bytes().splitlines(keepends=True)[:5000], []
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
    model = onlinectr.fit(frame, keep_duplicates=True)  # or `learn` would skip the rows that it is timed on
    speeds = []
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
        one_by_one(given.rows)
    if "frames" in given.parts:
        frames(given.rows)


if __name__ == "__main__":
    main()
