"""The rows of one `fit`: read and routed once, and again as often as later passes need."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence

from onlinectr.errors import DataError
from onlinectr.evaluation.holdout import LastRows, holdout_for
from onlinectr.evaluation.metrics import Tally
from onlinectr.model import Model
from onlinectr.noise.guard import Guard
from onlinectr.options.declare import Given
from onlinectr.options.learning import Learning
from onlinectr.options.running import Validation
from onlinectr.pipeline import readers
from onlinectr.pipeline.validator import validator_for
from onlinectr.reading.reader import Reader
from onlinectr.routing import Routed, RowCounts, Status
from onlinectr.sources.logs import Log
from onlinectr.spool import Spool
from onlinectr.training import OnProgress, Progress, Summary


class TrainingStream:
    """It makes the model too, unless one is resumed, since the log's first rows decide the columns."""

    def __init__(
        self, logs: Sequence[Log], given: Given, resumed: Model | None, keep_cells: bool, tell: OnProgress
    ) -> None:
        self.logs = logs
        self.given = given
        self.tell = tell
        self.holdout = holdout_for(Validation.pick(given), all(log.rereadable for log in logs))
        self.reader = readers.read(logs, given, resumed, keep_cells=keep_cells)
        self.model = resumed or Model(self.reader.layout, self.reader.schema, Learning.pick(given))
        self.guard = Guard.of(self.model, given)
        self.guard_at_start = self.guard and self.guard.twin()
        self.counts = RowCounts()
        self.held: Spool[Routed] = Spool()

    def hold_out_last_tenth(self) -> None:
        bare = Model(self.model.layout, self.model.schema.without_categories(), Learning(("constant",)))
        rows = sum(routed.count(Status.TRAINED) for routed in self.told("counting rows", self.reread(bare)))
        if rows < 10:
            with contextlib.ExitStack() as files:
                deque(self.first(files), 0)  # which names the bad rows, if they are the cause
            raise DataError(f"{rows} usable rows are too few to hold a tenth out")
        self.holdout = LastRows(rows // 10, rows)

    def first(self, files: contextlib.ExitStack) -> Iterator[Routed]:
        """Every row, screened and counted, with the held-out ones set aside."""
        screen = validator_for(self.model.schema, self.given, files)

        def screened() -> Iterator[Routed]:
            yield from readers.settled(self.reader, screen.route(self.reader))
            screen.judge()

        for routed in self.told("learning", self.routed(screened(), self.guard), self.model.progressive.whole):
            self.counts.add(routed)
            if routed.count(Status.HELD_OUT):
                self.held.push(Routed.of(routed.rows(Status.HELD_OUT), Status.HELD_OUT))
            yield routed

    def again(self, doing: str, keep_cells: bool = False) -> Iterator[Routed]:
        """The same rows, with the same statuses. Rows that have been added to the logs since are left out."""
        left = self.counts.summary()["read"]
        guard = self.guard_at_start and self.guard_at_start.twin()
        for routed in self.told(doing, self.routed(self.reread(self.model, keep_cells), guard)):
            yield routed if len(routed.batch) <= left else Routed(routed.batch[:left], routed.statuses[:left])
            if (left := left - len(routed.batch)) <= 0:
                return
        raise DataError("the log has lost rows since it was first read")

    def reread(self, model: Model, keep_cells: bool = False) -> Iterator[Routed]:
        reader = readers.read(self.logs, self.given, model, keep_cells=keep_cells)
        return readers.settled(reader, map(Routed.of, reader))

    def routed(self, stream: Iterator[Routed], guard: Guard | None) -> Iterator[Routed]:
        """The guard comes last, so that no held-out label affects it."""
        stream = self.holdout.route(stream)
        return guard.route(stream) if guard else stream

    def remarks(self) -> Summary:
        """What a guard and a join add to the summary."""
        guard = {"guard": self.guard.summary()} if self.guard else {}
        return guard | ({} if isinstance(self.reader, Reader) else {"join": self.reader.summary()})

    def told(self, doing: str, stream: Iterator[Routed], tally: Tally | None = None) -> Iterator[Routed]:
        rows = 0
        for routed in stream:
            yield routed
            rows += len(routed.batch)
            self.tell(Progress(doing, self.logs, rows, tally))
