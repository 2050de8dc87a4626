"""Finds the cells of a request, {"context": {...}, "candidates": [{...}, ...]}, in its bytes.

Each object goes through the kernels that read a line of JSON Lines, so it gives the same cells. As there, Python parses
the text only to explain why a kernel rejected it.
"""

import codecs
from typing import Any

import numpy as np
import orjson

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
from onlinectr.support.wording import listed

MAX_BYTES, MAX_CANDIDATES = 8 << 20, 10_000
KINDS: dict[str, Any] = {"context": dict, "candidates": list, "explore": bool, "seed": int}
EXPECTED = {dict: "an object", list: "a list of objects", bool: "true or false", int: "an integer from 0 to 2^64 - 1"}
CONTEXT, CANDIDATES, EXPLORE, SEED = range(4)  # the request's keys. `state` has where each one's value starts, or 0.
ENDS, SIZE, FREE, NEXT_ROW, SHAPE = 4, 8, 9, 10, 11  # the rest of `state`
TOO_MANY = TOO_DEEP - 1
LINE_ENDS = bytes.maketrans(b"\r\n", b"  ")


class TooLarge(DataError):
    """A request is past a limit on its size."""


class Request:
    """Buffers for one request at a time. They take memory only as far as requests have filled them.

    Row 0 is the context, and the candidates follow. `keys` is `JsonLines.keys`, and `extra` is kept after the text.
    """

    EXTRA = 2 * ROOM * MAX_BYTES  # a sparse column's cells may be written twice

    def __init__(self, keys: Array, extra: bytes) -> None:
        self.data = np.empty(self.EXTRA + len(extra) + PADDING, np.uint8)
        self.text, state = self.data.data, np.zeros(SHAPE + 1, np.int64)
        self.text[self.EXTRA : self.EXTRA + len(extra)], self.state = extra, state.data
        values, rows = np.empty(MAX_BYTES // 2, VALUE), np.zeros((1 + MAX_CANDIDATES + 1, 2), np.int32)
        self.arrays = self.data, values, rows, state
        own_keys = key_table([(key, at, 0) for at, key in enumerate(KINDS)], hash_key)
        self.walk = bound(walk_request, *self.arrays, keys, own_keys)

    def read(self, body: bytes) -> int | None:
        """Returns the number of candidates, or None if there is no list of them."""
        if (size := len(body)) > MAX_BYTES:
            raise too_long()
        self.text[:size], self.state[SIZE] = body, size
        if (count := self.walk()) >= 0:
            return count if self.state[CANDIDATES] else None
        if count == TOO_MANY:
            raise TooLarge(f"the request has more candidates than the limit of {MAX_CANDIDATES:,}")
        if count == TOO_DEEP:
            raise DataError(f"the JSON is nested deeper than the limit of {JSON_DEPTH}")
        check_form(plain := body.removeprefix(codecs.BOM_UTF8))
        if (plain := plain.translate(LINE_ENDS)) == body:
            raise DataError("the request has one of its keys twice, or with an escape in it")
        return self.read(plain)  # to the kernels, a line end is the end of the text

    @property
    def explores(self) -> bool:
        return bool(self.state[EXPLORE] and self.option("explore", EXPLORE))

    @property
    def seed(self) -> int | None:
        return self.option("seed", SEED) if self.state[SEED] else None

    def move_quantities(self, starts: Array, ends: Array, present: Array, owner: int, keys: Array) -> None:
        """Follows `place_rows`. A row that has a key for a sparse column overrides its numeric columns too."""
        self.state[FREE] = move_quantities(self.data, starts, ends, owner, keys, self.state[FREE])
        present[:, keys["column"][keys["column"] >= 0]] |= present[:, owner, None]

    def option(self, key: str, at: int) -> Any:
        value = self.text[self.state[at] : self.state[ENDS + at]]
        return check_form(b'{"context":{},"%s":%s}' % (key.encode(), value))[key]


def too_long() -> TooLarge:
    return TooLarge(f"the request is longer than the limit of {MAX_BYTES >> 20} MiB")


def check_form(body: bytes) -> dict[str, Any]:
    try:
        request = orjson.loads(body)
    except orjson.JSONDecodeError as cause:
        raise DataError(f"the request is not JSON: {cause.msg}, at character {cause.pos + 1}") from None
    if not isinstance(request, dict):
        raise DataError("the request is not a JSON object")
    if unknown := sorted(request.keys() - KINDS.keys()):
        raise DataError(f"a request has no key {listed(unknown) or repr('')}: its keys are {listed(KINDS)}")
    for key, value in request.items():
        if value is not None and (type(value) is not KINDS[key] or (key == "seed" and request[key] < 0)):
            raise DataError(f"{key} must be {EXPECTED[KINDS[key]]}")
    for number, candidate in enumerate(request.get("candidates") or (), 1):
        if not isinstance(candidate, dict):
            raise DataError(f"candidate {number} is not an object")
    if request.get("context") is None and request.get("candidates") is None:
        raise DataError("the request has neither a context nor candidates")
    return request


@kernel
def walk_request(data: Array, values: Array, rows: Array, state: Array, keys: Array, own_keys: Array) -> int:
    """Give each row the bounds of its VALUEs, and the next one -1. Returns the count of candidates, or an error."""
    data[state[SIZE]], state[FREE], state[NEXT_ROW] = LF, state[SIZE] + 1, 0
    state[CONTEXT] = state[CANDIDATES] = state[EXPLORE] = state[SEED] = rows[0, 0] = rows[0, 1] = 0
    at, separator, count, used = skip_spaces(data, I64(0)), BRACE, 0, 0
    while byte_at(data, at) == separator:
        start, separator = skip_spaces(data, at + 1), COMMA
        at = skip_scalar(data, start)[0]
        if at < 0 or byte_at(data, start) != QUOTE:
            return MALFORMED
        key, at = look_up(own_keys, hash_key(data, start + 1, at - 1, ROOT))[0], skip_spaces(data, at)
        if key < 0 or state[key] or byte_at(data, at) != COLON:
            return MALFORMED
        at = skip_spaces(data, at + 1)
        state[key] = at * (byte_at(data, at) != N)
        if key >= EXPLORE or not state[key]:
            at = state[ENDS + key] = skip_scalar(data, at)[0]
        elif key == CONTEXT:
            at, used = _walk_row(data, at, keys, values, used, rows[0])
        else:
            at, used, count = _walk_list(data, at, keys, values, used, rows)
        if at < 0:
            return at
        at = skip_spaces(data, at)
    rows[count + 1, 0] = -1
    ended = byte_at(data, at) == BRACE + CLOSER and skip_spaces(data, at + 1) == state[SIZE]
    return count if ended and (state[CONTEXT] or state[CANDIDATES]) else MALFORMED


@inline
def _walk_row(data: Array, at: int, keys: Array, values: Array, used: int, row: Array) -> tuple[int, int]:
    at, found = walk_object(data, at, keys, values[used:])
    row[0], row[1] = used, used + found
    return at, used + found


@inline
def _walk_list(data: Array, at: int, keys: Array, values: Array, used: int, rows: Array) -> tuple[int, int, int]:
    count, separator = 0, BRACKET
    if byte_at(data, at) == BRACKET and byte_at(data, skip_spaces(data, at + 1)) == BRACKET + CLOSER:
        return skip_spaces(data, at + 1) + 1, used, 0
    while byte_at(data, at) == separator:
        count, separator = count + 1, COMMA
        if count > MAX_CANDIDATES:
            return TOO_MANY, 0, 0
        at, used = _walk_row(data, skip_spaces(data, at + 1), keys, values, used, rows[count])
        if at < 0:
            return at, 0, 0
        at = skip_spaces(data, at)
    return at + 1 if count and byte_at(data, at) == BRACKET + CLOSER else MALFORMED, used, count


@kernel
def place_rows(
    data: Array, values: Array, rows: Array, state: Array, starts: Array, ends: Array, present: Array
) -> None:
    """Set the cells of the request's next rows. Those past its last row are empty.

    `present` says which cells each row has a key for, and then which any has. The request's SHAPE is a digest of the
    keys that are unknown or absent in its first two rows.
    """
    for column in range(present.shape[1]):
        present[len(starts), column] = False
    for r in range(len(starts)):
        at = state[NEXT_ROW]
        own = values[rows[at, 0] : rows[at, 1]] if rows[at, 0] >= 0 else values[:0]
        digest, state[FREE] = place_values(data, own, starts[r], ends[r], state[FREE])
        for column in range(present.shape[1]):
            present[r, column] = ends[r, column] != 0
            present[len(starts), column] |= present[r, column]
        if at < 2:
            for column in range(present.shape[1]):
                digest = digest * U64(0x9E3779B97F4A7C15) + U64(present[r, column])
            state[SHAPE] = state[SHAPE] * 31 * at + I64(digest)
        state[NEXT_ROW] += rows[at, 0] >= 0
