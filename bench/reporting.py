"""What --by and --report add to the time of a fit: python -m bench.reporting"""

import statistics
import tempfile
from pathlib import Path

import click

from bench import harness

TARGET = 0.25


@click.command()
@click.option("--rows", default=10_000_000, help="Rows of the simulated log.")
@click.option("--repeats", default=5, help="Runs of each command, taken in turns.")
@click.option("--holdout/--no-holdout", default=False, help="Hold out the tenth day.")
def main(rows: int, repeats: int, holdout: bool) -> None:
    fit = ["fit", *["--holdout-day", 10] * holdout]
    with tempfile.TemporaryDirectory() as folder:
        by, report = ["--by", "site_category"], ["--report", Path(folder, "report.html")]
        cases = {
            "plain": [],
            "--by site_category": by,
            "--by device_ip": ["--by", "device_ip"],
            "--report": report,
            "--by site_category --report": by + report,
        }
        harness.run(harness.onlinectr(*fit, harness.log(rows), *by, *report))  # fills the compile and page caches
        turns = [
            [harness.run(harness.onlinectr(*fit, harness.log(rows), *options)) for options in cases.values()]
            for _ in range(repeats)
        ]
    seconds = [statistics.median(run.seconds for run in runs) for runs in zip(*turns, strict=True)]
    harness.table(
        [f"fit of {rows:,} rows", "seconds", f"added (at most {TARGET:.0%})", "peak MiB"],
        [
            [name, f"{own:.2f}", f"{own / seconds[0] - 1:.0%}", f"{run.mib:.0f}"]
            for name, own, run in zip(cases, seconds, turns[-1], strict=True)
        ],
    )


if __name__ == "__main__":
    main()
