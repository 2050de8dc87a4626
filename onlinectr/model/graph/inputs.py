"""A graph's inputs, one for each column, and what the encoder makes of them: hashes, numbers, times and items."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onlinectr.logs.hashing import hash_of, seed_of
from onlinectr.logs.reading.served_values import served_row
from onlinectr.model.graph.builder import TEXT, Graph, Tensor
from onlinectr.model.graph.decimals import INTEGER, as_parsed, numbers_in
from onlinectr.model.graph.duration_cells import with_durations
from onlinectr.model.graph.float_bits import bits_of
from onlinectr.model.graph.normalising import MISSING, normalised, normalised_numbers, unusual
from onlinectr.model.graph.splitting_cells import items_of, tokens_in
from onlinectr.model.graph.strings import matches, replaced
from onlinectr.options.reading import Layout
from onlinectr.schema import Field, Schema


def hashed(values: Tensor, name: str) -> Tensor:
    """As `hash_of`, for strings or for int32."""
    return values.op("MurmurHash3", dtype=np.uint32, seed=seed_of(name), positive=1)


def hashed_rows(codes: Tensor, names: Sequence[str]) -> Tensor:
    """int64: the hashes of a matrix that has a row for each of these fields."""
    return codes.graph.concatenate(list(map(hashed, codes.split(len(names)), names))).astype(np.int64)


def with_fractions(hashes: Tensor, numbers: Tensor, names: Sequence[str]) -> Tensor:
    """A number that isn't whole is hashed as a float32."""
    fractions = numbers.op("Floor") < numbers

    def replace() -> list[Tensor]:
        return [hashed_rows(bits_of(numbers.where(fractions, 0), np.float32), names).where(fractions, hashes)]

    return hashes.graph.branch(fractions.any(), replace, lambda: [hashes])[0]


