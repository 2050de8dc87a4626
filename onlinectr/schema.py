"""A log's columns and their roles, fixed once and stored in the model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

BIN_SHIFT = 50  # the bits of a float64 that its bin leaves out, as a rule: four bins to each doubling


def normalise(name: str) -> str:
    """The name by which a column is matched, ordered and hashed."""
    return name.strip().lower()


class Field(NamedTuple):
    """One feature of every row: a column's value, a number's bin, or a time's hour of day."""

    column: str
    kind: Literal["value", "bin", "hour"]

    @property
    def name(self) -> str:
        return self.column if self.kind == "value" else f"{self.column}#{self.kind}"


@dataclass(frozen=True)
class Schema:
    """Names are normalised, and each tuple is sorted. A column in doubt is both categorical and numeric.

    It is stored as JSON, and comes back through `Schema(**...)` with its lists made tuples.
    """

    label: str
    time: str | None = None
    id: str | None = None
    weight: str | None = None
    impressions: str | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    multi: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    negative_rate: float = 1.0
    titles: dict[str, str] = field(default_factory=dict, compare=False)  # each name as the log spelled it
    time_style: str = "plain"  # how to read a time that could mean two things
    spaced: tuple[str, ...] = ()  # the multi-valued columns whose items are parted by spaces
    shifts: dict[str, int] = field(default_factory=dict)  # the numeric columns with finer bins than BIN_SHIFT's
    guessed: tuple[str, ...] = field(default=(), compare=False)  # the features whose role nobody stated

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The columns of `Batch.hashes`."""
        values = [Field(column, "value") for column in self.categorical]
        bins = [Field(column, "bin") for column in self.numeric]
        return tuple(sorted(values + bins + ([Field(self.time, "hour")] if self.time else [])))

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The columns that a prediction depends on."""
        return tuple(sorted({field.column for field in self.fields}.union(self.multi)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that has a role, or is ignored."""
        singles = filter(None, (self.label, self.id, self.weight, self.impressions))
        return tuple(sorted({*singles, *self.features, *self.ignored}))

    def without_categories(self) -> "Schema":
        """A schema that finds the same bad rows sooner, since no cell is a bad category."""
        numeric = tuple(name for name in self.numeric if name not in self.categorical)
        return replace(self, categorical=(), numeric=numeric, ignored=tuple(sorted({*self.ignored, *self.categorical})))

    def shift(self, column: str) -> int:
        return self.shifts.get(column, BIN_SHIFT)

    def title(self, column: str) -> str:
        return self.titles.get(column, column)
