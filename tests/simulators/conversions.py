"""Simulated clicks on campaigns that come and go, and simulated delays from a click to its conversion."""

from pathlib import Path

import numpy as np
import pandas as pd

HOUR, DAY = 3600, 86_400
START = 19_783 * DAY  # 2024-03-01

# Each takes a random generator and every row's slowness, which is 1 for a typical campaign.
SHAPES = {
    "log-normal": lambda random, slow: 0.4 * DAY * slow * random.lognormal(0, 1.8, len(slow)),
    "exponential": lambda random, slow: random.exponential(DAY * slow),
    "at once or days later": lambda random, slow: np.where(
        random.random(len(slow)) < 1 / (1 + 2 * slow),
        random.exponential(600, len(slow)),
        random.gamma(6, DAY / 2, len(slow)),
    ),
    "peak after a day": lambda random, slow: random.gamma(3, DAY / 2 * slow),
}


def clicks(rows, days, seed=0, campaigns=400, sites=200, logit=-2.9):
    """A table in time order. `truth` is each row's probability of a conversion, and `converts` its outcome."""
    random = np.random.default_rng(seed)
    time = np.sort(random.integers(0, int(days * DAY), rows))
    launches = np.sort(random.uniform(-0.36 * days * DAY, days * DAY, campaigns))
    back = (random.random(rows) * random.random(rows) * 0.3 * campaigns).astype(int)
    campaign = np.maximum(np.searchsorted(launches, time) - 1 - back, 0)
    site = random.integers(0, sites, rows)
    logits = logit + random.normal(0, 0.8, campaigns)[campaign] + random.normal(0, 0.4, sites)[site]
    truth = 1 / (1 + np.exp(-logits))
    names = {"campaign": np.char.add("c", campaign.astype(str)), "site": np.char.add("s", site.astype(str))}
    outcomes = {"truth": truth, "converts": random.random(rows) < truth}
    return pd.DataFrame({"id": np.arange(rows), "time": START + time, **names, **outcomes})


def with_delays(table, shape, by="campaign", wait=7 * DAY, seed=0):
    """The table with `converted_at`. Delays differ by one column, and any past the wait is drawn again."""
    random = np.random.default_rng(seed)
    codes, values = pd.factorize(table[by], use_na_sentinel=False)
    slowness = random.lognormal(0, 0.5, len(values))[codes]
    delays = np.full(len(table), np.inf)
    while (again := delays >= wait).any():
        delays[again] = SHAPES[shape](random, slowness[again]) * wait / (7 * DAY)
    return table.assign(converted_at=(table.time + delays.astype(int)).where(table.converts).astype("Int64"))


def write_logs(table, folder, start=0, now=np.inf, name=""):
    """The two logs from `start` until `now`, as files: the rows, and the conversions in the order of their times."""
    paths = Path(folder) / f"clicks{name}.csv", Path(folder) / f"conversions{name}.csv"
    rows = table[(start <= table.time) & (table.time < now)]
    rows.drop(columns=["truth", "converts", "converted_at"], errors="ignore").to_csv(paths[0], index=False)
    conversions = table.dropna(subset="converted_at").sort_values("converted_at", kind="stable")
    conversions = conversions[(start <= conversions.converted_at) & (conversions.converted_at < now)]
    conversions[["id", "converted_at"]].rename(columns={"converted_at": "time"}).to_csv(paths[1], index=False)
    return paths
