"""The Python API on simulated Avazu-shaped rows: one dict beside Vowpal Wabbit's `predict`, and whole DataFrames.

python -m bench.python [--rows 1000000]
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import polars as pl
import vowpalwabbit

import onlinectr
from bench.harness import log, table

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
    return seconds(lambda: list(map(call, items))) / len(items) * 1e6


def one_by_one() -> list[tuple[str, float]]:
    """Both have learned the rows that they score."""
    with log(SINGLES, form="vw").open() as file:
        lines = [line.rstrip() for line in file]
    wabbit = vowpalwabbit.Workspace("--ftrl --loss_function logistic --link logistic -b 22", quiet=True)
    for line in lines:
        wabbit.learn(line)
    frame = read(SINGLES)
    model, labelled = onlinectr.fit(frame), frame.to_dict("records")
    dicts = frame.drop(columns=["id", "click"]).to_dict("records")
    return [
        ("Vowpal Wabbit predict", microseconds_each(wabbit.predict, [line[line.index("|") :] for line in lines])),
        ("onlinectr predict_one", microseconds_each(model.predict_one, dicts)),
        ("onlinectr predict_one, ftrl", microseconds_each(onlinectr.fit(frame, learner="ftrl").predict_one, dicts)),
        ("onlinectr learn_one", microseconds_each(model.learn_one, labelled[:5000])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    frame = read(rows)
    table(["one row", "microseconds"], [(name, f"{each:.1f}") for name, each in one_by_one()])
    model, speeds = onlinectr.fit(frame), []
    for name, data in [
        ("pandas", frame),
        ("polars", pl.from_pandas(frame)),
        ("dicts", frame[:50_000].to_dict("records")),
    ]:
        calls = model.predict, model.learn, onlinectr.fit
        speeds.append([name, *(f"{len(data) / seconds(functools.partial(call, data)) / 1e6:.2f}" for call in calls)])
    table(["million rows a second", "predict", "learn", "fit"], speeds)


if __name__ == "__main__":
    main()
