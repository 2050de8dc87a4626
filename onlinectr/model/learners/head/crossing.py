"""Changing a live model's crosses: dropping those that no longer pay, and adding those that the search finds."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.crosses import Cross
from onlinectr.model.learners.algebra import inverse, times
from onlinectr.model.learners.head import regression
from onlinectr.model.learners.head.boosting import Trees
from onlinectr.model.learners.head.cross_search import CrossSearch, FoundCross, block_ends, min_gain
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.head.sample import RowSample
from onlinectr.model.learners.head.schedule import LONG_LOG
from onlinectr.model.learners.linear.counting import INPUTS, CountingAdPredictor
from onlinectr.model.learners.members import Members

EAGER = 0.5  # the share of the usual gain that `--learner all` asks of a cross: doubtful ones help together
STAYING_SHARE = 2 / 3  # of the gain that admits a cross, which it needs in order to be kept
FEW_VALUES = 0.01  # of a field, as a share of the sample's rows: few enough for the sample to show each one's mean
MIN_INTERACTION = 1.0  # nats
SEEDS = 2**32


def revise_crosses(
    head: Head, sample: RowSample, rows: TrainingRows, fit: HeadFit, seen: int
) -> tuple[TrainingRows, HeadFit, Array]:
    """Returns the rows and the head's fit with the new crosses, and the slots that were written for them.

    `seen` is the number of rows so far. It becomes a new cross's seed, which therefore says when it was found.
    """
    members, features = head.members, head.members.features
    least_gain = min_gain(rows, rows.logits(fit.coefficients), fit.dispersion * (EAGER if head.boosting else 1))
    batch, ends = sample.batch(), block_ends(sample.facts["epoch"])

    rows_ago = sample.facts["position"][-1] - sample.facts["position"]
    shares_since_found = [float(np.mean(rows_ago < (seen - cross.seed) % SEEDS)) for cross in features.found]
    dropped = useless(head, fit, shares_since_found, STAYING_SHARE * least_gain / fit.dispersion)
    if seen >= LONG_LOG:  # in a shorter one, such a cross costs little time and often lowers the loss
        dropped += [cross for cross in additive(head, batch, rows, fit) if cross not in dropped]
    if dropped:
        rows, fit = rearrange(head, [cross for cross in features.found if cross not in dropped], rows, fit)
        fit = regression.fit(rows, fit, head.centre, head.input_kinds())

    search = CrossSearch(features, batch, rows, rows.logits(fit.coefficients), ends)
    room = max(members.options.most_crosses - len(features.found), 0)
    best_first = search.select([cross.parts for cross in features.found], least_gain, fit.dispersion)
    new = list(itertools.islice(best_first, room))
    written = np.empty(0, np.uint32)
    if new:
        rows, fit = rearrange(head, [*features.found, *(Cross(one.parts, seen % SEEDS) for one in new)], rows, fit)
        written = backfill(head, batch, ends, new, rows)
        fit = regression.fit(rows, fit, head.centre, head.input_kinds())
    if dropped or new:
        sample.set_inputs(rows.x)
    return rows, fit, written


def logit_per_term(members: Members) -> float:
    """How far a typical row's logit moves for each unit of AdPredictor's terms, which are in probit units."""
    assert members.core
    return members.core.slope(members.features.prior.current())


def columns_with_terms(members: Members) -> list[int]:
    """The regression's columns for the logits that include AdPredictor's terms."""
    return [1 + members.columns[name].start for name in members.on_core]


def columns_of(head: Head, cross: int) -> Array:
    """The regression's columns for a found cross's inputs. The first is its term."""
    first_found = head.members.group_count() - len(head.members.features.found)
    return head.first_column(first_found + cross) + np.arange(INPUTS)


def removal(head: Head, cross: int, share_since_found: float) -> Array:
    """A matrix C such that the cross has no effect on the logit where C times the coefficients is 0.

    Its inputs' coefficients must be 0, but for its term's, which must cancel what the learners' shares give it. The
    other learners are not back-filled. So their terms match AdPredictor's only once they have had the cross for
    nearly all of the sample, which is why that share is raised to a high power.
    """
    members = head.members
    constraints = np.zeros((INPUTS, len(head.coefficients)))
    constraints[np.arange(INPUTS), columns_of(head, cross)] = 1
    constraints[0, 1 : 1 + members.width] = logit_per_term(members) * share_since_found**4
    constraints[0, columns_with_terms(members)] = logit_per_term(members)
    return constraints


def constrained(b: Array, covariance: Array, constraints: Array) -> tuple[float, Array, Array]:
    """Condition a normal posterior on C b = 0. Returns the rise in the loss, and the new mean and covariance."""
    violations = times(constraints, b)
    cross_covariance = np.einsum("ki,ij->kj", constraints, covariance)
    precision = inverse(np.einsum("ki,li->kl", cross_covariance, constraints))
    gain = np.einsum("ki,kl->il", cross_covariance, precision)
    rise = (violations * times(precision, violations)).sum() / 2
    return rise, b - times(gain, violations), covariance - np.einsum("il,lj->ij", gain, cross_covariance)


def useless(head: Head, fit: HeadFit, shares_since_found: list[float], least_gain: float) -> list[Cross]:
    """The crosses to drop, by backward elimination, with the loss taken as quadratic in the coefficients."""
    assert fit.covariance is not None
    b, covariance = fit.coefficients, fit.covariance
    found = head.members.features.found
    left = {found[at]: removal(head, at, share) for at, share in enumerate(shares_since_found)}
    dropped = []
    while left:
        rises = {cross: constrained(b, covariance, constraints)[0] for cross, constraints in left.items()}
        weakest = min(rises, key=rises.__getitem__)
        if rises[weakest] > least_gain:
            break
        _, b, covariance = constrained(b, covariance, left.pop(weakest))
        dropped.append(weakest)
    return dropped


def additive(head: Head, batch: Batch, rows: TrainingRows, fit: HeadFit) -> Iterator[Cross]:
    """The crosses, of fields with few values, that add nothing to the main effects of their parts.

    A cross that was admitted by chance soon takes over a share of its parts' weights, and then looks indispensable. So
    its terms are judged without their mean for each value of each part.
    """
    members = head.members
    g, h = (rows.recency * own for own in rows.residuals(rows.logits(fit.coefficients)))
    by_shares = logit_per_term(members) * fit.coefficients[1 : 1 + members.width].sum()
    for at, cross in enumerate(members.features.found):
        if cross.parts[-1] >= batch.hashes.shape[1]:
            continue
        values = [np.unique(batch.hashes[:, part], return_inverse=True)[1] for part in cross.parts]
        if max(own.max() for own in values) > FEW_VALUES * len(batch):
            continue
        columns = columns_of(head, at)
        interaction = times(rows.x[:, columns], fit.coefficients[columns]) + by_shares * rows.x[:, columns[0]]
        for own in values:
            means = np.bincount(own, h * interaction) / (np.bincount(own, h) + 1e-9)
            interaction = interaction - means[own]
        loss_without = (g * interaction + h * interaction**2 / 2).sum()
        if loss_without < MIN_INTERACTION:
            yield cross


def rearrange(head: Head, crosses: list[Cross], rows: TrainingRows, fit: HeadFit) -> tuple[TrainingRows, HeadFit]:
    """Give the model these crosses. The regression's columns follow them, and a new cross's are zeros."""
    members, features = head.members, head.members.features
    assert members.core
    old_fields = {cross: 1 + features.stated + at for at, cross in enumerate(features.found)}
    old_columns = {cross: columns_of(head, at) for at, cross in enumerate(features.found)}
    other_columns = np.arange(rows.x.shape[1] - INPUTS * len(old_columns))
    for cross, columns in old_columns.items():
        if cross not in crosses:
            rows.x[:, columns_with_terms(members)] -= logit_per_term(members) * rows.x[:, columns[:1]]

    with features.changing:
        if head.boosting:
            head.boosting.trees = Trees.empty()
        features.set_found(crosses)
        found_fields = [old_fields.get(cross, -1) for cross in features.found]
        members.core.reorder(np.array([*range(1 + features.stated), *found_fields]))

    sources = np.concatenate([other_columns, *(old_columns.get(cross, [-1] * INPUTS) for cross in features.found)])
    is_new = sources < 0
    x, coefficients, precisions = rows.x.take(sources, 1), fit.coefficients[sources], fit.precisions[sources]
    x[:, is_new] = 0
    coefficients[is_new] = 0
    typical_precisions = np.median(fit.precisions[head.first_column(0) :].reshape(-1, INPUTS), 0)
    precisions[is_new] = np.resize(typical_precisions, is_new.sum())
    return rows._replace(x=x), HeadFit(coefficients, precisions, fit.dispersion)


def backfill(head: Head, batch: Batch, ends: Array, new: list[FoundCross], rows: TrainingRows) -> Array:
    """Let new crosses learn from the sample, block by block, and give each block's rows their inputs from before it.

    Returns the slots that were written.
    """
    members, features, core = head.members, head.members.features, head.members.core
    assert isinstance(core, CountingAdPredictor)
    examples, slope = features.apply(batch), logit_per_term(members)
    written = []
    for parts, residuals, curvatures in new:
        cross = [one.parts for one in features.found].index(parts)
        field = 1 + features.stated + cross
        owners, slots, x = examples.of_field(field)
        nu = residuals[owners] * x * slope
        tau = curvatures[owners] * (x * slope) ** 2
        others = rows.others[owners] * math.exp(rows.sampling)  # each stands for those that were not sampled
        evidence = np.stack([nu, tau, rows.clicks[owners], others]) * core.scale

        inputs = np.zeros((len(slots), INPUTS))
        for start, end in itertools.pairwise(np.searchsorted(owners, [0, *ends])):
            block = slice(start, end)
            inputs[block] = core.inputs(slots[block], x[block], np.array([field]))
            for column, numbers in enumerate(evidence):
                np.add.at(core.table.ravel(), slots[block] * np.int64(len(evidence)) + column, numbers[block])

        columns = columns_of(head, cross)
        for column, own in zip(columns, inputs.T, strict=True):
            rows.x[:, column] = np.bincount(owners, own, len(batch))
        rows.x[:, columns_with_terms(members)] += slope * rows.x[:, columns[:1]]
        written.append(slots)
    return np.concatenate(written)
