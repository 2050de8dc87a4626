"""Reduces running sums to the points that each chart plots."""

from collections.abc import Sequence

import numpy as np

from onlinectr.analysis.evaluation import groups
from onlinectr.analysis.evaluation.comparison import with_baseline
from onlinectr.analysis.report.page_content import Clicks, Curve, Differences, Losses, Ranking
from onlinectr.analysis.report.timeline import Timeline
from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.keys import MISSING, hours
from onlinectr.model.scorecard import Tally, constant_loss
from onlinectr.model.scores import Scores

MAX_WINDOWS, MIN_WINDOWS = 60, 6
MAX_PERIODS = 400


class History:
    """Losses by the order of the rows, and clicks by the hour."""

    def __init__(self, learners: Sequence[str], timed: bool) -> None:
        self.names = ("model", *learners) if len(learners) > 1 else tuple(learners)
        self.timelines: dict[str, Timeline] = {}
        self.hours = {part: groups.Groups() for part in ("progressive", "holdout") if timed}

    def add(self, part: str, rows: Batch, scores: Scores) -> None:
        if not len(rows):
            return
        if part not in self.timelines:
            self.timelines[part] = Timeline(len(self.names))
        self.timelines[part].add(rows, scores.probabilities, scores.members)
        if self.hours:
            self.hours[part].add(hours(rows.times, MISSING), scores.probabilities, rows.labels, rows.weights)

    def losses(self, base_rate: float) -> Losses:
        """The loss curves: against time if the rows are in time order, and otherwise against the row count."""
        rows = sum(timeline.rows for timeline in self.timelines.values())
        most = window_count(rows, base_rate)
        parts = {part: own.windows(max(round(most * own.rows / rows), 1)) for part, own in self.timelines.items()}
        in_order = rising(np.concatenate([windows.times for windows in parts.values()]))
        curves, before = {}, 0
        for part, windows in parts.items():
            totals = zip(windows.clicks.flat, windows.weights.flat, strict=True)
            constant = [(constant_loss(base_rate, clicks, weight) or np.nan) * weight for clicks, weight in totals]
            edges = windows.times.astype("datetime64[s]") if in_order else before + windows.edges
            curves[part] = Curve(edges, windows.losses / np.reshape(constant, windows.losses.shape))
            before += windows.edges[-1]
        return Losses(self.names, curves, next(iter(parts.values())).edges)

    def clicks(self) -> Clicks | None:
        """By the hour, or by longer periods where the hours are too many to draw."""
        if not self.hours:
            return None
        (trained, trained_sums), (held, held_sums) = (dated(own) for own in self.hours.values())
        all_hours, sums = np.concatenate([trained, held]), np.concatenate([trained_sums, held_sums])
        if not len(all_hours):
            return None
        # A few stray times would squeeze all others into one period.
        first, last = np.quantile(all_hours, [1e-3, 1 - 1e-3], method="inverted_cdf", weights=sums["rows"])
        margin = (last - first) // 4 + 24
        near = (first - margin <= all_hours) & (all_hours <= last + margin)
        all_hours, sums = all_hours[near], sums[near]
        width = 1 if np.ptp(all_hours) < MAX_PERIODS else 24 * int(np.ptp(all_hours) // (24 * MAX_PERIODS) + 1)
        origin = all_hours.min() // width
        periods = all_hours // width - origin
        present = np.where(np.bincount(periods), 1, np.nan)
        return Clicks(
            width,
            ((origin + np.arange(len(present))) * width).astype("datetime64[h]"),
            np.bincount(periods, sums["clicks"]) * present,
            np.bincount(periods, sums["predicted"]) * present,
            np.array([held.min(), held.max() + 1] if follows(held, trained) else [], np.int64).astype("datetime64[h]"),
        )


class BaselineHistory:
    """The model's losses and the baseline's, by the order of the rows that have both."""

    def __init__(self) -> None:
        self.timeline, self.tally = Timeline(2), Tally()

    def add(self, scored: Batch, probabilities: Array) -> None:
        rows, probabilities, baselines = with_baseline(scored, probabilities)
        self.timeline.add(rows, probabilities.astype(float), baselines[None])
        self.tally.add(baselines, rows.labels, rows.weights)

    def differences(self) -> Differences | None:
        if not self.tally.weight:
            return None
        windows = self.timeline.windows(round(window_count(self.tally.rows, self.tally.rate) / 2))
        edges = windows.times.astype("datetime64[s]") if rising(windows.times) else windows.edges
        own, baseline = windows.losses.T
        return Differences(edges, own / np.where(windows.weights[:, 1], baseline, np.nan) - 1)


def window_count(rows: int, rate: float) -> float:
    """More clicks make for both more windows and less noise in each."""
    return float(np.clip(np.sqrt(rows * min(rate, 1 - rate)) / 3, MIN_WINDOWS, MAX_WINDOWS))


def rising(times: Array) -> bool:
    """Whether the windows' times are in order, and fine enough to be an axis."""
    return bool((np.diff(times) >= 0).all() and len(np.unique(times)) > len(times) / 3)


def dated(by_hour: groups.Groups) -> tuple[Array, Array]:
    """The hours since 1970 that have rows, and their sums."""
    _, keys, sums = by_hour.totals()
    signed = keys.astype(np.int64) - (keys > MISSING // 2) * MISSING
    return signed[keys != MISSING], sums[keys != MISSING]


def follows(later: Array, earlier: Array) -> bool:
    return bool(len(later) and len(earlier) and later.min() >= earlier.max() > earlier.min())


def ranking(tally: Tally, countable: bool) -> Ranking | None:
    """The reliability and ROC curves. Intervals are given only if the weights are `countable` as impressions."""
    if not tally.weight:
        return None
    weights, clicks, predicted = tally.groups().T
    observed = (clicks / weights).clip(0, 1)
    intervals = np.array([groups.wilson(*group) for group in zip(observed, weights, strict=True)]).T
    fine = tally.groups(400)[::-1]
    above = np.pad(np.array([fine[:, 0] - fine[:, 1], fine[:, 1]]).cumsum(axis=1), ((0, 0), (1, 0)))
    return Ranking(predicted / weights, observed, intervals if countable else None, above / above[:, -1:].clip(1e-300))
