"""The rows of a table that a model hasn't learned, in time order, and the position that a checkpoint stores."""

import copy
import datetime
import logging
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from onlinectr.batch import Place
from onlinectr.logs.lake.versions import Commit, FileMerge, LakeTable, Version
from onlinectr.options.column_names import TIME_LIKE, TIMES, find_names
from onlinectr.schema import normalise
from onlinectr.support.notes import stored
from onlinectr.support.wording import counted

if TYPE_CHECKING:
    from onlinectr.logs.lake.data_files import TableFile

log = logging.getLogger(__name__)

ALL_ROWS = -1
LEAST_TIME = 10_000_000  # as a number: YYYYMMDD, YYMMDDHH and epoch times are above it, and hours of the day are not
SORTABLE_TIME = re.compile(r"\d{4}\D\d\d.*|\d{8,}")


@dataclass
class TablePosition:
    """How far a table has been learned: all of `version`, unless that is the first one and is `unfinished`."""

    version: Version = stored("version")
    unfinished: bool = stored("unfinished", True)
    rows: dict[str, int] = stored("rows", dict)  # by file, for those that have been begun beyond that, or ALL_ROWS
    merges: dict[str, FileMerge] = stored("merges", dict)  # what those keys of `rows` stand for that are no one file


class Backlog:
    """Lists what there is to learn, and keeps `position` up to date as the caller reports its progress."""

    def __init__(self, table: LakeTable, position: TablePosition | None, time: str | None) -> None:
        self.table, self.time = table, time
        self.position = copy.deepcopy(position) if position else TablePosition(table.version)
        self._listed = self.position.version
        self._commits: deque[Commit] = deque()  # those that aren't wholly learned
        self._checked = 0  # files of the oldest commit that are known to be learned
        self._began = False
        self.advances = 0

    def new_files(self) -> list["TableFile"]:
        """The files that earlier calls haven't given, each starting at its first row that wasn't learned."""
        table, rows = self.table, self.position.rows
        commits = table.commits_after(self._listed)
        if self.position.unfinished and not self._began:
            commits.insert(0, Commit(self._listed, table.files_at(self._listed)))
        files = [file for commit in commits for file in commit.appended if rows.get(file.key) != ALL_ROWS]
        if not self._began:
            files = with_merges(files, self.position.merges.values())
        self._warn_of([commit.change for commit in commits if commit.change])
        self._commits += commits
        self._listed, self._began = commits[-1].version if commits else self._listed, True
        self._move_on()
        starts = (Place(*[rows.get(file.key, 0)] * 2) for file in files)
        return by_time([replace(file, start=start) for file, start in zip(files, starts, strict=True)], self.time)

    def advance(self, file: "TableFile", rows: int) -> None:
        """Record that a file's first rows have been learned, or ALL_ROWS."""
        position = self.position
        position.rows[file.key] = rows
        if file.merge:
            position.merges[file.key] = file.merge
        if file.merge and rows == ALL_ROWS:
            del position.rows[file.key], position.merges[file.key]
            position.rows.update(dict.fromkeys(file.merge.files, ALL_ROWS))
        self.advances += 1
        self._move_on()

    def _move_on(self) -> None:
        """Move the position's version past the commits that are wholly learned."""
        position = self.position
        while self._commits:
            version, files, _ = self._commits[0]
            while self._checked < len(files):
                if position.rows.get(files[self._checked].key) != ALL_ROWS:
                    return
                self._checked += 1
            for file in files:
                del position.rows[file.key]
            position.version, position.unfinished, self._checked = version, False, 0
            self._commits.popleft()

    def _warn_of(self, changes: list[str]) -> None:
        if changes:
            log.warning(
                "%s has had rows changed or deleted (%s). Only appended rows are learned, so any rows that this wrote "
                "are left out, and those that it removed stay learned",
                self.table.name,
                changes[0] + f", and {counted(len(changes) - 1, 'later commit')}" * (len(changes) > 1),
            )


def with_merges(files: Sequence["TableFile"], merges: Iterable[FileMerge]) -> list["TableFile"]:
    """The files, merged again as they were by the run that began them."""
    from onlinectr.logs.lake.merged_files import MergedFiles  # which needs pyarrow

    alone = {file.key: file for file in files}
    merged = [MergedFiles.of([alone.pop(key) for key in merge.files], merge.time) for merge in merges]
    return [*merged, *alone.values()]


def by_time(files: Sequence["TableFile"], stated: str | None = None) -> list["TableFile"]:
    """The files by their earliest times, if the table's statistics or partitions have one for each."""
    from onlinectr.logs.lake.merged_files import merged_where_overlapping  # which needs pyarrow

    titles = {normalise(title): title for file in files[:1] for title in (*file.columns.names, *file.partition.values)}
    guesses = find_names(TIMES, titles) + sorted(filter(TIME_LIKE.fullmatch, titles))
    for name in filter(titles.get, [normalise(stated or ""), *guesses]):
        bounds: list[Any] = [file.bounds(titles[name]) for file in files]
        if all(one and all(is_time(value, name == normalise(stated or "")) for value in one) for one in bounds):
            order = sorted(range(len(files)), key=lambda at: (bounds[at], files[at].partition.seconds))
            return merged_where_overlapping([files[at] for at in order], titles[name])
    return sorted(files, key=lambda file: (file.partition.date or "", file.partition.seconds))


def is_time(value: Any, stated: bool) -> bool:
    """Whether a value is a time of a kind that sorts in time order."""
    if isinstance(value, str):
        return bool(SORTABLE_TIME.fullmatch(value))
    if isinstance(value, int | float):
        return stated or value >= LEAST_TIME
    return isinstance(value, datetime.date)
