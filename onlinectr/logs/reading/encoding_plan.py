"""Matches a log's columns to a schema, and encodes that log's blocks as batches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from onlinectr.batch import Array, Batch, Cells, Fault, Lists
from onlinectr.errors import DataError
from onlinectr.logs.encoding.encoder import (
    BIN,
    CLICKS,
    HOUR,
    ID,
    IMPRESSIONS,
    LABEL,
    LOOSE_BIN,
    LOOSE_HOUR,
    MINUS_ONE,
    NEGATIVE_RATE,
    STEP,
    VALID,
    VALUE,
    WEIGHT,
    Encoded,
    Recipe,
    encode,
    tile_for,
)
from onlinectr.logs.encoding.fingerprints import add_items
from onlinectr.logs.encoding.list_cells import ERRORS, LIST, lists_in
from onlinectr.logs.encoding.one_column import keys_in
from onlinectr.logs.encoding.positives import match_labels, positive_hashes
from onlinectr.logs.encoding.split_times import join_times
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.encoding.tokens import TEXT, text_column, with_tokens
from onlinectr.logs.formats.format import Format, Keys, Located
from onlinectr.logs.formats.quantities import quantity_tables, with_quantities
from onlinectr.logs.formats.tolerant import locate
from onlinectr.logs.hashing import hash_of, seed_of
from onlinectr.logs.reading.extra_columns import baselines_in, with_defaults
from onlinectr.native.replay import Run, call
from onlinectr.options.column_names import row_key
from onlinectr.schema import Field, Schema
from onlinectr.support.wording import listed, quoted

MESSAGES = {
    BIN: "is not a number (if the column holds categories, name it with --categorical)",
    HOUR: "is not a time in a known format (give its format with --time-format)",
    LOOSE_HOUR: "can be read as more than one date (say which with --time and --time-format)",
    LABEL: "is not a label such as 0 or 1 (name the values for a click with --positive or, if the column counts "
    "clicks, the column of --impressions)",
    CLICKS: "is not a count of clicks",
    IMPRESSIONS: "is not a count of impressions",
    WEIGHT: "is not a weight from 0 to 1e15",
    NEGATIVE_RATE: "is not a share of non-clicks from 1e-6 to 1",
}


@dataclass(frozen=True)
class EncodingPlan:
    """All that is needed to encode a block of one log. It can be pickled, to be sent to a worker."""

    format: Format
    schema: Schema
    time_format: TimeFormat
    recipe: Recipe
    lists: Array  # a LIST for each of `Schema.multi`
    text: Array  # a TEXT for each of `Schema.text`
    positives: Array | None  # for `match_labels`, under --positive
    defaults: dict[str, str]  # for the columns that may have no value
    aggregated: bool  # whether counts are read
    fingerprinted: bool
    keep_cells: bool

    @classmethod
    def of(cls, format: Format, schema: Schema, time_format: TimeFormat, labelled: bool, keep_cells: bool) -> Self:
        format = _prepared(format, schema, keep_cells)
        defaults = dict.fromkeys(schema.optional.difference(format.names), "") | schema.serve_as
        names = *format.names, *(name for name in defaults if name not in format.names)
        place = {name: index for index, name in enumerate(names)}
        for option, name in (("--baseline", schema.baseline), ("--group", schema.group)):
            if name and name not in place:
                missing = f"{format.source} has no column {quoted(schema.title(name))} for {option}"
                raise DataError(f"{missing}. Its columns are {listed(format.titles)}")
        steps = _steps(schema, labelled, format.weight)
        # Without an id, fingerprints serve only to notice that the time goes back over the same rows.
        key = row_key(schema)
        fingerprinted = schema.fingerprinted and (key in place if key else bool(schema.time))
        if fingerprinted and key:
            steps.append((ID, key, 0, 0, 0, 0, 0))
        needed = {column for _, column, *_ in steps}.union(schema.multi, [schema.label] * labelled)
        if absent := sorted(needed - set(place)):
            raise DataError(
                f"{format.source} has no column {listed(map(schema.title, absent))}, which the model needs. "
                f"Its columns are {listed(format.titles)}"
            )
        recipe = Recipe(
            np.array([(kind, place[column], *rest) for kind, column, *rest in steps], STEP),
            ord("," if format.decimal_comma else "."),
            time_format.style,
            float(schema.negative_rate) if labelled else 1.0,
            schema.normalisation,
            sum(hash_of(field.name, b"") for field in schema.fields),
        )
        lists = [_list_column(name, place[name], format, schema) for name in schema.multi]
        text = [
            text_column(name, schema.stop_words[name], place[name], schema.fields.index(Field(name, "value")), owner)
            for owner, name in enumerate(schema.text, len(schema.multi))
        ]
        positives = positive_hashes(schema.positive) if labelled and schema.positive else None
        aggregated = labelled and bool(schema.impressions)
        parts = np.array(lists, LIST), np.array(text, TEXT), positives, defaults, aggregated, fingerprinted
        return cls(format, schema, time_format, recipe, *parts, keep_cells or aggregated)

    def reused_for(self, format: Format) -> Self | None:
        """This plan for another log, if that has the same columns, written in the same way."""
        format = _prepared(format, self.schema, self.keep_cells)
        return replace(self, format=format) if _layout(format) == _layout(self.format) else None

    @cached_property
    def quantities(self) -> dict[int, Array]:
        """For a sparse model's rows in another format. A sparse format moves them as it locates the cells."""
        names = () if self.format.sparse else self.format.names
        sparse = {at for at, name in enumerate(names) if name in self.schema.sparse}
        return quantity_tables([self.schema.title(name) for name in names], sparse) if sparse else {}

    def parse(self, block: Any) -> tuple[Batch, Keys]:
        located = with_quantities(locate(self.format, block), self.quantities)
        return self.batch(located), replace(located.keys, absent=located.keys.absent - self.schema.optional)

    def encode(self, cells: Cells, run: Run = call, room: int = 0) -> tuple[Encoded, Lists | None, Array]:
        """The rows' arrays, their lists, and the errors in those. A recording gives `room`, as for `lists_in`."""
        rows, time = len(cells.starts), self.schema.time
        out = Encoded(
            hashes=np.empty((rows, len(self.schema.fields)), np.uint32),
            numbers=np.empty((rows, len(self.schema.numeric))),
            labels=np.zeros(rows, np.float32),
            weights=np.empty(rows, np.float32),
            times=np.empty(rows),
            errors=np.empty(rows, np.int32),
            counts=np.empty((rows * self.aggregated, 2)),
            fingerprints=np.empty(rows * self.fingerprinted, np.uint64),
        )
        if time and self.time_format.format:
            run(lambda: np.copyto(out.times, self.time_format.by_format(cells.column(time))))
        else:
            run(np.copyto, out.times, np.nan)
        if time and self.schema.time_of_day:
            parts = cells.names.index(time), cells.names.index(self.schema.time_of_day)
            run(join_times, cells.data, cells.starts, cells.ends, *parts, self.time_format.style, out.times)
        if self.positives is not None:
            column = cells.names.index(self.schema.label)
            run(match_labels, cells.data, cells.starts, cells.ends, column, self.positives, out.labels)
        tile = tile_for(cells.starts.shape[1], len(self.schema.fields))
        run(encode, self.recipe, cells.data, cells.starts, cells.ends, tile, out)
        list_errors = np.zeros(rows, np.int8)
        lists = lists_in(cells, self.lists, list_errors, run, room) if len(self.lists) else None
        if lists and self.fingerprinted:
            has_id = bool(row_key(self.schema))
            run(add_items, lists.starts, lists.hashes, lists.values, has_id, out.fingerprints)
        return out, with_tokens(lists, cells, out.hashes, self.text, run) if len(self.text) else lists, list_errors

    def errors(self, cells: Cells, out: Encoded, list_errors: Array) -> dict[int, str]:
        """Why each bad row is bad."""
        found = {row: self._message(cells, row, out.errors[row]) for row in np.flatnonzero(out.errors >= 0).tolist()}
        return found | {row: ERRORS[list_errors[row]] for row in np.flatnonzero(list_errors).tolist()}

    def batch(self, located: Located) -> Batch:
        cells = with_defaults(located.cells, self.defaults) if self.defaults else located.cells
        out, lists, list_errors = self.encode(cells)
        errors, baselines, minus_ones = located.errors, None, None
        if self.schema.baseline:
            baselines, invalid = baselines_in(cells, self.schema.baseline, self.recipe.point, self.format.sparse)
            errors = invalid | errors
        if np.count_nonzero(out.errors != VALID) or np.count_nonzero(list_errors):
            errors = self.errors(cells, out, list_errors) | errors
            minus_ones = out.errors == MINUS_ONE if MINUS_ONE in out.errors else None
        self.format.refine_times(out.times)
        faults = {row: Fault(int(located.lines[row]), errors[row], located.row_text(row)) for row in sorted(errors)}
        if faults:
            bad = list(faults)
            out.labels[bad], out.weights[bad], out.times[bad] = 0, 0, np.nan
            out.counts[np.isinf(out.counts)] = 0
        return Batch(
            self.format.source,
            located.lines,
            *out[:5],
            lists=lists,
            cells=cells if self.keep_cells else None,
            faults=faults,
            end=located.end,
            baselines=baselines,
            requests=keys_in(cells, self.schema.group) if self.schema.group else None,
            counts=out.counts if self.aggregated else None,
            minus_ones=minus_ones,
            fingerprints=out.fingerprints if self.fingerprinted else None,
            arrangement=self.schema.arrangement,
        )

    def _message(self, cells: Cells, row: int, index: int) -> str:
        step = self.recipe.steps[index]
        text = cells.cell(row, cells.names[step["column"]])
        title = cells.titles[step["column"]]
        if text.strip():
            return f"{title}: {quoted(text)} {MESSAGES[step['kind']]}"
        return f"{title} is empty" + " (if only clicks fill it, give --positive '*')" * int(step["kind"] == LABEL)


