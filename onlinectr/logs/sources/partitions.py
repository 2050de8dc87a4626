"""Hive partitions: folders named `key=value`, which give that value to every row of the files under them."""

import os
import re
import zlib
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from onlinectr.schema import normalise

NULL = "__HIVE_DEFAULT_PARTITION__"
DATE = "date"  # the column that has the date which the keys spell, where the log has no time of its own
DAY = re.compile(r"((?:19|20)\d\d)-?(\d\d)-?(\d\d)")
SECONDS = {"hour": 3600, "hr": 3600, "hh": 3600, "minute": 60}


@dataclass(frozen=True)
class Partition:
    """The keys of a file's whole path. A model takes whichever it needs, so it can score any part of its folder."""

    values: dict[str, str] = field(default_factory=dict)  # by title
    columns: tuple[str, ...] = ()  # the keys that a new model takes without being told

    @classmethod
    def of(cls, path: str, folder: str | None = None) -> Self:
        """A new model takes the keys below the `folder` that was named, and those above it that tell the time."""
        if "=" not in path:
            return cls()
        values = _keys(os.path.dirname(path))
        below = _keys(os.path.dirname(path.removeprefix(folder or "")))
        columns = [key for key, value in values.items() if key in below or _tells_time(key, value)]
        return cls(values, () if folder is None else tuple(columns))

    def checksum(self, columns: Container[str]) -> int:
        """Of the values that a model takes. Equal files have different rows where these differ."""
        pairs = sorted(f"{normalise(key)}={value}" for key, value in self.values.items() if normalise(key) in columns)
        return zlib.crc32(os.fsencode("/".join(pairs)))

    @property
    def date(self) -> str | None:
        """As ISO 8601, from keys such as `year=2024/month=3/day=1` or `ds=20240301`."""
        named = self._numbers()
        if "year" in named and "month" in named:
            return f"{named['year']}-{named['month']:02}-{named.get('day', 1):02}"
        days = (DAY.fullmatch(value) for key, value in self.values.items() if _tells_time(key, value))
        return next(("-".join(day.groups()) for day in days if day), None)

    @property
    def seconds(self) -> int:
        """The time of day, from keys such as `hour=5`."""
        seconds = sum(SECONDS.get(key, 0) * number for key, number in self._numbers().items())
        return seconds if seconds < 86400 else 0

    def _numbers(self) -> dict[str, int]:
        return {normalise(key): int(value) for key, value in self.values.items() if value.isdecimal()}


NO_PARTITION = Partition()


def _keys(path: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in path.split("/") if "=" in part[1:])
    return {unquote(key): "" if value == NULL else unquote(value) for key, value in pairs}


def _tells_time(key: str, value: str) -> bool:
    name = normalise(key)
    dated = bool(DAY.fullmatch(value)) and ("-" in value or bool(re.search(r"date|day|dt|ds", name)))
    return dated or name in ("year", "month", "day", *SECONDS)
