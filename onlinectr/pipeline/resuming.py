"""Going on with a saved model, which already knows its options."""

import dataclasses
from pathlib import Path

from onlinectr import store
from onlinectr.errors import UsageError
from onlinectr.model import Model
from onlinectr.options.config import FIT, groups_of
from onlinectr.options.declare import Given, flag
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Roles
from onlinectr.schema import Schema, normalise


def check_options(given: Given, resuming: bool) -> None:
    """Check each of `fit`'s groups. The learning options of a saved model are checked against it, by `resume`."""
    for group in groups_of(FIT):
        if not (resuming and group is Learning):
            group.pick(given)


def resume(path: str | Path, given: Given) -> Model:
    """The saved model. An option may be given again, but not changed."""
    model = store.load(path)
    for name, kept in dataclasses.asdict(model.options).items():
        if name in given and Learning.convert(name, given[name]) != kept:
            raise conflict(path, name, kept)
    for name in given.keys() & {field.name for field in dataclasses.fields(Roles)}:
        check_role(path, model.schema, name, Roles.convert(name, given[name]))
    return model


def check_role(path: str | Path, schema: Schema, role: str, stated: str | tuple[str, ...] | float) -> None:
    kept = getattr(schema, "ignored" if role == "ignore" else role)
    if isinstance(stated, tuple):
        agrees = set(map(normalise, stated)) <= set(kept)
    else:
        agrees = kept == (normalise(stated) if isinstance(stated, str) else stated)
    if not agrees:
        raise conflict(path, role, kept)


def conflict(path: str | Path, name: str, kept: object) -> UsageError:
    value = ",".join(map(str, kept)) if isinstance(kept, tuple) else kept
    had = "without it" if value in (None, "") or value is False else f"with {flag(name)} {value}"
    return UsageError(
        f"{flag(name)} conflicts with {path}, which was trained {had}; leave it out, or train a new model"
    )
