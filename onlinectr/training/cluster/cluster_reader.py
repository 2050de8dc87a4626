"""Logs that workers decode, parse and hash, and that one consumer takes in order."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, cast

import numpy as np

from onlinectr.batch import Batch
from onlinectr.errors import OnlinectrError
from onlinectr.logs.formats.format import Format, Keys
from onlinectr.logs.reading.prefetch import prefetched
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.scores import Scores
from onlinectr.model.steps import Scorer
from onlinectr.training.cluster.connection import connect, shared
from onlinectr.training.cluster.tasks import Chunk, Job, Piece, SharedModel, next_chunk

CHUNKS_AHEAD = 8  # for each open log; this bounds the workers' memory
BATCHES_AHEAD = 16  # fetched while the learner works
BYTES_PER_CHUNK = 1 << 21  # at the very least, so that a small log isn't given tasks that would find nothing


class Chain:
    """The tasks of one log that have been asked for and not yet taken. They prefer `worker`, while it lives."""

    def __init__(self, client: Any, log: Log, job: Job, model: Any, priority: int, worker: str | None) -> None:
        self.client, self.log, self.arguments, self.priority = client, log, (log, job, model), priority
        self.placing = {"workers": [worker], "allow_other_workers": True} if worker else {}
        self.last: Any = Chunk(log.start)
        self.pending: deque[Any] = deque()
        for _ in range(min((log.size or 0) // BYTES_PER_CHUNK + 1, CHUNKS_AHEAD)):
            self.extend()

    def extend(self) -> None:
        arguments = self.last, *self.arguments
        self.last = self.client.submit(next_chunk, *arguments, pure=False, priority=self.priority, **self.placing)
        self.pending.append(self.last)

    def __iter__(self) -> Iterator[Format | Piece]:
        while True:
            chunk = self.pending.popleft().result()
            if not chunk.ended:
                self.extend()
            self.log.consumed, self.log.fingerprint = chunk.consumed, chunk.fingerprint
            for event in chunk.events:
                if isinstance(event, OnlinectrError):
                    raise event
                yield event
            if chunk.ended:
                return


class ClusterReader(Reader):
    """Finds the columns locally, from the first rows, and has the workers parse the logs."""

    model: Model | None = None

    def __init__(self, address: str, logs: Iterable[Log], *rest: Any, **options: Any) -> None:
        self.address, self.logs = address, shared(logs)
        super().__init__(self.logs, *rest, **options)

    def parsed(self) -> Generator[Format | tuple[Batch, Keys], None, None]:
        schema = self.schema
        self.close()
        with connect(self.address) as client:
            events = self.events(client, Job(self.layout, schema, self._labelled, self._keep_cells))
            for event in prefetched(events, BATCHES_AHEAD):
                if isinstance(event, Piece):
                    self.last, event = event, (event.batch, event.keys)
                yield event

    def events(self, client: Any, job: Job) -> Generator[Any, None, None]:
        model = self.model and client.submit(SharedModel, store.public_bytes(self.model), pure=False)
        chains: deque[Chain] = deque()
        for number, log in enumerate(self.logs):
            # Logs go to the threads in turn. Dask would put them all where the model is, and move them half read.
            threads = [worker for worker, count in sorted(client.nthreads().items()) for _ in range(count)]
            worker = threads[number % len(threads)] if threads else None
            chains.append(Chain(client, log, job, model, -number, worker))
            if len(chains) > len(threads):
                yield from chains.popleft()
        while chains:
            yield from chains.popleft()

    def scorer(self, model: Model) -> Scorer:
        """Have the workers score each batch too. The scorer answers for the valid rows of the batch just yielded."""
        self.model = model

        def score(rows: Batch) -> Scores:
            last = self.last.batch  # a report's rows may have lost their totals, or waited for later batches
            is_last = rows.source == last.source and np.array_equal(rows.lines, last.lines[last.valid()])
            return cast(Scores, self.last.scores) if is_last else model.predict(rows)

        return score
