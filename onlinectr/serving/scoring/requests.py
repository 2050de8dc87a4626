"""Finds the cells of a request, {"context": {...}, "candidates": [{...}, ...]}, in its bytes.

Each object goes through the kernels that read a line of JSON Lines, so it gives the same cells. As there, Python parses
the text only to explain why a kernel rejected it.
"""

import codecs
from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import ROOM
from onlinectr.logs.formats.jsonvalues import (
    BRACE,
    BRACKET,
    CLOSER,
    COLON,
    COMMA,
    LF,
    MALFORMED,
    QUOTE,
    skip_flat_list,
    skip_scalar,
    skip_spaces,
)
from onlinectr.logs.formats.jsonwalk import TOO_DEEP, VALUE, N, hash_key, place_values, walk_object
from onlinectr.logs.formats.keytable import ROOT, key_table, look_up
from onlinectr.logs.formats.limits import JSON_DEPTH
from onlinectr.logs.formats.quantities import move_quantities
from onlinectr.native.bytes import PADDING, byte_at
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.replay import bound
from onlinectr.serving.scoring.request_form import KEYS, MAX_BYTES, MAX_CANDIDATES, TooLarge, check_form, too_long

KEY_NUMBERS = {key: number for number, key in enumerate(KEYS)}
CONTEXT, CANDIDATES, MODELS = (KEY_NUMBERS[key] for key in ("context", "candidates", "models"))
TOO_MANY = TOO_DEEP - 1  # in place of a position
LINE_ENDS = bytes.maketrans(b"\r\n", b"  ")

ROW = np.dtype([("first", "i4"), ("last", "i4")])  # a row's range of VALUEs; `first` is -1 past the last row
STATE: Any = np.dtype(
    [
        ("size", "i8"),  # of the text
        ("count", "i8"),  # of the candidates
        ("starts", "i8", len(KEYS)),  # where each key's value starts, or 0 if it is absent or null
        ("ends", "i8", len(KEYS)),
        ("free", "i8"),  # where more text can be written
        ("next_row", "i8"),  # for `place_rows`
        ("shape", "i8"),  # a digest of the keys that are unknown or absent in the first two rows
    ]
)
StateFields: Any = np.ctypeslib.as_ctypes_type(STATE)  # Python reads these several times faster than numpy's


