"""A plain `fit` and the record of tables: a resumed model reads only what has been appended since it last did."""

import itertools
import logging
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from onlinectr.logs.lake.backlog import ALL_ROWS, Backlog
from onlinectr.logs.lake.table_record import TableRecord
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.record import FileRecord
from onlinectr.support.saved import SavedComponents
from onlinectr.support.wording import counted

if TYPE_CHECKING:
    from onlinectr.logs.lake.data_files import TableFile

log = logging.getLogger(__name__)


class LearnedTables:
    def __init__(self, saved: SavedComponents, time: str | None) -> None:
        self.record, self.time = TableRecord(saved), time
        self.backlogs: dict[str, Backlog] = {}  # by the tables' ids
        self.files: dict[str, TableFile] = {}  # those that this run reads, by name
        self.any_known = False

    def unlearned(self, logs: Sequence[Log], plain_files: FileRecord, columns: Container[str]) -> list[Log]:
        """The logs, with each table's current files replaced by those that have rows to learn."""
        unlearned: list[Log] = []
        for table, own in itertools.groupby(logs, lambda one: getattr(one, "lake", None)):
            if table is None:
                unlearned += own
            elif table.id in self.backlogs:
                log.warning(
                    "%s is the same table as %s, and is skipped", table.name, self.backlogs[table.id].table.name
                )
            else:
                is_known = table.id in self.record.positions
                backlog = self.backlogs[table.id] = self.record.backlog(table, self.time, plain_files, columns)
                is_known |= bool(backlog.position.rows)
                files = backlog.new_files()
                if is_known:
                    log.info("the model has learned %s before, and %s", table.name, left_to_learn(len(files)))
                self.any_known |= is_known
                self.files |= {file.name: file for file in files}
                unlearned += files
        return unlearned

    def is_new(self, one: Log) -> bool:
        """Whether no earlier run has read the file, not even to hold it out."""
        file = self.files[one.name]
        return file.key not in self.backlogs[file.lake.id].position.rows

    def enter(self, one: Log, first_left: int | None) -> None:
        """Record a file that has been read, with the first of its rows that wasn't learned."""
        file = self.files[one.name]
        self.backlogs[file.lake.id].advance(file, ALL_ROWS if first_left is None else first_left - 1)


def left_to_learn(files: int) -> str:
    return f"goes on with {counted(files, 'file')}" if files else "no row has been appended since"
