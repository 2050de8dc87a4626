"""`export`: a linear model as JSON that any language can score. docs/export.md has the format."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.features.pipeline import Features
from onlinectr.hashing import seed_of
from onlinectr.inspection.origins import origins
from onlinectr.inspection.terms import nonlinear
from onlinectr.learners.adpredictor import AdPredictor
from onlinectr.model import Model
from onlinectr.store import touched_slots

FORMAT = 1
Entry = dict[str, Any]


def check(model: Model) -> None:
    if names := nonlinear(model):
        raise UsageError(
            f"this model has {' and '.join(names)}, whose predictions are no sum of weights; "
            "to export, fit the default mix, or --learner ftrl, adpredictor or sgd"
        )


def export(model: Model, out: BinaryIO) -> None:
    """One JSON object, with a line for each field and each member."""
    examples = model.features.apply(blank_row(model))
    out.write(b'{"format":%d,"bits":%d,"base":%s,\n' % (FORMAT, model.options.bits, dumps(examples.bases[0])))
    out.write(b'"intercept":%s,\n' % dumps(model.ensemble.intercept()))
    out.write(b'"fields":[\n' + b",\n".join(map(dumps, fields(model.features))) + b'],\n"members":[')
    ensemble, comma = model.ensemble, b"\n"
    for name, learner, shares in zip(ensemble.names, ensemble.learners, ensemble.setting_shares(), strict=True):
        if isinstance(learner, AdPredictor):
            settings = probit_settings(learner, examples.bases, len(model.features.names))
        else:
            settings = logistic_settings(learner, learner.terms(examples)[0][0])  # type: ignore[attr-defined]
        for share, setting in zip(shares, settings, strict=True):
            if share:
                out.writelines([comma, dumps({"learner": name, "share": share} | setting)])
                comma = b",\n"
    out.write(b"]}\n")


def dumps(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def blank_row(model: Model) -> Batch:
    """Any row will do to find the base and the biases, which are the same for all."""
    hashes, numbers = np.zeros((1, len(model.schema.fields)), np.uint32), np.zeros((1, len(model.schema.numeric)))
    return Batch(
        "", np.ones(1, np.int64), hashes, numbers, np.zeros(1, np.float32), np.ones(1, np.float32), np.zeros(1)
    )


def fields(features: Features) -> Iterator[Entry]:
    """All but the bias, so a field's number here is one less than in `Features.names`."""
    counts = iter(features.counts.table.reshape(len(features.counts.fields), -1) if features.counts else ())
    moments = iter(features.scaler.moments if features.scaler else ())
    for name, (kind, columns, parts) in zip(features.names[1:], origins(features)[1:], strict=True):
        field: Entry = {"name": name, "kind": kind}
        if kind == "cross":
            yield field | {"parts": [at - 1 for at in parts]}
            continue
        field |= {"column": features.schema.title(columns[0]), "seed": seed_of(name)}
        if kind == "list":
            field["spaced"] = name in features.schema.spaced
        elif kind == "bin":
            field["shift"] = features.schema.shift(columns[0])
        elif kind == "scaled":
            weight, mean, squares = next(moments)
            field |= {"mean": mean, "scale": np.sqrt(weight / squares) if squares > 0 else 0.0}
        elif kind == "count":
            slots = np.flatnonzero(table := next(counts))
            field |= {"of": parts[0] - 1, "slots": slots, "bins": np.frexp(1 + table[slots])[1] - 1}
        yield field


def used_slots(table: Array) -> Array:
    """The hashed slots that hold anything: the bias and the padding come after them."""
    return np.flatnonzero(touched_slots(table)[:-2])


def logistic_settings(learner: Any, biases: Array) -> Iterator[Entry]:
    slots, weights = np.empty(0, int), np.empty((0, 1))
    if hasattr(learner, "table"):  # the constant has none
        slots = used_slots(learner.table)
        weights = learner.weights(slots)[0]
    for bias, own in zip(biases, weights.T, strict=True):
        yield {"link": "logistic", "bias": bias, "slots": slots[own != 0], "weights": own[own != 0]}


def probit_settings(learner: AdPredictor, base: Array, fields: int) -> Iterator[Entry]:
    slots = used_slots(learner.table)
    evidence, precisions = learner.numbers(slots)
    means, variances = learner.beliefs(np.array([len(learner.table) - 2]), np.array([0]))
    priors = 1 / learner.beliefs(np.full(fields - 1, len(learner.table) - 1), np.arange(1, fields))[1]  # of no evidence
    for at, bias in enumerate((means + learner.offsets(base))[0]):
        yield {
            "link": "probit",
            "bias": bias,
            "bias_variance": variances[0, at],
            "priors": priors[:, at].copy(),
            "slots": slots,
            "weights": evidence[:, at].copy(),
            "precisions": precisions[:, at].copy(),
        }
