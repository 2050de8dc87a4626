"""What the simulated logs look like: their columns, how values are spread and spelled, and what moves a click."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2024, 3, 1)
DAYS = 10


@dataclass(frozen=True)
class Column:
    """Values are ranks from 1 to `size`, spread by Zipf's law; 0 is an empty cell.

    A cell is one of `words` (by rank, or in turn where there are too few) followed by `hex` hexadecimal digits.
    """

    name: str
    size: int
    effect: float  # the standard deviation of a value's weight in the logit
    words: tuple[str, ...] = ("",)
    hex: int = 0  # a multiple of 8
    top: float = 0.0  # the share of rows given to rank 1 beyond its due
    steep: bool = False  # a thinner tail than Zipf's
    empty: float = 0.0
    parent: str | None = None  # an earlier column that decides this one, as a site decides its domain
    turns: int = 0  # how often in ten days each value is retired for a new one
    slope: float | None = None  # for a count: the logit's change with its logarithm


@dataclass(frozen=True)
class Shape:
    columns: tuple[Column, ...]
    pairs: tuple[tuple[str, str, float], ...]  # two columns, and the standard deviation of their joint weight
    suffix: str = "csv"
    header: bool = True  # with a header come an id and a time
    time_name: str = "hour"
    time_format: str = "%y%m%d%H"
    ticks: int = DAYS * 24  # how many different times there are

    @property
    def separator(self) -> str:
        return "\t" if self.suffix == "tsv" else ","

    def times(self) -> list[datetime]:
        return [START + timedelta(days=DAYS) * tick / self.ticks for tick in range(self.ticks)]


def hashed(name: str, size: int, effect: float, **more: object) -> Column:
    return Column(name, size, effect, hex=8, **more)


def coded(name: str, codes: range | tuple[int, ...], effect: float, turns: int = 0, **more: object) -> Column:
    """A category written as a whole number, whose size says nothing of its popularity."""
    words = sorted(map(str, codes), key=lambda word: int(word) * 2654435761 % 2**32)
    return Column(name, len(words) // (turns + 1), effect, tuple(words), turns=turns, **more)


def count(name: str, size: int, slope: float, empty: float) -> Column:
    return Column(name, size, 0.0, tuple(map(str, range(size))), empty=empty, slope=slope)


def avazu() -> Shape:
    columns = (
        coded("C1", range(2001, 2008), 0.1, top=0.88),
        coded("banner_pos", range(7), 0.15, top=0.6),
        hashed("site_id", 4700, 0.45, top=0.2, steep=True),
        hashed("site_domain", 7700, 0.2, parent="site_id"),
        hashed("site_category", 26, 0.45, parent="site_id"),
        hashed("app_id", 8500, 0.45, top=0.58, steep=True),
        hashed("app_domain", 560, 0.15, parent="app_id"),
        hashed("app_category", 36, 0.45, parent="app_id"),
        hashed("device_id", 2**24, 0.15, top=0.82),
        hashed("device_ip", 2**24, 0.12),
        hashed("device_model", 8200, 0.2),
        coded("device_type", range(5), 0.15, top=0.85, parent="device_model"),
        coded("device_conn_type", range(4), 0.35, top=0.75),
        coded("C14", range(30000, 32625), 0.2, turns=2, steep=True),
        coded("C15", (96, 160, 240, 336, 468, 640, 970, 1200), 0.15, top=0.9, parent="C14"),
        coded("C16", (31, 40, 60, 75, 80, 100, 280, 600, 1080), 0.4, top=0.9, parent="C14"),
        coded("C17", range(3000, 3435), 0.2, parent="C14"),
        coded("C18", range(4), 0.4, parent="C17"),
        coded("C19", range(40, 176, 2), 0.12, parent="C17"),
        coded("C20", (-2, *range(200000, 200171)), 0.1, top=0.4),
        coded("C21", range(4, 184, 3), 0.35, parent="C17"),
    )
    pairs = (
        ("site_id", "C17", 0.25),
        ("app_id", "C17", 0.25),
        ("site_category", "C21", 0.2),
        ("app_category", "C18", 0.2),
        ("site_id", "banner_pos", 0.2),
        ("app_id", "device_model", 0.15),
        ("device_conn_type", "C19", 0.15),
    )
    return Shape(columns, pairs)


def criteo() -> Shape:
    most = (600, 8000, 900, 4000, 2000, 300, 60, 3000, 150, 12, 90, 30000, 200)
    counts = [count(f"I{i + 1}", size, 0.06 * math.cos(2 * i), 0.1 * (i % 5)) for i, size in enumerate(most)]
    sizes = (2**23, 30000, 15000, 7000, 19000, 3, 6500, 1300, 60, 2**22, 400000, 90000, 10)
    sizes += (2200, 9000, 70, 4, 950, 14, 2**23, 2**21, 2**22, 250000, 10000, 90, 34)
    categories = [
        hashed(f"C{i + 1}", size, 0.06 if size > 10**5 else 0.18, empty=0.35 * (i % 6 == 3) + 0.04 * (size > 10**5))
        for i, size in enumerate(sizes)
    ]
    pairs = (("C2", "C9", 0.25), ("C13", "C16", 0.25), ("C6", "C18", 0.2), ("C19", "C25", 0.2), ("I10", "C26", 0.15))
    return Shape((*counts, *categories), pairs, suffix="tsv", header=False)


def wide() -> Shape:
    pages = tuple(f"https://www.site{i}.example/{'section/' * (i % 5)}article?ref=" for i in range(256))
    systems = ("Windows NT 10.0; Win64; x64", "Linux; Android 14; K", "iPhone; CPU iPhone OS 17_4", "X11; Linux x86_64")
    agents = tuple(
        f"Mozilla/5.0 ({systems[i % 4]}) AppleWebKit/537.36 Chrome/{90 + i % 37}.0.{4000 + i}.{i % 199} Safari/537.36"
        for i in range(2000)
    )
    columns = [
        Column("page_url", 2**20, 0.2, pages, hex=16),
        Column("referrer_url", 2**20, 0.1, pages, hex=8, empty=0.4),
        Column("user_agent", len(agents), 0.2, agents),
        *(Column(f"{owner}_id", 2**23, 0.06, hex=32) for owner in ("user", "session", "device", "household")),
        *(hashed(f"segment_{i}", 4 << i % 14, 0.1, empty=0.2 * (i % 3 == 0)) for i in range(40)),
        *(coded(f"code_{i}", range(3 << i % 9), 0.08) for i in range(35)),
        *(count(f"count_{i}", 20 << i % 8, 0.05 * math.cos(2 * i), 0.1 * (i % 3)) for i in range(15)),
    ]
    pairs = tuple((f"segment_{i}", f"code_{i + 1}", 0.2) for i in range(6))
    return Shape(tuple(columns), pairs, time_name="timestamp", time_format="%Y-%m-%dT%H:%M:%SZ", ticks=DAYS * 24 * 60)


SHAPES: dict[str, Callable[[], Shape]] = {shape.__name__: functools.cache(shape) for shape in (avazu, criteo, wide)}
