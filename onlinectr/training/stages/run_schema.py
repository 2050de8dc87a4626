"""A model's schema, and the schema that one run reads by.

The columns of `--baseline` and `--group` belong to a run, and the model keeps them only as ignored columns. The values
of `--serve-as` belong to the model, and only a run that scores uses them.
"""

import logging
from dataclasses import replace
from typing import Any

from onlinectr.errors import UsageError
from onlinectr.logs.reading.served_values import served_row
from onlinectr.model.model import Model
from onlinectr.model.steps import Callback, Step, Summary
from onlinectr.options.column_names import IDS, find_names
from onlinectr.options.config import Config
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import listed, quoted

log = logging.getLogger(__name__)


def for_run(schema: Schema, config: Config, scoring: bool) -> Schema:
    roles = config.roles
    if "negative_rate" in config.explicit:
        schema = with_negative_rate(schema, roles.negative_rate)
    baseline, group = (normalise(name) if name else None for name in (roles.baseline, roles.group))
    if baseline in (schema.label, *schema.weighting) and baseline:
        raise UsageError(f"--baseline: {quoted(schema.title(baseline))} is the label or a weight, not a prediction")
    if scoring and baseline in schema.features:
        log.warning("the model has learned %s as a feature, so it can't replace that baseline", quoted(baseline or ""))
    others = {name: title for name, title in ((baseline, roles.baseline), (group, roles.group)) if name and title}
    unweighted = {schema.weight: "1"} if schema.weight and not roles.weight else {}  # a test set often has no weights
    return replace(
        schema,
        baseline=baseline,
        group=group,
        fingerprinted=not (scoring or config.skipping.keep_duplicates),
        ignored=tuple(sorted(others.keys() - schema.columns | set(schema.ignored))),
        titles=others | schema.titles,
        serve_as=schema.serve_as | unweighted if scoring else {},
    )


def with_negative_rate(schema: Schema, rate: float | str) -> Schema:
    """A column leaves the earlier rate for the rows in which it is empty."""
    if isinstance(rate, str):
        return with_column(schema, "rate_column", rate)
    return replace(with_column(schema, "rate_column", None), negative_rate=rate)


def with_column(schema: Schema, role: str, title: str | None) -> Schema:
    """The schema with another column, or none, as its weight or its rate. The one that it had is ignored."""
    name, before = title and normalise(title), getattr(schema, role)
    if name == before:
        return schema
    ignored = tuple(sorted({*schema.ignored, before} - {name, None}))
    added = tuple(column for column in schema.added if column != before)
    titles = schema.titles | ({name: title} if name and title else {})
    changed: dict[str, Any] = {role: name}
    return replace(schema, **changed, ignored=ignored, added=added, titles=titles)


def for_model(schema: Schema, config: Config) -> Schema:
    """The schema of a new model, from that of the run that makes it."""
    if schema.group and not schema.id and find_names(IDS, [schema.group]):
        schema = replace(schema, id=schema.group, ignored=tuple(sorted(set(schema.ignored) - {schema.group})))
    schema = replace(schema, baseline=None, group=None, fingerprinted=False, serve_as=config.roles.serving_values())
    schema = replace(schema, keep_leaks=config.roles.keep_leaks)
    check_served_values(schema, config.layout)
    return schema


def check_served_values(schema: Schema, layout: Layout) -> None:
    if unknown := sorted(schema.serve_as.keys() - schema.features):
        features = listed(map(schema.title, schema.features))
        raise UsageError(f"--serve-as: {listed(unknown)} is not a feature. The features are {features}")
    if schema.serve_as:
        for fault in served_row(schema, layout).faults.values():
            raise UsageError(f"--serve-as {fault.reason}")


class ServedValueCheck(Callback):
    """Warns of a value of `--serve-as` that no training row has, as when it is misspelled."""

    def __init__(self, model: Model) -> None:
        schema, (hashes,) = model.schema, served_row(model.schema, model.layout).hashes
        self.unseen = {at: hashes[at] for at, field in enumerate(schema.fields) if field.column in schema.serve_as}

    def scored(self, step: Step) -> None:
        self.unseen = {at: hashed for at, hashed in self.unseen.items() if hashed not in step.rows.hashes[:, at]}

    def finish(self, model: Model, summary: Summary) -> None:
        for column in sorted({model.schema.fields[at].column for at in self.unseen}):
            entry = f"{model.schema.title(column)}={model.schema.serve_as[column]}"
            log.warning("--serve-as: no training row has %s, so the model has not learned its effect", entry)


def check_unlearned(path: str, schema: Schema, config: Config) -> None:
    """Refuse to go on training a model that learns the column of `--baseline`, or that of `--group` unasked."""
    for name, (role, *_) in config.roles.by_column().items():
        if name in schema.features and (role == "baseline" or (role == "group" and name in schema.guessed)):
            keep = ", or give it a role too, such as --categorical, to go on learning it" * (role == "group")
            raise UsageError(f"--{role}: {path} learns {quoted(schema.title(name))}. Train a new model{keep}")
