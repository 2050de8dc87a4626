"""Finds a column that gives the label away, such as the time of the click, by how well it predicts the label alone.

Every column starts as a candidate, and can become one again at any time (`screening.py`). A candidate is judged
after a few clicks and then ever less often, and most are cleared the first time.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.column_monitor import rows_of
from onlinectr.checks.column_state import by_column, fill_by_column
from onlinectr.checks.leaks import screening
from onlinectr.checks.leaks.screening import (
    CLICKS,
    DUE,
    HITS,
    ITEM,
    JUDGED_CLICKS,
    MASKED,
    NEEDED,
    ROWS,
    RUN,
    RUNS,
    SALT,
)
from onlinectr.logs.hashing import seed_of
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring
from onlinectr.support.saved import Saved

FIRST_RUN = 12
RARE = 3  # values with no more rows than this are pooled, as the times and URLs of clicks are
FEW_VALUES = 100  # with more among its non-clicks, a column's values that always click are bots
TABLE_ROWS = 1000  # in so small a table, a sound measurement may separate the labels too
# The clicks that it takes to suspect a leak, to prove it during a run, and to prove it at the end of a log.
MARKS_ALL, MARKS_SOME = (12, 100, 15), (12, 200, 60)
STEP_CLICKS = 32  # the most that a suspect marks between two judgements
RANGE_CLICKS = 50  # at the end of a log, where no single value marks either label
RARE_CLICKS = 500  # rows for each click
RATE_ROWS = 16  # the aggregated rows with clicks, on which a column is compared with their click rate


class Split(NamedTuple):
    """The rows that some of a column's values pick out, among those counted."""

    hits: int
    clicks: int
    false: int
    others: int
    is_plain: bool  # one value marks the clicks, or the other rows

    @classmethod
    def of(cls, counts: Array, marked: Array) -> "Split":
        (false, hits), (others, clicks) = counts[marked].sum(axis=0).tolist(), counts.sum(axis=0).tolist()
        values, chosen = counts[:-1], marked[:-1]
        plain = values[:, 0].max(initial=0) >= 0.97 * others or values[chosen, 1].max(initial=0) >= 0.97 * hits
        return cls(hits, clicks, false, others, bool(plain))

    def __str__(self) -> str:
        return f"it picks out {self.hits:,} of {self.clicks:,} clicks, and {self.false:,} of {self.others:,} other rows"


class Leak(NamedTuple):
    column: str
    evidence: str


def pooled(counts: Array) -> Array:
    """Each value's non-clicks and clicks, and last those of all the rare values."""
    rare = counts[:, 0] + counts[:, 1] <= RARE
    return np.vstack([counts[~rare], counts[rare].sum(axis=0)]).astype(np.int64)


def marks_all(counts: Array, slack: float = 1.0) -> Split | None:
    """The values that favour a click, if they pick out next to all the clicks and next to nothing else."""
    others, clicks = counts.sum(axis=0).tolist()
    for odds in 1, 10:
        split = Split.of(counts, counts[:, 1] * others > odds * counts[:, 0] * clicks)
        if clicks - split.hits <= slack * 0.03 * clicks and split.false <= slack * min(0.02 * others, 2 * split.hits):
            return split
    return None


