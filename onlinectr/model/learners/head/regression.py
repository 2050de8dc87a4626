"""Fitting the head: logistic regression by Newton's method, with a prior that is itself estimated.

Each coefficient has a normal prior, whose precision maximises the evidence (MacKay 1992, "Bayesian Interpolation"):
first for each kind of input, then for each coefficient around that. So an input that doesn't help gets no weight.

Rows of one request or one day are not independent, and say less than their number suggests. The likelihood is divided
by the design effect (Rao and Scott 1984): how much more the gradient varies between stretches of rows than by chance.
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.algebra import gram, inverse, times
from onlinectr.model.learners.maths import LIMIT
from onlinectr.support.cores import pieces

PRECISION, MIN_PRECISION = 200.0, 0.3  # of an input's coefficient: at the start, and at the least
KIND_STRENGTH, OWN_STRENGTH = 0.5, 2.0  # in degrees of freedom: that start for a kind, and a kind for its coefficients
STRETCHES = 16
MAX_STEPS, MIN_GAIN = 8, 0.5  # Newton steps, and the nats that one must promise


class Rows(NamedTuple):
    x: Array  # float32 [rows, coefficients]: 1, the learners' logits, then each group's inputs
    offset: float
    clicks: Array  # float32 [rows]: the weight of each row as a click
    others: Array  # and as a non-click
    recency: Array  # a factor on both

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(self.x[rows], self.offset, self.clicks[rows], self.others[rows], self.recency[rows])

    def logits(self, coefficients: Array) -> Array:
        return times(self.x, coefficients) + np.float32(self.offset)

    def residuals(self, logits: Array) -> tuple[Array, Array]:
        """The log-likelihood's derivative in each row's logit, and its curvature."""
        p, weights = 1 / (1 + np.exp(-logits.clip(-LIMIT, LIMIT))), self.clicks + self.others
        return self.clicks - weights * p, weights * p * (1 - p)

    def loss(self, logits: Array) -> float:
        soft, positive = np.log1p(np.exp(-abs(logits))), np.maximum(logits, 0)
        return (self.recency * ((self.clicks + self.others) * (soft + positive) - self.clicks * logits)).sum(
            dtype=float
        )


class Fit(NamedTuple):
    coefficients: Array
    precisions: Array
    dispersion: float
    covariance: Array | None = None


def evidence_precisions(coefficients: Array, used: Array) -> Array:
    """For coefficients by [group, kind], of which the rows and not the prior have decided the shares `used`."""
    squares = coefficients * coefficients
    kinds = (used.sum(0) + KIND_STRENGTH) / (squares.sum(0) + KIND_STRENGTH / PRECISION)
    return (used + OWN_STRENGTH) / (squares + OWN_STRENGTH / np.maximum(kinds, MIN_PRECISION))


def fit(rows: Rows, start: Fit, centre: Array, kinds: int) -> Fit:
    """`centre` is the prior mean of the intercept and the learners' shares, which are kept from going negative."""
    b, precisions, fixed = start.coefficients.astype(float), start.precisions.copy(), len(centre)
    mean, logits = np.append(centre, np.zeros(len(b) - fixed)), rows.logits(b)

    def objective(b: Array, logits: Array) -> float:
        return rows.loss(logits) / start.dispersion + (precisions * (b - mean) ** 2).sum() / 2

    for step in range(MAX_STEPS):
        g, h = (rows.recency * part for part in rows.residuals(logits))
        stretches = np.array([np.einsum("i,ij->j", g[own], rows.x[own]) for own in pieces(len(g), STRETCHES)], float)
        gradient = stretches.sum(0) / start.dispersion
        if step % 3 == 0:
            hessian = gram(rows.x, h) / start.dispersion
            covariance = inverse(hessian + np.diag(precisions))
        for _ in range(2 * (step == 0 and len(b) > fixed)):
            best, used = (
                b + times(covariance, gradient - precisions * (b - mean)),
                1 - precisions * covariance.diagonal(),
            )
            by_kind = (part[fixed:].reshape(-1, kinds) for part in (best, used.clip(0, 1)))
            precisions[fixed:] = evidence_precisions(*by_kind).ravel()
            covariance = inverse(hessian + np.diag(precisions))
        move = newton_step(b, gradient - precisions * (b - mean), covariance, fixed)
        before = objective(b, logits)
        for size in 1, 0.4, 0.1, 0.02, 0:
            if (after := objective(b + size * move, moved := rows.logits(b + size * move))) <= before:
                break
        b, logits = b + size * move, moved
        if before - after < MIN_GAIN:
            break
    stretches -= stretches.mean(0)
    by_chance = (covariance * hessian).sum() * start.dispersion * (rows.recency * h).sum() / max(h.sum(), 1e-30)
    dispersion = (np.einsum("ci,ij->cj", stretches, covariance) * stretches).sum() / max(by_chance, 1e-9)
    return Fit(b, precisions, max(float(dispersion), 1.0), covariance)


def newton_step(b: Array, gradient: Array, covariance: Array, fixed: int) -> Array:
    """The step, with each share that it would make negative held at 0."""
    move = times(covariance, gradient)
    for _ in range(1, fixed):
        if (b + move)[worst := 1 + int(np.argmin((b + move)[1:fixed]))] > -1e-9:
            break
        gain = covariance[worst] / covariance[worst, worst]
        move, covariance = move - gain * (b + move)[worst], covariance - np.outer(gain, covariance[worst])
    return move
