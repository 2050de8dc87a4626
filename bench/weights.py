"""Whether sampled and aggregated logs give the model of the full one: `python -m bench.weights [ROWS [SEEDS]]`.

Both use a simulated Avazu-shaped log with 1% clicks. Aggregating is judged on its tenth day.

Sampling is judged on the rows shuffled, since the log's drift puts a frozen model's calibration off by a tenth or more,
sampled or not. That calibration changes with the row at which training stops, so the model is frozen at many rows, and
each seed draws the order, the clicks and the sample anew. It is measured on unsampled rows that were set aside, against
their true probabilities. "Clicks alone" is the training clicks over their true expectation: what no learner can mend.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench.harness import log, onlinectr, run, table
from onlinectr.batch import Array, Batch
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.model.model import Model
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout, Roles
from tests.simulators.simulation import Simulation

LEARNERS = {"default": (), "ftrl": ("ftrl",), "adpredictor": ("adpredictor",)}
RATE = 0.01
KEPT = {"all rows": 1.0, "a tenth of non-clicks": 0.1}
SPANS, STOPS = 3, 8  # ranges of the log's length, and stopping points in each
ASIDE = 100  # one row in so many
REPORTED = ["hour", "site_category", "app_category", "banner_pos", "device_type", "C18"]  # as in an hourly report


def simulated(rows: int, rate: float) -> pa.Table:
    types = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()})
    return pyarrow.csv.read_csv(log(rows, rate=rate), convert_options=types)


def saved(rows: pa.Table, path: Path) -> Path:
    pyarrow.csv.write_csv(rows, path)
    return path


def holdout(*words: object) -> Any:
    return run(onlinectr(*words, "--json")).json()["holdout"]


def unlabelled(hashes: Array) -> Batch:
    zeros, ones = np.zeros(len(hashes), np.float32), np.ones(len(hashes), np.float32)
    return Batch("", np.arange(len(hashes)), hashes, np.zeros((len(hashes), 0)), zeros, ones, np.zeros(len(hashes)))


def calibrations(model: Model, hashes: Array, truth: Array, stops: Array, kept: float, seed: int) -> Iterator[Array]:
    """At each stop, that of the frozen model and that of the clicks alone. Rows weigh as `--negative-rate` has it."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(truth))
    aside, order = order[stops[-1] :], order[: stops[-1]]
    clicked = random.random(len(order)) < truth[order]
    weights = np.where(clicked, 1, (random.random(len(order)) < kept) / kept).astype(np.float32)
    luck = np.cumsum(clicked) / np.cumsum(truth[order], dtype=float)
    test = unlabelled(hashes[aside])
    for start, stop in pairwise([0, *stops]):
        rows = start + np.flatnonzero(weights[start:stop])
        batch = unlabelled(hashes[order[rows]])
        model.learn(replace(batch, labels=clicked[rows].astype(np.float32), weights=weights[rows]))
        yield np.array([model.predict(test).probabilities.mean() / truth[aside].mean(), luck[stop - 1]])


def sampling(rows: int, seeds: int) -> None:
    reader = Reader(logs_at([str(log(rows, rate=RATE))]), Layout(), Roles())
    hashes, (truth, _) = np.concatenate([batch.hashes for batch in reader]), Simulation(rows, rate=RATE).truth()
    stops = np.geomspace(rows // 20, rows - rows // ASIDE, SPANS * STOPS).astype(int)
    lines = []
    for (name, learner), (training, kept) in product(LEARNERS.items(), KEPT.items()):
        models = (Model(Layout(), reader.schema, Learning(learner=learner)) for _ in range(seeds))
        drawn = [list(calibrations(model, hashes, truth, stops, kept, seed)) for seed, model in enumerate(models, 1)]
        for own, figures in zip(np.split(stops, SPANS), np.split(np.array(drawn), SPANS, axis=1), strict=True):
            frozen, luck = figures.T
            spread = f"{frozen.mean():.3f} ± {frozen.std():.3f}", f"{np.mean(abs(frozen - 1) <= 0.03):.0%}"
            lines.append(
                [name, training, f"{own[0]:,} to {own[-1]:,}", *spread, f"{luck.mean():.3f} ± {luck.std():.3f}"]
            )
    table(["learner", "trained on", "rows", "frozen calibration", "within 3%", "clicks alone"], lines)


def aggregating(rows: pa.Table, folder: Path) -> None:
    counts = rows.group_by(REPORTED, use_threads=False).aggregate([("click", "sum"), ("click", "count")])
    counts = counts.take(pc.sort_indices(counts["hour"]))
    spelled_out, report = (
        saved(rows.select([*REPORTED, "click"]), folder / "rows.csv"),
        saved(counts, folder / "report.csv"),
    )
    lines = []
    for name, learner in LEARNERS.items():
        fit = "fit", "--holdout-day", 10, *(f"--learner={one}" for one in learner)
        plain = holdout(*fit, spelled_out)["logloss"]
        counted = holdout(*fit, report, "--label", "click_sum", "--impressions", "click_count")["logloss"]
        lines.append([name, f"{plain:.5f}", f"{counted:.5f}", f"{counted / plain - 1:+.2%}"])
    table(["learner", f"log loss, {len(rows):,} rows", f"as {len(counts):,} aggregated", "change"], lines)


def main(rows: int = 4_000_000, seeds: int = 8) -> None:
    sampling(rows, seeds)
    with tempfile.TemporaryDirectory() as folder:
        aggregating(simulated(rows, RATE), Path(folder))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
