"""Finding crosses by forward selection on a model's residuals.

The rows are cut into blocks. A candidate gives each of its joint values the weight w = G / (H + PRECISION), from the
sums of the residuals g and curvatures h in earlier blocks only. Scaled by s, those weights save about
s sum w g - s^2 sum w^2 h / 2 of log loss, and the best s up to MAX_SCALE is used.
Each block's mean weight is taken off first, so that a cross gets no credit for tracking the click rate.

The best candidate is taken, the residuals are updated, and the candidate is offered again with each further field.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.model.features.crosses import MAX_PARTS, MULTIPLIERS
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.head.regression import TrainingRows
from onlinectr.native.jit import U64, inline, kernel
from onlinectr.native.pairs import as_pairs, gather
from onlinectr.native.vectors import LANES, load, splat, store, total, where
from onlinectr.support.cores import each, pieces, usable_cores

PRECISION, MAX_SCALE = 4.0, 1.5
MIN_GAIN = 3.0  # nats; chance gives more than this to about one useless candidate in 140
MIN_SHARE = 2e-4  # of the loss, which a cross must save to be worth its time and its slots
FEW_FIELDS, MAX_FIELDS = 24, 128
WIDTH_GAIN = 4.0  # nats for each factor of e past FEW_FIELDS: at 2 the number of false crosses would stay level
VARIED = 0.01  # the share of rows in which a field must differ from its last value, to be tried
SCREENING = 2**23  # candidates times rows, past which they are first ranked on fewer rows
PARALLEL_CELLS = 2**19  # candidates times rows, from which more threads pay
MAX_LIST_CELLS = 2**24  # a list's items times the fields
SHORTLIST = 48
BLOCKS = 32
MAX_BITS = 16  # of the table of joint values
NO_LIST = -1
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
EMPTY_SUMS = np.resize(np.array([0, PRECISION], np.float32), LANES)
A, B, C, D = MULTIPLIERS.astype(np.uint32)

Parts = tuple[int, ...]  # rising positions among a model's fields


class FoundCross(NamedTuple):
    parts: Parts
    residuals: Array  # those that it was chosen on
    curvatures: Array


class Observations(NamedTuple):
    """What has a joint value: each row or, for a cross with a list, each of that list's items."""

    hashes: Array  # uint32 [fields, observations]; the list's own come last
    rows: Array  # the row of each
    values: Array  # float32
    ends: Array  # of the blocks

    def residuals(self, g: Array, h: Array) -> tuple[Array, Array]:
        """Each one's, from those of the rows, and then a vector of padding."""
        padding = np.zeros(LANES, np.float32)
        return np.append(g[self.rows] * self.values, padding), np.append(h[self.rows] * self.values**2, padding)


class CrossWork(NamedTuple):
    """The arrays in which `try_crosses` works. Those for observations have a vector of padding."""

    sums: Array  # float32 [slots, 2]: each joint value's G, and its H + PRECISION
    pairs: Array  # the same, for `gather`
    slots: Array  # for each observation
    weights: Array  # for each observation

    @classmethod
    def of(cls, observations: int, slots: int) -> Self:
        sums, size = np.empty((slots, 2), np.float32), observations + LANES
        return cls(sums, as_pairs(sums), np.zeros(size, np.uint32), np.zeros(size, np.float32))


