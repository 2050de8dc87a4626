"""Loads a saved model for more training, and checks the options against those that it remembers."""

import logging
from pathlib import Path

from onlinectr import store
from onlinectr.errors import UsageError
from onlinectr.model import Model
from onlinectr.options.config import Config
from onlinectr.options.declare import flag
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Roles
from onlinectr.pipeline.run_schema import check_unlearned
from onlinectr.schema import Schema, normalise
from onlinectr.wording import listed

log = logging.getLogger(__name__)


def resume(path: str | Path, config: Config) -> Model:
    """The saved model. An option that it remembers may be given again, but not changed, except for `--ignore`."""
    model = store.load(path)
    for name, value in config.options(Learning).items():
        if value != (kept := getattr(model.options, name)):
            raise conflict(path, name, kept)
    roles = config.roles.among(model.schema.columns)
    if dropped := [name for name in roles.ignore if normalise(name) in model.schema.features]:
        model.drop(dropped)
        log.info("%s is resumed without %s", path, listed(dropped))
    for name in config.options(Roles):
        if name not in ("baseline", "group", "serve_as", "keep_leaks"):
            check_role(path, model.schema, name, getattr(roles, name))
    if not config.roles.serving_values().items() <= model.schema.serve_as.items():
        raise conflict(path, "serve_as", tuple(map("=".join, model.schema.serve_as.items())))
    check_unlearned(str(path), model.schema, config)
    return model


def check_role(path: str | Path, schema: Schema, role: str, stated: str | tuple[str, ...] | float) -> None:
    kept = getattr(schema, "ignored" if role == "ignore" else role)
    if isinstance(stated, tuple) and role == "positive":
        agrees = set(map(normalise, stated)) == set(kept)
    elif isinstance(stated, tuple):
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
