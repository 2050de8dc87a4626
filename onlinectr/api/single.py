"""One dict at a time.

To open a log of one row costs far more than the row does. Here each thread has its room made once, and one call of
compiled code finds the cells.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinectr.api.data import Row
from onlinectr.api.online import OnlineModel
from onlinectr.api.spelling import quick_json
from onlinectr.batch import Array, Batch, Cells, Place
from onlinectr.encoding.encoder import encode
from onlinectr.formats.base import Located
from onlinectr.formats.blocks import LF, ROOM
from onlinectr.formats.jsonwalk import VALUE, place_values, walk_object
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import I64, U64, kernel
from onlinectr.native.replay import Recording, bound
from onlinectr.reading.memory import checked
from onlinectr.reading.plan import EncodingPlan

LONGEST = 1 << 16  # bytes of JSON; a longer row goes the general way
MOST_SHAPES = 1000  # sets of keys that are checked for misspellings


Use = Callable[[], float]  # scores or learns the row that was last located


class SingleRow(threading.local):
    """Handles one dict in per-thread buffers. Unusual rows fall back to `general`, which gives any warning."""

    def __init__(
        self,
        plan: EncodingPlan,
        prepare: Callable[[EncodingPlan, Located], Use],
        general: Callable[[Row], float],
        shapes: set[int],
    ) -> None:
        self.general, self.shapes = general, shapes
        format: Any = plan.format
        data, values = np.zeros(ROOM * (LONGEST + PADDING), np.uint8), np.zeros(LONGEST // 2, VALUE)
        starts, ends = np.zeros((2, 1, len(format.names)), np.int32)
        features = np.array([format.names.index(name) for name in plan.schema.features])
        self.text = data.data
        self.locate = bound(
            locate_row, data, format.keys, starts, ends, values, features, size := np.zeros(1, np.int64)
        )
        self.size = size.data
        cells = Cells(format.names, format.titles, data, starts, ends)
        self.use = prepare(plan, Located(cells, np.ones(1, np.int64), Place(), lambda _: b""))

    def take(self, row: Row) -> float:
        try:
            text = quick_json(row)
        except TypeError:
            return self.general(row)
        if (size := len(text)) >= LONGEST:
            return self.general(row)
        self.text[:size], self.size[0] = text, size
        shape = self.locate()
        if shape and (shape in self.shapes or len(self.shapes) >= MOST_SHAPES):
            return self.use()
        probability = self.general(row)
        self.shapes.add(shape)
        return probability


def as_batch(step: Callable[[list[Batch]], list[Array]], plan: EncodingPlan, located: Located) -> Use:
    return lambda: float(step([checked(plan.batch(located))])[0][0])


def predicting(online: OnlineModel, plan: EncodingPlan, located: Located) -> Use:
    """Where one kernel encodes the row, the model's calls are recorded once and then replayed."""
    model, cells, batched = online.model, located.cells, as_batch(online.predict, plan, located)
    if plan.time_format.format or plan.schema.serve_as or plan.schema.lists or model.schema.masked:
        return batched
    out = plan.allocate(1)
    flawed = bound(encode, plan.recipe, cells.data, cells.starts, cells.ends, out)

    @functools.lru_cache(1)
    def recorded(revision: int) -> tuple[Callable[[], None], memoryview]:
        scores = model.predict(Batch("", located.lines, *out[:5]), recording := Recording())
        return recording.replay, scores.probabilities.data

    def use() -> float:
        out.times[0] = math.nan
        if flawed():
            return batched()
        replay, probabilities = recorded(model.revision)
        replay()
        return probabilities[0]

    return use


@kernel
def locate_row(data: Array, keys: Array, starts: Array, ends: Array, values: Array, features: Array, at: Array) -> U64:
    """A digest of which keys are unknown or absent. It is 0 for what is no object, or has no feature."""
    size = at[0]
    data[size] = LF
    _, count = walk_object(data, I64(0), keys, values)
    digest, present = place_values(data, values[:count], starts[0], ends[0], size + 1)[0], False
    for column in features:
        digest = digest * U64(0x9E3779B97F4A7C15) + U64(ends[0, column] == 0)
        present |= ends[0, column] != 0
    return digest | U64(1 << 62) if present else U64(0)
