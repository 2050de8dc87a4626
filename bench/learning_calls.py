"""The CPU time of Python's learning calls, on simulated rows: `python -P bench/learning_calls.py`.

It uses only the public API, so an earlier release on the import path can be timed too.
"""

import time

import numpy as np
import pandas as pd

import onlinectr

ROWS = 400_000


def simulated():
    random = np.random.default_rng(0)
    columns = {f"c{number}": random.integers(0, 10 * number, ROWS).astype(str) for number in range(1, 11)}
    return pd.DataFrame(columns).map("v{}".format).assign(click=(random.random(ROWS) < 0.1).astype(int))


def microseconds(call, items):
    call(items[0])
    began = time.process_time()
    for item in items[1:]:
        call(item)
    return 1e6 * (time.process_time() - began) / len(items[1:])


if __name__ == "__main__":
    log = simulated()
    rows = log[:20_000].to_dict("records")
    for options in {}, {"learner": "ftrl"}:
        model = onlinectr.fit(log, **options)
        model.learn_one(rows[0])
        times = {
            "learn_one": microseconds(model.learn_one, rows),
            "learn, 10 dicts": microseconds(model.learn, [rows[at : at + 10] for at in range(0, len(rows), 10)]),
            "learn, 100,000 rows of a frame": microseconds(model.learn, [log[:100_000]] * 4),
        }
        print(options.get("learner", "default"), "; ".join(f"{name}: {one:,.1f} µs" for name, one in times.items()))
