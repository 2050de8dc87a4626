"""Locates the cells of Vowpal Wabbit, libsvm and libffm lines.

    Vowpal Wabbit   label [importance [base]] [tag]|namespace[:scale] feature[:value] ... |namespace ...
    libsvm          label [qid:tag] feature:value ... [# comment]
    libffm          label field:feature:value ...

A line is a head and then segments: each is a namespace, a libffm feature, or all of libsvm's features. Mostly a segment
is its column's cell as it stands. The others are joined in the room after the text, as
`logs/encoding/sparse_cells.py` reads them.
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.sparse_cells import BAR, COLON, HASH, TAB, value_at
from onlinectr.logs.encoding.values import INVALID, SPACE, as_word, short_word
from onlinectr.logs.formats.blocks import CR, LF
from onlinectr.logs.formats.keytable import ROOT, look_up, mix
from onlinectr.logs.formats.limits import ROW_BYTES
from onlinectr.native.bytes import byte_at
from onlinectr.native.jit import I64, U64, inline, kernel
from onlinectr.native.scanning import find

WABBIT, LIBSVM, LIBFFM = range(3)
LABEL, TAG, IMPORTANCE = range(3)  # the first columns
IGNORED, ONE, MANY, TEXT = range(4)  # what a column takes: one plain feature, any features, or one segment's text
NO_BAR, BAD_LABEL, BAD_BASE, BAD_SCALE, BAD_FEATURE, UNFIT = range(-1, -7, -1)  # in place of a count of segments

# The namespace's name is from `name` to `scale`, and its scale, with the colon, from there to `features`.
SEGMENT = np.dtype([(name, "i4") for name in ("name", "scale", "features", "start", "end", "column", "kind")])
APOSTROPHE, COMMA = b"',"
QID = as_word(b"qid:")


@kernel
def hash_name(data: Array, at: int, end: int, state: U64) -> U64:
    while end - at > 8:
        state, at = mix(state, short_word(data, at, end)), at + 8
    return mix(state, short_word(data, at, end))


@kernel
def locate_examples(
    data: Array,
    size: int,
    free: int,
    progress: tuple[int, int, int],
    parser: tuple[int, Array, int, Array],
    out: tuple[Array, Array, Array],
) -> tuple[int, int, int]:
    """As `KeyedLines` describes. `parser` is the syntax, the keys, the column of other features or -1, and SEGMENTs."""
    (at, line, count), (syntax, keys, others, segments), (starts, ends, rows) = progress, parser, out
    while at < size:
        end = find(data, at, size, (LF, CR))
        first = at
        while first < end and byte_at(data, first) <= SPACE:
            first += 1
        if first < end and (syntax == WABBIT or byte_at(data, first) != HASH):
            row, own_starts, own_ends = rows[count], starts[count], ends[count]
            for column in range(len(own_starts)):
                own_starts[column] = own_ends[column] = 0
            if end - first >= ROW_BYTES:
                found = 0
            elif syntax == WABBIT:
                found = _walk_wabbit(data, first, end, own_starts, own_ends, segments)
            else:
                found = _walk_numbered(data, first, end, syntax == LIBFFM, own_starts, own_ends, segments)
            row.line, row.start, row.end, row.error, row.left_out = line, first, end, min(found, 0), 0
            own = segments[: max(found, 0)]
            if not _place(data, own, keys, own_starts, own_ends):
                if not free:
                    break
                row.error, row.left_out, free = join_segments(data, own, others, own_starts, own_ends, free)
            count += 1
        at, line = end + 1 + (byte_at(data, end) == CR and byte_at(data, end + 1) == LF), line + 1
    return at, line, count


@inline
def _skip_blanks(data: Array, at: int, end: int) -> int:
    while at < end and byte_at(data, at) <= SPACE:
        at += 1
    return at


@inline
def _trim_end(data: Array, start: int, end: int) -> int:
    while start < end and byte_at(data, end - 1) <= SPACE:
        end -= 1
    return end


@inline
def _walk_wabbit(data: Array, at: int, end: int, starts: Array, ends: Array, segments: Array) -> int:
    bar, words = find(data, at, end, (BAR,)), 0
    if bar == end:
        return NO_BAR
    while at < bar:
        stop = find(data, at, bar, (SPACE, TAB))
        after, quoted = _skip_blanks(data, stop, bar), byte_at(data, at) == APOSTROPHE
        if stop == bar or (quoted and after == bar):
            starts[TAG], ends[TAG] = at + quoted, stop
        elif words > 2 or find(data, at, stop, (COLON, COMMA)) < stop:
            return BAD_LABEL
        elif words < 2:
            column = IMPORTANCE if words else LABEL
            starts[column], ends[column] = at, stop
        elif value_at(data, at, stop):
            return BAD_BASE
        at, words = after, words + 1
    count = 0
    while bar < end:
        name, bar = bar + 1, find(data, bar + 1, end, (BAR,))
        features = scale = find(data, name, bar, (SPACE, TAB, COLON))
        if byte_at(data, scale) == COLON:
            features = find(data, scale, bar, (SPACE, TAB))
            if not abs(value_at(data, scale + 1, features)) < INVALID:
                return BAD_SCALE
        start = _skip_blanks(data, features, bar)
        if start < bar:
            _set(segments, count, name, scale, features, start, _trim_end(data, start, bar))
            count += 1
    return count


@inline
def _walk_numbered(data: Array, at: int, end: int, fields: bool, starts: Array, ends: Array, segments: Array) -> int:
    """A line of libsvm or, with `fields`, of libffm."""
    end = _trim_end(data, at, find(data, at, end, (HASH,)))
    stop = find(data, at, end, (SPACE, TAB))
    if find(data, at, stop, (COLON,)) == stop:
        if find(data, at, stop, (COMMA,)) < stop:
            return BAD_LABEL
        starts[LABEL], ends[LABEL], at = at, stop, _skip_blanks(data, stop, end)
    if not fields:
        if short_word(data, at, min(at + 4, end)) == QID:
            starts[TAG], ends[TAG] = at + 4, find(data, at, end, (SPACE, TAB))
            at = _skip_blanks(data, I64(ends[TAG]), end)
        _set(segments, 0, at, at, at, at, end)
        return I64(at < end)
    count = 0
    while at < end:
        stop = find(data, at, end, (SPACE, TAB))
        colon = find(data, at, stop, (COLON, BAR))
        last = find(data, colon + 1, stop, (COLON, BAR))
        named = (
            (at < colon) & (colon + 1 < last) & (last < stop) & (byte_at(data, colon) == byte_at(data, last) == COLON)
        )
        if not named or value_at(data, last + 1, stop) == INVALID:
            return BAD_FEATURE
        _set(segments, count, at, colon, colon, colon + 1, stop)
        at, count = _skip_blanks(data, stop, end), count + 1
    return count


@inline
def _set(segments: Array, index: int, name: int, scale: int, features: int, start: int, end: int) -> None:
    segment = segments[U64(index)]
    segment.name, segment.scale, segment.features, segment.start, segment.end = name, scale, features, start, end


@inline
def _place(data: Array, segments: Array, keys: Array, starts: Array, ends: Array) -> bool:
    """Make each segment its column's cell if it can be. Returns whether all of them are."""
    placed = True
    for segment in segments:
        column, kind = look_up(keys, hash_name(data, I64(segment.name), I64(segment.scale), ROOT))
        start, end = I64(segment.start), I64(segment.end)
        stop = _plain_feature(data, start, end) if kind == ONE else end
        segment.column, segment.kind = column, kind
        if column >= 0 and stop and segment.scale == segment.features and not ends[U64(column)]:
            starts[U64(column)], ends[U64(column)] = start, stop
        else:
            placed = False
    return placed


