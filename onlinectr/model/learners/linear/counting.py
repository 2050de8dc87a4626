"""AdPredictor as it runs under a head: with a prior for each field, and each value's click statistics in its slot.

A slot holds AdPredictor's nu and tau, then the value's clicks k and non-clicks m. A field's prior has the mean mu and
the precision lambda, so a weight's mean is w = (nu + lambda mu) r, with r = 1 / (tau + lambda). With c the log's own
click rate, a feature gives the head three inputs:

    term = x (w - centre)   log-odds ratio = ln((1 + k / c) / (1 + m / (1 - c)))   novelty = 1 / (1 + k + m)

A field's centre is its mean weight over the log's rows. The second input is that of the value's click rate, smoothed by
one impression, against the log's. The kernel multiplies the inputs by the head's coefficients, of which some count only
by the row's freshness, 1 / (1 + age / fresh_age).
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
from onlinectr.model.learners.linear.level_shifts import LevelShifts, forecast, observe
from onlinectr.model.learners.maths import clip, interpolate, log, tabulate
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.pairs import as_pairs, fold
from onlinectr.native.quads import gather, prefetch_rows, scatter
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, Vector, lane, load, splat, store, total, where
from onlinectr.options.learning import Learning
from onlinectr.support.records import as_numbers, record_type

VARIANCE, BIAS_VARIANCE = 0.4, 0.1  # the first priors': of a row's sum of weights, and of the bias
CEILING = 2.0**15  # a weight's precision levels off here at the latest, so that a common feature can track drift
MAX_COUNT = 2.0**22  # rows, past which a value's counts are halved: float32 can't add one to many more
SPARSE_FIELDS = 16  # that a sparse column counts as, since its items are not scaled to unit length
INPUT_NAMES = "term", "ratio", "novelty"
INPUTS = len(INPUT_NAMES)
AHEAD = 8  # rows to prefetch by
ONE = as_pairs(zeros(1, 2))  # tells `fold` and `interpolate` that all lanes belong to one setting
PROBABILITY = tabulate(lambda t: np.vectorize(math.erfc)(-t / math.sqrt(2)) / 2, MAX_T)

# What is kept for each field. It takes two records, since a kernel gathers four numbers at a time.
PARAMS = record_type(np.float32, "precision", *INPUT_NAMES)  # lambda, and the head's coefficient for each input
DRIFT = record_type(
    np.float32,
    "prior_mean",  # mu
    "forgetting",  # what is added to 1 / CEILING in a field whose weights drift
    "fresh_term",  # this and the next are added to those coefficients, times the row's freshness
    "fresh_novelty",
)

# The kernel's scratch array has these vectors for each vector of a row's features. `updated` reads the first three.
NU, TAU, R, CLICKS, OTHERS, TERM, RATIO, NOVELTY = range(0, 8 * LANES, LANES)
PRECISION, PER_TERM, PER_RATIO, PER_NOVELTY = range(8 * LANES, 12 * LANES, LANES)
PRIOR_NU, FORGETTING, PER_FRESH_TERM, PER_FRESH_NOVELTY = range(12 * LANES, 16 * LANES, LANES)
CENTRE, SCRATCH = 16 * LANES, 17 * LANES


class CountingState(NamedTuple):
    table: Array  # float32 [slots, 4]
    flat: Array
    scale: Array
    params: Array  # float32 [fields, 4]: the numbers of PARAMS
    drift: Array  # and those of DRIFT
    centres: Array  # float32 [fields]
    fixed: int  # how many features each row starts with that are of the same fields
    fresh_age: Array  # float32 [1]
    totals: Array  # float64 [2]: the rows learned, and their weight
    level: Array  # this and the next are the state of `LevelShifts`
    level_runs: Array
    timed: bool
    one: Array


class ForHead(NamedTuple):
    """What the head takes from each row beside its logit. `inputs` may have no rows, and is then not filled."""

    priors: Array  # float32 [rows]: the prior logit plus the level that is forecast for the row's age
    live_priors: Array  # the prior logit plus the current level, at which the row is learned
    effects: Array  # float32 [rows]: the sum of the inputs times their coefficients
    inputs: Array  # float32 [rows, groups, INPUTS]: summed over the fields of each group
    groups: Array  # int64 [fields]: each field's group

    @classmethod
    def without_inputs(cls, rows: int) -> Self:
        priors, live_priors, effects = np.empty((3, rows), np.float32)
        return cls(priors, live_priors, effects, np.empty((0, 0, INPUTS), np.float32), np.empty(0, np.int64))


class CountingAdPredictor(AdPredictor):
    settings = 1

    def __init__(self, options: Learning, features: Features) -> None:
        self.features = features
        self.table = zeros(features.slots, 4)
        self.scale = np.ones(1, np.float32)
        self.totals = np.zeros(2)
        self.params, self.drift = np.zeros(0, PARAMS), np.zeros(0, DRIFT)
        self.centres = zeros(0)
        self.fresh_age = np.ones(1, np.float32)
        self.shifts = LevelShifts()
        self.counting = True  # off in later passes over the same rows
        self.reorder(np.full(len(features.names), -1))
        self.params["precision"][0] = 1 / BIAS_VARIANCE

    @property
    def precisions(self) -> Array:  # type: ignore[override]
        return self.params["precision"]

    def first_precisions(self) -> Array:
        """Each field's lambda before any has been estimated."""
        features = self.features
        sparse = np.array([False, *(field.column in features.schema.sparse for field in features.fields)])
        fields = max(features.stated - len(features.schema.sparse), 1)
        return np.where(sparse, max(fields, SPARSE_FIELDS), fields) / VARIANCE

    def reorder(self, sources: Array) -> None:
        """Give each field the state of the field that had this index before, or a new state for -1."""
        params, drift = np.zeros(len(sources), PARAMS), np.zeros(len(sources), DRIFT)
        centres = zeros(len(sources))
        params["precision"] = self.first_precisions()
        kept = sources >= 0
        params[kept] = self.params[sources[kept]]
        drift[kept] = self.drift[sources[kept]]
        centres[kept] = self.centres[sources[kept]]
        self.params, self.drift, self.centres = params, drift, centres

    def inherit(self, old: Self) -> None:
        self.params, self.drift, self.centres = old.params, old.drift, old.centres
        self.reorder(self.features.sources(old.features))
        copy_arrays(self, old, "params", "drift", "centres")

    def learn(self, examples: Examples, run: Run = call, for_head: ForHead | None = None) -> Prediction:
        return self.score(examples, run, for_head, learning=True)

    def predict(self, examples: Examples, run: Run = call, for_head: ForHead | None = None) -> Prediction:
        return self.score(examples, run, for_head, learning=False)

    def score(self, examples: Examples, run: Run, for_head: ForHead | None, learning: bool) -> Prediction:
        state = CountingState(
            table=self.table,
            flat=self.table.ravel(),
            scale=self.scale,
            params=as_numbers(self.params),
            drift=as_numbers(self.drift),
            centres=self.centres,
            fixed=self.features.fixed,
            fresh_age=self.fresh_age,
            totals=self.totals,
            level=self.shifts.state,
            level_runs=self.shifts.runs,
            timed=self.features.schema.time is not None,
            one=ONE,
        )
        logits, variance = np.empty((2, examples.rows), np.float32)
        prediction = Prediction(logits.reshape(-1, 1), variance)
        scratch = zeros(examples.longest // LANES * SCRATCH)
        for_head = for_head or ForHead.without_inputs(examples.rows)
        run(score_and_learn, state, examples, scratch, prediction, for_head, learning, self.counting)
        return prediction

    def arrays(self) -> dict[str, Array]:
        by_field = {"params": as_numbers(self.params).ravel(), "drift": as_numbers(self.drift).ravel()}
        own = {"table": self.table, "scale": self.scale, "totals": self.totals, "fresh_age": self.fresh_age}
        return own | by_field | {"centres": self.centres} | self.shifts.arrays()

    def priors(self, examples: Examples) -> Array:
        """Each row's prior logit, plus the level that is forecast for its age."""
        for_head = ForHead.without_inputs(examples.rows)
        self.predict(examples, call, for_head)
        return for_head.priors

    def offsets(self, prior_logits: Array) -> Array:
        return np.vectorize(inspect.unwrap(probit), otypes=[np.float32])(prior_logits)

    def slope(self, logit: np.float32) -> float:
        """How far a logit of this size moves for each probit unit."""
        return math.sqrt(inspect.unwrap(logit_variance)(inspect.unwrap(probit)(logit), 1))

    def row_offsets(self, examples: Examples) -> Array:
        return self.offsets(self.priors(examples))

    def posterior(self, slots: Array, fields: Array) -> tuple[Array, Array]:
        means, variances = super().posterior(slots, fields)
        return means + variances * self.precisions[fields] * self.drift["prior_mean"][fields], variances

    def counts(self, slots: Array) -> tuple[Array, Array]:
        """The clicks and the non-clicks of some slots."""
        clicks, others = (self.table[slots, 2:] / self.scale).astype(float).T
        return clicks, others

    def statistics(self, slots: Array) -> tuple[Array, Array]:
        """The log-odds ratio and the novelty of some slots."""
        k, m = self.counts(slots)
        clicks, others = self.table[-2, 2:] / self.scale + 0.5
        return np.log1p(k * (1 + others / clicks)) - np.log1p(m * (1 + clicks / others)), 1 / (1 + k + m)

    def inputs(self, slots: Array, values: Array, fields: Array) -> Array:
        """Some features' inputs to the head: [features, INPUTS]."""
        means, _ = self.posterior(slots, fields)
        ratios, novelties = self.statistics(slots)
        units = values.clip(-1, 1)
        terms = (means - self.centres[fields]) * values
        return np.stack([terms, ratios * units, novelties * abs(units)], 1)

    def freshness(self, ages: Array) -> Array:
        return self.fresh_age / (self.fresh_age + ages)

    def effects(self, examples: Examples) -> Array:
        """Each feature's inputs times their coefficients."""
        rows, values, fields = examples.expanded()
        terms, ratios, novelties = self.inputs(examples.slots, values, fields).T
        params, drift = self.params[fields], self.drift[fields]
        at_any_age = terms * params["term"] + ratios * params["ratio"] + novelties * params["novelty"]
        while_fresh = terms * drift["fresh_term"] + novelties * drift["fresh_novelty"]
        return at_any_age + while_fresh * self.freshness(examples.timing.ages)[rows]

    def export(self, prior_logit: np.float32) -> Iterator[Entry]:
        """Its `bias` leaves out the prior logit, to which a scorer must first add the level."""
        (entry,) = super().export(np.float32(0))
        ratios, novelties = np.array(self.statistics(entry["slots"]), np.float32)
        drift = self.drift[1:]
        yield entry | {
            "prior_means": drift["prior_mean"].copy(),
            "centres": self.centres[1:].copy(),
            "coefficients": as_numbers(self.params)[1:, 1:].copy(),
            "fresh_coefficients": np.stack([drift["fresh_term"], drift["fresh_novelty"]], 1),
            "fresh_age": self.fresh_age[0],
            "ratios": ratios,
            "novelties": novelties,
        }


@inline
def probit(logit: Vector) -> Vector:
    """Phi^-1(sigmoid(logit)) to about 2%. The bias learns the rest."""
    return logit / math.sqrt(math.sqrt(6.48 + 0.385 * logit * logit))


@inline
def spread_fields(state: CountingState, fields: Array, first: int, scratch: Array) -> None:
    """Put each feature's field's numbers in its lane, from the `first` feature on."""
    for j in range(first // LANES * LANES, len(fields), LANES):
        at = j * (SCRATCH // LANES)
        precision, per_term, per_ratio, per_novelty = gather(state.params, fields, j)
        prior_mean, forgetting, per_fresh_term, per_fresh_novelty = gather(state.drift, fields, j)
        store(scratch, at + PRECISION, precision)
        store(scratch, at + PER_TERM, per_term)
        store(scratch, at + PER_RATIO, per_ratio)
        store(scratch, at + PER_NOVELTY, per_novelty)
        for i in range(LANES):
            scratch[U64(at + CENTRE + i)] = state.centres[U64(fields[U64(j + i)])]
        store(scratch, at + PRIOR_NU, precision * prior_mean)
        store(scratch, at + FORGETTING, forgetting + 1 / CEILING)
        store(scratch, at + PER_FRESH_TERM, per_fresh_term)
        store(scratch, at + PER_FRESH_NOVELTY, per_fresh_novelty)


@inline
def score(state: CountingState, slots: Array, values: Array, scratch: Array) -> tuple[Vector, Vector]:
    """A row's M less its offset, and its S^2 - 1. The nu that it leaves in the scratch array includes the prior's."""
    scale = state.scale[0]
    mean = variance = splat(0)
    for j in range(0, len(slots), LANES):
        at, x = j * (SCRATCH // LANES), load(values, j)
        nu, tau, k, m = gather(state.table, slots, j)
        nu += scale * load(scratch, at + PRIOR_NU)
        r = 1 / (tau + scale * load(scratch, at + PRECISION))
        term = r * (nu * x)
        mean += term
        variance += r * (x * x)
        store(scratch, at + NU, nu)
        store(scratch, at + TAU, tau)
        store(scratch, at + R, r)
        store(scratch, at + CLICKS, k)
        store(scratch, at + OTHERS, m)
        store(scratch, at + TERM, term - x * load(scratch, at + CENTRE))
    return fold(state.one, mean), fold(state.one, variance) * scale


@inline
def effect(state: CountingState, values: Array, age: float, scratch: Array) -> float:
    """The sum of a scored row's inputs times their coefficients. The bias comes first, and has the log's counts."""
    scale = state.scale[0]
    clicks = scratch[CLICKS] + scale * np.float32(0.5)
    others = scratch[OTHERS] + scale * np.float32(0.5)
    per_click = splat((clicks + others) / clicks / scale)
    per_other = splat((clicks + others) / others / scale)
    at_any_age = while_fresh = splat(0)
    for j in range(0, len(values), LANES):
        at, unit = j * (SCRATCH // LANES), clip(load(values, j), 1)
        k, m, term = load(scratch, at + CLICKS), load(scratch, at + OTHERS), load(scratch, at + TERM)
        ratio = log((1 + k * per_click) / (1 + m * per_other)) * unit
        novelty = scale * abs(unit) / (scale + k + m)
        at_any_age += term * load(scratch, at + PER_TERM)
        at_any_age += ratio * load(scratch, at + PER_RATIO) + novelty * load(scratch, at + PER_NOVELTY)
        while_fresh += term * load(scratch, at + PER_FRESH_TERM) + novelty * load(scratch, at + PER_FRESH_NOVELTY)
        store(scratch, at + RATIO, ratio)
        store(scratch, at + NOVELTY, novelty)
    freshness = state.fresh_age[0] / (state.fresh_age[0] + age)
    return total(at_any_age + while_fresh * freshness)


@inline
def counted(state: CountingState, label: float, weight: float) -> tuple[Vector, Vector]:
    """What a row adds to its values' clicks and non-clicks. One of them counts for less while the level is shifted."""
    clicks, others = weight * label, weight - weight * label
    shift = np.float32(state.level[0].level - state.level[0].lasting)
    if shift > 0:
        clicks *= math.exp(-shift)
    elif shift < 0:
        others *= math.exp(shift)
    return splat(clicks), splat(others)


@inline
def update(
    state: CountingState, examples: Examples, r: int, g: Vector, h: Vector, scratch: Array, counting: bool
) -> None:
    slots, values, _ = row(examples, r)
    scale, weight = state.scale[0], examples.weights[r]
    state.totals[0] += 1
    state.totals[1] += weight
    most = splat(MAX_COUNT * scale * state.totals[1] / state.totals[0])
    clicks, others = counted(state, examples.labels[r], weight * scale * np.float32(counting))
    for j in range(0, len(slots), LANES):
        at, x = j * (SCRATCH // LANES), load(values, j)
        loss = min(h * load(scratch, at + FORGETTING), 0.5) + 1 / MEMORY
        nu, tau = updated(scratch, at, x, g * scale, h * scale, loss)
        nu -= (scale - scale * loss) * load(scratch, at + PRIOR_NU)
        k, m = load(scratch, at + CLICKS), load(scratch, at + OTHERS)
        kept = where(k + m > most, 0.5, 1)
        present = where(abs(x) > 0, 1, 0)
        scatter(state.table, slots, j, nu, tau, k * kept + clicks * present, m * kept + others * present)
    rescale(state.flat, state.scale, examples.scales[r])


@inline
def add_inputs(fields: Array, scratch: Array, groups: Array, inputs: Array) -> None:
    for group in range(len(inputs)):
        for i in range(INPUTS):
            inputs[group, i] = 0
    for j in range(1, len(fields)):
        at = j // LANES * SCRATCH + j % LANES + TERM
        group = U64(groups[fields[U64(j)]])
        for i in range(INPUTS):
            inputs[group, i] += scratch[U64(at + i * LANES)]


@kernel
def score_and_learn(
    state: CountingState,
    examples: Examples,
    scratch: Array,
    out: Prediction,
    for_head: ForHead,
    learning: bool,
    counting: bool,
) -> None:
    """What `update` doesn't need comes after the gradient, whose long chain of steps leaves the processor idle."""
    one, timing = state.one, examples.timing
    last_prior, offset = np.float32(0), splat(0)
    for r in range(len(out.variance)):
        slots, values, fields = row(examples, r)
        label, weight = examples.labels[r], examples.weights[r]
        if examples.step or r == 0:
            spread_fields(state, fields, state.fixed if r else 0, scratch)
        prior = for_head.priors[r] = examples.prior_logits[r] + forecast(state.level, timing.ages[r])
        live_prior = for_head.live_priors[r] = examples.prior_logits[r] + np.float32(state.level[0].level)
        if prior != last_prior:
            last_prior, offset = prior, probit(splat(prior))

        mean, variance = score(state, slots, values, scratch)
        later = row_ahead(examples, r, AHEAD)[0]
        for j in range(0, len(later), LANES):
            prefetch_rows(state.table, later, j)
        t, per_s, share = standardised(mean + offset, variance)
        live_t = t if live_prior == prior else (mean + probit(splat(live_prior))) * per_s
        g, h = gradient(one, label, weight, live_t, per_s, share)

        for_head.effects[r] = effect(state, values, timing.ages[r], scratch)
        out.logits[r, 0] = lane(interpolate(one, LOGIT, MAX_T, t), 0)
        out.variance[r] = logit_variance(lane(t, 0), lane(share, 0))
        if len(for_head.inputs):
            add_inputs(fields, scratch, for_head.groups, for_head.inputs[r])
        if learning and weight > 0:
            update(state, examples, r, g, h, scratch, counting)
            p = lane(interpolate(one, PROBABILITY, MAX_T, live_t), 0)
            observe(state.level, state.level_runs, p, label, weight, timing.learned_at[r], state.timed)
