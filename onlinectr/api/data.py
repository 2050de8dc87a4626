"""Converts the Python API's inputs to logs: paths, DataFrames, or dicts, which become JSON Lines."""

import functools
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from onlinectr.api.spelling import as_json
from onlinectr.batch import Array
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.sources.logs import Log, logs_at

SOURCE = "<dicts>"


class Frame(Protocol):
    """A DataFrame of pandas or polars, or a Table of pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Path = str | os.PathLike[str]
Row = Mapping[str, Any]
Data = Path | Iterable[Path] | Frame | Iterable[Frame] | Iterable[Row]


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_frame(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")


def logs_of(data: Data, wanted: Callable[[str], bool] = lambda _: True) -> tuple[list[Log], bool]:
    """The logs, and whether they are files. Columns of a frame whose titles aren't `wanted` may come out empty."""
    if isinstance(data, Mapping):
        raise UsageError("one dict is no batch: use predict_one or learn_one, or give a list of dicts or a DataFrame")
    items: Any = [data] if is_path(data) or is_frame(data) else data
    if not isinstance(items, Iterable) or isinstance(items, io.IOBase):
        raise UsageError(f"expected paths, DataFrames or dicts, not {type(data).__name__}")
    items = iter(items)
    head = list(itertools.islice(items, 1))
    items = itertools.chain(head, items)
    if head and is_path(head[0]):
        return logs_at(list(_all_of(is_path, items))), True
    if head and is_frame(head[0]):
        return [frame_log(frame, wanted, {}) for frame in _all_of(is_frame, items)], False
    if head and not hasattr(head[0], "keys"):
        raise UsageError(f"expected paths, DataFrames or dicts, not {type(data).__name__} of {type(head[0]).__name__}")
    return [dicts_log(items)], False


def _all_of(kind: Callable[[object], bool], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if not kind(item):
            raise UsageError(f"give only paths, only DataFrames or only dicts: a {type(item).__name__} is out of place")
        yield item


def frame_log(frame: Any, wanted: Callable[[str], bool], beside: Mapping[str, Array]) -> Log:
    try:
        from onlinectr.api import frames
    except ImportError:
        raise UsageError("a DataFrame is read through pyarrow: install onlinectr[parquet]") from None
    return frames.frame_log(frame, wanted, beside)


def dicts_log(rows: Iterable[Row]) -> Log:
    text = io.BytesIO()
    for line, row in enumerate(rows, 1):
        if type(row) is not dict and (is_frame(row) or not hasattr(row, "keys")):
            raise DataError(f"{SOURCE}, line {line}: expected a dict, not {type(row).__name__}")
        try:
            text.write(as_json(row if type(row) is dict else dict(row)) + b"\n")
        except (TypeError, RecursionError) as error:
            raise DataError(f"{SOURCE}, line {line}: a value can't be read: {error.__cause__ or error}") from error
    return lines_log(text.getvalue())


def lines_log(text: bytes) -> Log:
    return Log(SOURCE, functools.partial(io.BytesIO, text), rereadable=True, in_memory=True)


def joined(logs: Iterable[Log]) -> list[Log]:
    """The same rows, with adjacent logs of dicts as one. Opening a log costs as much as reading a hundred rows."""
    groups = itertools.groupby(logs, lambda one: one.name == SOURCE)
    parts = ([lines_log(b"".join(one.opener().read() for one in own))] if dicts else own for dicts, own in groups)
    return list(itertools.chain.from_iterable(parts))
