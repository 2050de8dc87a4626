"""A copy of the learners as they were at the start of the epoch."""

from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.contract import zeros
from onlinectr.model.learners.members import Members
from onlinectr.native.jit import I64, kernel
from onlinectr.native.vectors import prefetch
from onlinectr.support.cores import each, pieces

ROWS = ":rows"  # follows a table's name: the indices of the rows that are saved
AHEAD = 16  # slots to prefetch by
PARALLEL_SLOTS = 2**14  # from which a second thread pays


def is_table(name: str) -> bool:
    """Whether a learner's array has rows for the slots of features, and no others."""
    return name.split(".", 1)[1] in ("table", "evidence")


def words(table: Array) -> Array:
    return table.view(np.uint32).reshape(len(table), -1)


def changed_rows(live: Array, old: Array) -> tuple[Array, Array]:
    """The indices of the rows in which two tables differ, and the old one's values there. Both are read-only."""
    rows, values = np.empty(len(old), np.uint32), np.empty(old.size, old.dtype)  # only the used part takes memory
    count = copy_changed(words(live), words(old), rows, words(values.reshape(old.shape)))
    rows.resize(count, refcheck=False)
    values.resize(count * old[0].size, refcheck=False)
    rows.flags.writeable = values.flags.writeable = False
    return rows, values


class Snapshot:
    """It is saved as the rows in which it differs from the live learners. Only a model that learns puts it together."""

    def __init__(self, live: Members) -> None:
        self.live = live
        self.prior_logit = zeros(1)
        self.reading = np.zeros(2)  # the clock's `now` and `elapsed`
        self.saved: Mapping[str, Array] | None = None
        self.prepared: Members | None = None

    @property
    def members(self) -> Members:
        return self.prepared or self.prepare()

    def prepare(self) -> Members:
        """Put the copy together. This must be done before the live learners change."""
        if self.prepared is None:
            members, live = Members(self.live.options, self.live.features), self.live.arrays()
            for name, array in members.arrays().items() if self.saved is not None else ():
                array[...] = live[name]
                if self.saved and name in self.saved:
                    array[self.saved.get(name + ROWS, ...)] = self.saved[name].reshape(-1, *array.shape[1:])
            self.prepared = members
        return self.prepared

    def ages(self, times: Array, learned_at: Array) -> Array:
        """How old the snapshot was to some rows: by their times if it can be, and otherwise by the clock's readings."""
        now, elapsed = self.reading
        by_readings = np.maximum(learned_at - elapsed, 0)
        return np.where(np.isnan(times), by_readings, abs(times - now)) if now else by_readings

    def note_moment(self) -> None:
        features = self.live.features
        assert features.clock
        self.prior_logit[0] = features.prior.current()
        self.reading[:] = features.clock.now, features.clock.elapsed

    def follow_fields(self) -> None:
        """Make room for the crosses that the live model now has. `renew` must come next."""
        if core := self.members.core:
            core.reorder(np.full(len(self.live.features.names), -1))

    def renew(self, slots: Array | slice) -> None:
        """Catch up with the live learners, whose tables have changed only at these slots."""
        features, live, own = self.live.features, self.live.arrays(), self.members.arrays()
        self.note_moment()
        tables = list(filter(is_table, own))
        for name in own.keys() - tables:
            own[name][...] = live[name]

        def copy_half(half: int) -> None:
            for name in tables:
                source, target = live[name], own[name]
                if isinstance(slots, slice):
                    rows = pieces(len(target), 2)[half]
                    target[rows] = source[rows]
                else:
                    hashed_rows = 2**features.options.bits if len(target) == features.slots else len(target)
                    some = slots[pieces(len(slots), 2)[half]]
                    copy_rows(words(source), words(target), some, hashed_rows, features.options.bits)

        each(copy_half, range(2), at_once=isinstance(slots, slice) or len(slots) >= PARALLEL_SLOTS)

    def arrays(self) -> dict[str, Array]:
        arrays = {"prior_logit": self.prior_logit, "reading": self.reading}
        if self.prepared is None:
            return {**(self.saved or {}), **arrays}
        live, own = self.live.arrays(), self.prepared.arrays()
        tables = list(filter(is_table, own))
        is_large = self.live.features.slots >= PARALLEL_SLOTS
        changes = each(lambda name: changed_rows(live[name], own[name]), tables, at_once=is_large)
        arrays |= {name: array.ravel() for name, array in own.items()}
        for name, (rows, values) in zip(tables, changes, strict=True):
            arrays[name + ROWS], arrays[name] = rows, values
        return arrays

    def restore(self, saved: Mapping[str, Array]) -> None:
        """An array that isn't among the saved ones is the same as the live learners'."""
        for name, array in self.live.arrays().items():
            rows = saved.get(name + ROWS)
            size = array.size if rows is None else array[:1].size * len(rows)
            if name in saved and (saved[name].size != size or (rows is not None and (rows >= len(array)).any())):
                raise ValueError(f"the snapshot of {name} doesn't fit it")
        self.prior_logit[:] = saved["prior_logit"]
        self.reading[:] = saved["reading"]
        self.saved, self.prepared = saved, None

    def restart(self) -> None:
        """Be the same as the live learners are now."""
        self.note_moment()
        self.saved, self.prepared = {}, None


@kernel
def copy_rows(source: Array, target: Array, slots: Array, rows: int, bits: int) -> None:
    """A slot's row is slot * rows / 2^bits, in each kind of table."""
    last = len(source) - 1
    for i in range(len(slots)):
        later = min(slots[min(i + AHEAD, len(slots) - 1)] * rows >> bits, last)
        prefetch(source, later * source.shape[1])
        prefetch(target, later * source.shape[1])
        at = np.uint64(min(slots[i] * rows >> bits, last))
        for word in range(source.shape[1]):
            target[at, word] = source[at, word]


@kernel
def copy_changed(live: Array, old: Array, rows: Array, values: Array) -> int:
    """Each row is written, and kept only if it has changed, since a branch would often be mispredicted."""
    count = np.uint64(0)
    for at in range(len(live)):
        bits = np.uint32(0)
        for word in range(live.shape[1]):
            bits |= live[at, word] ^ old[at, word]
            values[count, word] = old[at, word]
        rows[count] = at
        count += np.uint64(bits != 0)
    return I64(count)
