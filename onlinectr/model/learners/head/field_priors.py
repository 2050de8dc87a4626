"""Learning each field's prior by empirical Bayes (MacKay 1992, "Bayesian Interpolation").

Campaigns differ by a logit or more, and device types hardly at all. With a variance for each field, a new campaign is
learned within its first clicks. With a mean for each field, a value that was never seen is taken to be an average one.

Let w be a value's posterior mean, and gamma the share of its posterior precision that comes from its own rows. Then

    variance = sum (w - mean)^2 / sum gamma

over the field's values. The table doesn't say which slots are a field's, so the values come from the sample. Each is
weighted by the inverse of its chance to be there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples
from onlinectr.model.learners.head.sample import RowSample
from onlinectr.model.learners.linear.counting import CountingAdPredictor

STRENGTH = 2.0  # of the first variance, in degrees of freedom
STEPS = 2
LEAST_SHARE, GREATEST_VARIANCE = 1 / 30, 0.5  # the first is a share of the first variance
DAMPING = 0.2  # of a step in the mean: many fields of rare values would otherwise each make up for the same error
MEAN_STRENGTH = 1.0  # of the mean so far, in values
RECENT_ROWS = 2**12  # of the sample, from which the means are estimated
MAX_FIELDS = 512  # later ones keep their first prior
MAX_VALUES = 2**13  # of a field that are read


class FieldValues(NamedTuple):
    """Some distinct values of one field."""

    field: int
    nu: Array
    tau: Array
    weights: Array  # how many values each stands for

    def posteriors(self, mean: float, precision: float) -> tuple[Array, Array]:
        """Each one's w - mean, and its gamma, under this prior."""
        return (self.nu - self.tau * mean) / (self.tau + precision), self.tau / (self.tau + precision)


def values_by_field(core: CountingAdPredictor, examples: Examples, sample: RowSample) -> Iterator[FieldValues]:
    """Of some of the sample's rows. Lists and real values are left out, and keep their first prior."""
    miss_click, miss_other = sample.log_chances_of_missing()
    for at, field in enumerate(core.features.fields[:MAX_FIELDS], 1):
        if field.multi_valued or field.real_valued:
            continue
        ordered = np.sort(examples.of_field(at).slots)
        distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
        step = -(-len(distinct) // MAX_VALUES)
        nu, tau, clicks, others = (core.table.take(distinct[::step], 0) / core.scale).astype(float).T
        log_chance_of_missing = np.minimum(clicks * miss_click + others * miss_other, max(miss_click, miss_other))
        yield FieldValues(at, nu, tau, step / -np.expm1(log_chance_of_missing))


def estimate_means(core: CountingAdPredictor, sample: RowSample) -> None:
    """From the latest rows, since the weights of a field can drift together while those of others make up for it."""
    means = core.drift["prior_mean"]
    for values in values_by_field(core, core.features.apply(sample.batch(slice(-RECENT_ROWS, None))), sample):
        deviations, gamma = values.posteriors(means[values.field], core.precisions[values.field])
        certainty = (values.weights * (gamma + DAMPING * (1 - gamma))).sum()
        means[values.field] += (values.weights * deviations).sum() / (certainty + MEAN_STRENGTH)


def estimate_variances(core: CountingAdPredictor, examples: Examples, sample: RowSample) -> None:
    """`examples` are the sample's rows."""
    first_variances = 1 / core.first_precisions()
    for values in values_by_field(core, examples, sample):
        first_variance = first_variances[values.field]
        variance = 1 / float(core.precisions[values.field])
        for _ in range(STEPS):
            deviations, gamma = values.posteriors(core.drift["prior_mean"][values.field], 1 / variance)
            squares = (values.weights * deviations**2).sum() + STRENGTH * first_variance
            variance = squares / ((values.weights * gamma).sum() + STRENGTH)
        core.precisions[values.field] = 1 / min(max(variance, LEAST_SHARE * first_variance), GREATEST_VARIANCE)
