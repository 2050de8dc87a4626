"""AdPredictor as it runs under a head: with each value's click statistics in the same slot as its weight.

A slot holds AdPredictor's nu and tau, then the value's clicks k and non-clicks m. With c the log's own click rate, a
feature gives the head three inputs:

    term = x nu r        log-odds ratio = ln((1 + k / c) / (1 + m / (1 - c)))        novelty = 1 / (1 + k + m)

The second is that of the value's click rate, smoothed by one impression, against the log's.
"""

import inspect
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.decay import rescale
from onlinectr.model.features.examples import Examples, row, row_ahead
from onlinectr.model.features.pipeline import Features
from onlinectr.model.features.transform import Entry
from onlinectr.model.learners.contract import Prediction, copy_arrays, zeros
from onlinectr.model.learners.linear.adpredictor import (
    LOGIT,
    MAX_T,
    MEMORY,
    AdPredictor,
    gradient,
    logit_variance,
    standardised,
    updated,
)
from onlinectr.model.learners.maths import clip, interpolate, log_ratio
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.pairs import as_pairs, fold
from onlinectr.native.quads import gather, prefetch_rows, scatter
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, Vector, lane, load, splat, store, total, where
from onlinectr.options.learning import Learning

VARIANCE, BIAS_VARIANCE = 0.4, 0.1  # the priors': of a row's sum of weights, and of the bias about the prior logit
CEILING = 2.0**15  # a weight's precision levels off here, so that a common feature can track drift
MAX_COUNT = 2.0**22  # rows, past which a value's counts are halved: float32 can't add one to many more
SPARSE_FIELDS = 16  # that a sparse column counts as, since its items are not scaled to unit length
INPUTS = 3  # for each feature
AHEAD = 4  # rows to prefetch by
ONE = as_pairs(zeros(1, 2))  # tells `fold` and `interpolate` that all lanes belong to one setting

# For each vector of features, the scratch array has nu, tau and r, the two counts, the inputs and the fields' `params`.
COUNTS, FIRST_INPUT, PARAMS, SCRATCH = 3 * LANES, 5 * LANES, 8 * LANES, 12 * LANES


class State(NamedTuple):
    table: Array  # float32 [slots, 4]
    flat: Array
    scale: Array
    params: Array  # float32 [fields, 4]: lambda, then the head's coefficient for each input
    totals: Array  # float64 [2]: the rows learned, and their weight
    one: Array


class Extras(NamedTuple):
    """What the head takes from a row beside its logit. `inputs` may have no rows, and is then not filled."""

    effects: Array  # float32 [rows]: the sum of the inputs times their coefficients
    inputs: Array  # float32 [rows, groups, INPUTS]: summed over the fields of each group
    groups: Array  # int64 [fields]: each field's group


