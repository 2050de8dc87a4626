"""Delta tables. deltalake lists each version's files, and a commit is the difference between two such lists."""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from onlinectr.batch import Array
from onlinectr.errors import DataError
from onlinectr.logs.formats.blocks import rows_per_block
from onlinectr.logs.lake.data_files import Bounds, FileOpener, TableFile
from onlinectr.logs.lake.table_folders import names_in
from onlinectr.logs.lake.versions import Commit, LakeTable, Version, location_in
from onlinectr.logs.sources.logs import read_errors
from onlinectr.logs.sources.partitions import Partition
from onlinectr.support.wording import listed

READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType", "variantType-preview"),
}
COMPACTIONS = "OPTIMIZE", "REORG"
STORES = "file", "s3", "s3a", "gs", "az", "abfs", "abfss", "adl"  # the kinds of URL that deltalake can list
PHYSICAL_NAME = b"delta.columnMapping.physicalName"


@dataclass(kw_only=True)
class DeltaFile(TableFile):
    mapped: bool  # whether the file has its columns under their physical names
    deleted: Array  # a bit for each row, as far as the deletion vector goes

    def converted(self, stack: contextlib.ExitStack) -> Iterable[pa.RecordBatch] | None:
        if not (self.mapped or len(self.deleted)):
            return None
        return self._rows(pq.ParquetFile(self.stored(stack), pre_buffer=False, buffer_size=1 << 16))

    def _rows(self, parquet: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        kept = np.unpackbits(self.deleted, count=parquet.metadata.num_rows) == 0 if len(self.deleted) else None
        renamed = logical_type(pa.struct(parquet.schema_arrow), pa.struct(self.columns))
        before = 0
        for stored in parquet.iter_batches(rows_per_block(len(self.columns)), use_threads=False):
            batch = pa.RecordBatch.from_struct_array(stored.to_struct_array().view(renamed))
            yield batch if kept is None else batch.filter(kept[before : before + len(batch)])
            before += len(batch)


def stored_name(column: pa.Field) -> str:
    return (column.metadata or {}).get(PHYSICAL_NAME, column.name.encode()).decode()


def logical_type(stored: pa.DataType, declared: pa.DataType) -> pa.DataType:
    """A file's type, with the names that the table gives to its fields. A field that was dropped gets none."""
    if pa.types.is_struct(stored):
        columns = {stored_name(column): column for column in declared}
        pairs = ((own, columns.get(own.name, own.with_name(""))) for own in stored)
        return pa.struct([(column.name, logical_type(own.type, column.type)) for own, column in pairs])
    if pa.types.is_map(stored):
        return pa.map_(stored.key_type, logical_type(stored.item_type, declared.item_type))
    if pa.types.is_list(stored):
        return pa.list_(logical_type(stored.value_type, declared.value_type))
    return stored


class DeltaHistory(LakeTable):
    @functools.cached_property
    def _log_copy(self) -> tempfile.TemporaryDirectory[str] | None:
        """A local copy of the transaction log, for a URL that only fsspec can list."""
        scheme, is_url, _ = self.folder.partition("://")
        return tempfile.TemporaryDirectory() if is_url and scheme not in STORES else None

    @functools.cached_property
    def _latest(self) -> DeltaTable:
        return DeltaTable(self._log_copy.name if self._log_copy else self.folder)

    def refresh(self) -> None:
        with read_errors(self.name):
            if self._log_copy:
                self._copy_log(os.path.join(self._log_copy.name, "_delta_log"))
            self._latest.update_incremental()
            self.id, self.version = str(self._latest.metadata().id), Version(self._latest.version())

    def _copy_log(self, copy: str) -> None:
        os.makedirs(copy, exist_ok=True)
        for name in sorted(set(names_in(f"{self.folder}/_delta_log")) - set(os.listdir(copy))):
            if name[:1].isdigit():
                with FileOpener(f"{self.folder}/_delta_log/{name}")() as source:
                    content = source.read()
                with open(os.path.join(copy, name), "wb") as file:
                    file.write(content)

    def files_at(self, version: Version) -> list[TableFile]:
        with read_errors(self.name):
            table = self._at(version.number)
            return self._files(table, actions_of(table))

    def commits_after(self, version: Version) -> list[Commit]:
        if version == self.version:
            return []
        with read_errors(self.name):
            table = self._at(version.number)
            history = list(self._latest.history(self.version.number - version.number))[::-1]
            commits, before = [], actions_of(table)
            for entry, following in itertools.pairwise([*history, {}]):
                if is_append(entry) and is_append(following):  # listing the files once does for a run of appends
                    continue
                table.load_as_version(entry["version"])
                after = actions_of(table)
                commits.append(self._commit(table, entry.get("operation", "a change"), before, after))
                before = after
            return commits

    def _at(self, number: int) -> DeltaTable:
        try:
            return DeltaTable(self._latest.table_uri, version=number)
        except DeltaError as error:
            raise self.expired(f"version {number} ({str(error).splitlines()[0]})") from None

    def _commit(self, table: DeltaTable, operation: str, before: pa.Table, after: pa.Table) -> Commit:
        version = Version(table.version())
        added = after.filter(pc.invert(pc.is_in(after["path"], before["path"].combine_chunks())))
        removed_files = len(before) + len(added) - len(after)
        removed_rows = deleted_rows(after) - deleted_rows(added) - deleted_rows(before)
        if operation in COMPACTIONS:
            return Commit(version, [])
        if removed_files or removed_rows or operation == "RESTORE":
            return Commit(version, [], f"{operation} in version {version.number}")
        return Commit(version, self._files(table, added))

    def _files(self, table: DeltaTable, actions: pa.Table) -> list[TableFile]:
        if unknown := set(table.protocol().reader_features or ()) - READER_FEATURES:
            raise DataError(f"{self.name} uses the Delta feature {listed(sorted(unknown))}, which can't be read")
        schema, keys = pa.schema(self._latest.schema().to_arrow()), table.metadata().partition_columns
        columns = pa.schema([column for column in schema if column.name not in keys])
        mapped = self._latest.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        vectors = deletion_vectors(table) if deleted_rows(actions) else {}
        files: list[TableFile] = []
        actions = actions.take(pc.sort_indices(actions, [("modification_time", "ascending"), ("path", "ascending")]))
        described = [
            name for name in ("path", "size_bytes", "partition", "deletion_vector") if name in actions.schema.names
        ]
        for row, action in enumerate(actions.select(described).to_pylist()):
            path, values = unquote(action["path"]), action.get("partition") or {}
            location = path if "://" in path else location_in(self.folder, path)  # a shallow clone has absolute paths
            has_vector = bool(action.get("deletion_vector"))
            files.append(
                DeltaFile(
                    f"{self.name}/{path}",
                    FileOpener(location, action["size_bytes"]),
                    rereadable=True,
                    size=action["size_bytes"],
                    partition=Partition({key: cell_text(value) for key, value in values.items()}, tuple(values)),
                    lake=self,
                    path=path,
                    columns=columns,
                    bounds=functools.partial(bounds_of, actions, row, schema),
                    mapped=mapped,
                    deleted=vectors[path] if has_vector else np.empty(0, np.uint8),
                )
            )
        return files


def actions_of(table: DeltaTable) -> pa.Table:
    """A row for each file."""
    return pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()  # `pa.table` would import pandas


def bounds_of(actions: pa.Table, row: int, schema: pa.Schema, title: str) -> Bounds | None:
    """From a file's partition, or else its statistics."""

    def value_in(group: str, name: str) -> Any:
        value = actions[group][row].get(name) if group in actions.schema.names else None
        if value is None:
            return None
        return value.value if pa.types.is_timestamp(value.type) else value.as_py()  # which would import pandas

    if (key := value_in("partition", title)) is not None:
        return Bounds(key, key)
    name = stored_name(schema.field(title))
    return Bounds(value_in("min", name), value_in("max", name))


def deleted_rows(actions: pa.Table) -> int:
    """How many rows the deletion vectors of these files hide."""
    if "deletion_vector" not in actions.column_names:
        return 0
    return pc.sum(pc.struct_field(actions["deletion_vector"], "cardinality")).as_py() or 0


def deletion_vectors(table: DeltaTable) -> dict[str, Array]:
    """By each file's path within the table, a bit for each row that is set if the row is deleted."""
    root, vectors = unquote(table.table_uri).rstrip("/") + "/", {}
    for batch in map(pa.record_batch, table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            vectors[unquote(uri).removeprefix(root)] = np.packbits(~kept.values.to_numpy(zero_copy_only=False))
    return vectors


def is_append(entry: dict[str, Any]) -> bool:
    """Whether a commit's own description says that it only adds rows."""
    parameters = entry.get("operationParameters") or {}
    return "Append" in (parameters.get("mode"), parameters.get("outputMode"))


def cell_text(value: Any) -> str:
    """A partition's value, as it would be written in a column."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
