"""Iceberg tables, read by pyiceberg from their folder, with no catalog."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import DataFile, FileFormat, ManifestEntryStatus
from pyiceberg.schema import Schema as IcebergSchema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, ManifestGroupPlanner
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.types import (
    DateType,
    IcebergType,
    ListType,
    MapType,
    PrimitiveType,
    StructType,
    TimestampType,
    TimestamptzType,
)
from pyiceberg.utils.datetime import days_to_date

from onlinectr.errors import DataError
from onlinectr.logs.lake.data_files import Bounds, FileOpener, TableFile
from onlinectr.logs.lake.table_folders import MARKERS, names_in
from onlinectr.logs.lake.versions import Commit, LakeTable, Version, location_in
from onlinectr.logs.sources.logs import read_errors

log = logging.getLogger(__name__)

FIELD_ID = b"PARQUET:field_id"
REMOVALS = "deleted-data-files", "added-delete-files"  # in a snapshot's summary


class InputFileAt(InputFile):
    def open(self, seekable: bool = True) -> Any:
        file = FileOpener(self.location)()
        if file.seekable() or not seekable:
            return file
        with file:
            return BytesIO(file.read())

    def __len__(self) -> int:
        with self.open() as file:
            return file.seek(0, os.SEEK_END)

    def exists(self) -> bool:
        return True  # the table's metadata says so


class FolderIO(FileIO):
    """Opens a table's files as any other log is opened, and in the folder that was named, if the table has moved."""

    def __init__(self, folder: str, written_at: str) -> None:
        super().__init__()
        self.folder, self.written_at = folder, written_at.rstrip("/")

    def path(self, location: str) -> str:
        return location.removeprefix(f"{self.written_at}/")

    def place(self, location: str) -> str:
        path = self.path(location)
        return location if path == location else location_in(self.folder, path)

    def new_input(self, location: str) -> InputFile:
        return InputFileAt(self.place(location))

    def new_output(self, location: str) -> Any:
        raise NotImplementedError("tables are only read")

    def delete(self, location: Any) -> None:
        raise NotImplementedError("tables are only read")


@dataclass(kw_only=True)
class IcebergFile(TableFile):
    scan: tuple[TableMetadata, FolderIO]
    task: FileScanTask

    def converted(self, stack: contextlib.ExitStack) -> Iterable[pa.RecordBatch] | None:
        """pyiceberg holds all of a file's rows in memory, so it reads only the files that need it."""
        metadata, io = self.scan
        is_plain = self.task.file.file_format == FileFormat.PARQUET and not self.task.delete_files
        if is_plain and is_as_declared(pq.read_schema(self.stored(stack)), self.columns, metadata):
            return None
        from pyiceberg.io.pyarrow import ArrowScan  # which takes as long to import as millions of rows take to learn

        return ArrowScan(metadata, io, metadata.schema(), AlwaysTrue()).to_record_batches([self.task])


def outline(kind: IcebergType) -> pa.DataType:
    """A type's fields, with their ids. Of the values' types only times matter here, since each file has its own."""
    if isinstance(kind, StructType):
        return pa.struct(
            [pa.field(own.name, outline(own.field_type), metadata={FIELD_ID: str(own.field_id)}) for own in kind.fields]
        )
    if isinstance(kind, ListType):
        return pa.list_(outline(kind.element_type))
    if isinstance(kind, MapType):
        return pa.map_(pa.string(), outline(kind.value_type))
    return pa.timestamp("us") if isinstance(kind, TimestampType | TimestamptzType) else pa.string()


