"""Finding crosses by forward selection on a model's residuals.

The rows are cut into blocks. A candidate gives each of its joint values the weight w = G / (H + PRECISION), from the
sums of the residuals g and curvatures h in earlier blocks only. Scaled by s, those weights save about
s sum w g - s^2 sum w^2 h / 2 of log loss, and the best s up to MAX_SCALE is used.
Each block's mean weight is taken off first, so that a cross gets no credit for tracking the click rate.

The best candidate is taken, the residuals are updated, and it is offered again with each further field.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.crosses import MAX_PARTS, MULTIPLIERS
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.head.regression import Rows
from onlinectr.native.jit import U64, kernel
from onlinectr.support.cores import each, pieces, usable_cores

PRECISION, MAX_SCALE = 4.0, 1.5
MIN_GAIN = 3.0  # nats; chance gives more than this to about one useless candidate in 140
MIN_SHARE = 2e-4  # of the loss, which a cross must save to be worth its time and its slots
FEW_FIELDS, MAX_FIELDS = 24, 128
WIDTH_GAIN = 4.0  # nats for each factor of e past FEW_FIELDS: at 2 the number of false crosses would stay level
SCREENING = 2**23  # candidates times rows, past which they are first ranked on fewer rows
PARALLEL_CELLS = 2**19  # candidates times rows, from which more threads pay
SHORTLIST = 48
BLOCKS = 32
A, B, C, D = MULTIPLIERS.astype(np.uint32)

Parts = tuple[int, ...]  # rising positions among a model's fields


class Found(NamedTuple):
    parts: Parts
    residuals: Array  # those that it was chosen on
    curvatures: Array


class Cells(NamedTuple):
    """The rows or, for crosses with a list, its items."""

    hashes: Array  # uint32 [fields, cells]; the list's own come last
    rows: Array  # each cell's row
    values: Array  # float32
    ends: Array  # of the blocks


def block_ends(epochs: Array) -> Array:
    """Where to cut rows into at most BLOCKS blocks of whole epochs."""
    ends = np.append(np.flatnonzero(np.diff(epochs)) + 1, len(epochs))
    return np.unique(ends[np.searchsorted(ends, np.arange(1, BLOCKS + 1) * len(epochs) // BLOCKS)])


def min_gain(rows: Rows, logits: Array, dispersion: float = 1) -> float:
    return max(MIN_GAIN * dispersion, MIN_SHARE * rows.loss(logits))


class Search:
    def __init__(self, features: Features, batch: Batch, rows: Rows, logits: Array, ends: Array) -> None:
        self.rows, self.logits, self.columns = rows, logits, [field.column for field in features.fields]
        hashes, everyone = np.ascontiguousarray(batch.hashes.T), np.arange(len(batch))
        self.single = len(hashes)
        self.cells = {-1: Cells(hashes, everyone, np.ones(len(batch), np.float32), ends)}
        for column in range(len(features.schema.multi) if batch.lists else 0):  # text is crossed whole, not by token
            assert batch.lists
            lists = batch.lists.where(batch.lists.columns == column)
            if 0 < len(lists.hashes) * len(hashes) < 2**24:
                owners = everyone.repeat(sizes := np.diff(lists.starts))
                values = (lists.values.clip(-1, 1) / np.sqrt(sizes[owners])).astype(np.float32)
                own = np.empty((len(hashes) + 1, len(owners)), np.uint32)
                own[-1], _ = lists.hashes, hashes.take(owners, 1, own[:-1], "clip")
                self.cells[features.fixed - 1 + column] = Cells(own, owners, values, lists.starts[ends])
        varied = np.flatnonzero((hashes != hashes[:, -1:]).mean(1) > 0.01).tolist()
        self.fields = [*varied, *(field for field in self.cells if field >= 0)]
        self.set_residuals()

    def set_residuals(self) -> None:
        self.g, self.h = self.rows.residuals(self.logits)
        self.sums = {
            key: (self.g[own.rows] * own.values, self.h[own.rows] * own.values**2) for key, own in self.cells.items()
        }

    def attempt(self, crosses: Sequence[Parts], share: float = 1) -> tuple[Array, Array]:
        """Each cross's gain on the last `share` of the rows, and what the last cross would add to their logits."""
        gains = np.zeros(len(crosses))
        change: Array = gains[:0]
        for key, cells in self.cells.items():
            if not (own := [i for i, parts in enumerate(crosses) if self.list_of(parts) == key]):
                continue
            table = np.array([(*crosses[i], *[crosses[i][0]] * MAX_PARTS)[:MAX_PARTS] for i in own]).clip(
                0, self.single
            )
            first = int(len(cells.rows) * (1 - share))
            ends = np.append(first, cells.ends[cells.ends > first])
            sums = np.empty((2 ** min((2 * (len(cells.rows) - first)).bit_length(), 17), 2), np.float32)
            weights, results = np.zeros(len(cells.rows), np.float32), np.empty(len(own))
            work = sums, np.empty_like(cells.hashes[0]), weights
            try_crosses(cells.hashes, table, self.sums[key], ends, (PRECISION, MAX_SCALE), work, results)
            gains[own] = results
            change = weights
            if len(crosses) == 1 and key >= 0:  # the kernel takes a row's items as independent, which flatters them
                change = np.bincount(cells.rows, weights * cells.values, len(self.g))
                slope, curvature = (self.g * change).sum(), (self.h * change * change).sum() + 1e-9
                scale = min(max(slope / curvature, 0), 1)
                gains[0], change = min(gains[0], scale * (slope - scale * curvature / 2)), change * scale
        return gains, change

    def gains(self, crosses: Sequence[Parts], share: float = 1) -> Array:
        ways = usable_cores() if len(crosses) * len(self.g) * share >= PARALLEL_CELLS else 1
        lots = [crosses[piece] for piece in pieces(len(crosses), ways)]
        return np.concatenate(each(lambda own: self.attempt(own, share)[0], lots))

    def list_of(self, parts: Parts) -> int:
        return parts[-1] if parts[-1] >= self.single else -1

    def extensions(self, crosses: Iterable[Parts]) -> list[Parts]:
        """Each with one more field, of another column. A cross has at most one list."""
        longer = {tuple(sorted({*parts, field})) for parts, field in itertools.product(crosses, self.fields)}
        distinct = (parts for parts in longer if len({self.columns[at] for at in parts}) == len(parts))
        return sorted(parts for parts in distinct if 2 <= len(parts) <= MAX_PARTS and parts[-2] < self.single)

    def screened(self, crosses: list[Parts]) -> dict[Parts, float]:
        """The gains of the more promising crosses."""
        while (share := SCREENING / max(len(crosses) * len(self.g), 1)) < 1 and len(crosses) > SHORTLIST:
            order = np.argsort(-self.gains(crosses, max(share, 0.1)), kind="stable")
            crosses = [crosses[i] for i in order[: max(len(crosses) // 4, SHORTLIST)]]
        return dict(zip(crosses, self.gains(crosses).tolist(), strict=True))

    def select(self, have: Sequence[Parts], least: float, dispersion: float = 1) -> Iterator[Found]:
        """New crosses, the best first. Among many fields they must gain more than `least`, since more do by chance."""
        del self.fields[MAX_FIELDS:]
        least += dispersion * WIDTH_GAIN * math.log(max(len(self.fields) / FEW_FIELDS, 1))
        usable = [parts for parts in have[:MAX_FIELDS] if set(parts) <= set(self.fields)]
        seen, new = set(have), self.extensions([*((field,) for field in self.fields), *usable])
        gains: dict[Parts, float] = {}
        while True:
            gains |= self.screened([parts for parts in new if parts not in seen])
            seen.update(new)
            while gains:  # gains seldom rise, so only the leader need be tried again
                best = max(gains, key=gains.__getitem__)
                (gains[best],), change = self.attempt([best])
                if gains[best] == max(gains.values()):
                    break
            if not gains or gains.pop(best) < least:
                return
            yield Found(best, self.g, self.h)
            self.logits, new = self.logits + change.astype(np.float32), self.extensions([best])
            self.set_residuals()


@kernel
def try_crosses(
    hashes: Array, crosses: Array, residuals: tuple, ends: Array, prior: tuple, work: tuple, gains: Array
) -> None:
    """A cross of fewer than four fields repeats one. `w` is left with the last cross's weights, at their best scale."""
    (g, h), (sums, slots, w), (precision, most) = residuals, work, prior
    mask, scale = np.uint32(len(sums) - 1), np.float64(0)
    for i in range(len(crosses)):
        a, b, c, d = hashes[crosses[i, 0]], hashes[crosses[i, 1]], hashes[crosses[i, 2]], hashes[crosses[i, 3]]
        for r in range(U64(ends[0]), U64(len(slots))):
            slots[r] = np.uint32(np.uint32(a[r] * A + b[r] * B + c[r] * C + d[r] * D) >> np.uint32(14)) & mask
        for slot in range(len(sums)):
            sums[slot, 0], sums[slot, 1] = 0, precision
        slope = curvature = np.float64(0)
        for block in range(1, len(ends)):
            first, last = U64(ends[block - 1]), U64(ends[block])
            wg = wwh = wh = total_g = total_h = np.float32(0)
            for r in range(first, last):
                x = w[r] = sums[slots[r], 0] / sums[slots[r], 1]
                wg, wwh, wh = wg + x * g[r], wwh + x * x * h[r], wh + x * h[r]
                total_g, total_h = total_g + g[r], total_h + h[r]
            mean = wh / (total_h + np.float32(1e-9))
            slope, curvature = slope + wg - mean * total_g, curvature + wwh - mean * wh
            for r in range(first, last):
                w[r] -= mean
                sums[slots[r], 0] += g[r]
                sums[slots[r], 1] += h[r]
        scale = np.float64(max(0.0, min(slope / (abs(curvature) + 1e-9), most)))
        gains[i] = scale * (slope - scale * curvature / 2)
    for r in range(len(w)):
        w[r] *= scale
