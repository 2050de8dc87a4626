"""Adds the columns that a user names to a trained model's schema."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onlinectr.errors import DataError
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import can_restart
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import listed

log = logging.getLogger(__name__)

FEATURE_ROLES = "categorical", "numeric", "multi", "text"


def new_columns(schema: Schema, roles: Roles) -> set[str]:
    """The columns that are given a feature's role, and that the model lacks or ignores."""
    used = set(schema.columns).difference(schema.ignored)
    return {normalise(title) for role in FEATURE_ROLES for title in getattr(roles, role)} - used


def with_new_columns(model: Model, names: set[str], config: Config, logs: Sequence[Log]) -> Schema:
    """The model's schema with these columns, whose bins and separators come from the first rows of the last log."""
    old = model.schema
    stated: dict[str, Any] = {
        role: tuple(title for title in getattr(config.roles, role) if normalise(title) in names)
        for role in FEATURE_ROLES
    }
    roles = Roles(label=config.joining.key or old.label, **stated)
    try:
        new = inferred(logs[-1:], Layout.pick(model.layout.stated() | config.options(Layout)), roles) or assumed(roles)
    except DataError:
        if not config.following.follow:
            raise
        log.warning("the log's latest file doesn't begin with %s, which may come later", listed(sorted(names)))
        new = assumed(roles)
    merged: dict[str, Any] = {
        role: tuple(sorted(names.intersection(getattr(new, role)).union(getattr(old, role))))
        for role in (*FEATURE_ROLES, "sparse")
    }
    for part in ("titles", "separators", "stop_words", "shifts"):
        merged[part] = getattr(old, part) | {name: own for name, own in getattr(new, part).items() if name in names}
    ignored = tuple(name for name in old.ignored if name not in names)
    return replace(old, **merged, ignored=ignored, added=tuple(sorted(names.union(old.added))))


def inferred(logs: Sequence[Log], layout: Layout, roles: Roles) -> Schema | None:
    """The schema of just the stated columns. None if the logs have no row."""
    if not (can_restart(logs) and (found := probe(logs, layout, roles.label)) and can_restart(logs)):
        return None
    others = tuple(title for title in found.titles if title and normalise(title) not in roles.by_column())
    reader = Reader(logs, layout, replace(roles, ignore=others), labelled=False, full_sample=True)
    with contextlib.closing(reader):
        return reader.schema


def assumed(roles: Roles) -> Schema:
    """The same without any rows to go by."""
    titles = {normalise(title): title for role in FEATURE_ROLES for title in getattr(roles, role)}
    names: dict[str, Any] = {role: tuple(map(normalise, getattr(roles, role))) for role in FEATURE_ROLES}
    names["categorical"] += names["text"]
    return Schema("", **names, titles=titles, stop_words={name: [] for name in names["text"]})
