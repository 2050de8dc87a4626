"""Vowpal Wabbit's text format, libsvm and libffm, whose namespaces or fields are the columns.

A namespace with one plain feature in a row is a categorical column, and any other a sparse one. The sparse column
`features` takes whatever fits no other, so no feature is left out, however late its namespace comes.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.encoding.list_cells import FEATURES, VALUED_FEATURES
from onlinectr.logs.formats.blocks import Block
from onlinectr.logs.formats.format import KeyCounts, Keys, Located
from onlinectr.logs.formats.keytable import key_table
from onlinectr.logs.formats.limits import ROW_BYTES, check_width
from onlinectr.logs.formats.lines import KeyedLines
from onlinectr.logs.formats.quantities import quantity_tables, with_quantities
from onlinectr.logs.formats.sparsewalk import (
    BAD_BASE,
    BAD_FEATURE,
    BAD_LABEL,
    BAD_SCALE,
    IGNORED,
    IMPORTANCE,
    LIBFFM,
    LIBSVM,
    MANY,
    NO_BAR,
    ONE,
    SEGMENT,
    TAG,
    TEXT,
    UNFIT,
    WABBIT,
    hash_name,
    locate_examples,
)
from onlinectr.native.jit import Compiled
from onlinectr.schema import OTHER_FEATURES, Schema, normalise

HEAD = IMPORTANCE + 1  # columns before the namespaces
ESCAPE = "|"  # starts the title of a namespace whose name another column has, since no namespace can hold it
ERRORS = {
    NO_BAR: "the line has no | before its features",
    BAD_LABEL: "the features must follow a label and at most an importance weight, a base and a tag",
    BAD_BASE: "a base (initial prediction) is not supported. If the third number is a tag, put ' before it",
    BAD_SCALE: "a namespace's scale is not a number",
    BAD_FEATURE: "a feature is not written as field:feature:value",
    UNFIT: "a namespace has several features or a scale, where the model reads one plain value",
}
TAG_AND_FEATURES = re.compile(rb"('[^\s|]*\s*|(?<!\S)[^\s|]*)\|.*")
UNSUPPORTED_LABELS = {
    rb"(ccb|slates|ca)\s": "conditional contextual bandit, slates and continuous action labels",
    rb"shared\b|[^\s:|]+:[^\s:|]+:[^|]*\|": "contextual bandit labels",
    rb"[^|']*:[^|]*\|": "cost-sensitive labels",
    rb"\d+,\d": "multi-label labels",
}


def unsupported_label(line: bytes) -> str | None:
    untagged = TAG_AND_FEATURES.sub(b" |", line[:1000], 1)
    kind = next((name for pattern, name in UNSUPPORTED_LABELS.items() if re.match(pattern, untagged)), None)
    return kind and f"{kind} are not supported: a row must start with 1 for a click, or else 0 or -1"


@dataclass(frozen=True)
class Sparse(KeyedLines):
    """`titles` are those of the label, the tag and the importance weight, and then of the namespaces."""

    tagged: bool = False  # whether the first line has a tag
    kinds: tuple[int, ...] = ()  # of the namespaces

    syntax: ClassVar[int]
    head: ClassVar[tuple[str, str, str]]  # the usual titles before the namespaces
    namespace: ClassVar[re.Pattern[bytes]]  # finds the names of a line's namespaces

    @property
    def sparse(self) -> bool:
        return True

    @property
    def weight(self) -> str | None:
        return self.names[IMPORTANCE] or None

    def list_syntax(self, sparse: bool) -> int:
        return VALUED_FEATURES if self.syntax == LIBSVM else FEATURES

    @cached_property
    def keys(self) -> Array:
        titles = enumerate(self.titles[HEAD:], HEAD)
        keys = [(title.lstrip(ESCAPE), at, kind) for (at, title), kind in zip(titles, self.kinds, strict=True)]
        return key_table(keys + [("", at, kind) for key, at, kind in keys if key == OTHER_FEATURES], hash_name)

    def parser(self, block: Block) -> tuple[Compiled, tuple[Any, ...]]:
        columns = zip(range(HEAD, len(self.names)), self.names[HEAD:], self.kinds, strict=True)
        others = next((at for at, name, kind in columns if name == OTHER_FEATURES and kind == MANY), -1)
        return locate_examples, (self.syntax, self.keys, others, np.empty(min(block.size, ROW_BYTES) // 2 + 1, SEGMENT))

    @cached_property
    def quantities(self) -> dict[int, Array]:
        return quantity_tables(self.titles, {at for at, kind in enumerate(self.kinds, HEAD) if kind == MANY})

    def locate(self, block: Block) -> Located:
        return with_quantities(super().locate(block), self.quantities)

    def count_keys(self, block: Block, rows: int, counts: KeyCounts) -> None:
        for title in filter(None, self.head):
            counts.add(title, 0, 0)
        counts.add(OTHER_FEATURES, 1, 1)
        located, titles = self.locate(block), []
        lines = (located.row_text(row) for row in range(min(rows, len(located.lines))) if row not in located.errors)
        for key in self._namespaces(b" ".join(lines)):
            while counts.titles.get(normalise(key), key) != key or key in self.head:
                key = ESCAPE + key
            counts.add(key, 0, 0)
            titles.append(key)
        check_width(self.source, len(counts.titles))
        present, plain = (self._rows_with(titles, kind, block, rows) for kind in (MANY, ONE))
        for title, having, several in zip(titles, present, present - plain, strict=True):
            counts.add(title, having, several)

    def _rows_with(self, titles: list[str], kind: int, block: Block, rows: int) -> Array:
        """For each namespace, how many of the first rows give it a cell of this kind."""
        trial = replace(self, titles=(*self.head, *titles, OTHER_FEATURES), kinds=(*[kind] * len(titles), MANY))
        located = trial.locate(block)
        valid = [row for row in range(min(rows, len(located.lines))) if row not in located.errors]
        return np.count_nonzero(located.cells.ends[valid, HEAD:-1], axis=0)

    def _namespaces(self, text: bytes) -> list[str]:
        """In order, once each, but for those that can't be columns of their own."""
        keys = (key.decode(errors="replace") for key in dict.fromkeys(self.namespace.findall(text)))
        return [key for key in keys if key.strip() == key and key not in ("", OTHER_FEATURES) and "\ufffd" not in key]

    def for_keys(self, counts: KeyCounts) -> Self:
        titles, lists = [title for title in counts.columns.values() if title not in self.head], counts.lists
        kinds = tuple(MANY if normalise(title) in lists else ONE for title in titles)
        return replace(self, titles=(*self.head, *titles), kinds=kinds)

    def for_schema(self, schema: Schema) -> Self:
        """A model of another format gets its label, its id and its weight from the head of each line."""
        own = set(schema.columns) - set(schema.features)
        label, tag, weight = (
            name if name in own or not (role or name in schema.features) else role or ""
            for name, role in zip(self.head, (schema.label, schema.id, schema.weight), strict=True)
        )
        tag *= bool(self.head[TAG]) and (self.tagged or (tag in schema.titles and tag == self.head[TAG]))
        names = [name for name in schema.columns if name not in (label, tag, weight, schema.id, *own & {*self.head})]
        names += [schema.id] if schema.id and self.head[TAG] in own - {schema.id} else []
        kinds = dict.fromkeys(schema.ignored, IGNORED) | dict.fromkeys(schema.multi, MANY)
        kinds |= dict.fromkeys(set(schema.categorical) - set(schema.text), ONE)
        titles = tuple(map(schema.title, (label, tag, weight * (weight not in schema.ignored), *names)))
        return replace(self, titles=titles, kinds=tuple(kinds.get(name, TEXT) for name in names))

    def error(self, code: int, text: bytes, line: int) -> str:
        return (code == BAD_LABEL and unsupported_label(text)) or ERRORS[code]

    def note_left_out(self, text: bytes, line: int, keys: Keys) -> None:
        for title in self._namespaces(text) or [OTHER_FEATURES]:
            if normalise(title) not in self.names:
                keys.unknown.setdefault(title, line)


class Wabbit(Sparse):
    syntax, head, namespace = WABBIT, ("label", "tag", "importance weight"), re.compile(rb"\|([^ \t:|]*)")


class Libsvm(Sparse):
    syntax, head, namespace = LIBSVM, ("label", "qid", ""), re.compile(rb"^()")


class Libffm(Sparse):
    syntax, head, namespace = LIBFFM, ("label", "", ""), re.compile(rb"(?<![^ \t])([^\s:|]+):[^\s:]+:")
