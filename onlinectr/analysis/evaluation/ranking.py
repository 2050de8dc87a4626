"""How well the rows within each request are ranked: group AUC and mean reciprocal rank.

Tied predictions count as if they were in random order, so that the log's own order earns the model nothing.
"""

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.model.scorecard import Metrics
from onlinectr.native.jit import inline, kernel

MOST_ROWS = 100_000  # of one request
PREDICTION, CLICKS, OTHERS = range(3)  # of the request that is being read
SIZE, KEY, AUC, MIXED, RECIPROCAL, CLICKED = range(6)  # its size and key, then each metric's sum and its requests


class RequestRanking:
    def __init__(self) -> None:
        self.request = np.zeros((3, MOST_ROWS))
        self.sums = np.zeros(6)

    def add(self, rows: Batch, probabilities: Array) -> None:
        if rows.requests is None:
            return
        if (row := add_rows(self.request, self.sums, rows.requests, probabilities, rows.labels, rows.weights)) >= 0:
            raise DataError(
                f"{rows.source}, line {rows.lines[row]}: over {MOST_ROWS:,} adjacent rows have one value in the column "
                "of --group, which is the limit for a request"
            )

    def metrics(self) -> Metrics:
        sums = self.sums.copy()
        end_request(self.request, sums)
        auc, mixed, reciprocal, clicked = sums[AUC:].tolist()
        return {
            "gauc": auc / mixed if mixed else None,
            "mrr": reciprocal / clicked if clicked else None,
            "groups": {"gauc": int(mixed), "mrr": int(clicked)},
        }


@kernel
def add_rows(request: Array, sums: Array, keys: Array, probabilities: Array, labels: Array, weights: Array) -> int:
    """Returns the row that made a request too large, or -1. A row without a key or a weight is in no request."""
    for row in range(len(keys)):
        if keys[row] != sums[KEY]:
            end_request(request, sums)
            sums[SIZE], sums[KEY] = 0, keys[row]
        if keys[row] and weights[row]:
            at, y, c = int(sums[SIZE]), np.float64(labels[row]), np.float64(weights[row])
            if at == MOST_ROWS:
                return row
            request[PREDICTION, at], request[CLICKS, at], request[OTHERS, at] = probabilities[row], c * y, c * (1 - y)
            sums[SIZE] += 1
    return -1


@kernel
def end_request(request: Array, sums: Array) -> None:
    size, clicks, others, ordered, best = int(sums[SIZE]), 0.0, 0.0, 0.0, -1.0
    for i in range(size):
        p = request[PREDICTION, i]
        clicks, others = clicks + request[CLICKS, i], others + request[OTHERS, i]
        if request[CLICKS, i]:
            best, below = max(best, p), 0.0
            for j in range(size):
                below += request[OTHERS, j] * ((request[PREDICTION, j] < p) + (request[PREDICTION, j] <= p))
            ordered += request[CLICKS, i] * below / 2
    if clicks:
        sums[RECIPROCAL] += reciprocal_rank(request, size, best)
        sums[CLICKED] += 1
    if clicks and others:
        sums[AUC] += ordered / (clicks * others)
        sums[MIXED] += 1


@inline
def reciprocal_rank(request: Array, size: int, best: float) -> float:
    """Its mean over the orders of the rows that tie with the `best` prediction of a clicked row."""
    above = tied = tied_clicks = 0
    for i in range(size):
        above += request[PREDICTION, i] > best
        tied += request[PREDICTION, i] == best
        tied_clicks += (request[PREDICTION, i] == best) & (request[CLICKS, i] > 0)
    mean, none_yet = 0.0, 1.0
    for before in range(tied - tied_clicks + 1):
        first = none_yet * tied_clicks / (tied - before)
        mean, none_yet = mean + first / (above + before + 1), none_yet - first
    return mean