def field_ids(kind: pa.DataType, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
    """Each named field's path and id, at any depth. The id is -1 in a file that has none."""
    if pa.types.is_struct(kind):
        for own in kind:
            yield (*path, own.name), int((own.metadata or {}).get(FIELD_ID, -1))
            yield from field_ids(own.type, (*path, own.name))
    elif pa.types.is_nested(kind):
        yield from field_ids(kind.item_type if pa.types.is_map(kind) else kind.value_type, path)


def is_as_declared(stored: pa.Schema, columns: pa.Schema, metadata: TableMetadata) -> bool:
    """Whether a file's columns have the table's names, and any that it lacks are empty."""
    own, declared = dict(field_ids(pa.struct(stored))), dict(field_ids(pa.struct(columns)))
    lacking = set(declared.values()) - set(own.values())
    keys = {key.source_id for spec in metadata.partition_specs for key in spec.fields}
    has_defaults = any(metadata.schema().find_field(column).initial_default is not None for column in lacking)
    return own.items() <= declared.items() and not lacking & keys and not has_defaults


class IcebergHistory(LakeTable):
    """`pinned` names the metadata file to read, in place of the latest."""

    def __init__(self, folder: str, pinned: str | None = None) -> None:
        super().__init__(folder)
        self.pinned = pinned
        self._names: set[str] = set()  # of the metadata files at the last look

    def refresh(self) -> None:
        with read_errors(self.name):
            names = [self.pinned] if self.pinned else names_in(f"{self.folder}/metadata")
            if (found := {name for name in names if re.fullmatch(MARKERS["Iceberg"].file, name)}) == self._names:
                return
            self.metadata = self._latest_metadata(found)
        self._names, self.id = found, str(self.metadata.table_uuid)
        self.io = FolderIO(self.folder, self.metadata.location)
        self.version = version_of(self.metadata.current_snapshot())

    def _load(self, name: str) -> TableMetadata:
        return FromInputFile.table_metadata(FolderIO(self.folder, ".").new_input(f"./metadata/{name}"))

    def _latest_metadata(self, names: set[str]) -> TableMetadata:
        """Only a catalog knows for sure, but each commit's file has the next number.

        The numbers of a table that was dropped and made again start anew, and a commit that lost a race leaves a
        second file with the winner's number. So each run of numbers is considered, and the newest wins.
        """
        by_number: dict[int, list[str]] = {}
        for name in sorted(names):
            by_number.setdefault(int(re.findall(r"\d+", name)[0]), []).append(name)
        ends = (number for number, own in by_number.items() if len(own) > len(by_number.get(number + 1, ())))
        rivals = [[self._load(name) for name in by_number[number]] for number in sorted(ends)[-8:]]
        newest = max((one for own in rivals for one in own), key=lambda one: one.last_updated_ms)
        same_number = next(own for own in rivals if any(one is newest for one in own))
        if sum(one.table_uuid == newest.table_uuid for one in same_number) == 1 or not newest.metadata_log:
            return newest
        log.warning(
            "%s has two latest metadata files, of which only its catalog knows the right one, so the version before "
            "them is read. To choose, name the metadata file in place of the folder",
            self.name,
        )
        return self._load(os.path.basename(newest.metadata_log[-1].metadata_file))

    def files_at(self, version: Version) -> list[TableFile]:
        if not version.snapshot:
            return []
        if not (snapshot := self.metadata.snapshot_by_id(int(version.snapshot))):
            raise self.expired(f"the snapshot {version.snapshot}")
        with read_errors(self.name):
            tasks = list(ManifestGroupPlanner(self.metadata, self.io).plan_files(snapshot.manifests(self.io)))
        return self._files(tasks[::-1])  # the newest manifest is listed first

    def commits_after(self, version: Version) -> list[Commit]:
        if version == self.version:
            return []
        commits, previous = [], None
        with read_errors(self.name):
            for snapshot in self._snapshots_after(version):
                commits.append(self._commit(snapshot, previous))
                previous = snapshot
        return commits

    def _snapshots_after(self, version: Version) -> list[Snapshot]:
        """The current snapshot's ancestors that the version doesn't share, as it might not after a rollback."""
        saved = self.metadata.snapshot_by_id(int(version.snapshot)) if version.snapshot else None
        known = {one.snapshot_id for one in ancestors_of(saved, self.metadata)}
        later: list[Snapshot] = []
        for snapshot in ancestors_of(self.metadata.current_snapshot(), self.metadata):
            if snapshot.snapshot_id in known:
                return later[::-1]
            later.append(snapshot)
        if later and not directly_follows(later[-1], version):
            raise self.expired(f"the snapshots that followed {version.snapshot or 'its creation'}")
        return later[::-1]

    def _commit(self, snapshot: Snapshot, previous: Snapshot | None) -> Commit:
        version, summary = version_of(snapshot), snapshot.summary
        if summary is None:
            raise DataError(f"{self.name}: the snapshot {version.snapshot} doesn't say whether it appends rows")
        if summary.operation == Operation.REPLACE:
            return Commit(version, [])
        if removes_rows(snapshot):
            return Commit(version, [], f"{summary.operation.value} in snapshot {version.snapshot}")
        if previous and removes_rows(previous) and not self._was_committed(previous, snapshot):
            return Commit(version, [])  # pyiceberg overwrites by a delete and an append in one transaction
        manifests = (one for one in snapshot.manifests(self.io) if one.added_snapshot_id == snapshot.snapshot_id)
        entries = (entry for manifest in manifests for entry in manifest.fetch_manifest_entry(self.io))
        added = (entry.data_file for entry in entries if entry.status == ManifestEntryStatus.ADDED)
        return Commit(version, self._files(map(FileScanTask, added)))

    def _was_committed(self, snapshot: Snapshot, child: Snapshot) -> bool:
        """Whether a metadata file was written between a snapshot and its child. True where that is no longer known."""
        entries = self.metadata.metadata_log
        while entries and entries[0].timestamp_ms > snapshot.timestamp_ms:  # each file lists only the latest 100
            if (oldest := os.path.basename(entries[0].metadata_file)) not in self._names:
                return True
            entries = [*self._load(oldest).metadata_log, *entries]
            if os.path.basename(entries[0].metadata_file) == oldest:
                return True
        return any(snapshot.timestamp_ms <= entry.timestamp_ms < child.timestamp_ms for entry in entries)

    def _files(self, tasks: Iterable[FileScanTask]) -> list[TableFile]:
        columns = pa.schema(list(outline(self.metadata.schema().as_struct())))
        without_history = self.metadata.model_copy(update={"snapshots": [], "snapshot_log": [], "metadata_log": []})
        return [
            IcebergFile(
                f"{self.name}/{self.io.path(task.file.file_path)}",
                FileOpener(self.io.place(task.file.file_path), task.file.file_size_in_bytes),
                rereadable=True,
                size=task.file.file_size_in_bytes,
                lake=self,
                path=self.io.path(task.file.file_path),
                columns=columns,
                bounds=functools.partial(bounds_of, task.file, self.metadata.schema()),
                scan=(without_history, self.io),
                task=task,
            )
            for task in tasks
        ]


def bounds_of(file: DataFile, schema: IcebergSchema, title: str) -> Bounds | None:
    column, sides = schema.find_field(title), (file.lower_bounds or {}, file.upper_bounds or {})
    if not isinstance(column.field_type, PrimitiveType) or not all(column.field_id in side for side in sides):
        return None
    values: list[Any] = [from_bytes(column.field_type, side[column.field_id]) for side in sides]
    return Bounds(*(map(days_to_date, values) if isinstance(column.field_type, DateType) else values))


def version_of(snapshot: Snapshot | None) -> Version:
    return Version(snapshot.sequence_number or 0, str(snapshot.snapshot_id)) if snapshot else Version()


def directly_follows(snapshot: Snapshot, version: Version) -> bool:
    """pyiceberg removes a snapshot's link to a parent that expires. The sequence numbers, if there are any, stay."""
    if snapshot.parent_snapshot_id:
        return str(snapshot.parent_snapshot_id) == version.snapshot
    return snapshot.sequence_number == version.number + 1 or not (snapshot.sequence_number or version.snapshot)


def removes_rows(snapshot: Snapshot) -> bool:
    summary = snapshot.summary
    if summary is None or summary.operation == Operation.REPLACE:
        return False
    return any(int(summary[count] or 0) for count in REMOVALS)
