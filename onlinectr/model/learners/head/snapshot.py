"""A copy of the learners as they were at the start of the epoch."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.contract import zeros
from onlinectr.model.learners.members import Members
from onlinectr.native.jit import kernel
from onlinectr.native.vectors import prefetch
from onlinectr.support.cores import each, pieces

ROWS = ":rows"  # follows a table's name: the indices of the rows that are saved
AHEAD = 16  # slots to prefetch by
PARALLEL_SLOTS = 2**14  # from which a second thread pays


def hashed(name: str) -> bool:
    """Whether a learner's array has rows for the slots of features, and no others."""
    return name.split(".", 1)[1] in ("table", "evidence")


def words(table: Array) -> Array:
    return table.view(np.uint32).reshape(len(table), -1)


class Snapshot:
    """It is saved as the rows in which it differs from the live learners. Only a model that learns puts it together."""

    def __init__(self, live: Members) -> None:
        self.live = live
        self.prior_logit = zeros(1)
        self.saved: Mapping[str, Array] | None = None

    @cached_property
    def members(self) -> Members:
        """This must first be asked for before the live learners change."""
        members = Members(self.live.options, self.live.features)
        if self.saved is not None:
            live = self.live.arrays()
            for name, array in members.arrays().items():
                array[...] = live[name]
                if name in self.saved:
                    array[self.saved.get(name + ROWS, ...)] = self.saved[name].reshape(-1, *array.shape[1:])
        return members

    def renew(self, slots: Array | slice) -> None:
        """Catch up with the live learners, whose tables have changed only at these slots."""
        features, live = self.live.features, self.live.arrays()
        self.prior_logit[0] = features.prior.current()
        tables = [(live[name], array) for name, array in self.members.arrays().items() if hashed(name)]
        for name, array in self.members.arrays().items():
            if not hashed(name):
                array[...] = live[name]

        def copy(half: int) -> None:
            for source, target in tables:
                if isinstance(slots, np.ndarray):
                    rows, own = len(target) - 2 * (len(target) == features.slots), pieces(len(slots), 2)[half]
                    copy_rows(words(source), words(target), slots[own], rows, features.options.bits)
                else:
                    own = pieces(len(target), 2)[half]
                    target[own] = source[own]

        each(copy, range(2), at_once=isinstance(slots, slice) or len(slots) >= PARALLEL_SLOTS)

    def arrays(self) -> dict[str, Array]:
        arrays, live = {"prior_logit": self.prior_logit}, self.live.arrays()
        if "members" not in vars(self):
            return {**(self.saved or {}), **arrays}
        for name, array in self.members.arrays().items():
            if hashed(name):
                mark_changed(words(live[name]), words(array), changed := np.empty(len(array), bool))
                arrays[name + ROWS] = np.flatnonzero(changed).astype(np.uint32)
                array = array.take(arrays[name + ROWS], 0)
            arrays[name] = array.ravel()
        return arrays

    def restore(self, saved: Mapping[str, Array]) -> None:
        """An array that isn't among the saved ones is the same as the live learners'."""
        for name, array in self.live.arrays().items():
            rows = saved.get(name + ROWS)
            size = array.size if rows is None else array[:1].size * len(rows)
            if name in saved and (saved[name].size != size or (rows is not None and (rows >= len(array)).any())):
                raise ValueError(f"the snapshot of {name} doesn't fit it")
        self.prior_logit[:], self.saved = saved["prior_logit"], saved
        vars(self).pop("members", None)


@kernel
def copy_rows(source: Array, target: Array, slots: Array, rows: int, bits: int) -> None:
    """A slot's row is slot * rows / 2^bits, in each kind of table."""
    for i in range(len(slots)):
        later = min(slots[min(i + AHEAD, len(slots) - 1)] * rows >> bits, len(source) - 1) * source.shape[1]
        prefetch(source, later)
        prefetch(target, later)
        at = np.uint64(min(slots[i] * rows >> bits, len(source) - 1))
        for word in range(source.shape[1]):
            target[at, word] = source[at, word]


@kernel
def mark_changed(live: Array, old: Array, changed: Array) -> None:
    for at in range(len(live)):
        bits = np.uint32(0)
        for word in range(live.shape[1]):
            bits |= live[at, word] ^ old[at, word]
        changed[at] = bits != 0
