"""A logit as a sum over features, as far as the model's learners are linear."""

from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.features.examples import Examples
from onlinectr.inspection.origins import Namer
from onlinectr.learners.contract import Linear
from onlinectr.model import Model

Entry = dict[str, Any]


def logits_of(model: Model, rows: Batch) -> Array:
    probabilities = model.predict(rows).probabilities.astype(float)
    return np.log(probabilities / (1 - probabilities))


def nonlinear(model: Model) -> list[str]:
    members = zip(model.ensemble.names, model.ensemble.learners, strict=True)
    return [name for name, learner in members if not isinstance(learner, Linear)]


def terms_of(model: Model, examples: Examples) -> tuple[Array, Array]:
    """For each of `examples.slots`, its term of the mix's logit, and the doubt of it as a standard deviation."""
    ensemble = model.ensemble
    terms, doubts = np.zeros((2, len(examples.slots)))
    for at, (learner, shares) in enumerate(zip(ensemble.learners, ensemble.setting_shares(), strict=True)):
        if isinstance(learner, Linear):
            own, variances = learner.terms(examples)
            terms += (own * shares).sum(axis=1)
            if at == ensemble.doubter:
                doubts = np.sqrt(variances[:, 0])
    terms[examples.starts] += (1 - sum(ensemble.shares().values())) * examples.bases + ensemble.intercept()
    return terms, doubts


def strongest(model: Model, rows: Batch, most: int) -> list[Entry]:
    """The features of these rows with the largest weights. A weight is the mean term for a value of 1."""
    examples = model.features.apply(rows)
    namer, (terms, doubts) = Namer(model.features, rows, examples), terms_of(model, examples)
    places = np.flatnonzero((namer.fields > 0) & (namer.values != 0))
    keys = namer.fields[places].astype(np.int64) << 32 | examples.slots[places]
    _, firsts, features, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    x = namer.values[places].astype(float)
    squares = np.bincount(features, x * x)
    weights = np.bincount(features, terms[places] * x) / squares
    spreads = np.bincount(features, doubts[places] * abs(x)) / squares
    return [
        namer.name(places[firsts[at]]) | {"weight": weights[at], "doubt": spreads[at], "share": counts[at] / len(rows)}
        for at in np.argsort(-abs(weights), kind="stable")[:most]
        if weights[at]
    ]


def explained(model: Model, row: Batch) -> Entry:
    """One row's prediction. Its parts, the bias first and then by size, add up to its logit."""
    examples, logit = model.features.apply(row), logits_of(model, row)[0]
    namer, (terms, doubts) = Namer(model.features, row, examples), terms_of(model, examples)
    features = terms[1 : examples.sizes[0]] if len(nonlinear(model)) < len(model.ensemble.names) else terms[:0]
    order = [0, *1 + np.argsort(-abs(features), kind="stable")]
    parts = [namer.name(at) | {"part": terms[at], "doubt": doubts[at]} for at in order]
    if abs(rest := logit - terms.sum()) > 1e-4:
        source = ", ".join(nonlinear(model)) or "the limit of a logit"
        parts.append({"field": f"({source})", "value": "-", "part": rest, "doubt": None})
    return {"line": int(row.lines[0]), "probability": 1 / (1 + np.exp(-logit)), "logit": logit, "parts": parts}
