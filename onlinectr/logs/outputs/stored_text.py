"""The text that is stored with rows that wait on disk: only what the run's outputs will need."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch, Cells
from onlinectr.native.bytes import PADDING
from onlinectr.options.config import Config
from onlinectr.schema import Schema, normalise
from onlinectr.support.sampling import packed


def for_storage(batch: Batch, config: Config, schema: Schema) -> Batch:
    """The rows with every other cell empty, and with the text of bad rows only for `--rejects`."""
    if not config.bad_rows.rejects:
        faults = {row: fault._replace(text=b"") for row, fault in batch.faults.items()}
        batch = replace(batch, faults=faults)
    cells = batch.cells
    if cells is None:
        return batch
    needed = [is_needed(name, config, schema) for name in cells.names]
    return replace(batch, cells=only(cells, needed) if any(needed) else None)


def with_cells(batch: Batch, schema: Schema) -> Batch:
    """For a run that wants text: rows that began to wait in a run that kept none get empty cells."""
    if batch.cells:
        return batch
    names = tuple(schema.columns)
    bounds = np.zeros((len(batch), len(names)), np.int32)
    cells = Cells(names, tuple(map(schema.title, names)), np.zeros(PADDING, np.uint8), bounds, bounds)
    return replace(batch, cells=cells)


def is_needed(column: str, config: Config, schema: Schema) -> bool:
    reporting = config.reporting
    return bool(
        config.noise.noise_out
        or (reporting.predictions and column == schema.id)
        or ((reporting.by or reporting.report) and column in schema.features)
        or any(column in normalise(entry) for entry in reporting.by)
    )


def only(cells: Cells, needed: list[bool]) -> Cells:
    """A copy with the text of these columns, and no other bytes of the block that it came in."""
    emptied = replace(cells, ends=np.where(needed, cells.ends, cells.starts))
    return packed(emptied, cells.names)