def _prepared(format: Format, schema: Schema, keep_cells: bool) -> Format:
    format = format.for_schema(schema)
    return format if keep_cells else format.needing(schema.needed)


def _list_column(name: str, column: int, format: Format, schema: Schema) -> tuple[int, ...]:
    """A LIST."""
    separator = ord(schema.separators.get(name, ","))
    return column, seed_of(name), separator, format.list_syntax(name in schema.sparse), schema.normalisation


def _layout(format: Format) -> tuple[object, ...]:
    return format.names, format.decimal_comma, format.weight, format.list_syntax(True), format.list_syntax(False)


def _steps(schema: Schema, labelled: bool, own_weight: str | None) -> list[tuple[Any, ...]]:
    """The encoder's steps, as STEP tuples but with column names in place of indices."""
    label = CLICKS if schema.impressions else LABEL, None if schema.positive else schema.label
    weight = own_weight or schema.weight
    outcomes = label, (IMPRESSIONS, schema.impressions), (WEIGHT, weight), (NEGATIVE_RATE, schema.rate_column)
    may_be_empty = {own_weight, *schema.added}
    steps: list[tuple[Any, ...]] = [
        (kind, name, 0, name in may_be_empty, 0, 0, 0) for kind, name in outcomes if name and labelled
    ]
    numbers, categories = {name: index for index, name in enumerate(schema.numeric)}, set(schema.categorical)
    hour, booleans = LOOSE_HOUR if schema.loose_time else HOUR, (b"true", b"1", b"false", b"0")
    for index, field in enumerate(schema.fields):
        kind = {"value": VALUE, "hour": hour, "bin": LOOSE_BIN if field.column in categories else BIN}[field.kind]
        number, shift = numbers.get(field.column, 0), schema.shift(field.column)
        aliases = [hash_of(field.name, text) for text in booleans] if kind == VALUE and schema.normalisation > 1 else 0
        steps.append((kind, field.column, index, number, seed_of(field.name), shift, aliases))
    return steps
