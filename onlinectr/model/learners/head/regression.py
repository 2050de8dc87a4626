"""Fitting the head: logistic regression by Newton's method, with a prior that is itself estimated.

Each input's coefficient has a normal prior around 0, whose precision maximises the marginal likelihood (MacKay 1992,
"Bayesian Interpolation"): first for each kind of input, then for each coefficient around that of its kind. So an input
that doesn't help gets no weight.

Rows of one request or one day are not independent, and say less than their number suggests. The likelihood is divided
by the design effect (Rao and Scott 1984): how much more the gradient varies between stretches of rows than by chance.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.algebra import gram, inverse, times
from onlinectr.model.learners.maths import LIMIT
from onlinectr.support.cores import pieces

PRECISION, MIN_PRECISION = 200.0, 0.3  # of an input's coefficient: before any evidence, and at the least
# The strengths of the hyperpriors, in degrees of freedom. A kind's precision is drawn towards PRECISION by the first,
# and a coefficient's towards that of its kind by the second.
KIND_STRENGTH, OWN_STRENGTH = 0.5, 2.0
EVIDENCE_STEPS = 2  # updates of the precisions in one fit
STRETCHES = 16
MAX_STEPS, MIN_GAIN = 8, 0.5  # Newton steps, and the nats that one must save for another to follow
STEPS_PER_HESSIAN = 3
STEP_SIZES = 1, 0.4, 0.1, 0.02, 0  # that the line search tries


class TrainingRows(NamedTuple):
    x: Array  # float32 [rows, coefficients]: 1, the learners' logits, then the inputs
    offsets: Array  # float32 [rows]: added to each logit
    clicks: Array  # float32 [rows]: the weight of each row as a click
    others: Array  # and as a non-click
    recency: Array  # a factor on both
    sampling: float = 0.0  # the part of the offsets that is due to sampling clicks more often than non-clicks

    def take(self, rows: Array | slice) -> "TrainingRows":
        arrays = self.x, self.offsets, self.clicks, self.others, self.recency
        x, offsets, clicks, others, recency = (array[rows] for array in arrays)
        return TrainingRows(x, offsets, clicks, others, recency, self.sampling)

    def logits(self, coefficients: Array) -> Array:
        return times(self.x, coefficients) + self.offsets

    def residuals(self, logits: Array) -> tuple[Array, Array]:
        """The log-likelihood's derivative in each row's logit, and its curvature."""
        p = 1 / (1 + np.exp(-logits.clip(-LIMIT, LIMIT)))
        weights = self.clicks + self.others
        return self.clicks - weights * p, weights * p * (1 - p)

    def loss(self, logits: Array) -> float:
        as_non_click = np.log(1 + np.exp(-abs(logits))) + np.maximum(logits, 0)
        losses = (self.clicks + self.others) * as_non_click - self.clicks * logits
        return (self.recency * losses).sum(dtype=float)


class HeadFit(NamedTuple):
    coefficients: Array
    precisions: Array  # of their priors
    dispersion: float  # the design effect
    covariance: Array | None = None  # of the coefficients' posterior


def fit(rows: TrainingRows, start: HeadFit, centre: Array, kinds: Array) -> HeadFit:
    """`centre` is the prior mean of the intercept and of the learners' shares, which are kept from going negative.

    The inputs come after those, and `kinds` numbers the kind of each.
    """
    b, precisions = start.coefficients.astype(float), start.precisions.copy()
    inputs = slice(len(centre), None)
    prior_mean = np.append(centre, np.zeros(len(kinds)))
    logits = rows.logits(b)

    def objective(b: Array, logits: Array) -> float:
        return rows.loss(logits) / start.dispersion + (precisions * (b - prior_mean) ** 2).sum() / 2

    for step in range(MAX_STEPS):
        g, h = (rows.recency * part for part in rows.residuals(logits))
        by_stretch = np.array([np.einsum("i,ij->j", g[own], rows.x[own]) for own in pieces(len(g), STRETCHES)], float)
        gradient = by_stretch.sum(0) / start.dispersion
        if step % STEPS_PER_HESSIAN == 0:
            hessian = gram(rows.x, h) / start.dispersion
            covariance = inverse(hessian + np.diag(precisions))
        for _ in range(EVIDENCE_STEPS if step == 0 and len(kinds) else 0):
            best = b + times(covariance, gradient - precisions * (b - prior_mean))
            determined = (1 - precisions * covariance.diagonal()).clip(0, 1)
            precisions[inputs] = evidence_precisions(best[inputs], determined[inputs], kinds)
            covariance = inverse(hessian + np.diag(precisions))

        move = newton_step(b, gradient - precisions * (b - prior_mean), covariance, len(centre))
        before = objective(b, logits)
        for size in STEP_SIZES:
            logits = rows.logits(b + size * move)
            after = objective(b + size * move, logits)
            if after <= before:
                break
        b = b + size * move
        if before - after < MIN_GAIN:
            break

    mean_recency = (rows.recency * h).sum() / max(h.sum(), 1e-30)
    by_chance = (covariance * hessian).sum() * start.dispersion * mean_recency
    return HeadFit(b, precisions, design_effect(by_stretch, covariance, by_chance), covariance)


def evidence_precisions(coefficients: Array, determined: Array, kinds: Array) -> Array:
    """MacKay's update. `determined` is the share of each coefficient that the rows, and not its prior, have decided."""
    squares = coefficients * coefficients
    kind_squares = np.bincount(kinds, squares) + KIND_STRENGTH / PRECISION
    kind_precisions = (np.bincount(kinds, determined) + KIND_STRENGTH) / kind_squares
    return (determined + OWN_STRENGTH) / (squares + OWN_STRENGTH / np.maximum(kind_precisions[kinds], MIN_PRECISION))


def newton_step(b: Array, gradient: Array, covariance: Array, first_input: int) -> Array:
    """The step, with each share that it would make negative held at 0."""
    move = times(covariance, gradient)
    for _ in range(1, first_input):
        lowest = 1 + int(np.argmin((b + move)[1:first_input]))
        if (b + move)[lowest] > -1e-9:
            break
        gain = covariance[lowest] / covariance[lowest, lowest]
        move = move - gain * (b + move)[lowest]
        covariance = covariance - np.outer(gain, covariance[lowest])
    return move


def design_effect(gradients: Array, covariance: Array, by_chance: float) -> float:
    """How far the stretches' gradients spread, over how far they would if the rows were independent. At least 1."""
    deviations = gradients - gradients.mean(0)
    spread = (np.einsum("ci,ij->cj", deviations, covariance) * deviations).sum()
    return max(float(spread / max(by_chance, 1e-9)), 1.0)
