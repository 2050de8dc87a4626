"""Finds a column that gives the label away, such as the time of the click, by how well it predicts the label alone.

Every field starts as a candidate, and can become one again at any time (`screening.py`). A candidate is judged after a
few clicks and then ever less often (`splits.py`). Most are cleared the first time. The others become suspects, which
the model doesn't see, and then proved leaks.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.column_monitor import rows_of
from onlinectr.checks.column_state import by_column, fill_by_column
from onlinectr.checks.leaks import screening
from onlinectr.checks.leaks.sampling_weights import RangeByLabel
from onlinectr.checks.leaks.screening import FIRST_DUE, FULL_DUE, WHOLE
from onlinectr.checks.leaks.splits import Split, ValueCounts, adds_clicks, marks_all, marks_some
from onlinectr.logs.hashing import seed_of
from onlinectr.schema import Schema
from onlinectr.support.notes import restoring
from onlinectr.support.records import as_numbers
from onlinectr.support.saved import Saved


class Thresholds(NamedTuple):
    """The marked clicks that it takes to suspect a leak, to prove it during a run, and to prove it at a log's end."""

    suspicion: int
    proof: int
    final_proof: int


MARKS_ALL = Thresholds(12, 100, 15)
# A sound value may go with a click for thousands of rows. It does no harm to wait, as the model sees no suspect.
MARKS_SOME = Thresholds(12, 5000, 60)
RANGE_CLICKS = 50  # the final proof where no single value marks either label
FIRST_STREAK = 12  # that makes a field a candidate again
STEP_CLICKS = 32  # the most that a suspect marks between two judgements
EARLIER_CLICKS = 12  # that it takes to know the click rate from before a field became a candidate
TABLE_ROWS = 1000  # in so small a table, a sound measurement may separate the labels too
RARE_CLICKS = 500  # clicks are rare if there are so many rows for each
RATE_ROWS = 16  # the aggregated rows with clicks, on which a column is compared with their click rate
RATE_MATCHES = np.dtype([("compared", np.int64), ("agreed", np.int64)])


class Leak(NamedTuple):
    column: str
    evidence: str


class WatchedField(NamedTuple):
    column: str
    name: str
    source: int  # its index among a batch's hashes or, for a list, the complement `~` of the list's index


def fields_to_watch(schema: Schema, stated: Collection[str]) -> list[WatchedField]:
    """The fields of the columns whose role was guessed, less those `stated`. A log's only feature is not watched."""
    columns = set(schema.guessed).difference(stated) if len(schema.features) > 1 else set()
    fields = [WatchedField(field.column, field.name, at) for at, field in enumerate(schema.fields)]
    fields += [WatchedField(column, f"{column}#list", ~at) for at, column in enumerate(schema.multi)]
    fields += [WatchedField(column, f"{column}#item", ~at) for at, column in enumerate(schema.lists)]
    return [field for field in fields if field.column in columns]


