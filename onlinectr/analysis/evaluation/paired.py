"""The difference in log loss between a model and a baseline on the same rows, with a cluster-robust 95% interval.

Rows of one request or one hour are not independent, so the unit of evidence is a cluster: a run of whole hours or,
for rows that lie within one hour or have no time, a run of adjacent requests. Whenever the clusters are all in use,
neighbours merge. So memory is constant, and clusters grow with the log until they also span slower changes.

With W the weight of all rows and d their mean difference, and a cluster's weight W_g and summed difference D_g:

    variance = sum(((D_g - W_g d) / (W - W_g))^2)

This is the jackknife estimator, CR3, and Student's t has its Satterthwaite degrees of freedom. With few clusters it is
a little too large, which makes up for the skew of their differences.
"""

import math

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.keys import hours
from onlinectr.model.scorecard import Metrics, constant_loss
from onlinectr.native.jit import I64, inline, kernel

CLUSTERS = 12
HOUR_SLOTS = 1 << 16  # hours that are this far apart, over seven years, count as one
ONE_HOUR = 0.9  # with this share of the weight in one cluster of hours, the others are too small to compare it with
FEW_CLICKS = 15  # with fewer, the clusters may miss the rare rows that move the difference most

KEYS = "logloss", "ne", "calibration", "difference", "interval", "verdict", "clusters"
SUMS = np.dtype(
    [
        *((name, "f8") for name in ("weight", "squared_weight", "clicks", "predicted", "loss", "label_variance")),
        *((name, "i8") for name in ("rows", "requests", "last_request", "first_hour", "hour_shift", "request_shift")),
        ("by_hour", "f8", (CLUSTERS, 2)),  # each cluster's weight and summed difference
        ("by_request", "f8", (CLUSTERS, 2)),
    ]
)


class PairedSums:
    """Compares the rows of each of some places, such as slices. A row without a baseline is left out.

    `counts` says whether a row's weight counts impressions, and so is evidence in itself.
    """

    def __init__(self, counts: bool, places: int = 1) -> None:
        self.counts = counts
        self.sums = np.zeros(places, SUMS)
        self.ranks = np.zeros(HOUR_SLOTS + 2, np.int64)  # of each hour, of no time, and then the highest so far

    def add(self, rows: Batch, probabilities: Array, places: Array | None = None, fresh: Array | None = None) -> None:
        """`fresh` lists the rows at which a place starts again from nothing."""
        restarts = np.zeros(len(rows), bool)
        restarts[[] if fresh is None else fresh] = True
        places = np.zeros(len(rows), np.uint32) if places is None else places
        requests = np.zeros(len(rows), np.uint32) if rows.requests is None else rows.requests
        columns = probabilities, rows.baselines, rows.labels, rows.weights, hours(rows.times, HOUR_SLOTS), requests
        add_rows(self.sums, self.sums.view(np.int64).reshape(len(self.sums), -1), self.ranks, places, restarts, columns)

    def metrics(self, base_rate: float, place: int = 0) -> Metrics:
        """The baseline's own metrics, and the model's log loss minus the baseline's."""
        sums = self.sums[place]
        weight, clicks, loss = (float(sums[name]) for name in ("weight", "clicks", "loss"))
        metrics: Metrics = {"rows": int(sums["rows"])}
        if not weight:
            return metrics | dict.fromkeys(KEYS)
        by_hour = sums["by_hour"][:, 0].max() < ONE_HOUR * weight
        clusters = sums["by_hour" if by_hour else "by_request"]
        clusters = clusters[clusters[:, 0] > 1e-9 * weight]
        difference, margin = float(sums["by_request"][:, 1].sum() / weight), cluster_margin(*clusters.T)
        scale = 1.0 if self.counts else float(sums["squared_weight"] / weight)
        if len(clusters) < 2 or min(clicks, weight - clicks) < FEW_CLICKS * scale:
            margin = max(margin, 1.96 * math.sqrt(scale * sums["label_variance"]) / weight)
        constant = constant_loss(base_rate, clicks, weight)
        return metrics | {
            "logloss": loss / weight,
            "ne": constant and loss / weight / constant,
            "calibration": float(sums["predicted"] / clicks) if clicks else None,
            "difference": difference,
            "interval": [difference - margin, difference + margin],
            "verdict": "unclear" if abs(difference) <= margin else "better" if difference < 0 else "worse",
            "clusters": {"count": len(clusters), "of": "hours" if by_hour else "rows"},
        }


def cluster_margin(weights: Array, differences: Array) -> float:
    """Half the width of the 95% interval, or 0 for a single cluster."""
    if len(weights) < 2:
        return 0.0
    shares = weights / weights.sum()
    variance = ((differences - shares * differences.sum()) ** 2 / (1 - shares) ** 2).sum() / weights.sum() ** 2
    covariance = (np.diag(shares) - np.outer(shares, shares)) / np.outer(1 - shares, 1 - shares)
    return student_quantile(covariance.trace() ** 2 / (covariance**2).sum()) * math.sqrt(variance)


def student_quantile(freedom: float) -> float:
    """The 97.5% point of Student's t. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 2001)
    mass = np.cumsum(np.cos(edges[1:] - edges[1] / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95, mass / mass[-1], edges[1:]))


@inline
def row_loss(p: float, y: float) -> float:
    if y * (1 - y) == 0:
        return -math.log(abs(1 - y - p))
    return -(y * math.log(p) + (1 - y) * math.log(1 - p))


@inline
def add_to_cluster(clusters: Array, unit: int, shift: int, weight: float, difference: float) -> int:
    """Each cluster holds 2^shift units. Returns the shift, which rises if clusters had to merge."""
    while unit >> shift >= CLUSTERS:
        for column in range(2):
            for at in range(CLUSTERS):
                clusters[at, column] = (
                    clusters[2 * at, column] + clusters[2 * at + 1, column] if at < CLUSTERS // 2 else 0
                )
        shift += 1
    clusters[unit >> shift, 0] += weight
    clusters[unit >> shift, 1] += weight * difference
    return shift


@kernel
def add_rows(sums: Array, words: Array, ranks: Array, places: Array, restarts: Array, columns: tuple) -> None:
    """`words` is a view of `sums`. An hour's rank is its order of appearance, so a stray time leaves no gap."""
    probabilities, baselines, labels, weights, hour_keys, requests = columns
    for row in range(len(places)):
        for word in range(words.shape[1] if restarts[row] else 0):
            words[places[row], word] = 0
        p, q, y, c = np.float64(probabilities[row]), baselines[row], np.float64(labels[row]), np.float64(weights[row])
        if q != q:
            continue
        own, slot = sums[places[row]], min(I64(hour_keys[row]), HOUR_SLOTS)
        if not ranks[slot]:
            ranks[slot] = ranks[HOUR_SLOTS + 1] = ranks[HOUR_SLOTS + 1] + 1
        if not own.rows:
            own.first_hour = ranks[slot]
        elif requests[row] != own.last_request or not requests[row]:
            own.requests += 1
        loss, middle = row_loss(q, y), (p + q) / 2
        difference = row_loss(p, y) - loss
        own.rows, own.last_request = own.rows + 1, requests[row]
        own.weight += c
        own.squared_weight += c * c
        own.clicks += c * y
        own.predicted += c * q
        own.loss += c * loss
        own.label_variance += c * (p - q) ** 2 / (middle * (1 - middle))  # if the truth lies between the two
        own.hour_shift = add_to_cluster(own.by_hour, abs(ranks[slot] - own.first_hour), own.hour_shift, c, difference)
        own.request_shift = add_to_cluster(own.by_request, own.requests, own.request_shift, c, difference)
