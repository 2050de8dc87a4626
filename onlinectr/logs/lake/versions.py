"""What Delta and Iceberg tables have in common: a series of versions, each of which is a set of data files."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from onlinectr.errors import DataError
from onlinectr.support.notes import stored
from onlinectr.support.wording import without_secrets

if TYPE_CHECKING:
    from onlinectr.logs.lake.data_files import TableFile

AFTER_EXPIRY = "Train a new model on the table, and keep its history for longer than the time between two runs"


@dataclass(frozen=True)
class Version:
    number: int = stored("number", 0)  # Delta's version, or Iceberg's sequence number
    snapshot: str = stored("snapshot", "")  # Iceberg's snapshot id; empty before the first snapshot


@dataclass(frozen=True)
class FileMerge:
    """Files that are read as one log, in the order of a column."""

    time: str = stored("time")
    files: tuple[str, ...] = stored("files")  # their keys


class Commit(NamedTuple):
    """A step from one version to a later one. A compaction has neither files nor a change."""

    version: Version
    appended: list["TableFile"]
    change: str = ""  # the operation, if it changed or deleted rows


def location_in(folder: str, path: str) -> str:
    """Where a table's file is. Of all the kinds of URL, only HTTP's has its path escaped."""
    return f"{folder}/{quote(path) if folder.startswith(('http://', 'https://')) else path}"


class LakeTable:
    """A table as of its last `refresh`."""

    id: str  # which stays when the table is moved
    version: Version

    def __init__(self, folder: str) -> None:
        self.name = without_secrets(folder)
        self.folder = folder if "://" in folder else os.path.abspath(folder)

    def refresh(self) -> None:
        """Take up the latest version."""
        raise NotImplementedError

    def files_at(self, version: Version) -> list["TableFile"]:
        """The files of one version, in the order in which they were written."""
        raise NotImplementedError

    def commits_after(self, version: Version) -> list[Commit]:
        """The steps from a version to the latest, the oldest first."""
        raise NotImplementedError

    def expired(self, what: str) -> DataError:
        return DataError(
            f"{self.name} no longer has {what}, so the rows that the model hasn't learned can't be told from the "
            f"others. {AFTER_EXPIRY}"
        )
