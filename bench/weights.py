"""Whether sampled and aggregated logs give the model of the full one: `python -m bench.weights [ROWS]`.

Both use a simulated Avazu-shaped log with 1% clicks. Aggregating is judged on its tenth day. Sampling is judged on
a quarter of the rows after shuffling, since the log's drift puts a frozen model's calibration off by a tenth or more,
sampled or not.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench.harness import log, onlinectr, run, table

LEARNERS = {"default": (), "ftrl": ("--learner", "ftrl"), "adpredictor": ("--learner", "adpredictor")}
KEPT = 0.1
REPORTED = ["hour", "site_category", "app_category", "banner_pos", "device_type", "C18"]  # as in an hourly report


def simulated(rows: int, rate: float) -> pa.Table:
    types = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()})
    return pyarrow.csv.read_csv(log(rows, rate=rate), convert_options=types)


def saved(rows: pa.Table, path: Path) -> Path:
    pyarrow.csv.write_csv(rows, path)
    return path


def holdout(*words: object) -> Any:
    return run(onlinectr(*words, "--json")).json()["holdout"]


def sampling(rows: pa.Table, folder: Path) -> None:
    rows = rows.take(np.random.default_rng(1).permutation(len(rows)))
    aside, clicked = np.arange(len(rows)) % 4 == 0, rows["click"].to_numpy() == 1
    kept = clicked | (np.random.default_rng(0).random(len(rows)) < KEPT)
    test, model = saved(rows.filter(aside), folder / "test.csv"), folder / "model"
    trainings = {
        "all rows": [saved(rows.filter(~aside), folder / "all.csv")],
        "sampled": [saved(rows.filter(~aside & kept), folder / "sampled.csv"), "--negative-rate", KEPT],
    }
    lines = []
    for name, learner in LEARNERS.items():
        for training, words in trainings.items():
            fitted = run(onlinectr("fit", *words, *learner, "--model", model, "--overwrite", "--json")).json()
            figures = holdout("eval", "--model", model, "--negative-rate", 1, test)
            calibrations = (f"{part['calibration']:.4f}" for part in (fitted["progressive"], figures))
            lines.append([name, training, *calibrations, f"{figures['logloss']:.5f}"])
    table(["learner", "trained on", "progressive calibration", "frozen, on unsampled rows", "log loss"], lines)


def aggregating(rows: pa.Table, folder: Path) -> None:
    counts = rows.group_by(REPORTED, use_threads=False).aggregate([("click", "sum"), ("click", "count")])
    counts = counts.take(pc.sort_indices(counts["hour"]))
    spelled_out, report = (
        saved(rows.select([*REPORTED, "click"]), folder / "rows.csv"),
        saved(counts, folder / "report.csv"),
    )
    lines = []
    for name, learner in LEARNERS.items():
        fit = "fit", "--holdout-day", 10, *learner
        plain = holdout(*fit, spelled_out)["logloss"]
        counted = holdout(*fit, report, "--label", "click_sum", "--impressions", "click_count")["logloss"]
        lines.append([name, f"{plain:.5f}", f"{counted:.5f}", f"{counted / plain - 1:+.2%}"])
    table(["learner", f"log loss, {len(rows):,} rows", f"as {len(counts):,} aggregated", "change"], lines)


def main(rows: int = 4_000_000) -> None:
    rare = simulated(rows, 0.01)
    with tempfile.TemporaryDirectory() as folder:
        sampling(rare, Path(folder))
        aggregating(rare, Path(folder))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
