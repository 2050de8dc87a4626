"""What `fit` and `tune` both do about a log that turns out not to be what its first rows suggested."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from onlinectr.errors import DataError, StartAgain
from onlinectr.options.declare import Given
from onlinectr.schema import Schema
from onlinectr.sources.logs import Log

log = logging.getLogger(__name__)

T = TypeVar("T")


def restarting(attempt: Callable[[Given, contextlib.ExitStack], T], logs: Sequence[Log], given: Given) -> T:
    """Make attempts, each with output files of its own, until no late row overturns an early guess."""
    while True:
        try:
            with contextlib.ExitStack() as files:
                return attempt(given, files)
        except StartAgain as again:
            if not all(one.rereadable for one in logs):
                raise
            log.warning(again.note)
            given = {**given, **again.options}


def require_clicks(schema: Schema, rows: int, clicks: float) -> None:
    if not rows:
        raise DataError("there is no usable row to train on")
    if not clicks:
        label = schema.title(schema.label)
        raise DataError(f"none of the {rows:,} training rows is a click; if {label} isn't the label, give --label")