class Request:
    """Buffers for one request at a time. They take memory only as far as requests have filled them.

    Row 0 is the context, and the candidates follow. `keys` is `JsonLines.keys`, and `extra` is kept after the text.
    """

    EXTRA = 2 * ROOM * MAX_BYTES  # a sparse column's cells may be written twice

    def __init__(self, keys: Array, extra: bytes = b"") -> None:
        self.data = np.empty(self.EXTRA + len(extra) + PADDING, np.uint8)
        self.text = self.data.data
        self.text[self.EXTRA : self.EXTRA + len(extra)] = extra
        self.values = np.empty(MAX_BYTES // 2, VALUE)
        self.rows = np.zeros(1 + MAX_CANDIDATES + 1, ROW)
        states = np.zeros(1, STATE)
        self.state = StateFields.from_buffer(states)
        self.starts = self.state.starts  # ctypes would make it at each use
        self.arrays = self.data, self.values, self.rows, states
        own_keys = key_table([(key, number, 0) for key, number in KEY_NUMBERS.items()], hash_key)
        self.walk = bound(walk_request, *self.arrays, keys, own_keys)

    def read(self, body: bytes) -> None:
        size = len(body)
        if size > MAX_BYTES:
            raise too_long()
        self.text[:size] = body
        self.state.size = size
        error = self.walk()
        if not error:
            return
        if error == TOO_MANY:
            raise TooLarge(f"the request has more candidates than the limit of {MAX_CANDIDATES:,}")
        if error == TOO_DEEP:
            raise DataError(f"the JSON is nested deeper than the limit of {JSON_DEPTH}")
        unmarked = body.removeprefix(codecs.BOM_UTF8)
        check_form(unmarked)
        one_line = unmarked.translate(LINE_ENDS)  # to the kernels, a line end is the end of the text
        if one_line == body:
            raise DataError("the request has one of its keys twice, or with an escape in it")
        self.read(one_line)

    @property
    def has_candidates(self) -> bool:
        return bool(self.starts[CANDIDATES])

    def option(self, key: str) -> Any:
        """The checked value of `models`, `explore` or `seed`, or None."""
        number = KEY_NUMBERS[key]
        start = self.starts[number]
        if not start:
            return None
        value = self.text[start : self.state.ends[number]]
        return check_form(b'{"context":{},"%s":%s}' % (key.encode(), value))[key]

    def move_quantities(self, starts: Array, ends: Array, present: Array, owner: int, keys: Array) -> None:
        """Follows `place_rows`. A row that has a key for a sparse column overrides its numeric columns too."""
        self.state.free = move_quantities(self.data, starts, ends, owner, keys, self.state.free)
        present[:, keys["column"][keys["column"] >= 0]] |= present[:, owner, None]


def row_name(row: int) -> str:
    return f"candidate {row}" if row else "context"


@kernel
def walk_request(data: Array, values: Array, rows: Array, states: Array, keys: Array, own_keys: Array) -> int:
    """Find each row's VALUEs. Returns 0, or an error."""
    state = states[0]
    data[state.size] = LF
    state.free = state.size + 1
    state.count = state.next_row = 0
    for key in range(len(state.starts)):
        state.starts[key] = 0
    rows[0].first = rows[0].last = 0
    at = skip_spaces(data, I64(0))
    separator = BRACE
    used = 0  # of `values`
    while byte_at(data, at) == separator:
        separator = COMMA
        start = skip_spaces(data, at + 1)
        at = skip_scalar(data, start)[0]
        if at < 0 or byte_at(data, start) != QUOTE:
            return MALFORMED
        key = look_up(own_keys, hash_key(data, start + 1, at - 1, ROOT))[0]
        at = skip_spaces(data, at)
        if key < 0 or state.starts[key] or byte_at(data, at) != COLON:
            return MALFORMED
        at = skip_spaces(data, at + 1)
        null = byte_at(data, at) == N
        state.starts[key] = 0 if null else at
        if key == CONTEXT and not null:
            at, used = _walk_row(data, at, keys, values, used, rows[0])
        elif key == CANDIDATES and not null:
            at, used, state.count = _walk_list(data, at, keys, values, used, rows)
        elif key == MODELS and not null:
            at = skip_flat_list(data, at)[0]
        else:
            at = skip_scalar(data, at)[0]
        if at < 0:
            return at
        state.ends[key] = at
        at = skip_spaces(data, at)
    rows[state.count + 1].first = -1
    ended = byte_at(data, at) == BRACE + CLOSER and skip_spaces(data, at + 1) == state.size
    return 0 if ended and (state.starts[CONTEXT] or state.starts[CANDIDATES]) else MALFORMED


@inline
def _walk_row(data: Array, at: int, keys: Array, values: Array, used: int, row: Any) -> tuple[int, int]:
    at, found = walk_object(data, at, keys, values[used:])
    row.first = used
    row.last = used + found
    return at, used + found


@inline
def _walk_list(data: Array, at: int, keys: Array, values: Array, used: int, rows: Array) -> tuple[int, int, int]:
    """Returns the position after the candidates, or an error; how many `values` are then used; and their count."""
    if byte_at(data, at) == BRACKET and byte_at(data, skip_spaces(data, at + 1)) == BRACKET + CLOSER:
        return skip_spaces(data, at + 1) + 1, used, 0
    count = 0
    separator = BRACKET
    while byte_at(data, at) == separator:
        separator = COMMA
        count += 1
        if count > MAX_CANDIDATES:
            return TOO_MANY, 0, 0
        at, used = _walk_row(data, skip_spaces(data, at + 1), keys, values, used, rows[count])
        if at < 0:
            return at, 0, 0
        at = skip_spaces(data, at)
    return at + 1 if count and byte_at(data, at) == BRACKET + CLOSER else MALFORMED, used, count


@kernel
def place_rows(
    data: Array, values: Array, rows: Array, states: Array, starts: Array, ends: Array, present: Array
) -> None:
    """Set the cells of the request's next rows. Those past its last row are empty.

    `present` says which cells each row has a key for. Its last row says which any of them has.
    """
    state = states[0]
    for column in range(present.shape[1]):
        present[len(starts), column] = False
    for r in range(len(starts)):
        row = rows[state.next_row]
        own = values[row.first : row.last] if row.first >= 0 else values[:0]
        digest, state.free = place_values(data, own, starts[r], ends[r], state.free)
        for column in range(present.shape[1]):
            present[r, column] = ends[r, column] != 0
            present[len(starts), column] |= present[r, column]
        if state.next_row < 2:
            for column in range(present.shape[1]):
                digest = digest * U64(0x9E3779B97F4A7C15) + U64(present[r, column])
            state.shape = state.shape * 31 * state.next_row + I64(digest)
        state.next_row += row.first >= 0
