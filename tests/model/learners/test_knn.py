import math
import statistics

import numpy as np
import pytest


def naive_knn(rows, k, window, power):
    """Progressive probabilities, for rows of (category, numbers, label, weight) with None for a missing number."""
    for at, (category, numbers, _, _) in enumerate(rows):
        past = rows[:at]
        known = [[row[1][c] for row in past if row[1][c] is not None] for c in range(len(numbers))]
        spreads = [statistics.pstdev(values) if values else 0 for values in known]

        def distance(row, category=category, numbers=numbers, spreads=spreads):
            gaps = [
                a is not b if None in (a, b) else spread and abs((a - b) / spread) ** power
                for a, b, spread in zip(row[1], numbers, spreads, strict=True)
            ]
            return (row[0] != category) + sum(gaps)

        recent = past[::-1][:window]
        nearest = sorted(recent, key=distance)[: k or int(math.sqrt(len(recent)))]
        mean = statistics.fmean(row[3] for row in past) if past else 1
        rate = (sum(row[2] * row[3] for row in past) + mean / 2) / (sum(row[3] for row in past) + mean)
        mean = max(mean, 0.25 / rate)
        yield (sum(row[2] * row[3] for row in nearest) + mean * rate) / (sum(row[3] for row in nearest) + mean)


def write(path, rows):
    lines = (f"{kind},{x},{y},{label},{weight}\n".replace("None", "") for kind, (x, y), label, weight in rows)
    path.write_text("kind,x,y,click,w\n" + "".join(lines))


@pytest.mark.parametrize(
    ("k", "window", "distance"), [(5, 500, "euclidean"), (3, 40, "manhattan"), (0, 50, "euclidean")]
)
def test_agrees_with_the_naive_reference(cli, tmp_path, k, window, distance):
    random = np.random.default_rng(0)
    rows = [
        ("abc"[random.integers(3)], (x, None if random.random() < 0.1 else 1000 * y), int(x * y > 0), 1 + at % 3)
        for at, (x, y) in enumerate(random.normal(size=(150, 2)).tolist())
    ]
    write(tmp_path / "log.csv", rows)
    options = ["--window", window, "--distance", distance, *["--neighbours", k] * bool(k)]
    assert cli("fit", "log.csv", "--learner", "knn", "--weight", "w", "--predictions", "p.csv", *options).status == 0
    expected = list(naive_knn(rows, k, window, 2 if distance == "euclidean" else 1))
    assert np.loadtxt("p.csv", skiprows=1) == pytest.approx(expected, abs=1e-5)


def test_the_well_known_confusion_matrix(cli, public_data):
    train, test = (public_data / "real" / f"social_network_ads.{part}.csv" for part in ("train", "test"))
    roles = "--label", "Purchased", "--ignore", "Gender,User ID"
    assert cli("fit", train, *roles, "--learner", "knn", "--neighbours", 5, "--model", "m").status == 0
    assert cli("eval", test, "--model", "m", "--json").json["holdout"]["confusion"] == [[64, 4], [3, 29]]
