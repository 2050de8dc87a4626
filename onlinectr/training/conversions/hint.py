"""Suggests `--converted-at` to a plain `fit` that has dropped the time of the outcome as a leak."""

import contextlib
import logging
from collections.abc import Sequence

import numpy as np

from onlinectr.batch import Array, cells_of
from onlinectr.errors import OnlinectrError
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.encoding.values import INVALID
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.options.config import Config
from onlinectr.schema import normalise
from onlinectr.training.conversions.arrivals import DAY
from onlinectr.training.conversions.conversion_join import conversion_times

log = logging.getLogger(__name__)

ENOUGH_OUTCOMES, MOST_ROWS = 200, 200_000  # that are read again
LONG, LONGEST = 6 * 3600, 366 * DAY  # for the delay that a tenth of the outcomes exceed


def suggest_converted_at(logs: Sequence[Log], config: Config, leaks: Sequence[str]) -> None:
    """The logs can be read again, and `config` ignores the `leaks`."""
    for title in () if config.joining.key else leaks:
        try:
            delays = first_delays(logs, config, normalise(title))
        except OnlinectrError:  # the run will meet it too
            return
        if not len(delays) or np.quantile(delays, 0.1) < -DAY:
            continue
        if LONG < (delay := np.quantile(delays, 0.9)) < LONGEST:
            log.warning(
                f"by {title!r}, a tenth of the outcomes take over {delay / 3600:,.0f} hours. If some are still to "
                f"come, the model will predict too few; --converted-at {title} allows for that"
            )


def first_delays(logs: Sequence[Log], config: Config, column: str) -> Array:
    """From each row's time to the column's. There are none if the column holds anything but times."""
    delays, rows = np.empty(0), 0
    reader = Reader(logs[:1], config.layout, config.roles, keep_cells=True)
    with contextlib.closing(reader.parsed()) as parsed:
        time_format = TimeFormat.of(config.layout.time_format, reader.schema.time_style)
        for batch, _ in (one for one in parsed if isinstance(one, tuple)):
            times = conversion_times(batch, column, time_format) if column in cells_of(batch).names else INVALID
            if np.any(times == INVALID):
                return np.empty(0)
            own = times - batch.times
            delays = np.append(delays, own[~np.isnan(own)])
            rows += len(batch)
            if len(delays) >= ENOUGH_OUTCOMES or rows >= MOST_ROWS:
                break
    return delays
