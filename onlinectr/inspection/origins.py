"""What each of a model's fields is made from, and the words for one of its features."""

import re
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch, cells_of
from onlinectr.columns.keys import ValueKeys
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import Features
from onlinectr.hashing import hash_of

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
ITEM = re.compile(rb"""[^,;|"'\[\]{}]+""")


class Origin(NamedTuple):
    kind: str  # bias, value, bin, hour, weekday, count, scaled, cross or list
    columns: tuple[str, ...]
    parts: tuple[int, ...] = ()  # the fields that a cross joins, or the one that a count counts


def origins(features: Features) -> list[Origin]:
    """One for each of `Features.names`."""
    schema = features.schema
    found = [Origin("bias", ()), *(Origin(field.kind, (field.column,)) for field in schema.fields)]
    found += [Origin("weekday", (str(schema.time),))] * bool(len(features.days))
    if features.counts:
        found += [Origin("count", found[at + 1].columns, (at + 1,)) for at in features.counts.fields.tolist()]
    found += [Origin("scaled", (column,)) for column in schema.numeric if features.scaler]
    for parts in (*(features.pairs + 1).tolist(), *(features.triples + 1).tolist()):
        found.append(Origin("cross", tuple(found[at].columns[0] for at in parts), tuple(parts)))
    return found + [Origin("list", (column,)) for column in schema.multi]


class Namer:
    """Names the features of some rows, each by its place in `Examples.slots`."""

    def __init__(self, features: Features, rows: Batch, examples: Examples) -> None:
        self.features, self.rows, self.examples = features, rows, examples
        self.origins = origins(features)
        self.owners, self.values, self.fields = examples.spelled_out()
        self.keyed: dict[int, tuple[ValueKeys, Array]] = {}

    def name(self, place: int) -> dict[str, str]:
        field = int(self.fields[place])
        return {"field": self.title(field), "value": self.value(field, int(self.owners[place]), place)}

    def title(self, field: int) -> str:
        kind, columns, parts = self.origins[field]
        if kind == "cross":
            return ":".join(map(self.title, parts))
        title = self.features.schema.title(columns[0]) if columns else "(bias)"
        second = kind == "bin" and columns[0] in self.features.schema.categorical
        return f"{title}#{kind}" if second or kind in ("weekday", "count", "scaled") else title

    def value(self, field: int, row: int, place: int) -> str:
        kind, columns, parts = self.origins[field]
        if kind in ("bias", "scaled"):
            return "-"
        if kind == "cross":
            return " & ".join(self.value(at, row, self.examples.starts[row] + at) or "(missing)" for at in parts)
        if kind == "weekday":
            return "" if np.isnan(time := self.rows.times[row]) else WEEKDAYS[int(time // 86400 + 3) % 7]
        if kind == "count":
            code = next(code for code in range(32) if self.is_at(place, field, code))
            return "never seen" if code == 0 else f"seen {2**code - 1:,} to {2 ** (code + 1) - 2:,} times"
        cell = cells_of(self.rows).cell(row, columns[0])
        if kind == "list":
            items = (item for piece in ITEM.findall(cell) for item in (piece.strip(), *piece.split()))
            item = next((item for item in items if self.is_at(place, field, item)), b"(an item)")
            return item.decode(errors="backslashreplace")
        if field not in self.keyed:
            values = ValueKeys(self.features.schema, self.features.schema.fields[field - 1])
            self.keyed[field] = values, values.keys(self.rows)
        values, keys = self.keyed[field]
        return values.name(int(keys[row]), cell)

    def is_at(self, place: int, field: int, value: bytes | int) -> bool:
        return hash_of(self.features.names[field], value) % (self.features.slots - 2) == self.examples.slots[place]
