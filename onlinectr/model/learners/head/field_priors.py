"""Learning each field's prior by empirical Bayes (MacKay 1992, "Bayesian Interpolation").

Campaigns differ by a logit or more, and device types hardly at all. With a variance for each field, a new campaign is
learned within its first clicks. With a mean for each field, a value that was never seen is taken to be an average one.

Let w be a value's posterior mean, and gamma the share of its posterior precision that comes from its own rows. Then

    variance = sum (w - mean)^2 / sum gamma

over the field's values. The table doesn't say which slots are a field's, so the values come from the sample. Each is
weighted by the inverse of its chance to be there.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.head.sample import RowSample
from onlinectr.model.learners.linear.counting import CountingAdPredictor

STRENGTH = 2.0  # of the first variance, in degrees of freedom
STEPS = 2
LEAST_SHARE = 1 / 30  # a variance never falls below this share of the one that its field started with
GREATEST_VARIANCE = 0.5
# A step in the mean is between Newton's (0) and that of expectation-maximisation (1). With Newton's, each of many
# fields of rare values would make up for the same error in full.
DAMPING = 0.2
MEAN_STRENGTH = 1.0  # how many values the mean so far counts as
ROWS_READ, CELLS_READ = 2**12, 2**17  # at most, of the sample, to estimate the means and the centres
RECENT_SHARE = 0.25  # of those rows: a value that is in none of the latest no longer occurs
FILTER_SIZE = 2**15  # places for each field
MAX_FIELDS = 512  # later ones keep their first prior
MAX_VALUES = 2**12  # of a field that are read


class FieldValues(NamedTuple):
    """Some distinct values of each field whose prior is estimated. Lists and real values keep their first prior."""

    fields: Array  # the field of each
    nu: Array
    tau: Array
    weights: Array  # how many values each stands for

    def posteriors(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Each value's w - mean, and its gamma, under these priors of the fields."""
        precisions = self.tau + 1 / variances[self.fields]
        return (self.nu - self.tau * means[self.fields]) / precisions, self.tau / precisions

    def sum_by_field(self, numbers: Array, fields: int) -> Array:
        return np.bincount(self.fields, self.weights * numbers, fields)


def estimated_fields(core: CountingAdPredictor) -> Array:
    listed = enumerate(core.features.fields[:MAX_FIELDS], 1)
    return np.array([at for at, field in listed if not (field.multi_valued or field.real_valued)], np.int64)


def rows_to_read(core: CountingAdPredictor) -> int:
    return min(ROWS_READ, CELLS_READ // min(core.features.stated + 1, MAX_FIELDS))


def field_values(core: CountingAdPredictor, sample: RowSample, rows: Array) -> FieldValues:
    """Those in some of the sample's rows."""
    fields = estimated_fields(core)
    slots = sample.slots(core.features, fields, rows)
    slots.sort()
    is_new = np.ones(slots.shape, bool)
    is_new[:, 1:] = slots[:, 1:] != slots[:, :-1]
    distinct = [own[new] for own, new in zip(slots, is_new, strict=True)]
    steps = np.array([-(-len(own) // MAX_VALUES) for own in distinct], np.int64)
    chosen = [own[::step] for own, step in zip(distinct, steps, strict=True)]
    sizes = np.array(list(map(len, chosen)), np.int64)

    numbers = core.table.take(np.concatenate([np.empty(0, np.uint32), *chosen]), 0) / core.scale
    nu, tau, clicks, others = numbers.T.astype(float, order="C")
    miss_click, miss_other = sample.log_chances_of_missing()
    log_chance_of_missing = np.minimum(clicks * miss_click + others * miss_other, max(miss_click, miss_other))
    return FieldValues(fields.repeat(sizes), nu, tau, steps.repeat(sizes) / -np.expm1(log_chance_of_missing))


def estimate_means(core: CountingAdPredictor, sample: RowSample) -> None:
    """From the latest rows, since the weights of a field can drift together while those of others make up for it."""
    values = field_values(core, sample, np.arange(len(sample))[-rows_to_read(core) :])
    means = core.drift["prior_mean"]
    deviations, gamma = values.posteriors(means, 1 / core.precisions)
    certainties = values.sum_by_field(gamma + DAMPING * (1 - gamma), len(means))
    means += values.sum_by_field(deviations, len(means)) / (certainties + MEAN_STRENGTH)


def centre_terms(core: CountingAdPredictor, sample: RowSample) -> None:
    """Set each field's centre to its mean weight over rows from the whole sample.

    One field's weights can all rise while another's fall, with no effect on AdPredictor's sum. The head has a
    coefficient for each field, and would take that drift for a change in the click rate. Values that no longer occur
    have missed the latest drift, and are left out.
    """
    rows = np.arange(0, len(sample), math.ceil(len(sample) / rows_to_read(core)))
    fields = estimated_fields(core)
    slots = sample.slots(core.features, fields, rows)
    weights, _ = core.posterior(slots, fields[:, None])
    core.centres[fields] = np.average(weights, axis=1, weights=still_occur(slots) * sample.batch(rows).weights)


def still_occur(slots: Array) -> Array:
    """Whether each value, in [fields, rows], is in one of the latest rows. A few others pass, as in a Bloom filter."""
    fields, rows = slots.shape
    places = slots % FILTER_SIZE + FILTER_SIZE * np.arange(fields)[:, None]
    is_recent = np.zeros(fields * FILTER_SIZE, bool)
    is_recent[places[:, int(rows * (1 - RECENT_SHARE)) :]] = True
    return is_recent.take(places)


def estimate_variances(core: CountingAdPredictor, sample: RowSample) -> None:
    values = field_values(core, sample, np.arange(len(sample)))
    first, variances = 1 / core.first_precisions(), 1 / core.precisions
    for _ in range(STEPS):
        deviations, gamma = values.posteriors(core.drift["prior_mean"], variances)
        squares = values.sum_by_field(deviations**2, len(first)) + STRENGTH * first
        variances = squares / (values.sum_by_field(gamma, len(first)) + STRENGTH)
    estimated = np.flatnonzero(np.bincount(values.fields))
    core.precisions[estimated] = 1 / variances.clip(LEAST_SHARE * first, GREATEST_VARIANCE)[estimated]
