"""A log's columns and their roles, which are stored in the model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from onlinectr.support.notes import stored

BIN_SHIFT = 50  # the bits of a float64 that its bin drops by default: four bins to each doubling
NORMALISATION = 3  # the version of the rules in docs/hashing.md that a new model takes
OTHER_FEATURES = "features"  # the sparse column for the features of a line that fit no other column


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
    """Names are normalised, and each tuple is sorted. A column in doubt is both categorical and numeric."""

    label: str = stored("label")
    time: str | None = stored("time", None)
    time_of_day: str | None = stored("time_of_day", None)  # the column with the rest of the time, if `time` is a date
    id: str | None = stored("id", None)
    weight: str | None = stored("weight", None)
    impressions: str | None = stored("impressions", None)
    categorical: tuple[str, ...] = stored("categorical", ())
    numeric: tuple[str, ...] = stored("numeric", ())
    multi: tuple[str, ...] = stored("multi", ())
    text: tuple[str, ...] = stored("text", ())  # the categorical columns whose tokens are features too
    ignored: tuple[str, ...] = stored("ignored", ())
    positive: tuple[str, ...] = stored("positive", ())  # if any, the label's values for a click
    non_click: int | None = stored("non_click", None, compare=False)  # 0 or -1, if the first rows show which
    negative_rate: float = stored("negative_rate", 1.0)
    rate_column: str | None = stored("rate_column", None)  # with each row's own negative rate, where it isn't empty
    titles: dict[str, str] = stored("titles", dict, compare=False)  # each name as the log wrote it
    time_style: str = stored("time_style", "plain")  # how to read a time that could mean two things
    loose_time: bool = stored("loose_time", False)  # the first rows had no time, so the column may hold other values
    normalisation: int = stored("normalisation", NORMALISATION)
    separators: dict[str, str] = stored("separators", dict)  # by multi-valued column: one beside , ; and |
    stop_words: dict[str, list[str]] = stored("stop_words", dict)  # by text column: the tokens that are no features
    sparse: tuple[str, ...] = stored("sparse", ())  # the multi-valued columns whose items are `name:value` features
    sporadic: tuple[str, ...] = stored("sporadic", (), compare=False)  # the namespaces that some first rows lack
    shifts: dict[str, int] = stored("shifts", dict)  # the numeric columns with finer bins than BIN_SHIFT's
    guessed: tuple[str, ...] = stored("guessed", (), compare=False)  # the features whose role nobody stated
    keep_leaks: bool = stored("keep_leaks", False, compare=False)
    masked: tuple[str, ...] = stored("masked", (), compare=False)  # suspected leaks, which count as missing
    added: tuple[str, ...] = stored("added", ())  # the columns that were added to the model after it had begun
    serve_as: dict[str, str] = stored("serve_as", dict)  # the values of columns that a row to score may lack
    crosses_lists: bool = stored("crosses_lists", False)  # whether `--cross all` takes the multi-valued columns too
    baseline: str | None = None  # this column and the next are read for one run's metrics, and are not stored
    group: str | None = None
    fingerprinted: bool = False  # whether this run's batches need `Batch.fingerprints`

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """The columns of `Batch.hashes`."""
        values = [Field(column, "value") for column in self.categorical]
        bins = [Field(column, "bin") for column in self.numeric]
        return tuple(sorted(values + bins + ([Field(self.time, "hour")] if self.time else [])))

    @cached_property
    def lists(self) -> tuple[str, ...]:
        """The columns of `Batch.lists`: those with items, then those with tokens."""
        return self.multi + self.text

    @cached_property
    def arrangement(self) -> tuple[tuple[str, ...], ...]:
        """See `Batch.arrangement`."""
        return tuple(field.name for field in self.fields), self.numeric, self.lists

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The columns that a prediction depends on."""
        return tuple(sorted({field.column for field in self.fields}.union(self.multi)))

    @property
    def weighting(self) -> tuple[str | None, ...]:
        """The columns, if any, that say how much a row counts."""
        return self.weight, self.impressions, self.rate_column

    @property
    def has_row_weights(self) -> bool:
        """Whether a column makes a row's weight other than the impressions that were logged for it."""
        return bool(self.weight or self.rate_column)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that has a role, or is ignored."""
        singles = filter(None, (self.label, self.id, self.time_of_day, *self.weighting))
        return tuple(sorted({*singles, *self.features, *self.ignored}))

    @cached_property
    def needed(self) -> frozenset[str]:
        """The columns whose cells a batch's arrays depend on."""
        singles = self.label, *self.weighting, self.baseline, self.group, self.time_of_day
        row_id = self.id if self.fingerprinted else None
        return frozenset({*self.features, *filter(None, (*singles, row_id))})

    @cached_property
    def optional(self) -> frozenset[str]:
        """The feature columns that a log may lack."""
        others = {OTHER_FEATURES}.intersection(self.sparse if self.features[1:] else ())
        return frozenset({*self.serve_as, *self.added, *others, *filter(None, [self.time_of_day])})

    def ignoring(self, titles: Iterable[str]) -> "Schema":
        """The schema with these feature columns ignored."""
        ignored = {*self.ignored, *map(normalise, titles)}
        roles = "categorical", "numeric", "multi", "text", "sparse", "guessed", "masked", "added"
        kept: dict[str, Any] = {role: tuple(sorted(set(getattr(self, role)) - ignored)) for role in roles}
        kept["serve_as"] = {name: value for name, value in self.serve_as.items() if name not in ignored}
        if self.time_of_day and not ignored.isdisjoint((self.time, self.time_of_day)):
            ignored.add(self.time_of_day)
            kept["time_of_day"] = None
        return replace(self, **kept, ignored=tuple(sorted(ignored)), time=None if self.time in ignored else self.time)

    def without_categories(self) -> "Schema":
        """A schema that finds the same bad rows faster: a categorical cell is never invalid."""
        numeric = tuple(name for name in self.numeric if name not in self.categorical)
        ignored = tuple(sorted({*self.ignored, *self.categorical}))
        return replace(self, categorical=(), text=(), numeric=numeric, ignored=ignored)

    def shift(self, column: str) -> int:
        return self.shifts.get(column, BIN_SHIFT)

    def title(self, column: str) -> str:
        return self.titles.get(column, column)
