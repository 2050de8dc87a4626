"""DataFrames as logs: Arrow's buffers go to the reader a block at a time, as Parquet's do."""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from onlinectr.api.spelling import as_cell
from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.formats.arrow import Arrow, Records
from onlinectr.formats.blocks import rows_per_block
from onlinectr.formats.limits import SAMPLE_ROWS
from onlinectr.formats.tables import MemoryLog, Table
from onlinectr.schema import normalise
from onlinectr.wording import quoted

SOURCE = "<frame>"
UNIFORM = "string", "bytes", "boolean", "empty"  # columns of objects that Arrow converts without coercing any


def frame_log(frame: Any, wanted: Callable[[str], bool], beside: Mapping[str, Array]) -> MemoryLog:
    """Columns that aren't `wanted` are not converted. Those in `beside` are added, or replace same-named ones."""
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        frame = frame.copy() if len(frame) < SAMPLE_ROWS else frame  # so few may be kept, and the caller's may change
        columns, convert = [(str(title), column) for title, column in frame.items()], _from_pandas
    elif (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
        columns, convert = [(column.name, column) for column in frame], _from_polars
    else:
        table = pa.table(frame)
        columns, convert = list(zip(table.column_names, table.columns, strict=True)), _from_arrow
    replaced = set(map(normalise, beside))
    titles, arrays = list(beside), list(map(pa.array, beside.values()))
    for title, column in columns:
        if normalise(title) not in replaced:
            titles.append(title)
            try:
                arrays.append(convert(column) if wanted(title) else pa.nulls(len(column)))
            except (pa.ArrowException, TypeError, OverflowError) as error:
                raise DataError(f"{SOURCE}: the column {quoted(title)} can't be read: {error}") from error
    return MemoryLog(SOURCE, functools.partial(_open, pa.table(arrays, titles)), rereadable=True)


def _open(table: pa.Table) -> Table:
    arrow = Arrow.of(SOURCE, table.schema)
    batches = [batch for batch in table.to_batches(rows_per_block(len(arrow.titles))) if len(batch)]
    blocks = map(Records, batches, itertools.accumulate(map(len, batches), initial=0))
    return Table(arrow, lambda _: next(blocks, None))


def _from_pandas(column: Any) -> pa.ChunkedArray:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.array.codes
        return _from_pandas(pd.Series(column.dtype.categories)).take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.SparseDtype):
        return _from_pandas(column.sparse.to_dense())
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype) or (
        column.dtype == object
        and pd.api.types.infer_dtype(column) not in UNIFORM
        and not any(isinstance(value, dict) for value in column)
    ):
        return pa.chunked_array([_one_by_one(column.tolist())])
    values = pa.array(column, from_pandas=True)
    return _from_arrow(values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))


def _from_polars(column: Any) -> pa.ChunkedArray:
    import polars as pl

    if column.dtype == pl.Object:
        return pa.chunked_array([_one_by_one(column.to_list())])
    if str(column.dtype).endswith("Int128"):  # as it reads Avazu's ids; Arrow has no such type
        column = column.cast(pl.String)
    return _from_arrow(pa.chunked_array(column))


def _from_arrow(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([_respelled(chunk) for chunk in column.chunks]) if column.num_chunks else column


def _respelled(values: pa.Array) -> pa.Array:
    """Convert values to text where Arrow's own formatting differs from that of `spelling.py`."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        words = _respelled(values.dictionary)
        return (words.cast(pa.large_string()) if words.type == pa.string_view() else words).take(values.indices)
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(_respelled, values.flatten())), [field.name for field in kind])
    if pa.types.is_timestamp(kind):
        return _times(values)
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        distinct = values.dictionary_encode()
        return _one_by_one(distinct.dictionary.to_pylist()).take(distinct.indices)
    return values


def _times(times: pa.Array) -> pa.Array:
    zone, distinct = times.type.tz, times.dictionary_encode()
    text = distinct.dictionary.cast(pa.timestamp("us", zone), safe=False).cast(pa.large_string())
    text = pc.replace_substring(text, ".000000", "")
    if zone:
        text = pc.binary_replace_slice(pc.replace_substring(text, "Z", "+0000"), -2, -2, ":")
    else:
        text = pc.if_else(pc.ends_with(text, " 00:00:00"), pc.binary_replace_slice(text, -9, 99, ""), text)
    return text.take(distinct.indices)


def _one_by_one(values: list[Any]) -> pa.Array:
    return pa.array(map(as_cell, values), pa.large_binary(), size=len(values))