class CountingAdPredictor(AdPredictor):
    settings = 1

    def __init__(self, options: Learning, features: Features) -> None:
        self.features, self.table, self.scale = features, zeros(features.slots, 4), np.ones(1, np.float32)
        self.totals, self.params = np.zeros(2), np.zeros((0, 4), np.float32)
        self.counting = True  # off in later passes over the same rows
        self.reorder(np.full(len(features.names), -1))
        self.params[0, 0] = 1 / BIAS_VARIANCE

    @property
    def precisions(self) -> Array:  # type: ignore[override]
        return self.params[:, 0]

    def reorder(self, sources: Array) -> None:
        """Give each field the state of the field that had this index before, or a new state for -1."""
        features, old = self.features, len(self.params)
        sparse = np.array([False, *(field.column in features.schema.sparse for field in features.fields)])
        fields = max(features.stated - len(features.schema.sparse), 1)
        new = np.zeros((len(sources), 4), np.float32)
        new[:, 0] = np.where(sparse, max(fields, SPARSE_FIELDS), fields) / VARIANCE
        self.params = np.vstack([self.params, new])[np.where(sources < 0, old + np.arange(len(new)), sources)]

    def inherit(self, old: Self) -> None:
        self.params = old.params
        self.reorder(self.features.sources(old.features))
        copy_arrays(self, old, "params")

    def learn(self, examples: Examples, run: Run = call, extras: Extras | None = None) -> Prediction:
        return self.score(examples, run, extras, learning=True)

    def predict(self, examples: Examples, run: Run = call, extras: Extras | None = None) -> Prediction:
        return self.score(examples, run, extras, learning=False)

    def score(self, examples: Examples, run: Run, extras: Extras | None, learning: bool) -> Prediction:
        state = State(self.table, self.table.ravel(), self.scale, self.params, self.totals, ONE)
        logits, variance, effects = np.empty((3, examples.rows), np.float32)
        extras = extras or Extras(effects, np.empty((0, 0, INPUTS), np.float32), np.empty(0, np.int64))
        scratch, prediction = zeros(examples.longest // LANES * SCRATCH), Prediction(logits.reshape(-1, 1), variance)
        run(score_and_learn, state, examples, scratch, prediction, extras, learning, self.counting)
        return prediction

    def arrays(self) -> dict[str, Array]:
        return {"table": self.table, "scale": self.scale, "params": self.params.ravel(), "totals": self.totals}

    def offsets(self, prior_logits: Array) -> Array:
        return np.vectorize(inspect.unwrap(probit), otypes=[np.float32])(prior_logits)

    def statistics(self, slots: Array) -> tuple[Array, Array]:
        """The log-odds ratio and the novelty of some slots."""
        k, m = (self.table[slots, 2:] / self.scale).astype(float).T
        clicks, others = self.table[-2, 2:] / self.scale + 0.5
        return np.log1p(k * (1 + others / clicks)) - np.log1p(m * (1 + clicks / others)), 1 / (1 + k + m)

    def inputs(self, slots: Array, values: Array, fields: Array) -> Array:
        """Some features' inputs to the head: [features, INPUTS]."""
        (ratio, novelty), unit = self.statistics(slots), values.clip(-1, 1)
        return np.stack([self.posterior(slots, fields)[0] * values, ratio * unit, novelty * abs(unit)], 1)

    def effects(self, examples: Examples) -> Array:
        """Each feature's inputs times their coefficients."""
        _, values, fields = examples.expanded()
        return (self.inputs(examples.slots, values, fields) * self.params[fields, 1:]).sum(1)

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        (entry,) = super().export(prior_logit)
        if self.params[:, 1:].any():
            ratios, novelties = np.array(self.statistics(entry["slots"]), np.float32)
            entry |= {"coefficients": self.params[1:, 1:].copy(), "ratios": ratios, "novelties": novelties}
        yield entry


@inline
def probit(logit: Vector) -> Vector:
    """Phi^-1(sigmoid(logit)) to about 2%. The bias learns the rest."""
    return logit / math.sqrt(math.sqrt(6.48 + 0.385 * logit * logit))


@inline
def spread_params(params: Array, fields: Array, scratch: Array) -> None:
    for j in range(0, len(fields), LANES):
        at, vectors = j * (SCRATCH // LANES) + PARAMS, gather(params, fields, j)
        store(scratch, at, vectors[0])
        store(scratch, at + LANES, vectors[1])
        store(scratch, at + 2 * LANES, vectors[2])
        store(scratch, at + 3 * LANES, vectors[3])


@inline
def score(state: State, slots: Array, values: Array, scratch: Array) -> tuple[Vector, Vector]:
    """A row's M less its offset, and its S^2 - 1."""
    table, scale = state.table, state.scale[0]
    mean = variance = splat(0)
    for j in range(0, len(slots), LANES):
        at, x = j * (SCRATCH // LANES), load(values, j)
        nu, tau, k, m = gather(table, slots, j)
        r = 1 / (tau + scale * load(scratch, at + PARAMS))
        term = r * (nu * x)
        mean += term
        variance += r * (x * x)
        for i, vector in enumerate((nu, tau, r, k, m, term)):
            store(scratch, at + i * LANES, vector)
    return fold(state.one, mean), fold(state.one, variance) * scale


@inline
def effect(state: State, values: Array, scratch: Array) -> float:
    """The sum of a scored row's inputs times their coefficients. The bias comes first, and has the log's counts."""
    scale, half = state.scale[0], state.scale[0] * np.float32(0.5)
    clicks, others = scratch[COUNTS] + half, scratch[COUNTS + LANES] + half
    per_click, per_other = splat((clicks + others) / clicks / scale), splat((clicks + others) / others / scale)
    sums = splat(0)
    for j in range(0, len(values), LANES):
        at, unit = j * (SCRATCH // LANES), clip(load(values, j), 1)
        k, m = load(scratch, at + COUNTS), load(scratch, at + COUNTS + LANES)
        ratio, novelty = log_ratio(1 + k * per_click, 1 + m * per_other) * unit, scale * abs(unit) / (scale + k + m)
        sums += load(scratch, at + FIRST_INPUT) * load(scratch, at + PARAMS + LANES)
        sums += ratio * load(scratch, at + PARAMS + 2 * LANES) + novelty * load(scratch, at + PARAMS + 3 * LANES)
        store(scratch, at + FIRST_INPUT + LANES, ratio)
        store(scratch, at + FIRST_INPUT + 2 * LANES, novelty)
    return total(sums)


@inline
def update(state: State, examples: Examples, r: int, g: Vector, h: Vector, scratch: Array, counting: bool) -> None:
    (slots, values, _), scale, weight = row(examples, r), state.scale[0], examples.weights[r]
    state.totals[0] += 1
    state.totals[1] += weight
    most, loss = splat(MAX_COUNT * scale * state.totals[1] / state.totals[0]), min(h * (1 / CEILING), 0.5) + 1 / MEMORY
    clicks, others = splat(weight * scale * counting) * examples.labels[r], splat(weight * scale * counting)
    g, h, others = g * scale, h * scale, others - clicks
    for j in range(0, len(slots), LANES):
        at, x = j * (SCRATCH // LANES), load(values, j)
        nu, tau = updated(scratch, at, x, g, h, loss)
        k, m = load(scratch, at + COUNTS), load(scratch, at + COUNTS + LANES)
        kept, present = where(k + m > most, 0.5, 1), where(abs(x) > 0, 1, 0)
        scatter(state.table, slots, j, nu, tau, k * kept + clicks * present, m * kept + others * present)
    rescale(state.flat, state.scale, examples.scales[r])


@inline
def add_inputs(fields: Array, scratch: Array, groups: Array, inputs: Array) -> None:
    for group in range(len(inputs)):
        for i in range(INPUTS):
            inputs[group, i] = 0
    for j in range(1, len(fields)):
        at, group = j // LANES * SCRATCH + j % LANES + FIRST_INPUT, U64(groups[fields[U64(j)]])
        for i in range(INPUTS):
            inputs[group, i] += scratch[U64(at + i * LANES)]


@kernel
def score_and_learn(
    state: State, examples: Examples, scratch: Array, out: Prediction, extras: Extras, learning: bool, counting: bool
) -> None:
    """What `update` doesn't need comes after the gradient, whose long chain of steps leaves the processor idle."""
    one, prior, offset = state.one, np.float32(0), splat(0)
    for r in range(len(out.variance)):
        slots, values, fields = row(examples, r)
        if examples.step or r == 0:
            spread_params(state.params, fields, scratch)
        if examples.prior_logits[r] != prior:
            prior, offset = examples.prior_logits[r], probit(splat(examples.prior_logits[r]))
        mean, variance = score(state, slots, values, scratch)
        t, per_s, share = standardised(mean + offset, variance)
        g, h = gradient(one, examples.labels[r], examples.weights[r], t, per_s, share)
        later = row_ahead(examples, r, AHEAD)[0]
        for j in range(0, len(later), LANES):
            prefetch_rows(state.table, later, j)
        extras.effects[r] = effect(state, values, scratch)
        out.logits[r, 0] = lane(interpolate(one, LOGIT, MAX_T, t), 0)
        out.variance[r] = logit_variance(lane(t, 0), lane(share, 0))
        if len(extras.inputs):
            add_inputs(fields, scratch, extras.groups, extras.inputs[r])
        if learning and examples.weights[r] > 0:
            update(state, examples, r, g, h, scratch, counting)