class LeakDetector:
    def __init__(self, schema: Schema, saved: Saved, stated: Collection[str] = ()) -> None:
        watched = fields_to_watch(schema, stated)
        self.is_aggregated = bool(schema.impressions)
        self.columns = [field.column for field in watched]
        self.names = [seed_of(field.name) for field in watched]
        self.sources = np.array([field.source for field in watched], np.int64)
        # For each numeric field, its index among a batch's numbers.
        self.numbers = {
            at: schema.numeric.index(field.column) for at, field in enumerate(watched) if field.name.endswith("#bin")
        }
        self.ranges: dict[str, RangeByLabel] = defaultdict(RangeByLabel)  # of the numeric candidates

        self.fields = np.zeros(len(watched), screening.FIELD)
        self.fields["item"] = [0 if field.name.endswith("#item") else WHOLE for field in watched]
        self.fields["needed"] = FIRST_STREAK
        self.fields["due"] = FIRST_DUE
        self.matches = np.zeros(len(watched), RATE_MATCHES)
        recent_items = np.zeros((len(watched), screening.SLOTS), screening.RECENT_ITEM)
        self.state = screening.ScreeningState(
            progress=np.zeros(1, screening.PROGRESS),
            fields=self.fields,
            recent_values=recent_items.view((screening.RECENT_VALUE, 2)),
            recent_items=recent_items,
            counts=np.zeros((len(watched), 1 << screening.BUCKET_BITS, 2), np.uint32),
        )
        self.progress = self.state.progress[0]
        with restoring("the model's leak detector"):
            saved.fill("totals", as_numbers(self.state.progress)[0])
            fill_by_column(saved, self.names, self.field_arrays())
        self.suspects = self.masked()

    def field_arrays(self) -> dict[str, Array]:
        records = {"fields": self.fields, "recent": self.state.recent_items, "matches": self.matches}
        return {name: as_numbers(array) for name, array in records.items()} | {"counts": self.state.counts}

    def save(self) -> Saved:
        """All of it is private, since it has the values and labels of recent rows."""
        totals = as_numbers(self.state.progress)[0]
        return Saved(private=by_column(self.names, self.field_arrays()) | {"totals": totals})

    def masked(self) -> frozenset[str]:
        return frozenset(self.columns[at] for at in np.flatnonzero(self.fields["masked"]))

    def watch(self, batch: Batch) -> tuple[int, list[Leak]]:
        """Take in rows until `suspects` changes or a leak is proved. Give their number, and the leaks."""
        if not self.columns:
            return len(batch), []
        stop = self.last_to_compare(batch)
        arguments = self.arguments(batch, stop)
        suspects = self.suspects
        leaks: list[Leak] = []
        row = 0
        while row < (stop or len(batch)) and not leaks and suspects == self.suspects:
            row, is_due = screening.screen(*arguments, row)
            leaks = self.judge_due() if is_due else []
        for at in self.candidates():
            if at in self.numbers:
                self.ranges[self.columns[at]].add(batch.numbers[:row, self.numbers[at]], batch.labels[:row])
        if stop is not None:
            leaks += self.compare_with_rates(batch[:row])
        return row, leaks

    def arguments(self, batch: Batch, stop: int | None = None) -> tuple[object, ...]:
        """Those of `screen`, but for the first row."""
        return self.state, self.sources, rows_of(batch), batch.labels[:stop], batch.weights

    def candidates(self) -> list[int]:
        return np.flatnonzero(self.fields["due"]).tolist()

    def judge_due(self) -> list[Leak]:
        leaks = []
        for at in self.candidates():
            field = self.fields[at]
            if field["click_runs"] < field["due"]:
                continue
            if field["click_runs"] < FULL_DUE:
                self.judge_early(at)
            elif leak := self.judge(at):
                leaks.append(leak)
        self.suspects = self.masked()
        return leaks

    def finish(self) -> list[Leak]:
        """The leaks that the rows so far show, where no more will come. It changes nothing."""
        leaks = []
        for at in self.candidates():
            split, thresholds = self.split_of(at, ValueCounts(self.state.counts[at]))
            if split:
                enough = thresholds.final_proof if split.is_plain else max(thresholds.final_proof, RANGE_CLICKS)
                if self.strength(at, split) >= enough:
                    leaks.append(Leak(self.columns[at], str(split)))
        return leaks + self.rate_leaks(RATE_ROWS // 3)

    def judge_early(self, at: int) -> None:
        """Where clicks are rare, even a few distort a model for long, so one with a value of its own is suspect."""
        field = self.fields[at]
        if self.progress["rows"] < RARE_CLICKS * self.progress["clicks"]:
            field["due"] = FULL_DUE
            field["masked"] = False
        else:
            split = marks_all(ValueCounts(self.state.counts[at]))
            field["due"] = min(2 * field["click_runs"], FULL_DUE)
            field["masked"] = bool(split and split.is_plain and not split.false_hits and split.others >= RARE_CLICKS)

    def judge(self, at: int) -> Leak | None:
        """Prove a candidate a leak, suspect it, give it longer, or clear it."""
        field, counts = self.fields[at], ValueCounts(self.state.counts[at])
        runs = field["click_runs"]
        split, thresholds = self.split_of(at, counts)
        if split:
            strength = self.strength(at, split)
            field["due"] = runs + min(runs, STEP_CLICKS * split.clicks // split.hits)
            field["masked"] = strength >= thresholds.suspicion
            field["hits"], field["judged_clicks"] = split.hits, split.clicks
            return Leak(self.columns[at], str(split)) if min(strength, runs) >= thresholds.proof else None
        is_sparse = counts.all_others < TABLE_ROWS / 2 and counts.rare_others > counts.all_others / 20
        if is_sparse or marks_all(counts, slack=1 + 100 / (counts.all_clicks + 1)):  # too soon to tell
            field["due"] = 2 * runs
            field["masked"] = False
        else:
            self.clear(at)
        return None

    def clear(self, at: int) -> None:
        field = self.fields[at]
        for name in "streak", "due", "click_runs", "masked", "hits", "judged_clicks":
            field[name] = 0
        field["salt"] += 0x4F1BBCDD  # so that two values that shared a bucket won't next time
        self.state.counts[at] = 0

    def split_of(self, at: int, counts: ValueCounts) -> tuple[Split | None, Thresholds]:
        """The way in which a candidate gives the label away, if it does, and the evidence that this way needs."""
        field = self.fields[at]
        split, thresholds = marks_all(counts), MARKS_ALL
        # Any busy aggregated row has a click, and an item on only some of the clicks may be a bot's.
        if not split and not self.is_aggregated and field["item"] == WHOLE:
            split, thresholds = marks_some(counts), MARKS_SOME
        if split and (adds_clicks(split, self.usual_clicks(split)) or has_faded(split, field)):
            split = None
        return split, thresholds

    def usual_clicks(self, split: Split) -> float:
        """The clicks that a candidate's rows would have at the rate from before them, or else at the log's rate."""
        rows = split.clicks + split.others
        earlier_clicks = self.progress["clicks"] - split.clicks
        if earlier_clicks >= EARLIER_CLICKS:
            return rows * earlier_clicks / (self.progress["rows"] - rows)
        return rows * self.progress["clicks"] / max(self.progress["rows"], 1)

    def strength(self, at: int, split: Split) -> float:
        """The evidence of a leak, in marked clicks."""
        if not split.is_plain and self.progress["rows"] < TABLE_ROWS:
            return 0.0
        # A burst of spam proves nothing: it must last while ordinary clicks have their chance.
        clicks = min(split.hits, split.others, 2 * self.usual_clicks(split))
        # A strong feature, such as the position, keeps coming up, and may mark every click of one query. So each time
        # that a field has been cleared, it takes more to prove it a leak.
        discount = max(self.fields[at]["needed"].max() / (1.5 * FIRST_STREAK), 1) ** 2
        return clicks / discount

    def last_to_compare(self, batch: Batch) -> int | None:
        """How many rows of an aggregated log to take in before its numbers are compared with its click rates."""
        if not (self.is_aggregated and self.numbers):
            return None
        left = RATE_ROWS - self.matches[next(iter(self.numbers))]["compared"]
        if not left:
            return None
        clicked = np.flatnonzero(batch.labels > 0)
        return int(clicked[left - 1]) + 1 if len(clicked) >= left else len(batch)

    def compare_with_rates(self, batch: Batch) -> list[Leak]:
        """A report's CTR column is a leak even if every row has clicks. It may be a share or a percentage."""
        clicked = batch.labels > 0
        rates = batch.labels[clicked]
        for at, place in self.numbers.items():
            numbers = batch.numbers[clicked, place]
            is_share = np.isclose(numbers, rates, rtol=0.02, atol=5e-5)
            is_percentage = np.isclose(numbers / 100, rates, rtol=0.02, atol=5e-5)
            self.matches[at]["compared"] += len(rates)
            self.matches[at]["agreed"] += np.count_nonzero(is_share | is_percentage)
        return self.rate_leaks(RATE_ROWS)

    def rate_leaks(self, fewest: int) -> list[Leak]:
        leaks = []
        for column, (compared, agreed) in zip(self.columns, self.matches.tolist(), strict=True):
            if compared >= fewest and agreed >= 0.85 * compared:
                evidence = f"it is the row's own click rate in {agreed} of {compared} rows with clicks"
                leaks.append(Leak(column, evidence))
        return leaks


def has_faded(split: Split, field: Array) -> bool:
    """Whether it has marked under a third of its share of the clicks since the last judgement, as after a burst."""
    new_hits = split.hits - field["hits"]
    new_clicks = split.clicks - field["judged_clicks"] - 8  # so few prove nothing
    return 3 * new_hits * split.clicks < split.hits * new_clicks
