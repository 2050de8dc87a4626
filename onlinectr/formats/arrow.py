"""Parquet, and other Arrow record batches. Each cell is converted to the text that it would have in CSV."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from onlinectr.batch import Array, Cells, Place
from onlinectr.encoding.values import MINUS
from onlinectr.errors import DataError
from onlinectr.formats.base import Format, Located
from onlinectr.formats.blocks import Text, rows_per_block
from onlinectr.native.bytes import PADDING, lowest_bit
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.sources.logs import Log, read_errors

LIMIT = 1e15  # below it, the encoder gives an integer the same hash however it is written
INTEGER_BYTES = 16  # bytes of an integer below LIMIT, with its sign


@dataclass(frozen=True)
class Records:
    batch: pa.RecordBatch
    before: int  # rows before this batch; used as both the offset and the line of a Place


@dataclass(frozen=True)
class Arrow(Format):
    @classmethod
    def of(cls, source: str, schema: pa.Schema) -> "Arrow":
        return cls(source, tuple(name.strip() for name in _flat(schema.empty_table()).column_names))

    def locate(self, block: Records) -> Located:
        rows, table = len(block.batch), _flat(pa.table(block.batch))
        bounds, pieces, size = np.empty((len(self.titles), rows + 1), np.int32), [], 0
        for index, column in enumerate(table.columns):
            text = _as_text(column.chunk(0))
            _, offsets, data = text.buffers()
            offsets = np.frombuffer(offsets, np.int32, rows + 1, 4 * text.offset)
            pieces.append(np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]])
            if size + len(pieces[-1]) >= 1 << 30:
                raise DataError(f"{self.source}: the {rows:,} rows after row {block.before:,} hold over 1 GiB of text")
            np.add(offsets, size - offsets[0], out=bounds[index])
            size += len(pieces[-1])
        data, bounds = np.concatenate([*pieces, np.zeros(PADDING, np.uint8)]), np.ascontiguousarray(bounds.T)
        cells, after = Cells(self.names, self.titles, data, bounds[:-1], bounds[1:]), block.before + rows

        def row_text(row: int) -> bytes:
            values = {title: cells.cell(row, name) for name, title in zip(self.names, self.titles, strict=True)}
            return orjson.dumps(values, default=lambda text: text.decode(errors="replace"))

        return Located(cells, np.arange(block.before + 1, after + 1), Place(after, after), row_text)


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _as_text(column: pa.Array) -> pa.Array:
    """Strings without nulls."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _as_text(column.dictionary_decode())
    if pa.types.is_integer(kind) or kind == pa.float64():
        numbers = column.to_numpy(zero_copy_only=False).astype(np.float64)  # a null is NaN
        offsets, text = np.empty(len(column) + 1, np.int32), np.empty(len(column) * INTEGER_BYTES, np.uint8)
        if write_integers(numbers, offsets, text):
            return pa.Array.from_buffers(pa.binary(), len(column), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
    elif kind == pa.large_string() or kind == pa.large_binary():
        column = pa.concat_arrays([column])  # Arrow refuses to cast a slice that lies over 2 GiB into its column
    elif pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))  # in UTC
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and not pa.types.is_nested(kind.value_type):
        items = type(column).from_arrays(column.offsets, _as_text(column.values))
        column = pc.binary_join_element_wise(b'["', pc.binary_join(items, b'","'), b'"]', b"")
    elif isinstance(column, pa.ExtensionArray) or pa.types.is_nested(kind):
        values = column.to_pylist()
        column = pa.array(
            [None if value is None else orjson.dumps(value, default=str) for value in values], pa.binary()
        )
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string())
    column = column.cast(pa.binary())
    return column.fill_null(b"") if column.null_count else column


@contextlib.contextmanager
def open_parquet(log: Log, text: Text) -> Iterator[tuple[Arrow, Iterator[Records]]]:
    with contextlib.ExitStack() as stack:
        if (file := text.stream.seekable_file()) is None:  # a Parquet file's index is at its end
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(text.rest())
        with read_errors(log.name):
            parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
            arrow = Arrow.of(log.name, parquet.schema_arrow)
        yield arrow, _records(log, parquet, rows_per_block(len(arrow.titles)))


def _records(log: Log, parquet: pq.ParquetFile, rows: int) -> Iterator[Records]:
    before = 0
    with read_errors(log.name):
        for batch in parquet.iter_batches(rows, use_threads=False):
            skipped = min(max(log.start.line - before, 0), len(batch))
            log.consumed = (log.size or 0) * (before + len(batch)) // parquet.metadata.num_rows
            if skipped < len(batch):
                yield Records(batch[skipped:], before + skipped)
            before += len(batch)


@kernel
def write_integers(numbers: Array, offsets: Array, text: Array) -> bool:
    """Write each number's digits, and nothing for NaN. Returns False at the first non-integer."""
    at = offsets[0] = 0
    for row, number in enumerate(numbers):
        if number == number:
            if not abs(number) < LIMIT or I64(number) != number:
                return False
            text[U64(at)] = MINUS
            at, rest = at + np.signbit(number), U64(I64(abs(number)))
            if rest < U64(10**8):
                at = _write_digits(text, at, rest, 1)
            else:
                at = _write_digits(text, _write_digits(text, at, rest // U64(10**8), 1), rest % U64(10**8), 8)
        offsets[row + 1] = at
    return True


@inline
def _write_digits(text: Array, at: int, number: U64, least: int) -> int:
    """Write up to eight digits, and return where they end. They are computed in parallel, without branches."""
    fours = number // U64(10000) | number % U64(10000) << U64(32)
    hundreds = fours * U64(10486) >> U64(20) & U64(0x0000007F0000007F)
    twos = hundreds | (fours - hundreds * U64(100)) << U64(16)
    tens = twos * U64(103) >> U64(10) & U64(0x000F000F000F000F)
    digits = tens | (twos - tens * U64(10)) << U64(8)
    zeros = min(lowest_bit(digits) >> 3, 8 - least)
    word = (digits | U64(0x3030303030303030)) >> U64(8 * zeros)
    for index in range(8):
        text[U64(at + index)] = word >> U64(8 * index)
    return at + 8 - zeros
