"""Labels impressions from a separate click log, once their wait is over."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import DataError
from onlinectr.support.spool import Spool
from onlinectr.training.join.health import cause
from onlinectr.training.join.journal import Waiting
from onlinectr.training.join.matching import DISORDER, NO_EVENTS, STALE, Events, Matcher
from onlinectr.training.join.waiting import Feeds, WaitingRows

log = logging.getLogger(__name__)

BEHIND = "its time is over an hour behind the rows before it, too far to find its click; sort the log by time"
AHEAD = "its time is over an hour ahead of the rows after it; correct it, or sort the log by time"
MOST_SKIPPED = 0.05  # of the impressions, while their clicks don't match
MOST_OUT_OF_ORDER = 0.01  # clicks lost that way, for each that matched
TOLERATED = 10  # rows of the click log that are bad, or out of order


class ClickJoin(WaitingRows):
    """The windowed join. One that is `guarded` pauses while its clicks don't match, and gives its rows as pending."""

    def __init__(self, feeds: Feeds, queue: Spool[Waiting], key: str, wait: float, guarded: bool) -> None:
        super().__init__(feeds, queue, wait, wait + DISORDER)
        self.key = key
        self.guarded = guarded
        self.matcher = Matcher(wait, guarded)
        self.released = 0
        self.trouble = ""  # where and why the join last paused

    def next_batch(self) -> Batch | None:
        if batch := super().next_batch():
            self.released += len(batch)
            place = f"{batch.source}, line {batch.lines[-1]}"
            if self.matcher.paused and not (batch.pending and self.trouble):
                self.trouble = f"Clicks stopped matching by {place}: {cause(self.matcher.health, self.key)}"
                log.warning("the join is paused, and skips impressions. %s", self.trouble)
            elif batch.pending and not self.matcher.paused:
                log.info("%s: clicks match again, and the join resumes", place)
        return batch

    def pending(self) -> Iterator[Batch]:
        """Their clicks are counted, but say nothing of the join's health."""
        health = self.matcher.records["health"].copy()
        yield from super().pending()
        self.catch_up(math.inf)
        self.matcher.records["health"][:] = health

    def must_wait(self, times: Array, now: float) -> Array:
        return times + self.wait >= now

    def release(self, outliers: Array) -> Batch | None:
        paused = self.matcher.paused
        keys, times = self.next_events(len(outliers))
        labels = self.label(Events(keys * ~outliers, times * ~outliers), self.clock.now)
        if not len(labels):
            return None
        batch = self.take(len(labels), {BEHIND: labels == STALE, AHEAD: outliers[: len(labels)]})
        return replace(batch, labels=labels.clip(0), pending=paused)

    def catch_up(self, now: float) -> None:
        """Insert the clicks so far, so that late ones are counted even while no impression is due."""
        self.label(Events(np.zeros(1, np.uint64), np.array([now])), now)

    def label(self, shown: Events, now: float) -> Array:
        """The labels of as many rows as the clicks so far decide, up to the row at which the join pauses or resumes."""
        parts, ended, paused = [], False, self.matcher.paused
        while True:
            parts.append(self.matcher.label(shown, now, ended))
            shown = shown.after(len(parts[-1]))
            if not len(shown.keys) or self.matcher.paused != paused:
                break
            if (clicks := self.feeds.outcomes()) is not None:
                self.matcher.clicks = clicks
            elif not (ended := self.feeds.all_outcomes()):
                break
        return np.concatenate(parts)

    def why_waiting(self) -> str:
        return f"the log ends before their wait of {self.wait:g} s does"

    def check(self, name: str) -> None:
        counts = self.summary(0, ended=True)["join"]
        if self.rejected > max(TOLERATED, counts["clicks"] / 100):
            raise DataError(f"{self.rejected:,} bad rows among {counts['clicks']:,} clicks are too many")
        lost = int(self.matcher.progress["out_of_order"])
        if self.guarded and lost > max(TOLERATED, MOST_OUT_OF_ORDER * counts["matched"]):
            raise DataError(
                f"{lost:,} of the {counts['clicks']:,} clicks in {name} come too far out of time order to label their "
                "impressions. Sort it by time, and check that its clock hasn't shifted"
            )
        if counts["clicks"] and not counts["matched"]:
            raise DataError(
                f"none of the {counts['clicks']:,} clicks came within the wait of an impression: {counts['late']:,} "
                f"were late and {counts['orphan']:,} had none. Check --join-on, --wait and the logs' time zones"
            )
        if counts["skipped"] > MOST_SKIPPED * self.released:
            raise DataError(f"{counts['skipped']:,} of {self.released:,} impressions can't be labelled. {self.trouble}")
        if counts["late"] > counts["matched"]:
            log.warning("more clicks were late than matched; check --wait, and both logs' clocks")

    def follow(self) -> None:
        if self.matcher.paused:
            self.matcher.state["click_horizon"] = -math.inf  # or clicks dated far ahead would block those after them

    def rewind(self) -> None:
        self.matcher.rewind()

    def arrays(self, ended: bool = False) -> dict[str, Array]:
        return self.matcher.arrays() | (NO_EVENTS._asdict() if ended else {})

    def restore(self, arrays: dict[str, Array], same_logs: bool) -> None:
        self.matcher.restore(arrays)
        if not same_logs:
            self.matcher.start_click_log()

    def summary(self, waiting: int, ended: bool) -> dict[str, Any]:
        counts = self.matcher.counts(ended)
        counts["clicks"] += self.rejected
        pause = {"paused": self.matcher.paused, "skipped": int(self.matcher.health["skipped"])}
        return {"join": counts | {"rejected": self.rejected, "waiting_impressions": waiting} | pause}
