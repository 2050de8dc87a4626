"""How fast each way of writing a log is read: `python -m bench.formats [ROWS]`.

The same simulated Avazu-shaped rows go through `fit --learner ftrl`. The rates are those of the run itself, without the
interpreter's start.
"""

import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from xopen import xopen

from bench.harness import log, measure, onlinectr, table

REPEATS = 3
FORMS = "quoted.csv", "iso.csv", "gz", "zst", "jsonl", "parquet"


def batches(plain: Path) -> Iterator[pa.RecordBatch]:
    types = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()})
    yield from pyarrow.csv.open_csv(plain, pyarrow.csv.ReadOptions(block_size=1 << 25), convert_options=types)


def with_iso_times(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Each row gets a millisecond of its own within its hour, as an ad server would write."""
    hours = pc.strptime(batch["hour"].cast(pa.string()), "%y%m%d%H", "ms")
    times = pc.add(hours, pa.array([row * 17 % 3_600_000 for row in range(len(batch))], pa.duration("ms")))
    return batch.set_column(batch.schema.get_field_index("hour"), "hour", pc.strftime(times, "%Y-%m-%dT%H:%M:%SZ"))


def write(plain: Path, form: str, path: Path) -> None:
    if form == "parquet":
        with pyarrow.parquet.ParquetWriter(path, next(batches(plain)).schema) as writer:
            for batch in batches(plain):
                writer.write_batch(batch)
        return
    with xopen(path, "wb", threads=0) as out, plain.open("rb") as source:
        if form in ("gz", "zst"):
            out.writelines(iter(lambda: source.read(1 << 20), b""))
            return
        out.write(b"" if form == "jsonl" else source.readline())
        for batch in batches(plain):
            if form == "jsonl":
                out.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in batch.to_pylist())
            else:
                style = "none" if form == "iso.csv" else "all_valid"
                options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
                pyarrow.csv.write_csv(with_iso_times(batch) if form == "iso.csv" else batch, out, options)


def converted(plain: Path, form: str) -> Path:
    """The log in one of FORMS, written on first use."""
    path = plain.with_name(f"{plain.name}.{form}")
    if not path.exists():
        draft = path.with_name(f"draft.{path.name}")
        write(plain, form, draft)
        draft.replace(path)
    return path


def decompression_seconds(path: Path) -> float:
    room, start = bytearray(1 << 20), time.perf_counter()
    with xopen(path, "rb", threads=0) as file:
        while file.readinto(room):  # type: ignore[attr-defined]
            pass
    return time.perf_counter() - start


def orjson_seconds(path: Path) -> float:
    start = time.perf_counter()
    with path.open("rb") as lines:
        for line in lines:
            orjson.loads(line)
    return time.perf_counter() - start


def main(rows: int = 10_000_000) -> None:
    plain = log(rows)
    paths = {"csv": plain} | {form: converted(plain, form) for form in FORMS}
    fit = onlinectr("fit", "--learner", "ftrl", "--json")
    commands = {form: [*fit, path] for form, path in paths.items()}
    commands["pipe"] = ["sh", "-c", f"cat {shlex.quote(str(plain))} | {shlex.join(map(str, fit))}"]
    results = {form: measure(command, REPEATS).json() for form, command in commands.items()}
    if any(result["progressive"] != results["csv"]["progressive"] for result in results.values()):
        raise SystemExit("The forms gave different models.")
    rates = {form: result["timing"]["rows_per_second"] for form, result in results.items()}
    yardsticks = dict.fromkeys(rates, ("plain CSV", rates["csv"]))
    for form in ("gz", "zst"):
        yardsticks[form] = "decompression alone", rows / decompression_seconds(paths[form])
    yardsticks["jsonl"] = "a bare orjson.loads loop", rows / orjson_seconds(paths["jsonl"])
    table(
        ["form", "rows/s", "against", "its rows/s", "ratio"],
        (
            [form, f"{rates[form]:,.0f}", name, f"{rate:,.0f}", f"{rates[form] / rate:.0%}"]
            for form, (name, rate) in yardsticks.items()
        ),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
