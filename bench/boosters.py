"""onlinectr beside CatBoost and LightGBM on a real log of your own: the time to train, and the loss on later rows.

Give two CSV files with a `click` column. Each time runs from the file to a trained model. The peers get onlinectr's
column roles, and stop early on the test rows, which flatters their loss.
"""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.harness import log_loss, measure, onlinectr, run, table
from onlinectr.batch import Array

Roles = dict[str, Any]


def loaded(paths: tuple[str, str], roles: Roles) -> list[tuple[pd.DataFrame, pd.Series]]:
    """Each file's features and labels. The time becomes its hour of day."""
    rows = pd.concat([pd.read_csv(path, engine="pyarrow") for path in paths], keys=[0, 1])
    categories = [rows[name] for name in roles["categorical"] + roles["multi"]]
    if roles["time"]:
        times = rows[roles["time"]]
        categories.append(
            (pd.to_datetime(times, unit="s") if times.dtype.kind == "i" else pd.to_datetime(times)).dt.hour
        )
    codes = {f"code{i}": cells.factorize(use_na_sentinel=False)[0] for i, cells in enumerate(categories)}
    features = rows[roles["numeric"]].assign(**codes)
    return [(features.loc[part], rows["click"].loc[part]) for part in (0, 1)]


def lightgbm(train: tuple, test: tuple, codes: list[str]) -> Callable[[], Array]:
    from lightgbm import LGBMClassifier, early_stopping

    model = LGBMClassifier(n_estimators=1000, learning_rate=0.05, num_leaves=63, verbose=-1)
    model.fit(*train, eval_set=[test], categorical_feature=codes, callbacks=[early_stopping(30, verbose=False)])
    return lambda: np.asarray(model.predict_proba(test[0]))[:, 1]


def catboost(train: tuple, test: tuple, codes: list[str]) -> Callable[[], Array]:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(300, 0.12, has_time=True, allow_writing_files=False, verbose=0)
    model.fit(*train, cat_features=codes, eval_set=test, early_stopping_rounds=25)
    return lambda: model.predict_proba(test[0])[:, 1]


@click.command(help=__doc__)
@click.argument("paths", nargs=2, type=click.Path(exists=True))
def main(paths: tuple[str, str]) -> None:
    lines = []
    for name, words in {"onlinectr": (), "onlinectr --learner all": ("--learner", "all")}.items():
        with tempfile.TemporaryDirectory() as folder:
            fit = measure(onlinectr("fit", paths[0], *words, "--model", f"{folder}/m", "--overwrite", "--json"))
            scored = run(onlinectr("eval", paths[1], "--model", f"{folder}/m", "--json")).json()
        lines.append([name, f"{fit.seconds:.1f}", f"{scored['holdout']['logloss']:.5f}"])
    for peer in lightgbm, catboost:
        began = time.perf_counter()
        train, test = loaded(paths, fit.json()["columns"])
        predict = peer(train, test, [name for name in train[0] if name.startswith("code")])
        lines.append(
            [peer.__name__, f"{time.perf_counter() - began:.1f}", f"{log_loss(test[1].to_numpy(), predict()):.5f}"]
        )
    table(["", "seconds", "log loss"], lines)


if __name__ == "__main__":
    main()
