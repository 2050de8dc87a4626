"""`eval --against`: another model's predictions as the rows' baseline.

That model has columns and a layout of its own, so it reads the logs first, and its predictions wait on disk.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onlinectr.batch import Batch
from onlinectr.errors import DataError
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.model.steps import OnProgress, Progress, score
from onlinectr.options.config import Config
from onlinectr.support.routing import Routed, Status
from onlinectr.support.spool import Tape
from onlinectr.training.stages.open_reader import open_reader, scorer_for


def other_predictions(path: str, logs: Sequence[Log], config: Config, on_progress: OnProgress) -> Tape:
    """One for each data row: NaN where that model finds the row bad."""
    other, tape, rows = store.load(path), Tape(), 0
    reader = open_reader(logs, config, other, labelled=False)
    stream = (Routed.of(batch, Status.HELD_OUT) for batch in reader)
    try:
        for routed, _, scores, _ in score(scorer_for(reader, config, other, other.predict), stream):
            predictions = np.full(len(routed.batch), np.nan, np.float32)
            predictions[routed.mask(Status.HELD_OUT)] = scores.probabilities
            tape.write(predictions)
            on_progress(Progress(f"scoring with {path}", logs, rows := rows + len(predictions)))
    except DataError as error:
        raise DataError(f"--against {path}: {error}") from None
    tape.rewind()
    return tape


def with_baselines(batches: Iterable[Batch], tape: Tape) -> Iterator[Batch]:
    """Rows that were added to a log between the two readings have none."""
    for batch in batches:
        baselines, known = np.full(len(batch), np.nan), tape.read(len(batch))
        baselines[: len(known)] = known
        yield dataclasses.replace(batch, baselines=baselines)
