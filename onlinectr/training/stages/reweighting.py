"""Gives a trained model a new `--weight` or `--negative-rate`, as when a pipeline begins to sample its log."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from onlinectr.errors import DataError, UsageError
from onlinectr.logs.formats.tables import probe
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import can_restart
from onlinectr.options.config import Config
from onlinectr.options.declare import flag
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import OTHER_FEATURES, Schema, normalise
from onlinectr.support.wording import listed, quoted
from onlinectr.training.stages.run_schema import with_column, with_negative_rate

log = logging.getLogger(__name__)

LINE_WEIGHT = "importance weight"  # the column for the number after a Vowpal Wabbit line's label


def weighting_columns(roles: Roles) -> dict[str, str]:
    """By option, the columns that are named."""
    stated = {"weight": roles.weight, "negative_rate": roles.negative_rate}
    return {option: title for option, title in stated.items() if isinstance(title, str)}


def with_weighting(
    path: str, schema: Schema, config: Config, layout: Layout, logs: Callable[[], Sequence[Log]]
) -> tuple[Schema, list[str]]:
    """The schema as the options ask, and what has changed. Rows from before a new column may lack it."""
    roles, old, changes = config.roles, schema, []
    if roles.weight:
        schema = with_column(schema, "weight", roles.weight)
    if "negative_rate" in config.explicit:
        schema = with_negative_rate(schema, roles.negative_rate)
    for option, title in weighting_columns(roles).items():
        name = normalise(title)
        if name == (old.weight if option == "weight" else old.rate_column):
            continue
        if name in set(old.columns).difference(old.ignored):
            raise UsageError(f"{flag(option)}: {quoted(title)} has another role in {path}")
        check_present(title, option, config, Layout.pick(layout.stated() | config.options(Layout)), old, logs())
        schema = replace(schema, added=tuple(sorted({*schema.added, name})))
        if option == "weight" and OTHER_FEATURES in schema.sparse and LINE_WEIGHT not in schema.columns:
            schema = schema.ignoring([LINE_WEIGHT])  # or it would be read as the new column
        changes.append(f"with {flag(option)} {title}")
    if not schema.rate_column and (old.rate_column or old.negative_rate != schema.negative_rate):
        before = old.rate_column or f"{old.negative_rate:g}"
        changes.append(f"with --negative-rate {schema.negative_rate:g} in place of {before}")
    return schema, changes


def check_present(title: str, option: str, config: Config, layout: Layout, schema: Schema, logs: Sequence[Log]) -> None:
    """A misspelled name would leave every row unweighted."""
    last = logs[-1:]
    if not (can_restart(last) and (found := probe(last, layout, schema.label)) and can_restart(last)):
        return
    if normalise(title) in map(normalise, [*found.titles, *last[0].partition.values]):
        return
    problem = f"{last[0].name} doesn't begin with the column {quoted(title)} for {flag(option)}"
    if not config.following.follow:
        raise DataError(f"{problem}. Its columns are {listed(found.titles)}")
    log.warning("%s, which may come later", problem)
