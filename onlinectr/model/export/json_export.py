"""`export`: a linear model as JSON that any language can score. docs/export.md has the format."""

import functools
from collections.abc import Iterator
from typing import BinaryIO, cast

import orjson

from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Linear
from onlinectr.model.learners.linear.level_shifts import LevelShifts
from onlinectr.model.model import Model

FORMAT, FORMAT_WITHOUT_HEAD = 3, 2  # only a model with a head has parts that depend on its age
dumps = functools.partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


def age_entries(model: Model) -> Entry:
    """The clock, and the parts of a prediction that fade with a row's age."""
    clock, head, core = model.features.clock, model.ensemble.head, model.ensemble.members.core
    if not (clock and head):
        return {}
    column = model.schema.title(model.schema.time) if model.schema.time and clock.now else None
    return {
        "clock": {"column": column, "now": clock.now, "elapsed": clock.elapsed, "default_age": clock.default_age()},
        "level": (core.shifts if core else LevelShifts()).export(),
        "passing": list(head.passing.export(clock.elapsed)),
    }


def member_entries(model: Model) -> Iterator[Entry]:
    """One for each setting of each learner that a prediction depends on."""
    prior_logit = model.features.prior.current()
    shares = model.ensemble.setting_shares()
    for name, learner in model.ensemble.members.learners.items():
        for share, setting in zip(shares[name], cast(Linear, learner).export(prior_logit), strict=True):
            if share or "coefficients" in setting:
                yield {"learner": name, "share": share} | setting


def export(model: Model, out: BinaryIO) -> None:
    """One JSON object, with a line for each field and each member."""
    prior_logit, ensemble, comma = model.features.prior.current(), model.ensemble, b"\n"
    fields = (
        {"name": field.name, "kind": field.kind} | transform.export(i)
        for transform in model.features.transforms
        for i, field in enumerate(transform.fields)
    )
    version = FORMAT if ensemble.head else FORMAT_WITHOUT_HEAD
    out.write(b'{"format":%d,"bits":%d,"base":%s,\n' % (version, model.options.bits, dumps(prior_logit)))
    for key, value in age_entries(model).items():
        out.write(b'"%s":%s,\n' % (key.encode(), dumps(value)))
    out.write(b'"intercept":%s,\n' % dumps(ensemble.intercept()))
    served = {model.schema.title(name): value for name, value in model.schema.serve_as.items()}
    out.write(b'"serve_as":%s,\n' % dumps(served))
    out.write(b'"sources":%s,\n' % dumps(model.source_rates.export()))
    out.write(b'"fields":[\n' + b",\n".join(map(dumps, fields)) + b'],\n"members":[')
    for member in member_entries(model):
        out.writelines([comma, dumps(member)])
        comma = b",\n"
    out.write(b"]}\n")
