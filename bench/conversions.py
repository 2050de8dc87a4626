"""Conversions that arrive late: accuracy beside waiting and an oracle, exactness under kills, speed and memory.

    python -m bench.conversions accuracy [LOG.csv:COLUMN ...]
    python -m bench.conversions kills | speed [ROWS] | waiting [ROWS]

A real log needs the label `click`, and a time in `time` or `timestamp`. Its delays are simulated, and differ by COLUMN.
"""

import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import onlinectr
from bench import harness
from onlinectr.model import store
from tests.simulators import service
from tests.simulators.conversions import DAY, SHAPES, START, clicks, with_delays, write_logs

WAIT = 7 * DAY
OUTCOMES = ["truth", "converts", "converted_at"]
MOST_DAYS = 14  # that are scored

Fit = Callable[[pd.DataFrame, float, dict], onlinectr.ClickModel]  # new rows, the time now, and options


def next_days(table: pd.DataFrame, days: list[float], fit: Fit, lag: float = 0) -> np.ndarray:
    """Each day's predictions, by a model that has been resumed with the rows until `lag` before that day."""
    predictions, learned = [], -np.inf
    with tempfile.TemporaryDirectory() as folder:
        for day in days:
            rows = table[(learned <= table.time) & (table.time < day - lag)]
            if len(rows):
                model = fit(rows, day, {"model": f"{folder}/model", "resume": bool(predictions), "time": "time"})
            learned = day - lag
            predictions.append(model.predict(on_day(table, day).drop(columns=OUTCOMES, errors="ignore")))
    return np.concatenate(predictions)


def on_day(table: pd.DataFrame, day: float) -> pd.DataFrame:
    return table[(day <= table.time) & (table.time < day + DAY)]


def with_final_labels(rows: pd.DataFrame, now: float, options: dict) -> onlinectr.ClickModel:
    return onlinectr.fit(rows.drop(columns="truth"), label="converts", **options)


def from_two_logs(table: pd.DataFrame) -> Fit:
    conversions = table[["id", "converted_at"]].dropna().sort_values("converted_at")

    def fit(rows: pd.DataFrame, now: float, options: dict) -> onlinectr.ClickModel:
        so_far = conversions[conversions.converted_at < now]
        return onlinectr.fit(rows.drop(columns=OUTCOMES), conversions=so_far, join_on="id", **options)

    return fit


def compared(name: str, table: pd.DataFrame, by: str) -> Iterator[list[str]]:
    first, last = table.time.iloc[0] // DAY * DAY, table.time.iloc[-1]
    days = [day for day in np.unique(table.time // DAY * DAY) if day >= max(first + WAIT + 2 * DAY, (first + last) / 2)]
    days = days[:: -(-len(days) // MOST_DAYS)]
    scored = pd.concat([on_day(table, day) for day in days])
    truth = scored.truth.to_numpy(float)
    young = (scored.time - table.groupby(by, dropna=False).time.transform("min")[scored.index] < 2 * DAY).to_numpy()

    def loss(p: np.ndarray) -> float:
        return -np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p))

    oracle, waiting = (next_days(table, days, with_final_labels, lag) for lag in (0, WAIT))
    for shape in SHAPES:
        delayed = with_delays(table, shape, by)
        own = next_days(delayed, days, from_two_logs(delayed))
        closed = (loss(waiting) - loss(own)) / (loss(waiting) - loss(oracle))
        losses = [f"{loss(p):.4f}" for p in (waiting, own, oracle)]
        ratios = own.sum() / oracle.sum(), own[young].sum() / oracle[young].sum() if young.any() else np.nan
        yield [name, shape, *losses, f"{closed:.0%}", *(f"{ratio:.2f}" for ratio in ratios)]


def real_log(path: str) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=str).rename(columns={"timestamp": "time"})
    is_epoch = table.time[0].isdigit()
    times = table.time.astype(int) if is_epoch else pd.to_datetime(table.time, utc=True).dt.as_unit("s").astype(int)
    converts = table.pop("click") == "1"
    return table.assign(id=table.index, time=times, converts=converts, truth=converts).sort_values(
        "time", kind="stable"
    )


def accuracy(*logs: str) -> None:
    logging.disable(logging.WARNING)
    lines = [] if logs else list(compared("simulated", clicks(400_000, 28), "campaign"))
    for path, _, column in (log.rpartition(":") for log in logs):
        lines += compared(Path(path).name, real_log(path), column)
    heading = ["log", "simulated delay", "waiting", "--conversions", "oracle", "gap closed", "calibration", "if young"]
    harness.table(heading, lines)


def kills(count: str = "20") -> None:
    """A follower is killed at random while both logs grow, and must end with the model of one plain fit."""
    with tempfile.TemporaryDirectory() as name:
        folder, chance = Path(name), random.Random(0)
        whole = write_logs(with_delays(clicks(200_000, 12), "log-normal"), folder, now=START + 12 * DAY)
        live = [folder / "live.csv", folder / "live_conversions.csv"]
        texts = [path.read_bytes() for path in whole]
        options = "--join-on", "id", "--bits", 16
        harness.run(harness.onlinectr("fit", whole[0], "--conversions", whole[1], *options, "--model", folder / "one"))
        follow = "fit", "--follow", live[0], "--conversions", live[1], *options, "--model", folder / "live"
        for step in range(1, int(count) + 1):
            for path, text in zip(live, texts, strict=True):
                with path.open("ab") as file:
                    file.write(text[file.tell() : int(len(text) * (step - chance.random()) / int(count))])
            before = saved_at(folder / "live")
            process = service.start(*follow, "--checkpoint-every", 0.02, "--json", stdout=subprocess.DEVNULL)
            deadline = time.monotonic() + 10
            while saved_at(folder / "live") == before and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.4 * chance.random())
            process.kill()
            process.wait()
        for path, text in zip(live, texts, strict=True):
            with path.open("ab") as file:
                file.write(text[file.tell() :])
        harness.run(harness.onlinectr(*follow, "--idle-exit", 1))
        one, followed = (store.load(folder / name).arrays() for name in ("one", "live"))
        same = all(one[name].tobytes() == followed[name].tobytes() for name in one)
        print(f"After {count} kills, the model is {'the same as' if same else 'DIFFERENT from'} that of one fit")


