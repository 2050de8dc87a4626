"""A plain `fit` and the record of files: it leaves out what a resumed model has learned, and enters what it learns."""

import contextlib
import functools
import logging
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch, Place
from onlinectr.logs.sources.content import Content, Rest, read_up_to
from onlinectr.logs.sources.excerpt import HEAD_BYTES, Fingerprint
from onlinectr.logs.sources.logs import STDIN, Log, Stamp
from onlinectr.logs.sources.record import FILES, FileRecord, Position, path_checksum
from onlinectr.logs.sources.rereading import rereadable
from onlinectr.model.migrations.last_rows import take_last_rows
from onlinectr.model.model import Model
from onlinectr.model.steps import Callback, Step
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.routing import Status
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.wording import counted
from onlinectr.training.stages.learned_tables import LearnedTables

log = logging.getLogger(__name__)


class LastLines(dict[str, tuple[int, bool]]):
    """By log: the last line read, and whether its last row was bad."""

    def add(self, batch: Batch) -> None:
        if len(batch):
            self[batch.source] = max(batch.end.line, int(batch.lines[-1])), len(batch) - 1 in batch.faults


class LearnedFiles(Callback):
    """`unread` has the logs with rows that the model hasn't learned, each starting at the first of them."""

    def __init__(
        self,
        logs: Sequence[Log],
        resumed: Model | None,
        saved: SavedComponents,
        config: Config,
        files: contextlib.ExitStack,
    ) -> None:
        options = config.validation
        self.record = FileRecord.load(saved.take(FILES))
        take_last_rows(saved)
        self.columns = resumed.schema.columns if resumed else ()
        self.continued: dict[str, Position] = {}
        self.left: dict[str, int] = {}  # by log: the line from which no row has been learned, if there is one
        self.shuffled = options.shuffle
        self.statuses = [Status.TRAINED]  # that count as learned. `--holdout-day` skips the later days, for now
        self.statuses += [Status.HELD_OUT] * (options.learn_holdout or not options.holds_out)
        self.statuses += [Status.SKIPPED] * (not options.holdout_day)
        self.carries_over = False  # whether the model keeps the rows that still wait for their clicks
        self.any_known = False  # if so, a run that finds no new row has not failed
        self.tables = LearnedTables(saved, resumed.schema.time if resumed else config.roles.time)
        logs = self.tables.unlearned(logs, self.record, self.columns)
        has_record = self.record.positions or self.tables.any_known
        self.unread = self._unread(logs, options.holds_out, files) if has_record else list(logs)

    def _unread(self, logs: Sequence[Log], holds_out: bool, files: contextlib.ExitStack) -> list[Log]:
        record, present = self.record, {one.stamp for one in logs if one.stamp}
        known = {stamp for stamp, match in record.by_stamp().items() if not match.position.foreign}
        unread, skipped, old, has_new_text = [], [], [], False
        pipe = next((one for one in logs if not one.rereadable), None)  # to open a later one might block the first
        for one in logs:
            one = self._rereadable_if_known(one, files) if one is pipe else one
            if one.name in self.tables.files:
                unread.append(one)
                has_new_text |= self.tables.is_new(one)
            elif one.stamp in known or record.has_dropped(one.stamp):
                skipped.append(one.name)
            elif one.stamp and record.is_too_old(one.stamp):
                old.append(one.name)
            elif (rest := self._rest_of(one, present)) is None:
                skipped.append(one.name)
            else:
                unread.append(rest[0])
                has_new_text |= rest[1]
        if holds_out and not has_new_text:  # a job that is run again would hold out the same rows
            skipped, unread = skipped + [one.name for one in unread], []
        self.any_known = bool(skipped or old or self.continued or self.tables.any_known)
        for one in unread:
            if one.start.line:
                log.info("the model has learned %s as far as line %d, and goes on from there", one.name, one.start.line)
        if skipped:
            log.info("the model has already learned %s, which %s skipped", *named(skipped))
        if old:
            log.warning("the model's record of files doesn't reach back to %s, which %s taken as learned", *named(old))
        return unread

    def _rest_of(self, one: Log, present: Container[Stamp]) -> tuple[Log, bool] | None:
        """The log from its first row that wasn't learned, and whether any of its text is new. None if no row is."""
        if one.in_memory or not one.rereadable:
            return one, True
        content, inode = Content(one), one.stamp.inode if one.stamp else -1
        matches = self.record.matches(content, inode, one.partition.checksum(self.columns), present)
        if not (match := next((match for match in matches if not match.position.foreign), None)):
            if self.record.has_dropped(one.stamp, content.head):
                return None
            if one.name != STDIN:
                self.record.note_if_changed(one.name)
            return one, True
        if not match.unread:
            if match.whole and one.stamp and match.position.stamp not in present:
                match.position.stamp = one.stamp
            return None
        self.continued[one.name], start = match.position, match.start(content)
        return replace(one, start=Place(content.origin + start.offset, start.line)), match.longer

    def _rereadable_if_known(self, pipe: Log, files: contextlib.ExitStack) -> Log:
        """A pipe that begins like a known file is copied, so that the rest can be compared too."""
        stream = files.enter_context(pipe.open())
        again = Log(pipe.name, functools.partial(Rest, stream, read_up_to(stream, HEAD_BYTES)))
        return rereadable(again, files) if self.record.knows_start(stream.excerpt.head) else again

    def scored(self, step: Step) -> None:
        batch, statuses = step.routed
        after = len(batch)  # the last row that was learned
        if self.shuffled or not after:
            return
        if batch.pending:
            after *= self.carries_over
        elif statuses[-1] not in self.statuses:
            learned = np.flatnonzero(np.isin(statuses, self.statuses))
            after = learned[-1] + 1 if len(learned) else 0
        if after:
            self.left.pop(batch.source, None)
        if (statuses[after:] != Status.REJECTED.value).any():
            self.left.setdefault(batch.source, int(batch.lines[after]))

    def enter(self, logs: Iterable[Log], ends: LastLines, schema: Schema) -> None:
        """Record the logs once they have been read, and before they are opened again."""
        self.columns = schema.columns
        for one in logs:
            if one.name in self.tables.files:
                self.tables.enter(one, self.left.get(one.name))
            elif one.fingerprint and one.name in ends and not one.in_memory:
                self._enter(one, one.fingerprint, *ends[one.name])
        self.record.trim()

    def _enter(self, one: Log, found: Fingerprint, last_line: int, ends_badly: bool) -> None:
        position = self.continued.get(one.name) or self.record.add(Position(found.start, path=path_checksum(one.name)))
        if position.start.first == found.start.first:
            self.record.set_start(position, max(position.start, found.start))
        position.marks = position.marks.merged(found.marks)
        position.partition, position.partly = one.partition.checksum(self.columns), one.name in self.left
        position.end, position.line = found.end, self.left.get(one.name, last_line + 1) - 1
        if ends_badly and not position.partly and found.last_line_end != found.end:  # the row may be half written
            position.end, position.line = found.last_line_end, last_line - 1
        position.stamp = one.stamp if one.stamp and not position.partly else Stamp(position.inode, 0, 0)

    def save(self) -> dict[str, Saved]:
        return {FILES: self.record.save()} | self.tables.record.save()


def named(names: Sequence[str]) -> tuple[str, str]:
    if len(names) == 1:
        return names[0], "is"
    return f"{counted(len(names), 'file')}, from {names[0]} to {names[-1]}", "are"
