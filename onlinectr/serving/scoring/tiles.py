"""Buffers for a fixed number of a request's rows, with the calls that encode them recorded once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onlinectr.batch import Array, Batch, Cells
from onlinectr.errors import DataError
from onlinectr.logs.encoding.list_cells import most_items
from onlinectr.logs.reading.encoding_plan import EncodingPlan
from onlinectr.logs.reading.extra_columns import default_cells, fill_defaults
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.model import Model
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Recording, bound
from onlinectr.serving.scoring.batches import PreparedBatch
from onlinectr.serving.scoring.context import for_present, inherit
from onlinectr.serving.scoring.exploring import own_variance
from onlinectr.serving.scoring.requests import Request, place_rows, row_name


class Tile(PreparedBatch):
    """Takes a request's context or, given the tile that does, its next `rows` candidates."""

    def __init__(
        self, model: Model, plan: EncodingPlan, request: Request, rows: int, room: int, context: "Tile | None" = None
    ) -> None:
        self.plan, self.rows = plan, rows
        starts, ends = np.zeros((2, rows, len(plan.format.names)), np.int32)
        self.cells = Cells(plan.format.names, plan.format.titles, request.data, starts, ends)
        self.present = np.zeros((rows + 1, starts.shape[1]), bool)
        run = Recording()
        run(place_rows, *request.arrays, starts, ends, self.present)
        for owner, keys in plan.quantities.items():
            run(request.move_quantities, starts, ends, self.present, owner, keys)
        if plan.defaults:
            table = default_cells(plan.format.names, plan.defaults, request.EXTRA)[1]
            run(fill_defaults, request.data, starts, ends, table)
        if len(plan.lists):
            run(require_room, bound(most_items, starts, ends, plan.lists), room)
        encoder = for_present(plan, self.present, run) if context else plan
        self.encoded, lists, self.list_errors = encoder.encode(self.cells, run, room)
        self.first_error = run.result_of(first_error, self.encoded.errors, self.list_errors)
        batch = Batch(plan.format.source, np.ones(rows, np.int64), *self.encoded[:5], lists)
        fingerprints = self.encoded.fingerprints if plan.fingerprinted else None
        batch = replace(batch, arrangement=plan.schema.arrangement, fingerprints=fingerprints)
        super().__init__(model, inherit(batch, context.batch, plan, self.present, run) if context else batch, room)
        self.encoding = run.replay
        self.explored_revision = -1  # of the model, when `own_variance` was recorded

    def encode(self, number: int = 0) -> None:
        """Take the request's next rows. The first is the candidate with this number, or else the context."""
        self.encoding()
        row = self.first_error[0]
        if row >= 0:
            reason = self.plan.errors(self.cells, self.encoded, self.list_errors)[row]
            raise DataError(f"{row_name(number + row)}: {reason}")

    def own_variance(self) -> Array:
        """The part of each row's variance that comes from the columns that these rows have keys for."""
        if self.explored_revision != self.model.revision:
            self.explored_revision = self.model.revision
            self.exploring = Recording()
            present = self.present[-1]
            self.variance = own_variance(self.model, self.batch, self.cells.names, present, self.exploring, self.room)
        self.exploring.replay()
        return self.variance


def require_room(items: Callable[[], tuple[int, int]], room: int) -> None:
    if items()[1] > room:
        raise RowTooLong


@kernel
def first_error(errors: Array, list_errors: Array) -> int:
    for r in range(len(errors)):
        if errors[r] >= 0 or list_errors[r]:
            return r
    return -1