def block_ends(epochs: Array) -> Array:
    """Where to cut rows into at most BLOCKS blocks of whole epochs."""
    ends = np.append(np.flatnonzero(np.diff(epochs)) + 1, len(epochs))
    return np.unique(ends[np.searchsorted(ends, np.arange(1, BLOCKS + 1) * len(epochs) // BLOCKS)])


def min_gain(rows: TrainingRows, logits: Array, dispersion: float = 1) -> float:
    return max(MIN_GAIN * dispersion, MIN_SHARE * rows.loss(logits))


def items_as_observations(lists: Lists, hashes: Array, ends: Array) -> Observations:
    """`lists` has one column's items, and `hashes` the rows' single fields."""
    sizes = np.diff(lists.starts)
    owners = np.arange(len(sizes)).repeat(sizes)
    values = (lists.values.clip(-1, 1) / np.sqrt(sizes[owners])).astype(np.float32)
    return Observations(np.vstack([hashes.take(owners, 1), lists.hashes]), owners, values, lists.starts[ends])


class CrossSearch:
    def __init__(self, features: Features, batch: Batch, rows: TrainingRows, logits: Array, ends: Array) -> None:
        self.rows, self.logits = rows, logits
        self.columns = [field.column for field in features.fields]
        hashes = np.ascontiguousarray(batch.hashes.T)
        self.single = len(hashes)  # the fields before this one have one value in each row
        by_row = Observations(hashes, np.arange(len(batch)), np.ones(len(batch), np.float32), ends)
        self.observations = {NO_LIST: by_row}  # by the field of the list
        for column in range(len(features.schema.multi)):  # text is crossed whole, not by token
            lists = batch.lists.where(batch.lists.columns == column) if batch.lists else Lists.empty(0)
            if 0 < len(lists.hashes) * len(hashes) < MAX_LIST_CELLS:
                self.observations[features.fixed - 1 + column] = items_as_observations(lists, hashes, ends)
        varied = np.flatnonzero((hashes != hashes[:, -1:]).mean(1) > VARIED).tolist()
        self.fields = [*varied, *(field for field in self.observations if field != NO_LIST)][:MAX_FIELDS]
        self.add_to_logits(np.zeros(1))

    def add_to_logits(self, change: Array) -> None:
        self.logits = self.logits + change.astype(np.float32)
        self.g, self.h = self.rows.residuals(self.logits)
        self.residuals = {field: own.residuals(self.g, self.h) for field, own in self.observations.items()}

    def list_of(self, parts: Parts) -> int:
        return parts[-1] if parts[-1] >= self.single else NO_LIST

    def try_with_list(self, field: int, crosses: Sequence[Parts], share: float) -> tuple[Array, Array]:
        """The gains of crosses that all have this list, or NO_LIST, and the last one's weights."""
        own = self.observations[field]
        filled_up = [(*parts, *[parts[0]] * (MAX_PARTS - len(parts))) for parts in crosses]
        count = len(own.rows)
        first = int(count * (1 - share))
        bits = min(max(2 * (count - first), LANES).bit_length(), MAX_BITS)
        work = CrossWork.of(count, 2**bits)
        edges = np.append(first, own.ends[own.ends > first])
        gains = np.empty(len(crosses))
        try_crosses(own.hashes, np.minimum(filled_up, self.single), self.residuals[field], edges, work, gains)
        return gains, work.weights[:count]

    def try_one(self, parts: Parts) -> tuple[float, Array]:
        """A candidate's gain, and what it would add to the rows' logits."""
        field = self.list_of(parts)
        (gain,), change = self.try_with_list(field, [parts], 1)
        if field == NO_LIST:
            return gain, change
        # The kernel takes a row's items as independent, which flatters them. So they are judged again, by whole rows.
        own = self.observations[field]
        change = np.bincount(own.rows, change * own.values, len(self.g))
        slope = (self.g * change).sum()
        curvature = (self.h * change * change).sum() + 1e-9
        scale = min(max(slope / curvature, 0), 1)
        return min(gain, scale * (slope - scale * curvature / 2)), change * scale

    def gains(self, crosses: Sequence[Parts], share: float = 1) -> Array:
        """Each candidate's gain on the last `share` of the rows."""
        gains = np.zeros(len(crosses))
        lists = np.array([self.list_of(parts) for parts in crosses])

        def try_piece(piece: slice) -> None:
            for field in self.observations:
                chosen = piece.start + np.flatnonzero(lists[piece] == field)
                if len(chosen):
                    gains[chosen], _ = self.try_with_list(field, [crosses[i] for i in chosen], share)

        threads = usable_cores() if len(crosses) * len(self.g) * share >= PARALLEL_CELLS else 1
        each(try_piece, pieces(len(crosses), threads))
        return gains

    def screened(self, crosses: list[Parts]) -> dict[Parts, float]:
        """The gains of the more promising candidates. Where there are many, each round keeps the best quarter."""
        while len(crosses) > SHORTLIST and len(crosses) * len(self.g) > SCREENING:
            share = max(SCREENING / (len(crosses) * len(self.g)), 0.1)
            order = np.argsort(-self.gains(crosses, share), kind="stable")
            crosses = [crosses[i] for i in order[: max(len(crosses) // 4, SHORTLIST)]]
        return dict(zip(crosses, self.gains(crosses).tolist(), strict=True))

    def extensions(self, crosses: Iterable[Parts]) -> list[Parts]:
        """Each with one more field, of another column. A cross has at most one list."""
        longer: set[Parts] = set()
        for parts in crosses:
            columns = {self.columns[at] for at in parts}
            others = [field for field in self.fields if self.columns[field] not in columns]
            longer.update(tuple(sorted((*parts, field))) for field in others)
        return sorted(parts for parts in longer if len(parts) <= MAX_PARTS and parts[-2] < self.single)

    def take_best(self, gains: dict[Parts, float], least: float) -> FoundCross | None:
        """Remove the best candidate from `gains` and add it to the logits, unless it gains less than `least`.

        The gains date from earlier residuals. They seldom rise, so only the leader need be tried again.
        """
        while gains:
            best = max(gains, key=gains.__getitem__)
            gains[best], change = self.try_one(best)
            if gains[best] < max(gains.values()):
                continue
            if gains.pop(best) < least:
                return None
            found = FoundCross(best, self.g, self.h)
            self.add_to_logits(change)
            return found
        return None

    def select(self, have: Sequence[Parts], least: float, dispersion: float = 1) -> Iterator[FoundCross]:
        """New crosses, the best first. Among many fields they must gain more than `least`, since more do by chance."""
        least += dispersion * WIDTH_GAIN * math.log(max(len(self.fields) / FEW_FIELDS, 1))
        singles: list[Parts] = [(field,) for field in self.fields]
        usable = [parts for parts in have[:MAX_FIELDS] if set(parts) <= set(self.fields)]
        candidates = self.extensions(singles + usable)
        tried = set(have)
        gains: dict[Parts, float] = {}
        while True:
            gains |= self.screened([parts for parts in candidates if parts not in tried])
            tried.update(candidates)
            found = self.take_best(gains, least)
            if not found:
                return
            yield found
            candidates = self.extensions([found.parts])


@inline
def weigh_block(residuals: tuple, first: int, last: int, work: CrossWork) -> tuple[float, float]:
    """Give a block its weights from the earlier ones, and then add it to the sums. Returns sum w g and sum w^2 h."""
    g, h = residuals
    sum_wg = sum_wwh = sum_wh = sum_g = sum_h = splat(0)
    for r in range(first, last, LANES):
        is_inside = load(LANE_NUMBERS, 0) < last - r
        own_g, own_h = where(is_inside, load(g, r), 0), where(is_inside, load(h, r), 0)
        earlier_g, earlier_h = gather(work.pairs, work.slots, r)
        weight = earlier_g / earlier_h
        store(work.weights, r, weight)
        sum_wg += weight * own_g
        sum_wwh += weight * weight * own_h
        sum_wh += weight * own_h
        sum_g += own_g
        sum_h += own_h
    mean = total(sum_wh) / (total(sum_h) + np.float32(1e-9))
    for r in range(U64(first), U64(last)):
        work.weights[r] -= mean
    for r in range(U64(first), U64(last)):
        sums = work.sums[work.slots[r]]
        sums[0], sums[1] = sums[0] + g[r], sums[1] + h[r]
    return total(sum_wg) - mean * total(sum_g), total(sum_wwh) - mean * total(sum_wh)


@kernel
def try_crosses(hashes: Array, crosses: Array, residuals: tuple, edges: Array, work: CrossWork, gains: Array) -> None:
    """A cross of fewer than four fields repeats one. The weights are left as the last cross's, at their best scale."""
    mask, scale = np.uint32(len(work.sums) - 1), np.float64(0)
    for i in range(len(crosses)):
        a, b, c, d = hashes[crosses[i, 0]], hashes[crosses[i, 1]], hashes[crosses[i, 2]], hashes[crosses[i, 3]]
        for r in range(U64(edges[0]), U64(len(a))):
            joint = np.uint32(a[r] * A + b[r] * B + c[r] * C + d[r] * D)
            work.slots[r] = np.uint32(joint >> np.uint32(14)) & mask
        for at in range(0, work.sums.size, LANES):
            store(work.sums, at, load(EMPTY_SUMS, 0))

        slope = curvature = np.float64(0)
        for block in range(1, len(edges)):
            block_slope, block_curvature = weigh_block(residuals, edges[block - 1], edges[block], work)
            slope += block_slope
            curvature += block_curvature
        scale = np.float64(max(0.0, min(slope / (abs(curvature) + 1e-9), MAX_SCALE)))
        gains[i] = scale * (slope - scale * curvature / 2)
    for r in range(len(work.weights)):
        work.weights[r] *= scale