def saved_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def write_conversions(ids: np.ndarray, times: np.ndarray, path: Path, end: float) -> None:
    delays = SHAPES["log-normal"](np.random.default_rng(0), np.ones(len(ids))).astype(int)
    conversions = pl.DataFrame({"id": ids, "time": times + np.minimum(delays, WAIT)})
    conversions.filter(pl.col("time") <= end).sort("time").write_csv(path)


def timed(*words: object) -> tuple[harness.Run, float]:
    """A run, and its CPU time."""
    before = sum(os.times()[2:4])
    run = harness.run(harness.onlinectr(*words))
    return run, sum(os.times()[2:4]) - before


def speed(rows: str = "10000000") -> None:
    """Avazu-shaped rows over two weeks, of which 5% convert."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = pl.read_csv(harness.log(int(rows), rate=0.05), infer_schema=False).drop("hour")
        times = START + np.arange(len(table)) * 14 * DAY // len(table)
        table = table.with_columns(time=times)
        table.write_csv(log := folder / "log.csv")
        converted = (table["click"] == "1").to_numpy()
        write_conversions(table["id"].to_numpy()[converted], times[converted], folder / "conversions.csv", times[-1])
        del table
        harness.run(harness.onlinectr("fit", log))  # so that no timed run compiles the model
        lines = []
        for learner in [], ["--learner", "ftrl"]:
            for labels in [], ["--conversions", folder / "conversions.csv", "--join-on", "id"]:
                model = folder / f"model{len(lines)}"
                runs = timed("fit", log, *labels, *learner, "--model", model), timed("predict", "--model", model, log)
                cells = [f"{run.seconds:.1f} ({cpu:.1f})" for run, cpu in runs]
                lines.append([" ".join([*learner, *labels[:1]]) or "plain", *cells, f"{runs[0][0].mib:.0f}"])
        harness.table(["fit", "seconds (of CPU)", "predict", "the fit's MiB"], lines)


def waiting(rows: str = "50000000") -> None:
    """So many narrow rows within one wait, of which 5% convert."""
    with tempfile.TemporaryDirectory() as name:
        folder, random_numbers, count = Path(name), np.random.default_rng(0), int(rows)
        converted = []
        with open(folder / "log.csv", "wb") as file:
            for ids in np.array_split(np.arange(count), 50):
                campaigns = random_numbers.integers(0, 1000, len(ids))
                columns = {"id": ids, "time": START + ids * (WAIT - 3600) // count, "campaign_id": campaigns}
                pl.DataFrame(columns | {"site_id": ids % 5003}).write_csv(file, include_header=not converted)
                converted.append(ids[random_numbers.random(len(ids)) < campaigns / 10_000])
        ids = np.concatenate(converted)
        write_conversions(ids, START + ids * (WAIT - 3600) // count, folder / "conversions.csv", START + WAIT)
        labels = "--conversions", folder / "conversions.csv", "--join-on", "id"
        run, cpu = timed("fit", folder / "log.csv", *labels, "--model", folder / "model", "--json")
        disk = sum(path.stat().st_size for path in (folder / "model.state").rglob("*")) / 2**30
        unfinished = run.json()["conversions"]["unfinished"]
        print(f"{unfinished:,} rows wait in {disk:.1f} GiB on disk and {run.mib:.0f} MiB of memory")
        print(f"The fit took {run.seconds:.0f} s, and {cpu:.0f} s of CPU")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or ["accuracy"]
    {"accuracy": accuracy, "kills": kills, "speed": speed, "waiting": waiting}[command](*arguments)
