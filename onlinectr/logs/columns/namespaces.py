"""The roles in a Vowpal Wabbit, libsvm or libffm log, which the format gives wherever no option does."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from onlinectr.errors import DataError
from onlinectr.logs.columns.first_rows import FirstRows, Where
from onlinectr.logs.columns.roles import infer_schema, warn_of_prediction
from onlinectr.options.column_names import COUNT, LABEL, PREDICTED_CTR
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema, normalise
from onlinectr.support.wording import quoted

MOSTLY = 0.9  # of the first rows must have a click's label
COMMON = 0.2  # of the first rows must have a feature for it to be a numeric column
LARGE = 1.5  # a root mean square above which values haven't been scaled for a linear model
MOST_QUANTITIES = 256
FOREIGN = re.compile(rb"\|[^\s|][^|]*")  # a cell's features that are scaled, or of another namespace
VALUED = re.compile(rb"(?<!\S)([^\s:|.]+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)")


def sparse_schema(sample: FirstRows, *, time_format: bool) -> Schema:
    roles, stated, lists = sample.roles, sample.roles.by_column(), sample.keys.lists
    label, tag, weight = head = sample.first.names[:3]
    stated = {name: options for name, options in stated.items() if (name, options) != (tag, ["group"])}
    free = sorted(sample.titles.keys() - stated.keys() - set(head))
    predictions = [name for name in free if PREDICTED_CTR.fullmatch(name) and not COUNT.fullmatch(name)]
    for name in predictions:
        warn_of_prediction(sample.titles[name], "--multi")
        free.remove(name)
    quantities = _quantities(sample, sorted(lists.intersection(sample.titles)), stated)
    for title in quantities:
        sample.keys.add(title, 0, 0)
        sample.titles[normalise(title)] = title
    numeric = sorted(set(map(normalise, quantities)) - stated.keys())
    own = {
        role: name for role, name in zip(("label", "id", "weight"), head, strict=True) if name and name not in stated
    }
    replaced = [own.pop(role) for role in list(own) if getattr(roles, role)]
    sample.roles = replace(
        roles,
        **own,  # type: ignore[arg-type]
        ignore=(*roles.ignore, *replaced, *predictions),
        categorical=(*roles.categorical, *(name for name in free if name not in lists)),
        numeric=(*roles.numeric, *numeric),
        multi=(*roles.multi, *(name for name in free if name in lists)),
    )
    labels = sample.cells(label)
    if sample.has_plain_labels and "label" in own:
        _refuse_other_labels(labels)
    schema = infer_schema(sample, time_format=time_format)
    unused = {name for name in (tag, weight) if name not in stated and not any(sample.cells(name).values())}
    return replace(
        schema,
        weight=None if schema.weight in unused else schema.weight,
        titles={name: title for name, title in schema.titles.items() if name not in unused},
        sparse=schema.multi,
        separators={},
        guessed=tuple(sorted(free + numeric)),
        sporadic=tuple(name for name in free if sample.keys.rows[name] < len(labels)),
    )


def _quantities(sample: FirstRows, lists: list[str], stated: Collection[str]) -> list[str]:
    """The titles of the features that options name, and of the common ones that hold unscaled quantities."""
    values: dict[str, list[float]] = defaultdict(list)
    for owner in lists:
        for cell in sample.cells(owner).values():
            for name, value in VALUED.findall(FOREIGN.sub(b"", cell)):
                values[f"{sample.titles[owner]}.{name.decode(errors='replace')}"].append(float(value))
    found: dict[str, str] = {}
    for title, own in sorted(values.items(), key=lambda item: -len(item[1])):
        common = len(own) >= COMMON * sample.rows and len(found) < MOST_QUANTITIES
        if normalise(title) in stated or (common and len(set(own)) > 2 and math.hypot(*own) > LARGE * len(own) ** 0.5):
            found.setdefault(normalise(title), title)
    return [title for name, title in found.items() if name not in sample.titles]


def as_in_wabbit(schema: Schema, learning: Learning) -> Schema:
    """A linear learner on its own takes each value as it is, in no bin.

    For FTRL, an absent namespace also gives no feature, not that of a missing value. So it must be a list.
    """
    if schema.sparse and not learning.mixed:
        schema = replace(schema, numeric=tuple(name for name in schema.numeric if name not in schema.guessed))
    named = {normalise(part) for names in (*learning.cross, *learning.count) for part in names.split(":")}
    if learning.learner != ("ftrl",) or "all" in named:
        return schema
    moved = set(schema.sporadic).intersection(schema.categorical) - named
    multi, sparse = (tuple(sorted(moved.union(names))) for names in (schema.multi, schema.sparse))
    return replace(schema, categorical=tuple(sorted(set(schema.categorical) - moved)), multi=multi, sparse=sparse)


def _refuse_other_labels(labels: dict[Where, bytes]) -> None:
    others = {where: label for where, label in labels.items() if not LABEL.fullmatch(label.decode("latin-1"))}
    if len(others) <= (1 - MOSTLY) * len(labels):
        return
    (_, source, line), label = min(others.items())
    if not label:
        raise DataError(
            f"{source}, line {line}: the row has no label. A word that touches a | is a tag, so a label needs a space "
            "after it. If | separates the cells of a log without a header, name them with --columns"
        )
    kind = "multi-class" if all(label.isdigit() for label in others.values() if label) else "regression"
    raise DataError(
        f"{source}, line {line}: the label is {quoted(label)}, and {kind} labels are not supported. A click must be 1 "
        "and any other row 0 or -1, unless --positive names the labels of a click"
    )
