"""Write a release's pickles, once, from simulated rows: `python tests/formats/make_pickles.py FORMAT`.

Run it with that release on the import path. NAME.frozen has the predictions of NAME.pickle for `later_rows`.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import onlinectr


def simulated(count, seed):
    random = np.random.default_rng(seed)
    site, ad = random.integers(0, 6, (2, count))
    clicks = random.random(count) < 0.05 + 0.06 * site + 0.03 * ad
    return pd.DataFrame({"site": [f"s{one}" for one in site], "ad": [f"a{one}" for one in ad], "click": 1 * clicks})


def later_rows():
    return simulated(50, seed=1)


def models():
    log = simulated(1200, seed=0)
    yield "fit", onlinectr.fit(log, bits=8)

    model = onlinectr.ClickModel(bits=8)
    model.learn(log[:1100])
    for row in log[1100:].to_dict("records"):
        model.learn_one(row)
    yield "learn", model

    model = onlinectr.ClickModel(bits=8)
    model.learn(log[:200].to_dict("records"))  # too few to settle the columns' roles
    yield "warm_up", model

    yield "empty", onlinectr.ClickModel(bits=8, label="click")

    for name, rows in ("partial_fit", log), ("partial_fit_warm_up", log[:200]):
        yield name, onlinectr.ClickClassifier(bits=8).partial_fit(rows.drop(columns="click"), rows["click"], [0, 1])


def predictions(model):
    rows = later_rows().drop(columns="click")
    if isinstance(model, onlinectr.ClickClassifier):
        return model.predict_proba(rows)[:, 1]
    return np.array([model.predict_one(row) for row in rows.to_dict("records")])


if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1]) / "pickles"
    folder.mkdir()
    for name, model in models():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.savetxt(folder / f"{name}.frozen", predictions(model), "%.9g")
