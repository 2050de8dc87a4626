"""The scorer's counts. They are in memory that all workers share, so that any of them answers for the whole service."""

import bisect
import mmap
from collections.abc import Iterator

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.formats.limits import COLUMNS
from onlinectr.logs.outputs.prometheus import Metric, label, labelled

BOUNDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0)  # seconds
STATUSES = (200, 400, 405, 408, 413, 500, 503)
SECONDS, ROWS, PREDICTED, LOADS, FAILED_LOADS, BUCKETS = range(6)  # the entries of a worker's counts
BY_STATUS = {status: at for at, status in enumerate(STATUSES, BUCKETS + len(BOUNDS) + 1)}


def shared(*shape: int) -> Array:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)))).reshape(shape)


class Metrics:
    """Each worker has its own counts. All update one set of moving averages, where a lost update does no harm."""

    def __init__(self, workers: int) -> None:
        self.counts = shared(workers, max(BY_STATUS.values()) + 1)
        self.rates, self.columns = shared(COLUMNS, 3), shared(1)
        self.count_as(0)

    def count_as(self, worker: int) -> None:
        self.own: memoryview[float] = self.counts[worker].data

    def rates_of(self, columns: list[str]) -> Array:
        """For `ColumnMonitor.rates`. They start again if the columns are not those of the model before."""
        if self.columns[0] != (digest := hash(tuple(columns)) >> 16):
            self.rates[:], self.columns[0] = 0, digest
        return self.rates[: len(columns)]

    def add_request(self, status: int, seconds: float) -> None:
        self.own[BY_STATUS[status]] += 1
        self.own[BUCKETS + bisect.bisect_left(BOUNDS, seconds)] += 1
        self.own[SECONDS] += seconds

    def add_scores(self, probabilities: Array) -> None:
        self.own[ROWS] += len(probabilities)
        self.own[PREDICTED] += float(np.add.reduce(probabilities))

    def add_load(self, good: bool) -> None:
        self.own[LOADS if good else FAILED_LOADS] += 1

    def __iter__(self) -> Iterator[Metric]:
        sums = self.counts.sum(axis=0)
        counts, buckets = sums.astype(int).tolist(), sums[BUCKETS:].cumsum().astype(int).tolist()
        statuses = {status: counts[at] for status, at in BY_STATUS.items()}
        yield Metric("requests_total", "Requests to /predict, by their status.", labelled("status", statuses))
        latency = {
            f"_bucket{label('le', bound)}": count for bound, count in zip((*BOUNDS, "+Inf"), buckets, strict=False)
        }
        latency |= {"_sum": float(sums[SECONDS]), "_count": buckets[len(BOUNDS)]}
        yield Metric("request_duration_seconds", "From a request's headers to its answer.", latency)
        yield Metric("scored_rows_total", "Candidates, and contexts without any, that were scored.", {"": counts[ROWS]})
        yield Metric("predicted_clicks_total", "The sum of their probabilities.", {"": float(sums[PREDICTED])})
        outcomes = labelled("outcome", {"loaded": counts[LOADS], "failed": counts[FAILED_LOADS]})
        yield Metric("model_loads_total", "Checkpoints that a worker has loaded, or has passed over.", outcomes)