class GraphInputs:
    """Each input has 1 value, for all the rows, or one for each of the n rows. A matrix has n columns."""

    def __init__(self, schema: Schema, layout: Layout) -> None:
        self.schema = schema
        self.layout = layout
        self.graph = Graph()
        texts = {*schema.categorical, *schema.multi}
        self.given = {
            name: self.graph.input(schema.title(name), TEXT if name in texts else np.float64)
            for name in schema.features
        }
        lengths = self.graph.concatenate([values.shape() for values in self.given.values()])
        count = lengths.max(0, keepdims=True) * lengths.min(0).minimum(1)  # 0 if there are no candidates
        self.row_shape = self.graph.concatenate([[1], count])
        self.values = {name: self.as_served(name) for name in schema.features}

    def as_served(self, name: str) -> Tensor:
        """An input, with the value of --serve-as where it is missing."""
        values = self.given[name]
        if name in self.schema.masked:
            return values.like("" if values.dtype == TEXT else np.nan).broadcast_to([1])
        if name not in self.schema.serve_as:
            return values
        if values.dtype == TEXT:
            return values.where(~matches(values, MISSING), self.schema.serve_as[name])
        row = served_row(self.schema, self.layout)
        default = row.times[0] if name == self.schema.time else row.numbers[0, self.schema.numeric.index(name)]
        return values.where(~values.isnan(), default)

    def stacked(self, rows: Sequence[Tensor]) -> Tensor:
        """A matrix. Inputs whose lengths don't agree make this raise an error."""
        return self.graph.concatenate([row.broadcast_to(self.row_shape) for row in rows])

    def hashes(self) -> Tensor:
        """int64 [Schema.fields, n]"""
        schema = self.schema
        parts = []
        fields = []
        if self.categories:
            parts.append(self.category_hashes())
            fields += [Field(name, "value") for name in self.categories]
        if self.both:
            parts.append(self.both_hashes_and_numbers[0])
            fields += [Field(name, "value") for name in self.both]
        if schema.numeric:
            parts.append(self.bin_hashes())
            fields += [Field(name, "bin") for name in schema.numeric]
        if schema.time:
            fields.append(Field(schema.time, "hour"))
            parts.append(self.periods(fields[-1].name, 3600, 24))
        return self.graph.concatenate(parts).take([fields.index(field) for field in schema.fields])

    @cached_property
    def categories(self) -> list[str]:
        return [name for name in self.schema.categorical if name not in self.schema.numeric]

    @cached_property
    def both(self) -> list[str]:
        """The columns that are categorical and numeric."""
        return [name for name in self.schema.categorical if name in self.schema.numeric]

    def by_column(self, names: Sequence[str], values: Tensor) -> list[Tensor]:
        """Split the values of several columns, which follow each other."""
        return values.split(len(names), self.graph.concatenate([self.values[name].shape() for name in names]))

    def value_hashes(self, names: Sequence[str], columns: Sequence[Tensor]) -> Tensor:
        return self.stacked(list(map(hashed, columns, names))).astype(np.int64)

    def category_hashes(self) -> Tensor:
        """One pattern checks all the cells at once. As a rule none needs normalising, and they are hashed as given."""
        names, version = self.categories, self.schema.normalisation
        columns = [self.values[name] for name in names]
        cells = self.graph.concatenate(columns)
        odd = matches(cells, unusual(version))

        def after_normalising() -> list[Tensor]:
            normal = replaced(cells, cells, odd, lambda cells: normalised(cells, version))
            return [self.value_hashes(names, self.by_column(names, normal))]

        return self.graph.branch(odd.any(), after_normalising, lambda: [self.value_hashes(names, columns)])[0]

    @cached_property
    def both_hashes_and_numbers(self) -> list[Tensor]:
        """As `category_hashes`. Here the usual cell is an integer."""
        names, version = self.both, self.schema.normalisation
        columns = [self.values[name] for name in names]
        cells = self.graph.concatenate(columns)
        odd = ~matches(cells, INTEGER)

        def matrices(columns: Sequence[Tensor], numbers: Tensor) -> list[Tensor]:
            return [self.value_hashes(names, columns), self.stacked(self.by_column(names, numbers))]

        def after_normalising() -> list[Tensor]:
            normal = replaced(cells, cells, odd, lambda cells: normalised_numbers(cells, version))
            numbers = numbers_in(normal)
            if version < 3:
                return matrices(self.by_column(names, normal), numbers)
            hashes, numbers = matrices(self.by_column(names, normal), with_durations(numbers, normal))
            return [with_fractions(hashes, numbers, names), numbers]

        def as_given() -> list[Tensor]:
            return matrices(columns, cells.astype(np.int64).astype(np.float64))

        return self.graph.branch(odd.any(), after_normalising, as_given)

    @cached_property
    def numbers(self) -> Tensor:
        """float64 [Schema.numeric, n]: finite, or NaN."""
        pure = [name for name in self.schema.numeric if name not in self.both]
        parts = [as_parsed(finite(self.stacked([self.values[name] for name in pure])))] if pure else []
        parts += [self.both_hashes_and_numbers[1]] if self.both else []
        return self.graph.concatenate(parts).take([[*pure, *self.both].index(name) for name in self.schema.numeric])

    def bin_hashes(self) -> Tensor:
        names = [Field(column, "bin").name for column in self.schema.numeric]
        shifts = np.array([[self.schema.shift(column)] for column in self.schema.numeric])
        known = ~self.numbers.isnan()
        bins = bits_of(self.numbers.where(known, 0), np.float64, shifts)
        return hashed_rows(bins, names).where(known, [[hash_of(name, b"")] for name in names])

    @cached_property
    def times(self) -> Tensor:
        """float64 [1 or n]: seconds, or NaN. As in a log, a time from 1e10 on is in milliseconds or finer units."""
        assert self.schema.time
        times = finite(self.values[self.schema.time])
        units = (times >= np.array([[1e10], [1e13], [1e16]])).astype(np.int64).sum(0)
        return times / units.look_up(np.array([1e0, 1e3, 1e6, 1e9]))

    @cached_property
    def has_times(self) -> Tensor:
        return ~self.times.isnan()

    def periods(self, name: str, seconds: int, count: int, first: int = 0) -> Tensor:
        """int64 [1, n]: the hash of each time's place in a cycle of `count` periods. 1970 began in period `first`."""
        known = self.has_times
        periods = (self.times.where(known, 0) / seconds).op("Floor").astype(np.int64) + first
        hashes = np.array([*(hash_of(name, period) for period in range(count)), hash_of(name, b"")], np.int64)
        return self.stacked([(periods % count).where(known, count).look_up(hashes)])

    def items(self, column: str) -> Tensor:
        """[1 or n, items]: a list's normalised items, among empty strings."""
        return items_of(self.values[column], self.schema.separators.get(column, ","), self.schema.normalisation)

    def tokens(self, column: str) -> Tensor:
        return tokens_in(self.values[column], self.schema.stop_words[column])


def finite(numbers: Tensor) -> Tensor:
    """With NaN in place of an infinity."""
    return numbers + (numbers - numbers)
