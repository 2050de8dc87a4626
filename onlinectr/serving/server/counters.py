"""The scorer's counts. They are in memory that all workers share, so that any of them answers for the whole service."""

import bisect
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.formats.limits import COLUMNS
from onlinectr.logs.outputs.prometheus import Metric, label, labelled

BOUNDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0)  # seconds
STATUSES = (200, 400, 405, 408, 413, 415, 500, 503)
REQUEST_COUNTS = np.dtype([("statuses", "i8", len(STATUSES)), ("buckets", "i8", len(BOUNDS) + 1), ("seconds", "f8")])
MODEL_COUNTS = np.dtype([("rows", "i8"), ("predicted", "f8"), ("loaded", "i8"), ("failed", "i8")])


def shared_zeros(count: int, dtype: Any) -> Array:
    """An array that forked processes share."""
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize), dtype)


class WorkerCounts:
    """A record for each worker, so that none needs a lock. `own` has the fields of this process's."""

    def __init__(self, workers: int, dtype: np.dtype) -> None:
        self.records = shared_zeros(workers, dtype)
        self.count_as(0)

    def count_as(self, worker: int | None) -> None:
        """With None, what this process counts is left out."""
        record = np.zeros(1, self.records.dtype) if worker is None else self.records[worker:]
        self.own: Any = np.ctypeslib.as_ctypes_type(self.records.dtype).from_buffer(record)

    def total(self, field: str) -> Any:
        return self.records[field].sum(axis=0).tolist()


class RequestCounts(WorkerCounts):
    def __init__(self, workers: int) -> None:
        super().__init__(workers, REQUEST_COUNTS)

    def count_as(self, worker: int | None) -> None:
        super().count_as(worker)
        self.statuses, self.buckets = self.own.statuses, self.own.buckets  # ctypes would make them at each use

    def add(self, status: int, seconds: float) -> None:
        self.statuses[STATUSES.index(status)] += 1
        self.buckets[bisect.bisect_left(BOUNDS, seconds)] += 1
        self.own.seconds += seconds

    def __iter__(self) -> Iterator[Metric]:
        statuses = dict(zip(STATUSES, self.total("statuses"), strict=True))
        yield Metric("requests_total", "Requests to /predict, by their status.", labelled("status", statuses))
        counts = np.cumsum(self.total("buckets")).tolist()
        buckets = zip((*BOUNDS, "+Inf"), counts, strict=True)
        latency = {f"_bucket{label('le', bound)}": count for bound, count in buckets}
        latency |= {"_sum": self.total("seconds"), "_count": counts[-1]}
        yield Metric("request_duration_seconds", "From a request's headers to its answer.", latency)


class ModelCounts(WorkerCounts):
    """All workers update one set of the columns' moving averages, where a lost update does no harm."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers, MODEL_COUNTS)
        self.rates: Array | None = None

    def add_scores(self, probabilities: Array) -> None:
        self.own.rows += len(probabilities)
        self.own.predicted += sum(probabilities.data)  # numpy would take longer to begin

    def add_load(self) -> None:
        self.own.loaded += 1

    def add_failed_load(self) -> None:
        self.own.failed += 1

    def shared_rates(self, columns: list[str], like: Array) -> Array:
        """For `ColumnMonitor.rates`. They start again if the columns are not those of the model before."""
        if self.rates is None:  # the first model is loaded before any worker is forked
            self.rates = shared_zeros(COLUMNS, (like.dtype, like.shape[1:]))
            self.digest = shared_zeros(1, np.int64)
        digest = hash(tuple(columns))
        if self.digest[0] != digest:
            self.rates.fill(0)
            self.digest[0] = digest
        return self.rates[: len(columns)]

    def __iter__(self) -> Iterator[Metric]:
        rows = {"": self.total("rows")}
        yield Metric("scored_rows_total", "Candidates, and contexts without any, that were scored.", rows)
        yield Metric("predicted_clicks_total", "The sum of their probabilities.", {"": self.total("predicted")})
        outcomes = labelled("outcome", {outcome: self.total(outcome) for outcome in ("loaded", "failed")})
        yield Metric("model_loads_total", "Checkpoints that a worker has loaded, or has passed over.", outcomes)
