"""How fast a Delta and an Iceberg table are learned, beside copies of their own Parquet files in a plain folder.

Times are of the whole process, which for a table includes importing its library and reading its metadata.
"""

import shutil
import tempfile
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog

from bench.harness import log, measure, onlinectr, table
from bench.paths import converted

APPENDED_ROWS = 1_000_000


def write_tables(parquet: Path, folder: Path) -> dict[str, Path]:
    catalog = InMemoryCatalog("lake", warehouse=folder.as_uri())
    catalog.create_namespace("ads")
    for batch in pq.ParquetFile(parquet).iter_batches(APPENDED_ROWS):
        rows = pa.table(batch).drop_columns("id")  # neither format has a type for its 20 digits
        write_deltalake(folder / "delta", rows, mode="append")
        catalog.create_table_if_not_exists("ads.log", rows.schema, (folder / "iceberg").as_uri()).append(rows)
    return {kind: folder / kind for kind in ("delta", "iceberg")}


def plain_copy(folder: Path) -> Path:
    copy = folder.with_suffix(".files")
    copy.mkdir()
    for number, file in enumerate(sorted(folder.rglob("*.parquet"), key=lambda file: file.stat().st_mtime)):
        shutil.copy(file, copy / f"{number}.parquet")
    return copy


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def main(rows: int, repeats: int) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for kind, folder in write_tables(converted(log(rows), "parquet"), Path(scratch)).items():
            files = plain_copy(folder)
            for name, options in {"default": (), "ftrl": ("--learner", "ftrl")}.items():
                own, plain = (measure(onlinectr("fit", path, *options), repeats).seconds for path in (folder, files))
                lines.append([kind, name, f"{own:.2f}", f"{plain:.2f}", f"{plain / own:.0%}"])
    table(["table", "model", "seconds", "its files, s", "speed"], lines)


if __name__ == "__main__":
    main()
