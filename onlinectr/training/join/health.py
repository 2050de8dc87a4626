"""Detects that clicks still arrive but have stopped matching their impressions, so that the labels are wrong.

Matches are counted in windows, against the usual number for so many impressions. A window ends once it has most of
them, or is MISSING short. In that case the join pauses if unmatched clicks have risen by enough to explain the
shortfall. So a real fall in the click rate causes no pause, nor does a steady share of late clicks.
"""

import math

import numpy as np

from onlinectr.native.jit import inline
from onlinectr.support.wording import counted

MISSING = 20
ENOUGH = 0.6  # of the usual matches
RECOVERED, RECOVERED_MATCHES = 0.75, 30
FIRST_UNMATCHED, FIRST_MATCHES = 50, 3  # that decide, before there is a usual rate
MEMORY = 5000  # matches, over which the usual rates are taken

WINDOW = ("rows", "matched", "late", "orphans")
USUAL = ("usual_rows", "usual_matched", "usual_unmatched")
PAUSE = ("paused", "by_late", "delay", "skipped")  # `delay` is the last late click's, in seconds
HEALTH = np.dtype([(name, "f8") for name in WINDOW + USUAL + PAUSE])


@inline
def judge(health: np.void, clicked: bool) -> None:
    """Count an impression, and pause or resume if that ends a window."""
    health["rows"] += 1
    health["matched"] += clicked
    matched, unmatched = health["matched"], health["late"] + health["orphans"]
    if health["usual_matched"]:
        share = health["rows"] / health["usual_rows"]
        expected, usual = share * health["usual_matched"], share * health["usual_unmatched"]
        missing, excess = expected - matched, unmatched - usual
        if health["paused"]:
            works = matched >= max(RECOVERED * expected, RECOVERED_MATCHES)
            works |= missing >= MISSING and matched >= FIRST_MATCHES and excess < missing / 4
        else:
            works = clicked and matched >= ENOUGH * expected
        if not (works or missing >= MISSING):
            return
        fails = excess >= max(missing / 2, 3 * math.sqrt(usual))
    else:
        works, fails = matched >= FIRST_MATCHES, unmatched >= FIRST_UNMATCHED and not matched
        if not (works or fails):
            return
    if health["paused"]:
        health["paused"] = not works
    elif fails and not works:
        health["paused"], health["by_late"] = True, 3 * health["late"] >= health["orphans"]
    else:
        kept = 1 - matched / MEMORY
        health["usual_rows"] = kept * health["usual_rows"] + health["rows"]
        health["usual_matched"] = kept * health["usual_matched"] + matched
        health["usual_unmatched"] = kept * health["usual_unmatched"] + unmatched
    health["rows"] = health["matched"] = health["late"] = health["orphans"] = 0


def cause(health: np.void, key: str) -> str:
    """Why the join last paused."""
    if not health["by_late"]:
        return f"their {key} is in no impression. Check that both logs write it in the same form, and their clocks"
    if not (delay := health["delay"]):
        return "they are written after their impression's wait is over. Check --wait, and the order of the click log"
    gap = f"{counted(abs(delay) / 60, 'minute')} {'after' if delay > 0 else 'before'}"
    return f"they are dated outside the wait, one {gap} its impression. Check both logs' clocks and time zones"
