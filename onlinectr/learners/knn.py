"""The k nearest neighbours in a window of recent rows: the non-linear baseline for small logs.

A numeric column adds the gap between two rows' values, in standard deviations as they stand when the question is asked
(squared, unless the distance is Manhattan). Any other column adds 1 where the rows differ, and so does a number that
just one of them lacks. Of rows equally near, the newer wins. One more vote, for the click rate, keeps p off 0 and 1.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Forecast, blank, zeros
from onlinectr.learners.maths import LIMIT
from onlinectr.native.jit import inline, kernel
from onlinectr.options.learning import Learning

WINDOW = 4096
HUGE = 1e100  # numbers are clipped to this, so that their squares stay finite


class Memory(NamedTuple):
    """A ring of rows, stored by column."""

    categories: Array  # uint32 [columns, window]: slots
    numbers: Array  # float64 [columns, window]
    votes: Array  # float64 [window, 2]: clicks and impressions
    moments: Array  # float64 [columns, 3]: count, mean and sum of squared deviations, over all rows so far
    totals: Array  # float64 [3]: rows, clicks and impressions so far


class Search(NamedTuple):
    columns: Array  # where in a row the categories are
    k: int  # 0 for the square root of the rows in the window
    manhattan: bool
    distances: Array  # float32 [window]
    nearest: Array  # int64 [window]: places in the ring, nearest first


def build(options: Learning, features: Features) -> "Knn":
    return Knn(options, features)


class Knn:
    settings = 1

    def __init__(self, options: Learning, features: Features) -> None:
        schema, self.options, self.window = features.schema, options, options.window or WINDOW
        self.columns = np.flatnonzero([False, *(field.column not in schema.numeric for field in schema.fields)])
        self.memory = Memory(
            np.zeros((len(self.columns), self.window), np.uint32),
            np.zeros((len(schema.numeric), self.window)),
            np.zeros((self.window, 2)),
            np.zeros((len(schema.numeric), 3)),
            np.zeros(3),
        )

    def learn(self, examples: Examples) -> Forecast:
        k, manhattan = self.options.neighbours or 0, self.options.distance == "manhattan"
        search = Search(self.columns, k, manhattan, zeros(self.window), np.empty(self.window, np.int64))
        forecast = blank(examples, 1)
        piece = max(1, 2**28 // (self.window * (1 + len(self.columns) + len(self.memory.numbers))))
        for first in range(0, examples.rows, piece):  # short calls, since a kernel doesn't see Ctrl-C
            run(self.memory, search, examples, first, forecast.logits[first : first + piece])
        return forecast

    def predict(self, examples: Examples) -> Forecast:
        return self.learn(examples._replace(weights=np.zeros_like(examples.weights)))

    def arrays(self) -> dict[str, Array]:
        return self.memory._asdict()


@inline
def clipped(x: float) -> float:
    return HUGE if x > HUGE else -HUGE if x < -HUGE else x


@inline
def measure(memory: Memory, search: Search, slots: Array, numbers: Array, size: int) -> None:
    distances = search.distances
    for i in range(size):
        distances[i] = 0
    for c in range(len(search.columns)):
        own, others = slots[search.columns[c]], memory.categories[c]
        for i in range(size):
            distances[i] += np.float32(others[i] != own)
    for c in range(len(numbers)):
        x, xs, squares = clipped(numbers[c]), memory.numbers[c], memory.moments[c, 2]
        scale = math.sqrt(memory.moments[c, 0] / squares) if squares > 1 / HUGE else 0.0
        for i in range(size):
            gap = abs(xs[i] - x) * scale
            gap = gap if search.manhattan else gap * gap
            distances[i] += np.float32(gap if gap == gap else 1.0 if (x == x) != (xs[i] == xs[i]) else 0.0)


@inline
def select(search: Search, k: int, newest: int, size: int) -> None:
    distances, nearest = search.distances, search.nearest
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
def vote(memory: Memory, nearest: Array, k: int) -> float:
    """The logit of the neighbours' click rate. The log's own rate votes too, as a mean row or a quarter of a click."""
    rows, clicks, impressions = memory.totals[0], memory.totals[1], memory.totals[2]
    weight = impressions / rows if rows else 1.0
    rate = (clicks + weight / 2) / (impressions + weight)
    everyone = max(weight, 0.25 / rate)
    yes = everyone * rate
    for j in range(k):
        yes += memory.votes[nearest[j], 0]
        everyone += memory.votes[nearest[j], 1]
    return max(-LIMIT, min(math.log(yes / max(everyone - yes, 0.0)), LIMIT))


@inline
def remember(memory: Memory, columns: Array, examples: Examples, r: int) -> None:
    slots, at = row(examples, r)[0], int(memory.totals[0]) % len(memory.votes)
    for c in range(len(columns)):
        memory.categories[c, at] = slots[columns[c]]
    for c in range(len(memory.numbers)):
        x = memory.numbers[c, at] = clipped(examples.numbers[r, c])
        if x == x:
            moments, gap = memory.moments[c], x - memory.moments[c, 1]
            moments[0] += 1
            moments[1] += gap / moments[0]
            moments[2] += gap * (x - moments[1])
    memory.votes[at, 0], memory.votes[at, 1] = examples.labels[r] * examples.weights[r], examples.weights[r]
    memory.totals[0] += 1
    memory.totals[1] += memory.votes[at, 0]
    memory.totals[2] += memory.votes[at, 1]


@kernel
def run(memory: Memory, search: Search, examples: Examples, first: int, logits: Array) -> None:
    for r in range(first, first + len(logits)):
        rows, window = int(memory.totals[0]), len(memory.votes)
        size = min(rows, window)
        k = min(size, search.k or int(math.sqrt(size)))
        measure(memory, search, row(examples, r)[0], examples.numbers[r], size)
        select(search, k, (rows - 1) % window, size)
        logits[r - first, 0] = vote(memory, search.nearest, k)
        if examples.weights[r] > 0:
            remember(memory, search.columns, examples, r)
