"""The rows that the head is trained on: a bounded sample, with as many clicks as non-clicks where the log allows.

Each row draws a number from its position, and stays while that is below its class's sampling rate. The rates fall as
the log grows. Rows older than `WINDOW` leave, so that an endless log is represented by its recent part.
"""

from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.model.features.lists import arrays_of
from onlinectr.native.jit import U64, kernel
from onlinectr.native.replay import Run
from onlinectr.schema import Schema

MAX_ROWS, MIN_ROWS = 2**16, 2**11
MAX_CELLS, MAX_ITEMS = 2**22, 2**20
LARGEST = 6e4  # of an input
WINDOW = 2**25  # rows
TIME, LABEL, WEIGHT, DRAW, RATE, POSITION, EPOCH = range(7)  # the columns of `facts`
KEPT, SEEN, CLICKED, UNCLICKED, CLICK_RATE, OTHER_RATE, EPOCH_START = range(7)  # the entries of `tally`


class Sample:
    """The first rows have their `inputs`. Those added since the epoch began are still waiting for them."""

    def __init__(self, schema: Schema, width: int) -> None:
        columns, numeric, items = len(schema.fields), len(schema.numeric), MAX_ITEMS * bool(schema.lists)
        capacity = min(max(MAX_CELLS // max(columns + numeric, 1), MIN_ROWS), MAX_ROWS)
        self.hashes, self.numbers = np.zeros((capacity, columns), np.uint32), np.zeros((capacity, numeric))
        self.facts, self.tally = np.zeros((capacity, EPOCH + 1)), np.zeros(EPOCH_START + 1)
        kinds = np.uint32, np.uint16, np.float32
        self.lists = np.zeros(capacity + 1, np.int64), *(np.zeros(items, kind) for kind in kinds)
        self.width = width
        self.blocks: list[Array] = []  # float32, rounded to the 16 bits that the model file keeps

    def __len__(self) -> int:
        return int(self.tally[KEPT])

    def __getitem__(self, fact: int) -> Array:
        return self.facts[: len(self), fact]

    @property
    def done(self) -> int:
        """How many rows have their inputs."""
        return sum(map(len, self.blocks))

    @property
    def inputs(self) -> Array:
        if len(self.blocks) != 1:
            self.blocks = [np.concatenate([np.empty((0, self.width), np.float32), *self.blocks])]
        return self.blocks[0]

    def add(self, batch: Batch, run: Run) -> Array:
        """Take the rows that are drawn, and return a mask of them."""
        rows, drawn = (
            (batch.hashes, batch.numbers, batch.times, batch.labels, batch.weights),
            np.empty(len(batch), bool),
        )
        run(draw, self.tally, (self.hashes, self.numbers, self.facts), self.lists, rows, arrays_of(batch), drawn)
        return drawn

    def add_inputs(self, inputs: Array) -> None:
        """Give the next rows their inputs."""
        if len(inputs):
            self.blocks.append(rounded(inputs.clip(-LARGEST, LARGEST, out=inputs)))
        if len(self.blocks) > 256:
            self.blocks = [self.inputs]

    def set_inputs(self, inputs: Array) -> None:
        self.blocks, self.width = [rounded(inputs)], inputs.shape[1]

    def batch(self, rows: slice) -> Batch:
        """Some of the rows, each with the weight of those that it stands for."""
        facts, (starts, *items) = self.facts[: len(self)][rows], self.lists
        labels, weights = facts[:, LABEL].astype(np.float32), (facts[:, WEIGHT] / facts[:, RATE]).astype(np.float32)
        hashes, numbers = self.hashes[: len(self)][rows], self.numbers[: len(self)][rows]
        lists = Lists(starts[: len(self) + 1], *items)[rows] if len(items[0]) else None
        return Batch("", np.zeros(len(facts), np.int64), hashes, numbers, labels, weights, facts[:, TIME].copy(), lists)

    def thin(self, growth: float) -> None:
        """Set the sampling rates so that the sample is nearly full when the log has grown by this factor."""
        seen, starts = self.tally[SEEN], self.lists[0][: len(self) + 1]
        coming = self.tally[[CLICKED, UNCLICKED]] * min(growth, WINDOW / seen) + 1
        room = 0.97 * min(len(self.facts), MAX_ITEMS * (len(self) + 1) / (starts[-1] + 1))
        rates = self.tally[[CLICK_RATE, OTHER_RATE]] = np.minimum(max(room / 2, room - coming.min()) / coming, 1)
        labels = self[LABEL]
        np.minimum(self[RATE], np.maximum(rates[0] * (labels > 0), rates[1] * (labels < 1)), out=self[RATE])
        kept = np.flatnonzero((self[DRAW] < self[RATE]) & (self[POSITION] > seen * growth - WINDOW))
        if len(kept) < len(self):
            lists = Lists(starts, *self.lists[1:])[kept]
            new: list[Array] = [self.hashes[kept], self.numbers[kept], self.facts[kept], *lists.arrays()]
            for array, own in zip(self.storage().values(), new, strict=True):
                array[: len(own)] = own
            self.tally[KEPT], self.blocks = len(kept), [self.inputs.take(kept, 0)]

    def storage(self) -> dict[str, Array]:
        names = "hashes", "numbers", "facts", "item_starts", "item_hashes", "item_columns", "item_values"
        return dict(zip(names, (self.hashes, self.numbers, self.facts, *self.lists), strict=True))

    def used(self) -> dict[str, Array]:
        sizes = [len(self)] * 3 + [len(self) + 1] + [self.lists[0][len(self)]] * 3
        return {name: array[:size].ravel() for (name, array), size in zip(self.storage().items(), sizes, strict=True)}

    def arrays(self) -> dict[str, Array]:
        return self.used() | {
            "tally": self.tally,
            "inputs": (self.inputs.ravel().view(np.uint32) >> 16).astype(np.uint16),
        }

    def restore(self, saved: Mapping[str, Array], width: int, lists: int) -> None:
        self.tally[:], starts = saved["tally"], saved["item_starts"]
        self.lists[0][: len(starts)] = starts
        for name, array in self.used().items():
            array[:] = saved[name].reshape(array.shape)
        self.set_inputs(np.left_shift(saved["inputs"], 16, dtype=np.uint32).view(np.float32).reshape(-1, width))
        ordered = starts[0] == 0 and (np.diff(starts) >= 0).all() and starts[-1] <= len(self.lists[1])
        if not (ordered and self.done <= len(self) <= len(self.facts)) or (saved["item_columns"] >= lists).any():
            raise ValueError("its sample of rows is out of range")
        if not np.isfinite(self.inputs).all():
            raise ValueError("its sample of rows has an input that is not a number")


def rounded(numbers: Array) -> Array:
    """Round float32 numbers to bfloat16, in place. numpy's own float16 takes ten times as long."""
    bits = numbers.view(np.uint32)
    bits += 0x8000
    bits &= 0xFFFF0000
    return numbers


@kernel
def draw(tally: Array, store: tuple, store_items: tuple, rows: tuple, items: tuple, drawn: Array) -> None:
    """Once the sample is full, no row is taken until it has been thinned."""
    hashes, numbers, times, labels, weights = rows
    starts, ends = items[0], store_items[0]
    kept, seen, clicked, unclicked = np.int64(tally[KEPT]), U64(tally[SEEN]), 0, 0
    for r in range(len(labels)):
        y, drawn[r] = labels[r], False
        if weights[r] == 0:
            continue
        seen, clicked, unclicked = seen + U64(1), clicked + (y > 0), unclicked + (y < 1)
        mixed = seen * U64(0x9E3779B97F4A7C15)
        number = np.int64((mixed ^ mixed >> U64(31)) * U64(0xC2B2AE3D27D4EB4F) >> U64(11)) * 2.0**-53
        rate = max(tally[CLICK_RATE] * (y > 0), tally[OTHER_RATE] * (y < 1))
        if number >= rate or kept == len(store[2]) or ends[kept] + starts[r + 1] - starts[r] > len(store_items[1]):
            continue
        for i in range(hashes.shape[1]):
            store[0][kept, i] = hashes[r, i]
        for i in range(numbers.shape[1]):
            store[1][kept, i] = numbers[r, i]
        facts = store[2][kept]
        facts[TIME], facts[LABEL], facts[WEIGHT], facts[DRAW], facts[RATE] = times[r], y, weights[r], number, rate
        facts[POSITION], facts[EPOCH], ends[kept + 1] = seen, tally[EPOCH_START], ends[kept] + starts[r + 1] - starts[r]
        for i in range(starts[r], starts[r + 1]):
            at = ends[kept] + i - starts[r]
            store_items[1][at], store_items[2][at], store_items[3][at] = items[1][i], items[2][i], items[3][i]
        kept, drawn[r] = kept + 1, True
    tally[KEPT], tally[SEEN] = kept, seen
    tally[CLICKED] += clicked
    tally[UNCLICKED] += unclicked
