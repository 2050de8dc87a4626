"""Spares a lone linear learner the cost of looking up every row of a clean log, which is over a tenth of its time.

The log's rows are only written down, until a sample of them shows a repeat. The sample runs one batch ahead, so that
the start of a resent stretch is looked up too, however few of its rows are in that batch.
"""

from collections.abc import Iterable, Iterator

from onlinectr.batch import Batch
from onlinectr.checks.duplicates import index
from onlinectr.checks.duplicates.by_id import WINDOW
from onlinectr.checks.duplicates.fingerprint_ring import FingerprintRing
from onlinectr.checks.duplicates.replays import SAMPLE_BITS, sampled
from onlinectr.support.routing import Routed

FIRST_ROWS = 1 << 19  # of a run, which are always looked up, since an export often overlaps the one before
SMALL = 2048  # rows of a file that are too few for a sample to show repeats
CAPACITY = (WINDOW >> SAMPLE_BITS) * 11 // 10  # sampled rows


class RepeatScreen:
    def __init__(self, ring: FingerprintRing) -> None:
        """`ring` has the rows so far."""
        self.ring = ring
        self.look_up_until = ring.written + FIRST_ROWS
        self.sample = FingerprintRing(CAPACITY)
        for part in ring.in_order():
            self.sample.append(part[sampled(part)])

    @property
    def is_clear(self) -> bool:
        """Whether the next batch need not be looked up."""
        return self.ring.written >= self.look_up_until

    def ahead_of(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        """Each batch, once the next has been screened."""
        held: list[Routed] = []
        for routed in stream:
            if self._may_repeat(routed.batch):
                self.look_up_until = self.ring.written + WINDOW
            yield from held
            held = [routed]
        yield from held

    def _may_repeat(self, batch: Batch) -> bool:
        rows = batch.fingerprints
        if rows is None or not len(rows):
            return False
        kinds = self.sample.look_up_and_add(rows[sampled(rows)])
        is_small_file = len(rows) < SMALL and batch.lines[0] < SMALL
        return bool(is_small_file or index.REPEAT in kinds)
