"""Gives each value of an Arrow array the text that it would have in CSV, with as little writing as it can.

Strings stay as they lie in Arrow's buffers, and a dictionary's entries are written once.
"""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from onlinectr.batch import Array
from onlinectr.native.bytes import lowest_bit
from onlinectr.native.jit import I64, U32, U64, kernel

LIMIT = 1e15  # below it, a float64 without a fraction is written as an integer
INLINE = 12  # bytes that fit in the view of a string
NO_TEXT = np.empty(0, np.uint8)
HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def locate_values(column: pa.Array, starts: Array, ends: Array) -> Array:
    """Set where each value lies in the bytes that are returned. A null is empty."""
    if column.null_count == len(column):
        starts[:] = ends[:] = 0
        return NO_TEXT
    text = _locate_valid(column, starts, ends)
    if column.null_count:
        clear_nulls(_buffer(column, 0, np.uint8), column.offset, starts, ends)
    return text


def _locate_valid(column: pa.Array, starts: Array, ends: Array) -> Array:
    kind, rows = column.type, slice(column.offset, column.offset + len(column))
    if pa.types.is_dictionary(kind) and len(entries := column.dictionary) <= 2 * len(column):
        bounds = np.empty((2, len(entries)), np.int32)
        text = locate_values(entries, *bounds)
        look_up_entries(_buffer(column, 1, _numpy_type(kind.index_type))[rows].astype(np.int32), bounds, starts, ends)
        return text
    if pa.types.is_integer(kind) or kind == pa.float64():
        words = np.empty(len(column), np.uint64)
        if write_integers(_buffer(column, 1, _numpy_type(kind))[rows].astype(np.float64), words, starts, ends):
            return words.view(np.uint8)
    if kind in (pa.string_view(), pa.binary_view()):
        views = _buffer(column, 1, np.uint8)[16 * rows.start : 16 * rows.stop]
        if locate_views(views.view(np.int32), starts, ends):
            return views
    if kind not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        column = as_text(column)
    large = column.type in (pa.large_string(), pa.large_binary())
    offsets = _buffer(column, 1, np.int64 if large else np.int32)[column.offset :][: len(column) + 1]
    np.subtract(offsets[1:], offsets[0], out=ends, casting="unsafe")
    starts[0], starts[1:] = 0, ends[:-1]
    return _buffer(column, 2, np.uint8)[offsets[0] : offsets[-1]]


def _numpy_type(kind: pa.DataType) -> str:
    return f"{'f' if pa.types.is_floating(kind) else 'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.byte_width}"


def _buffer(column: pa.Array, index: int, dtype: type | str) -> Array:
    """It is always read-only, so that a kernel is compiled once."""
    buffer = memoryview(column.buffers()[index] or b"").toreadonly()
    return np.frombuffer(buffer, dtype, len(buffer) // np.dtype(dtype).itemsize)


def as_text(column: pa.Array) -> pa.Array:
    """Binary strings, which are empty for nulls."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        entries = column.dictionary
        if entries.type in (pa.string_view(), pa.binary_view()):  # Arrow can't take from those
            entries = entries.cast(pa.large_binary())
        return as_text(entries.take(column.indices))
    if isinstance(column, pa.ExtensionArray) and kind.extension_name in ("arrow.uuid", "arrow.json"):
        return as_text(_uuids(column.storage) if kind.extension_name == "arrow.uuid" else column.storage)
    if kind == pa.float64() and _are_integers(column):
        column = column.cast(pa.int64()).cast(pa.string())
    elif kind == pa.large_string() or kind == pa.large_binary():
        column = pa.concat_arrays([column])  # Arrow refuses to cast a slice that lies over 2 GiB into its column
    elif is_list(kind) and not pa.types.is_nested(kind.value_type):
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        column = as_lists(column.flatten(), sizes, column.is_null())
    elif isinstance(column, pa.ExtensionArray) or pa.types.is_nested(kind):
        values = [None if value is None else orjson.dumps(value, default=str) for value in column.to_pylist()]
        column = pa.array(values, pa.binary())
    elif pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit)).cast(pa.string())  # in UTC
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string())
    column = column.cast(pa.binary())
    return column.fill_null(b"") if column.null_count else column


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def as_lists(items: pa.Array, sizes: Array, null: pa.Array) -> pa.Array:
    """Each row's items as one JSON list of strings, given how many each has."""
    lists = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), as_text(items), mask=null)
    return pc.binary_join_element_wise(b'["', pc.binary_join(lists, b'","'), b'"]', b"")


def _are_integers(column: pa.Array) -> bool:
    return bool(pc.all(pc.and_(pc.less(pc.abs(column), LIMIT), pc.equal(pc.floor(column), column))).as_py())


def _uuids(column: pa.Array) -> pa.Array:
    digits = HEX[_buffer(column, 1, np.uint8)[: 16 * (column.offset + len(column))][16 * column.offset :]]
    text = np.insert(digits.view(np.uint8).reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    valid = column.is_valid().buffers()[1]
    return pa.Array.from_buffers(pa.binary(36), len(column), [valid, pa.py_buffer(np.ascontiguousarray(text))])


@kernel
def clear_nulls(valid: Array, first: int, starts: Array, ends: Array) -> None:
    """`valid` is Arrow's bitmap, which these rows enter at bit `first`."""
    for row in range(len(starts)):
        bit = U64(first + row)
        ends[row] = starts[row] + (ends[row] - starts[row]) * I64(valid[bit >> U64(3)] >> (bit & U64(7)) & U64(1))


@kernel
def look_up_entries(indices: Array, bounds: Array, starts: Array, ends: Array) -> None:
    for row in range(len(indices)):
        entry = min(U32(indices[row]), U32(bounds.shape[1] - 1))  # a null's index may be anything
        starts[row], ends[row] = bounds[0, entry], bounds[1, entry]


@kernel
def locate_views(views: Array, starts: Array, ends: Array) -> bool:
    """A view is a size and then, if they fit, the bytes. Returns whether all do."""
    fit = True
    for row in range(len(starts)):
        size = views[U64(4 * row)]
        starts[row], ends[row], fit = 16 * row + 4, 16 * row + 4 + size, fit & (U32(size) <= U32(INLINE))
    return fit


@kernel
def write_integers(numbers: Array, words: Array, starts: Array, ends: Array) -> bool:
    """Write each number at the end of its own eight bytes, and nothing for NaN. Returns whether all could be.

    The digits are computed in parallel and without branches, so the loop vectorises.
    """
    fit = True
    for row in range(len(numbers)):
        number = numbers[row]
        small = (number > -1e7) & (number < 1e8)
        size = U32(np.int32(abs(number) if small else 0.0))
        fit &= (size == abs(number)) | (number != number)
        high = U32(size // U32(10000))
        fours = U64(high) | U64(U32(size - high * U32(10000))) << U64(32)
        hundreds = fours * U64(10486) >> U64(20) & U64(0x0000007F0000007F)
        twos = hundreds | (fours - hundreds * U64(100)) << U64(16)
        tens = twos * U64(103) >> U64(10) & U64(0x000F000F000F000F)
        digits = tens | (twos - tens * U64(10)) << U64(8)
        blanks = (lowest_bit(digits | U64(1 << 56)) >> 3) - np.signbit(number)
        sign = U64(ord("0") ^ ord("-")) << U64(8 * blanks & 63) if np.signbit(number) else U64(0)
        words[row] = (digits | U64(0x3030303030303030)) ^ sign
        starts[row], ends[row] = 8 * row + (blanks if small else 8), 8 * row + 8
    return fit
