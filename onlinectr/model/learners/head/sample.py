"""The rows that the head is trained on: a bounded sample, with as many clicks as non-clicks where the log allows.

Each row draws a random number from its position, and stays while that is below its class's sampling rate. The rates
fall as the log grows. Rows older than `WINDOW` leave, so that an endless log is represented by its recent part.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch, Lists, pick
from onlinectr.model.features.examples import Examples, row
from onlinectr.model.features.lists import arrays_of
from onlinectr.model.features.pipeline import Features
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.replay import Run
from onlinectr.schema import Schema
from onlinectr.support.cores import each
from onlinectr.support.records import as_numbers, record_type

MAX_ROWS, MIN_ROWS = 2**16, 2**11
MAX_CELLS, MAX_ITEMS = 2**22, 2**20
LARGEST = 6e4  # of an input
WINDOW = 2**25  # rows
FULLNESS = 0.97  # that the sampling rates aim for, so that chance seldom fills the sample early
NOT_DRAWN = -1
CHUNK = 4096  # rows whose inputs are worked on at a time
SKEW = 16  # columns added to a table that is filled downwards: a power of two would crowd its lines into one cache set

FACTS = record_type(
    np.float64,
    "time",
    "label",
    "weight",
    "draw",  # the row's random number
    "rate",  # the sampling rate that it is kept at
    "position",  # among the rows learned, from 1
    "epoch",  # the position at which its epoch began
    "learned_at",  # the clock's reading
    "level",  # the level shift at that moment
    "live_logit",  # what the lasting model then said of it
    "age",  # its age to the snapshot that scored it
)
TALLY = record_type(
    np.float64,
    "kept",  # the rows in the sample
    "seen",  # the rows in the log
    "clicked",  # those of them with a click
    "unclicked",  # and with a non-click
    "click_rate",  # the sampling rate of clicks
    "other_rate",  # and of non-clicks
    "epoch",  # the position at which the current epoch began
)


class RowStorage(NamedTuple):
    """Room for rows. The last four are the arrays of a `Lists`."""

    hashes: Array
    numbers: Array
    facts: Array
    item_starts: Array
    item_hashes: Array
    item_columns: Array
    item_values: Array

    def lists(self, rows: int) -> Lists:
        return Lists(self.item_starts[: rows + 1], self.item_hashes, self.item_columns, self.item_values)


class RowSample:
    """The first rows have their `inputs`. Those added since the epoch began are still waiting for them."""

    def __init__(self, schema: Schema, width: int) -> None:
        columns, numeric = len(schema.fields), len(schema.numeric)
        self.capacity = min(max(MAX_CELLS // max(columns + numeric, 1), MIN_ROWS), MAX_ROWS)
        self.storage = RowStorage(
            np.zeros((self.capacity, columns), np.uint32),
            np.zeros((self.capacity, numeric)),
            np.zeros(self.capacity, FACTS),
            *Lists.unfilled(self.capacity, MAX_ITEMS if schema.lists else 0).arrays(),
        )
        self.tally = np.zeros(1, TALLY)
        self.input_memory = np.empty(0, np.float32)
        self.clear_inputs(width)

    def __len__(self) -> int:
        return int(self.tally["kept"][0])

    @property
    def facts(self) -> Array:
        return self.storage.facts[: len(self)]

    @property
    def seen(self) -> float:
        return float(self.tally["seen"][0])

    @property
    def inputs(self) -> Array:
        """float32, rounded to the 16 bits that are saved."""
        return self.input_storage[: self.scored]

    def clear_inputs(self, width: int) -> None:
        size = self.capacity * width
        if size > len(self.input_memory):
            self.input_memory = np.empty(2 * size, np.float32)  # with room for crosses, which takes none until used
        self.input_storage = self.input_memory[:size].reshape(self.capacity, width)
        self.scored = 0  # how many rows have their inputs

    def add(self, batch: Batch, run: Run) -> Array:
        """Take the rows that are drawn. Returns each row's index in the sample, or NOT_DRAWN."""
        places = np.empty(len(batch), np.int64)
        rows = batch.hashes, batch.numbers, batch.times, batch.labels, batch.weights
        run(draw, self.tally, self.storage, rows, arrays_of(batch), places)
        return places

    def add_inputs(self, inputs: Array) -> None:
        """Give the next rows their inputs."""
        stored = self.input_storage[self.scored : self.scored + len(inputs)]
        inputs.clip(-LARGEST, LARGEST, out=stored)
        round_to_bfloat16(stored)
        self.scored += len(inputs)

    def set_inputs(self, inputs: Array) -> None:
        self.clear_inputs(inputs.shape[1])
        self.add_inputs(inputs)

    def start_epoch(self) -> None:
        self.tally["epoch"] = self.tally["seen"]

    def batch(self, rows: slice | Array = slice(None)) -> Batch:
        """Some of the rows, each with the weight of those that it stands for."""
        storage, facts = self.storage, pick(self.facts, rows)
        return Batch(
            source="",
            lines=np.zeros(len(facts), np.int64),
            hashes=pick(storage.hashes[: len(self)], rows),
            numbers=pick(storage.numbers[: len(self)], rows),
            labels=facts["label"].astype(np.float32),
            weights=(facts["weight"] / facts["rate"]).astype(np.float32),
            times=facts["time"].copy(),
            lists=storage.lists(len(self))[rows] if len(storage.item_hashes) else None,
        )

    def slots(self, features: Features, fields: Array, rows: Array) -> Array:
        """The slots of some fields that give each row one feature, in rising order of field: [fields, rows]."""
        slots = np.empty((len(fields), len(rows) + SKEW), np.uint32)

        def fill(start: int) -> None:
            chunk = slice(start, start + CHUNK)
            copy_single_slots(features.apply(self.batch(rows[chunk])), fields, slots, start)

        each(fill, range(0, len(rows), CHUNK))
        return slots[:, : len(rows)]

    def log_chances_of_missing(self) -> tuple[float, float]:
        """For one click and for one non-click of the log, the logarithm of the chance that its row is not here."""
        facts, tally = self.facts, self.tally[0]

        def log_chance(shares: Array, rate: float) -> float:
            weight_of_a_row = ((facts["weight"] * shares).sum() + 1e-30) / max(np.count_nonzero(shares), 1e-30)
            return math.log1p(-np.clip(rate, 1e-9, 1 - 1e-9)) / weight_of_a_row

        return log_chance(facts["label"], tally["click_rate"]), log_chance(1 - facts["label"], tally["other_rate"])

    def thin(self, growth: float) -> None:
        """Set the sampling rates so that the sample is nearly full when the log has grown by this factor."""
        tally, facts = self.tally[0], self.facts
        items_in_a_row = (self.storage.item_starts[len(self)] + 1) / (len(self) + 1)
        room = FULLNESS * min(self.capacity, MAX_ITEMS / items_in_a_row)
        class_sizes = np.array([tally["clicked"], tally["unclicked"]]) * min(growth, WINDOW / self.seen) + 1
        room_for_a_class = max(room / 2, room - class_sizes.min())
        tally["click_rate"], tally["other_rate"] = np.minimum(room_for_a_class / class_sizes, 1)

        rates = np.maximum(tally["click_rate"] * (facts["label"] > 0), tally["other_rate"] * (facts["label"] < 1))
        facts["rate"] = np.minimum(facts["rate"], rates)
        is_recent = facts["position"] > self.seen * growth - WINDOW
        kept = np.flatnonzero((facts["draw"] < facts["rate"]) & is_recent)
        if len(kept) < len(self):
            self.keep_only(kept)

    def keep_only(self, rows: Array) -> None:
        storage = self.storage
        kept = [array.take(rows, 0) for array in (storage.hashes, storage.numbers, storage.facts)]
        kept += storage.lists(len(self))[rows].arrays()
        for array, own in zip(storage, kept, strict=True):
            array[: len(own)] = own
        for start in range(0, len(rows), CHUNK):  # in place, since fresh memory is slow
            chunk = rows[start : start + CHUNK]
            self.input_storage[start : start + len(chunk)] = self.input_storage.take(chunk, 0)
        self.tally["kept"] = self.scored = len(rows)

    def used(self) -> dict[str, Array]:
        """The parts of the storage that hold rows, as flat arrays of numbers."""
        rows = len(self)
        items = self.storage.item_starts[rows]
        sizes = RowStorage(rows, rows, rows, rows + 1, items, items, items)  # type: ignore[arg-type]
        arrays = self.storage._replace(facts=as_numbers(self.storage.facts))
        return {name: array[:size].ravel() for name, array, size in zip(arrays._fields, arrays, sizes, strict=True)}

    def arrays(self) -> dict[str, Array]:
        high_bits = (self.inputs.ravel().view(np.uint32) >> 16).astype(np.uint16)
        return self.used() | {"tally": as_numbers(self.tally).ravel(), "inputs": high_bits}

    def restore(self, saved: Mapping[str, Array], width: int, lists: int) -> None:
        """`lists` is how many columns of lists the schema has."""
        as_numbers(self.tally)[:] = saved["tally"]
        starts = saved["item_starts"]
        self.storage.item_starts[: len(starts)] = starts
        for name, array in self.used().items():
            array[:] = saved[name].reshape(array.shape)
        inputs = np.left_shift(saved["inputs"], 16, dtype=np.uint32).view(np.float32).reshape(-1, width)
        if not np.isfinite(inputs).all():
            raise ValueError("its sample of rows has an input that is not a number")
        self.set_inputs(inputs)
        rows_fit = self.scored <= len(self) <= self.capacity
        items_fit = starts[0] == 0 and (np.diff(starts) >= 0).all() and starts[-1] <= len(self.storage.item_hashes)
        if not (rows_fit and items_fit and (saved["item_columns"] < lists).all()):
            raise ValueError("its sample of rows is out of range")


