"""All that a page shows, as plain data that can pass between processes."""

from typing import Any, NamedTuple

from onlinectr.batch import Array


class Curve(NamedTuple):
    """One part of a run, "progressive" or "holdout", in windows."""

    edges: Array  # [windows + 1]: rows scored so far, or datetime64
    ratios: Array  # [windows, series]: log loss divided by the constant predictor's


class Losses(NamedTuple):
    names: tuple[str, ...]  # of the series; the first is the model
    curves: dict[str, Curve]
    rows: Array  # the progressive curve's edges, always as rows


class Differences(NamedTuple):
    """The rows that have a baseline, in windows."""

    edges: Array  # as for `Curve`
    shares: Array  # [windows]: the model's log loss divided by the baseline's, minus 1


class Clicks(NamedTuple):
    hours: int  # in each period
    starts: Array  # datetime64 [periods]
    observed: Array  # [periods], NaN without rows
    predicted: Array
    held_out: Array  # datetime64: where the held-out periods start and end, or nothing


class Ranking(NamedTuple):
    predicted: Array  # [groups]: the mean probability in each tenth of the rows
    observed: Array  # [groups]
    intervals: Array | None  # [2, groups]
    roc: Array  # [2, points]: the shares of non-clicks and of clicks above each threshold


class Regions(NamedTuple):
    titles: tuple[str, str]
    axes: Array  # [2, steps]
    probabilities: Array  # [steps of the second, steps of the first]
    points: Array  # [rows, 2]
    clicked: Array  # bool [rows]
    alone: bool  # the model has no other feature


class PageContent(NamedTuple):
    logs: list[str]
    summary: dict[str, Any]
    options: dict[str, Any]
    slices: dict[str, list[dict[str, Any]]]
    losses: Losses
    clicks: Clicks | None
    ranking: Ranking | None
    regions: Regions | None
    differences: Differences | None
    baseline_ranking: Ranking | None
