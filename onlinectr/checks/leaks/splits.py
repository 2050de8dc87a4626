"""The two ways in which a column's values can give the label away, judged by its counts of clicks and non-clicks."""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array

RARE = 3  # values with no more rows than this are pooled, as the times and URLs of clicks are
FEW_VALUES = 100  # with more among its non-clicks, a column's values that always click are bots


class ValueCounts:
    """The clicks and the other rows of each common value of a field. The last entry pools all the rare values."""

    def __init__(self, by_bucket_and_label: Array) -> None:
        others, clicks = by_bucket_and_label.T.astype(np.int64)
        is_rare = others + clicks <= RARE
        self.others = np.append(others[~is_rare], others[is_rare].sum())
        self.clicks = np.append(clicks[~is_rare], clicks[is_rare].sum())
        self.all_others, self.all_clicks = int(others.sum()), int(clicks.sum())
        self.rare_others = int(self.others[-1])
        self.most_others = int(self.others[:-1].max(initial=0))  # that share one value
        self.values_of_others = np.count_nonzero(others)

    def split(self, marked: Array) -> "Split":
        hits = int(self.clicks[marked].sum())
        most_hits = (self.clicks * marked)[:-1].max(initial=0)  # that share one value
        is_plain = self.most_others >= 0.97 * self.all_others or most_hits >= 0.97 * hits
        return Split(hits, self.all_clicks, int(self.others[marked].sum()), self.all_others, bool(is_plain))


class Split(NamedTuple):
    """The rows that some of a column's values mark, among those counted."""

    hits: int  # marked clicks
    clicks: int
    false_hits: int  # marked non-clicks
    others: int  # all non-clicks
    is_plain: bool  # a single value marks the clicks, or the other rows

    @property
    def misses(self) -> int:
        return self.clicks - self.hits

    def __str__(self) -> str:
        marked = f"{self.hits:,} of {self.clicks:,} clicks, and {self.false_hits:,} of {self.others:,} other rows"
        return f"it picks out {marked}"


def marks_all(counts: ValueCounts, slack: float = 1.0) -> Split | None:
    """The values that favour a click, if they mark nearly all the clicks and nearly nothing else."""
    for odds_ratio in 1, 10:
        split = counts.split(counts.clicks * counts.all_others > odds_ratio * counts.others * counts.all_clicks)
        few_misses = split.misses <= slack * 0.03 * split.clicks
        few_false_hits = split.false_hits <= slack * min(0.02 * split.others, 2 * split.hits)
        if few_misses and few_false_hits:
            return split
    return None


def marks_some(counts: ValueCounts) -> Split | None:
    """The values that only clicks have, if they cover a quarter of the clicks, or the non-clicks all have one value.

    A value with a single non-click counts against them, since it shows that others are clean only by chance.
    """
    nearly_always_click = (counts.others <= 1 + counts.clicks // 200) & (counts.clicks >= RARE * counts.others)
    split = counts.split(nearly_always_click)
    is_clean = split.hits > 0 and 200 * split.false_hits <= split.hits and split.clicks <= split.others
    is_wide = 4 * split.hits >= split.clicks and counts.values_of_others <= FEW_VALUES
    others_are_alike = counts.most_others >= 0.999 * split.others
    return split if is_clean and (is_wide or others_are_alike) else None


def adds_clicks(split: Split, usual_clicks: float) -> bool:
    """Whether the marked clicks come on top of the usual ones, as a bot's do. A leak marks the usual clicks."""
    return split.clicks >= 2 * usual_clicks and split.misses > usual_clicks / 4
