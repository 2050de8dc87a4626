"""Reads bytes through a Reader, and gathers all that it gives into one comparable value."""

import csv
import io
from dataclasses import dataclass, field

import numpy as np

from onlinectr.batch import Place
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.options.reading import Layout, Roles


class Trickle(io.BytesIO):
    """Gives a few bytes a read, like a slow pipe."""

    def __init__(self, content, step):
        super().__init__(content)
        self.step = step

    def readinto(self, buffer):
        return super().readinto(memoryview(buffer)[: self.step])

    def seekable(self):
        return False


def log_of(content, step=None, name="log", start=None):
    content = content.encode() if isinstance(content, str) else content
    return Log(name, lambda: Trickle(content, step) if step else io.BytesIO(content), start=start or Place())


@dataclass
class Read:
    """Two are equal if they would give the same model. Bad rows are only in `faults` and `cells`."""

    fields: list
    hashes: list
    numbers: list
    labels: list
    weights: list
    times: list
    lists: list
    schema: object = field(compare=False)
    layout: object = field(compare=False)
    lines: list = field(compare=False)
    faults: list = field(compare=False)
    cells: list = field(compare=False)
    ends: list = field(compare=False)

    def column(self, name):
        return [row[self.fields.index(name)] for row in self.hashes]


def read(*contents, step=None, schema=None, labelled=True, threads=None, start=None, **options):
    logs = [log_of(content, step, f"log{index or ''}", start) for index, content in enumerate(contents)]
    roles = schema or Roles.pick(options)
    reader = Reader(logs, Layout.pick(options), roles, labelled=labelled, keep_cells=True, threads=threads)
    whole = list(reader)
    batches = [batch[batch.valid()] for batch in whole]

    def joined(name):
        arrays = (getattr(batch, name) for batch in batches)
        return [row for array in arrays for row in np.where(array != array, None, array).tolist()]

    def items(lists):
        pairs = list(zip(lists.columns.tolist(), lists.hashes.tolist(), strict=True))
        return [pairs[start:end] for start, end in zip(lists.starts, lists.starts[1:], strict=False)]

    return Read(
        [field.name for field in reader.schema.fields],
        *map(joined, ("hashes", "numbers", "labels", "weights", "times")),
        [row for batch in batches if batch.lists for row in items(batch.lists)],
        reader.schema,
        reader.layout,
        joined("lines"),
        [fault for batch in whole for fault in batch.faults.values()],
        [
            dict(zip(batch.cells.names, row, strict=True))
            for batch in whole
            for row in zip(*map(batch.cells.column, batch.cells.names), strict=True)
        ],
        [batch.end for batch in whole],
    )


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def one_column(name, cells, **options):
    """Reads a log with a label and one more column."""
    return read(as_csv([["click", name], *([0, cell] for cell in cells)]), **options)
