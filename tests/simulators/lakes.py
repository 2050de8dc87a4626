"""Writes simulated impressions to Delta and Iceberg tables, with the formats' own libraries."""

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import StringType

START = 1_700_000_000


def impressions(start, stop):
    """A row for each second. Every fifth is a click."""
    ids = np.arange(start, stop)
    return pa.table(
        {
            "id": ids,
            "ts": pa.array((START + ids) * 10**6, pa.timestamp("us", "UTC")),
            "site": [f"s {row % 2}/%" for row in ids],
            "ad": [f"a{row * 7919 % 13}" for row in ids],
            "click": (ids % 5 == 0).astype(np.int64),
        }
    )


class DeltaWriter:
    def __init__(self, folder, partitioned=False, configuration=None):
        self.path = str(folder / "log")
        DeltaTable.create(
            self.path, impressions(0, 1).schema, partition_by=["site"] * partitioned, configuration=configuration
        )
        self.extra = False

    def widened(self, rows):
        return rows.append_column("extra", pa.array(["new"] * len(rows))) if self.extra else rows

    def append(self, rows):
        write_deltalake(self.path, self.widened(rows), mode="append", schema_mode="merge" if self.extra else None)

    def compact(self):
        DeltaTable(self.path).optimize.compact()

    def delete(self, where):
        DeltaTable(self.path).delete(where)

    def overwrite(self, rows, where):
        write_deltalake(self.path, self.widened(rows), mode="overwrite", predicate=where)

    def add_column(self):
        self.extra = True

    def expire(self):
        """Keep only the latest version."""
        table = DeltaTable(self.path)
        table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        table.create_checkpoint()
        table.cleanup_metadata()

    def rows(self):
        return pa.table(DeltaTable(self.path).scan())


class IcebergWriter(DeltaWriter):
    def __init__(self, folder, partitioned=False, configuration=None):
        self.catalog = InMemoryCatalog("lake", warehouse=f"file://{folder}")
        self.catalog.create_namespace("ads")
        self.path, self.extra = str(folder / "log"), False
        schema = impressions(0, 1).schema
        self.table = self.catalog.create_table("ads.log", schema, f"file://{self.path}", properties=configuration or {})
        if partitioned:
            self.table.update_spec().add_identity("site").commit()

    def append(self, rows):
        self.table.append(self.widened(rows))

    def compact(self):
        """pyiceberg has no call for this, so an overwrite is committed as the `replace` that Spark would write."""
        with self.table.transaction() as transaction:
            with transaction.update_snapshot().overwrite() as rewrite:
                for task in self.table.scan().plan_files():
                    rewrite.delete_data_file(task.file)
                for file in _dataframe_to_data_files(self.table.metadata, self.rows(), self.table.io):
                    rewrite.append_data_file(file)
            object.__setattr__(transaction._updates[0].snapshot.summary, "operation", Operation.REPLACE)

    def delete(self, where):
        self.table.delete(where)

    def overwrite(self, rows, where):
        self.table.overwrite(self.widened(rows), where)

    def add_column(self):
        self.table.update_schema().add_column("extra", StringType()).commit()
        self.extra = True

    def expire(self):
        self.table.maintenance.expire_snapshots().by_ids(
            [one.snapshot_id for one in self.table.snapshots()[:-1]]
        ).commit()

    def rows(self):
        return self.table.scan().to_arrow()


WRITERS = {"delta": DeltaWriter, "iceberg": IcebergWriter}


def changes(writer, size):
    """Put a table through a month's changes, yielding after each how many rows have been appended in all."""
    for part in range(3):
        writer.append(impressions(part * size, (part + 1) * size))
        yield (part + 1) * size
    writer.compact()
    yield 3 * size
    writer.append(impressions(3 * size, 4 * size))
    yield 4 * size
    writer.delete(f"id < {size // 2}")
    yield 4 * size
    writer.overwrite(impressions(3 * size, 4 * size - 7), f"id >= {3 * size}")
    yield 4 * size
    writer.add_column()
    writer.append(impressions(4 * size, 5 * size))
    yield 5 * size
