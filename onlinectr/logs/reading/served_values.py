"""The values of `--serve-as`, encoded."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch, Cells, Lists, Place
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.formats.format import Format, Located
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.native.bytes import PADDING
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema


def served_row(schema: Schema, layout: Layout) -> Batch:
    """A row with only the values of `--serve-as`."""
    time_format = TimeFormat.of(layout.time_format, schema.time_style)
    plan = EncodingPlan.of(Format("", schema.features), schema, time_format, labelled=False, keep_cells=False)
    empty = np.zeros((1, len(schema.features)), np.int32)
    cells = Cells(schema.features, schema.features, np.zeros(PADDING, np.uint8), empty, empty)
    return plan.batch(Located(cells, np.ones(1, np.int64), Place(), lambda _: b""))


def with_served_values(rows: Batch, schema: Schema, served: Batch) -> Batch:
    """The rows with the values of `served_row` in place of their own."""
    fields = [field.column in schema.serve_as for field in schema.fields]
    numeric = [name in schema.serve_as for name in schema.numeric]
    return replace(
        rows,
        hashes=np.where(fields, served.hashes, rows.hashes),
        numbers=np.where(numeric, served.numbers, rows.numbers),
        times=served.times.repeat(len(rows)) if schema.time in schema.serve_as else rows.times,
        lists=rows.lists and served.lists and with_served_items(rows.lists[:], schema, served.lists[:]),
    )


def with_served_items(own: Lists, schema: Schema, served: Lists) -> Lists:
    count = len(own.starts) - 1
    own = own.where(np.array([name not in schema.serve_as for name in schema.lists])[own.columns])
    both = Lists.concatenated([own, served[np.zeros(count, int)]])
    item_rows = np.repeat(np.arange(2 * count) % count, np.diff(both.starts))
    order = np.lexsort([both.columns, item_rows])
    starts = np.searchsorted(item_rows[order], np.arange(count + 1))
    return Lists(starts, both.hashes[order], both.columns[order], both.values[order])
