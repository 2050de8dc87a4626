"""The record of how far a model has learned each table. `--resume` and `--follow` share it."""

import os
from collections.abc import Container

from onlinectr.logs.lake.backlog import ALL_ROWS, Backlog, TablePosition
from onlinectr.logs.lake.versions import LakeTable
from onlinectr.logs.sources.content import Content
from onlinectr.logs.sources.partitions import Partition
from onlinectr.logs.sources.record import FileRecord
from onlinectr.support.notes import from_json, restoring, to_json
from onlinectr.support.saved import Saved, SavedComponents

TABLES = "tables"  # its name among a model's saved components


class TableRecord:
    """Positions by the tables' ids, so that a table may be moved, or named by another URL."""

    def __init__(self, saved: SavedComponents, name: str = TABLES) -> None:
        self.name = name
        with restoring("the model's record of tables"):
            self.positions: dict[str, TablePosition] = from_json(dict[str, TablePosition], saved.take(name).values)

    def backlog(self, table: LakeTable, time: str | None, files: FileRecord, columns: Container[str]) -> Backlog:
        """A table's unlearned rows. Of a table that is new to it, the model may have learned `files` as plain ones."""
        position = self.positions.get(table.id) or TablePosition(table.version, rows=known_rows(table, files, columns))
        backlog = Backlog(table, position, time)
        self.positions[table.id] = backlog.position
        return backlog

    def save(self) -> dict[str, Saved]:
        return {self.name: Saved(to_json(self.positions))} if self.positions else {}


def known_rows(table: LakeTable, record: FileRecord, columns: Container[str]) -> dict[str, int]:
    """By file, how many rows the record of files has."""
    rows = {}
    for file in table.files_at(table.version) if record.positions else ():
        partition = Partition.of(os.path.abspath(file.name)).checksum(columns)
        for match in record.matches(Content(file), -1, partition):
            if not match.position.foreign:
                rows[file.key] = match.position.line if match.unread else ALL_ROWS
                break
    return rows
