"""Whether a frozen model's metrics are so far from its progressive ones that the latter would mislead.

A gap must be large, and also beyond what chance gives on so many rows. Over n rows with a constant's log loss H, the
standard error of NE is about sqrt(2 |1 - NE| / (n H)), and that of log calibration about 1 / sqrt(clicks).
"""

import math
from collections.abc import Sequence

from onlinectr.model.scorecard import Metrics

LARGE_GAP = 0.05  # in NE
LEAST_GAP = 0.02  # which counts only if it is also over half of the progressive gain on a constant
LARGE_RATIO = 1.25  # of calibrations
STANDARD_ERRORS = 4


def pooled(days: Sequence[Metrics]) -> Metrics:
    """The metrics of several days together, each counted by its rows."""
    days = [day for day in days if day["ne"]]
    rows, clicks = (sum(day[key] for day in days) for key in ("rows", "clicks"))
    loss = sum(day["rows"] * day["logloss"] for day in days)
    return {
        "rows": rows,
        "clicks": clicks,
        "logloss": loss / rows if rows else None,
        "ne": loss / sum(day["rows"] * day["logloss"] / day["ne"] for day in days) if rows else None,
        "calibration": sum(day["clicks"] * (day["calibration"] or 0) for day in days) / clicks if clicks else None,
    }


def disagreement(progressive: Metrics, frozen: Metrics, where: str) -> str | None:
    """A sentence, if they disagree. `where` says which rows the frozen model scored."""
    if not all(own[key] for own in (progressive, frozen) for key in ("ne", "calibration")):
        return None
    gap, gain = frozen["ne"] - progressive["ne"], abs(1 - progressive["ne"])
    gains = max(gain, abs(1 - frozen["ne"]))
    error = math.sqrt(sum(2 * gains * own["ne"] / (own["rows"] * own["logloss"]) for own in (progressive, frozen)))
    ratio = abs(math.log(frozen["calibration"] / progressive["calibration"]))
    ratio_error = math.sqrt(sum(1 / min(own["clicks"], own["rows"]) for own in (progressive, frozen)))
    gaps = []
    if abs(gap) > max(min(LARGE_GAP, max(LEAST_GAP, gain / 2)), STANDARD_ERRORS * error):
        gaps.append(f"NE is {progressive['ne']:.3f} progressive and {frozen['ne']:.3f}")
    if ratio > max(math.log(LARGE_RATIO), STANDARD_ERRORS * ratio_error):
        gaps.append(f"calibration is {progressive['calibration']:.2f} progressive and {frozen['calibration']:.2f}")
    if not gaps:
        return None
    cause = (
        "Progressive metrics include the model's first, untrained rows, and rows that it has learned flatter it"
        if gap < 0 and gaps[0].startswith("NE")
        else "A saved model doesn't follow the log as a learning one does, so go by the frozen metrics, or replace it "
        "more often"
    )
    return f"The progressive and the frozen metrics disagree: {', and '.join(f'{g} {where}' for g in gaps)}. {cause}."
