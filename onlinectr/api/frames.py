"""DataFrames as logs: Arrow's buffers go to the reader a block at a time, as Parquet's do."""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from onlinectr.api.spelling import as_cell
from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.logs.formats.arrow import Arrow, Records
from onlinectr.logs.formats.arrowspelling import coded, respelled
from onlinectr.logs.formats.blocks import rows_per_block
from onlinectr.logs.formats.limits import SAMPLE_ROWS
from onlinectr.logs.formats.tables import MemoryLog, Table
from onlinectr.schema import normalise
from onlinectr.support.wording import quoted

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
                if convert is _from_pandas and wanted(f"{title}.") and column.dtype == object and _has_dicts(column):
                    arrays.append(_from_arrow(pa.chunked_array([_nested(column)])))
                else:
                    arrays.append(convert(column) if wanted(title) else pa.nulls(len(column)))
            except (pa.ArrowException, TypeError, OverflowError) as error:
                raise DataError(f"{SOURCE}: the column {quoted(title)} can't be read: {error}") from error
    return MemoryLog(SOURCE, functools.partial(_open, pa.table(arrays, titles)), rereadable=True, in_memory=True)


def _open(table: pa.Table) -> Table:
    arrow = Arrow.of(SOURCE, table.schema)
    batches = [batch for batch in table.to_batches(rows_per_block(len(arrow.titles))) if len(batch)]
    blocks = map(Records, batches, itertools.accumulate(map(len, batches), initial=0))
    return Table(arrow, lambda _: next(blocks, None))


def _from_pandas(column: Any) -> pa.ChunkedArray:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.array.codes
        entries = _from_pandas(pd.Series(column.dtype.categories)).combine_chunks()
        return pa.chunked_array([coded(pa.array(codes, mask=codes < 0), entries)])
    if isinstance(column.dtype, pd.SparseDtype):
        return _from_pandas(column.sparse.to_dense())
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype) or (
        column.dtype == object and pd.api.types.infer_dtype(column) not in UNIFORM
    ):
        return pa.chunked_array([_one_by_one(column.tolist())])
    values = pa.array(column, from_pandas=True)
    return _from_arrow(values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))


def _has_dicts(column: Any) -> bool:
    """Whether a pandas column of objects has keys within it."""

    def within(value: Any) -> bool:
        return isinstance(value, dict) or (isinstance(value, list | tuple | np.ndarray) and any(map(within, value)))

    return sys.modules["pandas"].api.types.infer_dtype(column) not in UNIFORM and any(map(within, column))


def _nested(column: Any) -> pa.Array:
    def spelled(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): spelled(item) for key, item in value.items()}
        if isinstance(value, list | tuple | np.ndarray):
            return list(map(spelled, value))
        return None if value is None or value != value else as_cell(value)

    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a key has numbers in some rows and text in others
        return pa.array(list(map(spelled, column)))


def _from_polars(column: Any) -> pa.ChunkedArray:
    import polars as pl

    if column.dtype == pl.Object:
        return pa.chunked_array([_one_by_one(column.to_list())])
    if str(column.dtype).endswith("Int128"):  # as it reads Avazu's ids; Arrow has no such type
        column = column.cast(pl.String)
    return _from_arrow(pa.chunked_array(column))


def _from_arrow(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([respelled(chunk) for chunk in column.chunks]) if column.num_chunks else column


def _one_by_one(values: list[Any]) -> pa.Array:
    return pa.array(map(as_cell, values), pa.large_binary(), size=len(values))
