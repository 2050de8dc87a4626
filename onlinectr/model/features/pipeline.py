"""Runs the feature transforms over a batch, and lays out their features for the learners."""

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.clock import Clock, Timing
from onlinectr.model.features.counts import Counts
from onlinectr.model.features.crosses import Cross, Crosses, stated_crosses
from onlinectr.model.features.decay import Decay
from onlinectr.model.features.examples import Examples, padded, ragged_layout
from onlinectr.model.features.lists import ListItems
from onlinectr.model.features.prior import PriorLogit
from onlinectr.model.features.scaling import Scaled
from onlinectr.model.features.transform import Columns, Draft, ModelField, Transform, time_column
from onlinectr.model.features.weekday import Weekday
from onlinectr.model.features.weight_scale import WeightScale
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, copy_masked, prefetch
from onlinectr.options.learning import Learning, span
from onlinectr.schema import Schema

# In field order, which saved models depend on. Those with `hashes` must come first, and multi-valued ones last.
TRANSFORMS = (
    Columns,
    Weekday,
    Counts,
    Scaled,
    functools.partial(stated_crosses, with_lists=False),
    ListItems,
    functools.partial(stated_crosses, with_lists=True),
)


class RowTooLong(Exception):
    """A row has more features than a recording has room for."""


class Origin(NamedTuple):
    """What stays fixed for a model's life, even when its columns change. The default is for a new model."""

    fields: int | None = None  # the initial number of fields, which sets learning rates and the shapes of tables
    serials: tuple[int, ...] = ()  # a stable id for each field that it has now
    own_linear: bool = False  # whether each factorised learner has a linear one: see `factorisation/own_linear.py`
    ftrl_rates: int = 1  # how many learning rates FTRL runs that suit the number of fields; with 0, that of --alpha

    def array(self) -> Array:
        return np.array([self.own_linear, self.ftrl_rates, self.fields, *self.serials], np.int64)

    @classmethod
    def of(cls, array: Array) -> "Origin":
        own_linear, ftrl_rates, fields, *serials = array.tolist()
        if array.min() < 0 or fields > 2**16 or ftrl_rates > 2:
            raise ValueError("its fields are out of range")
        return cls(fields, tuple(serials), bool(own_linear), ftrl_rates)


LINE, AHEAD = 16, 1024  # numbers of 32 bits: in a cache line, and to prefetch by
NEW = Origin()
NO_TIMING = Timing(*np.empty((3, 0), np.float32))


