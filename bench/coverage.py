"""How often the interval of --baseline covers the true difference in log loss: python -m bench.coverage

Each simulated log is scored by a model and a baseline whose errors are shared by the rows of a request and of an hour.
The true difference is that of the process that makes the logs, from two million independent rows.
"""

from dataclasses import replace

import click

from bench import harness
from tests.simulators.coverage import DAY

CASES = {
    "a day": DAY,
    "2 hours": replace(DAY, hours=2, requests=500),
    "3 hours": replace(DAY, hours=3, requests=500),
    "6 hours": replace(DAY, hours=6, requests=300),
    "10 days": replace(DAY, hours=240, requests=15),
    "10 days, adjacent hours correlated 0.8": replace(DAY, hours=240, requests=15, persistence=0.8),
    "a day, adjacent hours correlated 0.3": replace(DAY, persistence=0.3),
    "a day, very uneven traffic": replace(DAY, uneven=1),
    "5 hours, very uneven traffic": replace(DAY, hours=5, requests=300, uneven=1),
    "a day, weighted": replace(DAY, weights=1),
    "a day, a tenth of the non-clicks": replace(DAY, negative_rate=0.1),
    "a day, shuffled": replace(DAY, shuffled=True),
    "a day, without times": replace(DAY, timed=False),
    "one hour, requests alone correlated": replace(DAY, hours=1, requests=2000, by_hour=0),
    "a day, independent rows": replace(DAY, by_hour=0, by_request=0),
    "a day, about 5 clicks": replace(DAY, requests=5, logit=-5.8),
}


@click.command()
@click.option("--seeds", default=2000, help="Simulated logs for each case.")
def main(seeds: int) -> None:
    rows = ([name, *(f"{case.coverage(count):.1%}" for count in (200, seeds))] for name, case in CASES.items())
    harness.table(["log", "covered, of the first 200", f"of {seeds:,}"], rows)


if __name__ == "__main__":
    main()
