"""Converts an Arrow array to the text that each value would have in CSV."""

import numpy as np
import orjson
import pyarrow as pa

from onlinectr.batch import Array

LIMIT = 1e15  # below it, a float64 without a fraction is written as an integer
HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def as_text(column: pa.Array) -> pa.Array:
    """Binary strings, which are empty for nulls."""
    column = as_binary(column)
    return column.fill_null(b"") if column.null_count else column


def as_binary(column: pa.Array) -> pa.Array:
    """Binary strings and nulls. Plain types avoid the calls that make pyarrow import pandas, which takes long."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        entries = column.dictionary
        if entries.type in (pa.string_view(), pa.binary_view()):  # Arrow can't take from those
            entries = entries.cast(pa.large_binary())
        return as_binary(entries.take(column.indices))
    if isinstance(column, pa.ExtensionArray) and kind.extension_name in ("arrow.uuid", "arrow.json"):
        return as_binary(_uuids(column.storage) if kind.extension_name == "arrow.uuid" else column.storage)
    if kind == pa.float64() and _are_integers(column):
        column = column.cast(pa.int64()).cast(pa.string())
    elif kind == pa.large_string() or kind == pa.large_binary():
        column = pa.concat_arrays([column])  # Arrow refuses to cast a slice that lies over 2 GiB into its column
    elif is_list(kind) and not pa.types.is_nested(kind.value_type):
        column = as_lists(column.flatten(), sizes_of(column), column.is_null())
    elif isinstance(column, pa.ExtensionArray) or pa.types.is_nested(kind):
        values = [None if value is None else orjson.dumps(value, default=str) for value in column.to_pylist()]
        column = pa.array(values, pa.binary())
    elif pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit)).cast(pa.string())  # in UTC
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def sizes_of(lists: pa.Array) -> Array:
    import pyarrow.compute as pc  # plain columns don't need it, and it is slow to import

    return pc.list_value_length(lists).fill_null(0).to_numpy()


def as_lists(items: pa.Array, sizes: Array, null: pa.Array) -> pa.Array:
    """Each row's items as one JSON list of strings, given how many each has."""
    import pyarrow.compute as pc

    lists = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), as_text(items), mask=null)
    return pc.binary_join_element_wise(b'["', pc.binary_join(lists, b'","'), b'"]', b"")


def _are_integers(column: pa.Array) -> bool:
    column = column.drop_null()
    numbers = np.frombuffer(column.buffers()[1] or b"", np.float64, len(column), 8 * column.offset)
    return bool(((abs(numbers) < LIMIT) & (np.floor(numbers) == numbers)).all())


def _uuids(column: pa.Array) -> pa.Array:
    digits = HEX[np.frombuffer(column.buffers()[1], np.uint8, 16 * len(column), 16 * column.offset)]
    text = np.insert(digits.view(np.uint8).reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    valid = column.is_valid().buffers()[1]
    return pa.Array.from_buffers(pa.binary(36), len(column), [valid, pa.py_buffer(np.ascontiguousarray(text))])