def marks_some(counts: Array) -> Split | None:
    """The values that only clicks have, if they cover a quarter of the clicks, or the non-clicks all have one value.

    A value with a single non-click counts against them, since it shows that others are clean only by chance.
    """
    split = Split.of(counts, (counts[:, 0] <= 1 + counts[:, 1] // 200) & (counts[:, 1] >= RARE * counts[:, 0]))
    is_clean = split.hits > 0 and 200 * split.false <= split.hits and split.clicks <= split.others
    is_wide = 4 * split.hits >= split.clicks and np.count_nonzero(counts[:, 0]) <= FEW_VALUES
    return split if is_clean and (is_wide or counts[:-1, 0].max(initial=0) >= 0.999 * split.others) else None


class LeakDetector:
    """Watches the columns whose role was guessed, less those `stated`, unless there is only one."""

    def __init__(self, schema: Schema, saved: Saved, stated: Collection[str] = ()) -> None:
        self.aggregated = bool(schema.impressions)
        watched = set(schema.guessed).difference(stated) if len(schema.features) > 1 else set()
        fields = [(field.column, field.name, at) for at, field in enumerate(schema.fields)]
        fields += [(column, f"{column}#list", ~at) for at, column in enumerate(schema.multi)]
        fields += [(column, f"{column}#item", ~at) for at, column in enumerate(schema.lists)]
        fields = [field for field in fields if field[0] in watched]
        self.columns, self.sources = [field[0] for field in fields], np.array([field[2] for field in fields], np.int64)
        self.totals = np.zeros(5, np.int64)
        self.fields = np.zeros((len(fields), ITEM + 1), np.int64)
        self.fields[:, ITEM] = [0 if name.endswith("#item") else screening.WHOLE for _, name, _ in fields]
        self.fields[:, NEEDED : NEEDED + 2], self.fields[:, DUE] = FIRST_RUN, screening.FIRST_DUE
        self.recent = np.zeros((len(fields), screening.SLOTS, 4), np.uint32)
        self.counts = np.zeros((len(fields), 1 << screening.BUCKET_BITS, 2), np.uint32)
        self.matches = np.zeros((len(fields), 2), np.int64)  # the aggregated rows compared, and those that agreed
        self.names = [seed_of(name) for _, name, _ in fields]
        with restoring("the model's leak detector"):
            saved.fill("totals", self.totals)
            fill_by_column(saved, self.names, self.field_arrays())
        self.state = self.totals, self.fields, self.recent.reshape(-1, 4), self.counts.reshape(-1, 2)
        numeric = (at for at, (_, name, _) in enumerate(fields) if name.endswith("#bin") and schema.impressions)
        self.numbers = {at: schema.numeric.index(self.columns[at]) for at in numeric}
        self.suspects = self.masked()

    def field_arrays(self) -> dict[str, Array]:
        return {"fields": self.fields, "recent": self.recent, "counts": self.counts, "matches": self.matches}

    def save(self) -> Saved:
        """All of it is private, since it has the values and labels of recent rows."""
        return Saved(private=by_column(self.names, self.field_arrays()) | {"totals": self.totals})

    def masked(self) -> frozenset[str]:
        return frozenset(self.columns[at] for at in np.flatnonzero(self.fields[:, MASKED]))

    def watch(self, batch: Batch) -> tuple[int, list[Leak]]:
        """Take in rows until `suspects` changes or a leak is proved. Give their number, and the leaks."""
        if not self.columns:
            return len(batch), []
        row, stop = 0, self.last_to_compare(batch)
        arguments, leaks, suspects = self.arguments(batch, stop), list[Leak](), self.suspects
        while row < (stop or len(batch)) and not leaks and suspects == self.suspects:
            row, due = screening.screen(*arguments, row)
            leaks = self.judge_due() if due else []
        if stop is not None:
            leaks += self.compare_with_rates(batch[:row])
        return row, leaks

    def arguments(self, batch: Batch, stop: int | None = None) -> tuple[object, ...]:
        """Those of `screen`, but for the first row."""
        return self.state, self.sources, rows_of(batch), batch.labels[:stop], batch.weights

    def judge_due(self) -> list[Leak]:
        ready = np.flatnonzero((self.fields[:, DUE] > 0) & (self.fields[:, RUNS] >= self.fields[:, DUE]))
        leaks = [leak for at in ready.tolist() if (leak := self.judge(at, at_end=False))]
        self.suspects = self.masked()
        return leaks

    def finish(self) -> list[Leak]:
        """The leaks that the rows so far show, where no more will come. It changes nothing."""
        candidates = np.flatnonzero(self.fields[:, DUE]).tolist()
        return [leak for at in candidates if (leak := self.judge(at, at_end=True))] + self.rate_leaks(RATE_ROWS // 3)

    def judge(self, at: int, at_end: bool) -> Leak | None:
        own = self.fields[at]
        if own[RUNS] < screening.FULL_DUE and not at_end:
            self.judge_early(at)
            return None
        counts = pooled(self.counts[at])
        (others, clicks), rows = counts.sum(axis=0).tolist(), int(self.totals[ROWS])
        split, (suspicion, proof, final_proof) = marks_all(counts), MARKS_ALL
        # Any busy aggregated row has a click, and an item on only some of the clicks may be a bot's.
        if not (split or self.aggregated) and own[ITEM] == screening.WHOLE:
            split, (suspicion, proof, final_proof) = marks_some(counts), MARKS_SOME
        # A burst of spam proves nothing: it must last while ordinary clicks have their chance, and keep its share.
        usual = 2 * (others + clicks) * self.totals[CLICKS] / max(rows, 1)
        if split and (split.hits - own[HITS]) * clicks * 3 < split.hits * (clicks - own[JUDGED_CLICKS] - 8):
            split = None
        weight: float = min(split.hits, others, usual) if split and (split.is_plain or rows >= TABLE_ROWS) else 0
        # A strong feature, such as the position, keeps coming up, and may mark every click of one query. So each time
        # that a column has been cleared, it takes more to convict it.
        weight /= max(own[NEEDED : NEEDED + 2].max() / (1.5 * FIRST_RUN), 1) ** 2
        if at_end:
            enough = final_proof if split and split.is_plain else max(final_proof, RANGE_CLICKS)
            return Leak(self.columns[at], str(split)) if weight >= enough else None
        if split:
            due = own[RUNS] + min(own[RUNS], STEP_CLICKS * clicks // split.hits)
            own[[DUE, MASKED, HITS, JUDGED_CLICKS]] = due, weight >= suspicion, split.hits, clicks
            return Leak(self.columns[at], str(split)) if min(weight, own[RUNS]) >= proof else None
        is_sparse = others < TABLE_ROWS / 2 and counts[-1, 0] > others / 20
        if is_sparse or marks_all(counts, slack=1 + 100 / (clicks + 1)):  # too soon to tell
            own[DUE], own[MASKED] = 2 * own[RUNS], False
            return None
        own[[RUN, RUN + 1, DUE, RUNS, MASKED, HITS, JUDGED_CLICKS]] = self.counts[at] = 0
        own[SALT] += 0x4F1BBCDD  # so that two values that shared a bucket won't next time
        return None

    def judge_early(self, at: int) -> None:
        """Where clicks are rare, a few distort a model for long. But one click with a value of its own says much."""
        own = self.fields[at]
        if self.totals[ROWS] < RARE_CLICKS * self.totals[CLICKS]:
            own[DUE], own[MASKED] = screening.FULL_DUE, False
        else:
            split = marks_all(pooled(self.counts[at]))
            own[DUE] = min(2 * own[RUNS], screening.FULL_DUE)
            own[MASKED] = bool(split and split.is_plain and not split.false and split.others >= RARE_CLICKS)

    def last_to_compare(self, batch: Batch) -> int | None:
        """How many rows of an aggregated log to take in before its numbers are compared with its click rates."""
        if not self.numbers or not (left := RATE_ROWS - self.matches[next(iter(self.numbers)), 0]):
            return None
        clicked = np.flatnonzero(batch.labels > 0)
        return int(clicked[left - 1]) + 1 if len(clicked) >= left else len(batch)

    def compare_with_rates(self, batch: Batch) -> list[Leak]:
        """A report's CTR column is a leak even if every row has clicks. It may be a share or a percentage."""
        rates, numbers = batch.labels[batch.labels > 0], batch.numbers[batch.labels > 0]
        for at, place in self.numbers.items():
            agree = [np.isclose(numbers[:, place] / unit, rates, 0.02, 5e-5) for unit in (1, 100)]
            self.matches[at] += len(rates), np.count_nonzero(agree[0] | agree[1])
        return self.rate_leaks(RATE_ROWS)

    def rate_leaks(self, fewest: int) -> list[Leak]:
        return [
            Leak(self.columns[at], f"it is the row's own click rate in {agreed} of {compared} rows with clicks")
            for at in self.numbers
            for compared, agreed in [self.matches[at].tolist()]
            if compared >= fewest and agreed >= 0.85 * compared
        ]
