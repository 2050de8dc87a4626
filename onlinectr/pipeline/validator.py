"""Bad rows: each is counted and named, and too many fail the run."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.options.config import Config
from onlinectr.outputs.files import create
from onlinectr.outputs.tables import write_rows
from onlinectr.routing import Routed, Status
from onlinectr.schema import Schema

log = logging.getLogger(__name__)

TOLERATED = 10  # bad rows that never fail a run; as many are named on stderr


class RowValidator:
    def __init__(self, schema: Schema, strict: bool, rejects: BinaryIO | None = None) -> None:
        self.aggregated = schema.impressions is not None
        self.strict = strict
        self.rejects = rejects
        self.rows = self.bad = 0
        self.clicks = 0.0
        self.first = ""
        if rejects and not (rejects.seekable() and rejects.tell()):
            write_rows(rejects, [("file", "line", "reason", "row")])

    def route(self, batches: Iterable[Batch], status: Status = Status.TRAINED) -> Iterator[Routed]:
        for batch in batches:
            routed = Routed.of(batch, status)
            clicks = batch.labels * batch.weights if self.aggregated else batch.labels
            if batch.faults:
                self.reject(batch)
                clicks = clicks[batch.valid()]
            self.rows += len(batch)
            self.clicks += float(clicks.sum())
            yield routed

    def reject(self, batch: Batch) -> None:
        faults = [batch.faults[row] for row in sorted(batch.faults)][: 1 if self.strict else None]
        if self.rejects:
            write_rows(self.rejects, ((batch.source, *fault) for fault in faults))
            self.rejects.flush()
        named = [f"{batch.source}, line {fault.line}: {fault.reason}" for fault in faults[: TOLERATED + 1]]
        self.first = self.first or named[0]
        if self.strict:
            raise DataError(self.first)
        for number, message in enumerate(named, self.bad + 1):
            if number <= TOLERATED:
                log.warning("%s; row skipped", message)
            elif number == TOLERATED + 1 and not self.rejects:
                log.warning("more bad rows follow; --rejects PATH keeps them all")
        self.bad += len(faults)

    def finish(self, labelled: bool = True) -> None:
        """Fail a run that has so many bad rows that they may have biased its model or its metrics."""
        if self.bad <= TOLERATED:
            return
        if self.bad > self.rows / 100:
            excess = f"over 1% of the {self.rows:,} read"
        elif labelled and self.bad > self.clicks / 10:
            excess = f"over a tenth of the {self.clicks:,.0f} clicks, and they may be the missing clicks"
        else:
            return
        raise DataError(f"{self.bad:,} bad rows are too many: {excess}. The first was {self.first}")


def validator_for(schema: Schema, config: Config, files: contextlib.ExitStack) -> RowValidator:
    options = config.bad_rows
    rejects = create(options.rejects, files, keep_on_failure=True) if options.rejects else None
    return RowValidator(schema, options.strict, rejects)
