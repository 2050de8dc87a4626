"""Watches for a column that gives the label away, such as the time of the click.

Each suspicion is a sign that a row may show. It is proved once enough rows show it and next to all of them are clicks,
and dropped once it is far from that, which for most columns is within the first few rows.
"""

import math
import sys

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import Restart
from onlinectr.hashing import hash_of
from onlinectr.native.jit import I64, inline, kernel
from onlinectr.schema import Field, Schema

SUSPICION = np.dtype(
    [
        ("field", "u4"),
        ("hash", "u4"),
        ("sign", "u4"),
        ("blank", "i4"),  # its place in BLANKS, or -1 for a missing value
        ("dropped", "u4"),
        ("rows", "i8", (2, 2)),  # by whether they show the sign, and then by whether they were clicked
    ]
)
FILLED, EMPTY = range(2)
# What logs write where nothing happened. To be filled is to differ from one of them; 1 is for a label turned round.
BLANKS = (
    *("0", "-1", "1", "false", "true", "f", "F", "n", "N", "no", "No", "NO", "-", "none", "unknown"),
    *("impression", "Impression", "IMPRESSION", "imp", "view", "0000-00-00", "0000-00-00 00:00:00"),
    *("1970-01-01", "1970-01-01 00:00:00", "1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
)
ROLES = "categorical", "numeric", "multi"

# Rows with the sign that make a proof: where it marks all the clicks, and where it marks only some, as a sale does.
ON_THE_WAY = 300, 1000
AT_THE_END = 15, 200


def blanks_of(field: Field, schema: Schema) -> dict[str, bytes | int]:
    """What is hashed for each blank that the field can hold."""
    if field.kind == "bin":
        return {str(n): int(np.float64(n).view(np.uint64)) >> schema.shift(field.column) for n in (0, -1)}
    return {blank: blank.encode() for blank in BLANKS if field.kind == "value"}


class LeakDetector:
    """It follows the columns whose role was guessed."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.columns = [field.column for field in schema.fields] + list(schema.lists)  # of `_grid`
        suspicions = []
        for index, field in enumerate(schema.fields):
            if field.kind != "bin" or field.column not in schema.categorical:
                suspicions += [(index, hash_of(field.name, b""), sign, -1, False, 0) for sign in (FILLED, EMPTY)]
                suspicions += [
                    (index, hash_of(field.name, value), FILLED, BLANKS.index(blank), False, 0)
                    for blank, value in blanks_of(field, schema).items()
                ]
        for index in range(len(schema.fields), len(self.columns)):
            suspicions += [(index, 0, sign, -1, False, 0) for sign in (FILLED, EMPTY)]
        guessed = set(schema.guessed)
        self.suspicions = np.array([one for one in suspicions if self.columns[one[0]] in guessed], SUSPICION)

    def watch(self, batch: Batch) -> None:
        if len(self.suspicions):
            self._judge(
                follow(self.suspicions, self._grid(batch), batch.labels, batch.weights, *self._proof(ON_THE_WAY))
            )
            self.suspicions = self.suspicions[self.suspicions["dropped"] == 0]

    def finish(self) -> None:
        for index, suspicion in enumerate(self.suspicions):
            (plain, missed), (false, hits) = suspicion["rows"].tolist()
            if is_proved(suspicion["sign"], hits, false, missed, plain, *self._proof(AT_THE_END)):
                self._judge(index)

    def _proof(self, rows: tuple[int, int]) -> tuple[int, int]:
        """Any aggregated row of many impressions has a click, so there only a sign that marks all of them counts."""
        return rows[0], sys.maxsize if self.schema.impressions else rows[1]

    def _grid(self, batch: Batch) -> Array:
        """The hashes and then, while any list is under suspicion, whether each has items."""
        if not batch.lists or self.suspicions["field"].max() < len(self.schema.fields):
            return batch.hashes
        filled = np.zeros((len(batch), len(self.schema.lists)), np.uint32)
        filled[np.repeat(np.arange(len(batch)), np.diff(batch.lists.starts)), batch.lists.columns] = 1
        return np.hstack([batch.hashes, filled])

    def _judge(self, index: int) -> None:
        if index < 0:
            return
        suspicion = self.suspicions[index]
        column = self.columns[suspicion["field"]]
        (plain, missed), (false, hits) = suspicion["rows"].tolist()
        title = self.schema.title(column)
        blank = suspicion["blank"]
        sign = f"other than {BLANKS[blank]!r}" if blank >= 0 else "filled" if suspicion["sign"] == FILLED else "empty"
        finding = (
            f"the column {title!r} gives the label away: it is {sign} for {hits:,} of "
            f"{hits + missed:,} clicks and for {false:,} of {false + plain:,} other rows"
        )
        keep = next((f"--{role}" for role in ROLES if column in getattr(self.schema, role)), "--time")
        raise Restart(
            f"{finding}. Leave it out with --ignore, or keep it with {keep}",
            f"{finding}. Starting again without it ({keep} would keep it)",
            {"ignore": (*map(self.schema.title, self.schema.ignored), title)},
        )


@kernel
def is_proved(sign: int, hits: int, false: int, missed: int, plain: int, for_all: int, for_some: int) -> bool:
    marks_all = hits >= for_all and 100 * missed <= hits and 100 * false <= hits
    marks_some = sign == FILLED and hits >= for_some and 1000 * false <= hits
    # Where nearly every row is a click, so is nearly every row with the sign.
    return (marks_all or marks_some) and plain >= for_all and hits * math.log1p(plain / (hits + missed)) > 10


@inline
def _is_hopeless(sign: int, hits: int, false: int, missed: int) -> bool:
    return false + (missed if sign != FILLED else 0) > 100 + hits // 20


@kernel
def follow(suspicions: Array, hashes: Array, labels: Array, weights: Array, for_all: int, for_some: int) -> int:
    """Counts rows, and gives the suspicion that is proved at the earliest of them, or -1."""
    proved, rows = -1, len(labels)
    for index in range(len(suspicions)):
        suspicion = suspicions[index]
        sign, field, counts = I64(suspicion.sign), suspicion.field, suspicion.rows
        plain, missed, false, hits = counts[0, 0], counts[0, 1], counts[1, 0], counts[1, 1]
        for row in range(rows):
            real, clicked = weights[row] > 0, labels[row] > 0
            if (hashes[row, field] == suspicion.hash) != (sign == EMPTY):
                plain, missed = plain + (real & ~clicked), missed + (real & clicked)
            elif real:
                false, hits = false + (not clicked), hits + clicked
                if clicked and is_proved(sign, hits, false, missed, plain, for_all, for_some):
                    proved, rows = index, row
                    break
            if _is_hopeless(sign, hits, false, missed):
                suspicion.dropped = True
                break
        counts[0, 0], counts[0, 1], counts[1, 0], counts[1, 1] = plain, missed, false, hits
    return proved
