import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def requests():
    """Four days of simulated requests for five ads each, with a rough prediction for each row."""
    draw, rows = np.random.default_rng(0), 4000
    ad, position = draw.integers(0, 30, rows), np.arange(rows) % 5 + 1
    logit = draw.normal(0, 1, 30)[ad] - 0.4 * position
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(rows) // 5 * 432, "s")
    return pd.DataFrame(
        {
            "click": (draw.random(rows) < 1 / (1 + np.exp(-logit))).astype(int),
            "time": times.astype(str),
            "page": [f"p{row // 5}" for row in range(rows)],
            "ad": [f"a{number}" for number in ad],
            "site": np.repeat(draw.choice(list("xyz"), rows // 5), 5),
            "position": position,
            "old": (1 / (1 + np.exp(-0.3 * logit + 1))).round(2),
        }
    )


@pytest.fixture
def log(requests, tmp_path):
    requests.to_csv(path := tmp_path / "log.csv", index=False)
    return path


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def write(request, tmp_path):
    """Saves a frame in each input format."""

    def written(frame, name):
        path = tmp_path / f"{name}.{request.param}"
        if request.param == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return written
