"""Determines a time column's format, from a sample of them or from --time-format."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from onlinectr.errors import UsageError
from onlinectr.logs.encoding.times import (
    DAY_FIRST,
    EPOCH,
    MONTH_FIRST,
    PLAIN,
    SPREADSHEET,
    STYLES,
    YYMMDDHH,
    YYYYMMDD,
    read_time,
)
from onlinectr.native.bytes import PADDING

# If the kernel parses both of these as strptime does, it can be used for that format.
PROBES = datetime(2011, 2, 3, 16, 5, 6, 250000, UTC), datetime(2020, 10, 10, 10, 20, 30, tzinfo=UTC)


@dataclass(frozen=True)
class TimeFormat:
    style: int = PLAIN
    format: str | None = None  # set only if no style of the kernel can parse it, since strptime is slow

    @classmethod
    def of(cls, time_format: str | None, style: str = STYLES[PLAIN]) -> Self:
        if not time_format:
            return cls(STYLES.index(style))
        if time_format == "%s":
            return cls(EPOCH)
        try:
            texts = [probe.strftime(time_format) for probe in PROBES]
            expected = [_strptime(text, time_format) for text in texts]
        except Exception as error:  # a repeated directive raises re.error
            raise UsageError(f"--time-format: {error}") from None
        for index in reversed(range(SPREADSHEET)):
            readings = (read_times([text.encode() for text in texts], index, dashes) for dashes in (False, True))
            if all(times == expected for times in readings) and _is_needed(index, texts):
                return cls(index)
        return cls(PLAIN, time_format)

    def by_format(self, cells: Sequence[bytes]) -> list[float]:
        """NaN where a cell doesn't fit the format."""
        times = dict.fromkeys(cells, math.nan)
        for cell in times:
            with contextlib.suppress(ValueError):
                times[cell] = _strptime(cell.decode().strip(), self.format or "")
        return [times[cell] for cell in cells]


def _is_needed(style: int, texts: list[str]) -> bool:
    """Whether the format needs this style. An unneeded style could misread times that are written another way."""
    cells = [text.encode() for text in texts]
    return style == PLAIN or read_times(cells, style) != read_times(cells, PLAIN)


def _strptime(text: str, time_format: str) -> float:
    time = datetime.strptime(text, time_format)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def read_times(cells: Sequence[bytes], style: int, dashes: bool = True) -> list[float]:
    data = np.frombuffer(bytearray(b"".join(cells) + bytes(PADDING)), np.uint8)
    ends = np.cumsum([len(cell) for cell in cells]).tolist()
    return [read_time(data, end - len(cell), end, style, dashes) for cell, end in zip(cells, ends, strict=True)]


def styles_that_read(cells: Sequence[bytes], name: str) -> list[int]:
    """The styles that parse the most of these distinct times, if that is over half. Several mean it is ambiguous."""
    readings = [read_times(cells, style) for style in range(len(STYLES))]
    counts = [sum(map(math.isfinite, times)) for times in readings]
    # Any number is an epoch time, so that style is chosen only if all the others fail.
    best = max(counts[:EPOCH])
    if 2 * best <= len(cells):
        return [EPOCH] if 2 * counts[EPOCH] > len(cells) else []
    styles = [style for style in range(EPOCH) if counts[style] == best]
    if YYMMDDHH in styles and YYYYMMDD in styles and readings[YYMMDDHH] != readings[YYYYMMDD]:
        return {"hour": [YYMMDDHH], "date": [YYYYMMDD], "day": [YYYYMMDD]}.get(name, [YYMMDDHH, YYYYMMDD])
    if PLAIN not in styles:
        return styles
    # The sample needs no style, but it may show one that later rows will need, as 21/10/2014 does for 01/11/2014.
    for one, other in ((YYMMDDHH, YYYYMMDD), (DAY_FIRST, MONTH_FIRST)):
        if (one in styles) != (other in styles):
            return [one if one in styles else other]
    return [PLAIN]
