"""How fast each way of writing a log is learned from, beside Vowpal Wabbit's `--ftrl` on its own text.

The same simulated rows go through `fit --learner ftrl`, and times are of the whole process. For `frame` that includes
loading a Parquet file into polars. `vw` has all its features in one namespace, which is the least for Vowpal Wabbit to
parse; `namespaces.vw` has a namespace for each column, and Vowpal Wabbit is timed on that file too.
"""

import sys
from pathlib import Path

import click
import polars as pl
from xopen import xopen

from bench.harness import Command, log, measure, onlinectr, table
from bench.paths import FRAME, FTRL, LEARN, piped, scanned
from bench.paths import converted as converted_by_polars
from tests.simulators.shapes import SHAPES

FORMS = "csv", "quoted.csv", "gz", "zst", "pipe", "jsonl", "parquet", "frame", "vw", "namespaces.vw"
ROWS = {"avazu": 10_000_000, "criteo": 10_000_000, "wide": 3_000_000}  # so that each file fits in the page cache


def write(plain: Path, form: str, path: Path) -> None:
    if form == "zst":
        with xopen(path, "wb", threads=0) as out, plain.open("rb") as source:
            out.writelines(iter(lambda: source.read(1 << 20), b""))
    elif form == "quoted.csv":
        scanned(plain).sink_csv(path, quote_style="always")
    else:
        rows = scanned(plain).drop("id", strict=False)
        names = [name for name in rows.collect_schema() if name != "click"]
        cells = (f"|{name} " + pl.col(name).cast(pl.String).str.replace_all("[ :|]", "_") for name in names)
        lines = rows.select(pl.concat_str(2 * pl.col("click") - 1, *cells, separator=" ", ignore_nulls=True))
        lines.sink_csv(path, include_header=False, quote_style="never")


def converted(plain: Path, form: str) -> Path:
    """The log in another form, written on first use."""
    if form in ("gz", "jsonl", "parquet"):
        return converted_by_polars(plain, form)
    path = plain.with_name(f"{plain.name}.as.{form}")
    if not path.exists():
        write(plain, form, draft := path.with_name(f"draft.{path.name}"))
        draft.replace(path)
    return path


def ours(shape: str, rows: int, form: str) -> Command:
    if form == "frame":
        return [sys.executable, "-c", FRAME, converted(log(rows, shape), "parquet")]
    if form == "pipe":
        return piped(log(rows, shape), onlinectr("fit", *FTRL))
    return onlinectr("fit", *FTRL, file(shape, rows, form))


def file(shape: str, rows: int, form: str) -> Path:
    return log(rows, shape, form.replace("csv", "log")) if form in ("csv", "vw") else converted(log(rows, shape), form)


@click.command(help=__doc__)
@click.option("--shape", "shapes", type=click.Choice(list(SHAPES)), multiple=True, help="[default: all]")
@click.option("--form", "forms", type=click.Choice(FORMS), multiple=True, help="[default: all]")
@click.option("--rows", type=click.IntRange(1000), help="[default: 10 million, or 3 million wide ones]")
@click.option("--repeats", default=3, show_default=True, help="Take the median of this many runs of onlinectr.")
def main(shapes: tuple[str, ...], forms: tuple[str, ...], rows: int | None, repeats: int) -> None:
    lines = []
    for shape in shapes or SHAPES:
        count, theirs = rows or ROWS[shape], {}
        for form in forms or FORMS:
            if (text := form if form.endswith("vw") else "vw") not in theirs:
                theirs[text] = measure([*LEARN, "-d", file(shape, count, text)], warm_up=["true"]).seconds
            seconds = measure(ours(shape, count, form), repeats, ours(shape, 1000, form)).seconds
            figures = (
                f"{seconds:.2f}",
                f"{count / seconds:,.0f}",
                f"{theirs[text]:.2f}",
                f"{theirs[text] / seconds:.1f}x",
            )
            lines.append([shape, f"{count:,}", form, *figures])
    table(["shape", "rows", "form", "seconds", "rows/s", "Vowpal Wabbit, s", "speed"], lines)


if __name__ == "__main__":
    main()