class Features:
    """A model's feature transforms, with its prior logit and its decay clock.

    The options and the schema give the first `stated` fields. The crosses that the model finds come after them.
    """

    def __init__(self, schema: Schema, options: Learning, origin: Origin = NEW) -> None:
        self.schema, self.options = schema, options
        self.slots = 2**options.bits + 2  # the rows of a table: the hashed ones, the bias and the padding
        self.transforms: list[Transform] = []
        self.fields: list[ModelField] = []  # all but the bias
        for kind in TRANSFORMS:
            self.add(kind(schema, options, self.fields))
        self.stated, self.stated_transforms = len(self.fields), len(self.transforms)
        self.initial = origin.fields or self.stated
        self.serials = np.array(origin.serials or range(self.stated), np.int64).reshape(self.stated)
        self.origin = origin._replace(fields=self.initial, serials=tuple(self.serials.tolist()))
        self.hashed = [transform for transform in self.transforms if type(transform).hashes is not Transform.hashes]
        self.fixed = 1 + sum(not field.multi_valued for field in self.fields)  # each row starts with one of each
        self.real_valued = any(field.real_valued for field in self.fields)
        self.prior = PriorLogit(schema)
        self.clock = Clock(schema.time is not None, options.horizon_span) if options.mixed else None
        self.weight_scale = WeightScale() if schema.weight and not schema.sparse else None
        self.decay = Decay(*span(options.half_life)) if options.half_life else None
        if self.decay and self.decay.timed:
            time_column(schema, "--half-life as a duration")
        self.changing = threading.Lock()  # held to change the crosses, and to plan a prediction
        self.set_found([])

    def add(self, transform: Transform) -> None:
        if transform.fields:
            self.transforms.append(transform)
            self.fields += transform.fields

    def set_found(self, crosses: Sequence[Cross]) -> None:
        """Replace the crosses that were found. `found` then has them in the order of their fields."""
        del self.transforms[self.stated_transforms :], self.fields[self.stated :]
        groups = [[one for one in crosses if self.fields[one.parts[-1]].multi_valued == lists] for lists in (0, 1)]
        for group in groups:
            self.add(Crosses(self.schema, self.options, self.fields, group))
        self.found = groups[0] + groups[1]
        self.names = ("(bias)", *(field.name for field in self.fields))
        single = [0, *(at for at, field in enumerate(self.fields, 1) if not field.multi_valued)]
        self.size = len(single)  # of a row without list items
        self.shared = np.zeros(padded(self.size), np.float32), np.zeros(padded(self.size), np.uint16)
        self.shared[0][: self.size], self.shared[1][: self.size] = 1, single  # such a row's values and fields

    def sources(self, old: "Features") -> Array:
        """For the bias and each field, its index among another's `names`, or -1."""
        known = {name: at for at, name in enumerate(old.names)}
        return np.array([known.get(name, -1) for name in self.names])

    def origin_of(self, new: "Features") -> Origin:
        known = dict(zip(self.names[1:], self.serials.tolist(), strict=False))
        unused = itertools.count(max([self.initial - 1, *known.values()]) + 1)
        serials = tuple(known[name] if name in known else next(unused) for name in new.names[1:])
        return self.origin._replace(serials=serials)

    def inherit(self, old: "Features") -> None:
        """Take over another's state, and the crosses that it found, for the fields that both have."""
        self.prior.tally[:] = old.prior.tally
        if self.weight_scale and old.weight_scale:
            self.weight_scale.extremes[:] = old.weight_scale.extremes
        elif self.weight_scale:
            self.weight_scale.extremes[:] = 1, 1  # the weight of each row so far
        if self.clock and old.clock:
            self.clock.state[:] = old.clock.state
        if self.decay and old.decay:
            self.decay.clock[:] = old.decay.clock
            self.decay.clock[0] *= self.decay.tick / old.decay.tick  # so the tables keep their scale
        for own, other in itertools.product(self.transforms, old.transforms):
            for name in own.arrays().keys() & other.arrays().keys():
                rows = dict(zip(other.fields, np.split(other.arrays()[name], len(other.fields)), strict=True))
                for field, array in zip(own.fields, np.split(own.arrays()[name], len(own.fields)), strict=True):
                    array[...] = rows.get(field, array)
        moved = (old.sources(self)[1:] - 1).tolist()
        found = (Cross(tuple(moved[part] for part in parts), seed) for parts, seed in old.found)
        stated = {field.parts for field in self.fields}
        self.set_found([one for one in found if min(one.parts) >= 0 and one.parts not in stated])

    def learn(self, batch: Batch, run: Run = call, room: int = 0) -> Examples:
        """Transform the rows and update the state. Each row's features are those that `apply` gives just before it."""
        return self.examples(batch, batch.weights, run, room)

    def apply(self, batch: Batch, run: Run = call, room: int = 0) -> Examples:
        return self.examples(batch, np.zeros(len(batch), np.float32), run, room)

    def end_epoch(self, slots: Array | slice) -> None:
        for transform in self.transforms:
            transform.end_epoch(slots)

    def rewind(self) -> None:
        """Prepare for another pass over the same rows."""
        if self.clock:
            self.clock.rewind()
        for transform in self.transforms:
            transform.rewind()

    def arrays(self) -> dict[str, Array]:
        own = {"base": self.prior.tally} | ({"clock": self.decay.clock} if self.decay else {})
        own |= self.weight_scale.arrays() if self.weight_scale else {}
        own |= self.clock.arrays() if self.clock else {}
        return own | {name: array for transform in self.transforms for name, array in transform.arrays().items()}

    def examples(self, batch: Batch, weights: Array, run: Run, room: int) -> Examples:
        """`weights` are those with which the rows update the state. A recording gives `room` for each row's items."""
        rows, (values, fields) = len(batch), self.shared
        sizes, width = np.full(rows, self.size), len(values)
        if ragged := bool(batch.lists and len(batch.lists.hashes)):
            run(sizes.fill, self.size)
            for transform in self.transforms:
                transform.measure(batch, sizes, run)
        if ragged and not room:
            starts, length, width = ragged_layout(sizes)
        else:
            width += padded(room) * ragged
            starts, length = np.arange(0, rows * width, width), rows * width
            if ragged:
                run(require_room, sizes, width)
        if varied := ragged or self.real_valued:
            values, fields = np.empty(length, np.float32), np.empty(length, np.uint16)

        priors = self.prior.logits(batch.labels, weights, run)
        scales = self.decay.scales(batch.times, weights, run) if self.decay else np.ones(rows, np.float32)
        timing = self.clock.timing(batch.times, weights, run) if self.clock else NO_TIMING
        layout = starts, sizes, np.empty(length, np.uint32), values, fields, int(varied), width
        examples = Examples(*layout, batch.numbers, batch.labels, batch.weights, priors, scales, timing)
        draft = Draft(examples, np.empty(rows, np.int64), batch, self.hashes(batch, weights, run), weights)
        run(lay_out, examples, draft.cursors, draft.hashes, self.slots - 2)
        for transform in self.transforms:
            transform.write(draft, run)
        return examples

    def hashes(self, batch: Batch, weights: Array, run: Run) -> Array:
        if all(isinstance(transform, Columns) for transform in self.hashed):
            return batch.hashes
        hashes = np.empty((len(batch), sum(len(transform.fields) for transform in self.hashed)), np.uint32)
        run(lambda: np.concatenate([cast(Array, one.hashes(batch, weights)) for one in self.hashed], 1, hashes))
        return hashes


def require_room(sizes: Array, width: int) -> None:
    if max(sizes.tolist()) > width:
        raise RowTooLong


@kernel
def lay_out(out: Examples, cursors: Array, hashes: Array, hashed: int) -> None:
    """Write each row's padding, its bias and the slots of its hashes. A table has `hashed` slots before the bias."""
    slots, mask, width = out.slots, np.uint32(hashed - 1), hashes.shape[1]
    for r in range(len(hashes)):
        own, start = hashes[r], out.starts[r]
        for j in range(AHEAD, AHEAD + out.sizes[r], LINE):
            prefetch(own, j)
            prefetch(slots, start + j)
        last = start + (out.sizes[r] - 1) // LANES * LANES
        for j in range(LANES):
            slots[np.uint64(last + j)] = hashed + 1
        slots[np.uint64(start)], cursors[r] = hashed, start + 1 + width
        if width < LANES:
            for j in range(width):
                slots[np.uint64(start + 1 + j)] = own[j] & mask
        else:
            for j in range(0, width, LANES):
                at = min(j, width - LANES)  # the last vector overlaps the one before
                copy_masked(own, at, slots, start + 1 + at, mask)
        if out.step:
            for j in range(LANES):
                out.values[np.uint64(last + j)], out.fields[np.uint64(last + j)] = 0, 0
            for j in range(1 + width):
                out.values[np.uint64(start + j)], out.fields[np.uint64(start + j)] = 1, j
