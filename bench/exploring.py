"""A simulated ad server in which new ads keep arriving, ranked by the probabilities and by the Thompson samples.

python -m bench.exploring [--seeds 10] [--requests 60000]
"""

import argparse

import numpy as np

from bench.harness import table
from tests.simulators.exploring import clicks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--requests", type=int, default=60_000)
    parser.add_argument("--learner")
    given = parser.parse_args()
    earned = np.array(
        [
            [clicks(seed, given.requests, way, learner=given.learner) for way in (False, True)]
            for seed in range(given.seeds)
        ]
    )
    rows = [*enumerate(earned), ("all", earned.sum(axis=0))]
    table(
        ["seed", "by probability", "by sample", "gain"],
        [(n, round(a), round(b), f"{b / a - 1:+.1%}") for n, (a, b) in rows],
    )


if __name__ == "__main__":
    main()
