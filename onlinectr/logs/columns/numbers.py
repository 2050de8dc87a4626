"""Reads a column's first values as numbers, to tell quantities from codes and to choose the bins."""

import logging
import math
import re

import numpy as np

from onlinectr.errors import DataError
from onlinectr.logs.columns.first_rows import Column
from onlinectr.logs.encoding.durations import duration_of, is_duration
from onlinectr.logs.encoding.formatted import plain
from onlinectr.options.column_names import CODE, COUNT, PREDICTED_CTR, PROBABILITY, VERSION
from onlinectr.schema import BIN_SHIFT

log = logging.getLogger(__name__)

CATEGORICAL, NUMERIC, BOTH = ("categorical",), ("numeric",), ("categorical", "numeric")

MOSTLY = 0.9
FEW = 20  # so few distinct numbers lose little by being read as categories
MIN_VALUES = 5  # distinct numbers needed to choose a column's bin resolution
BINS = 8  # across the middle 80% of a column's distinct values
MIN_SHIFT = 32  # a bin is hashed as the remaining 32 bits

NUMBER = re.compile(rb"[-+]?(\d+|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]\d+|(?i:inf|infinity))")
DECIMAL_COMMA = re.compile(rb"[-+]?\d+,\d+([eE][-+]?\d+)?")
THREE_DECIMALS = re.compile(rb"-?[1-9]\d{0,2}\.\d{3}")
MAY_BE_FORMATTED = re.compile(rb"[^A-Za-z]*|(?i:true|false)")
# What looks like a number but isn't read as one: a decimal comma where commas may separate thousands, or a unit.
UNREADABLE = re.compile(
    r"[-+$€£¥]*(\d{1,3}([.'\s]\d{3})+,\d+|\d+,\d{1,2}|0,\d+)\s?[$€£¥%]?|-?\d+[.,]\d+\s[^\W\d]{1,4}|[$€£¥]\s?[\d.,]+"
)


class Numbers:
    """A column's distinct values, in order of first appearance, as plain numbers and others."""

    def __init__(self, column: Column, decimal_comma: bool) -> None:
        self.column = column
        self.texts: dict[bytes, bytes] = {}  # each number's plain text
        self.others: list[bytes] = []
        for value in sorted(column.values, key=column.values.__getitem__):
            text: bytes | None = value.replace(b",", b".") if decimal_comma else value
            if is_duration(value):
                text = b"%r" % duration_of(value)
            elif not NUMBER.fullmatch(text or b""):
                text = plain(value, ord("," if decimal_comma else ".")) if MAY_BE_FORMATTED.fullmatch(value) else None
            if text is None:
                self.others.append(value)
            elif text:
                self.texts[value] = text
        self.amounts = list(dict.fromkeys(float(text) + 0.0 for text in self.texts.values()))

    def are_predictions(self, name: str) -> bool:
        """Whether they plainly predict the row's click. An average of past predictions doesn't."""
        if len(self.texts) < MOSTLY * len(self.column.values) or COUNT.fullmatch(name):
            return False
        fractions = all(0 <= amount <= 1 for amount in self.amounts) and not set(self.amounts) <= {0, 1}
        return bool(PREDICTED_CTR.fullmatch(name) or (fractions and PROBABILITY.fullmatch(name)))

    def roles(self, name: str) -> tuple[str, ...]:
        code, count, others = CODE.fullmatch(name), COUNT.fullmatch(name), self.others
        if self.texts and all(map(is_duration, self.column.values)):
            return NUMERIC
        if others and not code and all(UNREADABLE.fullmatch(value.decode(errors="replace")) for value in others):
            problem = f"{self.column.example(others)}, which is not a plain number"
            if self.texts or len(others) > FEW:
                raise DataError(
                    f"{problem}. Write numbers as in -1234.5, or name the column with --categorical or --multi"
                )
            log.warning("%s, so the column is read as categories", problem)
        if len(self.texts) < MOSTLY * (len(self.texts) + len(others)) or VERSION.fullmatch(name):
            return CATEGORICAL
        if any(re.match(rb"0\d", text) for text in self.texts.values()):
            return CATEGORICAL
        fractions = any(amount % 1 > 0 for amount in self.amounts)
        if code:
            return BOTH if fractions or count else CATEGORICAL
        if others and fractions:
            log.warning(
                "%s, which is not a number, so the column is read as categories too", self.column.example(others)
            )
        if others:
            return BOTH
        if count:
            return NUMERIC
        if self.amounts and min(map(abs, self.amounts)) > 1e15:
            return CATEGORICAL
        if len(self.amounts) < 2:  # the first rows have shown nothing, so later ones may hold codes or quantities
            return BOTH
        return NUMERIC if fractions else CATEGORICAL if set(self.amounts) == {0, 1} else BOTH


def shift_for(amounts: list[float]) -> int:
    """The bin resolution, as the number of low float64 bits to drop. `amounts` are distinct, in order of appearance."""
    ordered = sorted(amounts)
    if len(amounts) < MIN_VALUES or amounts in (ordered, ordered[::-1]):  # a monotonic sample hides the range
        return BIN_SHIFT
    trimmed = len(amounts) // 10
    low, high = np.array([ordered[trimmed], ordered[-1 - trimmed]]).view(np.uint64).tolist()
    return max(MIN_SHIFT, min(math.floor(math.log2(abs(high - low) / BINS)), BIN_SHIFT))


def refuse_thousands_points(columns: list[Column]) -> None:
    """In a log with decimal commas, 1.234 probably means 1234."""
    if any(DECIMAL_COMMA.fullmatch(value) for column in columns for value in column.values):
        for column in columns:
            pointed = [value for value in column.values if b"." in value and NUMBER.fullmatch(value)]
            if pointed and all(map(THREE_DECIMALS.fullmatch, pointed)):
                raise DataError(
                    f"{column.example(pointed)} in a log with decimal commas, so its point may separate thousands. "
                    "Write numbers without thousands separators, or name the column with --categorical"
                )


def refuse_doubtful_counts(counts: Numbers) -> None:
    """Among whole counts below a thousand, 2.196 probably means 2196."""
    marked = [value for value, text in counts.texts.items() if not text.isdigit()]
    if 0 < len(marked) < len(counts.texts) and all(THREE_DECIMALS.fullmatch(counts.texts[value]) for value in marked):
        raise DataError(
            f"{counts.column.example(marked)} among whole counts, so its decimal mark may separate thousands. "
            "Write counts without thousands separators"
        )
