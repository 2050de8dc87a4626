"""Reads durations, such as "1 days 00:01:30", as `read_duration` does."""

import numpy as np

from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.decimals import NUMBER, numbers_in
from onlinectr.model.graph.normalising import PAD
from onlinectr.model.graph.strings import find, find_all, matches, padded, replaced

DAYS = r"-?\d+ days?,? ?\+?"
TIME_OF_DAY = rf"{PAD}*\d+:\d\d(?::{PAD}*{NUMBER})?(?:{PAD}*[aApP][mM])?"


def with_durations(numbers: Tensor, cells: Tensor) -> Tensor:
    """The numbers, with the seconds of each trimmed cell that is a duration."""
    numbers = replaced(numbers, cells, matches(cells, DAYS), lambda cells: part(cells, 0) * 86_400)
    return replaced(numbers, cells, matches(cells, DAYS + TIME_OF_DAY), seconds_in)


def part(cells: Tensor, at: int) -> Tensor:
    """Each cell's number with this index, or NaN."""
    return numbers_in(padded(find_all(cells, NUMBER)).take(at, axis=1))


def seconds_in(cells: Tensor) -> Tensor:
    hours = part(find(cells, r"\d+:"), 0)
    minutes = part(cells, 2)
    seconds = part(cells, 3).where(matches(cells, ".*:.*:.*"), 0)
    twelve_hours = matches(cells, ".*[mM]")
    afternoon = matches(cells, ".*[pP][mM]").choose(0, 12, np.float64)
    valid = ((hours >= 1) & (hours <= 12) | ~twelve_hours & (hours < 24)) & (minutes < 60)
    valid = valid & (seconds >= 0) & (seconds < 61)
    hours = (hours.where(hours < 12, 0) + afternoon).where(twelve_hours, hours)
    return (part(cells, 0) * 86_400 + (hours * 3600 + minutes * 60 + seconds)).where(valid, np.nan)
