"""Warns of columns that a log has and the model doesn't, and of the model's columns that a log lacks."""

import logging
from dataclasses import replace

from onlinectr.logs.formats.format import Format, Keys
from onlinectr.options.column_names import INDEX
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import listed, quoted

log = logging.getLogger(__name__)

MAX_REPORTED = 20  # unknown keys that are reported, since their number is unbounded


def lacked_by(format: Format, schema: Schema) -> frozenset[str]:
    """The feature columns that a log should have and doesn't."""
    return frozenset(schema.features).difference(format.for_schema(schema).names, schema.optional)


def allowing_for(format: Format, schema: Schema) -> Schema:
    """A schema by which the features that a log lacks are missing, if it has the time and most of the others."""
    lacked = lacked_by(format, schema)
    if schema.time in lacked or 2 * len(lacked) > len(schema.features):
        return schema
    return replace(schema, added=tuple(sorted(lacked.union(schema.added))))


class UnknownColumns:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.known = set(schema.columns)
        self.unrepeated = set(schema.columns) - set(schema.ignored)
        self.reported = 0
        self.lacked: set[str] = set()  # the columns of which that has been reported
        self.absent: frozenset[str] | None = None

    def check_header(self, format: Format) -> None:
        self._check_lacked(format)
        if format.sparse or self.known.issuperset(format.names):
            return
        if titles := list(filter(self._is_new, format.titles)):
            log.warning("%s: the model has no column %s, so it is left out", format.source, listed(titles))

    def _check_lacked(self, format: Format) -> None:
        if new := sorted(lacked_by(format, self.schema) - self.lacked):
            self.lacked.update(new)
            message = "%s has no column %s, which counts as missing in every file that lacks it"
            log.warning(message, format.source, listed(map(self.schema.title, new)))
        weight = self.schema.weight
        if weight in self.schema.optional.difference(format.names, self.lacked) and not format.keyed:
            self.lacked.add(weight)
            log.info("%s has no column %s, so each row has a weight of 1", format.source, self.schema.title(weight))

    def check_keys(self, source: str, keys: Keys) -> None:
        self.absent = keys.absent if self.absent is None else self.absent & keys.absent
        for title, line in keys.unknown.items():
            if self.reported < MAX_REPORTED and self._is_new(title):
                self.reported += 1
                log.warning(
                    "%s, line %d: the key %s came after the columns were fixed, so it is left out. "
                    "To learn from it, name it with --categorical, --numeric or --multi, also with --resume",
                    *(source, line, quoted(title)),
                )
        for title, line in keys.repeated.items():
            if normalise(title) in self.unrepeated:
                self.unrepeated.remove(normalise(title))
                log.warning(
                    "%s, line %d: the row has more than one value for %s; only the first is read. If they are in a "
                    "list, fit a model that names it with --multi; keys that differ only in case are one column",
                    *(source, line, quoted(title)),
                )

    def finish(self) -> None:
        if absent := sorted((self.absent or frozenset()).intersection(self.schema.features)):
            log.warning("no row has the key %s, which the model uses", listed(map(self.schema.title, absent)))
            self.absent = frozenset()

    def _is_new(self, title: str) -> bool:
        name = normalise(title)
        new = name not in self.known and not INDEX.fullmatch(name)
        self.known.add(name)
        return new
