"""The k nearest neighbours in a window of recent rows: the non-linear baseline for small logs.

A numeric column adds the gap between two rows' values, in standard deviations as estimated at the time of the query
(squared, unless the distance is Manhattan). Any other column adds 1 where the rows differ, and so does a number that
just one of them lacks. Of rows equally near, the newer wins. One more vote, for the click rate, keeps p off 0 and 1.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.features.examples import Examples, row
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Prediction, copy_arrays, empty_prediction, zeros
from onlinectr.model.learners.maths import LIMIT
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.options.learning import Learning

WINDOW = 4096
MAX_NUMBER = 1e100  # numbers are clipped to this, so that their squares stay finite


class Window(NamedTuple):
    """A ring buffer of rows, stored by column."""

    categories: Array  # uint32 [columns, window]: slots
    numbers: Array  # float64 [columns, window]
    votes: Array  # float64 [window, 2]: clicks and impressions
    moments: Array  # float64 [columns, 3]: count, mean and sum of squared deviations, over all rows so far
    totals: Array  # float64 [3]: rows, clicks and impressions so far


class Query(NamedTuple):
    columns: Array  # where in a row the categories are
    k: int  # 0 for the square root of the rows in the window
    manhattan: bool
    distances: Array  # float32 [window]
    nearest: Array  # int64 [window]: positions in the window, nearest first


class Knn:
    settings = 1

    def __init__(self, options: Learning, features: Features) -> None:
        schema, self.options, self.window = features.schema, options, options.window or WINDOW
        self.columns = np.flatnonzero([False, *(field.column not in schema.numeric for field in schema.fields)])
        self.names = [features.names[at] for at in self.columns], schema.numeric
        self.stored = Window(
            np.zeros((len(self.columns), self.window), np.uint32),
            np.zeros((len(schema.numeric), self.window)),
            np.zeros((self.window, 2)),
            np.zeros((len(schema.numeric), 3)),
            np.zeros(3),
        )

    def inherit(self, old: Self) -> None:
        """In the window, a new column is missing."""
        copy_arrays(self, old, "categories", "numbers", "moments")
        self.stored.numbers[:] = np.nan
        for part, kind in ("categories", 0), ("numbers", 1), ("moments", 1):
            known = dict(zip(old.names[kind], old.arrays()[part], strict=True))
            for name, array in zip(self.names[kind], self.arrays()[part], strict=True):
                array[:] = known.get(name, array)

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        k, manhattan = self.options.neighbours or 0, self.options.distance == "manhattan"
        query = Query(self.columns, k, manhattan, zeros(self.window), np.empty(self.window, np.int64))
        prediction = empty_prediction(examples, 1)
        chunk = max(1, 2**28 // (self.window * (1 + len(self.columns) + len(self.stored.numbers))))
        for first in range(0, examples.rows, chunk):  # short calls, since a kernel doesn't see Ctrl-C
            run(vote_all, self.stored, query, examples, first, prediction.logits[first : first + chunk])
        return prediction

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        return self.learn(examples.frozen(), run)

    def arrays(self) -> dict[str, Array]:
        s = self.stored
        rows = {"categories": s.categories, "numbers": s.numbers, "votes": s.votes}
        return rows | {"moments": s.moments, "totals": s.totals}


@inline
def clipped(x: float) -> float:
    return MAX_NUMBER if x > MAX_NUMBER else -MAX_NUMBER if x < -MAX_NUMBER else x


@inline
def measure(stored: Window, query: Query, slots: Array, numbers: Array, size: int) -> None:
    distances = query.distances
    for i in range(size):
        distances[i] = 0
    for c in range(len(query.columns)):
        own, others = slots[query.columns[c]], stored.categories[c]
        for i in range(size):
            distances[i] += np.float32(others[i] != own)
    for c in range(len(numbers)):
        x, xs, squares = clipped(numbers[c]), stored.numbers[c], stored.moments[c, 2]
        scale = math.sqrt(stored.moments[c, 0] / squares) if squares > 1 / MAX_NUMBER else 0.0
        for i in range(size):
            gap = abs(xs[i] - x) * scale
            gap = gap if query.manhattan else gap * gap
            distances[i] += np.float32(gap if gap == gap else 1.0 if (x == x) != (xs[i] == xs[i]) else 0.0)


@inline
def select(query: Query, k: int, newest: int, size: int) -> None:
    distances, nearest = query.distances, query.nearest
    farthest = np.float32(0)
    for age in range(size):
        i = np.uint64(newest - age if age <= newest else newest - age + size)
        if age < k or distances[i] < farthest:
            at = min(age, k - 1)
            while at > 0 and distances[i] < distances[nearest[at - 1]]:
                nearest[at] = nearest[at - 1]
                at -= 1
            nearest[at] = i
            farthest = distances[nearest[min(age, k - 1)]]


@inline
def vote(stored: Window, nearest: Array, k: int) -> float:
    """The logit of the neighbours' click rate. It is smoothed toward the log's, by an average row or 1/4 click."""
    rows, clicks, impressions = stored.totals[0], stored.totals[1], stored.totals[2]
    weight = impressions / rows if rows else 1.0
    rate = (clicks + weight / 2) / (impressions + weight)
    total = max(weight, 0.25 / rate)
    yes = total * rate
    for j in range(k):
        yes += stored.votes[nearest[j], 0]
        total += stored.votes[nearest[j], 1]
    return max(-LIMIT, min(math.log(yes / max(total - yes, 0.0)), LIMIT))


@inline
def store_row(stored: Window, columns: Array, examples: Examples, r: int) -> None:
    slots, at = row(examples, r)[0], int(stored.totals[0]) % len(stored.votes)
    for c in range(len(columns)):
        stored.categories[c, at] = slots[columns[c]]
    for c in range(len(stored.numbers)):
        x = stored.numbers[c, at] = clipped(examples.numbers[r, c])
        if x == x:  # Welford's update. The weighted form in `scaling.py` rounds differently, which can move a neighbour
            moments, gap = stored.moments[c], x - stored.moments[c, 1]
            moments[0] += 1
            moments[1] += gap / moments[0]
            moments[2] += gap * (x - moments[1])
    stored.votes[at, 0], stored.votes[at, 1] = examples.labels[r] * examples.weights[r], examples.weights[r]
    stored.totals[0] += 1
    stored.totals[1] += stored.votes[at, 0]
    stored.totals[2] += stored.votes[at, 1]


@kernel
def vote_all(stored: Window, query: Query, examples: Examples, first: int, logits: Array) -> None:
    for r in range(first, first + len(logits)):
        rows, window = int(stored.totals[0]), len(stored.votes)
        size = min(rows, window)
        k = min(size, query.k or int(math.sqrt(size)))
        measure(stored, query, row(examples, r)[0], examples.numbers[r], size)
        select(query, k, (rows - 1) % window, size)
        logits[r - first, 0] = vote(stored, query.nearest, k)
        if examples.weights[r] > 0:
            store_row(stored, query.columns, examples, r)
