"""The roles in a Vowpal Wabbit, libsvm or libffm log, which the format gives wherever no option does."""

from dataclasses import replace

from onlinectr.column_names import COUNT, LABEL, PREDICTED_CTR
from onlinectr.columns.first_rows import FirstRows, Where
from onlinectr.columns.roles import infer_schema, warn_of_prediction
from onlinectr.errors import DataError
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema, normalise
from onlinectr.wording import quoted

MOSTLY = 0.9  # of the first rows must have a click's label


def sparse_schema(sample: FirstRows, *, time_format: bool) -> Schema:
    roles, stated, lists = sample.roles, sample.roles.by_column(), sample.keys.lists
    label, tag, weight = head = sample.first.names[:3]
    stated = {name: options for name, options in stated.items() if (name, options) != (tag, ["group"])}
    free = sorted(sample.titles.keys() - stated.keys() - set(head))
    predictions = [name for name in free if PREDICTED_CTR.fullmatch(name) and not COUNT.fullmatch(name)]
    for name in predictions:
        warn_of_prediction(sample.titles[name], "--multi")
        free.remove(name)
    own = {
        role: name for role, name in zip(("label", "id", "weight"), head, strict=True) if name and name not in stated
    }
    replaced = [own.pop(role) for role in list(own) if getattr(roles, role)]
    sample.roles = replace(
        roles,
        **own,  # type: ignore[arg-type]
        ignore=(*roles.ignore, *replaced, *predictions),
        categorical=(*roles.categorical, *(name for name in free if name not in lists)),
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
        guessed=tuple(free),
        sporadic=tuple(name for name in free if sample.keys.rows[name] < len(labels)),
    )


def as_in_wabbit(schema: Schema, learning: Learning) -> Schema:
    """For FTRL on its own, an absent namespace gives no feature, not that of a missing value. So it must be a list."""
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
