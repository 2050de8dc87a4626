"""One checkpoint, ready for requests."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlinectr.analysis.summary import columns
from onlinectr.batch import Array, Batch
from onlinectr.checks.column_monitor import ColumnMonitor
from onlinectr.logs.outputs.prometheus import Metric, column_metrics, labelled
from onlinectr.model.store import Checkpoint
from onlinectr.serving.scoring.exploring import sample
from onlinectr.serving.scoring.prepared import PreparedModel
from onlinectr.serving.scoring.shared_parser import ReadRequest
from onlinectr.serving.scoring.value_check import ValueCheck
from onlinectr.serving.server.counters import ModelCounts

MEASURED = 4  # rows of each tile that go into the columns' rates


class ServedModel:
    """Making one is all the slow work, so that is done beside the requests. Only the event loop uses it afterwards."""

    def __init__(self, counts: ModelCounts, checkpoint: Checkpoint) -> None:
        model = checkpoint.model
        self.id = checkpoint.id
        self.saved = checkpoint.saved
        self.schema = model.schema
        self.table = model.learned_slots
        self.monitor = ColumnMonitor.for_scoring(model.schema, checkpoint.components)
        self.prepared = PreparedModel(model, "the request")
        self.prepared.watch = functools.partial(measure, self.monitor, self.table)
        self.prepared.warm()
        self.request = self.prepared.request
        self.check_values = ValueCheck(self.request, model.schema)
        self.description = {
            "id": self.id,
            "rows": model.progressive.whole.rows,
            "learners": model.ensemble.names,
            "columns": columns(model.schema),
        }
        self.monitor.rates = counts.shared_rates(self.monitor.titles, self.monitor.rates)
        counts.add_load()

    def answer(self, body: bytes, read: ReadRequest) -> dict[str, Any]:
        """`read` fills `request` from the body."""

        def read_and_check() -> None:
            read(body)
            self.check_values()

        probabilities, variances, own_variances = self.prepared.score(read_and_check)
        answer = {"probabilities": probabilities, "model": self.id}
        seed = self.request.option("seed")
        if self.request.option("explore"):
            answer["samples"] = sample(probabilities, variances, np.random.default_rng(seed), own_variances)
        return answer

    def describe(self) -> dict[str, Any]:
        return self.description | {"age_seconds": max(time.time() - self.saved, 0), "saved": self.saved}

    def __iter__(self) -> Iterator[Metric]:
        described = self.describe()
        yield Metric("model_info", "The checkpoint in use.", labelled("id", {self.id: 1}))
        yield Metric("model_age_seconds", "How long ago it was saved.", {"": described["age_seconds"]})
        yield Metric("model_rows", "The rows that it has learned.", {"": described["rows"]})
        yield from column_metrics(self.monitor.recent_rates(self.table))


def measure(monitor: ColumnMonitor, table: Array, batch: Batch, count: int) -> None:
    monitor.measure(batch, table, count, 1 + count // MEASURED)
