"""Bad rows: each is counted and named, and too many fail the run."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.logs.columns.labels import NonClickCheck
from onlinectr.logs.outputs.csv_tables import write_rows
from onlinectr.logs.outputs.files import create
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, Status
from onlinectr.support.wording import capped_rows, counted

log = logging.getLogger(__name__)

TOLERATED = 10  # bad rows that never fail a run; as many are named on stderr


class RowValidator:
    def __init__(self, schema: Schema, strict: bool, rejects: BinaryIO | None = None, live: bool = False) -> None:
        self.non_clicks = NonClickCheck(schema, each_log=not live)
        self.strict, self.live = strict, live
        self.rejects = rejects
        self.rows = self.bad = 0
        self.clicks = 0.0  # in the valid rows
        self.missed = 0.0  # the clicks that bad rows may hold
        self.capped, self.excess = 0, 0.0  # aggregated rows with more clicks than impressions, and how many more
        self.first_capped = ""
        self.first = ""
        if rejects and not (rejects.seekable() and rejects.tell()):
            write_rows(rejects, [("file", "line", "reason", "row")])

    def route(self, batches: Iterable[Batch], status: Status = Status.TRAINED) -> Iterator[Routed]:
        for batch in batches:
            if self.live:
                batch = self.non_clicks.reject(batch)
            else:
                self.non_clicks.refuse(batch)
            if batch.faults:
                self.reject(batch)
            self.rows += len(batch)
            if batch.counts is None:
                self.clicks += float(batch.labels.sum())  # a bad row's label is 0
                self.missed += len(batch.faults)
            else:
                self.count(batch, *batch.counts.T)
            yield Routed.of(batch, status)

    def count(self, batch: Batch, clicks: Array, impressions: Array) -> None:
        valid = batch.valid()
        capped = valid & (clicks > impressions)
        self.clicks += float(np.minimum(clicks, impressions) @ valid)
        self.missed += float(np.maximum(clicks, 1) @ ~valid)
        self.capped += int(capped.sum())
        self.excess += float((clicks - impressions) @ capped)
        if self.capped and not self.first_capped:
            self.first_capped = f"{batch.source}, line {batch.lines[capped.argmax()]}"
            if self.live:  # such a run has no end at which to count them
                log.warning("capped %s", capped_rows(self.capped, self.first_capped))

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
        """Fail a run that has lost so many rows or clicks that its model or its metrics may be biased."""
        bad, limit = f"{counted(self.bad, 'bad row')} {'is' if self.bad == 1 else 'are'} too many", self.clicks / 10
        if self.bad > max(TOLERATED, self.rows / 100):
            raise DataError(f"{bad}: over 1% of the {self.rows:,} read. The first was {self.first}")
        if labelled and self.missed > max(TOLERATED, limit):
            raise DataError(
                f"{bad}: they may hold {counted(self.missed, 'click')}, over a tenth of the {self.clicks:,.0f} in the "
                f"other rows. The first was {self.first}"
            )
        capped = capped_rows(self.capped, self.first_capped)
        if self.excess > max(TOLERATED, limit):
            raise DataError(f"found {capped}. Check that --label counts the clicks and --impressions the impressions")
        if self.capped:
            log.warning("capped %s; %s left out", capped, counted(self.excess, "click"))


def validator_for(schema: Schema, config: Config, files: contextlib.ExitStack) -> RowValidator:
    options = config.bad_rows
    rejects = create(options.rejects, files, keep_on_failure=True) if options.rejects else None
    return RowValidator(schema, options.strict, rejects, config.following.follow)