def round_to_bfloat16(numbers: Array) -> None:
    """Round float32 numbers in place. numpy's own float16 takes ten times as long."""
    bits = numbers.view(np.uint32)
    bits += 0x8000
    bits &= 0xFFFF0000


@inline
def random_number(position: int) -> float:
    """From 0 up to 1, and always the same for one position."""
    mixed = U64(position) * U64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> U64(31)) * U64(0xC2B2AE3D27D4EB4F)
    return np.int64(mixed >> U64(11)) * 2.0**-53


@inline
def copy_items(items: tuple, r: int, storage: RowStorage, at: int) -> None:
    starts, hashes, columns, values = items
    end = storage.item_starts[at]
    for i in range(starts[r], starts[r + 1]):
        storage.item_hashes[end] = hashes[i]
        storage.item_columns[end] = columns[i]
        storage.item_values[end] = values[i]
        end += 1
    storage.item_starts[at + 1] = end


@kernel
def draw(tallies: Array, storage: RowStorage, rows: tuple, items: tuple, places: Array) -> None:
    """Once the sample is full, no row is taken until it has been thinned."""
    hashes, numbers, times, labels, weights = rows
    item_starts, tally = items[0], tallies[0]
    kept, seen = np.int64(tally.kept), np.int64(tally.seen)
    clicked = unclicked = 0
    greatest_rate = max(tally.click_rate, tally.other_rate)
    for r in range(len(labels)):
        places[r] = NOT_DRAWN
        if weights[r] == 0:
            continue
        label = labels[r]
        seen += 1
        clicked += label > 0
        unclicked += label < 1
        number = random_number(seen)
        if number >= greatest_rate:  # a branch that is easier to predict than the next
            continue
        rate = max(tally.click_rate * (label > 0), tally.other_rate * (label < 1))
        if number >= rate or kept == len(storage.facts):
            continue
        if storage.item_starts[kept] + item_starts[r + 1] - item_starts[r] > len(storage.item_hashes):
            continue
        for i in range(hashes.shape[1]):
            storage.hashes[kept, i] = hashes[r, i]
        for i in range(numbers.shape[1]):
            storage.numbers[kept, i] = numbers[r, i]
        copy_items(items, r, storage, kept)
        facts = storage.facts[kept]
        facts.time = times[r]
        facts.label = label
        facts.weight = weights[r]
        facts.draw = number
        facts.rate = rate
        facts.position = seen
        facts.epoch = tally.epoch
        facts.age = 0
        places[r] = kept
        kept += 1
    tally.kept = kept
    tally.seen = seen
    tally.clicked += clicked
    tally.unclicked += unclicked


@kernel
def copy_single_slots(examples: Examples, wanted: Array, out: Array, first_row: int) -> None:
    for r in range(len(examples.sizes)):
        slots, _, fields = row(examples, r)
        found = 0
        for j in range(len(slots)):
            if found < len(wanted) and fields[j] == wanted[found]:
                out[found, first_row + r] = slots[j]
                found += 1
