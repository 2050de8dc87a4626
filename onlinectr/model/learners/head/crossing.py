"""Changing a live model's crosses: dropping those that no longer pay, and adding those that the search finds."""

import itertools
import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.crosses import Cross
from onlinectr.model.learners.algebra import inverse, times
from onlinectr.model.learners.head import regression, search
from onlinectr.model.learners.head.boosting import Trees
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import Fit, Rows
from onlinectr.model.learners.head.sample import EPOCH, POSITION, Sample
from onlinectr.model.learners.linear.counting import INPUTS, CountingAdPredictor
from onlinectr.model.learners.members import CORE, Members

EAGER = 0.5  # `--learner all` takes doubtful crosses too: together they help, and it has the time
MIN_WORTH = 2 / 3  # of what it had to save, to stay


def slope(members: Members) -> float:
    """How far a typical row's logit moves for each unit of AdPredictor's terms."""
    prior = float(members.features.prior.current())
    return math.sqrt(2.546 + 0.9 * prior * prior / math.sqrt(6.48 + 0.385 * prior * prior))


def revise_crosses(head: Head, sample: Sample, rows: Rows, fit: Fit, seed: int) -> tuple[Rows, Fit, Array]:
    """Returns the rows and the head's fit with the new crosses, and the slots that were written for them.

    `seed` is the number of rows so far, so a cross's seed also says when it was found.
    """
    members, written = head.members, np.empty(0, np.uint32)
    features = members.features
    min_gain = search.min_gain(rows, rows.logits(fit.coefficients), fit.dispersion * (EAGER if head.boosting else 1))
    ages = sample[POSITION][-1] - sample[POSITION]
    known = [float(np.mean(ages < (seed - one.seed) % 2**32)) ** 4 for one in features.found]
    if dropped := useless(members, fit, known, MIN_WORTH * min_gain / fit.dispersion):
        rows, fit = rearrange(head, [one for one in features.found if one not in dropped], rows, fit)
        fit = regression.fit(rows, fit, head.centre, INPUTS)
    batch, ends = sample.batch(slice(None)), search.block_ends(sample[EPOCH])
    searching = search.Search(features, batch, rows, rows.logits(fit.coefficients), ends)
    found = searching.select([parts for parts, _ in features.found], min_gain, fit.dispersion)
    if new := list(itertools.islice(found, max(members.options.most_crosses - len(features.found), 0))):
        rows, fit = rearrange(head, [*features.found, *(Cross(one.parts, seed % 2**32) for one in new)], rows, fit)
        written = backfill(members, batch, ends, new, rows)
        fit = regression.fit(rows, fit, head.centre, INPUTS)
    if dropped or new:
        sample.set_inputs(rows.x)
    return rows, fit, written


def carriers(members: Members) -> list[int]:
    """The regression's columns for the logits that include AdPredictor's terms."""
    return [1 + members.columns[name].start for name in (CORE, *members.stacked * (members.base == CORE))]


def columns_of(members: Members, cross: int) -> Array:
    """The regression's columns for a found cross's inputs. The first is its term."""
    return (
        1 + members.width + INPUTS * (members.group_count() - len(members.features.found) + cross) + np.arange(INPUTS)
    )


def useless(members: Members, fit: Fit, known: list[float], min_gain: float) -> list[Cross]:
    """By backward elimination, with the loss taken as quadratic in the coefficients.

    The other learners' terms for a cross are taken to be `known` times AdPredictor's. They aren't back-filled, so that
    is near 1 only once they have had the cross for most of the sample.
    """
    assert fit.covariance is not None
    b, covariance, left, dropped = fit.coefficients, fit.covariance, dict(enumerate(members.features.found)), []

    def without(cross: int) -> tuple[float, Array, Array, Array]:
        """A cross has no effect where its coefficients are 0, but for its term's, which must cancel the shares."""
        constraints = np.zeros((INPUTS, len(b)))
        constraints[np.arange(INPUTS), columns_of(members, cross)] = 1
        constraints[0, 1 : 1 + members.width] = slope(members) * known[cross]
        constraints[0, carriers(members)] = slope(members)
        spread, values = np.einsum("ki,ij->kj", constraints, covariance), times(constraints, b)
        weights = inverse(np.einsum("ki,li->kl", spread, constraints))
        return (values * times(weights, values)).sum() / 2, np.einsum("ki,kl->il", spread, weights), values, spread

    while left:
        results = {cross: without(cross) for cross in left}
        loss, gain, values, spread = results[weakest := min(results, key=lambda cross: results[cross][0])]
        if loss > min_gain:
            break
        b, covariance = b - times(gain, values), covariance - np.einsum("il,lj->ij", gain, spread)
        dropped.append(left.pop(weakest))
    return dropped


def rearrange(head: Head, crosses: list[Cross], rows: Rows, fit: Fit) -> tuple[Rows, Fit]:
    """Give the model these crosses. The regression's columns follow them, and a new cross's are zeros."""
    members, features = head.members, head.members.features
    assert members.core
    old = {one: at for at, one in enumerate(features.found)}
    columns = {one: columns_of(members, at) for one, at in old.items()}
    stated = rows.x.shape[1] - INPUTS * len(old)
    for one in (one for one in old if one not in crosses):
        rows.x[:, carriers(members)] -= slope(members) * rows.x[:, columns[one][:1]]
    with features.changing:
        if head.boosting:
            head.boosting.trees = Trees.empty()
        features.set_found(crosses)
        fields = (1 + features.stated + old[one] if one in old else -1 for one in features.found)
        members.core.reorder(np.array([*range(1 + features.stated), *fields]))
    sources = np.concatenate([np.arange(stated), *(columns.get(one, [-1] * INPUTS) for one in features.found)])
    x, new = rows.x.take(sources, 1), sources < 0
    x[:, new] = 0
    typical = np.resize(np.median(fit.precisions[1 + members.width :].reshape(-1, INPUTS), 0), new.sum())
    coefficients, precisions = fit.coefficients[sources], fit.precisions[sources]
    coefficients[new], precisions[new] = 0, typical
    return rows._replace(x=x), Fit(coefficients, precisions, fit.dispersion)


def backfill(members: Members, batch: Batch, ends: Array, new: list[search.Found], rows: Rows) -> Array:
    """Let new crosses learn from the sample, block by block, and give each block's rows their inputs from before it."""
    features, core, factor = members.features, members.core, slope(members)
    assert isinstance(core, CountingAdPredictor)
    examples = features.apply(batch)
    unsampled = math.exp(
        rows.offset - features.prior.current()
    )  # the non-clicks that each one in the sample stands for
    written = []
    for parts, g, h in new:
        cross = [one.parts for one in features.found].index(parts)
        owners, slots, x = examples.of_field(field := 1 + features.stated + cross)
        evidence = [
            g[owners] * x * factor,
            h[owners] * (x * factor) ** 2,
            rows.clicks[owners],
            rows.others[owners] * unsampled,
        ]
        inputs, edges = np.zeros((len(slots), INPUTS)), np.searchsorted(owners, [0, *ends])
        for block in itertools.starmap(slice, itertools.pairwise(edges)):
            inputs[block] = core.inputs(slots[block], x[block], np.array([field]))
            for i, own in enumerate(evidence):
                np.add.at(core.table.ravel(), slots[block] * np.int64(4) + i, own[block] * core.scale)
        for column, own in zip(columns_of(members, cross), inputs.T, strict=True):
            rows.x[:, column] = np.bincount(owners, own, len(batch))
        rows.x[:, carriers(members)] += factor * rows.x[:, columns_of(members, cross)[:1]]
        written.append(slots)
    return np.concatenate(written)
