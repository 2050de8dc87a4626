"""A simulated OpenRTB log whose signal lies in the user agent, the URL's path and the segments.

It compares a run with no options on the raw bid requests with one on a table of those fields, extracted by hand.
"""

import sys

import click

from bench.harness import table
from tests.simulators.openrtb import losses

TOLERANCE = 0.005


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--rows", type=click.IntRange(1000), default=200_000)
@click.option("--seeds", type=click.IntRange(1), default=3)
def main(rows: int, seeds: int) -> None:
    results = [losses(rows, seed) for seed in range(seeds)]
    lines = (
        [seed, f"{raw:.5f}", f"{by_hand:.5f}", f"{raw / by_hand - 1:+.2%}"]
        for seed, (raw, by_hand) in enumerate(results)
    )
    table(["seed", "raw requests", "extracted by hand", "difference"], lines)
    sys.exit(any(raw > by_hand * (1 + TOLERANCE) for raw, by_hand in results))


if __name__ == "__main__":
    main()
