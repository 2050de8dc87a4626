"""What two workers gain on gzipped JSON Lines, beside one process. The cluster is started beforehand, off the clock."""

import tempfile
from pathlib import Path

import click
import polars
from xopen import xopen

from bench import harness
from onlinectr.training.cluster.connection import local_cluster


def shards(rows: int, number: int, folder: Path) -> list[Path]:
    frame, paths = polars.read_csv(harness.log(rows), infer_schema=False), []
    for at, part in enumerate(frame.iter_slices(-(-rows // number))):
        paths.append(folder / f"part{at}.jsonl.gz")
        with xopen(paths[-1], "wb") as file:
            file.write(part.write_ndjson().encode())
    return paths


@click.command(help=__doc__)
@click.option("--rows", default=8_000_000, show_default=True)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, local_cluster() as cluster:
        logs, model = shards(rows, 8, Path(scratch)), Path(scratch, "model")
        harness.run(harness.onlinectr("fit", logs[0], "--model", model))
        commands = {"fit": ["--json"], "eval": ["--model", model, "--json"], "predict": ["--model", model]}
        ways = {"one thread": ["--threads", 1], "default": [], "two workers": ["--cluster", cluster.scheduler_address]}
        lines = []
        for name, words in commands.items():
            runs = [harness.measure(harness.onlinectr(name, *logs, *words, *more)) for more in ways.values()]
            same = len({run.stdout.split('"timing"')[0] for run in runs}) == 1
            lines.append(
                [name, *(f"{run.seconds:.1f} s" for run in runs), f"{runs[1].seconds / runs[2].seconds:.2f}x", same]
            )
    harness.table([f"{rows:,} rows in 8 files", *ways, "gain", "same output"], lines)


if __name__ == "__main__":
    main()
