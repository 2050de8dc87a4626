"""Finds a new model's columns from a log's first rows, and starts again if later rows show that to be wrong.

`fit`, `tune`, `--follow` and the Python API all make their models here. Files can always be read again, and so can the
start of a pipe. A leak that shows too late for that is dropped in place (`leaks.py`).
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from onlinectr.errors import Restart
from onlinectr.logs.columns.namespaces import as_in_wabbit
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.logs.sources.rereading import can_restart
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.training.conversions.hint import suggest_converted_at
from onlinectr.training.stages.open_reader import open_reader
from onlinectr.training.stages.run_schema import for_model, for_run

log = logging.getLogger(__name__)

T = TypeVar("T")


def discover(logs: Iterable[Log], config: Config, keep_cells: bool = False) -> tuple[Model, Reader]:
    """An untrained model of the logs' columns, and a reader that starts at their first row."""
    reader = open_reader(logs, config, None, keep_cells=keep_cells)
    schema = as_in_wabbit(reader.schema, config.learning)
    if not config.learning.mixed:  # a learner on its own is as published, with no tokens but those asked for
        schema = replace(schema, text=tuple(name for name in schema.text if name not in schema.guessed))
    reader.schema = for_run(schema, config, scoring=False)
    return Model(reader.layout, for_model(reader.schema, config), config.learning), reader


def restarting(attempt: Callable[[Config, contextlib.ExitStack], T], config: Config, logs: Sequence[Log] = ()) -> T:
    """Repeat an attempt, with fresh output files and a corrected configuration, until it raises no `Restart`."""
    while True:
        try:
            with contextlib.ExitStack() as files:
                return attempt(config, files)
        except Restart as restart:
            if not can_restart(logs):
                raise
            log.warning(restart.note)
            ignored, config = config.roles.ignore, config.updated(**restart.options)
            leaks = [title for title in config.roles.ignore if title not in ignored]
            if logs and logs[0].rereadable:
                suggest_converted_at(logs, config, leaks)
