"""How well ads are ranked with --serve-as, in a simulated log with position bias: python -m bench.positions

The system that made the log gave better slots to the ads that it took for better, and it misjudged each a little.
"""

import click
import pandas as pd

from bench import harness
from tests.simulators.positions import rank_correlations, simulate


@click.command()
@click.option("--seeds", default=20, help="Simulated logs.")
@click.option("--requests", default=40_000, help="Requests in each.")
@click.option("--out", type=click.Path(dir_okay=False), help="Only write the first log here.")
def main(seeds: int, requests: int, out: str | None) -> None:
    if out:
        simulate(0, requests)[0].to_csv(out, index=False)
        return
    found = pd.DataFrame([rank_correlations(seed, requests) for seed in range(seeds)])
    rows = ([way, *(f"{value:.3f}" for value in own.agg(["mean", "min", "max"]))] for way, own in found.items())
    harness.table(["rank correlation with the true order", "mean", "least", "most"], rows)


if __name__ == "__main__":
    main()