@inline
def _plain_feature(data: Array, start: int, end: int) -> int:
    """Where the name ends, if the text is one feature of value 1. Otherwise 0."""
    colon = find(data, start, end, (SPACE, TAB, COLON))
    if colon == end:
        return end
    if colon == start or find(data, colon, end, (SPACE, TAB)) < end:
        return 0
    value = value_at(data, colon + 1, end)
    return colon if value == 1 else end if value == INVALID else 0


@kernel
def join_segments(data: Array, segments: Array, others: int, starts: Array, ends: Array, free: int) -> tuple[int, ...]:
    """Write the sparse cells of a row from `free` on. A segment that its own column can't take goes to `others`.

    Returns an error or 0, a digest of the unknown namespaces that are left out, and the next `free`.
    """
    digest = U64(0)
    for segment in segments:
        column, kind = segment.column, segment.kind
        if column < 0:
            segment.column = others
            digest += hash_name(data, I64(segment.name), I64(segment.scale), ROOT) if others < 0 else U64(0)
        elif kind == MANY:
            segment.name = segment.scale  # in its own column it needs no name
        elif kind == IGNORED or starts[column] == segment.start:
            segment.column = -1
        elif kind == ONE and others >= 0:
            segment.column = others
        else:
            return UNFIT, digest, free
    for segment in segments:
        if segment.column >= 0:
            starts[segment.column] = ends[segment.column] = 0
    for segment in segments:
        if segment.column >= 0:  # for now, the room that the cell needs
            ends[segment.column] += segment.features - segment.name + segment.end - segment.start + 3
    for segment in segments:
        if segment.column >= 0:
            column = segment.column
            if not starts[column]:
                starts[column], ends[column], free = free, free, free + ends[column]
            data[ends[column]] = BAR
            at = _append(data, I64(ends[column]) + 1, I64(segment.name), I64(segment.features))
            ends[column] = _append(data, at, I64(segment.start), I64(segment.end))
    return 0, digest, free


@inline
def _append(data: Array, at: int, start: int, end: int) -> int:
    """Copy some text and add a space."""
    for index in range(end - start):
        data[U64(at + index)] = byte_at(data, start + index)
    data[U64(at + end - start)] = SPACE
    return at + end - start + 1
