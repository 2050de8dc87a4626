"""How well the rows within each request are ranked: group AUC and mean reciprocal rank.

Tied predictions count as if they were in random order, so that the log's own order earns the model nothing.
"""

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.model.scorecard import Metrics
from onlinectr.native.jit import inline, kernel

MOST_ROWS = 100_000  # of one request
RANKED = np.dtype([("prediction", "f8"), ("clicks", "f8"), ("others", "f8")])  # a row of the request that is being read
TOTALS = np.dtype(
    [
        ("length", "i8"),  # of that request, so far
        ("key", "i8"),
        ("mixed", "i8"),  # the requests with a click and a non-click
        ("auc", "f8"),  # summed over those
        ("clicked", "i8"),  # the requests with a click
        ("reciprocal_rank", "f8"),  # summed over those
    ]
)


class RequestRanking:
    def __init__(self) -> None:
        self.request = np.zeros(MOST_ROWS, RANKED)
        self.totals = np.zeros(1, TOTALS)

    def add(self, rows: Batch, probabilities: Array) -> None:
        if rows.requests is None:
            return
        row = add_rows(self.request, self.totals, rows.requests, probabilities, rows.labels, rows.weights)
        if row >= 0:
            raise DataError(
                f"{rows.source}, line {rows.lines[row]}: over {MOST_ROWS:,} adjacent rows have one value in the column "
                "of --group, which is the limit for a request"
            )

    def metrics(self) -> Metrics:
        totals = self.totals.copy()
        end_request(self.request, totals)
        mixed, clicked = totals["mixed"].item(), totals["clicked"].item()
        return {
            "gauc": totals["auc"].item() / mixed if mixed else None,
            "mrr": totals["reciprocal_rank"].item() / clicked if clicked else None,
            "groups": {"gauc": mixed, "mrr": clicked},
        }


@kernel
def add_rows(request: Array, totals: Array, keys: Array, probabilities: Array, labels: Array, weights: Array) -> int:
    """Returns the row that made a request too large, or -1. A row without a key or a weight is in no request."""
    total = totals[0]
    for row in range(len(keys)):
        if keys[row] != total.key:
            end_request(request, totals)
            total.length = 0
            total.key = keys[row]
        if keys[row] and weights[row]:
            if total.length == MOST_ROWS:
                return row
            y, c = np.float64(labels[row]), np.float64(weights[row])
            own = request[total.length]
            own.prediction = probabilities[row]
            own.clicks = c * y
            own.others = c * (1 - y)
            total.length += 1
    return -1


@kernel
def end_request(request: Array, totals: Array) -> None:
    total = totals[0]
    rows = request[: total.length]
    clicks = others = ordered = 0.0
    best = -np.inf
    for row in rows:
        clicks += row.clicks
        others += row.others
        if row.clicks:
            best = max(best, row.prediction)
            below = 0.0
            for other in rows:
                below += other.others * ((other.prediction < row.prediction) + (other.prediction <= row.prediction))
            ordered += row.clicks * below / 2
    if clicks:
        total.reciprocal_rank += reciprocal_rank(rows, best)
        total.clicked += 1
    if clicks and others:
        total.auc += ordered / (clicks * others)
        total.mixed += 1


@inline
def reciprocal_rank(rows: Array, best: float) -> float:
    """Its mean over the orders of the rows that tie with the `best` prediction of a clicked row."""
    above = tied = tied_clicks = 0
    for row in rows:
        above += row.prediction > best
        tied += row.prediction == best
        tied_clicks += (row.prediction == best) & (row.clicks > 0)
    mean = 0.0
    none_yet = 1.0  # the chance that no click has come so far
    for before in range(tied - tied_clicks + 1):
        first = none_yet * tied_clicks / (tied - before)
        mean += first / (above + before + 1)
        none_yet -= first
    return mean
