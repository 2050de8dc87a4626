"""A logit as a sum of named features' terms, as far as the model's learners are linear."""

import functools
from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.masking import masked
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Linear
from onlinectr.model.model import Model
from onlinectr.native.replay import call


class FeatureNamer:
    """Puts the features of some rows into words, each by its index in `Examples.slots`."""

    def __init__(self, features: Features, rows: Batch, examples: Examples) -> None:
        self.features, self.examples = features, examples
        self.rows, self.values, self.fields = examples.expanded()
        owners = [(transform, i) for transform in features.transforms for i in range(len(transform.fields))]
        self.describer = functools.cache(lambda field: owners[field][0].describer(owners[field][1], rows))

    def name(self, at: int) -> dict[str, str]:
        if not self.fields[at]:
            return {"field": "(bias)", "value": "-"}
        return {"field": self.features.fields[self.fields[at] - 1].title, "value": self.value(at)}

    def value(self, at: int) -> str:
        field, row = int(self.fields[at]) - 1, int(self.rows[at])
        if parts := self.features.fields[field].parts:
            return " & ".join(self.value(place) or "(missing)" for place in self.places(at, parts))
        return self.describer(field)(row, self.examples.slots[at])

    def places(self, at: int, parts: tuple[int, ...]) -> Iterator[int]:
        """The features that a cross's feature combines. Among its lists, the first one's items vary fastest."""
        start, size = self.examples.starts[self.rows[at]], self.examples.sizes[self.rows[at]]
        fields = self.fields[start : start + size]
        rest = at - start - int(np.argmax(fields == self.fields[at]))
        for part in parts:
            places = start + np.flatnonzero(fields == 1 + part)
            rest, item = divmod(rest, len(places))
            yield places[item]


def logits_of(model: Model, rows: Batch) -> Array:
    probabilities = model.predict(rows).probabilities.astype(float)
    return np.log(probabilities / (1 - probabilities))


def nonlinear(model: Model) -> list[str]:
    learners = model.ensemble.members.learners.items()
    return [name for name, learner in learners if not isinstance(learner, Linear)] + ["trees"] * model.ensemble.boosted


def has_terms(model: Model) -> bool:
    return any(isinstance(learner, Linear) for learner in model.ensemble.members.learners.values())


def terms_of(model: Model, examples: Examples) -> tuple[Array, Array]:
    """For each of `examples.slots`, its term of the model's logit, and that term's standard deviation."""
    ensemble = model.ensemble
    terms, deviations = np.zeros((2, len(examples.slots)))
    members, shares = ensemble.members, ensemble.setting_shares()
    for name in members.stacked:  # their logits include their base's
        shares[members.base] = shares[members.base] + shares.pop(name)
    priors = members.core.priors(examples) if members.core else examples.prior_logits
    for name, learner in members.learners.items():
        if isinstance(learner, Linear):
            rows = examples if learner is members.core else examples._replace(prior_logits=priors)
            own, variances = learner.terms(rows)
            terms += (own * shares[name]).sum(axis=1)
            if name == members.variance_source:
                deviations = np.sqrt(variances[:, 0])
    if members.core:
        terms += members.core.effects(examples)
    terms[examples.starts] += (1 - sum(map(sum, shares.values()))) * priors + ensemble.intercept()
    if ensemble.head:
        _, lasting = ensemble.lasting_logits(examples, call, call, learn=False)
        for field, passing in ensemble.head.passing.terms(examples, lasting):
            terms[examples.starts + field] += passing
    return terms, deviations


def strongest(model: Model, rows: Batch, most: int) -> list[Entry]:
    """The features of these rows with the largest weights. A weight is the mean term for a value of 1."""
    examples = model.features.apply(masked(rows, model.schema))
    namer, (terms, deviations) = FeatureNamer(model.features, rows, examples), terms_of(model, examples)
    places = np.flatnonzero((namer.fields > 0) & (namer.values != 0))
    keys = namer.fields[places].astype(np.int64) << 32 | examples.slots[places]
    _, firsts, features, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    x = namer.values[places].astype(float)
    squares = np.bincount(features, x * x)
    weights = np.bincount(features, terms[places] * x) / squares
    spread = np.bincount(features, deviations[places] * abs(x)) / squares
    return [
        namer.name(places[firsts[at]]) | {"weight": weights[at], "doubt": spread[at], "share": counts[at] / len(rows)}
        for at in np.argsort(-abs(weights), kind="stable")[:most]
        if weights[at]
    ]


def explained(model: Model, row: Batch) -> Entry:
    """One row's prediction. Its parts, the bias first and then by size, add up to its logit."""
    examples, logit = model.features.apply(masked(row, model.schema)), logits_of(model, row)[0]
    namer, (terms, deviations) = FeatureNamer(model.features, row, examples), terms_of(model, examples)
    features = terms[1 : examples.sizes[0]] if has_terms(model) else terms[:0]
    order = [0, *1 + np.argsort(-abs(features), kind="stable")]
    parts = [namer.name(at) | {"part": terms[at], "doubt": deviations[at]} for at in order]
    if abs(rest := logit - terms.sum()) > 1e-4:
        source = ", ".join(nonlinear(model)) or "the limit of a logit"
        if model.source_rates.matches(masked(row, model.schema))[0]:
            source = "a flagged source's own rate"
        parts.append({"field": f"({source})", "value": "-", "part": rest, "doubt": None})
    return {"line": int(row.lines[0]), "probability": 1 / (1 + np.exp(-logit)), "logit": logit, "parts": parts}
