"""How new each value is, as one more feature for each column.

A value seen a few times has no weight worth trusting, but values as rare as it often behave alike: a first-time address
is not a regular one. Counts stop at `FAMILIAR`, and the feature then falls away. Higher ones would mostly tell the
time, which misleads a frozen model.
"""

import copy

import numpy as np

from onlinectr.batch import Array
from onlinectr.features.examples import Examples, row
from onlinectr.features.pipeline import Features, padded
from onlinectr.hashing import hash_of
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch

FAMILIAR = 31
AHEAD = 4  # rows


class Novelty:
    def __init__(self, features: Features) -> None:
        names = [f"{field.name}#novelty" for field in features.schema.fields]
        self.features = copy.copy(features)  # as a learner of the longer rows must see them
        self.features.names = (*features.names[: features.fixed], *names, *features.names[features.fixed :])
        self.features.fixed += len(names)
        self.fixed = features.fixed
        self.counts = np.zeros((features.slots, 1), np.uint8)
        bins = [(count + 1).bit_length() for count in range(FAMILIAR)]
        slots = [[hash_of(name, bin) % (features.slots - 2) for bin in bins] + [features.slots - 1] for name in names]
        self.slots = np.array(slots, np.uint32).reshape(-1, FAMILIAR + 1)

    def added(self, examples: Examples) -> Examples:
        """The same rows with the new features after their fixed ones. Each row is then counted, unless it weighs 0."""
        sizes = examples.sizes + len(self.slots)
        ends = np.cumsum(padded(sizes))
        length = ends.max(initial=0)
        longer = examples._replace(
            starts=ends - padded(sizes),
            sizes=sizes,
            slots=np.full(length, len(self.counts) - 1, np.uint32),
            values=np.zeros(length, np.float32),
            fields=np.zeros(length, np.uint16),
            step=1,
            longest=int(padded(sizes.max(initial=1))),
        )
        add(self.counts.ravel(), self.slots, self.fixed, examples, longer)
        return longer


@kernel
def add(counts: Array, bins: Array, fixed: int, examples: Examples, longer: Examples) -> None:
    for r in range(len(examples.sizes)):
        slots, values, fields = row(examples, r)
        new_slots, new_values, new_fields = row(longer, r)
        for i in range(fixed):
            new_slots[i], new_values[i], new_fields[i] = slots[i], values[i], i
        for i in range(fixed, len(slots)):
            at = np.uint64(i + len(bins))
            new_slots[at], new_values[at], new_fields[at] = slots[i], values[i], fields[i] + len(bins)
        later = row(examples, min(r + AHEAD, len(examples.sizes) - 1))[0]
        for i in range(len(bins)):
            prefetch(counts, later[i + 1])
            at, count = np.uint64(fixed + i), counts[slots[i + 1]]
            new_slots[at], new_values[at], new_fields[at] = bins[i, count], count < FAMILIAR, at
            if count < FAMILIAR and examples.weights[r] > 0:
                counts[slots[i + 1]] += 1
