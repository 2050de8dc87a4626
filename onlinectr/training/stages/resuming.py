"""Loads a saved model for more training, and applies or refuses the options that differ from those it remembers."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onlinectr.errors import UsageError
from onlinectr.logs.sources.logs import Log
from onlinectr.model import state_folder, store
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.declare import flag
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Roles
from onlinectr.schema import Schema, normalise
from onlinectr.support.notes import restoring, stored, to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.wording import listed
from onlinectr.training.stages.new_columns import FEATURE_ROLES, new_columns, with_new_columns
from onlinectr.training.stages.reweighting import weighting_columns, with_weighting
from onlinectr.training.stages.run_schema import check_served_values, check_unlearned

log = logging.getLogger(__name__)

CHANGEABLE = (
    "half_life",
    "horizon",
)  # beside new columns, new crosses, --ignore, --weight, --negative-rate and --serve-as


@dataclass
class Change:
    """What a model was last changed to. The change is saved like this until the model learns its next row."""

    rows: int = stored("rows")  # that the model had learned
    schema: Schema = stored("schema")
    options: dict[str, Any] = stored("options")


CHANGE = "change"  # the name of that entry among a model's saved components


def resume(path: str, config: Config, logs: Callable[[], Sequence[Log]]) -> tuple[Model, SavedComponents]:
    """The saved model, changed as the options ask. `logs` are looked at only to see how a new column is written."""
    checkpoint = store.load_checkpoint(path, with_state=True)
    model, saved = checkpoint.model, checkpoint.components
    if model.ensemble.trainer and not checkpoint.has_state:
        folder = state_folder.folder_of(path).name
        log.warning(
            "%s has no training state in %s, so the head's sample starts anew, as does the check for duplicate rows",
            *(path, folder),
        )
    earlier = take_change(saved)
    if earlier and earlier.rows == model.progressive.whole.rows:
        change(model, saved, earlier.schema, Learning.pick(earlier.options))
    roles = config.roles.among(model.schema.columns)
    learned = [title for title in weighting_columns(roles).values() if normalise(title) in model.schema.features]
    changes = ignore(model, saved, [*roles.ignore, *learned])
    schema, options = model.schema, changed_options(path, model, config)
    if added := new_columns(schema, roles):
        schema = with_new_columns(model, added, config, logs())
        changes.append(f"with the new column{'s' * (len(added) > 1)} {listed(map(schema.title, added))}")
    schema, reweighted = with_weighting(path, schema, config, model.layout, logs)
    changes += reweighted
    check_roles(path, schema, config)
    for name in CHANGEABLE:
        if (new := getattr(options, name)) != (old := getattr(model.options, name)):
            changes.append(f"with {flag(name)} {new}" + f" in place of {old}" * (old is not None))
    if crosses := options.cross[len(model.options.cross) :]:
        changes.append(f"with --cross {','.join(crosses)}")
    if (schema, options) != (model.schema, model.options):
        change(model, saved, schema, options)
    changes += serve_as(model, saved, roles.serving_values())
    if changes:
        log.info("%s keeps what it has learned, and continues %s", path, "; ".join(changes))
    return model, saved


@restoring("the model's pending change")
def take_change(saved: SavedComponents) -> Change | None:
    entry = saved.take(CHANGE)
    return entry.read(Change) if entry else None


def change(model: Model, saved: SavedComponents, schema: Schema, options: Learning) -> None:
    """Until it learns a row, the model is saved as it was, so that its predictions stay exactly the same."""
    before = model.before_change or copy.copy(model)
    model.change(schema, options)
    model.before_change = before
    saved[CHANGE] = Saved(to_json(Change(model.progressive.whole.rows, schema, options.stated())))


def ignore(model: Model, saved: SavedComponents, titles: Sequence[str]) -> list[str]:
    """Drop columns at once, since one may be a leak. Returns what changed."""
    dropped = [title for title in titles if normalise(title) in model.schema.features]
    if dropped:
        model.drop(dropped)
        saved.take(CHANGE)
    model.schema = model.schema.ignoring(title for title in titles if normalise(title) not in model.schema.columns)
    return [f"without {listed(dropped)}"] * bool(dropped)


def serve_as(model: Model, saved: SavedComponents, values: dict[str, str]) -> list[str]:
    """Take up values to score with at once, since learning doesn't depend on them. Returns what changed."""
    new = {name: value for name, value in values.items() if model.schema.serve_as.get(name) != value}
    if not new:
        return []
    for one in filter(None, (model, model.before_change)):  # the latter may lack a column that is being added
        own = {name: value for name, value in new.items() if one is model or name in one.schema.features}
        one.schema = replace(one.schema, serve_as=dict(sorted((one.schema.serve_as | own).items())))
    check_served_values(model.schema, model.layout)
    if pending := take_change(saved):
        saved[CHANGE] = Saved(to_json(replace(pending, schema=model.schema)))
    return [f"with --serve-as {','.join(map('='.join, new.items()))}"]


def changed_options(path: str, model: Model, config: Config) -> Learning:
    """A stated cross is added to the model's own."""
    kept, stated = model.options, config.options(Learning)
    if model.features.origin.own_linear and "all" in stated.get("learner", ()):  # such a model names each learner
        del stated["learner"]
    crosses = dict.fromkeys((*kept.cross, *stated.pop("cross", ())))
    changed = {name: stated.pop(name) for name in CHANGEABLE if name in stated}
    for name, value in stated.items():
        own = getattr(kept, name)
        if value != own:
            raise conflict(path, name, own)
    return replace(kept, **changed, cross=tuple(crosses))


def check_roles(path: str, schema: Schema, config: Config) -> None:
    roles = config.roles.among(schema.columns)
    for role in config.options(Roles).keys() - {
        "baseline",
        "group",
        "serve_as",
        "keep_leaks",
        "weight",
        "negative_rate",
    }:
        stated, kept = getattr(roles, role), getattr(schema, "ignored" if role == "ignore" else role)
        if role == "positive":
            agrees = set(map(normalise, stated)) == set(kept)
        elif role in (*FEATURE_ROLES, "ignore"):
            agrees = set(map(normalise, stated)) <= set(kept)
        else:
            agrees = kept == (normalise(stated) if isinstance(stated, str) else stated)
        if not agrees:
            raise conflict(path, role, kept)
    check_unlearned(path, schema, config)


def conflict(path: str, name: str, kept: object) -> UsageError:
    value = ",".join(map(str, kept)) if isinstance(kept, tuple) else f"{kept:.12g}" if isinstance(kept, float) else kept
    had = "without it" if value in (None, "") or value is False else f"with {flag(name)} {value}"
    return UsageError(
        f"{flag(name)} conflicts with {path}, which was trained {had}; leave it out, or train a new model"
    )
